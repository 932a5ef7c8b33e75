"""Builds small traces, runs the command line, and drives the browser."""

import functools
import http.server
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import tracelamp
from tracelamp.common.runfolder import peek_manifests

ROOT = Path(__file__).parent.parent
TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tracelamp-dev"
TRACELAMP = [sys.executable, "-m", "tracelamp"]


def require(present, hint):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"missing: {hint}")


def cli(*arguments, status=0, env=None, **options):
    done = subprocess.run(
        [*TRACELAMP, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def event(cat, name, ts, dur, pid=1, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def op(name, ts, dur, pid=1, tid=1, **args):
    return event("cpu_op", name, ts, dur, pid, tid, **args)


def frame(name, ts, dur, **where):
    return event("python_function", name, ts, dur, **where)


def step(number, ts, dur, **where):
    return event("user_annotation", f"ProfilerStep#{number}", ts, dur, **where)


def launch(correlation, ts, name="cudaLaunchKernel", **where):
    return event("cuda_runtime", name, ts, 2, correlation=correlation, **where)


def kernel(name, correlation, ts, dur, device=0, stream=7):
    return event("kernel", name, ts, dur, device, stream, correlation=correlation)


def gpu_steps(count=2, pid=1, device=0):
    """Each step of 100 µs launches a 30 µs kernel from aten::mm and a 7 µs one from aten::add."""
    events = []
    for number in range(count):
        at, first = 1000 + 100 * number, 2 * number + 1
        events += [
            step(number, at, 100, pid=pid),
            frame("net.py(5): forward", at + 1, 60, pid=pid),
            op("aten::mm", at + 5, 10, pid, **{"Input Dims": [[2, 3], [3, 4]]}),
            launch(first, at + 8, pid=pid),
            kernel("gemm", first, at + 12, 30, device),
            op("aten::add", at + 40, 10, pid),
            launch(first + 1, at + 42, pid=pid),
            kernel("add", first + 1, at + 50, 7, device),
        ]
    return events


def document(events, **metadata):
    return json.dumps({"schemaVersion": 1, **metadata, "traceEvents": events}).encode()


def write(folder, content, name="trace.json", **metadata):
    """`content` is a list of events, or the file's bytes."""
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else document(content, **metadata))
    return path


def load(folder, content, **metadata):
    return tracelamp.load(write(folder, content, **metadata))


def times(run, by, metric=None):
    """Nanoseconds by owner."""
    rows = run.top(by, metric=metric).iter_rows()
    return {row[0] if len(row) == 3 else row[:-2]: row[-2] for row in rows}


def findings(run, *severities):
    """Counts by code. By default, of warnings and errors."""
    wanted = severities or ("warning", "error")
    return {found["code"]: found["count"] for found in run.findings if found["severity"] in wanted}


def steps_of(run, rank=0):
    return [found["step"] for found in run.report()["ranks"][rank]["steps"]]


def folded(run, folder, **options):
    lines = run.export(Path(folder) / "out.folded", **options).read_text().splitlines()
    return {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in lines)}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def kill_tree(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def manifests(folder):
    return list(peek_manifests(Path(folder)).values())


class Script:
    """A program on disk. A comment such as `# hot` names its line."""

    def __init__(self, folder, source, name="job.py"):
        self.folder, self.path = Path(folder), Path(folder) / name
        self.path.write_text(textwrap.dedent(source).lstrip())
        self.out = self.folder / "out"

    def line(self, mark):
        lines = self.path.read_text().splitlines()
        (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"# {mark}"))
        return f"{self.path.name}:{number}"

    def record(self, *options, python=sys.executable, arguments=(), **how):
        self.done = cli(
            "run", "-o", self.out, *options, "--", python, self.path.name, *arguments, cwd=self.folder, **how
        )
        return tracelamp.load(self.out)

    @contextmanager
    def running(self, *options, command=None, **how):
        """The launcher's process. On the way out, the file `finish` asks the job to end."""
        command = command or [sys.executable, self.path.name]
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            arguments = [*TRACELAMP, "run", "-o", self.out, *options, "--", *command]
            job = subprocess.Popen(
                list(map(str, arguments)),
                cwd=self.folder,
                stdout=out,
                stderr=err,
                start_new_session=True,
                **how,
            )
        try:
            yield job
            (self.folder / "finish").touch()
            job.wait(120)
        finally:
            kill_tree(job)

    def bare(self, python=sys.executable, arguments=(), *, installed=False):
        """With `installed`, any Python can import tracelamp."""
        environment = (
            {**os.environ, "PYTHONPATH": str(Path(tracelamp.__file__).parent.parent)} if installed else None
        )
        return subprocess.run(
            [python, self.path.name, *arguments],
            capture_output=True,
            text=True,
            cwd=self.folder,
            timeout=300,
            env=environment,
        )


@contextmanager
def serving(folder):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Browser:
    def __init__(self, launched):
        self._launched = launched

    def open(self, url):
        """A page that can reach only this machine. `page.problems` has its errors and refused requests."""
        page = self._launched.new_context(
            viewport={"width": 1300, "height": 900},
            # No file can have one, and the script that blocks them fails in a notebook's sandboxed frame.
            service_workers="allow" if url.startswith("file:") else "block",
        ).new_page()
        page.problems = []

        def refuse(route):
            page.problems.append(route.request.url)
            route.abort()

        page.route(
            lambda address: not address.startswith(("http://127.0.0.1:", "file:", "blob:", "data:")), refuse
        )
        page.on("pageerror", lambda error: page.problems.append(str(error)))
        page.on("console", lambda said: said.type == "error" and page.problems.append(said.text))
        page.on("dialog", lambda dialog: (page.problems.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page
