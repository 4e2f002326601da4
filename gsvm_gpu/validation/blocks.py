"""Square blocks that tile a grid from its first cell, numbered row by row."""

import math

from gsvm_gpu.backends import Array
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells

MAX_BLOCKS = 1 << 14
_USUAL_BLOCKS = 200


def block_side_for(inside: Array, requested: int | None = None) -> int:
    """The `requested` side, or one at which the counted cells would fill about 200 blocks."""
    least = max(1, math.isqrt(inside.size // MAX_BLOCKS))
    while block_count(inside.shape, least) > MAX_BLOCKS:
        least += 1
    if requested is None:
        return max(math.isqrt(count_cells(inside) // _USUAL_BLOCKS), 2 * least)
    if requested < least:
        raise InputError(
            f"block_side is {requested}; expected {least} or more, which gives at most "
            f"{MAX_BLOCKS} blocks on this grid."
        )
    return requested


def block_count(shape: tuple[int, ...], side: int) -> int:
    return math.prod(-(-length // side) for length in shape)
