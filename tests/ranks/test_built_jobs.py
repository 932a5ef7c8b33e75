"""Who is late, in built GPU jobs whose right answer is known."""

import random

import pytest
from support import cli, cli_json, event, frame, kernel, launch, op, step, write

import tracelamp
from tracelamp.analysis.report import report as report_of


def built_rank(arrival, end, clock=0, module="Net", sequence=True, steps=range(4)):
    """Steps of 10 ms, in each of which a matmul runs until an all-reduce of 4 MB starts."""
    events = []
    for number in steps:
        at, first = clock + 1_000_000 + 10_000 * number, 2 * number + 1
        message = {"Collective name": "allreduce", "In msg nelems": 1_000_000, "dtype": "Float"}
        message |= {"Process Group Name": "0", "Seq": number} if sequence else {}
        events += [
            step(number, at, 10_000),
            frame(f"nn.Module: {module}_0", at + 1, 50),
            frame("net.py(5): forward", at + 2, 40),
            op("aten::mm", at + 5, 10),
            launch(first, at + 8),
            kernel("gemm", first, at + 20, arrival - 20),
            event("cpu_op", "record_param_comms", at + 60, 10, **message),
            launch(first + 1, at + 62),
            kernel("ncclDevKernel_AllReduce_Sum_f32", first + 1, at + arrival, end - arrival, stream=9),
        ]
    return events


def built_job(folder, ranks):
    for rank, events in enumerate(ranks):
        write(folder, events, f"{rank}.json", distributedInfo={"rank": rank, "world_size": len(ranks)})
    return tracelamp.load(folder)


def test_waiting_transfer_and_bandwidth(tmp_path):
    ranks = [built_rank(2000, 7000), built_rank(2000, 7000, clock=200_000), built_rank(6000, 7000)]
    report = built_job(tmp_path, [*ranks, built_rank(2000, 7000)]).report()
    cluster, (late,) = report["cluster"], report["stragglers"]
    assert (cluster["matched_by"], cluster["confidence"]) == ("sequence", "high")
    assert [clock["offset_ns"] for clock in cluster["clocks"]] == [0, 200_000_000, 0, 0]
    (reduce,) = cluster["collectives"]
    assert (reduce["wait_ns"], reduce["transfer_ns"], reduce["bytes_per_second"]) == (
        3_000_000,
        1_000_000,
        4e9,
    )
    cause = late["causes"][0]
    assert (late["rank"], late["delay_ns"]) == (2, 4_000_000)
    assert (cause["op"], cause["line"], cause["excess_ns"]) == ("aten::mm", "net.py:5", 4_000_000)
    assert report_of(tracelamp.load(tmp_path)._view).cluster.heat.values_ns == [[0, 0, 4_000_000, 0]] * 4


def test_sequence_numbers_match_windows_that_begin_apart(tmp_path):
    ranks = [built_rank(2000, 7000), built_rank(2000, 7000, steps=range(1, 5)), built_rank(2000, 7000)]
    report = built_job(tmp_path, ranks).report()
    assert report["stragglers"] == []
    assert {clock["offset_ns"] for clock in report["cluster"]["clocks"]} == {0}


def test_no_blame_inside_the_uncertainty(tmp_path):
    def ragged(arrival, rank):
        ends = random.Random(rank).sample(range(7000, 9900), 8)
        return [at for number, end in enumerate(ends) for at in built_rank(arrival, end, steps=[number])]

    report = built_job(tmp_path / "ragged", [ragged(2000, 0), ragged(2000, 1), ragged(2800, 2)]).report()
    assert report["stragglers"] == []
    report = built_job(tmp_path / "sharp", [built_rank(at, 7000) for at in (2000, 2000, 2800)]).report()
    assert [late["rank"] for late in report["stragglers"]] == [2]


def test_pipeline_stages_are_compared_with_their_like(tmp_path):
    heads = [built_rank(2000, 9000, module="Head", sequence=False) for _ in range(4)]
    tails = [built_rank(at, 9000, module="Tail", sequence=False) for at in (6000, 6000, 8000)]
    run = built_job(tmp_path, heads + tails)
    report = run.report()
    assert [(late["rank"], late["delay_ns"]) for late in report["stragglers"]] == [(6, 2_000_000)]
    assert report["cluster"]["matched_by"] == "order" and [
        at["count"] for at in report["findings"] if at["code"] == "ranks-unlike"
    ] == [2]


@pytest.mark.cluster
def test_one_export_has_chosen_ranks_on_one_clock(tmp_path, perfetto):
    built_job(tmp_path / "job", [built_rank(2000, 7000, clock) for clock in (0, 200_000, -50_000, 0)])
    cli("export", tmp_path / "job", "--rank", "1-2", "-o", tmp_path / "out.pftrace")
    query = perfetto(tmp_path / "out.pftrace")
    ends = query("SELECT ts + dur FROM slice WHERE name LIKE 'nccl%' ORDER BY 1")
    assert len(ends) == 8 and ends[::2] == ends[1::2]
    flows = "SELECT count(DISTINCT slice_out), count(DISTINCT slice_in), count(*) FROM flow"
    assert query(f"{flows} JOIN slice ON slice.id = slice_out WHERE category = 'launch'") == [[16, 16, 16]]
    ((names, pids),) = query("SELECT count(DISTINCT name), count(DISTINCT pid) FROM process WHERE pid > 0")
    assert names == pids >= 2


@pytest.mark.cluster
def test_the_heat_map_shows_one_rank_among_a_thousand(tmp_path, browser):
    ranks = [built_rank(6000 if rank == 700 else 2000, 7000, steps=range(2)) for rank in range(1024)]
    for rank, events in enumerate(ranks):
        write(tmp_path / "job", events, f"{rank}.json", distributedInfo={"rank": rank, "world_size": 1024})
    cli("report", tmp_path / "job", "--html", tmp_path / "report.html")
    shown = cli("report", tmp_path / "job", env={"COLUMNS": "80"}).stdout
    assert "Rank 700 keeps the others waiting" in shown and len(shown.splitlines()) < 60
    assert [line.count("█") for line in shown.splitlines() if "·····" in line] == [1, 1]
    page = browser.open((tmp_path / "report.html").as_uri())
    assert "700" in page.locator("#ranks").inner_text() and not page.problems


def stalled_rank(own_us, others_us, late_us=0):
    """Steps of 10 ms. Before each, its collector holds this rank for `own_us`, and another for `others_us`."""
    events, at = [], 1000
    for number, (own, others) in enumerate(zip(own_us, others_us, strict=True)):
        first, held = 3 * number + 1, max(own, others)
        events += [
            step(number, at, 10_000 + held),
            op("aten::mm", at + 5, 30 + own),
            event("cuda_runtime", "cudaLaunchKernel", at + 10, 10 + own, correlation=first),
            *[event("overhead", "Activity Buffer Request", at + 12, own, pid=-1, tid=0)] * bool(own),
            kernel("gemm", first, at + 30 + own, 6500 + late_us),
            op("c10d::allreduce_", at + 100 + own, 30),
            launch(first + 1, at + 105 + own),
            kernel("ncclKernel_AllReduce", first + 1, at + 6540 + own + late_us, 3400 + held - own - late_us),
        ]
        at += 10_000 + held
    return events


@pytest.mark.parametrize(
    ("stalls", "next_step"), [([30_000], "record again after a warm-up step"), ([30_000, 0, 0], "--step")]
)
def test_a_rank_is_not_blamed_for_its_collector(tmp_path, stalls, next_step):
    none = [0] * len(stalls)
    run = built_job(tmp_path / "job", [stalled_rank(none, stalls), stalled_rank(stalls, none)])
    cli("export", tmp_path / "job", "-o", tmp_path / "out.pftrace")
    for report in (run.report(), tracelamp.load(tmp_path / "out.pftrace").report()):
        assert report["stragglers"] == []
        assert report["verdict"].startswith("The profiler itself held rank 1 for 30.0 ms in step 0.")
        assert next_step in report["verdict"] and "Cannot tell" not in report["verdict"]


def test_steps_that_no_collector_held_are_judged_as_usual(tmp_path):
    stalls, none = [30_000, 0, 0], [0, 0, 0]
    built_job(tmp_path, [stalled_rank(none, stalls), stalled_rank(stalls, none)])
    assert "The profiler itself" not in cli_json("report", tmp_path, "--step", "1-2")["verdict"]
    assert "The profiler itself held rank 1" in cli_json("report", tmp_path, "--rank", "0")["verdict"]


@pytest.mark.parametrize("peers_us", [0, 30_000])
def test_a_collector_does_not_hide_a_late_rank(tmp_path, peers_us):
    peer = stalled_rank([peers_us], [30_000])
    report = built_job(tmp_path, [peer, stalled_rank([30_000], [peers_us], late_us=3000), peer]).report()
    assert [(late["rank"], late["delay_ns"]) for late in report["stragglers"]] == [(1, 3_000_000)]
    assert ("The profiler itself" in report["verdict"]) == (not peers_us)
