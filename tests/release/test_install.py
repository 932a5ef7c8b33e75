"""Installs into clean environments, as users do, and runs there."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import ROOT, TOOLS, cli, require

from tracelamp.common.extras import PACKAGES

pytestmark = pytest.mark.install

STORED = ROOT / "tests/release/format-1/torch"
# They need no framework, and between them use every dependency.
READING = ["release/test_formats.py", "reading/test_salvage.py", "reading/test_cache.py", "xla/test_built.py"]
DECLARED = [Requirement(line) for line in metadata.requires("tracelamp")]


class Environment:
    def __init__(self, folder, python=sys.executable, *, sees_its_packages=False):
        self.folder = folder
        subprocess.run(
            [python, "-m", "venv", folder / "venv", *["--system-site-packages"] * sees_its_packages],
            check=True,
        )

    def run(self, *command, status=0):
        variables = {
            key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "PYTEST"))
        }
        program, *arguments = map(str, command)
        done = subprocess.run(
            [self.folder / "venv/bin" / program, *arguments],
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout[-6000:]
        return done.stdout

    def install(self, *requirements):
        self.run("pip", "install", "--quiet", "--prefer-binary", "--no-compile", *requirements)

    def test(self, *arguments):
        """Our own tests, against what is installed here."""
        assert str(self.folder) in self.run("python", "-c", "import tracelamp; print(tracelamp.__file__)")
        paths = (ROOT / "tests" / at if ".py" in at else at for at in arguments)
        assert " passed" in self.run("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *paths)


def python_of(version):
    folder = TOOLS / f"python{version}"
    require((folder / "ready").exists(), "install micromamba, then run make test-install")
    return folder / "bin/python"


def requirements(*extras):
    return [
        at
        for at in DECLARED
        if any(not at.marker or at.marker.evaluate({"extra": extra}) for extra in extras)
    ]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that that is whole too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    (built,) = folder.glob("*-py3-none-any.whl")
    return built


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    source = {
        path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {ROOT / "src" / name for name in archive.namelist() if ".dist-info/" not in name} == source


def test_messages_name_the_packages_that_each_extra_has():
    for extra, packages in PACKAGES.items():
        assert {at.name for at in requirements(extra) if at.marker} == set(packages)


def test_the_newest_python_with_no_framework_and_no_extra(wheel, tmp_path):
    here = Environment(tmp_path, python_of("3.15"))
    here.install(wheel)
    assert not re.search("torch|jax", here.run("pip", "list"))
    assert re.search(r"absent +torch +not installed", here.run("tracelamp", "doctor"))
    (tmp_path / "plain.py").write_text("total = 0\ntotal += sum(range(3 * 10**6))\n")
    assert "plain.py:2" in here.run("tracelamp", "run", "plain.py")

    said = here.run("python", "-c", "import tracelamp.lightning", status=1)
    assert said.endswith("pip install lightning\n")
    assert here.run("tracelamp", "report", "s3://bucket/run", status=2).endswith("pip install fsspec s3fs\n")
    assert here.run("python", "-c", "import tracelamp.serving", status=1).endswith("starlette uvicorn\n")
    here.install("pytest", "hypothesis", "psutil")
    here.test(*READING)

    # Nothing listens on port 1, so with its packages each command gets as far as finding that out.
    for command, status, then in (
        (["run", "--http", "0", "plain.py"], 0, "profiling routes are at"),
        (["capture", "xla://127.0.0.1:1"], 2, "the port is closed"),
        (["report", STORED, "--scheduler", "absent.json"], 2, "no scheduler file"),
    ):
        remedy = here.run("tracelamp", *command, status=2).partition("Install it with: ")[2]
        here.run(*shlex.split(remedy))
        assert then in here.run("tracelamp", *command, status=status)


def test_recording_needs_nothing_else_in_the_jobs_environment(wheel, tmp_path):
    here = Environment(tmp_path, python_of("3.10"))
    (tmp_path / "plain.py").write_text("total = 0\ntotal += sum(range(3 * 10**6))\n")
    assert "plain.py:2" in cli("run", "--", tmp_path / "venv/bin/python", "plain.py", cwd=tmp_path).stderr
    here.install("--no-deps", wheel)
    (tmp_path / "own.py").write_text(
        "import tracelamp\nwith tracelamp.profile('out'):\n    sum(range(3 * 10**6))\n"
    )
    here.run("python", "own.py")
    assert "own.py:3" in cli("top", tmp_path / "out", "--by", "line").stdout
    cli("check", tmp_path / "out")


def test_the_oldest_python_with_the_lowest_versions_that_we_declare(wheel, tmp_path):
    here = Environment(tmp_path, python_of("3.10"))
    lowest = [f"{at.name}{str(at.specifier).replace('>=', '==')}" for at in requirements(*PACKAGES)]
    here.install(wheel, *lowest, "pytest", "hypothesis", "psutil")
    here.test(*READING)
    here.test("release/test_extras.py")


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_from_a_git_url_beside_torch(tmp_path, version):
    here = Environment(tmp_path, python_of(version), sees_its_packages=True)
    here.install(f"git+{ROOT.as_uri()}")
    assert re.search(r"ok +torch cpu", here.run("tracelamp", "doctor"))
    here.run("tracelamp", "run", "-o", "out", ROOT / "examples/train_transformer.py", "--steps", 9)
    here.run("tracelamp", "check", "out", "--min-coverage", "line=0.95,module=0.5")
    assert "blocks.2.mlp.0" in here.run("tracelamp", "top", "out", "--by", "module", "--limit", 0)
    (tmp_path / "whole.py").write_text(
        "import torch\ntorch.compile(lambda x: x.cos(), backend='eager', fullgraph=True)(torch.ones(4))\n"
    )
    here.run("tracelamp", "run", "whole.py")
