"""examples/serve_llm.py on a real model."""

import itertools
import sys

import pytest
from servers import capture_while, http, model, stage_counts, started, traffic
from support import ROOT, findings, free_port, times, until

import tracelamp

pytestmark = pytest.mark.model

PROMPTS = ["The capital of France is", "One, two, three,", "def add(a, b):\n    return"]
MALFORMED = [
    b"{",
    b"[]",
    b'{"num_steps": true}',
    b'{"activities": ["cpu"]}',
    b'{"output_dir": ".."}',
    b'{"profile_stages": [true]}',
    b" " * 100_000,
]


def test_every_answer_is_right_under_load_through_50_cycles(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, port = model("distilgpt2"), free_port()
    tokenizer, reference = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    expected = {}
    for prompt in PROMPTS:
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        expected[prompt] = tokenizer.decode(
            reference.generate(tokens, max_new_tokens=3, do_sample=False)[0, -3:]
        )
    url, prompts = f"http://127.0.0.1:{port}", itertools.cycle(PROMPTS)

    def ask():
        prompt = next(prompts)
        return prompt, http.post(f"{url}/generate", json={"prompt": prompt, "max_tokens": 3}).json()["text"]

    command = [
        sys.executable,
        ROOT / "examples/serve_llm.py",
        "--model",
        folder,
        "--port",
        port,
        "--run-folder",
        "run",
    ]
    with started(command, tmp_path, f"{url}/server_info"):
        with traffic(ask, clients=4) as answers:
            for cycle, malformed in zip(range(50), itertools.cycle(MALFORMED), strict=False):
                assert http.post(f"{url}/start_profile", content=malformed).status_code in (400, 413)
                assert http.post(f"{url}/start_profile", json={"profile_id": str(cycle)}).status_code == 200
                assert http.post(f"{url}/start_profile").status_code == 409
                until(lambda: http.get(f"{url}/profile_status").json()["recorded"])
                assert http.post(f"{url}/stop_profile").text.count("\n") == 1
        run, _ = capture_while(ask, url, tmp_path / "capture", "--by-stage", "--steps", 1)
    assert len(answers) > 50
    assert set(answers) == set(expected.items())
    assert len(list((tmp_path / "run").glob("*-TP-0.trace.json.gz"))) == 50
    assert "aten::addmm" in times(tracelamp.load(tmp_path / "run/49-TP-0.trace.json.gz"), "op")
    assert stage_counts(run) == {"prefill": 1, "decode": 1}
    assert findings(run, "error") == {}
