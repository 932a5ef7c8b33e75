"""Traces as people really hand them over: twice, packed, piped, or not fetched."""

import gzip
import io
import os
import shutil
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
import zstandard
from support import ROOT, TRACELAMP, cli, cli_json, document, findings, gpu_steps, times, write

import tracelamp
from tracelamp.common.errors import InputError
from tracelamp.loading import unpacking

RUN = ROOT / "tests" / "release" / "format-2" / "compiled"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


def rank(number):
    return document(gpu_steps(pid=10 + number), distributedInfo={"rank": number, "world_size": 2})


def totals(*paths):
    run = tracelamp.load(*paths)
    return [at["rank"] for at in run.report()["ranks"]], times(run, "op")


@pytest.fixture
def job(tmp_path):
    for number in range(2):
        write(tmp_path / "job", rank(number), f"t{number}.json")
    return tmp_path / "job"


@pytest.mark.parametrize("name", ["t0 (1).json", "t0.json.gz", "backup/t0.json", "a.json"])
def test_a_copy_counts_once(job, name):
    alone = totals(job)
    write(job, gzip.compress(rank(0)) if name.endswith(".gz") else rank(0), name)
    assert totals(job) == alone and alone[0] == [0, 1]
    run = tracelamp.load(job)
    assert not findings(run)
    assert findings(run, "info")["trace-repeated"] == 1


def test_traces_that_differ_only_in_a_duration_are_no_copies(tmp_path):
    events = gpu_steps()
    write(tmp_path, events, "a.json")
    events[4]["dur"] -= 1
    write(tmp_path, events, "b.json")
    assert "trace-repeated" not in findings(tracelamp.load(tmp_path), "info")


@pytest.mark.parametrize("selection", [{}, {"rank": 1}, {"step": 1}])
def test_our_exports_beside_their_sources_count_once(job, selection):
    alone, run = totals(job), tracelamp.load(job, **selection)
    run.export(job / "out.pftrace")
    run.export(job / "out.json", format="chrome")
    assert totals(job) == alone
    assert findings(tracelamp.load(job), "info")["trace-repeated"] == 2
    assert totals(job / "out.pftrace", job / "out.json")[1] == times(run, "op")


def test_an_export_that_holds_more_than_its_sources_here_is_read_in_their_place(job):
    alone = totals(job)
    tracelamp.load(job).export(job / "out.pftrace")
    (job / "t1.json").unlink()
    assert totals(job) == alone


def test_exports_of_different_steps_both_count(tmp_path):
    events = gpu_steps()
    events[0]["dur"] -= 1
    path = write(tmp_path, events)
    for step in range(2):
        tracelamp.load(path, step=step).export(tmp_path / f"{step}.pftrace")
    assert totals(tmp_path / "0.pftrace", tmp_path / "1.pftrace")[1] == totals(path)[1]


def test_a_copied_run_folder_counts_once(tmp_path):
    for name in ("run", "run copy"):
        shutil.copytree(RUN, tmp_path / name)
    both, one = tracelamp.load(tmp_path), tracelamp.load(RUN)
    assert totals(tmp_path) == totals(RUN)
    assert both.report()["whole_run"] == one.report()["whole_run"]
    assert findings(both) == findings(one) and "trace-repeated" in findings(both, "info")


def record(folder, seconds):
    with tracelamp.profile(folder) as recorder, recorder.step():
        time.sleep(seconds)


def test_two_runs_in_one_folder_are_not_taken_for_ranks(tmp_path):
    record(tmp_path / "before", 0.05)
    record(tmp_path / "after", 0.01)
    assert totals(tmp_path) == totals(tmp_path / "after")
    (said,) = (at["message"] for at in tracelamp.load(tmp_path).findings if at["code"] == "several-jobs")
    assert f"left out: {tmp_path / 'before'}" in said
    named = tracelamp.load(tmp_path / "before", tmp_path / "after")
    assert len(named.report()["ranks"]) == 2 and findings(named)["several-jobs"] == 2


def test_a_folder_for_each_rank_is_one_job(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for number in range(2):
        monkeypatch.setenv("RANK", str(number))
        record(tmp_path / f"rank{number}", 0.01)
    assert totals(tmp_path)[0] == [0, 1] and "several-jobs" not in findings(tracelamp.load(tmp_path))


@pytest.mark.parametrize("name", ["t2.json", "host_1.pt.trace.json.gz", "a.xplane.pb", "b.pftrace"])
def test_a_git_lfs_pointer_in_a_traces_place_fails_the_check(job, name):
    write(job, POINTER, name)
    assert "git lfs pull" in " ".join(cli("check", job, status=1).stdout.split())


def test_a_pointer_to_weights_is_only_clutter(job):
    for name in ("model.safetensors", "tokenizer.json"):
        write(job, POINTER, name)
    assert not findings(tracelamp.load(job))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_folder(job, tmp_path, kind):
    write(job, b"\0\5\26\7", "__MACOSX/._t0.json")
    assert totals(shutil.make_archive(tmp_path / "sent", kind, tmp_path, "job")) == totals(job)


def test_a_tar_file_may_be_packed_with_zstd(job, tmp_path):
    write(job, os.urandom(400_000), "weights.bin")
    packed = zstandard.compress(Path(shutil.make_archive(tmp_path / "sent", "tar", job)).read_bytes())
    assert totals(write(tmp_path, packed, "sent.tar.zst")) == totals(job)
    cut = tracelamp.load(write(tmp_path, packed[:200_000], "cut.tar.zst"))
    assert times(cut, "op") == totals(job)[1] and "file-unreadable" in findings(cut, "error")


def test_a_packed_run_folder_gives_its_page_and_leaves_nothing_behind(tmp_path):
    archive, scratch = shutil.make_archive(tmp_path / "run", "zip", RUN), tmp_path / "scratch"
    scratch.mkdir()
    env = {"TMPDIR": str(scratch), "TRACELAMP_CACHE": str(scratch)}
    packed, plain = cli_json("report", archive, env=env), cli_json("report", RUN)
    assert [packed[key] for key in ("verdict", "whole_run")] == [
        plain[key] for key in ("verdict", "whole_run")
    ]
    cli("report", archive, "--html", tmp_path / "page.html", env=env)
    assert str(scratch) not in (tmp_path / "page.html").read_text()
    assert not list(scratch.iterdir())


def test_an_archives_names_and_links_lead_nowhere_else(job, tmp_path):
    scratch, outside = tmp_path / "scratch", tmp_path / "outside"
    scratch.mkdir()
    outside.mkdir()
    with tarfile.open(tmp_path / "sent.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        for name, number in (("../../outside/a.json", 0), (f"{outside}/b.json", 1), ("link/c.json", 0)):
            member = tarfile.TarInfo(name)
            member.size = len(rank(number))
            archive.addfile(member, io.BytesIO(rank(number)))
    assert len(cli_json("report", tmp_path / "sent.tar", env={"TMPDIR": str(scratch)})["ranks"]) == 2
    assert not list(outside.iterdir())


def test_a_cut_off_archive_gives_what_it_has_and_fails_the_check(job, tmp_path):
    with tarfile.open(tmp_path / "sent.tar.gz", "w:gz") as archive:
        archive.add(job / "t0.json", "t0.json")
        archive.add(write(job, os.urandom(200_000), "later.bin"), "later.bin")
    packed = tmp_path / "sent.tar.gz"
    packed.write_bytes(packed.read_bytes()[:100_000])
    run = tracelamp.load(packed)
    assert times(run, "op") == totals(job / "t0.json")[1] and "file-unreadable" in findings(run, "error")
    zipped = shutil.make_archive(tmp_path / "sent", "zip", job)
    os.truncate(zipped, 1000)
    with pytest.raises(InputError, match="cut off"):
        tracelamp.load(zipped)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives_obey_the_limits(job, tmp_path, monkeypatch, kind):
    archive = shutil.make_archive(tmp_path / "sent", kind, job)
    with monkeypatch.context() as patch:
        patch.setenv("TRACELAMP_MAX_GB", "0.000003")
        with pytest.raises(InputError, match="over the limit of 3e-06 GB"):
            tracelamp.load(archive)
    monkeypatch.setattr(unpacking, "MOST_MEMBERS", 1)
    with pytest.raises(InputError, match="limit of 1 files"):
        tracelamp.load(archive)


def test_an_archive_inside_a_folder_is_not_opened(job):
    with zipfile.ZipFile(job / "checkpoint.pt", "w") as archive:
        archive.writestr("t.json", document(gpu_steps(pid=99)))
    assert totals(job)[0] == [0, 1]


@pytest.mark.parametrize(
    "command",
    [
        'cat t0.json | "$@" -',
        'gzip < t0.json | "$@" /dev/stdin',
        '"$@" /dev/stdin < t0.json',
        '"$@" <(cat t0.json)',
        'tar cz t0.json | "$@" -',
    ],
)
def test_a_trace_can_be_piped_in(job, command):
    arguments = ["top", "--by", "op", "--csv"]
    piped = subprocess.run(
        ["bash", "-c", command, "-", *TRACELAMP, *arguments], cwd=job, capture_output=True, text=True
    )
    assert piped.stdout.splitlines()[1].startswith("aten::mm,60000,"), piped.stderr


@pytest.mark.parametrize(
    ("command", "said"), [("true", "nothing came through"), ("yes", "not in a known format")]
)
def test_a_pipe_with_no_trace_is_refused_at_once(command, said):
    line = f'ulimit -f 20000; {command} | "$@" report -'
    done = subprocess.run(["bash", "-c", line, "-", *TRACELAMP], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and said in done.stderr


@pytest.mark.parametrize(
    "pattern", ["my run [1]/*.json", "*/../my run [1]/t[01].json", "**/t?.json", "my run [1]/**"]
)
def test_a_glob_under_a_folder_with_brackets(job, tmp_path, pattern):
    alone = totals(job)
    job.rename(tmp_path / "my run [1]")
    assert totals(tmp_path / pattern) == alone


@pytest.mark.parametrize("name", ["trace.json", "t.json"])
def test_too_much_metadata_is_named_as_the_limit(tmp_path, name):
    content = b'{"config": "' + b"x" * (19 << 20) + b'", ' + document(gpu_steps())[1:]
    with pytest.raises(InputError, match="limit of 16 MB"):
        tracelamp.load(write(tmp_path, content, name))
