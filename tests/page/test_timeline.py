"""The timeline, as a file and from the server."""

import pytest
from pages import HOSTILE
from support import gpu_steps, kernel, op, until, write


def test_perfettos_keys_wheel_and_drag(opened, one_rank):
    page = opened(one_rank)
    page.canvas.focus()
    since, to = page.zoom
    page.press("w")
    assert page.zoom[1] - page.zoom[0] == pytest.approx((to - since) / 1.5, rel=1e-3)
    page.press("s", "d")
    assert page.zoom[0] == pytest.approx(since + 0.15 * (to - since), rel=1e-3)
    page.press("a", "0")
    mouse = page.page.mouse
    mouse.move(*page.point("Steps", 10e6))
    mouse.down()
    mouse.move(*page.point("Steps", 25e6), steps=2)
    mouse.up()
    assert float(page.canvas.get_attribute("data-measured").removesuffix(" ms")) == pytest.approx(
        15, abs=0.11
    )
    page.page.keyboard.down("Control")
    mouse.wheel(0, -200)
    page.page.keyboard.up("Control")
    until(lambda: page.zoom[0] > 5e6, 10)
    assert page.zoom[0] < 25e6 < page.zoom[1]
    for _ in range(45):
        page.page.keyboard.press("w")
    page.settle()
    ticks = page.canvas.get_attribute("data-ticks").split("; ")
    assert page.zoom[1] - page.zoom[0] == 8 and len(set(ticks)) == len(ticks) > 3 and ticks[0].endswith(" ns")
    assert tuple(float(page.in_url[edge]) for edge in ("from", "to")) == page.zoom


def test_a_kernel_leads_to_its_launch_its_operator_and_its_source(opened, one_rank):
    page = opened(one_rank)
    page.enter("Steps", "0")
    page.pin("device 0 stream 7", 2e6)
    shown = page.text("#details")
    for fact in (
        "gemm",
        "4.00 ms",
        "[8, 4, 1]",
        "[[512, 512], [512, 512]]",
        "float16",
        "67.1 GFLOP/s",
        "net.py:5",
    ):
        assert fact in shown
    page.click("#details", "cudaLaunchKernel")
    page.click("#details", "aten::mm")
    page.page.reload()
    page.settle()
    assert page.text("#details h3").endswith("aten::mm") and "Launched gemm" in page.text("#details")
    page.click("#details", "net.py:5")
    assert page.text("#source tr.current").startswith("5 ")


def test_a_gap_leads_to_its_cause(opened, one_rank):
    page = opened(one_rank)
    page.page.locator("#gaps tbody button").first.click()
    page.settle()
    assert "The host was in aten::linalg_eigh" in page.text("#details") and HOSTILE[:20] in page.text(
        "#details"
    )
    page.click("#details", "aten::linalg_eigh")
    assert "on the critical path" in page.text("#details")


def test_search_goes_to_the_next_and_the_previous_match_in_the_selection(opened, one_rank):
    page = opened(one_rank)
    page.select("Stage", "decode")
    page.enter("Search", "gemm")
    found = [page.text("#match-count")]
    for name in ("Next match", "Next match", "Previous match"):
        page.click("#timeline", name)
        found.append(page.text("#match-count"))
    first = int(found[0][0]) - 1
    assert found == [f"{(first + moved) % 3 + 1} of 3" for moved in (0, 1, 2, 1)]
    assert page.text("#details h3").endswith("gemm")


def test_the_critical_path_is_highlighted(opened, one_rank):
    page = opened(one_rank)
    page.enter("Steps", "1")

    def opacities():
        points = [page.point("device 0 stream 7", 10.6e6), page.point("thread 1", 15e6)]
        corner = page.canvas.bounding_box()
        read = "(canvas, [x, y]) => canvas.getContext('2d').getImageData(x, y, 1, 1).data[3]"
        return [page.canvas.evaluate(read, [x - corner["x"], y - 6 - corner["y"]]) for x, y in points]

    assert opacities() == [255, 255]
    page.click("#timeline", "Critical path")
    off, on = opacities()
    assert off < 80 and on == 255 and page.in_url["path"] == "on"


def test_the_late_rank_is_beside_a_healthy_one_and_their_collectives_are_joined(opened, eight_ranks):
    page = opened(eight_ranks)
    assert [title for title in page.tracks if title.startswith("Rank")] == ["Rank 5", "Rank 0"]
    assert page.canvas.get_attribute("data-joins") != "0"
    page.enter("Ranks", "7")
    page.enter("Steps", "2")
    page.pin("device 0 stream 7", 28e6)
    assert "rank 5, for which this one waited 2.80 ms" in page.text("#details")
    page.click("#details", "rank 5")
    assert [title for title in page.tracks if title.startswith("Rank")] == ["Rank 7", "Rank 5"]
    page.click(".gutter", "Rank 7")
    assert page.tracks[:2] == ["Rank 7", "Rank 5"]


def test_no_track_is_dropped(opened, tmp_path):
    threads = [op("aten::add", 1000, 150, tid=10 + n) for n in range(30)]
    streams = [kernel("k", 90 + n, 1100, 1, stream=20 + n) for n in range(20)]
    tracks = opened(write(tmp_path, gpu_steps() + threads + streams)).tracks
    assert sum(title.startswith("device 0 stream") for title in tracks) == 21
    assert sum(title.startswith("thread") for title in tracks) == 31


@pytest.mark.parametrize(
    ("folder", "served", "sections"),
    [
        ("kineto-nvidia/tb-resnet50-2021-06-workers0", False, {"memory", "rates", "gaps"}),
        ("kineto-nvidia/param-dlrm-8rank", True, {"ranks", "transfers"}),
        ("kineto-other/hta-mtia-inference", False, set()),
        ("xplane/jax08-mi300-conv", False, set()),
        ("xplane/xprof-tpu-v6e-4chip-jax", True, {"categories"}),
        ("serving/sglang-qwen3-8b-decode", True, {"stages", "rates"}),
        ("nsys/nsys-ai-mfu-2gpu-before", False, {"notes"}),
    ],
)
def test_real_traces(open_page, traces, folder, served, sections):
    page = open_page(traces / folder, served=served)
    shown = set(page.page.eval_on_selector_all("main section:not([hidden])", "all => all.map(at => at.id)"))
    assert shown >= {"verdict", "steps", "path", "flame", "tables", "timeline", *sections}
    assert "Device" in page.tracks and page.page.locator("#graph .box").count() > 2
    page.canvas.focus()
    page.press(*["ArrowDown"] * 4)
    assert "rank" in page.text("#details")
    if "memory" in sections:
        assert "lack the blocks that were allocated before the window" in page.text("#memory")
