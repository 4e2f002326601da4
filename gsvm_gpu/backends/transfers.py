"""Counting the bytes that cross between the host and a GPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_open_counts: ContextVar[tuple["Transfers", ...]] = ContextVar("transfers", default=())
_lock = threading.Lock()


@dataclass
class Transfers:
    """Bytes copied each way."""

    to_device: int = 0
    to_host: int = 0


@contextmanager
def counting_transfers() -> Iterator[Transfers]:
    """Count what `Backend.asarray`, `Backend.download_mask` and `to_host` copy within the block.

    Threads that have a copy of this context, such as those of `map_threads`, are counted too.
    Blocks may nest. Not counted are single numbers (`int(array)`, a kernel's arguments), copies
    that CuPy or cuML is asked for directly or makes itself, and those of a cluster's workers.
    """
    transfers = Transfers()
    token = _open_counts.set((*_open_counts.get(), transfers))
    try:
        yield transfers
    finally:
        _open_counts.reset(token)


def count_transfer(*, to_device: int = 0, to_host: int = 0) -> None:
    with _lock:
        for transfers in _open_counts.get():
            transfers.to_device += to_device
            transfers.to_host += to_host
