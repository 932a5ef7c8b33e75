"""Installs what the environment lacks of tracelamp's dependencies, from a folder of wheels."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[3]
WHEELS, SITE = ROOT / ".gpu-wheels", ROOT / ".gpu-site"
# They are large, and only data frames, Parquet and SQL load them.
LEFT_OUT = ("duckdb", "polars")
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def requirements():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [line for line in declared if re.match(r"[\w-]+", line)[0] not in LEFT_OUT]


def install_missing():
    """`pip install --target` ignores what is installed, and would shadow the numpy that torch was built for."""
    shutil.rmtree(SITE, ignore_errors=True)
    offline = [*PIP, "install", "--no-index"]
    plan = subprocess.run(
        [*offline, "--find-links", WHEELS, "--dry-run", "--report", "-", *requirements()],
        capture_output=True,
        text=True,
    )
    if plan.returncode:
        sys.exit(
            f"{plan.stderr}\nRun make gpu-wheels where there is a network, and bring {WHEELS.name} here."
        )
    if missing := [found["download_info"]["url"] for found in json.loads(plan.stdout)["install"]]:
        subprocess.run(
            [*offline, "--no-deps", "--root-user-action=ignore", "--target", SITE, *missing], check=True
        )
