"""One real use of each extra, with no framework, so that it can also run at their lowest versions."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from distributed import LocalCluster
from support import ROOT, Script, cli, cli_json, free_port, until

import tracelamp

STORED = ROOT / "tests/release/format-1"
SERVER = """
    import pathlib, sys, threading, time, tracelamp, uvicorn
    from tracelamp.serving import control_app
    with tracelamp.profile("out", standby=True) as recorder:
        server = uvicorn.Server(uvicorn.Config(control_app(recorder), "127.0.0.1", int(sys.argv[1])))
        threading.Thread(target=server.run, daemon=True).start()
        while not pathlib.Path("finish").exists():
            with recorder.step():
                time.sleep(0.01)  # work
            if server.started:
                pathlib.Path("ready").touch()
"""


def test_serve(tmp_path):
    script, port = Script(tmp_path, SERVER), free_port()
    with ThreadPoolExecutor() as threads:
        server = threads.submit(script.bare, arguments=[str(port)])
        try:
            until((tmp_path / "ready").exists, 30)
            cli("capture", f"http://127.0.0.1:{port}", "--steps", 3, "-o", tmp_path / "got")
        finally:
            (tmp_path / "finish").touch()
    assert server.result().returncode == 0
    assert tracelamp.load(tmp_path / "got").top("line")["line"][0] == script.line("work")


def test_cluster():
    expected = cli_json("top", STORED / "torch")
    assert cli_json("top", f"file://{STORED}/torch") == expected
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert cli_json("top", STORED / "torch", "--scheduler", cluster.scheduler_address) == expected


def test_xla_tells_another_grpc_server_from_a_profilers(tmp_path):
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        assert (
            "not XLA's profiler" in cli("capture", f"xla://127.0.0.1:{port}", status=2, cwd=tmp_path).stderr
        )
    finally:
        server.stop(0)
