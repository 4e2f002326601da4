"""Land maps of all classes, and how suitable their cells are for each transition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.grids.tiles import cellwise, is_tiled

MAX_LAND_CLASSES = 128
NO_CLASS = 255


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A land map whose classes are numbered from 0, in the order in which they first occur.

    That order depends on no code or name, so neither does anything that is worked out from these
    numbers. All the maps of a study share one numbering.
    """

    year: int
    index: Array
    """uint8 grid: each cell's place in `codes`, or NO_CLASS where the map has no data."""
    codes: tuple[int, ...]


def without(index: Array, cells: Array | None) -> Array:
    """A grid of class numbers, with NO_CLASS on any `cells`."""
    return index if cells is None else cellwise(_blanked, index, cells)


def _blanked(index: Array, cells: Array) -> Array:
    return index | cells.view(np.uint8) * np.uint8(NO_CLASS)


@dataclass(frozen=True, eq=False)
class Steering:
    """An exclusion or an incentive that acts on some transitions."""

    applies: np.ndarray
    """bool [from, to], on the host."""
    grid: Array
    """bool, true where they are forbidden; or else a float32 factor on their odds."""


@dataclass(frozen=True, eq=False)
class Surfaces:
    """The suitability for each transition, held only for the cells of the class that it leaves."""

    pairs: np.ndarray
    """int64 (transitions, 2), on the host: the numbers of the classes from and to."""
    cells: dict[int, Array]
    """By source class: the flat uint32 indices, rising, of its cells that may change."""
    scores: list[Array]
    """By transition: float32 log-odds for its source's `cells`, or -inf where it is forbidden."""

    def within(self, rows: slice) -> "Surfaces":
        """On a grid of one tile, all of them."""
        return self


@dataclass(frozen=True, eq=False)
class TiledSurfaces:
    pairs: np.ndarray
    within: Callable[[slice], Surfaces]
    """Works out those of a tile. Flat indices count from its first cell."""


type AnySurfaces = Surfaces | TiledSurfaces


def surfaces_by_tile(
    work: Callable[[slice], Surfaces], pairs: np.ndarray, like: Array
) -> AnySurfaces:
    """The surfaces that `work` gives for each tile of a grid."""
    return TiledSurfaces(pairs, work) if is_tiled(like) else work(slice(0, len(like)))
