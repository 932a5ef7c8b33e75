"""The real vLLM server."""

import json

import pytest
from servers import capture_while, http, model, stage_counts, started, traffic
from support import TOOLS, cli, findings, free_port, times

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("vllm"), free_port()
    profiler = json.dumps(
        {
            "profiler": "torch",
            "torch_profiler_dir": str(folder / "traces"),
            "torch_profiler_dump_cuda_time_total": False,
        }
    )
    command = [
        TOOLS / "vllm/bin/vllm",
        "serve",
        model("llama"),
        "--profiler-config",
        profiler,
        "--port",
        port,
    ]
    command += [
        "--dtype",
        "float32",
        "--enforce-eager",
        "--max-model-len",
        "512",
        "--host",
        "127.0.0.1",
        "--served-model-name",
        "small",
    ]
    with started(
        command,
        folder,
        f"http://127.0.0.1:{port}/health",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        VLLM_CPU_KVCACHE_SPACE="1",
    ):
        yield f"http://127.0.0.1:{port}"


def generate(url, tokens):
    body = {
        "model": "small",
        "prompt": [5, 6, 7, 8, 9],
        "max_tokens": tokens,
        "temperature": 0,
        "ignore_eos": True,
    }
    return http.post(f"{url}/v1/completions", json=body).json()["choices"][0]["text"]


def test_a_capture_has_the_steps_of_the_requests_sent(url, tmp_path):
    run, said = capture_while(lambda: [generate(url, 4), generate(url, 3)], url, tmp_path, "--steps", 7)
    assert "is vLLM" in said
    assert stage_counts(run) == {"prefill": 2, "decode": 5}
    assert len(run.report()["ranks"]) == 1
    assert findings(run, "info")["not-a-rank"] == 1
    assert findings(run, "error") == {}
    assert any(stage == "decode" and "Llama" in module for stage, module in times(run, "stage,module"))


def test_by_stage_under_steady_traffic(url, tmp_path):
    expected = generate(url, 3)
    with traffic(lambda: generate(url, 3)) as answers:
        run, _ = capture_while(None, url, tmp_path, "--by-stage", "--steps", 2)
    assert min(stage_counts(run)["prefill"], stage_counts(run)["decode"]) >= 2
    assert set(answers) == {expected}


def test_no_traffic_and_a_wrong_folder_are_explained(url, tmp_path):
    assert "no traffic" in cli("capture", url, "--timeout", 2, status=1, cwd=tmp_path).stderr
    with traffic(lambda: generate(url, 2)):
        assert (
            "cannot see"
            in cli("capture", url, "--steps", 1, "--server-dir", tmp_path, status=2, cwd=tmp_path).stderr
        )
