"""Facts about the current GPU."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gsvm_gpu.backends import Array, is_on_gpu
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.transfers import count_transfer

STREAMS = 1
_WINDOW_FACTOR = 32


def receive(array: Array) -> Array:
    """`array` on this GPU.

    `cupy.asarray` would copy host data into a pinned buffer as large, and keep that for good.
    """
    cp = runtime.cupy()
    if is_on_gpu(array):
        return cp.asarray(array)
    values = np.asarray(array)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    received = cp.empty(values.shape, values.dtype)
    received.set(values)
    count_transfer(to_device=values.nbytes)
    return received


def window_cells(cached: int) -> int:
    return cached * _WINDOW_FACTOR


def describe() -> str:
    cuda = runtime.cupy().cuda
    properties = cuda.runtime.getDeviceProperties(cuda.Device().id)
    return f"cuda ({properties['name'].decode()})"


def free_bytes() -> int:
    cp = runtime.cupy()
    return cp.cuda.Device().mem_info[0] + cp.get_default_memory_pool().free_bytes()


def overlapped(work: Callable[[Any], Any], items: Iterable[Any], cells: int) -> list[Any]:
    """In turn: launches share one stream, and CuPy's current device is the calling thread's."""
    return [work(item) for item in items]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return runtime.cupy().zeros(shape, dtype)
