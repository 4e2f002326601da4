"""How well scores rank the cells where an event happened: AUC, ROC, TOC and DeLong's test.

Higher scores say "event". Tied cells enter together. Memory follows the number of events.

Only the events are sorted. With D distinct scores among them, a cell's level is 2i + 1 if its score
is the i-th and 2i if it lies just below that. The 2D + 1 levels keep all that a ROC curve needs.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.validation._maps import aligned, as_flags, as_floats, chunks, ratio
from gsvm_gpu.validation.blocks import block_count, block_side_for

BLOCK_BINS = 512
_CHUNK_CELLS = 1 << 18
_ROUNDING = 1e-14


@dataclass(frozen=True)
class RocCurve:
    """The corners of the curve, as counts of the cells taken from the highest score down.

    The ROC plots `hit_rate` against `false_alarm_rate`, and the TOC `hits` against `taken`.
    """

    hits: Array
    false_alarms: Array
    auc: float | None

    @property
    def taken(self) -> Array:
        return self.hits + self.false_alarms

    @property
    def hit_rate(self) -> Array | None:
        return self.hits / self.hits[-1] if self.hits[-1] else None

    @property
    def false_alarm_rate(self) -> Array | None:
        return self.false_alarms / self.false_alarms[-1] if self.false_alarms[-1] else None

    def thinned(self, points: int = 200) -> "RocCurve":
        """About `points` corners, evenly spread along the ROC curve, as NumPy arrays to draw."""
        backend = backend_of(self.hits)
        along = self.hits / max(int(self.hits[-1]), 1)
        along += self.false_alarms / max(int(self.false_alarms[-1]), 1)
        marks = backend.asarray(np.linspace(0, float(along[-1]), points // 2))
        after = to_host(backend.xp.searchsorted(along, marks))
        keep = backend.asarray(np.unique(np.r_[np.maximum(after - 1, 0), after, along.size - 1]))
        return RocCurve(to_host(self.hits[keep]), to_host(self.false_alarms[keep]), self.auc)


@dataclass(frozen=True)
class DelongTest:
    """The first AUC minus the second, with cells taken as independent. `p_value` is two-sided."""

    difference: float | None
    standard_error: float | None
    z: float | None
    p_value: float | None


@dataclass(frozen=True)
class Rankings:
    """Several rankings of the same cells, by name.

    `tests` has every ordered pair. `by_block[name][block, event, bin]` counts cells in rising bins
    of score, which is what a block bootstrap resamples.
    """

    curves: dict[str, RocCurve]
    tests: dict[tuple[str, str], DelongTest]
    by_block: dict[str, Array]


def auc(*, scores: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None) -> float | None:
    """The chance that an event outscores a non-event, ties counting half. None with one class."""
    (values, flags), inside = aligned({"scores": scores, "truth": truth}, where)
    flags = as_flags("truth", flags, inside)
    tally = _Tally(values, backend_of(inside).xp.flatnonzero(flags & inside))
    for cells in _other_cells(flags, inside):
        tally.add_others(cells)
    return tally.auc()


def roc_curve(*, scores: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None) -> RocCurve:
    """The ROC and TOC curves, and the AUC."""
    return compare_rankings(scores={"scores": scores}, truth=truth, where=where).curves["scores"]


def delong_test(
    *, first: ArrayLike, second: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None
) -> DelongTest:
    """DeLong's test of two AUCs. Neighbouring cells are not independent, so it is too sure."""
    scores = {"first": first, "second": second}
    return compare_rankings(scores=scores, truth=truth, where=where).tests["first", "second"]


def compare_rankings(
    *,
    scores: Mapping[str, ArrayLike],
    truth: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
) -> Rankings:
    """Every curve and pairwise test in one pass, and counts by square block if given a side."""
    named = {f"scores[{name!r}]": each for name, each in scores.items()}
    (*surfaces, flags), inside = aligned(
        named | {"truth": truth}, where, grid=block_side is not None
    )
    flags, backend = as_flags("truth", flags, inside), backend_of(inside)
    side = 0 if block_side is None else block_side_for(inside, block_side)
    events = backend.xp.flatnonzero(flags & inside)
    tallies = [_Tally(surface, events, side) for surface in surfaces]
    # DeLong's test needs the products of each cell's placements among the other kind of cell.
    products = backend.xp.zeros((2, len(tallies), len(tallies)))
    for cells in _other_cells(flags, inside):
        placements = backend.xp.empty((len(tallies), cells.size))
        for tally, row in zip(tallies, placements, strict=True):
            tally.events_below.take(tally.add_others(cells), out=row)
        products[0] += placements @ placements.T
    placements = backend.xp.empty((len(tallies), events.size))
    for tally, row in zip(tallies, placements, strict=True):
        _share_below(tally.others).take(tally.levels(events), out=row)
    products[1] = placements @ placements.T
    del placements

    by_block = {name: each.by_block for name, each in zip(scores, tallies, strict=True) if side}
    curves = {name: tallies.pop(0).curve() for name in scores}
    return Rankings(curves, _delong_tests(curves, to_host(products)), by_block)


def _other_cells(flags: Array, inside: Array) -> Iterator[Array]:
    """The flat indices of the counted cells without an event, a chunk at a time."""
    xp, flags, inside = backend_of(inside).xp, flags.reshape(-1), inside.reshape(-1)
    for part in chunks(inside, _CHUNK_CELLS):
        cells = xp.flatnonzero(inside[part] & ~flags[part])
        cells += part.start
        yield cells


class _Tally:
    """The events and other cells at each level of one ranking, and by block if given a side."""

    def __init__(self, scores: Array, events: Array, side: int = 0) -> None:
        self._backend, self._scores, self._side = backend_of(scores), scores, side
        xp = self._backend.xp
        distinct, ties = xp.unique(as_floats(scores.reshape(-1)[events]), return_counts=True)
        self._find = self._backend.measures.level_finder(distinct)
        self.events, self.others = xp.zeros((2, 2 * distinct.size + 1), np.int64)
        self.events[1::2] = ties
        self.events_below = _share_below(self.events)
        if side:
            self._by_kind = xp.zeros((2, block_count(scores.shape, side), BLOCK_BINS), np.int64)
            self.by_block, self._bins = self._by_kind.transpose(1, 0, 2), self._make_bins()
            self._add_to_blocks(1, self.levels(events), events)

    def levels(self, cells: Array) -> Array:
        scores = self._scores.reshape(-1)
        if scores.dtype in (np.float32, np.float64):
            return self._find(scores, cells)
        return self._find(as_floats(scores[cells]), self._backend.xp.arange(cells.size))

    def add_others(self, cells: Array) -> Array:
        levels = self.levels(cells)
        self._backend.measures.add_counts(self.others, levels)
        if self._side:
            self._add_to_blocks(0, levels, cells)
        return levels

    def auc(self) -> float | None:
        if not self.events.any():
            return None
        return ratio(float((self.others * (1 - self.events_below)).sum()), int(self.others.sum()))

    def curve(self) -> RocCurve:
        xp = self._backend.xp
        filled = xp.flatnonzero(self.events + self.others)[::-1]
        hits, false_alarms = xp.zeros((2, filled.size + 1), np.int64)
        hits[1:], false_alarms[1:] = self.events[filled].cumsum(), self.others[filled].cumsum()
        return RocCurve(hits, false_alarms, self.auc())

    def _add_to_blocks(self, kind: int, levels: Array, cells: Array) -> None:
        self._backend.measures.add_block_counts(
            self._by_kind[kind], levels, self._bins, cells, self._scores.shape[1], self._side
        )

    def _make_bins(self) -> Array:
        """Merge levels into bins of equal shares of the events. Few levels keep a bin each."""
        if self.events.size <= BLOCK_BINS:
            return self._backend.xp.arange(self.events.size, dtype=np.uint16)
        bins = (1 + self.events_below * (BLOCK_BINS - 3)).astype(np.uint16)
        bins[0], bins[-1] = 0, BLOCK_BINS - 1
        return bins


def _share_below(counts: Array) -> Array:
    """For each level, the share of the counted cells below it, with half of those at it."""
    return (counts.cumsum() - counts / 2) / max(int(counts.sum()), 1)


def _delong_tests(
    curves: Mapping[str, RocCurve], products: np.ndarray
) -> dict[tuple[str, str], DelongTest]:
    tests = {}
    for (i, (a, first)), (j, (b, second)) in combinations(enumerate(curves.items()), 2):
        difference = error = z = p_value = None
        sizes = np.array([int(first.false_alarms[-1]), int(first.hits[-1])])
        if first.auc is not None and second.auc is not None:
            difference = first.auc - second.auc
        if difference is not None and sizes.min() > 1:
            squares = products[:, i, i] + products[:, j, j] - 2 * products[:, i, j]
            spread = squares / sizes - difference**2
            error = math.sqrt((spread * (spread > _ROUNDING) / (sizes - 1)).sum())
            z = ratio(difference, error)
            p_value = None if z is None else math.erfc(abs(z) / math.sqrt(2))
        tests[a, b] = DelongTest(difference, error, z, p_value)
        tests[b, a] = DelongTest(difference and -difference, error, z and -z, p_value)
    return tests
