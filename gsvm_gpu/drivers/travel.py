"""Cost-weighted distance."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import prefetch
from gsvm_gpu.drivers.checks import CellSize, as_cell_size, as_grid, as_mask
from gsvm_gpu.errors import InputError


def cost_distance(
    sources: np.ndarray, friction: np.ndarray, cell_size: CellSize = 1.0
) -> np.ndarray:
    """The least cost of reaching a true cell of `sources`, as float32.

    A step to one of the eight neighbours costs its length times the mean `friction` of the two
    cells. Infinite or NaN friction is a barrier, and cells that cannot be reached are infinite.
    """
    sources = as_mask(sources, "sources")
    friction = np.ascontiguousarray(as_grid(friction, "friction", sources.shape), np.float32)
    if (friction < 0).any():
        raise InputError(f"friction falls to {np.nanmin(friction):g}; expected 0 or more.")
    height, width = as_cell_size(cell_size)
    half_steps = np.hypot.outer([height, 0, height], [width, 0, width]) / 2
    costs = np.where(sources, np.float32(0), np.float32(np.inf))
    keys, cells = np.empty(1024), np.empty(1024, np.int64)
    queued = scanned = 0
    while True:
        queued, scanned = _spread(
            sources, friction, half_steps, costs, keys, cells, queued, scanned
        )
        if not queued:
            return costs
        keys, cells = np.resize(keys, 2 * len(keys)), np.resize(cells, 2 * len(cells))


@compiled
def _spread(
    sources: np.ndarray,
    friction: np.ndarray,
    half_steps: np.ndarray,
    costs: np.ndarray,
    keys: np.ndarray,
    cells: np.ndarray,
    queued: int,
    scanned: int,
) -> tuple[int, int]:
    """Dijkstra's search, until it ends or the heap (`keys`, `cells`) is full."""
    height, width = costs.shape
    is_source = sources.ravel()
    while queued + 8 < len(keys):
        while scanned < len(is_source) and not is_source[scanned]:
            scanned += 1
        if scanned < len(is_source):  # Sources come first, and never enter the heap.
            cost, row, column = 0.0, scanned // width, scanned % width
            scanned += 1
        elif queued:
            cost, row, column = keys[0], cells[0] >> 32, cells[0] & 0xFFFFFFFF
            queued -= 1
            _remove_least(keys, cells, queued)
            for slot in range(min(queued, 3)):  # The front is scattered over the whole grid.
                coming = (cells[slot] >> 32) * width + (cells[slot] & 0xFFFFFFFF)
                for line in range(coming - width, coming + width + 1, width):
                    prefetch(costs, line)
                    prefetch(friction, line)
            if np.float32(cost) > costs[row, column]:
                continue
        else:
            break
        here = np.float64(friction[row, column])
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                near = np.uintp(y), np.uintp(x)
                step = half_steps[np.uintp(y - row + 1), np.uintp(x - column + 1)]
                further = cost + step * (here + friction[near])
                if np.float32(further) < costs[near]:
                    costs[near] = further
                    _lift(keys, cells, np.uintp(queued), further, y << 32 | x)
                    queued += 1
    return queued, scanned


@inlined
def _lift(keys: np.ndarray, cells: np.ndarray, hole: np.uintp, key: float, cell: int) -> None:
    one = np.uintp(1)
    while hole:
        parent = (hole - one) >> one
        if keys[parent] <= key:
            break
        keys[hole], cells[hole] = keys[parent], cells[parent]
        hole = parent
    keys[hole], cells[hole] = key, cell


@inlined
def _remove_least(keys: np.ndarray, cells: np.ndarray, left: int) -> None:
    """Sink the root's hole to a leaf, which needs no branch, and lift the last entry from there."""
    one, last = np.uintp(1), np.uintp(left)
    hole, child = np.uintp(0), one
    while child < last:
        child += np.uintp(keys[child + one] < keys[child])
        keys[hole], cells[hole] = keys[child], cells[child]
        hole, child = child, child + child + one
    if hole != last:
        _lift(keys, cells, hole, keys[last], cells[last])
