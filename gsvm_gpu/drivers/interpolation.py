"""Surfaces from values known at points or for districts."""

from functools import partial

import numpy as np
import scipy

from gsvm_gpu.backends import Array, backend_of, get_backend, to_host
from gsvm_gpu.backends.protocol.filters import POINT_TILE, Shortlists
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.banding import in_bands
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import map_strips
from gsvm_gpu.grids.tiles import blank, by_rows, over_strips
from gsvm_gpu.wrong_types import naming_wrong_types

_TILES_AT_ONCE = 256
_BAND_CELLS = 1 << 22


@naming_wrong_types
def idw(
    points: Array,
    values: Array,
    shape: tuple[int, int],
    cell_size: CellSize = 1.0,
    *,
    power: float = 2.0,
    neighbours: int = 12,
    device: str = "cpu",
) -> Array:
    """The mean of each cell's nearest values, weighted by 1 / distance^power.

    A cell with points at its centre takes their mean. Ties go to the earlier point.

    Parameters
    ----------
    points : (n, 2) array
        Fractional rows and columns, whole at a cell's centre. They may lie off the grid.
    values : (n,) array
        Must be finite, as must `points`.
    shape : (rows, columns)
    cell_size : float or (height, width)
    power : float
    neighbours : int
        How many points each cell uses.
    device : "cpu", "cuda" or "auto"

    Returns
    -------
    float32 grid, on that device
    """
    points, values = (np.array(to_host(each), np.float64) for each in (points, values))
    if not values.size or points.shape != (values.size, 2) or values.ndim != 1:
        raise InputError(
            f"points is {points.shape} and values {values.shape}; expected (n, 2), (n,)."
        )
    if not (np.isfinite(points).all() and np.isfinite(values).all()):
        raise InputError("points or values holds NaN or infinity; leave those points out.")
    if power <= 0 or neighbours < 1:
        raise InputError(f"power is {power} and neighbours {neighbours}; expected both above 0.")
    backend, (height, width) = get_backend(device), as_cell_size(cell_size)
    aspect, count = height / width, int(min(neighbours, len(values)))
    size = np.array([aspect, 1])
    tree = scipy.spatial.KDTree(points * size)
    known = backend.asarray(points * size), backend.asarray(values)
    across = -(-shape[1] // POINT_TILE)

    def interpolate(surface: Array, first_row: int, tile_rows: slice) -> None:
        # A tile's cells find their nearest within a diagonal of where its centre finds its own.
        corners = POINT_TILE * np.mgrid[tile_rows, :across].reshape(2, -1).T
        centres = (corners + np.array([first_row, 0]) + (POINT_TILE - 1) / 2) * size
        reach = tree.query(centres, [count])[0][:, 0] + POINT_TILE * np.hypot(*size)
        lists = tree.query_ball_point(centres, reach)
        joined = np.cumsum([0, *map(len, lists)]), np.concatenate(lists)
        shortlists = Shortlists(*(backend.asarray(each, np.int64) for each in joined))
        top = POINT_TILE * tile_rows.start
        out, top = surface[top : POINT_TILE * tile_rows.stop], top + first_row
        backend.filters.weigh_points(*known, shortlists, aspect, count, float(power), top, out)

    def band(rows: slice) -> list[Array]:
        surface = backend.xp.empty((rows.stop - rows.start, shape[1]), np.float32)
        tiles = -(-len(surface) // POINT_TILE), across
        map_strips(backend, partial(interpolate, surface, rows.start), tiles, _TILES_AT_ONCE)
        return [surface]

    lines = (_BAND_CELLS // (POINT_TILE * max(shape[1], 1)) + 1) * POINT_TILE
    return in_bands(band, blank(shape, backend), lines, np.float32, may_be_whole=True)[0]


@naming_wrong_types
def dasymetric(districts: Array, totals: Array, weights: Array) -> Array:
    """Each district's total, spread over its cells in proportion to their weights.

    Parameters
    ----------
    districts : NumPy or CuPy grid
        Each cell's index into `totals`.
    totals : (districts,) array
    weights : grid
        True on settled cells, or any finite weights of 0 or more. A district with no weight is
        spread evenly, so that every total is kept.

    Returns
    -------
    float32 grid, in the units of `totals`, on the GPU if either grid is
    """
    backend = backend_of(districts, weights)
    districts = backend.asarray(as_grid(districts, "districts"))
    weights = backend.asarray(as_grid(weights, "weights", districts.shape))
    xp, totals = backend.xp, backend.asarray(totals, np.float64)
    count = len(totals)
    if (
        districts.dtype.kind not in "iu"
        or int(districts.min()) < 0
        or int(districts.max()) >= count
    ):
        raise InputError(
            f"districts must hold integers from 0 to {count - 1}: each is an index into totals."
        )

    def sums(rows: slice) -> np.ndarray:
        indices = districts[rows].ravel().astype(np.int64)
        both = None, weights[rows].ravel().astype(np.float64)
        return np.array([to_host(backend.xp.bincount(indices, each, count)) for each in both])

    cells, mass = backend.asarray(sum(over_strips(sums, districts, 1 << 20)))
    by_weight = xp.where(mass > 0, totals / xp.where(mass > 0, mass, 1), 0)
    evenly = xp.where(mass > 0, 0, totals / xp.maximum(cells, 1))

    def spread(rows: slice) -> Array:
        own = districts[rows]
        return by_weight[own] * weights[rows] + evenly[own]

    return by_rows(spread, districts, np.float32)
