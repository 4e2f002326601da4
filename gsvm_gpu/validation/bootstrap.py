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

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.validation._levels import BLOCK_BINS
from gsvm_gpu.validation._maps import aligned, flag_maps
from gsvm_gpu.validation.blocks import block_side_for, block_tables
from gsvm_gpu.validation.roc import Rankings, compare_rankings
from gsvm_gpu.wrong_types import naming_wrong_types

RESAMPLES = 1000
LEVEL = 0.95

type Pair = tuple[str, str]


@dataclass(frozen=True)
class Interval:
    """The first rival's score minus the second's. The ends are None with fewer than two blocks."""

    difference: float | None
    low: float | None
    high: float | None
    level: float
    blocks: int


@naming_wrong_types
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
    """How far one forecast leads another in figure of merit.

    Parameters
    ----------
    first, second, observed : grids of 0 and 1
        1 where a cell develops.
    where : grid, optional
        The cells that were not urban at the start. Masked and NaN cells are left out too.
    block_side : int, optional
        In cells. By default, the counted cells would fill about 200 blocks.
    resamples, level, seed
        The number of draws, the share of them that the interval holds, and their seed.

    Returns
    -------
    Interval
    """
    return figure_of_merit_intervals(
        forecasts={"first": first, "second": second},
        observed=observed,
        where=where,
        block_side=block_side,
        resamples=resamples,
        level=level,
        seed=seed,
    )["first", "second"]


@naming_wrong_types
def figure_of_merit_intervals(
    *,
    forecasts: Mapping[str, ArrayLike],
    observed: ArrayLike,
    where: ArrayLike | None = None,
    block_side: int | None = None,
    resamples: int = RESAMPLES,
    level: float = LEVEL,
    seed: int = 0,
) -> dict[Pair, Interval]:
    """`figure_of_merit_interval` for each name against each later one.

    Parameters
    ----------
    forecasts : mapping from names to grids of 0 and 1
        1 where a cell develops.
    observed, where, block_side, resamples, level, seed : optional
        As for `figure_of_merit_interval`.

    Returns
    -------
    dict of Interval
        By pair of names.
    """
    named = {f"forecast {name!r}": each for name, each in forecasts.items()}
    (*maps, gained), inside = flag_maps(named | {"observed": observed}, where, grid=True)
    found = block_tables(
        ~inside, gained, [*maps, gained], inside, block_side_for(inside, block_side)
    )
    tables = [table[:, 0] for table in found]
    bootstrap = BlockBootstrap(tables.pop().any(axis=(1, 2)), resamples, level, seed)
    return bootstrap.merit_intervals(dict(zip(forecasts, tables, strict=True)))


@naming_wrong_types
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
    """As `figure_of_merit_interval`, for the AUC of two grids of scores against `truth`.

    Draws are scored in 512 bins, and centred on the exact difference.

    Parameters
    ----------
    first, second : grids
        Two scores for each cell, such as the suitability from two models.
    truth : array
        1 where the event happened, and 0 where it did not.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.
    block_side, resamples, level, seed : optional
        As for `figure_of_merit_interval`.

    Returns
    -------
    Interval
        For the first AUC less the second.
    """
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


@naming_wrong_types
def auc_intervals(
    rankings: Rankings, *, resamples: int = RESAMPLES, level: float = LEVEL, seed: int = 0
) -> dict[Pair, Interval]:
    """`auc_interval` for each name against each later one, in rankings with a `block_side`.

    Parameters
    ----------
    rankings : Rankings
        From `compare_rankings`.
    resamples, level, seed : optional
        As for `figure_of_merit_interval`.

    Returns
    -------
    dict of Interval
        By pair of names.
    """
    if not rankings.by_block:
        raise InputError("The rankings have no blocks. Pass block_side to compare_rankings.")
    used = next(iter(rankings.by_block.values())).any(axis=(1, 2))
    return BlockBootstrap(used, resamples, level, seed).auc_intervals(rankings)


class BlockBootstrap:
    """One set of draws of the blocks marked in `used`, for any number of rivals and measures."""

    def __init__(
        self, used: Array, resamples: int = RESAMPLES, level: float = LEVEL, seed: int = 0
    ) -> None:
        if resamples < 1 or not 0 < level < 1:
            raise InputError(
                f"resamples is {resamples} and level is {level}; expected 1 or more resamples, "
                "and a level between 0 and 1."
            )
        backend = backend_of(used)
        self._used, self._level = backend.xp.flatnonzero(used), level
        # How often each block is drawn, a row a draw. Row 0 is the map itself.
        blocks, rng = self._used.size, np.random.default_rng(seed)
        draws = np.ones((resamples + 1, blocks), np.uint16)
        if blocks:
            draws[1:] = rng.multinomial(blocks, np.full(blocks, 1 / blocks), resamples)
        self._draws = backend.asarray(draws).astype(np.float64)

    def merit_intervals(self, tables: Mapping[str, Array]) -> dict[Pair, Interval]:
        """Each name against each later one, from counts by [block, observed, simulated]."""
        merits = {}
        for name, table in tables.items():
            counts = self._draws @ table[self._used].reshape(-1, 4).astype(np.float64)
            merits[name] = _divided(counts[:, 3], counts[:, 1:].sum(axis=1))
        return {(a, b): self._interval(merits[a] - merits[b]) for a, b in combinations(merits, 2)}

    def auc_intervals(self, rankings: Rankings) -> dict[Pair, Interval]:
        """Each name against each later one.

        Parameters
        ----------
        rankings : Rankings
            From `compare_rankings`.
        resamples, level, seed : optional
            As for `figure_of_merit_interval`.

        Returns
        -------
        dict of Interval
            By pair of names.
        """
        aucs = {}
        for name, counts in rankings.by_block.items():
            others, events = counts[self._used].astype(np.float64).transpose(1, 0, 2)
            below, draws = others.cumsum(axis=1) - others / 2, self._draws
            if len(events) < BLOCK_BINS:  # Then a table of block against block is less work.
                beaten = ((draws @ (events @ below.T)) * draws).sum(axis=1)
            else:
                beaten = ((draws @ events) * (draws @ below)).sum(axis=1)
            binned = _divided(beaten, (draws @ events.sum(axis=1)) * (draws @ others.sum(axis=1)))
            exact = rankings.curves[name].auc
            aucs[name] = binned - binned[0] + (np.nan if exact is None else exact)
        return {(a, b): self._interval(aucs[a] - aucs[b]) for a, b in combinations(aucs, 2)}

    def _interval(self, gaps: np.ndarray) -> Interval:
        """`gaps` has the difference on the map itself, and then on each draw."""
        level, blocks, draws = self._level, self._used.size, gaps[1:][~np.isnan(gaps[1:])]
        if np.isnan(gaps[0]):
            return Interval(None, None, None, level, blocks)
        if blocks < 2 or not draws.size:
            return Interval(float(gaps[0]), None, None, level, blocks)
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2]).tolist()
        return Interval(float(gaps[0]), low, high, level, blocks)


def _divided(top: Array, bottom: Array) -> np.ndarray:
    return to_host(top / backend_of(top).xp.where(bottom > 0, bottom, np.nan))
