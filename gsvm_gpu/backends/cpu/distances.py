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


def distances(features: np.ndarray, aspect: float, unit: float) -> np.ndarray:
    grid = _nearest_rows(features)
    for_spans(_measure_rows, len(grid), grid, aspect, unit)
    return grid


def fill_gaps(values: np.ndarray, valid: np.ndarray, aspect: float) -> None:
    for_spans(_fill_rows, len(values), _nearest_rows(valid), aspect, values)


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


@compiled
def _measure_rows(start: int, stop: int, grid: np.ndarray, aspect: float, unit: float) -> None:
    width = grid.shape[1]
    columns = np.arange(width + 2.0 * LANES)
    rises, squares = np.full(len(columns), np.inf), np.empty(len(columns))
    owners = np.empty(width // LANES + 2, np.int64)
    for row in range(start, stop):
        line = grid[row]
        _square_rises(line, row, aspect, rises)
        _bisect(columns, rises, width, owners)
        for left in range(0, width, LANES):
            here, least = simd.load(columns, left), simd.filled(rises, np.inf)
            for column in range(owners[left // LANES], owners[left // LANES + 1] + 1):
                least = simd.minimum(_squares_to(column, here, columns, rises), least)
            simd.store(squares, left, least)
        for column in range(width):
            line[column] = unit * np.sqrt(squares[column])


@compiled
def _fill_rows(start: int, stop: int, grid: np.ndarray, aspect: float, values: np.ndarray) -> None:
    width = grid.shape[1]
    columns = np.arange(width + 2.0 * LANES)
    rises, sources = np.full(len(columns), np.inf), np.empty(LANES)
    owners = np.empty(width // LANES + 2, np.int64)
    for row in range(start, stop):
        line = grid[row]
        _square_rises(line, row, aspect, rises)
        _bisect(columns, rises, width, owners)
        for left in range(0, width, LANES):
            if not simd.bits(simd.load(rises, left) > 0):
                continue
            here, least = simd.load(columns, left), simd.filled(rises, np.inf)
            owner = here
            for column in range(owners[left // LANES], owners[left // LANES + 1] + 1):
                square = _squares_to(column, here, columns, rises)
                owner = simd.where(square < least, simd.item(columns, column), owner)
                least = simd.minimum(square, least)
            simd.store(sources, 0, owner)
            for lane in range(min(LANES, width - left)):
                source = np.uintp(sources[lane])
                values[row, np.uintp(left + lane)] = values[np.uintp(line[source]), source]


@inlined
def _square_rises(nearest: np.ndarray, row: int, aspect: float, rises: np.ndarray) -> None:
    for column in range(len(nearest)):
        rise = (nearest[column] - np.float64(row)) * aspect
        rises[column] = rise * rise


@inlined
def _squares_to(column: int, here: Vector, columns: np.ndarray, rises: np.ndarray) -> Vector:
    run = here - simd.item(columns, column)
    return simd.fma(
        run, run, simd.item(rises, column)
    )  # run^2 is exact, so fusing changes nothing.


@inlined
def _bisect(columns: np.ndarray, rises: np.ndarray, width: int, owners: np.ndarray) -> None:
    """Find the owner of every 16th cell, up to the first that lies past the end of the row."""
    count, stride = (width - 1) // LANES + 2, 1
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
