import pyro
import pytest
import torch
from hypothesis import settings

from pyrocount.kernels import bridge

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def _clean_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    pyro.enable_validation(True)  # torch.compile turns it off for the whole process


@pytest.fixture(params=["compiled", "torch", pytest.param("cuda", marks=needs_cuda)])
def path(request, monkeypatch):
    """Run the test on the compiled loop, on torch ops on the CPU, and on a GPU."""
    if request.param == "torch":
        monkeypatch.setattr(bridge, "COMPILED_DEVICES", set())
    if request.param == "cuda":
        with torch.device("cuda"):
            yield request.param
    else:
        yield request.param


@pytest.fixture
def pure_float32(monkeypatch):
    """Make the CPU behave as a device without float64."""
    monkeypatch.setattr(bridge, "COMPILED_DEVICES", set())
    monkeypatch.setattr(bridge, "FLOAT32_DEVICES", {"cpu"})


@pytest.fixture
def torch_ops(monkeypatch):
    """Run formulas as torch ops, which need no compiling."""
    monkeypatch.setattr(bridge, "COMPILED_DEVICES", set())
