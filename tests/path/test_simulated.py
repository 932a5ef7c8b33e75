"""Periods, verdicts and what-ifs, against a simulator that runs the changed job too."""

import math
from dataclasses import replace
from typing import NamedTuple

import pytest
from gpu_simulator import COMMS, COMPUTE, Job
from support import findings, times

import tracelamp


def ahead(rank):
    rank.python("prepare", 1500)
    yield from rank.op("gemm", 400, count=20)
    yield from rank.op("norm", 100, count=20)


def many_kernels(rank):
    rank.python("prepare", 500)
    yield from rank.op("gemm", 100, count=100)


def syncing(rank):
    for _ in range(2):
        yield from rank.op("gemm", 400, count=10)
        yield from rank.item()
        rank.python("log", 1500)


def launch_bound(rank):
    yield from rank.op("add", 5, host=40, count=200)


def slow_operator(rank):
    yield from rank.op("gemm", 400, count=5)
    rank.cpu_op("aten::linalg_eigh", 9000)


def exposed_data(rank):
    rank.load(9000)
    yield from rank.op("gemm", 400, count=10)
    yield from rank.item()


def hidden_data(rank):
    rank.load(5000)
    yield from rank.op("gemm", 400, count=25)


def ddp(all_reduce, late=None):
    def script(rank):
        if rank.number == late:
            rank.python("augment", 8000)
        yield from rank.op("gemm", 400, count=8)
        with rank.backward():
            for _ in range(4):
                yield from rank.op("wgrad", 500, count=4)
                yield from rank.collective("allreduce", all_reduce)
            rank.wait(COMPUTE, COMMS)
        with rank.span("user_annotation", "Optimizer.step#SGD.step"):
            yield from rank.op("_foreach_add_", 300)
        yield from rank.item()

    return script


def pipeline(rank):
    def passes(kernel, length, source, target):
        for _ in range(4):
            if 0 <= source < 3:
                yield from rank.collective("recv", 100, source)
                rank.wait(COMPUTE, COMMS)
            yield from rank.op(f"{kernel}{rank.number}", length * (2 if rank.number == 1 else 1), count=2)
            if 0 <= target < 3:
                yield from rank.collective("send", 100, target)

    yield from passes("forward", 300, rank.number - 1, rank.number + 1)
    yield from passes("backward", 600, rank.number + 1, rank.number - 1)
    rank.wait(COMPUTE, COMMS)
    yield from rank.op("_foreach_add_", 100)
    yield from rank.item()


class Case(NamedTuple):
    job: Job
    bottleneck: str
    verdict: str
    # Each is what to speed up, by how much, and what binds then.
    whatifs: list[tuple[str, float, str]]


FILTERS = {
    "load": ("phase=data", "host"),
    "nccl": ("category=communication", "device"),
    **{name: (f"function={name} *", "host") for name in ("prepare", "log", "augment")},
    **{name: ([f"op={name}", "call=[no call]"], "host") for name in ("aten::add", "aten::linalg_eigh")},
}
AHEAD = [("gemm", 2, "compute"), ("prepare", math.inf, "compute"), ("norm", 0.5, "compute")]
BEHIND_A_BACKLOG = [*AHEAD, ("gemm", 20, "compute")]
CASES = {
    "host far ahead": Case(Job(ahead), "compute", "Healthy", AHEAD),
    "unrecorded backlog": Case(Job(ahead, skip=4), "compute", "Healthy", BEHIND_A_BACKLOG),
    "recorded backlog": Case(
        Job(ahead, skip=4, keeps_earlier_kernels=True), "compute", "Healthy", BEHIND_A_BACKLOG
    ),
    "one step behind a backlog": Case(
        Job(many_kernels, skip=8, steps=1),
        "compute",
        "Healthy",
        [("gemm", 2, "compute"), ("gemm", 50, "host")],
    ),
    "full launch queue": Case(
        Job(many_kernels, queue=64),
        "compute",
        "Healthy",
        [("gemm", 2, "compute"), ("gemm", 20, "host"), ("prepare", 5, "compute")],
    ),
    "queue full of a backlog": Case(
        Job(many_kernels, queue=64, skip=3),
        "compute",
        "Healthy",
        [("gemm", 2, "compute"), ("gemm", 20, "host")],
    ),
    "syncs": Case(Job(syncing), "compute", "host-sync", [("gemm", 4, "host"), ("log", math.inf, "compute")]),
    "launch-bound": Case(
        Job(launch_bound), "host", "launch-bound", [("add", math.inf, "host"), ("aten::add", 4, "host")]
    ),
    "one long operator": Case(
        Job(slow_operator),
        "host",
        "slow-host, in aten::linalg_eigh",
        [("aten::linalg_eigh", 100, "compute"), ("gemm", 2, "host")],
    ),
    "exposed data": Case(
        Job(exposed_data), "input", "input-bound", [("load", math.inf, "compute"), ("gemm", 2, "input")]
    ),
    "hidden data": Case(
        Job(hidden_data, skip=3),
        "compute",
        "Healthy",
        [("load", math.inf, "compute"), ("gemm", 4, "input"), ("gemm", 1.5, "compute")],
    ),
    "overlapped all-reduce": Case(
        Job(ddp(1000), ranks=2),
        "compute",
        "Healthy",
        [
            ("nccl", math.inf, "compute"),
            ("wgrad", 8, "communication"),
            ("gemm", 2, "compute"),
            ("nccl", 0.25, "communication"),
        ],
    ),
    "exposed all-reduce": Case(
        Job(ddp(4000), ranks=2),
        "communication",
        "exposed-communication",
        [("nccl", 4, "compute"), ("wgrad", 2, "communication")],
    ),
    "one rank of two": Case(
        Job(ddp(1000), ranks=2), "compute", "Healthy", [("wgrad", 8, "communication"), ("nccl", 2, "compute")]
    ),
    "one late rank": Case(
        Job(ddp(500, late=2), ranks=4),
        "compute",
        "Rank 2 keeps the others waiting",
        [("augment", math.inf, "compute"), ("nccl", math.inf, "compute"), ("wgrad", 4, "host")],
    ),
    "pipeline": Case(
        Job(pipeline, ranks=3),
        "compute",
        "",
        [("backward1", 2, "compute"), ("forward2", 2, "compute"), ("nccl", 10, "compute")],
    ),
}


@pytest.fixture(
    scope="module", params=[(name, stated) for name in CASES for stated in (False, True)], ids=str
)
def recorded(request, tmp_path_factory):
    name, sync_events = request.param
    case = CASES[name]
    job = replace(case.job, sync_events=sync_events).run()
    folder = job.write(tmp_path_factory.mktemp("job"))
    return name, case, job, tracelamp.load(folder / "rank-0.json" if name == "one rank of two" else folder)


def test_the_period_the_path_and_the_verdict(recorded):
    name, case, job, run = recorded
    report = run.report()
    assert report["breakdown"]["step_ns"] == pytest.approx(job.period_ns(), rel=0.005)
    periods = [sum(step["period_ns"] for step in rank["steps"]) for rank in report["ranks"]]
    assert sum(times(run, "op", "critical").values()) == max(periods)
    assert report["bottleneck"]["kind"] == case.bottleneck
    assert report["verdict"].startswith(case.verdict), report["verdict"]
    assert report["healthy"] == report["verdict"].startswith("Healthy")
    assert findings(run).keys() <= {"rank-missing", "low-coverage"}
    if name in ("one late rank", "pipeline"):
        assert "exposed-communication" not in [advice["code"] for advice in report["advice"]]


def test_whatifs_are_within_3_percent_of_the_changed_job(recorded):
    _, case, job, run = recorded
    for work, speedup, binds_next in case.whatifs:
        where, metric = FILTERS.get(work, (f"kernel={work}", "device"))
        found = run.whatif(where, speedup, metric=metric)
        truth = replace(job, speedups={work: speedup}).run().period_ns()
        assert found["predicted_ns"] == pytest.approx(truth, rel=0.03), (work, speedup, found["measured_ns"])
        assert found["bottleneck"]["kind"] == binds_next, (work, speedup)


def test_a_late_ranks_work_is_on_the_path_and_not_the_wait_for_it(tmp_path):
    folder = Job(ddp(500, late=2), ranks=4).run().write(tmp_path)
    for run in (tracelamp.load(folder), tracelamp.load(folder, rank=0)):
        path = times(run, "rank,function,category", "critical")
        assert path["2", "augment (job.py)", "other"] == pytest.approx(6 * 8e6, rel=0.03)
        assert sum(time for (*_, category), time in path.items() if category == "communication") < 6 * 0.6e6
    alone = times(tracelamp.load(folder / "rank-0.json"), "category", "critical")
    assert alone["communication"] > 6 * 1.5e6


@pytest.mark.parametrize("sync_events", [False, True])
def test_every_kind_of_edge_is_found_and_says_whether_it_was_inferred(tmp_path, sync_events):
    run = tracelamp.load(Job(ddp(1000), ranks=2, steps=2, sync_events=sync_events).run().write(tmp_path))
    edges = run.sql("SELECT kind, inferred, count(*) FROM edges WHERE rank = 0 GROUP BY ALL").rows()
    assert {(kind, inferred): count for kind, inferred, count in edges} == {
        ("launch", False): 2 * 29,
        ("wait", not sync_events): 2 * 5,
        ("sync", not sync_events): 2,
        ("handoff", True): 2 * 2,
        ("collective", True): 2 * 4,
    }
    codes = [found["code"] for found in run.whatif("kernel=gemm", 2)["findings"]]
    assert ("waits-inferred" in codes, "prediction-uncertain" in codes) == (not sync_events, False)


def test_a_prediction_from_one_rank_of_many_says_so(tmp_path):
    run = tracelamp.load(Job(ddp(1000), ranks=2).run().write(tmp_path) / "rank-1.json")
    (weak,) = (at for at in run.whatif("kernel=gemm", 2)["findings"] if at["code"] == "prediction-uncertain")
    assert "1 of 2 ranks" in weak["message"]


def test_a_ceiling_is_what_the_fixed_job_gains(tmp_path):
    job = Job(exposed_data).run()
    (advice,) = tracelamp.load(job.write(tmp_path)).report()["advice"][:1]
    gain = job.period_ns() - replace(job, speedups={"load": math.inf}).run().period_ns()
    assert (advice["code"], advice["line"]) == ("input-bound", "job.py:1")
    assert advice["ceiling_ns"] == pytest.approx(gain, rel=0.01)
