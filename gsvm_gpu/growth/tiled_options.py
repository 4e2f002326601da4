"""The options of a tiled region. Each tile's are laid out as those of a small region, on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.protocol.competition import (
    FIRST_QUOTA,
    PLACE,
    START,
    STOP,
    TILE,
    TRANSITION,
    Bidder,
)
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.stored import shelved
from gsvm_gpu.grids.tiles import Tiled, over_tiles, tile_at, tiles_of, with_halo
from gsvm_gpu.grids.transitions import AnySurfaces
from gsvm_gpu.growth.competition import ClassAutomaton
from gsvm_gpu.growth.moore import RADIUS, MooreRule
from gsvm_gpu.growth.options import Options, tiles_across
from gsvm_gpu.growth.prices import Groups

_ON_HOST = "_groups", "_edges", "_first_option", "_target_plane"
_SHELVED = *_ON_HOST, "_cells", "_windows", "_planes"
"""The arrays of `Options` that a tile keeps, after its levels."""


def _rows_seen(rows: slice, height: int) -> slice:
    """A tile's rows and their neighbours', from the top of a row of the bit planes."""
    wider, _ = with_halo(rows, RADIUS, height)
    return slice(wider.start // TILE * TILE, wider.stop)


def _lay_out(
    start: Tiled, surfaces: Sequence[AnySurfaces], zones: Tiled | None, rows: slice
) -> list[Array]:
    seen, zone = _rows_seen(rows, len(start)), None if zones is None else zones[rows]
    own, levels = slice(rows.start - seen.start, rows.stop - seen.start), []
    for each in surfaces:
        options = Options(
            start[seen], [each.within(rows)], zones=zone, device=start.backend.name, rows=own
        )
        levels.append(to_host(options._levels))
    return [np.concatenate(levels), *(getattr(options, name) for name in _SHELVED)]


@dataclass(frozen=True, eq=False)
class Parts:
    """All the tiles. A window is counted from the first row that its tile sees."""

    start: Tiled
    zones: Tiled | None
    pairs: NDArray[np.int64]
    tiles: list[slice]
    layouts: Shelf
    levels: Shelf
    """Those of the `layouts`, unless they have been replaced."""
    groups: Groups

    @classmethod
    def of(
        cls, start: Tiled, surfaces: Sequence[AnySurfaces], zones: Tiled | None, zone_count: int
    ) -> "Parts":
        shelf, pairs = shelved(partial(_lay_out, start, surfaces, zones), start), surfaces[0].pairs
        cells = np.zeros(zone_count * len(pairs), np.int64)
        for own in over_tiles(lambda rows: shelf.get(tile_at(start, rows.start), 2, 1)[0], start):
            cells[own[:, FIRST_QUOTA]] += own[:, STOP] - own[:, START]
        first, stop = (pairs[:, 0].searchsorted(pairs[:, 0], side) for side in ("left", "right"))
        firsts = (np.arange(zone_count)[:, None] * len(pairs) + first).ravel()
        groups = Groups(firsts, np.tile(stop - first, zone_count), cells[firsts])
        return cls(start, zones, pairs, tiles_of(start), shelf, shelf, groups)

    def at(self, rows: slice) -> "Part":
        return Part(self, tile_at(self.start, rows.start))

    def neighbours(self, tile: int) -> list[int]:
        wider, _ = with_halo(self.tiles[tile], RADIUS, len(self.start))
        first, last = (tile_at(self.start, row) for row in (wider.start, wider.stop - 1))
        return [other for other in range(first, last + 1) if other != tile]

    def _windows_above(self, row: int) -> int:
        return row // TILE * tiles_across(self.start.shape[1]) * TILE**2

    def window_offset(self, tile: int) -> int:
        """What turns the tile's windows into those of the whole region."""
        return self._windows_above(_rows_seen(self.tiles[tile], len(self.start)).start)

    def _windows_between(self, tile: int, reach: int) -> tuple[int, int]:
        """The first window and the end of those rows of bit planes that lie inside these limits."""
        rows = self.tiles[tile]
        top, bottom = rows.start - reach + TILE - 1, rows.stop + reach
        first, stop = (self._windows_above(max(row, 0) + TILE) for row in (top, bottom))
        return first - self.window_offset(tile), stop - self.window_offset(tile)

    def windows_seen(self, tile: int) -> tuple[int, int]:
        """The range of windows whose changes matter to a tile."""
        return self._windows_between(tile, RADIUS + TILE - 1)

    def windows_unseen(self, tile: int) -> tuple[int, int]:
        """The range of a tile's windows whose changes matter to no other."""
        return self._windows_between(tile, -RADIUS)

    def shifted(self, keys: NDArray[np.uint32], tile: int) -> NDArray[np.uint32]:
        """A step's keys, such that a tile draws what its cells would in the whole region."""
        keys = keys.copy()
        keys.view(np.uint64)[:-1, 1] += np.uint64(self.window_offset(tile))
        keys[-1, 2] += self.tiles[tile].start
        return keys


@dataclass(frozen=True)
class _Stages:
    parts: Parts
    tile: int

    def __getitem__(self, stage: int) -> Array:
        levels = self.parts.levels.rows(self.tile, slice(stage, stage + 1))
        return self.parts.start.backend.asarray(levels[0])


class Part(ClassAutomaton):
    """One tile's automaton. Each of its arrays is read when it is first needed."""

    def __init__(self, parts: Parts, tile: int) -> None:
        self._all, self._tile, self._rows = parts, tile, parts.tiles[tile]
        self.backend = self._backend = parts.start.backend
        self.pairs, self._columns = parts.pairs, parts.start.shape[1]
        self._levels, self._first_cell = _Stages(parts, tile), self._rows.start * self._columns

    def __getattr__(self, name: str) -> Array:
        if name not in _SHELVED:
            raise AttributeError(name)
        at = 1 + _SHELVED.index(name)
        (found,) = self._all.layouts.get(self._tile, at + 1, at)
        setattr(self, name, found if name in _ON_HOST else self.backend.asarray(found))
        return getattr(self, name)

    @cached_property
    def _start(self) -> Array:
        return self._all.start[self._rows]

    @cached_property
    def _zone(self) -> Array | None:  # type: ignore[override]
        return None if self._all.zones is None else self._all.zones[self._rows].ravel()

    @property
    def groups(self) -> NDArray[np.int64]:
        return self._groups

    @property
    def places(self) -> int:
        return len(self._cells)

    def windows_at(self, places: NDArray[np.uint32]) -> NDArray[np.uint32]:
        return to_host(self._windows[self.backend.asarray(places)])

    def options(self, changes: NDArray[np.uint32]) -> Array:
        """Those of a table of CHANGE_FIELDS."""
        options = self._first_option[changes[:, TRANSITION]] + changes[:, PLACE]
        return self.backend.asarray(options, np.uint32)

    def bidder(self, stage: int, rule: MooreRule, planned: Array | None) -> Bidder:
        """The cells of any `planned` options can take no others."""
        levels = self._levels[stage][None]
        levels = levels if planned is None else self._set_aside(levels, planned)
        targets = np.unique(self.pairs[:, 1]).tolist()
        planes = [targets.index(each) if each in targets else -1 for each in self.pairs[:, 0]]
        world = self._world(levels, np.zeros(1, int), rule)
        return self.backend.competition.bidder(world, np.array(planes))
