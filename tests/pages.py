"""Drives the report's page, as a file or from tracelamp view."""

import threading
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from support import event, frame, kernel, launch, op

import tracelamp
from tracelamp.viewer.answers import Answers
from tracelamp.viewer.server import Server

HOSTILE = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>"
LONG_PATH = "/very/long/folder/of/a/project" * 6 + "/net.py"
_SETTLED = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    for (let quiet = 0; quiet < 3; await frame()) quiet = (document.body.dataset.waiting ?? "0") === "0" ? quiet + 1 : 0;
}"""


def served_job(rank=0, *, late_us=0):
    """A prefill and three decode steps of 10 ms. In each the device starves for 2 ms or so, behind a CPU operator."""
    events = []
    for n, stage in enumerate(["EXTEND", "DECODE", "DECODE", "DECODE"]):
        at, first, pid = 10_000 * n, 10 * n + 1, {"pid": 100 + rank}
        inputs = {"Input Dims": [[512, 512], [512, 512]], "Input type": ["c10::Half"] * 2}
        gemm = kernel("gemm", first, at + 100, 4000 if n == 0 else 1000)
        gemm["args"] |= {"grid": [8, 4, 1], "block": [128, 1, 1]}
        events += [
            event("user_annotation", f"step[{stage} bs=2]", at, 10_000, **pid),
            frame(f"{LONG_PATH}(5): forward", at + 1, 7000 + late_us, **pid),
            *[op("aten::mm", at + 20, 40, **pid, **inputs), launch(first, at + 30, **pid), gemm],
            op("aten::linalg_eigh", at + 100, 6000 + late_us, **pid),
            event("user_annotation", "Optimizer.step#SGD.step", at + 6200 + late_us, 200, **pid),
            *[op("aten::add", at + 6210 + late_us, 40, **pid), launch(first + 1, at + 6220 + late_us, **pid)],
            kernel(HOSTILE, first + 1, at + 6250 + late_us, 500),
            *[
                op("record_param_comms", at + 6500 + late_us, 20, **pid, Seq=n),
                launch(first + 2, at + 6505 + late_us, **pid),
            ],
            kernel("ncclDevKernel_AllReduce_Sum_f32", first + 2, at + 6750 + late_us, 3200 - late_us),
        ]
    return events


@contextmanager
def viewing(path):
    with Server(0) as server:
        server.answers = Answers(tracelamp.load(path)._view)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Page:
    """Each action waits for what it asked of the server."""

    def __init__(self, page):
        self.page = page
        self.canvas = page.locator("#timeline canvas")
        self.settle()

    def settle(self):
        self.page.evaluate(_SETTLED)

    def text(self, selector):
        return " ".join(self.page.locator(selector).first.inner_text().split())

    def rows(self, section):
        return [" ".join(row.split()) for row in self.page.locator(f"#{section} tbody tr").all_inner_texts()]

    def click(self, within, name):
        self.page.locator(within).get_by_role("button", name=name).first.click()
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def enter(self, label, text):
        self.page.locator(f"#selection input[aria-label='{label}']").fill(text)
        self.press("Enter")

    def select(self, label, value):
        self.page.locator(f"#selection select[aria-label='{label}']").select_option(value)
        self.settle()

    def box(self, label):
        return self.page.locator("#graph .box", has_text=label).first

    @property
    def zoom(self):
        return tuple(float(self.canvas.get_attribute(f"data-{edge}")) for edge in ("from", "to"))

    @property
    def tracks(self):
        return self.page.locator(".gutter .row").all_inner_texts()

    @property
    def in_url(self):
        self.page.wait_for_timeout(150)
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def point(self, track, time_ns):
        """Where that time is on the first lane of the first track with that title."""
        self.page.locator("#timeline").evaluate("at => at.scrollIntoView()")
        row, canvas = (
            self.page.locator(f".gutter .row[title='{track}']").first.bounding_box(),
            self.canvas.bounding_box(),
        )
        since, until = self.zoom
        return canvas["x"] + canvas["width"] * (time_ns - since) / (until - since), row["y"] + 8

    def pin(self, track, time_ns):
        self.page.mouse.click(*self.point(track, time_ns))
        self.settle()
