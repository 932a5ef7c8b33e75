"""What the benchmarks share."""

import compileall
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

WORK = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tracelamp-dev"
TRACELAMP = [sys.executable, "-m", "tracelamp"]


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def measure(command, **environment):
    """Wall time, and the peak of resident memory summed over the process and its children."""
    WORK.mkdir(parents=True, exist_ok=True)
    log = WORK / "output.txt"
    with log.open("w") as out:
        began = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=out, env={**os.environ, **environment})
        peak, family, polls = 0, [process], 0
        while True:
            pid, status, usage = os.wait4(process.pid, os.WNOHANG)
            if pid:
                break
            try:
                family = [process, *process.children(recursive=True)] if polls % 10 == 0 else family
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.Error:
                polls = -1
            polls += 1
            time.sleep(0.02)
        seconds = time.perf_counter() - began
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Measured(seconds, max(peak, usage.ru_maxrss * 1024) / 1e6, log.read_text())


def peer_python(name, *requirements):
    """A peer gets an environment of its own, kept between runs."""
    folder = WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def shared_traces():
    if "TRACELAMP_TRACES" not in os.environ:
        sys.exit("Set TRACELAMP_TRACES to the folder of real traces.")
    return Path(os.environ["TRACELAMP_TRACES"])


class Targets:
    def __init__(self):
        self.missed = 0
        # pip compiles what it installs, as it did the peers, but not an editable checkout.
        compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)
        print(f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}")

    def hold(self, what, value, *, at_least=None, at_most=None):
        holds = value >= at_least if at_most is None else value <= at_most
        bound = f"at least {at_least}" if at_most is None else f"at most {at_most}"
        print(f"{'ok    ' if holds else 'MISSED'} {what}: {value:.3f} ({bound})")
        self.missed += not holds

    def exit(self):
        sys.exit(1 if self.missed else 0)
