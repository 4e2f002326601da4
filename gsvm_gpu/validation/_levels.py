"""Counting cells by the level of their score, which is all that a ROC curve needs.

Only the events are sorted. With D distinct scores among them, a cell's level is 2i + 1 if its score
is the i-th and 2i if it lies just below that. So there are 2D + 1 levels, and nothing is lost.

Past `EXACT_EVENTS`, the D scores may be those of a sample: each event is in it with the chance p
that gives `SAMPLED_EVENTS` of them. A pair of cells on an even level then counts as a tie, which is
wrong by a half at most. On average, fewer than 1 / p events lie between any cell and the next
sampled event on each side. So the AUC's mean absolute error is under 1 / `SAMPLED_EVENTS`.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.backends.protocol.measures import LevelTally
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.validation._maps import as_floats, ratio
from gsvm_gpu.validation._parts import added, as_rows, chunks, map_chunks, map_parts, shares
from gsvm_gpu.validation.blocks import block_count

BLOCK_BINS = 512
EXACT_EVENTS, SAMPLED_EVENTS = 1 << 20, 40_000
_SAMPLED_CELLS = 10_000  # Of any kind, for the scores at which events are rare.


class Tallies(NamedTuple):
    """One kind of cell, in several rankings."""

    counts: Sequence[Array]
    """For each ranking, by level."""
    by_block: Sequence[Array]
    """For each ranking, by [block, bin]."""
    squares: np.ndarray
    """For each pair, the summed squared differences in rank among the other kind of cell."""


class Levels:
    """The levels of several rankings of the cells `inside`. `of_events` counts the events by them.

    A cell's rank among some cells is twice the number that it beats, plus the number that it ties.
    """

    def __init__(
        self, scores: Sequence[Array], truth: Array, inside: Array, *, exact: bool
    ) -> None:
        self._scores = list(map(as_rows, scores))
        self._truth, self._inside = as_rows(truth), as_rows(inside)
        self._backend = backend = backend_of(inside)
        events = 0 if exact else sum(map_chunks(lambda a, b: count_cells(a & b), truth, inside))
        chance = SAMPLED_EVENTS / events if events > EXACT_EVENTS else None
        parts = map_parts(lambda rows: self._marks(rows, chance), shares(self._inside, 1), inside)

        def sort(marks: Sequence[Array]) -> tuple[Any, Array]:
            distinct, ties = backend.xp.unique(backend.xp.concatenate(marks), return_counts=True)
            counts = backend.xp.zeros(2 * distinct.size + 1, np.int64)
            counts[1::2] = ties
            return backend.measures.level_table(distinct), counts

        found = map_threads(sort, zip(*parts, strict=True), backend.streams)
        self._tables, self._sizes = [table for table, _ in found], [len(n) for _, n in found]
        self.of_events: Sequence[Array] = [counts for _, counts in found]
        if chance:
            self.of_events = self.count(events=True)

    def _marks(self, share: slice, chance: float | None) -> list[Array]:
        """For each ranking, the scores that set its levels: of all events, or of a sample."""
        xp, width = self._backend.xp, self._inside.shape[1]
        step = self._inside.size // _SAMPLED_CELLS | 1
        found = [[xp.empty(0, each.dtype)] for each in self._scores]
        for rows in chunks(self._inside, share):
            keep, first = self._inside[rows].reshape(-1), rows.start * width
            cells = xp.flatnonzero(keep & self._truth[rows].reshape(-1))
            if chance:
                draws = self._backend.measures.tie_draws(cells + first, 0)
                spaced = xp.arange(-first % step, len(keep), step)
                cells = xp.concatenate(
                    [cells[draws < np.uint64(chance * 2**64)], spaced[keep[spaced]]]
                )
            for marks, each in zip(found, self._scores if len(cells) else (), strict=False):
                marks.append(each[rows].reshape(-1)[cells])
        return [as_floats(xp.concatenate(marks)) for marks in found]

    def _levels_in(self, share: slice, events: bool) -> Iterator[tuple[Array, list[Array]]]:
        """For each strip: the flat indices of one kind of cell, and their levels by ranking."""
        backend = self._backend

        def find(job: tuple[Any, Array, Array]) -> Array:
            table, scores, cells = job
            if scores.dtype not in (np.float32, np.float64):
                scores, cells = as_floats(scores[cells]), backend.xp.arange(cells.size)
            return backend.measures.find_levels(table, scores, cells)

        for rows in chunks(self._inside, share):
            truth = self._truth[rows]
            cells = backend.xp.flatnonzero(self._inside[rows] & (truth if events else ~truth))
            if len(cells):
                both = zip(self._tables, self._scores, strict=True)
                jobs = [(table, each[rows].reshape(-1), cells) for table, each in both]
                levels = map_threads(find, jobs, backend.streams)
                cells += rows.start * self._inside.shape[1]
                yield cells, levels

    def count(self, *, events: bool) -> Sequence[Array]:
        """For each ranking, the events or the other cells by level."""

        def count_share(share: slice) -> list[Array]:
            counts = [self._backend.xp.zeros(size, np.int64) for size in self._sizes]
            for _, levels in self._levels_in(share, events):
                for pair in zip(counts, levels, strict=True):
                    self._backend.measures.add_counts(*pair)
            return counts

        return added(map_parts(count_share, shares(self._inside, sum(self._sizes)), self._inside))

    def tally(self, rivals: Sequence[Array], side: int, *, events: bool) -> Tallies:
        """`count`, and more. `rivals` counts the other kind. With side 0, the map is one block."""
        backend, inside, size = self._backend, self._inside, max(self._inside.size, 1)
        xp, measures, pairs = backend.xp, backend.measures, len(rivals) * (len(rivals) - 1) // 2
        layout = (inside.shape[1], side) if side else (size, size)
        blocks = block_count(inside.shape, side) if side else 1
        wide = np.int32 if size < 2**30 else np.int64
        lookups = [
            (_ranks(counts, wide), _bins(own))
            for counts, own in zip(rivals, self.of_events, strict=True)
        ]

        def tally_share(share: slice) -> list[Array]:
            squares = xp.zeros(pairs)
            tallies = [
                LevelTally(xp.zeros(len(bins), np.int64), ranks, bins, by_block, *layout)
                for ranks, bins in lookups
                for by_block in [xp.zeros((blocks, BLOCK_BINS), np.int64)]
            ]
            for cells, levels in self._levels_in(share, events):
                jobs = [(*pair, cells) for pair in zip(tallies, levels, strict=True)]
                ranks = map_threads(lambda job: measures.tally_levels(*job), jobs, backend.streams)
                for at, pair in enumerate(combinations(ranks, 2)):
                    squares[at] += measures.squared_distance(*pair)
            return [squares, *(t.counts for t in tallies), *(t.by_block for t in tallies)]

        parts = shares(inside, sum(self._sizes) + len(rivals) * blocks * BLOCK_BINS)
        squares, *tables = added(map_parts(tally_share, parts, inside))
        return Tallies(tables[: len(rivals)], tables[len(rivals) :], to_host(squares))


def _ranks(counts: Array, dtype: type = np.int64) -> Array:
    counts = counts.astype(dtype, copy=False)
    return 2 * counts.cumsum(dtype=dtype) - counts


def _bins(events: Array) -> Array:
    """Bins hold equal shares of the events, unless there are so few levels that each has one."""
    if len(events) <= BLOCK_BINS:
        return backend_of(events).xp.arange(len(events), dtype=np.uint16)
    ranks = _ranks(events)
    bins = (1 + ranks / int(ranks[-1]) * (BLOCK_BINS - 3)).astype(np.uint16)
    bins[0], bins[-1] = 0, BLOCK_BINS - 1
    return bins


def area_under(others: Array, events: Array) -> float | None:
    """The AUC, from the cells of each kind by level."""
    ranks = _ranks(others)
    # In two halves, since the sum can pass 64 bits.
    wins = (int((events * (ranks >> 16)).sum()) << 16) + int((events * (ranks & 0xFFFF)).sum())
    return ratio(wins, 2 * int(others.sum()) * int(events.sum()))
