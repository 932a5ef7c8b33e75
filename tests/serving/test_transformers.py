"""Stages in real transformers code, with no change to it."""

import pytest
from servers import labels
from support import Script, findings, times

import tracelamp

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

MODEL = """transformers.LlamaForCausalLM(transformers.LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, eos_token_id=None
)).eval()"""


@pytest.fixture(scope="module")
def model():
    return eval(MODEL)


def test_generate_and_generate_batch_under_run(tmp_path):
    script = Script(
        tmp_path,
        f"""
import torch, transformers
model = {MODEL}
model.generate(torch.ones(2, 5, dtype=torch.long), max_new_tokens=3, do_sample=False)
settings = transformers.GenerationConfig(max_new_tokens=3, do_sample=False, eos_token_id=-1)
batching = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=16, use_cuda_graph=False)
outputs = model.generate_batch([list(range(20))], generation_config=settings, continuous_batching_config=batching)
print([len(output.generated_tokens) for output in outputs.values()])
""",
    )
    run = script.record()
    assert script.done.stdout == "[3]\n"
    generated = [("prefill", 2, 10), *[("decode", 2, 2)] * 2]
    # The second chunk of that prompt is prefill, though its request already has the status of decoding.
    assert labels(run) == [*generated, ("prefill", 1, 16), ("prefill", 1, 4), *[("decode", 1, 1)] * 2]
    for step in (1, 5):
        lines = times(tracelamp.load(script.out, step=step), "op,line")
        assert any(op == "aten::mm" and line.startswith("transformers/models/llama/") for op, line in lines)
    assert findings(run, "error") == {}
    assert "tok/s" in script.done.stderr


def test_beams_and_an_assistant(tmp_path, model):
    prompt = torch.ones(1, 4, dtype=torch.long)
    with tracelamp.profile(tmp_path / "beams"):
        model.generate(prompt, max_new_tokens=3, num_beams=2)
    assert labels(tracelamp.load(tmp_path / "beams")) == [("prefill", 1, 4), *[("decode", 2, 2)] * 2]
    with tracelamp.profile(tmp_path / "assisted"):
        model.generate(prompt, max_new_tokens=6, assistant_model=eval(MODEL))
    first, *rest = labels(tracelamp.load(tmp_path / "assisted"))
    assert (first, set(rest)) == (("prefill", 1, 4), {("decode", 1, None)})


def test_generating_with_no_cache_is_named(tmp_path, model):
    for use_cache in (False, True):
        with tracelamp.profile(tmp_path / str(use_cache)):
            model.generate(torch.ones(2, 9, dtype=torch.long), max_new_tokens=5, use_cache=use_cache)
        codes = [advice["code"] for advice in tracelamp.load(tmp_path / str(use_cache)).report()["advice"]]
        assert ("uncached-decode" in codes) is not use_cache


def test_sampling_text_does_not_take_over_from_training(tmp_path, model):
    optimizer, tokens = torch.optim.SGD(model.parameters(), lr=0), torch.ones(1, 4, dtype=torch.long)
    with tracelamp.profile(tmp_path):
        for _ in range(3):
            model.generate(tokens, max_new_tokens=2)
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
    assert labels(tracelamp.load(tmp_path)) == [(None, None, None)] * 3


def test_a_hook_whose_target_has_moved_is_a_finding(tmp_path, monkeypatch, model):
    monkeypatch.delattr(transformers.GenerationMixin, "_has_unfinished_sequences")
    before = transformers.GenerationMixin.generate
    with tracelamp.profile(tmp_path):
        assert transformers.GenerationMixin.generate is before
        model(torch.ones(1, 4, dtype=torch.long))
    (found,) = (at for at in tracelamp.load(tmp_path).findings if at["code"] == "hook-unavailable")
    assert "transformers' generate" in found["message"]


def test_a_hook_whose_module_has_moved_is_a_finding(tmp_path):
    (tmp_path / "sglang").mkdir()
    (tmp_path / "sglang/__init__.py").touch()
    run = Script(tmp_path, "import sglang; sum(range(10**6))").record()
    assert any("no module sglang.srt.managers.scheduler" in at["message"] for at in run.findings)
