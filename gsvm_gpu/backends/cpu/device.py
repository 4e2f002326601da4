"""Facts about this computer."""

import psutil

from gsvm_gpu.backends import to_host as receive
from gsvm_gpu.backends.cgroups import memory_left
from gsvm_gpu.backends.cpu.simd import aligned_zeros
from gsvm_gpu.backends.cpu.threads import overlapped, thread_count
from gsvm_gpu.backends.memory_limit import most_resident

__all__ = ["aligned_zeros", "describe", "free_bytes", "overlapped", "receive"]

STREAMS, STRIP_FACTOR = None, 1


def window_cells(cached: int) -> int:
    return cached


def describe() -> str:
    threads = thread_count()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def free_bytes() -> int:
    """What the system has available, or what a container's or the user's limit leaves if less."""
    held = psutil.Process().memory_info().rss
    allowed = memory_left(held), max(0, most_resident() - held)
    return int(min(psutil.virtual_memory().available, *allowed))
