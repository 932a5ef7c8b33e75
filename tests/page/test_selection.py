"""One selection for the whole page, which lives in its URL."""

import pytest
import torch
from pages import HOSTILE, LONG_PATH
from support import times

import tracelamp
from tracelamp.common.text import duration


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Linear(300, 300)

    def forward(self, x):
        x = self.inner(x)  # <b>first</b> </script>
        return x.erf()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("run"), Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with tracelamp.profile(folder, memory=True) as recorder:
        for stage in ["train", "train", "train", HOSTILE]:
            with recorder.step(stage), tracelamp.span(HOSTILE):
                model(torch.ones(300, 300)).sum().backward()
                optimizer.step()
    return folder


def test_every_part_obeys_it_and_links_reload_and_back_work(opened, eight_ranks):
    page = opened(eight_ranks)

    def figures():
        return (
            page.text("#total b"),
            page.box("all: ").inner_text()[5:],
            page.rows("tables")[0],
            page.rows("categories"),
        )

    everything = figures()
    page.enter("Ranks", "2,5")
    page.enter("Steps", "1-2")
    page.select("Stage", "decode")
    assert page.text("#total b") == duration(2 * (4700 + 1900) * 1000) == figures()[1]
    assert [row.split()[2:4] for row in page.rows("gaps")[:1]] == [["5", "1"]]
    assert [row.split()[0] for row in page.rows("stages")] == ["decode"]
    assert page.rows("transfers")[0].startswith("all_reduce 7.20 ms")
    page.select("Phase", "optimizer")
    narrowed = figures()
    assert narrowed[:2] == ("2.00 ms", "2.00 ms") and narrowed[2].startswith("2.00 ms 100.0% 4")
    assert narrowed[3] == ["2.00 ms 100.0% optimizer aten::add"]
    assert page.in_url == {"rank": "2,5", "step": "1-2", "stage": "decode", "phase": "optimizer"}
    page.page.reload()
    page.settle()
    assert figures() == narrowed and page.tracks.count("Steps") == 2
    for _ in range(4):
        page.page.evaluate(
            "new Promise((done) => { addEventListener('popstate', done, { once: true }); history.back(); })"
        )
    page.settle()
    assert (figures(), page.in_url) == (everything, {})


def test_its_figures_are_those_of_the_report(opened, traces):
    path = traces / "kineto-rocm/tracelens-torch-compile-triton"
    page, run = opened(path), tracelamp.load(path)
    report, first = run.report(), run.report()["roofline"][0]
    assert page.text("#steps .figure b") == duration(report["breakdown"]["step_ns"])
    assert page.text("#path .figure b") == report["bottleneck"]["kind"]
    assert f"{report['bottleneck']['share']:.1%}" in page.rows("path")[0]
    assert page.rows("rates")[0].startswith(f"{duration(first['saving_ns'])} {duration(first['time_ns'])}")
    assert page.rows("categories")[0].count(f"{report['categories'][0]['limit_share']:.1%}") == 1
    assert page.page.locator("#rates circle").count() > 2
    page.click("#tables", "kernel")
    assert page.rows("tables")[0].startswith(duration(max(times(run, "kernel").values())))


def test_the_summary_the_chart_and_the_timeline_give_one_step_time(opened, one_rank):
    page = opened(one_rank)
    page.page.locator("#steps .step").nth(2).click()
    page.settle()
    period = duration(tracelamp.load(one_rank).report()["ranks"][0]["steps"][2]["period_ns"])
    page.pin("Steps", 25e6)
    assert page.text("#steps .figure b") == period
    assert page.text("#details h3").endswith(f"step 2 decode: {period}")
    assert (
        page.page.locator("#steps .step:not(.faded) title")
        .first.text_content()
        .startswith(f"step 2 decode: {period}")
    )


def test_a_search_narrows_everything_and_the_flame_graphs_figure_follows(opened, one_rank):
    page = opened(one_rank)
    page.box("aten::mm").click()
    assert page.text("#flame .status").startswith("7.00 ms, 32.1%")
    page.select("Stage", "decode")
    assert page.text("#flame .status").startswith("3.00 ms, 21.3%")
    page.page.locator("#graph").press("Escape")
    page.press("/")
    page.page.keyboard.type("ONERROR")
    page.settle()
    assert (page.text("#matched"), page.page.locator("#graph .match").count()) == ("10.6% matched", 1)
    page.click("#tables", "kernel")
    assert len(page.rows("tables")) == 1 and "onerror" in page.rows("tables")[0]


def test_a_selection_that_matches_nothing_says_so(opened, one_rank):
    page = opened(one_rank)
    page.enter("Steps", "70")
    assert "Nothing here is in the selection" in page.text("#tables")
    page.click("#selection", "Clear")
    assert page.rows("tables")


def test_a_cpu_runs_source_has_each_phase_and_comes_into_sight(opened, recorded):
    page = opened(recorded)
    page.page.set_viewport_size({"width": 900, "height": 700})
    assert page.page.title() == f"{recorded.name} · tracelamp"
    assert not page.page.locator("#source").is_visible()
    page.box("inner").click()
    page.settle()
    current = page.page.locator("#source tr.current")
    assert "self.inner(x)  # <b>first</b> </script>" in current.inner_text()
    assert 0 < current.bounding_box()["y"] < 700
    titles = page.page.locator("#source th").all_inner_texts()
    row = page.page.locator("#source tr", has_text="optimizer.step()").locator("td")
    cells = row.all_inner_texts()
    # The way into the optimizer is "other", and a busy machine can make that the larger part.
    line = f"*test_selection.py:{cells[0]}"
    phases = tracelamp.load(recorded).top("phase", where=f"line={line}")["phase"].to_list()
    assert "optimizer" in phases and set(phases) <= {"optimizer", "other"}
    assert [
        part.split()[0] for part in row.nth(titles.index("phase")).get_attribute("title").split(", ")
    ] == phases
    assert cells[titles.index("self")].endswith("s") and cells[titles.index("phase")] == phases[0]
    assert cells[titles.index("backward")] == ""
    page.click("#source", "Close the source")
    page.click("#selection", "memory")
    assert "allocated" in page.text("#tables thead") and "alive at the peak, by kind" in page.text("#memory")
    assert "All 4 steps" in page.text("#run")
    page.select("Stage", HOSTILE.lower())
    assert page.rows("stages")[0].startswith(HOSTILE.lower())


def test_a_long_path_keeps_its_line_number_in_sight(opened, one_rank):
    page = opened(one_rank)
    page.page.set_viewport_size({"width": 700, "height": 700})
    path = page.page.locator("#tables .end-shown").first
    cell, text = path.bounding_box(), path.locator("bdi").bounding_box()
    assert path.inner_text() == f"{LONG_PATH}:5" and text["width"] > cell["width"]
    assert text["x"] + text["width"] == pytest.approx(cell["x"] + cell["width"], abs=2)


def test_the_keyboard_reaches_every_control(opened, eight_ranks):
    page = opened(eight_ranks)
    unreachable = """() => [...document.querySelectorAll("button, input, select, canvas, #graph, .scroll")]
        .filter((at) => at.checkVisibility() && at.tabIndex < 0).map((at) => at.outerHTML)"""
    assert page.page.evaluate(unreachable) == []
    page.page.locator("#graph").focus()
    page.press("ArrowDown", "ArrowDown", "Enter")
    assert "box" in page.in_url and page.text("#flame .status").endswith("record_param_comms")
    page.page.locator("#ranks canvas").focus()
    page.press(*["ArrowRight"] * 4, "Enter")
    assert {"rank": "3,0", "step": "0"}.items() <= page.in_url.items()
    page.press("ArrowDown", "ArrowRight")
    assert "step 1 decode" in page.text("#details h3")
