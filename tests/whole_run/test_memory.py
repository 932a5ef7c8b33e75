"""Memory by kind, jobs that fail or run out of it, and torch's memory snapshots."""

import gzip
import itertools
import json
import os
import pickle
import random

import numpy as np
import pytest
import torch
from cuda_stand_in import Cuda
from support import Script, cli, cli_json, findings, op, step, times, write

import tracelamp
from tracelamp.analysis.growth import growth
from tracelamp.capture.policy.orders import LogStep
from tracelamp.capture.runtime import memory_log
from tracelamp.common.errors import InputError
from tracelamp.common.runfolder import MEMORY_FIELDS
from tracelamp.model.history import History

SNAPSHOT = "memory/cuda-snapshot/memory_snapshot.pickle"
TRAINING = """
    import json, torch, tracelamp

    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    optimizer, sizes = torch.optim.Adam(model.parameters()), {}
    for name, rows in (("small", 2), ("large", 512)):
        with tracelamp.profile(name, skip=3, steps=3, memory=True):
            for _ in range(7):
                optimizer.zero_grad()
                model(torch.ones(2, rows, 256)).sum().backward()
                optimizer.step()
    print(json.dumps({
        "parameters": sum(at.nbytes for at in model.parameters()),
        "gradients": sum(at.grad.nbytes for at in model.parameters()),
        "optimizer": sum(at.nbytes for state in optimizer.state.values() for at in state.values()),
    }))
"""


def kinds(held):
    return {at["owner"]: at["bytes"] for at in held["by_kind"]}


def device_growth(megabytes, steps):
    rows = [(step, 10**9, megabytes(step) * 10**6, 0, 0) for step in steps]
    return growth(History(0, None, [], [], [], np.array(rows, [(name, "<i8") for name in MEMORY_FIELDS])))


def test_the_peak_by_kind_has_the_sizes_of_the_tensors(tmp_path):
    sizes = json.loads(Script(tmp_path, TRAINING).bare().stdout)
    small, large = (tracelamp.load(tmp_path / name).report()["memory"][0] for name in ("small", "large"))
    assert {kind: kinds(small)[kind] for kind in sizes} == sizes
    assert kinds(small)["temporary"] > 0 and kinds(small)["unknown"] < 10_000
    assert max(kinds(large), key=kinds(large).get) == "activations"
    assert (kinds(large)["parameters"], kinds(large)["optimizer"]) == (
        sizes["parameters"],
        sizes["optimizer"],
    )
    for use in (small, large):
        assert sum(kinds(use).values()) == sum(at["bytes"] for at in use["by_line"]) == use["peak_bytes"]


def test_an_accelerator_has_reserved_against_allocated(tmp_path):
    def allocation(ts, size, total):
        args = {"Device Type": 1, "Device Id": 0, "Addr": 512, "Bytes": size, "Total Allocated": total}
        return op("[memory]", ts, 0, **args, **{"Total Reserved": 4_000_000}) | {
            "ph": "i",
            "cat": "cpu_instant_event",
        }

    events = [
        step(0, 0, 100),
        op("aten::mm", 10, 20),
        allocation(15, 10**6, 3 * 10**6),
        allocation(50, -(10**6), 2 * 10**6),
    ]
    (use,) = tracelamp.load(write(tmp_path, events)).report()["memory"]
    assert (use["peak_bytes"], use["reserved_bytes"], use["fragmentation"]) == (3_000_000, 4_000_000, 0.25)
    assert (kinds(use)["temporary"], kinds(use)["unknown"]) == (1_000_000, 2_000_000)


def test_a_late_leak_that_kills_the_job(job, browser):
    script = job("memory", "leak", status=1)
    report, failure = script.report, script.report["failure"]
    lack = failure["out_of_memory"]
    assert not report["healthy"] and f"a leak at {script.line('keep')}" in report["verdict"]
    assert (failure["exception"], failure["step"], lack["asked_bytes"]) == ("OutOfMemoryError", 30, 20 << 20)
    assert failure["line"] == script.line("raise") and 15 <= lack["growth"]["first_step"] <= 20
    assert (lack["holders"][0]["name"], lack["holders"][0]["bytes"]) == ("history", 16 << 22)
    assert kinds(lack)["parameters"] == kinds(lack)["gradients"] == 4 * 257 * 256 * 4
    page = browser.open((script.out / "report.html").as_uri())
    assert "history" in page.locator("#memory").inner_text() and not page.problems


def test_with_memory_it_gets_a_window_that_names_the_line(job):
    script = job("memory", "leak", options=["--memory"], status=1)
    assert [given["line"] for given in script.report["advice"][:1]] == [script.line("keep")]
    assert script.report["failure"]["out_of_memory"]["growth_line"] == script.line("allocate")
    assert {at["code"]: at["count"] for at in cli_json("diff", script.out, script.out)["findings"]}[
        "run-failed"
    ] == 2
    assert script.line("allocate") in [
        at["owner"] for at in script.report["failure"]["out_of_memory"]["by_line"]
    ]


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("activations", "smaller batch with"),
        ("optimizer", "Shard the state"),
        ("fragmentation", "expandable_segments"),
        ("request", "Check the shapes"),
    ],
)
def test_the_advice_fits_the_cause(job, cause, remedy):
    report = job("memory", cause, status=1).report
    lack = report["failure"]["out_of_memory"]
    assert lack["cause"] == cause and remedy in report["advice"][0]["remedy"]
    assert lack["asked_bytes"] == (1 << 33 if cause == "request" else 20 << 20)
    if cause == "activations":  # The input and three outputs, all but the last kept by the graph alone.
        assert kinds(lack)["activations"] == 4 * 4096 * 256 * 4


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("{}['key']  # fails", 1, "The job failed at job.py:1, with KeyError: 'key'."),
        ("try: 1 / 0\nexcept Exception: __import__('sys').exit(4)", 4, "at job.py:1, with ZeroDivisionError"),
        ("bytearray(1 << 62)", 1, "it ran out of memory (MemoryError) at job.py:1"),
        ("raise SystemExit(7)", 7, "The job failed: it exited with status 7."),
        ("try: 1 / 0\nexcept Exception: __import__('sys').exit(0)", 0, None),
        ("raise KeyboardInterrupt", -2, None),
    ],
)
def test_a_job_that_failed_is_never_healthy(tmp_path, ending, status, said):
    script = Script(tmp_path, ending)
    report = script.record(status=status).report()
    assert (said in report["verdict"] and not report["healthy"]) if said else report["failure"] is None
    assert script.done.stderr.startswith(script.bare().stderr)


def test_an_exception_that_leaves_a_block_has_its_step(tmp_path):
    with pytest.raises(ValueError), tracelamp.profile(tmp_path) as recorder:
        for number in range(9):
            with recorder.step():
                torch.ones(1)
                int("0" if number < 3 else "x")
    failure = tracelamp.load(tmp_path).report()["failure"]
    assert (failure["exception"], failure["step"], failure["source"][:4]) == ("ValueError", 3, "int(")


@pytest.mark.parametrize(
    ("megabytes", "first_step"),
    [
        (lambda step: 500 + 4 * max(step - 899, 0), 900),
        (lambda step: 500 + 50 * (step // 20), 20),
        (lambda step: 500 + 3 * min(step, 300), None),
        (lambda step: 500 + 400 * (step > 700), None),
        (lambda step: 500 + random.Random(step).randrange(300), None),
    ],
)
def test_growth_is_told_from_a_cache_that_fills_and_from_noise(megabytes, first_step):
    found = device_growth(megabytes, range(1000))
    assert (found and (found.memory, found.first_step)) == (first_step and ("device", first_step))


def test_a_leak_that_began_between_two_readings_is_dated_by_its_rate():
    found = device_growth(lambda step: max(step - 14, 0) * 10, [*range(9), *range(16, 40)])
    assert (found.first_step, found.step_bytes, found.total_bytes) == (15, 10**7, 25 * 10**7)


def test_a_real_snapshot(traces, tmp_path, browser):
    copy = write(tmp_path, gzip.compress((traces / SNAPSHOT).read_bytes(), 1), "no-suffix")
    for path in (traces / SNAPSHOT, copy):
        (use,) = cli_json("report", path, "--html", tmp_path / "page.html")["memory"]
        assert (use["reserved_bytes"], use["end_bytes"]) == (14_180_941_824, 1_373_919_236)
        assert use["peak_bytes"] == 1_373_919_236 + 12_550_078_464
    assert use["by_line"][0]["owner"].endswith("/cs336_basics/model.py:39")
    assert not any("torch" in line or "einops" in line for line in times(tracelamp.load(copy), "line"))
    assert "peak" in cli("report", copy).stdout and cli_json("check", copy)["passed"]
    assert "--metric memory" in cli("top", copy, "--metric", "host", status=1).stderr
    page = browser.open((tmp_path / "page.html").as_uri())
    assert "model.py:39" in page.locator("#memory").inner_text() and not page.problems


def test_a_snapshot_with_no_history_or_a_failed_request(tmp_path):
    frames = [
        {"filename": "??", "name": "malloc", "line": 0},
        {"filename": "/job/net.py", "name": "f", "line": 9},
    ]
    blocks = [
        {"size": 512, "state": "active_allocated", "frames": frames},
        {"size": 1536, "state": "inactive"},
    ]
    snapshot = {"segments": [{"address": 4096, "total_size": 2048, "blocks": blocks}]}
    snapshot["device_traces"] = [[{"action": "oom", "size": 8000, "device_free": 100, "frames": frames}]]
    run = tracelamp.load(write(tmp_path, pickle.dumps(snapshot), "a.pickle"))
    (use,) = run.report()["memory"]
    assert (use["by_line"], use["fragmentation"]) == ([{"owner": "/job/net.py:9", "bytes": 512}], 0.75)
    assert (
        findings(run) == {"allocation-failed": 1} and "8.00 kB at /job/net.py:9" in run.findings[0]["message"]
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_that_names_a_global_is_refused_and_nothing_runs(tmp_path, protocol):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in ({"segments": [Planted()]}, Planted()):
        with pytest.raises(InputError, match=r"not loaded|never loaded"):
            tracelamp.load(write(tmp_path, pickle.dumps(content, protocol), "a.pickle"))
    assert not (tmp_path / "ran").exists()


def test_a_damaged_snapshot_gets_our_own_error_or_none(traces, tmp_path):
    whole = pickle.loads((traces / SNAPSHOT).read_bytes())
    data = pickle.dumps({"segments": whole["segments"][:3], "device_traces": [whole["device_traces"][0][:8]]})
    chance, refused = random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(data[: chance.choice([len(data), chance.randrange(40, len(data))])])
        damaged[chance.randrange(30, len(damaged))] = chance.randrange(256)
        try:
            tracelamp.load(write(tmp_path, bytes(damaged), "a.pickle")).report()
        except InputError:
            refused += 1
    assert 30 < refused < 100


def test_memory_that_is_rising_is_read_at_every_step_however_slow_that_is(monkeypatch):
    ticks = itertools.count(10**12, 10**6)
    monkeypatch.setattr(memory_log, "perf_counter_ns", lambda: next(ticks))

    def readings(step_bytes):
        log, count = memory_log.MemoryLog(), 0
        for number in range(40):
            if next(ticks) >= log.next_ns:
                log.add(LogStep(number, 10**6, None, False), lambda at=number: (at * step_bytes, 0))
                count += 1
        return count

    assert readings(4 << 20) == 40 and readings(0) < 6


def test_an_accelerators_memory_is_logged_and_explains_its_failure(tmp_path, monkeypatch):
    Cuda(monkeypatch, tmp_path).launch("first")
    counts = {"allocated_bytes": {"all": {"current": 0}}, "reserved_bytes": {"all": {"current": 0}}}
    monkeypatch.setattr(torch._C, "_cuda_memoryStats", lambda device: counts, raising=False)
    monkeypatch.setattr(memory_log, "_TIMES_ITS_COST", 0)
    with pytest.raises(torch.OutOfMemoryError), tracelamp.profile(tmp_path / "run", standby=True) as recorder:
        for number in range(31):
            with recorder.step():
                for count in counts.values():
                    count["all"]["current"] = 10**9 * (1 + max(number - 14, 0))
                if number == 30:
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    run = tracelamp.load(tmp_path / "run")
    lack = run.report()["failure"]["out_of_memory"]
    assert (lack["cause"], lack["device"], kinds(lack)["unknown"]) == ("leak", "device 0", 17 * 10**9)
    assert [lack["growth"][key] for key in ("memory", "first_step", "step_bytes")] == ["device", 15, 10**9]
    assert run.sql("SELECT reserved_bytes FROM step_log WHERE step = 16").item() == 3 * 10**9
