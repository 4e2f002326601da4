"""Slope from an elevation model."""

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.tiles import by_rows, read_ahead
from gsvm_gpu.wrong_types import naming_wrong_types


@naming_wrong_types
def slope(elevation: Array, cell_size: CellSize = 1.0) -> Array:
    """The slope of the ground, by Horn's 3 x 3 differences.

    Parameters
    ----------
    elevation : NumPy or CuPy grid
        In the units of `cell_size`. It is continued linearly past the grid's edge. NaN spreads to
        the eight neighbours, so fill gaps first.
    cell_size : float or (height, width)

    Returns
    -------
    float32 grid of degrees, on the device of `elevation`
    """
    elevation, backend = as_grid(elevation, "elevation"), backend_of(elevation)
    (height, width), elevation = as_cell_size(cell_size), read_ahead(elevation, 1)

    def measure(rows: slice) -> Array:
        xp = backend.xp
        block = elevation[max(rows.start - 1, 0) : rows.stop + 1].astype(np.float32)
        ends = int(rows.start == 0), int(rows.stop == len(elevation))
        block = xp.pad(block, (ends, (1, 1)), "reflect", reflect_type="odd")
        across, down = block[:, 2:] - block[:, :-2], block[2:] - block[:-2]
        east = (across[:-2] + 2 * across[1:-1] + across[2:]) / (8 * width)
        south = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / (8 * height)
        return xp.arctan(xp.sqrt(east * east + south * south)) * (180 / np.pi)

    return by_rows(measure, elevation, np.float32, 1 << 16)
