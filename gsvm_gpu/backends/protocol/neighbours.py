"""Nearest neighbours in map space. Distances are float64, and ties go to the lower index."""

from typing import Protocol

from gsvm_gpu.backends import Array

# Bounds on distances are widened by this factor, so that rounding cannot lose a neighbour.
SLACK = 1 + 1e-9
MAX_HALVINGS = 14


class NeighbourPrimitives(Protocol):
    def nearest_others(self, sites: Array, count: int) -> tuple[Array, Array]:
        """int32 indices and squared distances, both (sites, count), nearest first.

        `sites` is float64 (sites, 2), and 0 < count < sites. A site is not its own neighbour.
        """

    def average_models(
        self, X: Array, places: Array, sites: Array, planes: Array, centre: Array, count: int
    ) -> Array:
        """float32 (cells,): the mean probability of the `count` nearest models, weighted by 1/d^2.

        The model at sites[s] gives 1 / (1 + 2^z), with z = planes[s] . (x - centre, 1). Models at
        d = 0 stand alone. `X` is float32 or float64 (cells, features), `planes` float32, and the
        rest float64. A cell's result does not depend on which other cells are asked for.
        """
