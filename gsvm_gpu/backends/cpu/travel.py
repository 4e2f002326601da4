"""Least travel costs over a grid of friction."""

import heapq

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled, inlined

_TILE = 64


def travel_costs(
    sources: np.ndarray, friction: np.ndarray, height: float, width: float
) -> np.ndarray:
    half_steps = np.hypot.outer([height, 0, height], [width, 0, width]) / 2
    costs = np.where(sources, np.float32(0), np.float32(np.inf))
    _spread(sources.copy(), friction, half_steps, costs)
    return costs


@compiled
def _spread(
    waiting: np.ndarray, friction: np.ndarray, half_steps: np.ndarray, costs: np.ndarray
) -> None:
    """Dijkstra's search, a tile at a time, so that its heap and its cells stay in the cache.

    A cell that gets cheaper from another tile is marked `waiting`, and its own tile is searched
    again. The tile with the cheapest such cell goes first, which keeps that rare.
    """
    height, width = costs.shape
    least = np.zeros((-(-height // _TILE), -(-width // _TILE)))
    tiles = [(0.0, down, across) for down in range(len(least)) for across in range(least.shape[1])]
    keys, cells = np.empty(9 * _TILE**2), np.empty(9 * _TILE**2, np.int64)
    while tiles:
        cheapest, down, across = heapq.heappop(tiles)
        if cheapest != least[down, across]:
            continue
        least[down, across], queued = np.inf, 0
        for row in range(down * _TILE, min(down * _TILE + _TILE, height)):
            for column in range(across * _TILE, min(across * _TILE + _TILE, width)):
                if waiting[np.uintp(row), np.uintp(column)]:
                    waiting[row, column] = False
                    _lift(keys, cells, np.uintp(queued), costs[row, column], row << 32 | column)
                    queued += 1
        while queued:
            cost, row, column = keys[0], cells[0] >> 32, cells[0] & 0xFFFFFFFF
            queued -= 1
            _remove_least(keys, cells, queued)
            if np.float32(cost) > costs[row, column]:
                continue
            here = np.float64(friction[row, column])
            for y in range(max(row - 1, 0), min(row + 2, height)):
                for x in range(max(column - 1, 0), min(column + 2, width)):
                    near = np.uintp(y), np.uintp(x)
                    step = half_steps[np.uintp(y - row + 1), np.uintp(x - column + 1)]
                    further = cost + step * (here + friction[near])
                    if not np.float32(further) < costs[near]:
                        continue
                    costs[near], tile = further, (y // _TILE, x // _TILE)
                    if tile == (down, across):
                        _lift(keys, cells, np.uintp(queued), further, y << 32 | x)
                        queued += 1
                    else:
                        waiting[near] = True
                        if further < least[tile]:
                            least[tile] = further
                            heapq.heappush(tiles, (further, tile[0], tile[1]))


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
