"""Exact Euclidean distances to the nearest feature, in four bytes a cell.

The first pass finds each cell's nearest feature within its column. The second takes, along each
row, the lower envelope of one parabola a column (Felzenszwalb and Huttenlocher, 2012). Both work
inside the result, where a float32 holds a row number exactly.
"""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_mask


def distance_to(features: np.ndarray, cell_size: CellSize = 1.0) -> np.ndarray:
    """float32 distance from each cell's centre to that of the nearest true cell.

    `cell_size` is a number or (height, width), and sets the units. With no true cell, every
    distance is infinite.
    """
    height, width = as_cell_size(cell_size)
    distances = _nearest_rows(as_mask(features, "features"))
    for_spans(_measure_rows, len(distances), distances, height / width, width)
    return distances


def buffer(features: np.ndarray, radius: float, cell_size: CellSize = 1.0) -> np.ndarray:
    """True for cells no farther than `radius` from a true cell, centre to centre."""
    return distance_to(features, cell_size) <= np.float32(radius)


def fill_gaps(values: np.ndarray, valid: np.ndarray, cell_size: CellSize = 1.0) -> None:
    """Give each cell that is not `valid` the value of the nearest that is, in place.

    Ties go to the western cell, then to the northern.
    """
    height, width = as_cell_size(cell_size)
    valid = as_mask(valid, "valid", values.shape)
    if not valid.any():
        raise InputError("No cell is valid, so there is no value to fill the gaps with.")
    if not values.flags.c_contiguous:
        raise InputError("values is not C-contiguous, so it cannot be filled in place. Copy it.")
    if not valid.all():
        bits = values.view(f"u{values.itemsize}")  # One compiled loop serves all types of a size.
        for_spans(_fill_rows, len(values), _nearest_rows(valid), height / width, bits)


def _nearest_rows(features: np.ndarray) -> np.ndarray:
    nearest = np.empty(features.shape, np.float32)
    if nearest.size:
        for_spans(_sweep_columns, features.shape[1], features, nearest, grain=1024)
    return nearest


@compiled
def _sweep_columns(start: int, stop: int, features: np.ndarray, nearest: np.ndarray) -> None:
    carried = np.full(stop - start, -np.inf, np.float32)
    for row in range(len(features)):
        here, found, out = np.float32(row), features[row, start:stop], nearest[row, start:stop]
        for column in range(len(carried)):
            above = carried[column]
            above = here if found[column] else above
            carried[column] = out[column] = above
    for row in range(len(features) - 2, -1, -1):
        here, out = np.float32(row), nearest[row, start:stop]
        for column in range(len(carried)):
            above, below = out[column], carried[column]
            carried[column] = out[column] = below if abs(below - here) < here - above else above


@inlined
def _envelope(
    nearest: np.ndarray, row: int, aspect: float, sites: np.ndarray, heights: np.ndarray
) -> int:
    """Keep the columns that are nearest to some cell of the row, and return their count.

    The squared distance from x to a site is x^2 - 2 x site + height. Cross-multiplying in place of
    dividing keeps whole numbers exact.
    """
    count = 0
    last = len(nearest) - 1
    for column in range(last + 1):
        rise = (nearest[column] - np.float64(row)) * aspect
        if rise == -np.inf:
            continue
        if rise == 0 and 0 < column < last and nearest[column - 1] == row == nearest[column + 1]:
            continue  # Inside a run of features, a cell is nearest only to itself.
        site = np.float64(column)
        height = site * site + rise * rise
        while count > 1:
            near, far = np.uintp(count - 1), np.uintp(count - 2)
            gain = (height - heights[near]) * (sites[near] - sites[far])
            if gain > (heights[near] - heights[far]) * (site - sites[near]):
                break
            count -= 1
        sites[np.uintp(count)], heights[np.uintp(count)] = site, height
        count += 1
    return count


@inlined
def _assign(sites: np.ndarray, heights: np.ndarray, count: int, owners: np.ndarray) -> None:
    """Mark the first column of each site's stretch; a running maximum then gives every owner."""
    owners[:] = 0
    end = np.float64(len(owners) - 1)
    for index in range(1, count):
        border = (heights[index] - heights[index - 1]) / (2 * (sites[index] - sites[index - 1]))
        owners[np.uintp(min(max(np.floor(border) + 1, 0.0), end))] = index


@compiled
def _measure_rows(start: int, stop: int, grid: np.ndarray, aspect: float, unit: float) -> None:
    width = grid.shape[1]
    sites, heights, squares = np.empty(width), np.empty(width), np.empty(width)
    owners = np.empty(width + 1, np.uint32)
    for row in range(start, stop):
        line = grid[row]
        count = _envelope(line, row, aspect, sites, heights)
        if count == 0:
            line[:] = np.inf
            continue
        _assign(sites, heights, count, owners)
        owner = np.uint32(0)
        for column in range(width):
            owner = max(owner, owners[column])
            squares[column] = heights[owner] + column * (column - 2 * sites[owner])
        for column in range(width):
            line[column] = 0.0 if line[column] == row else unit * np.sqrt(squares[column])


@compiled
def _fill_rows(start: int, stop: int, grid: np.ndarray, aspect: float, values: np.ndarray) -> None:
    width = grid.shape[1]
    sites, heights = np.empty(width), np.empty(width)
    owners = np.empty(width + 1, np.uint32)
    for row in range(start, stop):
        line = grid[row]
        _assign(sites, heights, _envelope(line, row, aspect, sites, heights), owners)
        owner = np.uint32(0)
        for column in range(width):
            owner = max(owner, owners[column])
            if line[column] != row:
                source = np.uintp(sites[owner])
                values[row, column] = values[np.uintp(line[source]), source]
