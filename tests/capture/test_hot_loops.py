"""Hot loops of plain Python are not traced event by event, and operators around them keep their exact lines."""

import json
import shutil

import pytest
from support import Script, cli, cli_json, findings, times

import tracelamp

CASES = """
    import copy, json, re, sys, time, warnings
    from unittest import mock
    import torch, tracelamp
    torch.set_num_threads(1)
    x, COUNT, facts = torch.ones(4).sin(), 100_000, {}  # A first call can wait for the disk.

    def small(value):
        return value + 1  # small

    def squares():
        for at in range(COUNT):  # squares-for
            yield at * at  # squares

    def generator():
        total = sum(at * at for at in range(COUNT))  # generator
        x.sin()  # after-generator

    def small_calls():
        total = 0
        for _ in range(COUNT):  # small_calls-for
            total = small(total)  # small_calls
        x.sin()  # after-small_calls

    def named_generator():
        total = sum(squares())  # named_generator
        x.sin()  # after-named_generator

    def words_of(text):
        found = []  # words-start
        for word in re.findall(r"[a-z]+", text):  # words-for
            found.append(len(word))  # words
        return found  # words-end

    def tokenizer():
        lengths = [words_of("the quick brown fox " * 5) for _ in range(COUNT // 20)]  # tokenizer
        x.sin()  # after-tokenizer

    def fibonacci(count):
        return count if count < 2 else fibonacci(count - 1) + fibonacci(count - 2)  # fibonacci

    def recursion():
        fibonacci(23)
        x.sin()  # after-recursion

    def rare_operator():
        for at in range(COUNT):
            if at % 10_000 == 9_999:
                x.sin()  # after-rare_operator

    def then_sleep():
        for at in range(COUNT):
            at += 1
        time.sleep(0.2)  # sleep
        x.sin()  # after-then_sleep

    class Layer(torch.nn.Module):
        def forward(self, x):
            for at in range(COUNT):
                at += 1
            return x.sin()  # after-in_a_module

    def in_a_module():
        torch.nn.Sequential(Layer())(x)

    def raising():
        try:
            for at in range(COUNT):
                1 / (COUNT - 1 - at)
        except ZeroDivisionError:
            x.sin()  # after-raising

    def in_the_standard_library():
        copy.deepcopy([[at] for at in range(COUNT // 20)])  # deepcopy
        x.sin()  # after-in_the_standard_library

    def settings():
        return [sys.gettrace(), sys.getprofile(), sys.getswitchinterval(), torch._C._len_torch_function_stack()]

    usual = settings()
    for case in (generator, small_calls, named_generator, tokenizer, rare_operator, then_sleep, in_a_module, raising,
                 in_the_standard_library, recursion):
        with tracelamp.profile(case.__name__):
            for _ in range(3):
                case()

    with tracelamp.profile("ends-in-a-loop"):
        for at in range(COUNT):
            at += 1
    facts["left as it was"] = settings() == usual

    with tracelamp.profile("many"):
        for _ in range(60):
            generator()

    def both():
        x.sin()  # both-sin
        x.cos()  # both-cos

    # On a busy machine an event can seem to cost as much as a tiny operator does.
    with mock.patch("tracelamp.capture.lines.calibration.event_ns", return_value=10**6):
        with tracelamp.profile("tiny-operators"):
            for _ in range(500):
                both()
            [both() for _ in range(500)]

    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    with tracelamp.profile("fast-path"), torch.no_grad():
        batch = torch.ones(1, 2, 8)
        for at in range(COUNT):
            at += 1
        layer(batch)
        for at in range(COUNT):
            at += 1
        with torch.device("meta"):
            facts["device"] = torch.ones(1).device.type
        facts["modes"] = torch._C._len_torch_function_stack()

    compiled = torch.compile(lambda x: x.cos(), backend="eager", fullgraph=True)
    with tracelamp.profile("first-compilation"):
        for at in range(COUNT):
            at += 1
        compiled(x)
    torch._dynamo.config.error_on_recompile = True
    compiled(x)
    held = list(range(600_000))  # Uses up freed memory, so that the log has to touch new pages.
    for case in (generator, small_calls):
        with tracelamp.profile("compiled-" + case.__name__):
            for _ in range(3):
                case()
                compiled(x)
    print(json.dumps(facts))
"""
HOT_LINES = {
    "generator": ["generator"],
    "small_calls": ["small_calls", "small_calls-for"],
    "named_generator": ["named_generator", "squares", "squares-for"],
    "tokenizer": ["tokenizer", "words-start", "words-for", "words", "words-end"],
    "in_the_standard_library": ["deepcopy"],
    "recursion": ["fibonacci"],
}


@pytest.fixture(scope="module")
def cases(python, tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("hot"), CASES)
    done = script.bare(python, installed=True)
    assert done.returncode == 0, done.stderr
    script.facts = json.loads(done.stdout)
    return script


def records(folder):
    (window,) = folder.glob("*/window-*/window.json")
    return json.loads(window.read_text())["backends"]["lines"]["records"]


@pytest.mark.parametrize("case", HOT_LINES)
def test_a_hot_loop_logs_few_of_its_events_and_keeps_its_time(cases, case):
    by_line = times(tracelamp.load(cases.folder / case), "line")
    assert records(cases.folder / case) < 30_000  # Of 300,000 lines or more.
    assert max(by_line, key=by_line.get) in map(cases.line, HOT_LINES[case])


@pytest.mark.parametrize("case", [*HOT_LINES, "rare_operator", "then_sleep", "in_a_module", "raising"])
def test_the_operator_after_it_has_its_exact_line(cases, case):
    found = tracelamp.load(cases.folder / case).top("op,line,link", where="op=aten::sin")
    count = 30 if case == "rare_operator" else 3
    assert found.drop("time_ns").rows() == [("aten::sin", cases.line(f"after-{case}"), "direct", count)]


def test_sampling_never_hides_the_end_of_a_loop(cases):
    for folder, count in (("many", 60), ("compiled-generator", 3)):
        found = tracelamp.load(cases.folder / folder).top("line,link", where="op=aten::sin")
        assert found.drop("time_ns").rows() == [(cases.line("after-generator"), "direct", count)]


def test_operators_as_quick_as_plain_lines_keep_their_own_lines(cases):
    run = tracelamp.load(cases.folder / "tiny-operators")
    for name in ("sin", "cos"):
        found = run.top("line,link", where=f"op=aten::{name}")
        assert found.drop("time_ns").rows() == [(cases.line(f"both-{name}"), "direct", 1000)]


def test_a_slow_line_after_it_is_not_taken_for_the_loop(cases):
    assert times(tracelamp.load(cases.folder / "then_sleep"), "line")[cases.line("sleep")] > 0.45e9


def test_its_module_is_known_again_afterwards(cases):
    assert ("Sequential.0", "aten::sin") in times(tracelamp.load(cases.folder / "in_a_module"), "module,op")


def test_torch_and_the_interpreter_are_left_as_they_were(cases):
    assert cases.facts == {"left as it was": True, "device": "meta", "modes": 0}
    assert "aten::_transformer_encoder_layer_fwd" in times(tracelamp.load(cases.folder / "fast-path"), "op")


def test_beside_compiled_code_a_loop_is_left_alone_or_its_cost_is_taken_out_and_said(cases):
    assert records(cases.folder / "compiled-generator") < 30_000
    run = tracelamp.load(cases.folder / "compiled-small_calls")
    assert ("aten::sin", cases.line("after-small_calls"), "direct") in times(run, "op,line,link")
    taken_out = run.sql("SELECT coalesce(sum(duration_ns), 0) FROM pauses WHERE activity = 'tracing'").item()
    was_traced = records(cases.folder / "compiled-small_calls") > 1_000_000
    assert was_traced or records(cases.folder / "compiled-small_calls") < 100_000
    assert (taken_out > 50e6 and "python-slowed" in findings(run)) == was_traced


PAIR = """
    import sys, time, torch
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(30):
        if sys.argv[1] == "python":
            total = sum(at * at for at in range(60_000))
        else:
            total = torch.arange(60_000).square().sum().item() + (time.sleep(0.04) or 0)
        model(torch.ones(4)).sum().backward()
        optimizer.step()
"""


@pytest.mark.slow
def test_replacing_a_generator_with_slower_code_fails_the_gate_and_the_reverse_passes(tmp_path):
    script = Script(tmp_path, PAIR)
    for name in ("python", "torch"):
        script.record(arguments=[name])
        shutil.move(script.out, tmp_path / name)
    slower = cli_json("diff", tmp_path / "python", tmp_path / "torch", "--fail-over", "5%", status=1)
    assert slower["overall"]["status"] == "slower"
    assert min(slower["unrecorded_steps"].values()) >= 15
    faster = cli("diff", tmp_path / "torch", tmp_path / "python", "--fail-over", "5%").stdout
    assert faster.startswith("Passed the limit of 5%. Faster") and "unrecorded steps" in " ".join(
        faster.split()
    )
