"""Batches of runs and lists of new cells, in memory or by tile, and the counts made of them.

`within(rows)` gives one tile's part, with flat indices counted from its first cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.stored import shelved
from gsvm_gpu.grids.tiles import Tiled, is_tiled, over_tiles, tile_at


class Development(NamedTuple):
    """Flat indices of the cells that develop, rising, and the step, from 0, in which each does."""

    cells: Array
    steps: Array

    def within(self, rows: slice) -> "Development":
        """On a grid of one tile, all of it."""
        return self


@dataclass(frozen=True, eq=False)
class _OnShelf:
    shelf: Shelf
    like: Tiled
    per_cell: int = field(default=1, kw_only=True)
    """The most items of one cell. With all classes, they are its options."""

    def _arrays(self, rows: slice, count: int) -> list[Array]:
        found = self.shelf.get(tile_at(self.like, rows.start), count)
        return [self.like.backend.asarray(each) for each in found]


class TiledDevelopment(_OnShelf):
    """A `Development` for each tile of `like`."""

    def within(self, rows: slice) -> Development:
        return Development(*self._arrays(rows, 2))


@dataclass(frozen=True, eq=False)
class TiledGrowth(_OnShelf):
    """A `Growth` for each tile of `like`. `ends` counts the cells of them all."""

    ends: Array

    def within(self, rows: slice) -> Growth:
        cells, ends = self._arrays(rows, 2)
        return Growth(cells, self.like.backend.asarray(ends[:, : self.ends.shape[1]]))


type AnyDevelopment = Development | TiledDevelopment
type AnyGrowth = Growth | TiledGrowth


def listed_by_tile(work: Callable[[slice], Development], like: Array) -> AnyDevelopment:
    """The cells that `work` lists in each tile of a grid."""
    if not is_tiled(like):
        return work(slice(0, len(like)))
    return TiledDevelopment(shelved(work, like), like)


def summed_by_tile[Total](work: Callable[..., Total], *lists: AnyDevelopment | AnyGrowth) -> Total:
    """The sum over the tiles of `work(rows, each list's part)`, which is on the host."""
    if not isinstance(lists[0], _OnShelf):
        return work(slice(None), *lists)
    parts = [each.within for each in lists]  # type: ignore[union-attr]
    found = over_tiles(lambda rows: work(rows, *(part(rows) for part in parts)), lists[0].like)
    return reduce(add, found)


def count_new(new: AnyDevelopment) -> int:
    return summed_by_tile(lambda _, part: len(part.cells), new)


def first_steps(growth: AnyGrowth, steps: int) -> AnyGrowth:
    ends = growth.ends[:, :steps].copy()
    if isinstance(growth, TiledGrowth):
        return replace(growth, ends=ends)
    return Growth(growth.cells, ends)


def single_run(growth: AnyGrowth, run: int) -> AnyDevelopment:
    """One run of a batch."""
    if isinstance(growth, TiledGrowth):
        return listed_by_tile(lambda rows: single_run(growth.within(rows), run), growth.like)  # type: ignore[arg-type,return-value]
    xp, ends = backend_of(growth.cells).xp, growth.ends[run]
    cells = growth.cells[run, : int(ends[-1]) if len(ends) else 0]
    order = xp.argsort(cells, kind="stable")
    return Development(cells[order], xp.searchsorted(ends, order, side="right").astype(np.int16))


def count_by_label(
    growth: AnyGrowth, labels: Array, label_count: int, runs: slice = slice(None)
) -> Array:
    """As the primitive of that name, for some `runs`. In memory, `labels` may be flat."""
    backend = backend_of(growth.ends)

    def count(rows: slice, part: Growth) -> Array:
        some = Growth(*(each[runs] for each in part))
        counts = backend.moore.count_by_label(some, labels[rows].reshape(-1), label_count)
        return counts if rows == slice(None) else to_host(counts)

    return backend.asarray(summed_by_tile(count, growth))


class Sums:
    """For each cell, how many runs develop it and the sum of their steps."""

    def __init__(self, backend: Backend, size: int) -> None:
        self._backend, self._size = backend, size
        self._sums: Array | _OnShelf | None = None

    def add(self, growth: AnyGrowth) -> None:
        if isinstance(growth, TiledGrowth):
            shelf = _added_by_tile(self._sums, growth)
            self._sums = _OnShelf(shelf, growth.like, per_cell=growth.per_cell)
        else:
            self._sums = self.within(slice(None))
            self._backend.moore.tally(growth, self._sums[0], self._sums[1])

    @property
    def like(self) -> Tiled | None:
        return self._sums.like if isinstance(self._sums, _OnShelf) else None

    def within(self, rows: slice) -> Array:
        """uint32 (2, cells)."""
        if isinstance(self._sums, _OnShelf):
            return _dense(self._sums, self._sums, rows)
        if self._sums is None:
            return self._backend.xp.zeros((2, self._size), np.uint32)
        return self._sums

    def listed(self, rows: slice) -> Sequence[Array]:
        """The cells that some run develops, rising, and their two sums. All are uint32."""
        if isinstance(self._sums, _OnShelf):
            return [each.astype(np.uint32, copy=False) for each in self._sums._arrays(rows, 3)]
        return _listed(self.within(rows))


def _listed(sums: Array) -> list[Array]:
    cells = backend_of(sums).xp.flatnonzero(sums[0] != 0)
    return [cells.astype(np.uint32), sums[0][cells], sums[1][cells]]


def _dense(known: _OnShelf | None, of: _OnShelf, rows: slice) -> Array:
    size = (rows.stop - rows.start) * of.like.shape[1] * of.per_cell
    sums = of.like.backend.xp.zeros((2, size), np.uint32)
    if known:
        cells, counts, step_sum = known._arrays(rows, 3)
        sums[0][cells], sums[1][cells] = counts, step_sum
    return sums


def _added_by_tile(known: _OnShelf | None, growth: TiledGrowth) -> Shelf:
    like = growth.like

    def add_tile(rows: slice) -> Sequence[Array]:
        part = growth.within(rows)
        if not part.ends.any():
            return known._arrays(rows, 3) if known else [np.empty(0, np.uint32)] * 3
        sums = _dense(known, growth, rows)
        like.backend.moore.tally(part, sums[0], sums[1])
        cells, *counts = _listed(sums)
        return [cells, *(each.astype(np.min_scalar_type(int(each.max()))) for each in counts)]

    return shelved(add_tile, like)
