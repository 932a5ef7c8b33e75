"""Stages in the recorder."""

import enum
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from servers import labels
from support import findings, manifests, steps_of, times, until

import tracelamp
from tracelamp.capture.policy import window as limits

Mode = enum.IntEnum(
    "Mode", "EXTEND DECODE MIXED IDLE TARGET_VERIFY DRAFT_EXTEND_V2 SPLIT_PREFILL DLLM_EXTEND"
)
WORK = {"prefill": torch.sin, "decode": torch.cos, "idle": torch.tanh}


def serve(recorder, *steps):
    for stage, size in steps:
        with recorder.step(stage, batch_size=size):
            WORK[stage](torch.ones(2))


def test_spellings(tmp_path):
    spelled = [*Mode, "PreFill", " Decode ", "ForwardMode.EXTEND", "Rerank", None]
    with tracelamp.profile(tmp_path) as recorder:
        for stage in spelled:
            with recorder.step(stage, batch_size=np.int64(2), tokens=torch.tensor(7)):
                pass
    run = tracelamp.load(tmp_path)
    stages = [
        "prefill",
        "decode",
        "mixed",
        "idle",
        "decode",
        "draft",
        "prefill",
        "prefill",
        "prefill",
        "decode",
        "prefill",
        "rerank",
    ]
    assert labels(run) == [(stage, 2, 7) for stage in [*stages, None]]
    assert findings(run) == {}
    assert steps_of(tracelamp.load(tmp_path, stage="EXTEND")) == [0, 6, 7, 8, 10]


def test_a_wrong_label_never_raises_and_reaches_no_file(tmp_path, capfd):
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError("SECRET")

        __str__ = __repr__ = __bool__ = __index__ = __eq__ = __hash__ = lambda *_: 1 / 0

    wrong = [True, 1, 1.5, b"SECRET", ["SECRET"], Hostile(), torch.ones(3)]
    with tracelamp.profile(tmp_path, by_stage=True, steps=20) as recorder:
        for label in wrong:
            with recorder.step(label, batch_size=-1, tokens=None if type(label) is int else label):
                pass
    run = tracelamp.load(tmp_path)
    assert labels(run) == [(None, None, None)] * len(wrong)
    assert findings(run) == {"bad-label": 3 * len(wrong) - 1}
    stored = (
        f"{run.findings} {manifests(tmp_path)[0]['stages']} {list(tmp_path.rglob('*'))} {capfd.readouterr()}"
    )
    assert "SECRET" not in stored and "True" not in stored


def test_n_of_each_stage_in_any_interleaving_from_a_least_batch(tmp_path):
    steps = [
        ("decode", 1),
        ("decode", 4),
        ("idle", 0),
        ("prefill", 1),
        ("decode", 5),
        *[("decode", 6)] * 9,
        ("prefill", 2),
        ("prefill", 3),
    ]
    with tracelamp.profile(tmp_path, steps=2, min_batch=4) as recorder:
        serve(recorder, *steps)
        assert not torch.autograd._profiler_enabled()
    run = tracelamp.load(tmp_path)
    assert steps_of(run) == [1, 3, 4, 14]
    calls = dict(run.top("op").select("op", "count").rows())
    assert (calls["aten::sin"], calls["aten::cos"], calls.get("aten::tanh")) == (2, 2, None)
    assert len(manifests(tmp_path)[0]["windows"]) == 1
    assert findings(run) == {}


def test_one_stage_with_a_skip(tmp_path):
    with tracelamp.profile(tmp_path, skip=1, steps=2, stages=[Mode.DECODE]) as recorder:
        serve(recorder, *[("prefill", 1), ("decode", 1)] * 5)
    assert steps_of(tracelamp.load(tmp_path)) == [3, 5]


def test_an_idle_loop_is_left_out_and_a_quiet_server_saves_its_window(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONG_PAUSE_NS", 3 * 10**8)
    with tracelamp.profile(tmp_path, by_stage=True, steps=3) as recorder:
        serve(recorder, ("prefill", 1), ("decode", 1))
        saved = threading.Event()
        threading.Thread(
            target=lambda: (
                until(lambda: any(at["steps"] for at in manifests(tmp_path)[0]["windows"])) and saved.set()
            )
        ).start()
        assert saved.wait(60)
        serve(recorder, ("decode", 1))
    run = tracelamp.load(tmp_path)
    assert run.sql('SELECT step, "window" FROM steps').rows() == [(0, 0), (1, 0), (2, 1)]
    paused = run.sql("SELECT max(duration_ns) FROM pauses").item()
    assert paused > 3e8 and times(run, "step").get("[no step]", 0) < paused


@pytest.mark.parametrize("threads", [1, 3])
def test_workers_that_then_wait_for_good_lose_nothing(tmp_path, threads):
    turns = queue.Queue()

    def work(stage):
        serve(recorder, (stage, 1))
        turns.put(None)
        time.sleep(0.02)

    with ThreadPoolExecutor(threads) as pool, tracelamp.profile(tmp_path, by_stage=True, steps=3) as recorder:
        for stage in ("prefill", "decode", "decode"):
            pool.submit(work, stage)
            turns.get()
    run = tracelamp.load(tmp_path)
    assert steps_of(run) == [0, 1, 2]
    assert {("prefill", "aten::sin"), ("decode", "aten::cos")} <= times(run, "stage,op").keys()
    assert findings(run, "error") == {}
