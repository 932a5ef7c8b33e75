"""Versions and the device. Nothing else runs if these fail."""

import platform
from importlib import metadata

import torch
from harness.dependencies import ROOT, SITE
from harness.rows import NEEDS_GPU, REPORTED, Row, equal, holds
from jobs.device import ON_GPU

import tracelamp


def versions(folder):
    installed = {name: next(metadata.distributions(name=name), None) for name in ("jax", "triton", "numpy")}
    known = {
        "tracelamp": tracelamp.__version__,
        "Python": platform.python_version(),
        "torch": torch.__version__,
        "CUDA": torch.version.cuda,
        **{name: found and found.version for name, found in installed.items()},
    }
    yield Row("versions", "", ", ".join(f"{name} {at}" for name, at in known.items() if at), REPORTED)
    yield Row("system", "", platform.platform(), REPORTED)
    added = sorted(found.name for found in metadata.distributions(path=[str(SITE)]))
    yield Row("installed from wheels", "", ", ".join(added) or "none", REPORTED)
    yield equal("tracelamp is this checkout's", True, tracelamp.__file__.startswith(str(ROOT / "src")))
    has_gpu = ON_GPU and torch.cuda.is_available()
    name = torch.cuda.get_device_name() if has_gpu else "torch sees no GPU" if ON_GPU else "CPU"
    yield holds("device", "a CUDA GPU", name, has_gpu, on_cpu=NEEDS_GPU)
