"""Slope from an elevation model."""

import numpy as np

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import strips


def slope(elevation: np.ndarray, cell_size: CellSize = 1.0) -> np.ndarray:
    """Slope in degrees by Horn's 3 x 3 differences, as float32.

    Elevation is in the units of `cell_size`. The surface is continued linearly past the grid's
    edge. NaN spreads to the eight neighbours, so fill gaps first.
    """
    elevation = as_grid(elevation, "elevation")
    height, width = as_cell_size(cell_size)
    degrees = np.empty(elevation.shape, np.float32)

    def measure(rows: slice) -> None:
        block = elevation[max(rows.start - 1, 0) : rows.stop + 1].astype(np.float32)
        ends = int(rows.start == 0), int(rows.stop == len(elevation))
        block = np.pad(block, (ends, (1, 1)), "reflect", reflect_type="odd")
        across, down = block[:, 2:] - block[:, :-2], block[2:] - block[:-2]
        east = (across[:-2] + 2 * across[1:-1] + across[2:]) / (8 * width)
        south = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / (8 * height)
        degrees[rows] = np.arctan(np.sqrt(east * east + south * south)) * (180 / np.pi)

    map_threads(measure, strips(elevation.shape, 1 << 16))
    return degrees
