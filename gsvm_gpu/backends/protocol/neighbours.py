"""Nearest neighbours in map space. Ties go to the lower index."""

from typing import NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array

# Bounds on distances are widened by this factor, so that rounding cannot lose a neighbour.
SLACK = 1 + 2e-6
MAX_HALVINGS = 14
# Scaled places are held to this, and squared distances start here, so that weights stay finite.
FARTHEST_PLACE = 1e9
LEAST_SQUARED = 1e-30
# Columns of `LocalModels.table`.
EAST, NORTH, EAST_REST, NORTH_REST, OFFSET, SLOPES = range(6)


class LocalModels(NamedTuple):
    """Linear models at sites. Each gives 1 / (1 + 2^z), with z = offset + slopes . (x - centre).

    The nearest sites are chosen in float64. For their weights, a place is measured as
    (place - origin) scale, in two float32 parts: the rounded value and the rest. Differences
    therefore keep seven digits, however close two places are.
    """

    sites: Array
    """float64 (sites, 2)."""
    table: Array
    """float32 (sites, SLOPES + features, rounded up to a multiple of 4)."""
    centre: Array
    """float64 (features,)."""
    origin: Array
    """float64 (2,)."""
    scale: float
    """A power of two that brings every site within 1 of the origin, along each axis."""
    nearest: int
    """How many models are averaged for a cell."""


class NeighbourPrimitives(Protocol):
    def nearest_others(self, sites: Array, count: int) -> tuple[Array, Array]:
        """int32 indices and float64 squared distances, both (sites, count), nearest first.

        `sites` is float64 (sites, 2), and 0 < count < sites. A site is not its own neighbour.
        """

    def average_models(self, X: Array, places: Array, models: LocalModels) -> Array:
        """float32 (cells,): the mean probability of the nearest models, weighted by 1/d^2.

        Models at d = 0 stand alone. `X` is float32 or float64 (cells, features), and `places` is
        float64 (cells, 2). A cell's result does not depend on which other cells are asked for.
        """
