"""The sampler itself: its bias, its bounds, and what it leaves of the job."""

import json
import os
import signal
import sys
import time

import pytest
from support import Script, cli, findings, manifests, times, until

import tracelamp
from tracelamp.capture.policy.orders import LogStep
from tracelamp.capture.runtime import call_tree, memory_log
from tracelamp.capture.runtime.source import enclosing_blocks
from tracelamp.common.runfolder import SampledFrame
from tracelamp.readers.dialects.run_phases import said_by
from tracelamp.readers.samples import read_samples


def test_python_between_operators_keeps_its_own_time(tmp_path, python):
    """At the usual switch interval, a sample nearly always lands on the operator."""
    script = Script(
        tmp_path,
        """
        import json, time, tracelamp, zlib
        data, spent = bytes(range(256)) * 2000, {"python": 0, "native": 0, "gil": 0}
        with tracelamp.profile("out", standby=True):
            began = time.perf_counter()
            while (now := time.perf_counter()) < began + 6:
                while time.perf_counter() < now + 0.004: pass  # python
                spent["python"] += (then := time.perf_counter()) - now
                zlib.compress(data)  # native
                spent["native"] += time.perf_counter() - then
            for _ in range(5):
                then = time.perf_counter()
                sum(range(12_000_000))  # gil
                spent["gil"] += time.perf_counter() - then
                time.sleep(0.001)
        print(json.dumps(spent))
        """,
    )
    spent = json.loads(script.bare(python, installed=True).stdout)
    wall = times(tracelamp.load(script.out), "line", "wall")
    for mark, seconds in spent.items():  # 150 samples: this is four times their standard error.
        assert wall[script.line(mark)] / sum(wall.values()) == pytest.approx(
            seconds / sum(spent.values()), abs=0.16
        )
    assert wall[script.line("gil")] / 1e9 == pytest.approx(spent["gil"], rel=0.3)


def test_busy_threads_and_a_job_that_chose_keep_their_switch_interval(tmp_path):
    script = Script(
        tmp_path,
        """
        import sys, threading, time, tracelamp

        def becomes(is_wanted):
            deadline = time.monotonic() + 10
            while not is_wanted(sys.getswitchinterval()) and time.monotonic() < deadline:
                time.sleep(0.01)
            print(is_wanted(sys.getswitchinterval()))

        def spin():
            while not done:
                pass

        usual, done = sys.getswitchinterval(), False
        with tracelamp.profile("a", standby=True):
            becomes(lambda interval: interval < usual)
        print(sys.getswitchinterval() == usual)
        with tracelamp.profile("b", standby=True):
            becomes(lambda interval: interval < usual)
            threading.Thread(target=spin).start()
            becomes(lambda interval: interval == usual)
            done = True
        sys.setswitchinterval(0.5)
        with tracelamp.profile("c", standby=True):
            time.sleep(0.1)
            print(sys.getswitchinterval() == 0.5)
        """,
    )
    assert script.bare().stdout.split() == ["True"] * 5


def test_it_survives_sigkill_in_standby(tmp_path):
    script = Script(tmp_path, "import time\nwhile True:\n    time.sleep(0.01)  # waits")

    def sampled_ns():
        files = list(script.out.glob("*/samples.jsonl"))
        return sum(at.time_ns for at in read_samples(files[0].read_bytes())[0].sums) if files else 0

    with script.running("--standby") as job:
        until(lambda: sampled_ns() > 1e9)
        (manifest,) = manifests(script.out)
        os.kill(manifest["pid"], signal.SIGKILL)
        lived_ns = time.time_ns() - manifest["started_ns"]
        job.wait(60)
    run = tracelamp.load(script.out)
    assert times(run, "line", "wall")[script.line("waits")] > max(lived_ns - 4e9, 5e8)
    assert "killed by SIGKILL" in run.report()["verdict"] and run.report()["whole_run"]["is_cut_short"]
    assert run.sql("SELECT count(*) FROM work").item() > 0


def test_no_sample_turns_it_off(tmp_path):
    script = Script(tmp_path, "import sys, time\ntime.sleep(0.1)\nprint(sys.getswitchinterval())")
    assert script.record("--no-sample").report()["whole_run"] is None
    assert script.done.stdout == "0.005\n" and not list(script.out.glob("*/samples.jsonl"))
    assert "--no-sample" in cli("top", script.out, "--metric", "wall", status=1).stderr


def frame(name, role="user"):
    return SampledFrame(name, "job.py", 1, role, "")


def test_ever_new_stacks_stay_in_bounds_and_lose_no_time(tmp_path, monkeypatch):
    monkeypatch.setattr(call_tree, "MOST_NODES", 300)
    monkeypatch.setattr(call_tree, "_LEAST_TO_COMPACT", 1000)
    tree, path, largest = call_tree.CallTree(), tmp_path / "samples.jsonl", 0
    for number in range(30_000):
        tree.add(
            [frame("main"), frame(f"f{number % 50}"), frame(f"new{number}", "framework")], 0, number, 10**6
        )
        if number % 100 == 99:
            tree.flush(path)
            largest = max(largest, path.stat().st_size)
    tree.add([frame("main"), frame("late")], 0, 0, 5)
    tree.flush(path)
    samples, found = read_samples(path.read_bytes())
    assert largest < 60_000 and len(samples.parent) <= 300 and samples.frames[-1].function == "late"
    assert sum(at.time_ns for at in samples.sums) == 30_000 * 10**6 + 5
    assert [at.code for at in found] == ["samples-cut"]


def test_the_memory_log_of_a_long_run_thins_out(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_log, "READINGS_A_LEVEL", 10)
    monkeypatch.setattr(memory_log, "_TIMES_ITS_COST", 0)
    log = memory_log.MemoryLog()
    for step in range(100_000):
        log.add(LogStep(step, 1, None, False), lambda: (1, 1))
    log.flush(tmp_path / "log")
    assert 100 * 40 < (tmp_path / "log").stat().st_size < 140 * 40


@pytest.mark.parametrize(
    ("damage", "codes"),
    [
        (b'{"frames":[["half', set()),
        (b"nonsense\n", {"truncated"}),
        (b'{"frames":[],"nodes":[[900,0]],"seen":[],"sums":[]}\n', {"truncated"}),
    ],
)
def test_damaged_samples_keep_what_came_before(tmp_path, damage, codes):
    with tracelamp.profile(tmp_path):
        time.sleep(0.1)
    whole = times(tracelamp.load(tmp_path), "line", "wall")
    with next(tmp_path.glob("*/samples.jsonl")).open("ab") as file:
        file.write(damage)
    run = tracelamp.load(tmp_path)
    assert times(run, "line", "wall") == whole and findings(run, "error").keys() == codes


def test_the_blocks_around_a_line(tmp_path):
    lines = ["if a:", "  def f():", "    for b in c:", "      if d:", "        e()", "# note"]
    lines += ["      with g(", "        h,", "      ):", "        i(", "          j)"]
    (tmp_path / "job.py").write_text("\n".join(lines))
    found = [enclosing_blocks(str(tmp_path / "job.py"), line) for line in (3, 5, 11)]
    assert found == [[3], [3, 4], [3, 7]]


@pytest.mark.parametrize(
    ("function", "source", "said"),
    [
        ("evaluate", "", "evaluation"),
        ("Runner.run_validation", "", "evaluation"),
        ("main", "for x, y in val_loader:", "evaluation"),
        ("main", "if step % eval_interval == 0:", "evaluation"),
        ("train_and_evaluate", "", ""),
        ("main", "train(model, train_loader, val_loader)", ""),
        ("main", "val = table[key]  # evaluate(it)", ""),
        ("update", "policy.evaluate(states, actions)", "rollout"),
        ("save_ckpt", "", "checkpoint"),
        ("main", "pickle.dump(model.state_dict(), file)", "checkpoint"),
        ("load_checkpoint", "", ""),
        ("main", "x = checkpoint(block, x)", ""),
        ("test_training_works", "", ""),
    ],
)
def test_what_users_words_say(function, source, said):
    assert said_by(SampledFrame(function, "job.py", 1, "user", source))[0] == said


def test_a_child_that_uses_no_framework_gets_no_thread(tmp_path):
    child = "import os, time; time.sleep(0.1); print(len(os.listdir('/proc/self/task')))"
    script = Script(tmp_path, f"import subprocess\nsubprocess.run([{sys.executable!r}, '-c', {child!r}])")
    script.record()
    assert script.done.stdout == "1\n"
