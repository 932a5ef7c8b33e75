import json
import shutil
from pathlib import Path

import pytest
from support import Script

JOBS = Path(__file__).parent / "jobs"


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
        return script

    return recorded
