import os
import pty
import resource
import signal
import subprocess
from contextlib import suppress

import pytest
from support import TRACELAMP, cli, gpu_steps, times, write

import tracelamp
from tracelamp.loading import cache
from tracelamp.readers import registry


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACELAMP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "input", gpu_steps())


def test_a_second_read_parses_nothing_and_gives_the_same(folder, path, monkeypatch):
    first = tracelamp.load(path)
    monkeypatch.delattr(registry, "read_file")
    second = tracelamp.load(path)
    assert (second.report(), second.spans.rows()) == (first.report(), first.spans.rows())
    assert list(path.parent.iterdir()) == [path]


def test_a_changed_file_is_read_again_even_with_its_old_size_and_time(folder, path):
    tracelamp.load(path)
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"gemm", b"conv"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "conv" in times(tracelamp.load(path), "kernel")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"\x55" + data[100:]]
)
def test_a_damaged_entry_is_a_miss(folder, path, damage):
    expected = tracelamp.load(path).spans.rows()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert tracelamp.load(path).spans.rows() == expected
    assert entry.read_bytes() == whole


def test_it_stays_within_its_size(folder, tmp_path, monkeypatch):
    tracelamp.load(write(tmp_path, gpu_steps(), "0"))
    monkeypatch.setattr(cache, "MOST_BYTES", int(next(folder.iterdir()).stat().st_size * 3.5))
    (folder / "not ours").touch()
    for name in "12345":
        tracelamp.load(write(tmp_path, gpu_steps(), name))
    assert len(list(folder.glob("*.tables"))) == 3
    assert (folder / "not ours").exists()


def test_concurrent_runs_agree(folder, path):
    jobs = [
        subprocess.Popen([*TRACELAMP, "report", path, "--json"], stdout=subprocess.PIPE, text=True)
        for _ in range(6)
    ]
    assert {job.communicate()[0] for job in jobs} == {cli("report", path, "--json").stdout}
    assert len(list(folder.iterdir())) == 1


def test_a_disk_that_is_full_or_cannot_be_written(folder, path):
    def full():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    expected = cli("report", path, env={"TRACELAMP_CACHE": "off"}).stdout
    assert cli("report", path, preexec_fn=full).stdout == expected
    assert list(folder.iterdir()) == []
    assert cli("report", path, env={"TRACELAMP_CACHE": "/proc/tracelamp"}).stdout == expected


def test_a_long_read_shows_a_progress_bar_on_a_terminal(folder, tmp_path):
    path = write(tmp_path, gpu_steps(3000))
    at_once = "from tracelamp.cli import main, options; options._PROGRESS_AFTER_SECONDS = 0; main.main()"
    ours, theirs = pty.openpty()
    command = [TRACELAMP[0], "-c", at_once, "top", path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as job:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while block := os.read(ours, 4096):
                shown += block
        assert b"Reading" in shown
        assert b"Reading" not in job.stdout.read()
