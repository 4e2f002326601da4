"""Refusing, before any work, a job that cannot fit in memory."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from gsvm_gpu.backends import Backend
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid

HOST = Backend("cpu")


def check_memory(
    source: Path | str,
    grid: Grid,
    bytes_a_cell: int,
    where: Backend = HOST,
    remedies: Sequence[str] = (),
) -> int:
    """Returns the bytes that would be left."""
    needed = grid.size * bytes_a_cell
    free = where.free_bytes() + (psutil.Process().memory_info().rss if where == HOST else 0)
    if needed > free:
        ways = ["Clip the region", "use coarser cells", *remedies]
        ways += ["use the device cpu"] * (where != HOST)
        raise InputError(
            f"{source}: {grid.size:,} cells need about {needed / 2**30:,.1f} GiB of memory on the "
            f"{where.name}, and {free / 2**30:,.1f} GiB are free. {', or '.join(ways)}."
        )
    return free - needed
