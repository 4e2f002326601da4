"""Nearest samples in driver space. Distances are float32, and ties go to the lower index.

Samples are kept in leaves, each with a box around it. A cell guesses its reach from the cell
before, gathers the samples within it from the leaves whose boxes it touches, and tries further out
if they are too few. The guess changes the time taken, never the result.
"""

from typing import NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array

LEAF = 32
# The first guess at a squared reach, as a multiple of what the cell before needed.
HEADROOM = 1.25
LEAST_REACH = 1e-12
# Scaled drivers stop here, so that squared distances stay finite.
FARTHEST = 1e15


class Leaves(NamedTuple):
    """Samples at (x[columns] - centre) * scale. Unused places and boxes hold NaN.

    `scale` is a power of two, and the rest of a driver's weight is applied after subtracting. So
    samples that lie a whole step above and below a cell tie exactly.
    """

    columns: Array
    """int32 (drivers,)."""
    centre: Array
    """float64 (drivers,)."""
    scale: Array
    """float64 (drivers,)."""
    stretch: Array
    """float32 (drivers,): the factor, from 1/2 to 1, on a difference between points."""
    points: Array
    """float32 (leaves, drivers, LEAF)."""
    tags: Array
    """float32 (leaves, LEAF): a sample's index + 1, negated if it did not change."""
    boxes: Array
    """float32 (groups, drivers, 2, LEAF): the lows and highs of leaves, LEAF to a group."""


class SimWeightPrimitives(Protocol):
    def memberships(self, X: Array, leaves: Leaves, count: int, leave_out: bool) -> Array:
        """float32 (cells,): sum(1 / (1 + exp(-1/d))) / count, over the neighbours that changed.

        `X` is float32 or float64 (cells, features). With `leave_out`, row i may not use sample i.
        There must be `count` samples to use. A result does not depend on the other cells.
        """
