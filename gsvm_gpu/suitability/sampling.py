"""Drawing the cells that a model learns from.

The grid stays on its device. The draws are NumPy's, so a seed gives the same cells on any device.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, to_host

Cells = NDArray[np.int64]

_TRIES_PER_SAMPLE = 50


def draw_cells(allowed: Array, count: int, random: np.random.Generator) -> Cells:
    """Flat indices of `count` allowed cells, or of all if they are fewer, in random order."""
    backend = backend_of(allowed)
    flat = backend.asarray(allowed, bool).ravel()
    available = int(backend.xp.count_nonzero(flat))
    ranks = random.choice(available, min(count, available), replace=False)
    order, cells = np.argsort(ranks), np.empty(len(ranks), np.int64)
    cells[order] = to_host(
        backend.filters.find_ranked(flat, backend.asarray(ranks[order], np.int64))
    )
    return cells


def draw_spaced_cells(
    allowed: Array,
    count: int,
    random: np.random.Generator,
    *,
    spacing: float,
    cell_size: tuple[float, float] = (1, 1),
) -> Cells:
    """Up to `count` allowed cells, no two closer than `spacing`, in the units of `cell_size`.

    Cells are tried in random order, 50 for each one wanted. Each is kept unless it is too close to
    one that was kept before.
    """
    if spacing <= min(cell_size):
        return draw_cells(allowed, count, random)
    tries = draw_cells(allowed, count * _TRIES_PER_SAMPLE, random)
    places = np.column_stack(np.divmod(tries, allowed.shape[1])) * cell_size
    tree, free, kept = scipy.spatial.KDTree(places), np.ones(len(tries), bool), list[int]()
    for at in range(len(tries)):
        if len(kept) == count:
            break
        if free[at]:
            kept.append(at)
            free[tree.query_ball_point(places[at], spacing * (1 - 1e-12))] = False
    return tries[kept]
