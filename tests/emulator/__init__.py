"""Runs the CUDA back end without a GPU.

`arrays` and `modules` stand in for CuPy, `kernels` runs the unmodified CUDA sources with g++, and
`machine` holds the limits of the GPU that is played, and counts what crosses to and from it.
"""

from contextlib import contextmanager
from unittest.mock import patch

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import runtime
from tests.emulator import machine
from tests.emulator.machine import SMALL_GPU, Gpu

__all__ = ["SMALL_GPU", "Gpu", "emulated"]


@contextmanager
def emulated(gpu=None, *, quick=False):
    """Within this block, on every thread, the device "cuda" is the emulator. Gives its Machine.

    With `quick`, Numba stands in for the kernels, and the arrays are as strict as ever.
    """
    from tests.emulator.modules import library
    from tests.emulator.quick import topic

    with (
        patch.object(machine, "current", machine.Machine(gpu or Gpu())),
        patch.object(runtime, "library", library),
        patch.object(runtime, "obstacle", lambda: None),
        patch.object(Backend, "_topic", topic if quick else Backend._topic),
    ):
        yield machine.current
