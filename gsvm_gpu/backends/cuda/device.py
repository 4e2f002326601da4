"""Facts about the current GPU."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gsvm_gpu.backends import Array, is_on_gpu
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.transfers import count_transfer

STREAMS, STRIP_FACTOR = 1, 16
_CACHED_BYTES = 32 << 20  # At most what a stage holds for a window that suits a CPU core.
_MAX_WINDOW_FACTOR = 64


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
    """Enough to fill the GPU, within a quarter of its free memory. The factor is a power of 2."""
    factor = max(1, min(_MAX_WINDOW_FACTOR, free_bytes() // 4 // _CACHED_BYTES))
    return cached << (factor.bit_length() - 1)


def describe() -> str:
    cuda = runtime.cupy().cuda
    properties = cuda.runtime.getDeviceProperties(cuda.Device().id)
    return f"cuda ({properties['name'].decode()})"


def free_bytes() -> int:
    """What CuPy's current allocator can still give. Importing cuML replaces the allocator."""
    cp = runtime.cupy()
    pool = getattr(cp.cuda.get_allocator(), "__self__", None)
    if pool is not cp.get_default_memory_pool():
        cp.get_default_memory_pool().free_all_blocks()  # No other allocator can use those blocks.
    free = cp.cuda.Device().mem_info[0]
    if not isinstance(pool, cp.cuda.MemoryPool):
        return free
    free, limit = free + pool.free_bytes(), pool.get_limit()
    return max(0, min(free, limit - pool.used_bytes())) if limit else free


def overlapped(work: Callable[[Any], Any], items: Iterable[Any], cells: int) -> list[Any]:
    """In turn, since launches share one stream."""
    return [work(item) for item in items]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return runtime.cupy().zeros(shape, dtype)
