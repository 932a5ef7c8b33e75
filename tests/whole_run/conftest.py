import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import Script

JOBS = Path(__file__).parent / "jobs"


def _assert_shares_agree(script):
    """The job's clock cannot leave out the profiler's own part of its start-up, so that is added to ours."""
    run, timers = script.report["whole_run"], script.timers
    ours = {**run["phases"], "startup": run["first_step_ns"]}
    for phase in ("startup", "evaluation", "checkpoint"):
        assert ours.get(phase, 0) / run["duration_ns"] == pytest.approx(
            timers[phase] / timers["all"], abs=0.05
        )
    assert 0 <= run["first_step_ns"] - run["phases"]["startup"] <= run["phases"]["profiler"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Records one of the jobs. The script then has its `run`, its `report`, and the job's own `timers`."""

    def recorded(name, *arguments, options=(), status=0):
        folder = tmp_path_factory.mktemp(name)
        shutil.copy(JOBS / "timers.py", folder)
        script = Script(folder, (JOBS / f"{name}.py").read_text(), f"{name}.py")
        script.run = script.record(*options, arguments=list(map(str, arguments)), status=status)
        script.report = script.run.report()
        timers = folder / "timers.json"
        script.timers = json.loads(timers.read_text()) if timers.exists() else {}
        script.assert_shares_agree = partial(_assert_shares_agree, script)
        return script

    return recorded
