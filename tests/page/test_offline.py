"""What is particular to the page as a file."""

import subprocess

import pytest
from support import TRACELAMP, event, gpu_steps, write

import tracelamp
from tracelamp.render.page import offline, selected


def test_light_and_dark(open_page, one_rank):
    page = open_page(one_rank, served=False).page

    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = paper()
    page.get_by_label("Switch between light and dark").click()
    assert paper() != light


def test_a_run_with_no_window_shows_its_steps(opened, tmp_path):
    with tracelamp.profile(tmp_path / "run", standby=True) as recorder:
        for _ in range(30):
            with recorder.step():
                pass
    assert "All 30 steps" in opened(tmp_path / "run").text("#run")


def test_a_memory_snapshot_has_no_timeline(opened, traces):
    page = opened(traces / "memory/cuda-snapshot")
    assert "peak" in page.text("#memory") and page.canvas.count() == 0


@pytest.mark.slow
def test_it_stays_small_says_what_it_left_out_and_keeps_the_total(tmp_path, browser):
    count = 2 * selected.MOST_LEAVES
    path = write(
        tmp_path,
        [event("cpu_op", f"{at:05}" * 200, 10 * at, 5 + at % 3) for at in range(count)],
        "my trace.json",
    )
    notebook = tmp_path / "notebook.html"
    notebook.write_text(tracelamp.load(path)._repr_html_())
    assert notebook.stat().st_size < 10e6
    page = browser.open(notebook.as_uri())
    inside = page.frame_locator("iframe")
    said = inside.locator("#left-out").inner_text()
    # The critical path has one more box, for the time between the operators.
    assert "15,001 of the narrowest boxes" in said and "short spans, which the timeline merges" in said
    assert "tracelamp view 'my trace.json'" in said
    assert inside.locator("#graph .box").first.inner_text() == "all: 180.0 ms"
    inside.locator("#selection").get_by_role("button", name="critical").click()
    assert page.problems == []


def test_where_it_lacks_a_rank_or_a_step_it_names_the_command(open_page, eight_ranks, monkeypatch):
    monkeypatch.setattr(offline, "_MOST_RANKS", 2)
    monkeypatch.setattr(offline, "_MOST_ROWS", 1)
    page = open_page(eight_ranks, served=False)
    page.enter("Ranks", "3")
    for part in ("#timeline .problem", "#total .problem"):
        assert page.text(part).endswith(f"tracelamp view {eight_ranks.name}")


def test_it_is_written_though_the_output_is_not_read(tmp_path):
    command = [*TRACELAMP, "report", write(tmp_path, gpu_steps()), "--html", tmp_path / "a.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (tmp_path / "a.html").read_text().endswith("</html>\n")
