"""The area of each cell on the ground, where cells differ."""

import numpy as np
from rasterio.crs import CRS

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.grids.grid import Grid, is_placed, move_points
from gsvm_gpu.grids.tiles import blank, by_rows

_KNOTS = 65
_TRUSTED_ERROR = 0.02  # As for `Grid.cell_area`.


def cell_areas(grid: Grid, backend: Backend) -> Array | None:
    """Square metres on the WGS 84 ellipsoid, as a float32 grid on `backend`.

    None if `grid.cell_area` serves for every cell: in a projection that keeps areas within 2%
    throughout, or with no CRS.
    """
    if not grid.crs or not is_placed(grid.crs):
        return None
    knots = [np.linspace(0.5, length - 0.5, min(length, _KNOTS)) for length in grid.shape]
    areas = _areas_at(grid, *np.meshgrid(*knots, indexing="ij"))
    areas = np.where(np.isnan(areas), grid.cell_area, areas)  # Off the Earth.
    nominal = abs(grid.transform.determinant) * grid.crs.units_factor[1] ** 2
    if grid.crs.is_projected and np.abs(areas / nominal - 1).max() <= _TRUSTED_ERROR:
        return None
    down, across = (np.arange(length) + 0.5 for length in grid.shape)
    lines = np.array([np.interp(across, knots[1], line) for line in areas])
    rises = backend.asarray(np.diff(lines, axis=0, append=lines[-1:]), np.float32)
    lines = backend.asarray(lines, np.float32)
    beyond, above = np.modf(np.interp(down, knots[0], np.arange(len(areas))))
    beyond, above = backend.asarray(beyond[:, None], np.float32), backend.asarray(above, np.int64)

    def interpolate(rows: slice) -> Array:
        return lines[above[rows]] + beyond[rows] * rises[above[rows]]

    return by_rows(interpolate, blank(grid.shape, backend), np.float32)


def _areas_at(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Half the cross product of each cell's diagonals, in a projection that keeps areas."""
    equal_area, earth = CRS.from_epsg(6933), 34_735_060.89  # and its width in metres

    def diagonal(slant: float) -> tuple[np.ndarray, np.ndarray]:
        ends = (grid.locate(columns.ravel() + s * slant, rows.ravel() + s) for s in (-0.5, 0.5))
        east, north = np.subtract(*(move_points(*end, grid.crs, equal_area) for end in ends))
        return (east + earth / 2) % earth - earth / 2, north

    (a, b), (c, d) = diagonal(1), diagonal(-1)
    return np.abs(a * d - b * c).reshape(rows.shape) / 2
