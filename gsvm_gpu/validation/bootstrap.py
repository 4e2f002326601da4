"""Intervals that allow for neighbouring cells being alike, by resampling square blocks of the map.

Blocks that hold a counted cell are drawn with replacement, and both rivals are scored on each draw.
The interval is the middle `level` of the differences. It covers where growth happened to fall, and
not the randomness of fitting or simulating.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.errors import InputError
from gsvm_gpu.validation._maps import aligned, flag_maps
from gsvm_gpu.validation.blocks import block_side_for, count_by_block
from gsvm_gpu.validation.roc import Rankings, compare_rankings

RESAMPLES = 1000
LEVEL = 0.95


@dataclass(frozen=True)
class Interval:
    """The first rival's score minus the second's. The ends are None with fewer than two blocks."""

    difference: float | None
    low: float | None
    high: float | None
    level: float
    blocks: int


def figure_of_merit_interval(
    *,
    first: ArrayLike,
    second: ArrayLike,
    observed: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
    resamples: int = RESAMPLES,
    level: float = LEVEL,
    seed: int = 0,
) -> Interval:
    """Compare two forecasts. Maps are 1 where a cell develops; pass the open cells as `where`."""
    return figure_of_merit_intervals(
        forecasts={"first": first, "second": second},
        observed=observed,
        where=where,
        block_side=block_side,
        resamples=resamples,
        level=level,
        seed=seed,
    )["first", "second"]


def figure_of_merit_intervals(
    *,
    forecasts: Mapping[str, ArrayLike],
    observed: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
    resamples: int = RESAMPLES,
    level: float = LEVEL,
    seed: int = 0,
) -> dict[tuple[str, str], Interval]:
    """`figure_of_merit_interval` for each name against each later one."""
    named = {f"forecast {name!r}": each for name, each in forecasts.items()}
    (*maps, gained), inside = flag_maps(named | {"observed": observed}, where, grid=True)
    side = block_side_for(inside, block_side)
    used = count_by_block(inside, side) > 0
    weights = _weights(int(used.sum()), resamples, level, seed)
    merits = {}
    for name, forecast in zip(forecasts, maps, strict=True):
        hits = count_by_block(forecast & gained & inside, side)[used]
        changed = count_by_block((forecast | gained) & inside, side)[used]
        merits[name] = _divided(weights @ hits, weights @ changed)
    gaps = {(a, b): merits[a] - merits[b] for a, b in combinations(merits, 2)}
    return {pair: _interval(gap[0], gap[1:], level, weights.shape[1]) for pair, gap in gaps.items()}


def auc_interval(
    *,
    first: ArrayLike,
    second: ArrayLike,
    truth: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
    resamples: int = RESAMPLES,
    level: float = LEVEL,
    seed: int = 0,
) -> Interval:
    """Compare two rankings. Draws are scored in 512 bins, and centred on the exact difference."""
    (one, two, flags), inside = aligned(
        {"first": first, "second": second, "truth": truth}, where, grid=True
    )
    rankings = compare_rankings(
        scores={"first": one, "second": two},
        truth=flags,
        where=inside,
        block_side=block_side_for(inside, block_side),
    )
    return auc_intervals(rankings, resamples=resamples, level=level, seed=seed)["first", "second"]


def auc_intervals(
    rankings: Rankings, *, resamples: int = RESAMPLES, level: float = LEVEL, seed: int = 0
) -> dict[tuple[str, str], Interval]:
    """`auc_interval` for each name against each later one, in rankings with a `block_side`."""
    if not rankings.by_block:
        raise InputError("The rankings have no blocks. Pass block_side to compare_rankings.")
    used = next(iter(rankings.by_block.values())).any(axis=(1, 2))
    weights = _weights(int(used.sum()), resamples, level, seed)
    aucs, found = {}, {}
    for name, counts in rankings.by_block.items():
        others, events = counts[used].astype(float).transpose(1, 0, 2)
        below = others.cumsum(axis=1) - others / 2
        beaten = np.einsum("db,db->d", weights @ events, weights @ below)
        pairs = (weights @ events.sum(axis=1)) * (weights @ others.sum(axis=1))
        aucs[name] = _divided(beaten, pairs)
    for a, b in combinations(aucs, 2):
        binned, exact = aucs[a] - aucs[b], rankings.tests[a, b].difference
        exact = np.nan if exact is None else exact
        found[a, b] = _interval(exact, binned[1:] - binned[0] + exact, level, weights.shape[1])
    return found


def _weights(blocks: int, resamples: int, level: float, seed: int) -> np.ndarray:
    """How often each block is drawn, a row a draw. Row 0 is the map itself."""
    if resamples < 1 or not 0 < level < 1:
        raise InputError(
            f"resamples is {resamples} and level is {level}; expected 1 or more, and 0 to 1."
        )
    weights = np.ones((resamples + 1, blocks))
    if blocks:
        chances = np.full(blocks, 1 / blocks)
        weights[1:] = np.random.default_rng(seed).multinomial(blocks, chances, resamples)
    return weights


def _divided(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _interval(difference: float, draws: np.ndarray, level: float, blocks: int) -> Interval:
    if np.isnan(difference):
        return Interval(None, None, None, level, blocks)
    draws = draws[~np.isnan(draws)]
    if blocks < 2 or not draws.size:
        return Interval(float(difference), None, None, level, blocks)
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return Interval(float(difference), low, high, level, blocks)
