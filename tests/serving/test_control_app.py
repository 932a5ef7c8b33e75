"""The control app, mounted in a server and served by `run --http`, and `capture http://…` against it."""

import http.server
import sys
import threading

import pytest
from servers import capture_while, labels, stage_counts
from servers import http as client
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from support import Script, cli, free_port, times, until

import tracelamp
from tracelamp.serving import control_app

# No framework, so that it starts quickly.
LOOP = """
    import os, time
    from tracelamp.capture.session import Session
    from tracelamp.capture.policy.steps import Source
    from tracelamp.common.stages import Label
    mark = Session.current.dispatcher.mark
    while not os.path.exists("finish"):
        for stage in ["prefill", "decode", "decode", "decode"] * (not os.path.exists("quiet")):
            mark(Source.EXPLICIT, end=True, begin=True, label=Label(stage, 2, 2))
            time.sleep(0.005)  # works
        mark(Source.EXPLICIT, end=True, begin=False)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    script, port = Script(tmp_path_factory.mktemp("server"), LOOP), free_port()
    script.url, script.key = f"http://127.0.0.1:{port}", {"Authorization": "Bearer sesame"}
    script.post = lambda path, body=None: client.post(script.url + path, json=body, headers=script.key)
    script.status = lambda: client.get(script.url + "/profile_status", headers=script.key).json()
    with script.running("--http", port, "--http-token", "sesame") as job:
        until(lambda: list(script.out.glob("*/steps.bin")))
        yield script
    assert job.returncode == 0


def test_files_have_sglangs_names_and_one_stage_each(server):
    body = {
        "output_dir": "a/b",
        "num_steps": "2",
        "profile_by_stage": True,
        "profile_id": "7",
        "profile_prefix": "p",
        "merge_profiles": True,
        "start_step": "1",
        "activities": ["CPU", "GPU"],
        "detailed_annotations": False,
        "record_shapes": None,
    }
    assert server.post("/start_profile", body).text == "Start profiling.\n"
    until(lambda: server.status()["state"] == "idle")
    names = {
        f"{stem}-{mode}.trace.json.gz" for stem in ("p-7-TP-0", "merged-p-7") for mode in ("EXTEND", "DECODE")
    }
    assert {path.name for path in (server.out / "a/b").iterdir()} == names
    for mode, stage in (("EXTEND", "prefill"), ("DECODE", "decode")):
        run = tracelamp.load(server.out / f"a/b/p-7-TP-0-{mode}.trace.json.gz")
        assert labels(run) == [(stage, 2, 2)] * 2
        assert server.line("works") in times(run, "line")
    for folder in (server.out / "a/b", server.out):
        assert len(tracelamp.load(folder).report()["ranks"]) == 1
    assert server.post("/start_profile", body).json()["field"] == "profile_id"


def test_states_and_profile_stages(server):
    assert server.post("/stop_profile").status_code == 409
    assert client.get(server.url + "/start_profile", headers=server.key).status_code == 200
    assert server.post("/start_profile").status_code == 409
    until(lambda: server.status()["recorded"])
    assert server.post("/stop_profile").text == "Stop profiling. This will take some time.\n"
    (file,) = server.status()["files"]
    assert file.endswith("-TP-0.trace.json.gz") and labels(tracelamp.load(file))
    server.post("/start_profile", {"profile_stages": ["decode"], "num_steps": 4, "profile_by_stage": True})
    until(lambda: server.status()["state"] == "idle")
    assert stage_counts(tracelamp.load(server.status()["files"])) == {"decode": 4}


def test_a_stop_names_the_stage_that_was_never_recorded(server):
    server.post("/start_profile", {"profile_by_stage": True, "min_batch": 3, "num_steps": 1})
    until(lambda: server.status()["recorded"])
    assert "recorded 0 of 1 decode steps, 1 of 1 prefill steps" in server.post("/stop_profile").text


def test_capture_drives_it_and_explains_a_wrong_key_and_no_traffic(server, tmp_path):
    run, said = capture_while(
        None, server.url, tmp_path / "a", "--by-stage", "--steps", 2, env={"TRACELAMP_API_KEY": "sesame"}
    )
    assert stage_counts(run) == {"prefill": 2, "decode": 2}
    assert server.line("works") in said
    assert "It needs an API key" in cli("capture", server.url, status=2, cwd=tmp_path).stderr
    refused = cli("capture", server.url, "--api-key", "wrong-key", status=2, cwd=tmp_path).stderr
    assert "was not accepted" in refused and "wrong-key" not in refused
    unseen = cli(
        "capture", server.url, "--api-key", "sesame", "--server-dir", "/nonexistent", status=2, cwd=tmp_path
    )
    assert "cannot see" in unseen.stderr
    (server.folder / "quiet").touch()
    assert (
        "no traffic"
        in cli("capture", server.url, "--api-key", "sesame", "--timeout", 0.5, status=1, cwd=tmp_path).stderr
    )
    (server.folder / "quiet").unlink()
    assert server.status()["state"] == "idle"


@pytest.fixture
def mounted(tmp_path):
    with tracelamp.profile(tmp_path / "run") as recorder:
        app = Starlette(routes=[Mount("/debug", control_app(recorder))])
        yield lambda **how: TestClient(
            app, **{"base_url": "http://127.0.0.1:8000/debug", "client": ("127.0.0.1", 9), **how}
        )


WRONG = {
    "num_steps": [True, 0, -1, 1.5, "two", [1], "1e3", 10**30, "\u0663"],
    "start_step": [-1, False, {}],
    "activities": [["cpu"], [], "CPU", ["CPU", "TPU"], [["CPU"]], ["RPD"]],
    "profile_by_stage": ["yes", 1],
    "profile_stages": ["decode", [True], ["idle"], [""]],
    "with_stack": [0],
    "profile_id": [7, "../up", "a/b", ".hidden", "x" * 300, "a\x00", "a\n", "*"],
    "profile_prefix": ["../up", "/abs", True],
    "output_dir": [3, "..", "/", "a/../../b", "link/x", "a\x00", "file/below", "x" * 5000],
    "num_step": [1],
}


def test_a_wrong_field_gets_400_with_its_name(mounted, tmp_path):
    (tmp_path / "run/link").symlink_to(tmp_path)
    (tmp_path / "run/file").touch()
    for field, values in WRONG.items():
        for value in values:
            response = mounted().post("/start_profile", json={field: value})
            assert (response.status_code, response.json()["field"]) == (400, field), value
    for body in (b"{", b"[1]", b"\xff", b"[" * 10_000):
        assert mounted().post("/start_profile", content=body).status_code == 400
    assert mounted().post("/start_profile", content=iter([b" " * 9000] * 2)).status_code == 413
    assert mounted().head("/start_profile").status_code == 405
    assert mounted().get("/profile_status").json()["state"] == "idle"
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_with_no_token_only_direct_requests_on_loopback_are_answered(mounted):
    assert mounted().get("/server_info", headers={"Origin": "http://127.0.0.1:8000"}).json()["tp_size"] == 1
    assert mounted(client=("192.0.2.7", 9)).get("/start_profile").status_code == 403
    for header in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example:8000"},
        {"X-Forwarded-For": "192.0.2.7"},
    ):
        assert mounted().get("/start_profile", headers=header).status_code == 403, header


def test_a_stop_with_no_step_says_so(mounted):
    assert mounted().post("/start_profile").status_code == 200
    assert "before it had recorded a step" in mounted().post("/stop_profile").text


def test_beyond_loopback_run_needs_a_token(tmp_path):
    assert (
        "needs a token"
        in cli("run", "--http", "0.0.0.0:8000", "--", sys.executable, status=2, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize(
    ("answers", "said"),
    [
        ({}, "is not SGLang, vLLM"),
        ({"/server_info": (200, '{"tp_size": 1}'), "/start_profile": (403, "")}, "--admin-api-key"),
        ({"/server_info": (200, '{"tp_size": 1}')}, "router or proxy"),
        ({"/version": (200, '{"version": "0.13.0"}')}, "--profiler-config"),
        ({"/server_info": None}, "did not answer /server_info in 0.5 s"),
        (None, "Cannot connect"),
    ],
)
def test_faults_of_a_server_are_explained(tmp_path, answers, said):
    over = threading.Event()

    class Faulty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path, (404, ""))
            if answer is None:
                over.wait()
            else:
                self.send_response_only(answer[0])
                self.end_headers()
                self.wfile.write(answer[1].encode())

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Faulty) as faulty:
        threading.Thread(target=faulty.serve_forever, args=(0.01,), daemon=True).start()
        port = free_port() if answers is None else faulty.server_port
        done = cli("capture", f"http://127.0.0.1:{port}", "--timeout", 0.5, status=2, cwd=tmp_path)
        over.set()
        faulty.shutdown()
    assert said in done.stderr
