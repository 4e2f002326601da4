"""Facts about this computer."""

import psutil

from gsvm_gpu.backends import to_host as receive
from gsvm_gpu.backends.cgroups import memory_left
from gsvm_gpu.backends.cpu.simd import aligned_zeros
from gsvm_gpu.backends.cpu.threads import overlapped, thread_count

__all__ = ["aligned_zeros", "describe", "free_bytes", "overlapped", "receive"]

STREAMS = None


def window_cells(cached: int) -> int:
    return cached


def describe() -> str:
    threads = thread_count()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def free_bytes() -> int:
    """What the system has available, or what a container's or job's limit leaves if less."""
    allowed = memory_left(psutil.Process().memory_info().rss)
    return int(min(psutil.virtual_memory().available, allowed))
