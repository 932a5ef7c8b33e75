"""Real jobs that spend their time outside their steps, and their fixed twins."""

import re
import sys

import pytest
from support import Script, cli, cli_json, folded, times

import tracelamp

pytestmark = pytest.mark.slow

OF_THE_RUN = {"slow-startup", "evaluation-heavy", "checkpoint-stall", "unrecorded-time", "slow-steps"}
STEP = "torch.optim.SGD([torch.ones(1)]).step()"


def advice_of(report):
    return {given["code"]: given for given in report["advice"] if given["code"] in OF_THE_RUN}


@pytest.fixture(scope="module")
def plain(job):
    return job("plain", 4, 0.5, 0.4)


def test_a_plain_loop_leads_with_its_start_up(plain):
    report, advice = plain.report, advice_of(plain.report)
    assert not report["healthy"] and report["verdict"].startswith(
        f"slow-startup, at {plain.line('tokenize')}"
    )
    assert "not typical of the run" in report["verdict"]
    assert {code: given["line"] for code, given in advice.items()} == {
        "slow-startup": plain.line("tokenize"),
        "evaluation-heavy": plain.line("score"),
        "checkpoint-stall": plain.line("save"),
    }
    plain.assert_shares_agree()
    run = report["whole_run"]
    assert run["imports"][0]["package"] == "torch"
    assert [(at["phase"], at["count"], at["every"]) for at in run["slow_steps"][:2]] == [
        ("evaluation", 4, 15),
        ("checkpoint", 3, 20),
    ]


def test_wall_time_is_the_runs_length_in_every_output(plain, tmp_path):
    run, total = plain.run, plain.report["whole_run"]["duration_ns"]
    assert total / 1e9 == pytest.approx(plain.timers["all"], rel=0.05)
    for key in ("line", "function", "phase", "range", "op"):
        assert sum(times(run, key, "wall").values()) == total
    assert sum(folded(run, tmp_path, metric="wall").values()) == total
    assert run.sql("SELECT sum(time_ns) FROM work WHERE metric = 'wall'").item() == total
    rows = cli_json("top", plain.out, "--metric", "wall", "--where", "phase=evaluation")["rows"]
    assert rows[0]["line"] == plain.line("score")
    assert "import torch" in times(run, "range", "wall")
    assert "whole run" in cli("top", plain.out, "--metric", "wall", "--step", 4, status=1).stderr
    assert (
        "no spans"
        in cli("export", plain.out, "--metric", "wall", "-o", tmp_path / "a.pftrace", status=2).stderr
    )


def test_the_step_log_is_a_table(plain):
    log = plain.run.sql("SELECT step, recorded, host_bytes FROM step_log ORDER BY time_ns DESC")
    assert len(log) == 60 and {15, 30, 45} < set(log["step"][:8])
    assert log["recorded"].sum() == 7 and log["host_bytes"].min() > 10**7


def test_the_page_has_the_whole_run(plain, browser):
    page = browser.open((plain.out / "report.html").as_uri())
    assert "of the run" in page.locator("#verdict").inner_text()
    assert all(
        word in page.locator("#run").inner_text() for word in ("checkpoint", "torch", plain.line("score"))
    )
    page.locator("#selection").get_by_role("button", name="wall").click()
    assert "[startup]" in page.locator("#flame").inner_text()
    page.locator("#run").get_by_role("button", name=plain.line("save")).click()
    assert "torch.save" in page.locator("#source").inner_text() and not page.problems


def test_its_fixed_twin_is_not_blamed(job, plain):
    twin = job("plain", 0, 0.01, 0)
    assert advice_of(twin.report) == {} and "typical" not in twin.report["verdict"]
    assert cli_json("diff", plain.out, twin.out)["whole_run"]["status"] == "faster"


@pytest.fixture(scope="module")
def rl(job):
    return job("rl", 0.8)


def test_rollouts_are_named_and_the_command_records_them(job, rl):
    (given,) = advice_of(rl.report).values()
    assert rl.report["verdict"].startswith(
        f"unrecorded-time, at {rl.line('simulate')} (called at {rl.line('roll')})"
    )
    assert given["ceiling_share"] == pytest.approx(rl.timers["rollouts"] / rl.timers["all"], abs=0.05)
    assert "evaluation" not in rl.report["whole_run"]["phases"]
    again = job("rl", 0.2, options=re.search("tracelamp run (.*)", given["remedy"])[1].split())
    assert rl.line("simulate") in times(again.run, "line", "host")


def test_diff_sees_the_fix_of_the_rollouts(job, rl):
    fixed = job("rl", 0.005)
    assert advice_of(fixed.report) == {}
    found = cli_json("diff", rl.out, fixed.out)
    assert found["verdict"].startswith("Faster: the whole run") and rl.line("simulate") in found["verdict"]
    worse = cli_json("diff", fixed.out, rl.out, "--metric", "wall", "--fail-over", "10%", status=1)
    assert worse["rows"][0]["line"] == rl.line("simulate") and worse["overall"]["status"] == "slower"
    assert cli_json("diff", rl.out, rl.out)["verdict"].startswith("No change")


def test_a_short_trial_is_judged_by_its_steady_state(tmp_path):
    script, report = reported(
        tmp_path,
        """
        import time, tracelamp

        def evaluate():
            time.sleep(1.1)

        with tracelamp.profile("out", skip=2, steps=3) as recorder:
            time.sleep(2)  # load
            for step in range(8):
                with recorder.step():
                    if step == 0:
                        evaluate()
                    time.sleep(0.001)
        """,
    )
    assert advice_of(report) == {} and report["whole_run"]["is_trial"]
    assert "steady state" in report["verdict"] and script.line("load") in report["verdict"]


def reported(folder, source):
    script = Script(folder, source)
    assert script.bare().returncode == 0
    return script, tracelamp.load(script.out).report()


def test_steps_that_become_slow_are_not_vouched_for(tmp_path):
    script, report = reported(
        tmp_path,
        """
        import time, tracelamp
        with tracelamp.profile("out", skip=2, steps=3) as recorder:
            for step in range(60):
                with recorder.step():
                    time.sleep(0.01)
                    time.sleep(step / 1000)  # grows
        """,
    )
    assert report["verdict"].startswith(
        f"unrecorded-time, at {script.line('grows')}. The recorded steps are not"
    )
    assert re.search(r"--skip [45]\d$", report["advice"][0]["remedy"]) and not report["healthy"]


def test_one_branch_that_logs_and_evaluates_has_two_causes(tmp_path):
    script, report = reported(
        tmp_path,
        """
        import time, torch, tracelamp
        model, x = torch.nn.Linear(256, 256), torch.ones(1024, 256)
        optimizer = torch.optim.SGD(model.parameters())
        with tracelamp.profile("out", skip=2, steps=3):
            for step in range(1, 31):
                model(x[:1]).sum().backward()
                optimizer.step()
                if step % 10 == 0:
                    time.sleep(0.3)  # upload
                    time.sleep(0.3)  # plot
                    until = time.monotonic() + 0.3
                    with torch.no_grad():
                        while time.monotonic() < until:
                            model(x)  # score
        """,
    )
    assert {at["line"]: at["code"] for at in report["advice"] if at["scope"] == "run"} == {
        script.line("upload"): "unrecorded-time",
        script.line("plot"): "unrecorded-time",
        script.line("score"): "evaluation-heavy",
    }


@pytest.mark.parametrize(("body", "seconds"), [("pass", 2.5), (STEP, 2.5), (STEP, 0)])
def test_a_test_run_leads_with_its_slow_test(tmp_path, body, seconds):
    script = Script(
        tmp_path,
        f"""
        import time, pytest, torch

        def test_evaluate():
            time.sleep({seconds})  # slow

        @pytest.mark.parametrize("case", range(12))
        def test_quick(case):
            {body}
        """,
        "test_job.py",
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "test_job.py"]
    cli("run", "-o", script.out, "--", *command, cwd=tmp_path)
    report = tracelamp.load(script.out).report()
    assert (script.line("slow") in report["verdict"].partition(". ")[0]) == bool(seconds)
    assert not report["healthy"] if seconds else advice_of(report) == {}
