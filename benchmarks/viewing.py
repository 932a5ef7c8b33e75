"""`tracelamp view` in Chromium, on the large trace and on 1,024 ranks, once they are cached."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import ranks
import reading
from common import TRACELAMP, WORK, Targets, measure
from playwright.sync_api import sync_playwright

CACHE = {"TRACELAMP_CACHE": str(WORK / "benchmark-cache")}
# No request is in flight, and what came back has been drawn.
SETTLED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    do await frame(); while (document.body?.dataset.waiting !== "0");
    await frame();
}"""


def timed(page, action):
    began = time.perf_counter()
    action()
    page.evaluate(SETTLED)
    return time.perf_counter() - began


def slowest_move(page, steps):
    """Of zooms from the whole trace down to microseconds, moves sideways, and choices of a step."""
    canvas, field = page.locator("#timeline canvas"), page.get_by_role("textbox", name="Steps")
    canvas.focus()
    times = [timed(page, lambda key=key: page.keyboard.press(key)) for key in ["0", *"w" * 24, *"dads"]]
    for step in steps:
        field.fill(step)
        times.append(timed(page, lambda: page.keyboard.press("Enter")))
        assert "of device time" in page.locator("#total").inner_text()
    return max(times)


def view(browser, targets, name, path, selections, steps):
    measure([*TRACELAMP, "report", path], **CACHE)
    page, began = browser.new_page(viewport={"width": 1440, "height": 900}), time.perf_counter()
    server = psutil.Popen(
        [*TRACELAMP, "view", path], stdout=subprocess.PIPE, text=True, env=os.environ | CACHE
    )
    try:
        url = server.stdout.readline().strip()
        start_up, firsts, moves = time.perf_counter() - began, [], []
        for selection in selections:
            page.goto("about:blank")
            firsts.append(timed(page, lambda at=selection: page.goto(f"{url}#{at}")))
            moves.append(slowest_move(page, steps))
        status = Path(f"/proc/{server.pid}/status").read_text()
    finally:
        server.terminate()
    print(f"{name}: the address after {start_up:.2f} s, and from there to the first view {max(firsts):.2f} s")
    targets.hold(f"{name}: seconds to the slowest zoom or step", max(moves), at_most=0.3)
    targets.hold(
        f"{name}: the server's peak MB", int(status.split("VmHWM:")[1].split()[0]) / 1000, at_most=1000
    )
    return start_up, max(firsts)


def main():
    targets = Targets()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        large = view(
            browser, targets, "328 MB", reading.build(reading.REPEATS), [""], ["120", "177", "130-190"]
        )
        targets.hold("328 MB: seconds from the command to the first view", sum(large), at_most=2)
        chosen = [f"rank={rank}" for rank in (0, 517, 1023)]
        _, first = view(browser, targets, "1,024 ranks", ranks.build(1024, 1), chosen, ["10"])
        targets.hold("1,024 ranks: seconds to a rank's first view", first, at_most=2)
    targets.exit()


if __name__ == "__main__":
    main()
