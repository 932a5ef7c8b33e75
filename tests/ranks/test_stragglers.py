"""Who is late: in real gloo jobs, and in a recorded NCCL job."""

import gzip
import json
import re
import shutil
import statistics
import sys
from decimal import Decimal

import pytest
from support import Script, cli, event, findings, frame, free_port, op, step, times, write

import tracelamp

pytestmark = pytest.mark.cluster

DLRM = "kineto-nvidia/param-dlrm-8rank"
JOB = """
    import sys, time
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 14

        def __getitem__(self, index):
            if str(dist.get_rank()) == sys.argv[1]:
                time.sleep(0.05)  # planted
            return torch.ones(64, 64)

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.utils.data.DataLoader(Rows()):
        model(batch).sum().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
"""


def four_ranks(folder, late):
    script = Script(folder, JOB)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 4, "--master-addr", "127.0.0.1"]
    command = [sys.executable, *torchrun, "--master-port", free_port(), "job.py", late]
    script.done = cli("run", "-o", script.out, "--steps", 8, "--", *command, cwd=folder)
    return script


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return four_ranks(tmp_path_factory.mktemp("planted"), 2)


def assert_the_plant_is_named(report, script):
    (late,) = report["stragglers"]
    assert (late["rank"], late["causes"][0]["line"]) == (2, script.line("planted"))
    assert 35e6 < late["delay_ns"] < 80e6


def test_the_late_rank_and_its_line_are_named(planted):
    report = tracelamp.load(planted.out).report()
    assert_the_plant_is_named(report, planted)
    said = " ".join((planted.done.stdout + planted.done.stderr).split())
    assert "Rank 2 keeps the others waiting" in said and planted.line("planted") in said
    reduce = report["cluster"]["collectives"][0]
    assert (reduce["op"], reduce["ranks"], reduce["bytes"]) == ("all_reduce", 4, 65 * 64 * 4)


def test_beside_a_late_rank_advice_has_its_remedy_and_the_heat_map_its_legend(planted):
    said, advice = " ".join(planted.done.stderr.split()), tracelamp.load(planted.out).report()["advice"]
    assert advice and all(item["remedy"] in said for item in advice)
    assert re.search(r"delay: · none ░▒▓█ \d+\.\d+ ms", said)


def test_a_wait_for_gloo_is_communication_and_its_threads_are_in_no_total(planted):
    run = tracelamp.load(planted.out, rank=0)
    op, category = run.top("op,category").row(0)[:2]
    assert (op, category) == ("[waiting for gloo:all_reduce]", "communication")
    steps = run.report()["ranks"][0]["steps"]
    assert sum(times(run, "step").values()) == pytest.approx(sum(at["duration_ns"] for at in steps), rel=0.02)


@pytest.mark.parametrize(("next_op", "waited_us"), [(50_100, 50_070), (55_100, 4_900)])
def test_gloo_may_close_its_span_after_its_caller_has_gone_on(tmp_path, next_op, waited_us):
    """In the second case the caller did something else for 50 ms, and only then waited."""
    events = [
        step(0, 1000, 60_000),
        op("c10d::allreduce_", 1010, 20),
        event("user_annotation", "gloo:all_reduce", 1020, 55_000, tid=2),
        *([frame("job.py(9): wait", 51_200, 4_900)] if next_op > 55_000 else []),
        op("aten::copy_", 1000 + next_op, 4000),
    ]
    run = tracelamp.load(write(tmp_path, events))
    assert times(run, "op")["[waiting for gloo:all_reduce]"] == waited_us * 1000


def test_a_shifted_clock_changes_nothing(planted, tmp_path):
    shutil.copytree(planted.out, tmp_path / "run")
    for manifest in (tmp_path / "run").glob("*/manifest.json"):
        if json.loads(manifest.read_text())["rank"] == 1:
            for window in manifest.parent.glob("window-*"):
                shift_clock(window, 200_000_000)
    before, after = (tracelamp.load(at).report() for at in (planted.out, tmp_path / "run"))
    assert_the_plant_is_named(after, planted)
    assert after["stragglers"][0]["delay_ns"] == pytest.approx(before["stragglers"][0]["delay_ns"], abs=1000)
    was, now = (report["cluster"]["clocks"][1]["offset_ns"] for report in (before, after))
    assert now - was == pytest.approx(200e6, abs=5e6)


def shift_clock(window, by_ns):
    """Each record in the window that holds the wall clock."""
    for name, key in (("window.json", "epoch_offset_ns"), ("torch.trace.json", "baseTimeNanoseconds")):
        text = (window / name).read_text()
        (was,) = re.findall(rf'"{key}": (\d+)', text)
        (window / name).write_text(text.replace(was, str(int(was) + by_ns)))


def test_nobody_is_blamed_without_the_plant(tmp_path):
    report = tracelamp.load(four_ranks(tmp_path, "nobody").out).report()
    assert report["stragglers"] == [] and len(report["cluster"]["clocks"]) == 4


def raw_collectives(path):
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)["traceEvents"]
    return sorted(
        (at["ts"], at["dur"]) for at in events if at.get("cat") == "kernel" and "nccl" in at["name"]
    )


def test_a_recorded_job_agrees_with_its_raw_events(traces):
    """The ranks shared a host, so their raw times can be compared as they are."""
    raw = [raw_collectives(path) for path in sorted((traces / DLRM).iterdir())]
    usual = [statistics.median_low(start for start, _ in one) for one in zip(*raw, strict=True)]
    late_us = [
        len({us for (start, _), due in zip(its, usual, strict=True) for us in range(due, start)})
        for its in raw
    ]
    stragglers = tracelamp.load(traces / DLRM).report()["stragglers"]
    assert [late["rank"] for late in stragglers[:1]] == [late_us.index(max(late_us))] == [7]
    assert {late["rank"] for late in stragglers[:3]} == set(sorted(range(8), key=late_us.__getitem__)[-3:])
    for late in stragglers:
        assert late["delay_ns"] == pytest.approx(
            late_us[late["rank"]] * 1000, abs=late["uncertainty_ns"] + 1e5
        )


def test_a_missing_rank_is_named_and_an_unreadable_one_is_a_finding(traces, tmp_path):
    for path in (traces / DLRM).iterdir():
        if not path.name.startswith("worker3"):
            shutil.copyfile(path, tmp_path / path.name)
    run = tracelamp.load(tmp_path)
    (missing,) = (found for found in run.findings if found["code"] == "rank-missing")
    assert "rank 3 of 8" in missing["message"]
    assert run.report()["stragglers"][0]["rank"] == 7
    next(tmp_path.glob("worker5*")).write_bytes(b"\x1f\x8b\x08 not the rest of a gzip file")
    run = tracelamp.load(tmp_path)
    assert findings(run)["file-unreadable"] == 1 and len(run.report()["ranks"]) == 6


def test_a_stall_is_put_on_the_rank_that_works_and_not_on_the_one_that_waits(tmp_path):
    script = Script(
        tmp_path,
        """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        optimizer = torch.optim.SGD([torch.ones(1)])
        for step in range(1, 31):
            optimizer.step()
            if step % 10 == 0:
                if dist.get_rank() == 1:
                    time.sleep(0.6)  # planted
                dist.barrier()
        dist.destroy_process_group()
        """,
    )
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    cli(
        "run",
        "-o",
        script.out,
        "--",
        sys.executable,
        *torchrun,
        "--master-port",
        free_port(),
        "job.py",
        cwd=tmp_path,
    )
    assert (
        f"unrecorded-time, on rank 1 at {script.line('planted')}"
        in tracelamp.load(script.out).report()["verdict"]
    )
