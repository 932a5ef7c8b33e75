"""The SVG flame graph, in Chromium."""

import pytest
from support import cli, gpu_steps, write

HOSTILE = "</title></svg><script>alert(1)</script><img src=x onerror=alert(2)>\x1b]]>"


@pytest.fixture
def page(tmp_path, browser):
    events = [{**event, "name": HOSTILE} if event["name"] == "add" else event for event in gpu_steps()]
    cli("export", write(tmp_path, events), "-o", tmp_path / "flame.svg")
    opened = browser.open((tmp_path / "flame.svg").as_uri())
    yield opened
    assert opened.problems == []


def box(page, label):
    return page.locator("#boxes svg", has_text=label).first


def width(page, label):
    return float(box(page, label).get_attribute("width").rstrip("%"))


def test_a_click_zooms_in_and_escape_zooms_out(page):
    assert width(page, "aten::add") == pytest.approx(700 / 37, abs=0.01)
    box(page, "aten::add").locator("rect").click()
    assert width(page, "aten::add") == 100
    assert not box(page, "gemm").is_visible()
    page.keyboard.press("Escape")
    assert box(page, "gemm").is_visible()


def test_search_sums_matches_once(page):
    page.keyboard.press("/")
    page.keyboard.type("MM")
    assert page.locator("#matched").text_content() == "81.1% matched"
    assert page.locator("#boxes .match").count() == 2


def test_tooltips_give_the_whole_name_as_text(page):
    box(page, "onerror").locator("rect").hover()
    assert page.locator("#status").text_content() == "14.0 µs, 18.92%  ·  " + HOSTILE.replace("\x1b", "\\x1b")
