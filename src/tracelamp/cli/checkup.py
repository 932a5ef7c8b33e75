"""What `doctor` does: runs a tiny job for each framework and device, and reads what was recorded."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tracelamp.analysis.top import top
from tracelamp.analysis.view import View
from tracelamp.common import sockets
from tracelamp.common.errors import TracelampError
from tracelamp.loading.load import load

_SECONDS = 180
_JOB = """\
import json, sys
import tracelamp
device = sys.argv[1]
{set_up}
with tracelamp.profile(sys.argv[2]) as recorder:
    with recorder.step():
        {work}
        recorder.pause()
        {paused}
        recorder.resume()
print(json.dumps([version, others]))
"""
_WORK = {
    "python": ("version, others = sys.version.split()[0], []", "sum(range(100_000))", "sum(range(1000))"),
    "torch": (
        "import torch; x = torch.ones(64, 64, device=device); x @ x; version = torch.__version__; "
        "others = [name for name in ('cuda', 'xpu') if hasattr(torch, name) and getattr(torch, name).is_available()]",
        "(x @ x).cpu()",
        "x.sin().cpu()",
    ),
    "jax": (
        "import jax; x = jax.device_put(jax.numpy.ones((64, 64)), jax.devices(device)[0]); jax.numpy.sin(x); "
        "version, others = jax.__version__, [jax.default_backend()]",
        "jax.jit(lambda x: x @ x)(x).block_until_ready()",
        "jax.numpy.sin(x).block_until_ready()",
    ),
    "torch_xla": (
        "import torch, torch_xla; x = torch.rand(64, 64).to('xla'); torch_xla.sync(); "
        "version, others = torch_xla.__version__, []",
        "(x @ x).cpu()",
        "x.sin().cpu()",
    ),
}
_FIRST_DEVICES = {"torch": "cpu", "jax": "cpu"}


@dataclass
class Check:
    subject: str
    device: str
    status: Literal["ok", "failed", "absent"]
    detail: str


def examine() -> Iterator[Check]:
    for framework in _WORK:
        if framework != "python" and find_spec(framework) is None:
            yield Check(framework, "", "absent", "not installed in this environment")
            continue
        devices = [_FIRST_DEVICES.get(framework, "")]
        for device in devices:
            with tempfile.TemporaryDirectory() as folder:
                check, others = _try(framework, device, Path(folder))
            devices += [other for other in others if other not in devices]
            yield check
    try:
        yield Check("control", "", "ok", f"sockets go in {sockets.private_folder()}")
    except (OSError, AttributeError) as error:
        yield Check(
            "control", "", "failed", f"no control sockets on this {platform.system()} machine: {error}"
        )


def _try(framework: str, device: str, folder: Path) -> tuple[Check, list[str]]:
    set_up, work, paused = _WORK[framework]
    source = _JOB.format(set_up=set_up, work=work, paused=paused)
    (folder / "job.py").write_text(source)
    environment = {
        "XLA_HLO_DEBUG": "1",
        "XLA_IR_DEBUG": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        **os.environ,
    }
    command = [sys.executable, "job.py", device, "run"]
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=_SECONDS
        )
        if done.returncode:
            last = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
            raise TracelampError(f"a tiny job failed: {last}")
        version, others = json.loads(done.stdout.splitlines()[-1])
        stripped = [line.strip() for line in source.splitlines()]
        lines = [f"job.py:{stripped.index(line) + 1}" for line in (work, paused)]
        on_device = framework in ("jax", "torch_xla") or device in ("cuda", "xpu")
        op = _judge(View(load([folder / "run"])), *lines, on_device=on_device, has_ops=framework != "python")
    except subprocess.TimeoutExpired:
        return Check(framework, device, "failed", f"a tiny job did not end in {_SECONDS} s"), []
    except TracelampError as error:
        return Check(framework, device, "failed", str(error)), []
    return Check(framework, device, "ok", f"{version}: {op} has its line, and pausing works"), others


def _judge(view: View, line: str, paused_line: str, *, on_device: bool, has_ops: bool) -> str:
    """Returns the name of the operator that was found."""
    for finding in view.findings:
        if finding.severity == "error" or finding.code in ("hook-unavailable", "line-tracer-yielded"):
            raise TracelampError(str(finding))
    rows = [row.owners for row in top(view, ("line", "op"), "device" if on_device else "host").rows]
    found = [op for at, op in rows if at == line and (not has_ops or "mm" in op or "dot" in op)]
    if not found:
        raise TracelampError(
            f"it ran, and no {'kernel' if on_device else 'operator'} was recorded on its line"
        )
    if any(at == paused_line for at, _ in rows):
        raise TracelampError("work was recorded during a pause")
    return found[0] if has_ops else "plain code"
