"""Square blocks that tile a grid from its first cell, numbered row by row."""

import math
from collections.abc import Sequence

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.validation._parts import added, chunks, map_parts

MAX_BLOCKS = 1 << 14
_USUAL_BLOCKS = 200
_BAND_CELLS = 1 << 21


def block_side_for(inside: Array, requested: int | None = None) -> int:
    """The `requested` side, or one at which the counted cells would fill about 200 blocks."""
    least = max(1, math.isqrt(inside.size // MAX_BLOCKS))
    while block_count(inside.shape, least) > MAX_BLOCKS:
        least += 1
    if requested is None:
        return max(math.isqrt(count_cells(inside) // _USUAL_BLOCKS), 2 * least)
    if requested < least:
        raise InputError(
            f"block_side is {requested}; expected {least} or more, which gives at most "
            f"{MAX_BLOCKS} blocks on this grid."
        )
    return requested


def block_count(shape: tuple[int, ...], side: int) -> int:
    return math.prod(-(-length // side) for length in shape)


def block_tables(
    start: Array, observed: Array, simulated: Sequence[Array], keep: Array, side: int
) -> list[Array]:
    """For each `simulated` bool grid, the kept cells by [block, start, observed, simulated]."""
    backend, across = backend_of(keep), -(-keep.shape[1] // side)
    shape = len(simulated), block_count(keep.shape, side), 2, 2, 2

    def count(rows: slice) -> list[Array]:
        tables, kept = backend.xp.zeros(shape, np.int64), keep[rows]
        if not kept.any():
            return [tables]
        before, after, cut = start[rows], observed[rows], -rows.start % side
        for table, each in zip(tables, simulated, strict=True):
            grids = before, after, each[rows], kept
            for top, bottom in (0, cut), (cut, len(kept)):  # A band may begin inside a block.
                if top < min(bottom, len(kept)):
                    a, b, c, d = (grid[top:bottom] for grid in grids)
                    own = backend.measures.block_tables(a, b, c, d, side)
                    table[(rows.start + top) // side * across :][: len(own)] += own
        return [tables]

    bands = chunks(keep, cells=_BAND_CELLS) or [slice(0, 0)]
    return list(added(map_parts(count, bands, keep))[0])
