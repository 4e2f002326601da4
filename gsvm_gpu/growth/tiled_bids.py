"""The steps of competing transitions on a tiled region.

In each round, every tile writes its bids for some runs, and then each run reads those of all tiles
and settles what it can. Between rounds a run is only a list of changes for each tile, on disk.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import to_host
from gsvm_gpu.backends.protocol.competition import (
    CHANGE_FIELDS,
    CONTESTED,
    FIRST_QUOTA,
    PLACE,
    START,
    STEP,
    STOP,
    TRANSITION,
    WINDOW,
    Bidder,
)
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.growth.ensemble import SCRAMBLER
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.growth.prices import Search, Wholes
from gsvm_gpu.growth.tiled_options import Part, Parts

type Changes = NDArray[np.uint32]
"""(any, CHANGE_FIELDS), step after step."""

_NO_CHANGES = np.empty((0, len(CHANGE_FIELDS)), np.uint32)
_TILE_CELLS_PER_DOUBT = 8
_LOT, _SCORES = 2, slice(3, None)
"""A doubt is a row of its window, its place, a lot under _LOTS, and its scores."""
_LOT_BITS = 32
_LOTS = 2**_LOT_BITS


@dataclass(frozen=True, eq=False)
class Run:
    """A tile of `changes` has those that other tiles can see, and then all of its own."""

    keys: NDArray[np.uint32]
    changes: Shelf | None = None

    def within(self, tile: int) -> Changes:
        return self.changes.get(tile, 2, 1)[0] if self.changes else _NO_CHANGES

    def seen_from(self, parts: Parts, tile: int, step: int, spare_place: int) -> Changes:
        """The changes before a step, in a tile and next to it."""
        own = self.within(tile)
        found = [own[: own[:, STEP].searchsorted(step)]]
        (first, stop), offset = parts.windows_seen(tile), parts.window_offset(tile)
        for other in parts.neighbours(tile) if self.changes and step else ():
            (rim,) = self.changes.get(other, 1)  # type: ignore[union-attr]
            windows = rim[:, WINDOW] + np.int64(parts.window_offset(other) - offset)
            rim[:, WINDOW], rim[:, PLACE] = windows, spare_place
            found.append(rim[(windows >= first) & (windows < stop) & (rim[:, STEP] < step)])
        return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Contest:
    """Makes runs under one rule and demand."""

    parts: Parts
    rule: MooreRule
    quotas: Wholes
    """(steps, zones x transitions)."""
    stages: Sequence[int]
    plan: Run | None = None
    """Its cells are set aside for the transitions that it gives them."""

    def run(
        self, keys: NDArray[np.uint32], known: defaultdict[int, list[Wholes]] | None = None
    ) -> tuple[list[Run], list[int]]:
        """A run for each row of `keys`, and its number of changes. `known` learns their prices."""
        known = defaultdict(list) if known is None else known
        runs, owed = list(map(Run, keys)), np.zeros((len(keys), self.quotas.shape[1]), np.int64)
        for step, quota in enumerate(self.quotas):
            searches = [Search.begin(self.parts.groups, own + quota, known[step]) for own in owed]
            while numbers := [at for at, each in enumerate(searches) if each.is_open.any()]:
                found = self._round(step, [(runs[at], searches[at]) for at in numbers])
                for at, (run, search) in zip(numbers, found, strict=True):
                    runs[at], searches[at] = run, search
            owed = np.array([each.owed for each in searches])
            known[step] = [*known[step], *(each.prices for each in searches)][-32:]
        return runs, (self.quotas.sum() - owed.sum(axis=1)).tolist()

    def _round(self, step: int, runs: list[tuple[Run, Search]]) -> list[tuple[Run, Search]]:
        like = self.parts.start
        bids, later = (
            [Shelf.of((kind, self, step, each), like.tiling.scratch) for each in runs]
            for kind in ("bids", "changes")
        )
        bid = partial(self._bid, step, list(zip(runs, bids, strict=True)))
        list(like.tiling.run(bid, range(len(self.parts.tiles)), like.backend))
        items = list(zip(runs, bids, later, strict=True))
        found = like.tiling.run(lambda item: self._settle(step, *item), items, like.backend)
        return [
            (replace(run, changes=shelf) if has_changed else run, search)
            for (has_changed, search), ((run, _), _, shelf) in zip(found, items, strict=True)
        ]

    @property
    def _budget(self) -> int:
        return self.parts.start.tiling.cells // _TILE_CELLS_PER_DOUBT

    def _bid(self, step: int, runs: list[tuple[tuple[Run, Search], Shelf]], tile: int) -> None:
        part = Part(self.parts, tile)
        if part.size:
            planned = part.options(self.plan.within(tile)) if self.plan else None
            bidder = part.bidder(self.stages[step], self.rule, planned)
        for (run, search), shelf in runs:
            if not part.size:
                shelf.put(tile, [np.empty((0, 1), np.int64)] * 3)
                continue
            changes = run.seen_from(self.parts, tile, step, part.places)
            bidder.enter(self.parts.shifted(run.keys[step], tile), changes)
            shelf.put(tile, _bids(part, bidder, search, search.most_doubts(self._budget), tile))

    def _settle(
        self, step: int, state: tuple[Run, Search], bids: Shelf, later: Shelf
    ) -> tuple[bool, Search]:
        """Write the run's changes to `later`, if any group can be settled."""
        run, search = state[0], deepcopy(state[1])
        was_open, won = search.is_open.copy(), self._won(search, bids)
        search.rounds += 1
        is_settled, transitions = was_open & ~search.is_open, len(self.parts.pairs)
        for tile in range(len(self.parts.tiles)) if is_settled.any() else ():
            new = np.concatenate([_NO_CHANGES, *won[tile]])
            if len(sure := bids.get(tile, 3, 2)[0]):
                new = np.concatenate([new, sure.compress(is_settled[sure[:, TRANSITION]], axis=0)])
            new[:, TRANSITION] %= transitions
            new[:, STEP] = step
            changes = np.concatenate([run.within(tile), new])
            first, stop = self.parts.windows_unseen(tile)
            is_seen = (changes[:, WINDOW] < first) | (changes[:, WINDOW] >= stop)
            later.put(tile, [changes.compress(is_seen, axis=0), changes])
        return bool(is_settled.any()), search

    def _won(self, search: Search, bids: Shelf) -> defaultdict[int, list[Changes]]:
        """Settle each open group, or move its band. Gives, by tile, the doubts that change."""
        sure, pieces = np.zeros_like(search.owed), defaultdict[int, list](list)
        for tile in range(len(self.parts.tiles)):
            (summary,) = bids.get(tile, 2, 1)
            for quota, cells, *piece in summary.tolist():
                sure[quota] += cells
                if piece[0]:
                    pieces[quota].append((tile, *piece))
        won, most = defaultdict[int, list[Changes]](list), search.most_doubts(self._budget)
        for first in np.unique(search.groups.first[search.is_open]).tolist():
            doubts = sum(count for _, count, *_ in pieces[first])
            lots = min(_LOTS, _LOTS * int(most[first]) // max(doubts, 1))
            width = _SCORES.start + search.groups.transitions[first] + 1
            tables = [np.empty((0, width), np.int64)]
            for tile, _, start, stop in pieces[first]:
                table = bids.rows(tile, slice(start, stop))[:, :width]
                tables.append(table if lots == _LOTS else table[table[:, _LOT] < lots])
            holders = search.settle(first, np.concatenate(tables)[:, _SCORES], sure, lots / _LOTS)
            if holders is None:
                continue
            by_tile = np.split(holders, np.cumsum(list(map(len, tables))))[1:]
            for (tile, *_), table, nodes in zip(pieces[first], tables[1:], by_tile, strict=False):
                at = np.flatnonzero(nodes < search.groups.transitions[first])
                won[tile].append(_changes(table[at, 0], table[at, 1], nodes[at] + np.int64(first)))
        return won


def _changes(windows: NDArray, places: NDArray, quotas: Wholes) -> Changes:
    """Until they are settled, they have their quota in place of their transition."""
    table = np.zeros((len(places), len(CHANGE_FIELDS)), np.uint32)
    table[:, WINDOW], table[:, PLACE], table[:, TRANSITION] = windows, places, quotas
    return table


def _bids(part: Part, bidder: Bidder, search: Search, most: Wholes, tile: int) -> list[NDArray]:
    """A tile's doubts, a summary, and its sure changes.

    The summary has a row of: a quota, its sure cells, and for the group that it stands for, the
    number of doubts and where those that were kept start and stop.
    """
    groups, firsts = part.groups, part.groups[:, FIRST_QUOTA]
    places, nodes = map(to_host, bidder.survey(*search.bands()))
    at = np.flatnonzero(nodes != CONTESTED)
    sure, doubts = places[at], [places[nodes == CONTESTED]]
    quotas = np.repeat(firsts, np.diff(sure.searchsorted(groups[:, STOP]), prepend=0)) + nodes[at]
    strides = (search.strides * search.is_open)[firsts]
    for group, stride in zip(groups[strides > 0], strides[strides > 0].tolist(), strict=True):
        skipped = (tile * int(SCRAMBLER) % 2**64) * stride >> 64
        doubts.append(np.arange(group[START] + skipped, group[STOP], stride, dtype=np.uint32))
    places = np.sort(np.concatenate(doubts)) if strides.any() else doubts[0]
    counts = np.diff(places.searchsorted(groups[:, STOP]), prepend=0)
    lots = (places + np.uint64(tile << 32)) * SCRAMBLER >> np.uint64(64 - _LOT_BITS)
    is_kept = lots < np.repeat(_LOTS * (most[firsts] / np.maximum(counts, 1)), counts)
    places, lots = places[is_kept], lots[is_kept].astype(np.int64)
    summary = np.zeros((len(search.owed), 5), np.int64)
    summary[:, 0], summary[:, 1] = np.arange(len(summary)), np.bincount(quotas, None, len(summary))
    summary[firsts, 2:] = np.column_stack([counts, places.searchsorted(groups[:, [START, STOP]])])
    scores = to_host(bidder.scores(part.backend.asarray(places)))
    return [
        np.column_stack([part.windows_at(places), places, lots, scores]),
        summary[summary[:, 1:3].any(axis=1)],
        _changes(part.windows_at(sure), sure, quotas),
    ]
