"""How the measures go through a map a few rows at a time, whether or not it is tiled.

The parts depend on neither the tiles nor the threads, so sums of floats do not either.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import iadd

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.grids.tiles import is_tiled, over_strips

_CHUNK_CELLS = 1 << 18
_SHARE_CELLS, _CELLS_PER_ENTRY, _MAX_ENTRIES = 1 << 23, 16, 1 << 23


def as_rows(values: Array) -> Array:
    """A grid as it is, and any other array as one column."""
    return values if values.ndim == 2 else values.reshape(-1, 1)


def chunks(grid: Array, rows: slice = slice(None), cells: int | None = None) -> list[slice]:
    """Strips that cover some rows. They suit a core's cache, or are larger on a GPU."""
    own = range(len(grid))[rows]
    parts = strips(
        (len(own), grid.shape[1]), (cells or _CHUNK_CELLS) * backend_of(grid).strip_factor
    )
    return [slice(own.start + part.start, own.start + part.stop) for part in parts]


def map_chunks[Result](work: Callable[..., Result], *grids: Array) -> list[Result]:
    """`work` of each strip of the grids, flattened. It gives small things, on the host."""
    every = [as_rows(grid) for grid in grids]

    def flat(rows: slice) -> Result:
        return work(*(grid[rows].reshape(-1) for grid in every))

    return list(over_strips(flat, every[0], _CHUNK_CELLS))


def shares(grid: Array, entries: int) -> list[slice]:
    """Bands of rows, so few that each can fill a table of its own with this many `entries`."""
    cells = max(_SHARE_CELLS, _CELLS_PER_ENTRY * entries)
    count = max(1, min(grid.size // cells, _MAX_ENTRIES // max(entries, 1)))
    return [slice(len(grid) * at // count, len(grid) * (at + 1) // count) for at in range(count)]


def map_parts(
    work: Callable[[slice], Sequence[Array]], parts: Sequence[slice], like: Array
) -> Iterator[Sequence[Array]]:
    """The arrays that `work` gives for each of some bands of rows, on the device of `like`."""
    backend = backend_of(like)
    if not is_tiled(like):
        return iter(map_threads(work, parts, backend.streams))
    found = like.tiling.run(
        lambda rows: list(map(to_host, work(rows))), parts, backend, singly=True
    )
    return (list(map(backend.asarray, arrays)) for arrays in found)


def added(parts: Iterable[Sequence[Array]]) -> Sequence[Array]:
    """The sum of each array over the parts. The first part's arrays are reused."""
    return reduce(lambda totals, more: list(map(iadd, totals, more)), parts)
