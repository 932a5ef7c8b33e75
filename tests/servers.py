"""Starts servers, and sends them traffic."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
from support import TOOLS, TRACELAMP, kill_tree, require, until

import tracelamp

http = httpx.Client(trust_env=False, timeout=120)


def model(name):
    require((TOOLS / "models/ready").exists(), "run make test-models, which downloads the models")
    return TOOLS / "models" / name


def is_up(url):
    try:
        return http.get(url, timeout=10).status_code == 200
    except httpx.HTTPError:
        return False


@contextmanager
def started(command, folder, ready_url, **environment):
    log = folder / "server.log"
    with log.open("w") as out:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            stdout=out,
            stderr=out,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    try:
        until(lambda: server.poll() is not None or is_up(ready_url), 400)
        assert server.poll() is None, log.read_text()[-3000:]
        yield server
    finally:
        kill_tree(server)


@contextmanager
def traffic(send, clients=1):
    """Calls `send` over and over. The list has what each call returned."""
    over, results = threading.Event(), []

    def client():
        while not over.is_set():
            results.append(send())

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(client) for _ in range(clients)]
        try:
            yield results
        finally:
            over.set()
    for finished in running:
        finished.result()


def capture_while(send, target, folder, *options, env=None):
    """Calls `send` once the capture is armed. Returns the run, and all that the client printed."""
    command = [*TRACELAMP, "capture", target, "-o", folder, *options]
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
    ) as client:
        said = ""
        for line in client.stdout:
            said += line
            if "armed" in line and send is not None:
                send, _ = None, send()
    assert client.returncode == 0, said
    return tracelamp.load(folder), said


def labels(run):
    return [(step["stage"], step["batch_size"], step["tokens"]) for step in run.report()["ranks"][0]["steps"]]


def stage_counts(run):
    return dict(run.sql("SELECT stage, count(*) FROM steps WHERE stage != 'idle' GROUP BY ALL").rows())
