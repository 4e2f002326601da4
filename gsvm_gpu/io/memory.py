"""How much memory a command may take, and refusing before any work what cannot fit in it."""

import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cpu.threads import thread_count
from gsvm_gpu.backends.memory_limit import PROGRAM_BYTES, memory_limit
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid

HOST = Backend("cpu")
LEAST_MEMORY = 512 << 20
THREAD_BYTES = 48 << 20
"""What each further thread takes for its own work, whatever the region's size."""
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b?)", re.I)


def parse_memory(size: str | int) -> int:
    """Bytes. As in Docker and SLURM, a bare G or M counts in powers of 1,024."""
    if not (found := _SIZE.fullmatch(str(size).strip())):
        raise InputError(f"memory is {size!r}; expected a size such as 2GiB, 1.5GB or 800MiB.")
    number, prefix, rest = (each.lower() for each in found.groups(""))
    power = "kmgt".index(prefix) + 1 if prefix else 0
    count = int(float(number) * (1000 if rest == "b" else 1024) ** power)
    if count < LEAST_MEMORY:
        raise InputError(
            f"memory is {size}{' bytes' * (not prefix)}; expected at least {LEAST_MEMORY >> 20}MiB"
            ", most of which Python and its libraries take. Give a size such as 2GiB."
        )
    return count


def room_for_grids(where: Backend = HOST) -> int:
    """Bytes. On the host, those that this command's grids already take count as room."""
    if where != HOST:
        return where.free_bytes()
    possible = where.free_bytes() + psutil.Process().memory_info().rss
    return max(0, min(possible, memory_limit() or possible) - PROGRAM_BYTES)


def affordable_threads() -> int | None:
    """How many threads there is memory for, or None if for all."""
    most = max(1, room_for_grids() // THREAD_BYTES)
    return most if most < thread_count() else None


def check_memory(
    source: Path | str,
    grid: Grid,
    bytes_a_cell: int,
    where: Backend = HOST,
    remedies: Sequence[str] = (),
    whole_because: str = "",
) -> int:
    """Returns the bytes that would be left."""
    needed, room = grid.size * bytes_a_cell, room_for_grids(where)
    if needed > room:
        needed, room = (each + PROGRAM_BYTES * (where == HOST) for each in (needed, room))
        is_limited = where == HOST and room == memory_limit()
        ways = ["Clip the region", "use coarser cells", *remedies]
        ways += ["use the device cpu"] * (where != HOST) + ["raise --memory"] * is_limited
        raise InputError(
            f"{source}: {whole_because and f'{whole_because} cannot work by tiles. '}"
            f"{grid.size:,} cells need about {needed / 2**30:,.1f} GiB of memory on the "
            f"{where.name}, and {room / 2**30:,.1f} GiB are {'allowed' if is_limited else 'free'}. "
            f"{', or '.join(ways)}."
        )
    return room - needed
