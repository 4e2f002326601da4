"""Surfaces from values known at points or for districts."""

import numpy as np
from scipy.spatial import KDTree

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import strips

_TILE = 16


def idw(
    points: np.ndarray,
    values: np.ndarray,
    shape: tuple[int, int],
    cell_size: CellSize = 1.0,
    *,
    power: float = 2.0,
    neighbours: int = 12,
) -> np.ndarray:
    """The mean of each cell's nearest `values`, weighted by 1 / distance^power, as float32.

    `points` is (n, 2) fractional rows and columns, whole at a cell's centre, and may lie off the
    grid. A cell with points at its centre takes their mean. Ties go to the earlier point.
    """
    points, values = np.asarray(points, np.float64), np.asarray(values, np.float64)
    if not values.size or points.shape != (values.size, 2) or values.ndim != 1:
        raise InputError(
            f"points is {points.shape} and values {values.shape}; expected (n, 2), (n,)."
        )
    if not (np.isfinite(points).all() and np.isfinite(values).all()):
        raise InputError("points or values holds NaN or infinity; leave those points out.")
    if power <= 0 or neighbours < 1:
        raise InputError(f"power is {power} and neighbours {neighbours}; expected both above 0.")
    size = np.array(as_cell_size(cell_size))
    size /= size[1]
    points, count = points * size, min(neighbours, len(values))
    tree, surface = KDTree(points), np.empty(shape, np.float32)
    lefts = np.arange(0, shape[1], _TILE)

    def interpolate(top: int) -> None:
        # A tile's cells find their nearest within a diagonal of where its centre finds its own.
        centres = (np.column_stack([np.full(len(lefts), top), lefts]) + (_TILE - 1) / 2) * size
        reach = tree.query(centres, [count])[0][:, 0] + _TILE * np.hypot(*size)
        lists = tree.query_ball_point(centres, reach)
        starts = np.cumsum([0, *map(len, lists)])
        near = np.concatenate(lists).astype(np.int64)
        _weigh_tiles(top, starts, near, points, values, size[0], count, float(power), surface)

    map_threads(interpolate, range(0, shape[0], _TILE))
    return surface


@compiled
def _weigh_tiles(
    top: int,
    starts: np.ndarray,
    near: np.ndarray,
    points: np.ndarray,
    values: np.ndarray,
    aspect: float,
    count: int,
    power: float,
    surface: np.ndarray,
) -> None:
    squares = np.empty(len(near))
    for tile in range(len(starts) - 1):
        order = near[starts[tile] : starts[tile + 1]]
        for row in range(top, min(top + _TILE, len(surface))):
            for column in range(tile * _TILE, min((tile + 1) * _TILE, surface.shape[1])):
                for rank in range(len(order)):  # The last cell's order is nearly this one's.
                    point = order[rank]
                    y, x = points[np.uintp(point), 0], points[np.uintp(point), 1]
                    square = (y - row * aspect) ** 2 + (x - column) ** 2
                    slot = np.uintp(rank)
                    while slot:
                        before = slot - np.uintp(1)
                        if squares[before] < square or (
                            squares[before] == square and order[before] < point
                        ):
                            break
                        squares[slot], order[slot] = squares[before], order[before]
                        slot = before
                    squares[slot], order[slot] = square, point
                total = weights = 0.0
                for rank in range(count):
                    weight = squares[0] / squares[rank] if squares[rank] else 1.0
                    if power != 2:
                        weight **= power / 2
                    total += weight * values[np.uintp(order[rank])]
                    weights += weight
                surface[row, column] = total / weights


def dasymetric(districts: np.ndarray, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each district's total, spread over its cells in proportion to `weights`, as float32.

    `districts` holds an index into `totals` for each cell, and `weights` is a bool grid of settled
    cells, or any weights of 0 or more. A district with no weight is spread evenly, so that every
    total is kept.
    """
    districts, totals = as_grid(districts, "districts"), np.asarray(totals, np.float64)
    weights = as_grid(weights, "weights", districts.shape)
    if districts.dtype.kind not in "iu" or districts.min() < 0 or districts.max() >= len(totals):
        raise InputError(f"districts must hold integers from 0 to {len(totals) - 1}, one a total.")
    cells, mass = np.zeros((2, len(totals)))
    for rows in strips(districts.shape):
        cells += np.bincount(districts[rows].ravel(), minlength=len(totals))
        mass += np.bincount(districts[rows].ravel(), weights[rows].ravel(), len(totals))
    by_weight = np.divide(totals, mass, out=np.zeros_like(totals), where=mass > 0)
    evenly = np.where(mass > 0, 0, totals / np.maximum(cells, 1))
    spread = np.empty(districts.shape, np.float32)
    for rows in strips(districts.shape):
        spread[rows] = by_weight[districts[rows]] * weights[rows] + evenly[districts[rows]]
    return spread
