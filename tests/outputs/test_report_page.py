"""report.html, in Chromium."""

import pytest
import torch
from support import cli, event, gpu_steps, op, step, write

import tracelamp
from tracelamp.render.page import data

HOSTILE = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>"


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Linear(300, 300)

    def forward(self, x):
        x = self.inner(x)  # <b>first</b> </script>
        return x.erf()


@pytest.fixture
def opened(tmp_path, browser):
    pages = []

    def open_report(source):
        cli("report", source, "--html", tmp_path / "report.html")
        pages.append(browser.open((tmp_path / "report.html").as_uri()))
        return pages[-1]

    yield open_report
    for page in pages:
        assert page.problems == []
        assert page.locator("img, #source b").count() == 0
        page.context.close()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("run"), Net()
    with tracelamp.profile(folder, memory=True) as recorder:
        for stage in ["train", "train", "train", HOSTILE]:
            with recorder.step(stage), tracelamp.span(HOSTILE):
                model(torch.ones(300, 300)).sum().backward()
    return folder


def box(page, label):
    return page.locator("#graph .box", has_text=label).first


def current_line(page):
    return page.locator("#source tr.current").inner_text()


def test_a_click_on_an_op_module_or_frame_leads_to_its_source(opened, recorded):
    page = opened(recorded)
    assert page.locator("main section").first.get_attribute("id") == "verdict"
    box(page, "inner").click()
    assert "self.inner(x)  # <b>first</b> </script>" in current_line(page)
    forward, backward = page.locator("#source tr.current td").all_inner_texts()[:2]
    assert forward.endswith("s") and backward.endswith("s")
    page.locator("#tables").get_by_role("button", name="op", exact=True).first.click()
    page.locator("#tables").get_by_role("button", name="aten::erf", exact=True).click()
    assert "x.erf()" in current_line(page)


def test_the_flame_graph_switches_metric_phase_and_stage(opened, recorded):
    page, totals = opened(recorded), set()
    for change in (
        lambda: None,
        lambda: page.get_by_label("Phase").select_option("backward"),
        lambda: page.get_by_label("Stage", exact=True).select_option(HOSTILE.lower()),
        lambda: page.locator("#flame").get_by_role("button", name="memory").click(),
    ):
        change()
        totals.add(box(page, "all: ").inner_text())
    assert len(totals) == 4 and box(page, "all: ").inner_text().endswith("B")
    assert "allocated" in page.locator("#tables thead").inner_text()
    assert "alive at the peak" in page.locator("#memory").inner_text()
    assert HOSTILE.lower() in page.locator("#stages").inner_text()


def test_zoom_search_and_sorting_by_mouse_and_keyboard(opened, tmp_path):
    events = [{**known, "name": HOSTILE} if known["name"] == "add" else known for known in gpu_steps()]
    page = opened(write(tmp_path, events))
    narrow = box(page, "aten::add").bounding_box()["width"]
    box(page, "aten::add").click()
    assert box(page, "aten::add").bounding_box()["width"] == pytest.approx(narrow * 37 / 7, rel=0.02)
    assert not box(page, "gemm").is_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    page.keyboard.type("MM")
    assert (page.locator("#matched").inner_text(), page.locator("#graph .match").count()) == (
        "81.1% matched",
        2,
    )
    page.keyboard.press("Tab")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    assert page.locator("#flame .status").inner_text().endswith(HOSTILE)

    tables = page.locator("#tables")
    tables.get_by_role("button", name="kernel", exact=True).press("Enter")
    assert "gemm" in tables.locator("tbody tr").first.inner_text()
    for _ in range(2):
        tables.get_by_role("button", name="share").press("Enter")
    assert "onerror" in tables.locator("tbody tr").first.inner_text()


def test_the_timeline_zooms_and_has_launch_arrows(opened, tmp_path):
    page = opened(write(tmp_path, [*gpu_steps(), step(7, 1200, 500), op("aten::slow", 1200, 400)]))
    canvas = page.locator("#timeline canvas")
    assert (canvas.get_attribute("data-span"), canvas.get_attribute("data-arrows")) == ("100000", "2")
    canvas.press("+")
    canvas.press("ArrowRight")
    assert (canvas.get_attribute("data-from"), canvas.get_attribute("data-span")) == ("35000", "50000")
    page.get_by_role("button", name="Slowest step").click()
    canvas.press("n")
    assert page.locator("#timeline .status").inner_text().endswith("aten::slow")


def test_light_and_dark(opened, tmp_path):
    page = opened(write(tmp_path, gpu_steps()))

    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = paper()
    page.emulate_media(color_scheme="dark")
    assert paper() != light
    page.get_by_label("Switch between light and dark").click()
    assert paper() == light


@pytest.mark.parametrize(
    ("folder", "sections"),
    [
        ("kineto-nvidia/tb-resnet50-2021-06-workers0", {"memory", "rates", "source"}),
        ("kineto-nvidia/param-dlrm-8rank", {"ranks"}),
        ("xplane/xprof-tpu-v6e-4chip-jax", {"source"}),
        ("serving/sglang-qwen3-8b-decode", {"stages"}),
        ("nsys/nsys-ai-mfu-2gpu-before", {"notes"}),
    ],
)
def test_real_traces(opened, traces, folder, sections):
    page = opened(traces / folder)
    shown = set(page.eval_on_selector_all("section", "all => all.map(at => at.id)"))
    assert shown >= {"verdict", "steps", "flame", "tables", "timeline", *sections}
    assert page.locator("#graph .box").count() > 5


def test_a_run_with_no_window_shows_its_steps(opened, tmp_path):
    with tracelamp.profile(tmp_path / "run", standby=True) as recorder:
        for _ in range(30):
            with recorder.step():
                pass
    assert "All 30 steps" in opened(tmp_path / "run").locator("#steps").inner_text()


def test_it_stays_small_says_what_it_left_out_and_keeps_the_total(tmp_path, browser):
    count = 2 * data._MOST_NODES
    run = tracelamp.load(
        write(tmp_path, [event("cpu_op", f"{at:05}" * 200, 10 * at, 5 + at % 3) for at in range(count)])
    )
    notebook = tmp_path / "notebook.html"
    notebook.write_text(run._repr_html_())
    assert notebook.stat().st_size < 10e6
    page = browser.open(notebook.as_uri())
    inside = page.frame_locator("iframe")
    # The critical path has one more box, for the time between the operators.
    assert "15,001 of the narrowest boxes" in inside.locator("#left-out").inner_text()
    assert inside.locator("#graph .box").first.inner_text() == "all: 180.0 ms"
    inside.get_by_role("navigation").get_by_role("button", name="Tables").click()
    assert page.problems == []
