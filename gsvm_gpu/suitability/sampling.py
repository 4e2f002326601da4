"""Drawing the cells that a model learns from.

The grid stays on its device. The draws are NumPy's, so a seed gives the same cells on any device.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.layer import strips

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
    return to_host(_draw_on_device(allowed, count, random))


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
    tries = _draw_on_device(allowed, count * _TRIES_PER_SAMPLE, random)
    cells, looked_at = np.empty(0, np.int64), 0
    while len(cells) < count and looked_at < len(tries):  # The first few tries are often enough.
        more = to_host(tries[looked_at : 2 * looked_at + count])
        cells, looked_at = np.concatenate([cells, more]), looked_at + len(more)
        places = np.column_stack(np.divmod(cells, allowed.shape[1])) * cell_size
        cells = cells[_thin(places, spacing, count)]
    return cells


def _draw_on_device(allowed: Array, count: int, random: np.random.Generator) -> Array:
    backend = backend_of(allowed)
    xp, flat = backend.xp, allowed.reshape(-1)
    available = int(xp.count_nonzero(flat))
    ranks = random.choice(available, min(count, available), replace=False)
    cells, passed = xp.empty(len(ranks), np.int64), 0
    for part in strips((len(flat), 1), backend.window_cells(1 << 18)):
        inside = xp.flatnonzero(flat[part])
        places = np.flatnonzero((ranks >= passed) & (ranks < passed + len(inside)))
        cells[backend.asarray(places)] = (
            inside[backend.asarray(ranks[places] - passed)] + part.start
        )
        passed += len(inside)
    return cells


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
