"""Drawing the cells that a model learns from.

The grid stays on its device. The draws are NumPy's, so a seed gives the same cells on any device.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.grids.tiles import over_tiles, tile_at

Cells = NDArray[np.int64]

_TRIES_PER_SAMPLE = 50


def draw_cells(allowed: Array, count: int, random: np.random.Generator) -> Cells:
    """Draw cells at random, without replacement.

    Parameters
    ----------
    allowed : NumPy or CuPy grid of bool
    count : int
        If fewer cells are allowed, all are drawn.
    random : numpy.random.Generator

    Returns
    -------
    int64 NumPy array of flat indices, in random order
    """
    ranks, locate = _draw_ranks(allowed, count, random)
    return locate(ranks)


def draw_spaced_cells(
    allowed: Array,
    count: int,
    random: np.random.Generator,
    *,
    spacing: float,
    cell_size: tuple[float, float] = (1, 1),
) -> Cells:
    """As `draw_cells`, but no two lie closer than `spacing`, in the units of `cell_size`.

    Cells are tried in random order, 50 for each one wanted. Each is kept unless it is too close to
    one that was kept before.
    """
    if spacing <= min(cell_size):
        return draw_cells(allowed, count, random)
    ranks, locate = _draw_ranks(allowed, count * _TRIES_PER_SAMPLE, random)
    cells, looked_at = np.empty(0, np.int64), 0
    while len(cells) < count and looked_at < len(ranks):  # The first few tries are often enough.
        more = locate(ranks[looked_at : 4 * looked_at + 2 * count])
        cells, looked_at = np.concatenate([cells, more]), looked_at + len(more)
        places = np.column_stack(np.divmod(cells, allowed.shape[1])) * cell_size
        cells = cells[_thin(places, spacing, count)]
    return cells


def _draw_ranks(
    allowed: Array, count: int, random: np.random.Generator
) -> tuple[Cells, Callable[[Cells], Cells]]:
    """Random places among the allowed cells, and what turns such places into flat indices."""
    sizes = list(over_tiles(lambda rows: count_cells(allowed[rows]), allowed))
    ranks = random.choice(sum(sizes), min(count, sum(sizes)), replace=False)
    return ranks, partial(_locate, allowed, np.cumsum([0, *sizes]))


def _locate(allowed: Array, starts: Cells, ranks: Cells) -> Cells:
    """`starts` is the rank of each tile's first allowed cell."""
    backend, order = backend_of(allowed), np.argsort(ranks)
    rising, width = ranks[order], math.prod(allowed.shape[1:])

    def in_tile(rows: slice) -> Cells:
        tile = tile_at(allowed, rows.start)
        own = rising[slice(*rising.searchsorted(starts[tile : tile + 2]))] - starts[tile]
        if not len(own):
            return own
        flat, cells = allowed[rows].reshape(-1), []
        for part in strips((len(flat), 1), backend.window_cells(1 << 16)):
            size = count_cells(flat[part])
            if here := int(own.searchsorted(size)):
                inside = backend.xp.flatnonzero(flat[part])
                cells.append(inside[backend.asarray(own[:here])] + part.start)
            own = own[here:] - size
        return to_host(backend.xp.concatenate(cells)) + rows.start * width

    return np.concatenate(list(over_tiles(in_tile, allowed)))[np.argsort(order)]


def _thin(places: NDArray[np.float64], spacing: float, count: int) -> list[int]:
    """The first `count` places that lie `spacing` or more from every place kept before them."""
    tree, radius = scipy.spatial.KDTree(places), spacing * (1 - 1e-12)
    crowded = tree.query(places, [2], distance_upper_bound=spacing)[0][:, 0] < np.inf
    free, kept = np.ones(len(places), bool), list[int]()
    for index in range(len(places)):
        if free[index] and len(kept) < count:
            kept.append(index)
            if crowded[index]:
                free[tree.query_ball_point(places[index], radius)] = False
    return kept
