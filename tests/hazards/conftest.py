import pytest


@pytest.fixture
def cuda(monkeypatch, tmp_path):
    """Stand-in devices, which fail the test if they were harmed."""
    import torch._dynamo  # noqa: F401  Optimizers import it, and it must not remember a GPU.
    from cuda_stand_in import Cuda

    devices = Cuda(monkeypatch, tmp_path)
    yield devices
    devices.unstuck.set()
    assert devices.abuses == []


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
