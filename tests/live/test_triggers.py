"""The step log, --every and --on-slow."""

import time

import pytest
import torch
from support import Script, cli, findings, manifests, steps_of

import tracelamp
from tracelamp.capture.runtime import steplog


def test_one_stall_among_500_steps_is_named_by_its_line(tmp_path):
    script = Script(
        tmp_path,
        """
        import time, torch
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        def checkpoint(step):
            if step == 321:
                time.sleep(0.3)  # stall
        for step in range(500):
            model(torch.ones(8)).sum().backward()
            time.sleep(0.002)
            checkpoint(step)
            optimizer.step()
        """,
    )
    run = script.record("--on-slow", "3x")
    (log,) = run.report()["step_log"]
    worst = log["slow_steps"][0]
    assert (log["steps"], worst["step"], worst["lines"][0]["line"]) == (500, 321, script.line("stall"))
    assert worst["lines"][0]["time_ns"] > 200e6
    assert {322, 323, 324, 325, 326} <= set(steps_of(run))
    assert f"at {script.line('stall')}  time.sleep(0.3)" in script.done.stderr
    assert "slow-step" in findings(run)


def test_a_stall_that_holds_the_gil_and_a_collection_are_named(tmp_path):
    script = Script(
        tmp_path,
        """
        import ctypes, gc, time, tracelamp
        class Slow:
            def __del__(self):
                time.sleep(0.4)
        with tracelamp.profile("out", standby=True, on_slow=3, steps=2) as recorder:
            for step in range(60):
                with recorder.step():
                    time.sleep(0.002)
                    if step in (20, 25, 30, 35):
                        ctypes.PyDLL(None).usleep(300_000)  # holds
                    if step == 40:
                        cycle = Slow(); cycle.itself = cycle; del cycle
                        gc.collect()
        """,
    )
    assert script.bare().returncode == 0
    run = tracelamp.load(script.out)
    slow = {step["step"]: step for step in run.report()["step_log"][0]["slow_steps"]}
    # The sampler gets one chance, as the call returns, and now and then another thread takes that turn.
    assert {at["line"] for step in (20, 25, 30, 35) for at in slow[step]["lines"][:1]} == {
        script.line("holds")
    }
    assert slow[40]["gc_ns"] > 390e6 > slow[20]["gc_ns"]
    assert "in garbage collection" in cli("report", script.out).stdout


def test_a_stall_is_never_blamed_on_the_profilers_own_code(tmp_path):
    script = Script(
        tmp_path,
        """
        import ctypes, sys, time, tracelamp
        from tracelamp.capture.session import Session
        with tracelamp.profile("out", standby=True, on_slow=3, steps=2) as recorder:
            for step in range(30):
                with recorder.step():
                    time.sleep(0.002)
                    if step == 20:
                        sys.setswitchinterval(10)  # The sampler's turn comes only with the next sleep.
                        ctypes.PyDLL(None).usleep(300_000)  # holds
                        Session.current.dispatcher.guard.run(time.sleep, 0.1)  # waits
        """,
    )
    assert script.bare().returncode == 0
    (slow,) = (
        at for at in tracelamp.load(script.out).report()["step_log"][0]["slow_steps"] if at["step"] == 20
    )
    named = {at["line"]: at["time_ns"] for at in slow["lines"]}
    assert 0 < named[script.line("waits")] < 300e6
    assert named.keys() <= {script.line("holds"), script.line("waits")}


@pytest.mark.parametrize(
    ("budget", "kept"), [([], [21, 22, 31, 32, 41, 42]), (["--keep-mb", "0.0001"], [41, 42])]
)
def test_every_keeps_the_last_windows(tmp_path, budget, kept):
    script = Script(
        tmp_path,
        """
        from tracelamp.capture.session import Session
        from tracelamp.capture.policy.steps import Source
        for step in range(48):
            Session.current.dispatcher.mark(Source.EXPLICIT, end=True, begin=True)
        """,
    )
    run = script.record("--every", 10, "--skip", 1, "--steps", 2, *budget)
    assert steps_of(run) == kept
    assert len(list(script.out.glob("*/window-*"))) == len(kept) // 2
    assert findings(run, "info")["windows-rotated"] == 5 - len(kept) // 2


def test_the_log_has_every_step_its_data_wait_and_the_profilers_cost(tmp_path):
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 30

        def __getitem__(self, index):
            time.sleep(0.004)
            return torch.ones(4)

    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with tracelamp.profile(tmp_path, skip=10, steps=5):
        for batch in torch.utils.data.DataLoader(Slow()):
            model(batch).sum().backward()
            optimizer.step()
    (log,) = tracelamp.load(tmp_path).report()["step_log"]
    assert [point["step"] for point in log["points"]] == list(range(30))
    assert [point["step"] for point in log["points"] if point["recorded"]] == [0, 1, 10, 11, 12, 13, 14]
    assert 4e6 <= log["data_wait_ns"] < log["longest_ns"]
    (cost,) = log["windows"]
    assert (cost["first_step"], cost["last_step"]) == (10, 14)
    assert min(cost["before_ns"], cost["during_ns"], cost["after_ns"]) >= 4e6
    assert cost["stop_wait_ns"] > 0
    assert "saving the window held the job for" in cli("report", tmp_path).stdout


def test_inference_steps_are_logged_after_the_window_too(tmp_path):
    model = torch.nn.Linear(4, 4)
    with tracelamp.profile(tmp_path, skip=1, steps=1), torch.no_grad():
        for _ in range(40):
            model(torch.ones(4))
    assert tracelamp.load(tmp_path).report()["step_log"][0]["steps"] == 40


def test_a_long_run_sums_steps_and_loses_none(tmp_path, monkeypatch):
    monkeypatch.setattr(steplog, "RECORDS_A_LEVEL", 50)
    with tracelamp.profile(tmp_path, standby=True) as recorder:
        for number in range(20_000):
            with recorder.step("decode" if number % 4 else "prefill"):
                time.sleep(0.05) if number == 15_001 else None
    assert next(tmp_path.glob("*/steps.bin")).stat().st_size < 56 * 500
    (log,) = tracelamp.load(tmp_path).report()["step_log"]
    assert log["steps"] == 20_000 == manifests(tmp_path)[0]["steps_seen"]
    assert log["longest_ns"] >= 50e6
    assert "All steps 20,000" in cli("report", tmp_path).stdout
    assert "no finished window" in cli("check", tmp_path, status=1).stderr
