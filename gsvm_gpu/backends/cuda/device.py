"""Facts about the current GPU."""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import DTypeLike

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import runtime

STREAMS = 1
_WINDOW_FACTOR = 32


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
