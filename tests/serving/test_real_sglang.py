"""The real SGLang server, client and enum."""

import gzip
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from servers import capture_while, http, labels, model, stage_counts, started, traffic
from support import ROOT, TOOLS, TRACELAMP, cli, findings, free_port, times, until

import tracelamp
from tracelamp.remote.http.files import is_whole

pytestmark = pytest.mark.sglang

PYTHON, MODEL, KEY = TOOLS / "sglang/bin/python", "llama", "sesame"
ADMIN = {"Authorization": f"Bearer {KEY}"}
ENVIRONMENT = {"SGLANG_USE_CPU_ENGINE": "1", "PYTHONPATH": str(ROOT / "scripts/servers/sgl_kernel_stand_in")}
OPTIONS = [
    "--device",
    "cpu",
    "--attention-backend",
    "torch_native",
    "--sampling-backend",
    "pytorch",
    "--grammar-backend",
    "none",
    "--dtype",
    "float32",
    "--disable-overlap-schedule",
    "--max-total-tokens",
    "2048",
    "--context-length",
    "512",
    "--host",
    "127.0.0.1",
    "--disable-radix-cache",
]


class Server:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def generate(self, tokens=4):
        """One prefill of 5 tokens, then a decode step for each token after the first."""
        settings = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        return http.post(
            f"{self.url}/generate", json={"input_ids": [5, 6, 7, 8, 9], "sampling_params": settings}
        ).json()["text"]

    @contextmanager
    def running(self, folder, *launcher, options=(), **environment):
        command = [
            *launcher,
            PYTHON,
            "-m",
            "sglang.launch_server",
            "--model-path",
            model(MODEL),
            "--port",
            self.port,
        ]
        ready = f"{self.url}/model_info"
        with started([*command, *OPTIONS, *options], folder, ready, **ENVIRONMENT, **environment):
            until(lambda: "ready to roll" in (folder / "server.log").read_text(), 300)
            self.answer = self.generate()
            yield self


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with Server().running(tmp_path_factory.mktemp("stock"), options=["--admin-api-key", KEY]) as server:
        yield server


def test_a_capture_has_the_steps_of_the_requests_sent(stock, tmp_path):
    send = lambda: [stock.generate(4), stock.generate(3)]  # noqa: E731
    run, said = capture_while(send, stock.url, tmp_path, "--steps", 20, env={"SGLANG_ADMIN_API_KEY": KEY})
    assert "is SGLang" in said and "SGLANG_PROFILE_V2" not in said
    prefill, decode = ("prefill", 1, 5), ("decode", 1, 1)
    assert labels(run) == [prefill, *[decode] * 3, prefill, *[decode] * 2]
    assert findings(run, "error") == {}


def test_by_stage_under_steady_traffic(stock, tmp_path):
    with traffic(stock.generate) as answers:
        run, _ = capture_while(None, stock.url, tmp_path, "--by-stage", "--steps", 2, "--api-key", KEY)
    assert min(stage_counts(run)["prefill"], stage_counts(run)["decode"]) >= 2
    assert set(answers) == {stock.answer}


def test_no_key_no_traffic_and_a_busy_profiler_are_explained(stock, tmp_path):
    assert "needs an API key" in cli("capture", stock.url, status=2, cwd=tmp_path).stderr
    quiet = cli("capture", stock.url, "--api-key", KEY, "--timeout", 2, "-o", tmp_path / "none", status=1)
    assert "no traffic" in quiet.stderr
    assert stock.generate(12)
    key = {"Authorization": f"Bearer {KEY}"}
    assert not (tmp_path / "none").exists()
    assert http.post(
        f"{stock.url}/start_profile", json={"output_dir": str(tmp_path), "with_stack": False}, headers=key
    ).is_success
    assert "already running" in cli("capture", stock.url, "--api-key", KEY, status=2, cwd=tmp_path).stderr
    assert http.post(f"{stock.url}/stop_profile", headers=key).is_success


def test_a_folder_that_this_machine_cannot_see_is_explained(stock, tmp_path):
    elsewhere = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs tmpfs {tmp_path} && exec "$@"', "--"]
    done = subprocess.run(
        [*elsewhere, *TRACELAMP, "capture", stock.url, "--api-key", KEY, "-o", tmp_path / "out"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot see its output folder" in done.stderr) == (2, True), done.stderr


def test_with_its_second_profiler_it_is_left_alone(tmp_path):
    with Server().running(tmp_path, options=["--admin-api-key", KEY], SGLANG_PROFILE_V2="1") as server:
        refused = cli("capture", server.url, "--api-key", KEY, status=2, cwd=tmp_path)
        assert "runs with SGLANG_PROFILE_V2 on" in refused.stderr
        assert server.generate() == server.answer
        assert http.get(f"{server.url}/server_info", headers=ADMIN).json()["device"] == "cpu"


def test_under_run_two_decode_steps_are_a_tenth_of_its_own_and_have_lines(stock, tmp_path):
    # Its default capture of two steps, with the request coming a second after the start.
    body = {"output_dir": str(tmp_path / "own"), "num_steps": 2}
    assert http.post(
        f"{stock.url}/start_profile", json=body, headers={"Authorization": f"Bearer {KEY}"}
    ).is_success
    time.sleep(1)
    stock.generate()
    (own,) = until(lambda: [path for path in (tmp_path / "own").glob("*.gz") if is_whole(path)])

    with Server().running(tmp_path, *TRACELAMP, "run", "--standby", "-o", "run", "--") as ours:
        run, _ = capture_while(
            lambda: (time.sleep(1), ours.generate()),
            tmp_path / "run",
            tmp_path / "decode",
            "--stage",
            "decode",
            "--steps",
            2,
        )
        size = sum(path.stat().st_size for path in (tmp_path / "run").rglob("*"))
        both, _ = capture_while(
            lambda: [ours.generate(3), ours.generate(3)],
            tmp_path / "run",
            tmp_path / "both",
            "--by-stage",
            "--steps",
            2,
        )
        assert ours.generate() == stock.answer
        assert "in event_loop_normal" in cli("ctl", tmp_path / "run", "stacks").stdout
        assert "--admin-api-key" in cli("capture", ours.url, status=2, cwd=tmp_path).stderr
    print(
        f"ours: {size:,} bytes; its own: {own.stat().st_size:,}, or {len(gzip.decompress(own.read_bytes())):,} unpacked"
    )
    assert size < own.stat().st_size / 10
    assert labels(run) == [("decode", 1, 1)] * 2
    assert run.report()["coverage"]["line"] > 0.95
    assert any("mm" in op and line.startswith("sglang/srt/") for op, line in times(run, "op,line"))
    assert stage_counts(both) == {"prefill": 2, "decode": 2}
    assert findings(both, "error") == {}


def test_its_own_client_works_against_our_control_app(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        sys.executable,
        ROOT / "examples/serve_llm.py",
        "--model",
        model(MODEL),
        "--port",
        port,
        "--run-folder",
        "run",
    ]
    with (
        started(command, tmp_path, f"{url}/server_info"),
        traffic(lambda: http.post(f"{url}/generate", json={"prompt": "Hi", "max_tokens": 3})),
    ):
        options = ["--url", url, "--profile-by-stage", "--num-steps", "2", "--output-dir", tmp_path / "run"]
        subprocess.run(
            [PYTHON, "-m", "sglang.profiler", *options], check=True, env={**os.environ, **ENVIRONMENT}
        )
        until(lambda: http.get(f"{url}/profile_status").json()["state"] == "idle")
    for mode, stage in (("EXTEND", "prefill"), ("DECODE", "decode")):
        (file,) = tmp_path.glob(f"run/*/*-TP-0-{mode}.trace.json.gz")
        assert stage_counts(tracelamp.load(file)) == {stage: 2}


def test_every_member_of_its_enum_has_a_stage(tmp_path):
    source = (
        "import tracelamp; from sglang.srt.model_executor.forward_batch_info import ForwardMode\n"
        "with tracelamp.profile('run') as recorder:\n"
        "    for mode in ForwardMode:\n"
        "        with recorder.step(mode): print(mode.name)"
    )
    environment = {**os.environ, "PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}:{ROOT / 'src'}"}
    names = subprocess.check_output([PYTHON, "-c", source], cwd=tmp_path, env=environment, text=True).split()
    assert dict(
        zip(names, [label[0] for label in labels(tracelamp.load(tmp_path / "run"))], strict=True)
    ) == {
        "EXTEND": "prefill",
        "DECODE": "decode",
        "MIXED": "mixed",
        "IDLE": "idle",
        "TARGET_VERIFY": "decode",
        "DRAFT_EXTEND_V2": "draft",
        "PREBUILT": "idle",
        "DLLM_EXTEND": "prefill",
    }
