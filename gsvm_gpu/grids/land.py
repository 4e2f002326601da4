"""The land at one date, and what changed between two."""

from dataclasses import dataclass

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.grids.tiles import is_tiled, over_tiles

WRONG_CLASS = "Cities seldom shrink: check land.urban, and the years of the maps."


@dataclass(frozen=True, eq=False)
class LandState:
    """One land map, on one device. Its grids are shared, so never change them."""

    year: int
    source: str
    """Where the map came from, for messages."""
    classes: Layer
    valid: Array
    """True where the map has data."""
    urban: Array
    """True where it has data and an urban class."""

    @property
    def developable(self) -> Array:
        return self.valid & ~self.urban


@dataclass(frozen=True, eq=False)
class Change:
    """What happened between two maps, as bool grids. Each is false where either lacks data."""

    developable: Array
    gained: Array
    lost: Array | None = None


@dataclass(frozen=True, eq=False)
class Areas:
    """`index` is n where a cell lies in the area called `names[n - 1]`, and 0 in none."""

    index: Array
    names: tuple[str, ...]


def change_between(before: LandState, after: LandState) -> Change:
    developable = before.developable & after.valid
    return Change(developable, developable & after.urban, before.urban & after.developable)


def count_cells(mask: Array) -> int:
    """The number of true cells, on any device."""
    if is_tiled(mask):
        return sum(over_tiles(lambda rows: count_cells(mask[rows]), mask))
    return int(backend_of(mask).xp.count_nonzero(mask))
