"""How well scores rank the cells where an event happened: AUC, ROC, TOC and DeLong's test.

Higher scores say "event". Tied cells enter together. A cell counts if it is in `where` and no map
has it masked or NaN. Time is n log n at worst, and memory follows the number of events.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.validation._levels import Levels
from gsvm_gpu.validation._maps import aligned, as_flags, chunks, ratio
from gsvm_gpu.validation.blocks import block_count, block_of, block_side_for

BLOCK_BINS = 512
_CHUNK = 1 << 20


@dataclass(frozen=True)
class RocCurve:
    """The corners of the curve, as counts of the cells taken from the highest score down.

    The ROC plots `hit_rate` against `false_alarm_rate`, and the TOC `hits` against `taken`.
    """

    hits: np.ndarray
    false_alarms: np.ndarray
    auc: float | None

    @property
    def taken(self) -> np.ndarray:
        return self.hits + self.false_alarms

    @property
    def hit_rate(self) -> np.ndarray | None:
        return self.hits / self.hits[-1] if self.hits[-1] else None

    @property
    def false_alarm_rate(self) -> np.ndarray | None:
        return self.false_alarms / self.false_alarms[-1] if self.false_alarms[-1] else None

    def thinned(self, points: int = 200) -> "RocCurve":
        """About `points` corners, evenly spread along the ROC curve, for drawing."""
        along = self.hits / max(self.hits[-1], 1) + self.false_alarms / max(
            self.false_alarms[-1], 1
        )
        after = np.searchsorted(along, np.linspace(0, along[-1], points // 2))
        keep = np.unique(np.r_[np.maximum(after - 1, 0), after, along.size - 1])
        return RocCurve(self.hits[keep], self.false_alarms[keep], self.auc)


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
    by_block: dict[str, np.ndarray]


def auc(*, scores: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None) -> float | None:
    """The chance that an event outscores a non-event, ties counting half. None with one class."""
    return roc_curve(scores=scores, truth=truth, where=where).auc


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
    if block_side is not None:
        block_side = block_side_for(inside, block_side)
    flags = as_flags("truth", flags, inside).reshape(-1)
    shape, inside = inside.shape, inside.reshape(-1)
    events = np.flatnonzero(flags & inside)
    tallies = {
        name: _Tally(surface.reshape(-1), events, shape, block_side)
        for name, surface in zip(scores, surfaces, strict=True)
    }
    squares = dict.fromkeys(combinations(scores, 2), 0.0)
    for part in chunks(inside.size, _CHUNK):
        others = inside[part] & ~flags[part]
        levels = {name: tally.add_others(part, others) for name, tally in tallies.items()}
        for a, b in squares:
            squares[a, b] += _squared_gaps(
                levels[a], tallies[a].events_above, levels[b], tallies[b].events_above, others
            )

    curves = {name: tally.curve() for name, tally in tallies.items()}
    tests = {}
    for (a, b), square in squares.items():
        tests[a, b] = _delong(tallies[a], tallies[b], square, curves[a].auc, curves[b].auc)
        tests[b, a] = _reversed(tests[a, b])
    by_block = {name: tally.by_block for name, tally in tallies.items() if block_side}
    return Rankings(curves, tests, by_block)


class _Tally:
    """The events and other cells at each level of one ranking."""

    def __init__(
        self, scores: np.ndarray, events: np.ndarray, shape: tuple[int, ...], block_side: int | None
    ) -> None:
        self._scores = scores
        self._levels = Levels(scores[events])
        self.event_levels = self._levels.of(scores[events], np.ones(events.size, bool))
        self.events = self._levels.events
        self.others = np.zeros_like(self.events)
        self.events_above = 1 - _share_below(self.events)

        self._side = block_side
        if block_side:
            self._width, self._bins = shape[1], _bins(self.events)
            self.by_block = np.zeros((block_count(shape, block_side), 2, BLOCK_BINS), np.int64)
            for part in chunks(events.size):
                blocks = block_of(events[part], shape[1], block_side)
                bins = self._bins[self.event_levels[part]]
                np.add.at(self.by_block.reshape(-1), (2 * blocks + 1) * BLOCK_BINS + bins, 1)

    def add_others(self, part: slice, keep: np.ndarray) -> np.ndarray:
        levels = self._levels.of(self._scores[part], keep)
        _count(levels, keep, self.others)
        if self._side:
            _count_by_block(
                levels, keep, part.start, self._width, self._side, self._bins, self.by_block
            )
        return levels

    def curve(self) -> RocCurve:
        filled = np.flatnonzero(self.events + self.others)[::-1]
        hits, false_alarms = (
            np.r_[0, each[filled].cumsum()] for each in (self.events, self.others)
        )
        beaten = float((self.events * _share_below(self.others)).sum())
        return RocCurve(hits, false_alarms, ratio(beaten, hits[-1]) if false_alarms[-1] else None)


def _share_below(counts: np.ndarray) -> np.ndarray:
    """For each level, the share of the counted cells below it, with half of those at it."""
    return (counts.cumsum() - counts / 2) / max(counts.sum(), 1)


def _bins(events: np.ndarray) -> np.ndarray:
    """Merge levels into bins of equal shares of the events. Few levels keep a bin each."""
    if events.size <= BLOCK_BINS:
        return np.arange(events.size, dtype=np.uint16)
    bins = 1 + _share_below(events) * (BLOCK_BINS - 3)
    bins[0], bins[-1] = 0, BLOCK_BINS - 1
    return bins.astype(np.uint16)


def _delong(
    first: _Tally, second: _Tally, other_squares: float, auc_1: float | None, auc_2: float | None
) -> DelongTest:
    if auc_1 is None or auc_2 is None:
        return DelongTest(None, None, None, None)
    difference, events, others = auc_1 - auc_2, int(first.events.sum()), int(first.others.sum())
    if min(events, others) < 2:
        return DelongTest(difference, None, None, None)
    gaps = _share_below(first.others)[first.event_levels]
    gaps -= _share_below(second.others)[second.event_levels]
    other_variance = max(other_squares / others - difference**2, 0.0) / (others - 1)
    error = math.sqrt(gaps.var(ddof=1) / events + other_variance)
    z = ratio(difference, error)
    return DelongTest(difference, error, z, None if z is None else math.erfc(abs(z) / math.sqrt(2)))


def _reversed(test: DelongTest) -> DelongTest:
    difference, z = (value and -value for value in (test.difference, test.z))
    return DelongTest(difference, test.standard_error, z, test.p_value)


@compiled
def _count(levels: np.ndarray, keep: np.ndarray, counts: np.ndarray) -> None:
    for cell in range(levels.size):
        if keep[cell]:
            counts[levels[cell]] += 1


@compiled
def _count_by_block(
    levels: np.ndarray,
    keep: np.ndarray,
    first_cell: int,
    width: int,
    side: int,
    bins: np.ndarray,
    by_block: np.ndarray,
) -> None:
    cell = 0
    while cell < levels.size:
        row, column = divmod(first_cell + cell, width)
        stop = min(cell + min(side - column % side, width - column), levels.size)
        counts = by_block[row // side * -(-width // side) + column // side, 0]
        for each in range(np.uint64(cell), np.uint64(stop)):
            if keep[each]:
                counts[bins[levels[each]]] += 1
        cell = stop


@compiled
def _squared_gaps(
    levels_1: np.ndarray,
    shares_1: np.ndarray,
    levels_2: np.ndarray,
    shares_2: np.ndarray,
    keep: np.ndarray,
) -> float:
    total = 0.0
    for cell in range(keep.size):
        if keep[cell]:
            total += (shares_1[levels_1[cell]] - shares_2[levels_2[cell]]) ** 2
    return total
