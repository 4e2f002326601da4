"""Square blocks that tile a grid from its first cell, numbered row by row."""

import math

import numpy as np

from gsvm_gpu.errors import InputError

MAX_BLOCKS = 1 << 14
_USUAL_BLOCKS = 200


def block_side_for(inside: np.ndarray, asked: int | None = None) -> int:
    """The side asked for, or one at which the counted cells would fill about 200 blocks."""
    least = max(1, math.isqrt(inside.size // MAX_BLOCKS))
    while block_count(inside.shape, least) > MAX_BLOCKS:
        least += 1
    if asked is None:
        return max(math.isqrt(np.count_nonzero(inside) // _USUAL_BLOCKS), 2 * least)
    if asked < least:
        raise InputError(
            f"block_side is {asked}; expected {least} or more, which gives at most {MAX_BLOCKS} "
            f"blocks on this grid."
        )
    return asked


def block_count(shape: tuple[int, ...], side: int) -> int:
    return math.prod(-(-length // side) for length in shape)


def block_of(cells: np.ndarray, width: int, side: int) -> np.ndarray:
    rows, columns = np.divmod(cells, width)
    return rows // side * -(-width // side) + columns // side


def count_by_block(marked: np.ndarray, side: int) -> np.ndarray:
    corners = [range(0, length, side) for length in marked.shape]
    return np.array(
        [
            np.count_nonzero(marked[top : top + side, left : left + side])
            for top in corners[0]
            for left in corners[1]
        ],
        np.int64,
    )
