"""Records real jobs on a GPU and holds the results to what is known of them. See docs/gpu-tests.md."""

import argparse
import os
import signal
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

from harness import dependencies, results
from harness.plan import CHECKS, ENVIRONMENT
from harness.rows import FAILED
from harness.supervisor import Supervisor

HERE = Path(__file__).resolve().parent
# Packing the traces has the rest of eight minutes.
SECONDS_FOR_CHECKS = 440
# On a CPU the limits are only against hangs, and a loaded machine must not reach them.
PATIENCE = {"cuda": 1, "cpu": 5}


def variables(device):
    paths = [dependencies.ROOT / "src", HERE, dependencies.SITE, os.environ.get("PYTHONPATH")]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
        "PYTHONUNBUFFERED": "1",
        "DEVICE": device,
        "JAX_PLATFORMS": device,  # JAX then fails where it would fall back to the CPU.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TPU_SKIP_MDS_QUERY": "1",
        "OMP_NUM_THREADS": "1",
        "TRACELAMP_DEBUG": "1",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("globs", nargs="*", default=["*"], metavar="GLOB", help="run only these checks")
    options = parser.parse_args()
    checks = [check for check in CHECKS if any(fnmatch(check.name, glob) for glob in options.globs)]
    if not checks:
        parser.error(f"no such check. There are: {', '.join(check.name for check in CHECKS)}")

    # The worker has a session of its own, so only leaving the block below ends it.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    began, patience = time.monotonic(), PATIENCE[options.device]
    output = results.Results(Path(os.environ.get("OUT") or "gpu-results"))
    dependencies.install_missing()
    with tempfile.TemporaryDirectory(prefix="tracelamp-gpu-") as scratch:
        runs, deadline = Path(scratch), began + SECONDS_FOR_CHECKS * patience
        with Supervisor(runs, variables(options.device), output.log, deadline, patience) as supervisor:
            output.add(ENVIRONMENT.name, *supervisor.run(ENVIRONMENT))
            if output.count(FAILED):
                checks = []
            for before, check in zip([ENVIRONMENT, *checks], checks, strict=False):
                # CUPTI stays attached to a process, so one subject's windows could spoil the next one's.
                if options.device == "cuda" and before is not ENVIRONMENT and before.module != check.module:
                    supervisor.stop_worker()
                output.add(check.name, *supervisor.run(check))
        output.pack_traces(runs)
    output.summarise(time.monotonic() - began)
    sys.exit(1 if output.count(FAILED) else 0)


if __name__ == "__main__":
    main()
