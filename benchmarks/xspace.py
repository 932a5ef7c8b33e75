"""Reading an XSpace of over a million events beside xprof, and comparing totals on recorded files."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import TRACELAMP, WORK, Targets, measure, peer_python, shared_traces

import tracelamp
from tracelamp.readers.xla import planes

RECORD = """
import sys, jax, jax.numpy as jnp
from jax._src.lib import _profiler
def loss(weights, x):
    return jax.lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0].sum()
step = jax.jit(lambda weights, x: weights - 0.01 * jax.grad(loss)(weights, x))
weights, x = jnp.ones((100, 8, 8)), jnp.ones((8, 8))
step(weights, x).block_until_ready()
options = jax.profiler.ProfileOptions()
options.python_tracer_level = 0
session = _profiler.ProfilerSession(options)
for _ in range(500):
    weights = step(weights, x).block_until_ready()
open(sys.argv[1], "wb").write(session.stop())
"""
XPROF = """
import sys
from xprof.convert import raw_to_tool_data
data, _ = raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], sys.argv[2], {"use_saved_result": False})
print(data.decode() if isinstance(data, bytes) else data)
"""


def xprof(python, data, tool):
    """It writes beside its input, so it gets a copy."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "host.xplane.pb")
        copy.write_bytes(data)
        return measure([python, "-c", XPROF, copy, tool])


def rows_of(python, data, tool):
    table = json.loads(xprof(python, data, tool).output.splitlines()[-1])
    table = table[0] if isinstance(table, list) else table
    columns = [column["id"] for column in table["cols"]]
    return [dict(zip(columns, (cell["v"] for cell in row["c"]), strict=True)) for row in table["rows"]]


def compare_totals(python, path, targets):
    """xprof's op table leaves out copies between programs, and is empty for an old TensorFlow trace."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    run, ops = tracelamp.load(path), rows_of(python, data, "framework_op_stats")
    theirs = sum(
        row["total_self_time"] for row in ops if row["host_or_device"] == "Device" and row["type"] != "IDLE"
    )
    ours = sum(time for op, time, _ in run.top("op").iter_rows() if op not in ("[no op]", "[no launch]"))
    if not theirs:
        theirs = sum(row["total_duration_us"] for row in rows_of(python, data, "kernel_stats"))
        ours = run.sql("SELECT sum(duration_ns) FROM spans WHERE kind = 'kernel'").item()
    targets.hold(
        f"percent from xprof's total, {path.parent.name}", abs(ours / 1000 / theirs - 1) * 100, at_most=1
    )


def main():
    targets, python = Targets(), peer_python("xprof", "xprof==2.24.*")
    for path in sorted(shared_traces().glob("xplane/*/*")):
        compare_totals(python, path, targets)

    path = WORK / "large.xplane.pb"
    if not path.exists():
        subprocess.run([sys.executable, "-c", RECORD, path], check=True, env={"JAX_PLATFORMS": "cpu"})
    events = sum(map(len, planes.parse(path.read_bytes()).planes))
    shutil.rmtree(WORK / "benchmark-cache", ignore_errors=True)
    ours = measure([*TRACELAMP, "report", path], TRACELAMP_CACHE=str(WORK / "benchmark-cache"))
    theirs = xprof(python, path.read_bytes(), "framework_op_stats")
    print(f"{events:,} events: tracelamp {ours.seconds:.1f} s, {ours.peak_mb:.0f} MB")
    print(f"xprof: {theirs.seconds:.1f} s, {theirs.peak_mb:.0f} MB")
    targets.hold("millions of events", events / 1e6, at_least=1)
    targets.hold("times faster than xprof", theirs.seconds / ours.seconds, at_least=1)
    targets.exit()


if __name__ == "__main__":
    main()
