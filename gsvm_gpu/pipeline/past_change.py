"""How the land changed between its dated maps. The counting is done on their device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.tiles import over_strips
from gsvm_gpu.validation.agreement import Table, tabulate
from gsvm_gpu.validation.change import transition_matrix

_SQUARE_METRES_A_HECTARE = 1e4


@dataclass(frozen=True)
class Amounts:
    """Land by [from, to]."""

    cells: np.ndarray
    hectares: np.ndarray


@dataclass(frozen=True)
class IntervalChange:
    """What happened between two maps, on the cells with data on both. `codes` rise."""

    years: tuple[int, int]
    codes: tuple[int, ...]
    matrix: Amounts
    followed: Amounts | None = None
    """The changes that have data on the next map, if there is one."""
    reversed: Amounts | None = None
    """Those of them that are back in their first class there."""


def matrix_between(before: LandState, after: LandState) -> Table:
    """The cells that go from each class to each, among those with data at both dates."""
    first, second = (each.classes.read(slice(None)) for each in (before, after))
    return transition_matrix(before=first, after=second, where=before.valid & after.valid)


def interval_change(states: Sequence[LandState], area: float | Array) -> IntervalChange:
    """The change between the first two `states`, and how much of it a third one reverses.

    `area` is in square metres: one number for every cell, or a grid.
    """
    before, after, *later = states
    grids = {each.source + f" ({each.year})": each.classes.read(slice(None)) for each in states[:2]}
    valid = before.valid & after.valid
    whole = tabulate(grids, valid)
    if not whole.codes.size:
        raise InputError(
            f"{before.source} and {after.source} have no cell with data in common. Check their "
            "extents and nodata values."
        )

    def amounts(cells: Table, maps: dict[str, Array], where: Array, sizes: Array) -> np.ndarray:
        """Cells, and then square metres."""
        places = np.ix_(*[np.searchsorted(whole.codes, cells.codes)] * 2)
        found = np.zeros((2, *whole.counts.shape))
        found[0][places] = cells.counts
        found[1][places] = (
            cells.counts * area if is_uniform else tabulate(maps, where, sizes).counts
        )
        return found

    is_uniform, codes = isinstance(area, float), tuple(whole.codes.tolist())
    matrix = _in_hectares(amounts(whole, grids, valid, area))
    found = IntervalChange((before.year, after.year), codes, matrix)
    if not later:
        return found
    third, known = later[0].classes.read(slice(None)), valid & later[0].valid

    def follow(rows: slice) -> np.ndarray:
        first, second = (grid[rows] for grid in grids.values())
        changed = backend_of(first).xp.flatnonzero((first != second) & known[rows])
        maps = {name: part.take(changed) for name, part in zip(grids, (first, second), strict=True)}
        sizes = area if isinstance(area, float) else area[rows].take(changed)
        is_back = third[rows].take(changed) == first.take(changed)
        return np.array([amounts(tabulate(maps, w), maps, w, sizes) for w in (None, is_back)])

    followed, back = map(_in_hectares, reduce(add, over_strips(follow, valid, 1 << 21)))
    return replace(found, followed=followed, reversed=back)


def _in_hectares(cells_and_metres: np.ndarray) -> Amounts:
    cells, metres = cells_and_metres
    return Amounts(cells.astype(np.int64), metres / _SQUARE_METRES_A_HECTARE)
