"""Filling the slivers between a layer's outline and the land's, without a search of the grid."""

from itertools import product

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import by_tiles, is_tiled, over_tiles, with_halo

_REACH = 2  # Cells.
_MOST_GAPS = 0.005  # Of the grid. More are filled sooner by a search.


def filled_nearby(
    values: Array, valid: Array, needed: Array, cell_size: tuple[float, float]
) -> Array | None:
    """As `filled`, on the `needed` cells alone. None if their gaps are many or far from data."""
    backend, (height, width) = backend_of(values), values.shape
    wanted = kept(needed & ~valid)
    if not (count := count_cells(wanted)):
        return values
    if count > _MOST_GAPS * values.size:
        return None
    # In the order of `fill_gaps`: the nearest, then the western, then the northern.
    around = sorted(
        (float(np.hypot(down * cell_size[0], across * cell_size[1])), across, down)
        for down, across in product(range(-_REACH, _REACH + 1), repeat=2)
    )
    steps = [step for far, *step in around if far < (_REACH + 1) * min(cell_size)]

    def nearest(rows: slice, gaps: Array) -> Array:
        """For each gap, a flat index among `rows` and their halo, or else -1."""
        xp, (wide, own) = backend.xp, with_halo(rows, _REACH, height)
        has_data, found = valid[wide], xp.full(len(gaps), -1)
        lines, columns = gaps // width + own.start, gaps % width
        for across, down in reversed(steps):
            # A step off the grid ends on the cell of a shorter step, which then overrules it.
            cells = xp.clip(lines + down, 0, len(has_data) - 1) * width
            cells += xp.clip(columns + across, 0, width - 1)
            found = xp.where(has_data.reshape(-1)[cells], cells, found)
        return found

    def is_near(rows: slice) -> bool:
        gaps = backend.xp.flatnonzero(wanted[rows])
        return not len(gaps) or bool(nearest(rows, gaps).min() >= 0)

    def fill(rows: slice) -> list[Array]:
        (wide, own), gaps = with_halo(rows, _REACH, height), backend.xp.flatnonzero(wanted[rows])
        band = values[wide].copy() if is_tiled(values) else values
        band[own].reshape(-1)[gaps] = band.reshape(-1)[nearest(rows, gaps)]
        return [band[own]]

    return by_tiles(fill, values, values.dtype)[0] if all(over_tiles(is_near, values)) else None
