"""Runs that differ in their fitted model and their demand, as well as by chance.

Runs come in tens. The first ten take the model and the demand as they are. Each later ten takes
the next refit, in a cycle that includes the model itself, and each of its runs has its own demand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.backends.protocol.moore import FAMILY
from gsvm_gpu.grids.tiles import by_rows
from gsvm_gpu.growth.batches import (
    AnyDevelopment,
    AnyGrowth,
    Development,
    single_run,
    summed_by_tile,
)
from gsvm_gpu.growth.ensemble import Ensemble, Reference, Watcher, tally
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule, with_progress

PLAIN_RUNS = 10
SHIFTS_PER_UNIT = 32
"""A refit is an int8 grid of changes to the log-odds, in steps of 1 over this."""

# By a shift's byte. A table made on the host gives the same factors on every device.
_FACTORS = np.exp(np.arange(256, dtype=np.uint8).view(np.int8) / SHIFTS_PER_UNIT).astype("f4")
# Two standard normal numbers lie twice this apart, on average.
_HALF_GAP = np.pi**-0.5

type Numbers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class VariedRuns:
    """A rule, a demand and a seed. A run depends on them and on its own number alone."""

    quotas: NDArray[np.int64]
    """(steps, zones)."""
    stage_of_step: NDArray[np.int64]
    rule: MooreRule
    seed: int
    demand_spread: float = 0.0
    """The standard deviation of the log of a run's demand."""
    keep: int = 0
    """How many runs, the first ones, are saved whole."""

    def simulate(
        self,
        state: MooreAutomaton,
        surfaces: Sequence[Array],
        runs: range,
        reference: Reference | None = None,
        watch: Watcher | None = None,
    ) -> Ensemble:
        """Tally these runs. `surfaces` has one for each stage, and then any refits' shifts."""
        surfaces, shifts = self._split(surfaces)
        numbers = np.arange(runs.start, runs.stop)
        tens = numbers // PLAIN_RUNS
        fits = tens % (1 + len(shifts))
        # Runs of one fit are made together, except that those to be saved keep their order.
        turns = np.where(tens <= tens[: self.keep].max(initial=-1), tens, tens[-1] + 1 + fits)
        turns = turns if len(shifts) else fits
        groups = [np.flatnonzero(turns == turn) for turn in np.unique(turns)]

        batches: Iterator[AnyGrowth] = chain.from_iterable(
            self._grow(state, surfaces, shifts, fits[at[0]], numbers[at], _deviates(numbers[at]))
            for at in groups
        )
        batches, backend = with_progress(batches, len(numbers)), backend_of(surfaces[0])
        ensemble = tally(
            backend, state.shape, batches, keep=self.keep, reference=reference, watch=watch
        )
        if ensemble.outcomes is None:
            return ensemble
        return replace(ensemble, outcomes=ensemble.outcomes[np.argsort(np.concatenate(groups))])

    def consensus(
        self, ensemble: Ensemble, surface: Array, zones: Array | None, **deadlines: Any
    ) -> Development:
        """The cells that these runs develop most often, as in `Ensemble.forecast`."""
        by_step = not self.rule.odds
        return ensemble.forecast(self.quotas, surface, zones, by_step=by_step, **deadlines)

    def sources_of_spread(
        self, state: MooreAutomaton, surfaces: Sequence[Array], runs: int
    ) -> dict[str, float]:
        """The shares of "chance", "model" and "demand" in the spread of that many runs.

        Each is the number of cells that change when a run is made again with only that one drawn
        afresh, over the sum of the three numbers.
        """
        surfaces, shifts = self._split(surfaces)
        changed = {"chance": 0, "model": 0, "demand": 0}
        if runs <= PLAIN_RUNS or not (len(shifts) or self.demand_spread):
            return changed | {"chance": 1.0}
        # Runs of one family avoid each other's draws, so these are of different families.
        numbers = np.array([0, FAMILY, 0, 0][: 4 if self.demand_spread else 2])
        deviates = np.array([0, 0, -_HALF_GAP, _HALF_GAP])[: len(numbers)]
        made = []
        for fit in (min(1, len(shifts)), 2 % (1 + len(shifts))):
            batches = self._grow(state, surfaces, shifts, fit, numbers, deviates)
            made.append([single_run(b, run) for b in batches for run in range(len(b.ends))])
        for which, runs_of_fit in enumerate(made):
            changed["chance"] += _differing(*runs_of_fit[:2])
            changed["model"] += _differing(made[0][which], made[1][which])
            changed["demand"] += _differing(*runs_of_fit[2:]) if self.demand_spread else 0
        total = sum(changed.values())
        return {k: v / total for k, v in changed.items()} if total else changed | {"chance": 1.0}

    def _split(self, surfaces: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
        stages = sum(each.dtype != np.int8 for each in surfaces)
        return surfaces[:stages], surfaces[stages:]

    def _grow(
        self,
        state: MooreAutomaton,
        surfaces: Sequence[Array],
        shifts: Sequence[Array],
        fit: int,
        numbers: Numbers,
        deviates: NDArray[np.float64],
    ) -> Iterator[AnyGrowth]:
        quotas = self.quotas
        if self.demand_spread:
            spread = self.demand_spread  # The factors have a mean of 1.
            factors = np.where(np.isnan(deviates), 1, np.exp(spread * deviates - spread**2 / 2))
            running = np.rint(factors[:, None, None] * quotas.cumsum(axis=0))
            quotas = np.diff(running, axis=1, prepend=0)
        if fit:
            own = shifts[int(fit) - 1]
            by_cell = partial(_factors, backend_of(own).asarray(_FACTORS), own)
            surfaces = [scale_odds(each, by_cell) for each in surfaces]
        stages = self.stage_of_step[: len(self.quotas)]
        return state.grow(
            surfaces, quotas, self.rule, seed=self.seed, stage_of_step=stages, numbers=numbers
        )


def scale_odds(suitability: Array, factors: Any) -> Array:
    """A new grid whose odds are those of `suitability` times `factors(rows)`."""

    def scale(rows: slice) -> Array:
        given = suitability[rows]
        raised = (given * factors(rows)).astype(np.float32, copy=False)
        raised /= (1 - given) + raised
        return raised

    return by_rows(scale, suitability, np.float32, 1 << 17)


def _factors(table: Array, shifts: Array, rows: slice) -> Array:
    return table.take(shifts[rows].view(np.uint8))


def _deviates(numbers: Numbers) -> NDArray[np.float64]:
    """A standard normal number for each run, or NaN for a plain one. Any few are evenly spread."""
    shares = (0.5 + (numbers - PLAIN_RUNS) * 2**0.5) % 1
    return np.where(numbers < PLAIN_RUNS, np.nan, scipy.special.ndtri(shares).clip(-3, 3))


def _differing(first: AnyDevelopment, second: AnyDevelopment) -> int:
    """How many cells are in just one of two runs."""
    return summed_by_tile(_differing_in_tile, first, second)


def _differing_in_tile(_: slice, one: Development, other: Development) -> int:
    first, second = one.cells, other.cells
    if not len(first) or not len(second):
        return len(first) + len(second)
    xp = backend_of(first).xp
    shared = first == second[xp.searchsorted(second, first).clip(0, len(second) - 1)]
    return len(first) + len(second) - 2 * int(xp.count_nonzero(shared))
