"""Summaries, a real Dask cluster, a real S3 protocol, and launchers that share only a folder."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support import TRACELAMP, Script, cli, cli_json, free_port, kill_tree, manifests, require, until

import tracelamp
from tracelamp.loading import load

pytestmark = pytest.mark.cluster

DLRM = "kineto-nvidia/param-dlrm-8rank"
BIN = Path(sys.executable).parent
QUESTIONS = (["report"], ["top", "--by", "op,rank"], ["top", "--by", "kernel", "--rank", "2"], ["check"])


@contextmanager
def started(*command, **environment):
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
    )
    try:
        yield process
    finally:
        kill_tree(process)


def test_summaries_answer_as_whole_traces_do(traces, tmp_path, monkeypatch):
    def answers(name):
        run = tracelamp.load(traces / DLRM)
        flames = run.export(tmp_path / f"{name}.folded").read_text()
        return (
            run.report(),
            run.top("op,shape,rank").rows(),
            flames,
            run.sql("select count(*) from spans").rows(),
        )

    summarised = answers("summaries")
    monkeypatch.setattr(load, "_SPANS_DROPPED_FROM_SOURCES", 100)
    assert answers("whole") == summarised


# Loaded into a worker, it kills that worker in the middle of its second rank.
DIES = """
import os, signal
from pathlib import Path
from tracelamp.loading import cluster

real, calls = cluster.parse, []

def parse(*arguments):
    if Path(os.environ["TRACELAMP_CACHE"]).with_name("armed").exists():
        calls.append(1)
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)

def dask_setup(worker):
    cluster.parse = parse
"""


def test_a_dask_cluster_gives_the_local_answer_even_if_a_worker_dies(traces, tmp_path):
    from distributed import Client

    address, quiet = (
        f"tcp://127.0.0.1:{free_port()}",
        ("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    worker = (BIN / "dask", "worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *quiet)
    (tmp_path / "dies.py").write_text(DIES)
    cache = {"TRACELAMP_CACHE": str(tmp_path / "cache")}
    with (
        started(BIN / "dask", "scheduler", "--host", address, *quiet),
        started(*worker, **cache),
        started(*worker, "--preload", tmp_path / "dies.py", **cache) as doomed,
    ):
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        local = [cli_json(verb, traces / DLRM, *options) for verb, *options in QUESTIONS]
        remote = [
            cli_json(verb, traces / DLRM, *options, "--scheduler", address) for verb, *options in QUESTIONS
        ]
        assert remote == local and list((tmp_path / "cache").iterdir())
        both = ("diff", traces / DLRM, traces / DLRM)
        assert cli_json(*both, "--scheduler", address) == cli_json(*both)
        (tmp_path / "armed").touch()
        shutil.rmtree(tmp_path / "cache")
        assert cli_json("report", traces / DLRM, "--scheduler", address) == local[0]
        assert doomed.wait(5) == -9


def test_a_scheduler_file_that_is_not_there_is_explained(traces, tmp_path):
    said = cli("report", traces / DLRM, "--scheduler", tmp_path / "scheduler.json", status=2).stderr
    assert "Start dask scheduler" in " ".join(said.split())


def test_traces_on_s3(traces, tmp_path):
    import s3fs

    port = free_port()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    script = Script(tmp_path, "import tracelamp\ntotal = sum(range(100_000))\n")
    script.record()
    with started(BIN / "moto_server", "--host", "127.0.0.1", "--port", port, **environment):
        until(lambda: is_listening(port))
        store = s3fs.S3FileSystem(key="test", secret="test", endpoint_url=environment["AWS_ENDPOINT_URL"])
        store.mkdir("jobs")
        store.put(str(traces / DLRM), "jobs/dlrm", recursive=True)
        store.put(str(script.out), "jobs/own", recursive=True)
        for url, path in (("s3://jobs/dlrm", traces / DLRM), ("s3://jobs/own", script.out)):
            assert cli_json("top", url, env=environment)["rows"] == cli_json("top", path)["rows"] != []
        report = cli_json("report", "s3://jobs/dlrm/worker*", env=environment)
        assert report["stragglers"] == cli_json("report", traces / DLRM)["stragglers"]
        assert "matches no file" in cli("report", "s3://jobs/absent", env=environment, status=2).stderr


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


NODE = """
    import os, time
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    over = torch.tensor(0)
    while not over:
        model(torch.ones(4, 8)).sum().backward()
        time.sleep(0.02)
        optimizer.step()
        over = torch.tensor(int(os.path.exists("finish")))
        dist.all_reduce(over)
    dist.destroy_process_group()
"""
# A host name, process ids and a folder for sockets of its own.
OTHER_HOST = ["unshare", "--map-root-user", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c"]
ITS_OWN = """
    hostname "$0" && mount --bind hosts /etc/hosts &&
    mkdir -p -m 700 /tmp/tracelamp-0 && mount -t tmpfs -o mode=700 none /tmp/tracelamp-0 && exec "$@"
"""


def test_launchers_that_share_only_the_folder_record_the_same_steps(tmp_path):
    require(subprocess.run([*OTHER_HOST, "true"]).returncode == 0, "user namespaces")
    script, port = Script(tmp_path, NODE), free_port()
    (tmp_path / "hosts").write_text("127.0.0.1 localhost node-0 node-1\n::1 localhost\n")
    with ExitStack() as stack:
        nodes = []
        for node in range(2):
            torchrun = ["-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", node]
            job = [
                sys.executable,
                *torchrun,
                "--master-addr",
                "127.0.0.1",
                "--master-port",
                port,
                script.path,
            ]
            launcher = [*TRACELAMP, "run", "-o", script.out, "--standby", "--", *job]
            command = ["env", "-C", script.folder, *OTHER_HOST, ITS_OWN, f"node-{node}", *launcher]
            nodes.append(stack.enter_context(started(*command)))
        until(lambda: sum(at["rank"] is not None for at in manifests(script.out)) == 2)
        cli("capture", script.out, "--steps", 3)
        assert cli("ctl", script.out, "stacks").stdout.count("job.py") >= 2
        (script.folder / "finish").touch()
        assert [node.wait(120) for node in nodes] == [0, 0]
    first, second = tracelamp.load(script.out).report()["ranks"]
    assert {at["host"] for at in manifests(script.out)} == {"node-0", "node-1"}
    assert [at["step"] for at in first["steps"]] == [at["step"] for at in second["steps"]]
    assert len(first["steps"]) == 3
