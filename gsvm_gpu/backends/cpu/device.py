"""Facts about this computer."""

from contextlib import suppress
from pathlib import Path

import psutil

from gsvm_gpu.backends import to_host as receive
from gsvm_gpu.backends.cpu.simd import aligned_zeros
from gsvm_gpu.backends.cpu.threads import overlapped, thread_count

__all__ = ["aligned_zeros", "describe", "free_bytes", "overlapped", "receive"]

STREAMS = None
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def window_cells(cached: int) -> int:
    return cached


def describe() -> str:
    threads = thread_count()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def free_bytes() -> int:
    """What the system has available, or what a container's limit leaves if that is less."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # No such file, or "max" for no limit.
        limit = int(_CONTAINER_LIMIT.read_text(encoding="ascii"))
        return max(0, min(available, limit - psutil.Process().memory_info().rss))
    return available
