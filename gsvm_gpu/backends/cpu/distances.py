"""Exact Euclidean distances to the nearest feature, in four bytes a cell.

The first pass finds each cell's nearest feature within its column. It works inside the result,
where a float32 holds a row number exactly. The second finds each cell's owner: the column whose
feature is nearest. Along a row, owners never move west. So the owners of every 16th cell are found
by bisection, and the cells between two of those try only the columns between their owners.
"""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES, Vector
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.filters import NO_ROW, Beyond


def distances(features: np.ndarray, aspect: float, unit: float, beyond: Beyond) -> np.ndarray:
    grid = _nearest_rows(features, beyond)
    for_spans(_measure_rows, len(grid), grid, aspect, unit)
    return grid


def fill_gaps(values: np.ndarray, valid: np.ndarray, aspect: float, beyond: Beyond) -> None:
    for_spans(_fill_rows, len(values), _nearest_rows(valid, beyond), aspect, values, beyond.values)


def _nearest_rows(features: np.ndarray, beyond: Beyond) -> np.ndarray:
    nearest = np.empty(features.shape, np.float32)
    ends = np.where(abs(beyond.rows) == NO_ROW, [[-np.inf], [np.inf]], beyond.rows).astype("f4")
    if nearest.size:
        for_spans(_sweep_columns, features.shape[1], features, ends, nearest, grain=1024)
    return nearest


@compiled
def _sweep_columns(
    start: int, stop: int, features: np.ndarray, ends: np.ndarray, nearest: np.ndarray
) -> None:
    carried = ends[0, start:stop]
    for row in range(len(features)):
        here, found, out = np.float32(row), features[row, start:stop], nearest[row, start:stop]
        for column in range(len(carried)):
            above = carried[column]
            above = here if found[column] else above
            carried[column] = out[column] = above
    carried = ends[1, start:stop]
    for row in range(len(features) - 1, -1, -1):
        here, out = np.float32(row), nearest[row, start:stop]
        for column in range(len(carried)):
            above, below = out[column], carried[column]
            carried[column] = out[column] = below if abs(below - here) < here - above else above


@compiled
def _measure_rows(start: int, stop: int, grid: np.ndarray, aspect: float, unit: float) -> None:
    width = grid.shape[1]
    columns, rises, owners = _work_arrays(width)
    squares = np.empty(len(columns))
    for row in range(start, stop):
        line = grid[row]
        _bisect(line, row, aspect, columns, rises, owners)
        for left in range(0, width, LANES):
            simd.store(squares, left, _search_cells(left, columns, rises, owners)[0])
        for column in range(width):
            line[column] = unit * np.sqrt(squares[column])


@compiled
def _fill_rows(
    start: int, stop: int, grid: np.ndarray, aspect: float, values: np.ndarray, beyond: np.ndarray
) -> None:
    width = grid.shape[1]
    columns, rises, owners = _work_arrays(width)
    sources = np.empty(LANES)
    for row in range(start, stop):
        line = grid[row]
        _bisect(line, row, aspect, columns, rises, owners)
        for left in range(0, width, LANES):
            if simd.bits(simd.load(rises, left) > 0):
                simd.store(sources, 0, _search_cells(left, columns, rises, owners)[1])
                for lane in range(min(LANES, width - left)):
                    source = np.uintp(np.int64(sources[lane]))
                    down = np.int64(line[source])
                    if 0 <= down < len(values):
                        value = values[np.uintp(down), source]
                    else:
                        value = beyond[np.uintp(down > 0), source]
                    values[np.uintp(row), np.uintp(left + lane)] = value


@compiled
def _work_arrays(width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column numbers, squared distances to each column's feature, and every 16th cell's owner."""
    columns = np.arange(width + 2.0 * LANES)
    return columns, np.full(len(columns), np.inf), np.empty((width - 1) // LANES + 2, np.int64)


@inlined
def _search_cells(
    left: int, columns: np.ndarray, rises: np.ndarray, owners: np.ndarray
) -> tuple[Vector, Vector]:
    """The squared distances and the owners of 16 cells."""
    here = owner = simd.load(columns, left)
    least = simd.filled(rises, np.inf)
    for column in range(owners[left // LANES], owners[left // LANES + 1] + 1):
        run = here - simd.item(columns, column)
        square = simd.fma(run, run, simd.item(rises, column))  # run^2 is exact, fused or not.
        owner = simd.where(square < least, simd.item(columns, column), owner)
        least = simd.minimum(square, least)
    return least, owner


@inlined
def _bisect(
    nearest: np.ndarray,
    row: int,
    aspect: float,
    columns: np.ndarray,
    rises: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Fill in a row's `rises` and `owners`. The last owner is of a cell past the row's end."""
    width, count, stride = len(nearest), len(owners), 1
    for column in range(width):
        rise = (nearest[column] - np.float64(row)) * aspect
        rises[column] = rise * rise
    while 2 * stride <= count:
        stride *= 2
    while stride:
        for index in range(stride - 1, count, 2 * stride):
            west = owners[np.uintp(index - stride)] if index >= stride else 0
            east = owners[np.uintp(index + stride)] if index + stride < count else width - 1
            owners[np.uintp(index)] = _owner(index * LANES, west, east, columns, rises)
        stride //= 2


@inlined
def _owner(cell: int, west: int, east: int, columns: np.ndarray, rises: np.ndarray) -> int:
    """The owner of a cell, which is known to lie from `west` to `east`."""
    if west == east:
        return west
    if simd.item(rises, cell) == 0:
        return cell
    least, owner = simd.filled(rises, np.inf), simd.load(columns, west)
    for start in range(west, east + 1, LANES):  # Lanes past `east` cannot win.
        tried = simd.load(columns, start)
        run = tried - simd.item(columns, cell)
        square = simd.fma(run, run, simd.load(rises, start))
        owner = simd.where(square < least, tried, owner)
        least = simd.minimum(square, least)
    return int(simd.smallest(simd.where(least == simd.smallest(least), owner, east)))
