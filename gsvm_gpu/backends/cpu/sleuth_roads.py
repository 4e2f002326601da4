"""Tables that turn SLEUTH's road search and road walk into look-ups. Both devices use them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.sleuth_bits import unsigned
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.sleuth import FULL_WEIGHT, NO_ROAD, RING_COLUMNS, RING_ROWS

_FAR = 2**15 - 1
_DOWN, _RIGHT, _UP, _LEFT = range(4)


def road_tables(layers: Sequence[NDArray[np.uint8]]) -> tuple[NDArray[np.int32], ...]:
    """`nearest_road`, `road_steps` and `road_cells` of World, from weights of 0 to 100."""
    if not any(layer.any() for layer in layers):
        return np.empty((0, 0, 2), np.int32), np.empty((0, 8), np.int32), np.empty(0, np.int32)
    rows, columns = layers[0].shape
    rings = (rows + columns) // 16
    reach = max(4 * rings * (rings + 1), rows, columns)
    nearest = np.empty((len(layers), rows * columns, 2), np.int32)
    gaps = np.empty((4, rows, columns), np.int16)
    steps, cells, first_node = [], [], 0
    for weights, table in zip(layers, nearest, strict=True):
        nodes, step, cell = _network(weights, first_node)
        _measure_gaps(weights, gaps)
        for_spans(_search, rows, gaps, nodes, reach, table)
        steps.append(step)
        cells.append(cell)
        first_node += len(cell)
    return nearest, np.concatenate(steps), np.concatenate(cells)


def _network(weights: NDArray[np.uint8], first_node: int) -> tuple[NDArray[np.int32], ...]:
    """Each road cell is two nodes: one to walk on from, and one in which the walk has ended."""
    row, column = np.divmod(np.flatnonzero(weights > 0), weights.shape[1])
    walking = first_node + np.arange(len(row), dtype=np.int32)
    ended = walking + len(row)
    nodes = np.full(np.add(weights.shape, 2), -1, np.int32)
    nodes[row + 1, column + 1] = np.where(weights[row, column] == FULL_WEIGHT, walking, ended)
    step = nodes[row[:, None] + 1 + RING_ROWS, column[:, None] + 1 + RING_COLUMNS]
    for _ in range(7):
        step = np.where(step < 0, np.roll(step, -1, axis=1), step)
    # A trip that finds a road with no neighbour ends there, with no growth.
    nodes[row + 1, column + 1] = np.where(step[:, 0] < 0, -1, walking)
    steps = np.concatenate([step, np.repeat(ended[:, None], 8, axis=1)])
    return nodes, steps, np.tile(row << 16 | column, 2).astype(np.int32)


@compiled
def _measure_gaps(weights: Any, gaps: Any) -> None:
    """How far each cell is from a road in each of the four directions, itself included."""
    rows, columns = weights.shape
    for row in range(rows):
        mirror = rows - 1 - row
        left = right = _FAR
        for column in range(columns):
            up = gaps[_UP, row - 1, column] + 1 if row else _FAR
            down = gaps[_DOWN, mirror + 1, column] + 1 if row else _FAR
            gaps[_UP, row, column] = 0 if weights[row, column] else min(up, _FAR)
            gaps[_DOWN, mirror, column] = 0 if weights[mirror, column] else min(down, _FAR)
        for column in range(columns):
            back = unsigned(columns - 1 - column)
            left = 0 if weights[row, column] else min(left + 1, _FAR)
            right = 0 if weights[row, back] else min(right + 1, _FAR)
            gaps[_LEFT, row, column], gaps[_RIGHT, row, back] = left, right


@inlined
def _first_in_ring(gaps: Any, row: int, column: int, ring: int) -> tuple[int, int, int]:
    """The first road's place along a ring of the spiral (or -1), and its row and column."""
    rows, columns = gaps.shape[1:]
    top, bottom, left, right = row - ring, row + ring, column - ring, column + ring
    if left >= 0:
        found = max(top, 0) + gaps[_DOWN, unsigned(max(top, 0)), unsigned(left)]
        if found <= min(bottom, rows - 1):
            return found - top, found, left
    if bottom < rows:
        found = max(left, 0) + gaps[_RIGHT, unsigned(bottom), unsigned(max(left, 0))]
        if found <= min(right, columns - 1):
            return 2 * ring + found - left, bottom, found
    if right < columns:
        found = min(bottom, rows - 1)
        found -= gaps[_UP, unsigned(found), unsigned(right)]
        if found >= max(top, 0):
            return 4 * ring + bottom - found, found, right
    if top >= 0:
        found = min(right, columns - 1)
        found -= gaps[_LEFT, unsigned(top), unsigned(found)]
        if found >= max(left, 0):
            return 6 * ring + right - found, top, found
    return -1, 0, 0


@compiled
def _search(start: int, stop: int, gaps: Any, nodes: Any, reach: int, table: Any) -> None:
    columns = gaps.shape[2]
    for row in range(start, stop):
        ring = 1
        for column in range(columns):
            # The road is at most one ring nearer than for the cell before, unless that is a road.
            ring = max(ring - 1, 1) if column and gaps[_LEFT, row, column - 1] else 1
            index, node = NO_ROAD, 0
            while 4 * ring * (ring - 1) < reach:
                place, road_row, road_column = _first_in_ring(gaps, row, column, ring)
                if place >= 0:
                    node = nodes[unsigned(road_row + 1), unsigned(road_column + 1)]
                    index = 4 * ring * (ring - 1) + place if node >= 0 else NO_ROAD
                    break
                ring += 1
            cell = unsigned(row * columns + column)
            table[cell, 0], table[cell, 1] = index, node
