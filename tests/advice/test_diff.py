import random
import tracemalloc

import numpy as np
import pytest
from support import Script, cli, cli_json, event, frame, op, step, write

import tracelamp
from tracelamp.analysis.diff import compare
from tracelamp.analysis.diff.noise import t_quantile
from tracelamp.common.runfolder import STEP_FIELDS
from tracelamp.model.history import History
from tracelamp.render import diff as render

LAYERS = ["embed", "attn", "mlp", "head"]


def noisy(seed, steps=12, slower=None, layers=LAYERS):
    """Each layer varies by 5%, each step as a whole by 3%, and one step in twenty stalls."""
    chance, events, now = random.Random(seed), [], 0
    for number in range(steps):
        began, pace = now, chance.gauss(1, 0.03)
        for layer in layers:
            length = round(1000 * pace * chance.gauss(1, 0.05) * (slower or {}).get(layer, 1))
            events += [frame(f"nn.Module: {layer}", now, length), op("aten::mm", now + 1, length - 2)]
            now += length
        now += 800 * (chance.random() < 0.05)
        events.append(step(number, began, now - began))
    return events


def compared(folder, before, after, by="module"):
    views = (
        tracelamp.load(write(folder, events, name))._view
        for events, name in ((before, "a.json"), (after, "b.json"))
    )
    return compare.compare(*views, (by,), "host")


def pair(folder, before, after):
    return write(folder, before, "a.json"), write(folder, after, "b.json")


@pytest.mark.parametrize(
    ("freedom", "alpha", "t"),
    [(1, 0.05, 12.706), (2, 0.05, 4.303), (5, 0.01, 4.032), (30, 0.001, 3.646), (120, 0.05, 1.980)],
)
def test_t_quantiles_are_those_in_the_tables(freedom, alpha, t):
    assert t_quantile(freedom, alpha) == pytest.approx(t, abs=0.001)


@pytest.mark.parametrize("steps", [4, 12])
def test_at_most_one_false_alarm_in_twenty(tmp_path, steps):
    diffs = [compared(tmp_path, noisy(seed, steps), noisy(-seed, steps)) for seed in range(1, 61)]
    assert sum(not diff.passes(0.05) for diff in diffs) <= 3
    assert sum(any(row.status in ("slower", "faster") for row in diff.rows) for diff in diffs) <= 6


def test_a_slowdown_in_one_layer_is_named(tmp_path):
    for seed in range(1, 21):
        first = compared(tmp_path, noisy(seed), noisy(-seed, slower={"mlp": 1.2})).rows[0]
        assert (first.owners, first.status) == (("mlp",), "slower")
        assert abs(first.share - 0.2) < 0.1


def test_the_gate_and_its_outputs(tmp_path, browser):
    hostile = "<img src=x onerror=alert(1)>|`x`"
    paths = pair(tmp_path, noisy(1), noisy(2, slower={"mlp": 1.8}, layers=["embed", "attn", "mlp", hostile]))
    assert cli("diff", *paths, "--fail-over", "50%").stdout.startswith("Passed")
    assert "Slower" in cli("diff", *paths, "--fail-over", "5%", status=1).stdout
    assert "Faster" in cli("diff", *reversed(paths), "--fail-over", "5%").stdout
    found = cli_json("diff", *paths, "--by", "module", "--svg", tmp_path / "diff.svg")
    statuses = {row["module"]: row["status"] for row in found["rows"]}
    assert {
        "mlp": "slower",
        "head": "vanished",
        hostile: "new",
        "embed": "unchanged",
    }.items() <= statuses.items()
    assert (found["steps"], found["passed"]) == ({"before": 12, "after": 12}, None)

    from markdown_it import MarkdownIt

    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(cli("diff", *paths, "--by", "module", "--markdown").stdout)
    )
    assert (
        "<table>" in html
        and "<code>&lt;img src=x onerror=alert(1)&gt;|`x`</code>" in html
        and "<img" not in html
    )
    page = browser.open((tmp_path / "diff.svg").as_uri())
    assert (
        page.locator("#boxes svg", has_text="mlp").first.locator("rect").get_attribute("fill")
        == "hsl(4,85%,66%)"
    )
    assert page.problems == []
    assert "percentage" in cli("diff", *paths, "--fail-over", "soon", status=2).stderr


def test_too_few_steps_fail_the_gate_and_claim_nothing(tmp_path):
    paths = pair(tmp_path, noisy(1, 2), noisy(2, 12, slower=dict.fromkeys(LAYERS, 0.5)))
    found = cli_json("diff", *paths, "--fail-over", "5%", status=1)
    assert {found["overall"]["status"], *(row["status"] for row in found["rows"][:1])} == {"unknown"}
    assert "too-few-steps" in [finding["code"] for finding in found["findings"]]
    assert "Too few steps to tell" in cli("diff", *paths).stdout


def test_steps_are_matched_by_stage_and_batch_size(tmp_path):
    def served(*kinds):
        lengths = {"DECODE bs=1": 100, "DECODE bs=8": 300, "EXTEND bs=1": 900, "DECODE bs=64": 990}
        return [
            made
            for at, kind in enumerate(kinds)
            for made in (
                event("user_annotation", f"step[{kind}]", at * 1000, lengths[kind] + at % 2),
                op("aten::mm", at * 1000, 50),
            )
        ]

    before = served(*["DECODE bs=1"] * 8, *["DECODE bs=8"] * 2, *["EXTEND bs=1"] * 2)
    diff = compared(
        tmp_path,
        before,
        served(*["DECODE bs=1"] * 2, *["DECODE bs=8"] * 8, *["EXTEND bs=1"] * 6, "DECODE bs=64"),
        "op",
    )
    assert (diff.overall.status, diff.steps, diff.passes(0.01)) == ("unchanged", (12, 16), True)
    assert [(finding.code, finding.detail) for finding in diff.findings] == [
        ("steps-unmatched", "decode at batch 64")
    ]


def test_lines_match_after_an_edit_has_moved_them(tmp_path):
    source = """
        import time, tracelamp
        {top}
        def fetch():
            time.sleep(0.002)  # same
        def compute():
            {first}
            time.sleep({pause})  # edited
        with tracelamp.profile("{out}", skip=1, steps=12) as recorder:
            for _ in range(13):
                with recorder.step():
                    fetch()
                    compute()
    """
    before = Script(tmp_path, source.format(top="", first="pass", pause=0.002, out="a"), "old.py")
    after = Script(tmp_path, source.format(top="\n" * 3, first="pass", pause=0.012, out="b"), "new.py")
    assert (before.bare().returncode, after.bare().returncode) == (0, 0)
    rows = cli_json("diff", tmp_path / "a", tmp_path / "b", "--limit", 0)["rows"]
    assert (rows[0]["line"], rows[0]["status"]) == (after.line("edited"), "slower")
    assert {row["line"]: row["before_ns"] for row in rows}[after.line("same")] >= 2e6
    assert not {"new", "vanished"} & {row["status"] for row in rows}


def test_the_nsys_pair_has_fewer_calls_and_no_speed_up(traces):
    paths = [traces / f"nsys/nsys-ai-mfu-2gpu-{side}" for side in ("before", "after")]
    found = cli_json("diff", *paths, "--limit", 0)
    flash = found["rows"][0]
    assert "flash_fwd_kernel" in flash["kernel"]
    assert (flash["calls_before"], flash["calls_after"]) == (68, 60)
    assert flash["after_ns"] - flash["before_ns"] == pytest.approx(-31.56e6, abs=1e4)
    assert "faster" not in {found["overall"]["status"], *(row["status"] for row in found["rows"])}
    said = cli("diff", *paths, "--fail-over", "5%", status=1).stdout
    assert "68 → 60  unchanged" in said and "faster" not in said.lower()


def test_other_hardware_and_options_are_said(traces):
    paths = [
        traces / "kineto-nvidia" / name for name in ("tb-resnet50-2021-06-workers0", "hta-nccl-metadata")
    ]
    said = {finding["code"]: finding["message"] for finding in cli_json("diff", *paths)["findings"]}
    assert "V100" in said["hardware-differs"] and "A100" in said["hardware-differs"]
    assert "no shapes" in said["options-differ"]


def ours(folder, events, *, page_faults=0, software="torch on 1 thread", dtype="float", name="aten::mm"):
    """As if our recorder had made it."""
    shapes = {"Input Dims": [[8, 8], [8, 8]], "Input type": [dtype] * 2}
    events = [at | {"args": shapes, "name": name} if at["name"] == "aten::mm" else at for at in events]
    view = tracelamp.load(write(folder, events, f"{len(list(folder.iterdir()))}.json"))._view
    view.windows[0].software, view.windows[0].page_faults = software, page_faults
    return view


def by_module(before, after, **options):
    return compare.compare(before, after, ("module",), "host", **options)


SLOW_MACHINE = dict.fromkeys(LAYERS, 1.4)


def test_a_slower_machine_is_not_blamed_on_the_code(tmp_path):
    before = ours(tmp_path, noisy(1))
    same = ours(tmp_path, noisy(2, slower=SLOW_MACHINE))
    unchanged = by_module(before, same)
    changed = by_module(before, ours(tmp_path, noisy(3, slower=SLOW_MACHINE | {"mlp": 1.4 * 1.5})))
    assert (unchanged.passes(0.05), changed.passes(0.05)) == (True, False)
    assert "machine-speed-differs" in [finding.code for finding in unchanged.findings]
    assert [row.owners for row in changed.rows if row.status == "slower"] == [("mlp",)]
    assert not by_module(before, same, allow_for_drift=False).passes(0.05)

    titles, (first,) = render.table(changed, 1)
    mlp, cells = changed.rows[0], dict(zip(titles, first, strict=True))
    assert cells["change"] == f"{mlp.after / mlp.before - 1:+.1%}"
    assert float(cells["net"].partition("%")[0]) == pytest.approx(50, abs=10)
    assert f"({changed.overall.share:+.1%};" in render.verdict(changed)


@pytest.mark.parametrize(
    "change",
    [{"software": "torch on 2 threads"}, {"dtype": "c10::BFloat16"}, {"name": "MyFunction"}],
    ids=str,
)
def test_a_change_to_every_operator_is_not_put_down_to_the_machine(tmp_path, change):
    before = ours(tmp_path, noisy(1), name=change.get("name", "aten::mm"))
    diff = by_module(before, ours(tmp_path, noisy(2, slower=SLOW_MACHINE), **change))
    assert (diff.drift, diff.overall.status) == (0, "slower")


def with_step_log(view, times_ms, data_wait_ms=0):
    log = np.zeros(len(times_ms), [(name, np.int64) for name in STEP_FIELDS])
    log["step"], log["count"], log["stage"] = np.arange(len(log)) + 20, 1, -1
    log["time_ns"] = log["longest_ns"] = np.array(times_ms) * 1e6
    log["data_wait_ns"] = data_wait_ms * 1e6
    view.histories = [History(0, log, [], [], [])]
    return view


@pytest.mark.parametrize(
    ("after_ms", "status"),
    [([2] * 30, "slower"), ([1] * 29 + [900], "unchanged"), ([0.5] * 30, "faster"), ([2] * 2, "faster")],
    ids=["slower", "a checkpoint", "faster", "too few"],
)
def test_unrecorded_steps_overrule_recorded_ones(tmp_path, after_ms, status):
    before = with_step_log(ours(tmp_path, noisy(1, slower={"mlp": 4})), [1] * 30)
    diff = by_module(before, with_step_log(ours(tmp_path, noisy(2)), after_ms))
    assert (diff.overall.status, diff.passes(0.05)) == (status, status != "slower")
    assert (diff.unrecorded_steps is None) == (len(after_ms) == 2)


@pytest.mark.parametrize(
    ("count", "data_wait_ms", "status"),
    [(8, 0, "unchanged"), (30, 0, "slower"), (8, 9, "slower")],
    ids=["a slow moment", "a lasting slowdown", "waits that the window missed"],
)
def test_a_few_steps_that_are_slower_unrecorded_than_recorded_prove_nothing(
    tmp_path, count, data_wait_ms, status
):
    step_ms = len(LAYERS)
    before = with_step_log(ours(tmp_path, noisy(1)), [step_ms] * count)
    after = with_step_log(ours(tmp_path, noisy(2)), [step_ms + 9] * count, data_wait_ms)
    assert by_module(before, after).overall.status == status


def test_page_faults_widen_the_margins_only_by_what_they_explain(tmp_path):
    before, events = ours(tmp_path, noisy(1)), noisy(2, slower={"mlp": 1.6})
    few, many = (by_module(before, ours(tmp_path, events, page_faults=12 * each)) for each in (1, 1000))
    assert (few.passes(0.05), many.passes(0.05)) == (False, True)
    assert "page-faults-differ" in [finding.code for finding in many.findings]
    grown = ours(tmp_path, noisy(2, layers=[*LAYERS, "new"]), page_faults=12_000)
    assert not by_module(before, grown).passes(0.05)


def test_a_long_path_loses_its_folders_and_keeps_its_number(tmp_path):
    path = "transformers/models/some_long_model_name/modeling_some_model.py"
    lines = {f"nn.Module: {layer}": f"{path}({number}): forward" for number, layer in enumerate(LAYERS, 10)}
    paths = pair(
        tmp_path,
        *([at | {"name": lines.get(at["name"], at["name"])} for at in noisy(seed)] for seed in (1, 2)),
    )
    for command in (["diff", *paths], ["top", paths[0], "--by", "line"], ["report", paths[0]]):
        said = cli(*command, env={"COLUMNS": "80"}).stdout
        assert "/modeling_some_model.py:1" in said and max(map(len, said.splitlines())) <= 80


def test_memory_grows_with_the_cells_and_not_with_steps_times_owners(tmp_path):
    def peak(steps):
        events = [op(f"op{n}", 100 * (n // 4) + 20 * (n % 4), 10) for n in range(4 * steps)]
        view = tracelamp.load(write(tmp_path, events + [step(n, 100 * n, 100) for n in range(steps)]))._view
        tracemalloc.start()
        try:
            assert len(compare.compare(view, view, ("op",), "host").rows) >= 4 * steps
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(600) < 5 * peak(150)
