import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import runtime
from tests.emulator import SMALL_GPU, emulated

_CUDA = pytest.param("cuda", marks=pytest.mark.kernels)
_EMULATED = pytest.param("cuda", marks=[pytest.mark.kernels, pytest.mark.emulated])

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not os.environ.get("GSVM_DATA"):
        pytest.skip("GSVM_DATA is not set")
    return Path(os.environ["GSVM_DATA"]).resolve()


@pytest.fixture
def cpu():
    return Backend("cpu")


def _require_emulator():
    if sys.platform != "linux" or not shutil.which("g++") or not find_spec("cupy"):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the emulator needs Linux, g++ and the CuPy package")


@pytest.fixture(params=[_CUDA])
def cuda():
    """The CUDA back end: on a GPU if there is one, and else on the emulator."""
    yield from _cuda_backend()


@pytest.fixture(params=["cpu", _CUDA])
def backend(request):
    """Each back end in turn."""
    yield from [Backend("cpu")] if request.param == "cpu" else _cuda_backend()


@pytest.fixture(params=[_CUDA])
def quick_cuda():
    """As `cuda`, but with no GPU, Numba stands in for the kernels. Quick enough for whole runs."""
    yield from _cuda_backend(quick=True)


def _cuda_backend(quick=False):
    if runtime.obstacle():
        _require_emulator()
        with emulated(quick=quick):
            yield Backend("cuda")
        return
    if os.environ.get("GSVM_NO_POOL"):
        runtime.cupy().cuda.set_allocator(None)
    yield Backend("cuda")


@pytest.fixture(params=[_EMULATED])
def emulator():
    """The emulator's Machine, even where there is a GPU: it counts transfers and launches."""
    _require_emulator()
    with emulated() as machine:
        yield machine


@pytest.fixture(params=[_EMULATED])
def small_cuda():
    """The CUDA back end on an emulated SMALL_GPU."""
    _require_emulator()
    with emulated(SMALL_GPU):
        yield Backend("cuda")


@pytest.fixture
def quick_emulator():
    """As `emulator`, but Numba stands in for the kernels. Quick enough for whole runs."""
    _require_emulator()
    with emulated(quick=True) as machine:
        yield machine
