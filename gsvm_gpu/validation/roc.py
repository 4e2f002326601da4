"""How well scores rank the cells where an event happened: AUC, ROC, TOC and DeLong's test.

Higher scores say "event". Tied cells enter together. Memory follows the number of events.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.validation._levels import Levels, area_under
from gsvm_gpu.validation._maps import aligned, as_flags, ratio
from gsvm_gpu.validation.blocks import block_side_for
from gsvm_gpu.wrong_types import naming_wrong_types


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


@naming_wrong_types
def auc(
    *, scores: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None, exact: bool = True
) -> float | None:
    """The chance that an event outscores a non-event, ties counting half.

    Parameters
    ----------
    scores, truth : arrays
        `truth` is 1 where the event happened and 0 where it did not.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.
    exact : bool
        If False, memory stops growing at a million events. Past that, scores are compared through
        a sample of them, which changes the AUC by under 0.00003 on average, whatever the scores.

    Returns
    -------
    float, or None if `truth` has only one class
    """
    (values, flags), inside = aligned({"scores": scores, "truth": truth}, where)
    levels = Levels([values], as_flags("truth", flags, inside), inside, exact=exact)
    return area_under(levels.count(events=False)[0], levels.of_events[0])


@naming_wrong_types
def roc_curve(*, scores: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None) -> RocCurve:
    """The ROC and TOC curves, on the device of the maps.

    Parameters
    ----------
    scores : array
        Higher where the event is likelier.
    truth : array
        1 where the event happened, and 0 where it did not.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    RocCurve
    """
    return compare_rankings(scores={"scores": scores}, truth=truth, where=where).curves["scores"]


@naming_wrong_types
def delong_test(
    *, first: ArrayLike, second: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None
) -> DelongTest:
    """DeLong's test of two AUCs. Neighbouring cells are not independent, so it is too sure.

    Parameters
    ----------
    first, second : arrays
        Two scores for each cell.
    truth : array
        1 where the event happened, and 0 where it did not.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    DelongTest
    """
    scores = {"first": first, "second": second}
    return compare_rankings(scores=scores, truth=truth, where=where).tests["first", "second"]


@naming_wrong_types
def compare_rankings(
    *,
    scores: Mapping[str, ArrayLike],
    truth: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
) -> Rankings:
    """Every curve and pairwise test in one pass, and counts by square block if given a side.

    Parameters
    ----------
    scores : mapping from names to arrays
        Each is higher where the event is likelier.
    truth : array
        1 where the event happened, and 0 where it did not.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.
    block_side : int, optional
        In cells. `auc_intervals` needs it.

    Returns
    -------
    Rankings
    """
    named = {f"scores[{name!r}]": each for name, each in scores.items()}
    (*surfaces, flags), inside = aligned(
        named | {"truth": truth}, where, grid=block_side is not None
    )
    side = 0 if block_side is None else block_side_for(inside, block_side)
    surfaces_by_name = dict(zip(scores, surfaces, strict=True))
    return rank_cells(surfaces_by_name, as_flags("truth", flags, inside), inside, side, exact=True)


def rank_cells(
    scores: Mapping[str, Array], truth: Array, inside: Array, side: int, *, exact: bool
) -> Rankings:
    """`compare_rankings` of maps that are already checked. A `side` of 0 asks for no blocks.

    Unless it is `exact`, the levels are bounded as in `auc`, and the curves come thinned.
    """
    levels, xp = Levels(list(scores.values()), truth, inside, exact=exact), backend_of(inside).xp
    others = levels.tally(levels.of_events, side, events=False)
    events = levels.tally(others.counts, side, events=True)
    del levels
    found = map(_curve, others.counts, events.counts)
    curves = dict(zip(scores, found if exact else map(RocCurve.thinned, found), strict=True))
    squares, tests = np.column_stack([others.squares, events.squares]), {}
    for (a, b), square in zip(combinations(scores, 2), squares, strict=True):
        tests[a, b] = _delong(curves[a], curves[b], square)
        tests[b, a] = _delong(curves[b], curves[a], square)
    tables = (xp.stack(pair, axis=1) for pair in zip(others.by_block, events.by_block, strict=True))
    return Rankings(curves, tests, dict(zip(scores, tables, strict=True)) if side else {})


def _curve(others: Array, events: Array) -> RocCurve:
    xp = backend_of(events).xp
    filled = xp.flatnonzero((others + events) > 0)[::-1]
    hits, false_alarms = xp.zeros((2, filled.size + 1), np.int64)
    events[filled].cumsum(out=hits[1:])
    others[filled].cumsum(out=false_alarms[1:])
    return RocCurve(hits, false_alarms, area_under(others, events))


def _delong(first: RocCurve, second: RocCurve, squares: np.ndarray) -> DelongTest:
    """`squares` has the summed squared differences in rank, of the other cells and the events."""
    if first.auc is None or second.auc is None:
        return DelongTest(None, None, None, None)
    difference = first.auc - second.auc
    sizes = np.array([float(first.false_alarms[-1]), float(first.hits[-1])])
    if sizes.min() < 2:
        return DelongTest(difference, None, None, None)
    variances = np.maximum(squares / (2 * sizes[::-1]) ** 2 / sizes - difference**2, 0)
    error = math.sqrt((variances / (sizes - 1)).sum())
    z = ratio(difference, error)
    return DelongTest(difference, error, z, None if z is None else math.erfc(abs(z) / math.sqrt(2)))
