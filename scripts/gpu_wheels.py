"""Downloads the wheels that `make test-gpu` needs on a machine with no network."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/gpu"))

from harness.dependencies import PIP, WHEELS, requirements

MOST_MB = 60
# pip takes a wheel only for a glibc that is named exactly.
PLATFORMS = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on the GPU's machine")
    parser.add_argument("--machine", default="x86_64", help="its processor")
    options = parser.parse_args()
    shutil.rmtree(WHEELS, ignore_errors=True)
    target = [
        f"--python-version={options.python}",
        *(f"--platform={at}_{options.machine}" for at in PLATFORMS),
    ]
    subprocess.run(
        [*PIP, "download", "--only-binary=:all:", "--dest", WHEELS, *target, *requirements()], check=True
    )
    sizes = [wheel.stat().st_size / 1e6 for wheel in WHEELS.iterdir()]
    print(f"{len(sizes)} wheels in {WHEELS.name}: {sum(sizes):.1f} MB")
    if sum(sizes) >= MOST_MB:
        sys.exit(f"They must stay under {MOST_MB} MB.")


if __name__ == "__main__":
    main()
