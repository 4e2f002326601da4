"""Inverse-distance weighting of each cell's nearest points."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.protocol.filters import POINT_TILE, Shortlists


@compiled
def weigh_points(
    points: np.ndarray,
    values: np.ndarray,
    shortlists: Shortlists,
    aspect: float,
    count: int,
    power: float,
    top: int,
    out: np.ndarray,
) -> None:
    (starts, near), (height, width) = shortlists, out.shape
    squares = np.empty(len(near))
    for tile in range(len(starts) - 1):
        order = near[starts[tile] : starts[tile + 1]]
        down, across = divmod(tile, -(-width // POINT_TILE))
        for row in range(down * POINT_TILE, min((down + 1) * POINT_TILE, height)):
            for column in range(across * POINT_TILE, min((across + 1) * POINT_TILE, width)):
                for rank in range(len(order)):  # The last cell's order is nearly this one's.
                    point = order[rank]
                    y, x = points[np.uintp(point), 0], points[np.uintp(point), 1]
                    square = (y - (top + row) * aspect) ** 2 + (x - column) ** 2
                    slot = np.uintp(rank)
                    while slot:
                        before = slot - np.uintp(1)
                        if squares[before] < square or (
                            squares[before] == square and order[before] < point
                        ):
                            break
                        squares[slot], order[slot] = squares[before], order[before]
                        slot = before
                    squares[slot], order[slot] = square, point
                total = weights = 0.0
                for rank in range(count):
                    weight = squares[0] / squares[rank] if squares[rank] else 1.0
                    if power != 2:
                        weight **= power / 2
                    total += weight * values[np.uintp(order[rank])]
                    weights += weight
                out[row, column] = total / weights
