"""The user's own limit on main memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import psutil

PROGRAM_BYTES = 400 << 20
"""What Python, the libraries and the compiled loops take."""

_limit: ContextVar[int | None] = ContextVar("memory limit", default=None)
_most_resident: ContextVar[float] = ContextVar("most resident", default=math.inf)


@contextmanager
def limit_memory(limit: int | None) -> Iterator[None]:
    """Plan the block's work for `limit` bytes. What the caller's program holds does not count."""
    if limit is None:
        yield
        return
    callers_own = max(0, psutil.Process().memory_info().rss - PROGRAM_BYTES)
    tokens = _limit.set(limit), _most_resident.set(limit + callers_own)
    try:
        yield
    finally:
        _limit.reset(tokens[0])
        _most_resident.reset(tokens[1])


def memory_limit() -> int | None:
    return _limit.get()


def most_resident() -> float:
    """How large this process may grow."""
    return _most_resident.get()
