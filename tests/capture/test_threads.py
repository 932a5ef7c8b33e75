"""Lines on other threads and in DataLoader workers, and what a wait for each of them is."""

import shutil

import pytest
from support import Script, cli, findings, times

import tracelamp
from tracelamp.readers.lines.gil import is_a_plain_loop

CASES = """
    import asyncio, queue, sys, threading, time
    from concurrent.futures import ThreadPoolExecutor
    import torch, tracelamp
    from multiprocessing.pool import ThreadPool
    from torch.utils.data import DataLoader

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 1000
        def __getitem__(self, row):
            label = row % 2
            time.sleep(0.03)  # slow
            return torch.ones(4) * label

    class Quick(Rows):
        def __getitem__(self, row):
            return torch.ones(4)

    def collate(rows):
        total = sum(at * at for at in range(600_000))  # collate
        return torch.stack(rows)

    def train(batch):
        model(batch).sum().backward()
        optimizer.step()

    def case(name, batches, pause=0):
        with tracelamp.profile(name, skip=3, steps=6):
            for _, batch in zip(range(12), batches):  # loop
                train(batch)
                time.sleep(pause)  # pause

    def prefetched(rows):
        ready = queue.Queue(2)
        def fill():
            for _, row in zip(range(14), rows):
                ready.put(row)
        threading.Thread(target=fill, name="prefetch", daemon=True).start()
        while True:
            yield ready.get()  # get

    def pooled(rows):
        while True:
            yield torch.stack(list(pool.map(rows.__getitem__, range(4))))  # map

    async def heartbeat():
        while True:
            await asyncio.sleep(0.002)  # heartbeat

    async def serve():
        beating = asyncio.create_task(heartbeat())
        with tracelamp.profile("to_thread", skip=3, steps=6):
            for row in range(12):
                batch = await asyncio.to_thread(Rows().__getitem__, row)  # await
                train(batch)
        beating.cancel()

    async def consume():
        queue = asyncio.Queue(2)
        async def fill():
            for row in range(12):
                await queue.put(await asyncio.to_thread(Rows().__getitem__, row))
        filling = asyncio.create_task(fill())
        with tracelamp.profile("async-queue", skip=3, steps=6):
            for _ in range(12):
                train(await queue.get())
        await filling

    def crunch(_):
        return sum(at * at for at in range(200_000))  # crunch

    def crunched():
        while True:
            list(pool.map(crunch, range(4)))
            yield torch.ones(4)

    def from_a_queue_in_c():
        batch_queue = queue.SimpleQueue()
        threading.Thread(target=lambda: [batch_queue.put(Rows()[row]) for row in range(12)]).start()
        while True:
            yield batch_queue.get()  # simple

    def counting(_):
        for at in range(100_000): at += 1  # counting
        return torch.ones(4)  # It gives up the GIL, and must wait for another thread's loop.

    def sleeper():
        while not done:
            time.sleep(0.005)  # sleeper

    def spinner():
        while not done:
            sum(at for at in range(300_000))  # spinner
            time.sleep(0.0001)

    if __name__ == "__main__":
        torch.set_num_threads(1)
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        case("fork", DataLoader(Rows(), 2, num_workers=2, multiprocessing_context="fork"))
        case("collate", DataLoader(Quick(), 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork"))
        loader = DataLoader(Rows(), 2, num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
        case("spawn", loader)
        case("persistent", loader)
        time.sleep(0.5)  # torch can abort a spawned worker that exits while it is sending a batch.
        del loader
        case("prefetch", prefetched(Rows()))
        running = prefetched(Rows())
        next(running)
        case("started-earlier", running)
        case("hidden", prefetched(Rows()), pause=0.06)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(time.sleep, [0.01] * 4))
            case("pool", pooled(Rows()))
            case("crunch", crunched())
        case("loader-in-a-thread", prefetched(DataLoader(Rows())))
        case("simple-queue", from_a_queue_in_c())
        with ThreadPool(4) as other_pool:
            case("gil", (torch.stack(other_pool.map(counting, range(8))) for _ in range(12)))
        asyncio.run(serve())
        asyncio.run(consume())
        done = False
        for target in (sleeper, spinner):
            threading.Thread(target=target).start()
        case("background", [torch.ones(4)] * 12, pause=0.03)
        done = True
"""


@pytest.fixture(scope="module")
def cases(python, tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("threads"), CASES)
    done = script.bare(python, installed=True)
    assert (done.returncode, done.stderr) == (0, "")
    return script


def advice(run):
    return {given["code"]: given for given in run.report()["advice"]}


@pytest.mark.parametrize(
    "case",
    [
        "fork",
        "spawn",
        "persistent",
        "prefetch",
        "started-earlier",
        "loader-in-a-thread",
        "pool",
        "to_thread",
        "async-queue",
    ],
)
def test_a_slow_line_in_a_dataset_is_named_wherever_it_runs(cases, case):
    run = tracelamp.load(cases.folder / case)
    report = run.report()
    assert (report["advice"][0]["code"], report["advice"][0]["line"]) == ("input-bound", cases.line("slow"))
    assert "time.sleep(0.03)" in report["advice"][0]["source"]
    assert report["breakdown"]["parts"]["data"] > report["breakdown"]["step_ns"] / 2
    assert len(report["ranks"]) == 1


def test_workers_are_in_no_total_until_they_are_asked_for(cases):
    run = tracelamp.load(cases.folder / "fork")
    assert cases.line("slow") not in times(run, "line")
    assert sum(times(run, "step").values()) == sum(
        at["duration_ns"] for at in run.report()["ranks"][0]["steps"]
    )
    in_workers = run.top("line,thread,phase", where="thread=worker*").rows()
    assert {row[:3] for row in in_workers[:2]} == {
        (cases.line("slow"), f"worker {at}", "data") for at in (0, 1)
    }
    assert "Its 2 workers are busy" in advice(run)["input-bound"]["message"]
    assert not list(cases.folder.glob("*/*/.worker*"))


def test_a_wait_that_falls_outside_the_window_is_known_from_the_step_log(tmp_path):
    source = """
        import time, torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 96
            def __getitem__(self, row):
                time.sleep(0.32)  # slow
                return row  # To fetch a tensor takes a call to its worker, which a busy machine delays.
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        batches = iter(torch.utils.data.DataLoader(Rows(), num_workers=8, prefetch_factor=1, collate_fn=list))
        time.sleep(1)  # Each worker's first batch is then ready.
        for batch in batches:  # loader
            model(torch.ones(4)).sum().backward()
            optimizer.step()
            time.sleep(0.002)
    """
    script = Script(tmp_path, source)
    given = advice(script.record("--skip", 3, "--steps", 4))["input-bound"]
    assert given["line"] == script.line("slow") and "step log" in given["message"]
    assert 10e6 < given["ceiling_ns"] < 44e6

    # Workers that prefetch more may all be in the middle of a batch for the whole window.
    copy = shutil.copytree(script.out, tmp_path / "copy", ignore=shutil.ignore_patterns("worker-*"))
    given = advice(tracelamp.load(copy))["input-bound"]
    assert given["line"] == script.line("loader") and "Record more steps" in given["remedy"]
    assert 10e6 < given["ceiling_ns"] < 44e6


def test_a_hot_loop_in_a_collate_function_is_named(cases):
    assert advice(tracelamp.load(cases.folder / "collate"))["input-bound"]["line"] == cases.line("collate")


@pytest.mark.parametrize(("case", "wait"), [("prefetch", "get"), ("pool", "map"), ("to_thread", "await")])
def test_the_wait_is_data_time_at_its_own_line_and_the_path_goes_through_the_other_thread(cases, case, wait):
    run = tracelamp.load(cases.folder / case)
    main = run.top("thread", where="op=aten::addmm")["thread"][0]
    assert run.top("line,phase", where={"thread": main}).row(0)[:2] == (cases.line(wait), "data")
    assert run.top("line", metric="critical")["line"][0] == cases.line("slow")


def test_a_prefetch_thread_that_keeps_up_is_not_blamed(cases):
    run = tracelamp.load(cases.folder / "hidden")
    assert "input-bound" not in advice(run)
    assert run.top("line", metric="critical")["line"][0] == cases.line("pause")


def test_for_a_pool_the_verdict_names_the_line_that_its_table_does(cases):
    run = tracelamp.load(cases.folder / "crunch")
    # The line that waits for the pool takes just as long, once the pool's waits for the GIL are left out.
    assert times(run, "line")[cases.line("crunch")] > 0.8 * max(times(run, "line").values())
    assert cases.line("crunch") in run.report()["verdict"]
    assert findings(run).get("other-thread-missed", 0) <= 4


def test_a_wait_for_the_gil_is_not_the_waiting_lines_own_time(cases):
    assert cases.line("counting") in tracelamp.load(cases.folder / "gil").report()["verdict"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("    for at in range(9): total += at", True),
        ("while at < 9: at += 1", True),
        ("return [at * at for at in range(9) if at]", True),
        ("ids = {word: 1 for word in text.split()}", True),
        ("for batch in batches[1:]:", False),
        ("arrays = [np.load(path) for path in paths]", False),
        ("products = [a @ b for a, b in pairs]", False),
        ("while not event.wait(1): pass", False),
        ("x = 1  # for at in range(9): pass", False),
        ("", False),
    ],
)
def test_a_loop_on_one_line_holds_the_gil_if_it_calls_nothing(line, expected):
    assert is_a_plain_loop(line) == expected


def test_a_wait_on_a_queue_that_has_no_frames_is_data_time(cases):
    assert advice(tracelamp.load(cases.folder / "simple-queue"))["input-bound"]["line"] == cases.line(
        "simple"
    )


def test_a_thread_that_sleeps_is_left_out_and_one_that_computes_is_not(cases):
    by_line = times(tracelamp.load(cases.folder / "background"), "line")
    assert cases.line("spinner") in by_line
    assert cases.line("sleeper") not in by_line


def test_a_worker_that_was_killed_in_the_middle_of_a_line_loses_only_that_batch(cases, tmp_path):
    copy = shutil.copytree(cases.folder / "fork", tmp_path / "copy")
    with next(copy.glob("*/window-*/worker-*")).open("a") as file:
        file.write('{"worker": 0, "sta')
    assert cases.line("slow") in cli("top", copy, "--by", "line", "--where", "thread=worker*").stdout
    assert findings(tracelamp.load(copy)) == {}


@pytest.mark.slow
def test_300_windows_beside_busy_threads(python, tmp_path):
    source = """
        import queue, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import torch, tracelamp
        torch.set_num_threads(1)
        sys.setswitchinterval(0.0002)
        model, ready, done = torch.nn.Linear(8, 8), queue.Queue(2), False

        def task(_):
            return sum(at for at in range(300)) + model(torch.ones(8)).sum().item()
        def busy():
            while not done:
                task(0)
        def fill():
            while True:
                ready.put(task(0))

        threading.Thread(target=fill, daemon=True).start()
        threading.Thread(target=busy).start()
        try:
            with ThreadPoolExecutor(2) as pool:
                for window in range(300):
                    with tracelamp.profile(f"runs/{window}"):
                        futures = [pool.submit(task, 0) for _ in range(3)]
                        task(ready.get()), futures[0].result()
                        model(torch.ones(8)).sin()  # sin
        finally:
            done = True
        print(sys.gettrace(), sys.getswitchinterval() > 0.00019, torch._C._len_torch_function_stack())
    """
    script = Script(tmp_path, source)
    done = script.bare(python, installed=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "None True 0\n", "")
    assert len(list(tmp_path.glob("runs/*/*/window-*/lines.bin"))) == 300
    for window in (0, 150, 299):
        run = tracelamp.load(tmp_path / f"runs/{window}")
        assert ("aten::sin", script.line("sin")) in times(run, "op,line")
        assert set(findings(run)) <= {"other-thread-missed", "clock-uncertain", "python-slowed"}
