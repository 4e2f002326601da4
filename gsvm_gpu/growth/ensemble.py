"""Turning many runs of an automaton into one forecast."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer]
Key = Callable[[Integers], NDArray]

_SCRAMBLER = 0x9E3779B97F4A7C15


class Development(NamedTuple):
    """Flat indices of the cells that develop, rising, and the step, from 0, in which each does."""

    cells: Integers
    steps: Integers


@dataclass(frozen=True)
class Ensemble:
    """Sums over runs, for just the cells that some run develops."""

    shape: tuple[int, int]
    runs: int
    cells: Integers
    """Flat indices, rising."""
    counts: Integers
    """In how many runs each develops."""
    step_sum: Integers
    """The sum, over those runs, of the step in which it does."""
    saved_runs: Sequence[Development] = ()

    def probability(self) -> NDArray[np.float32]:
        """The share of runs that develop each cell."""
        grid = np.zeros(self.shape, np.float32)
        grid.reshape(-1)[self.cells] = np.divide(self.counts, self.runs, dtype=np.float32)
        return grid

    def above(self, share: float) -> Development:
        """The cells that at least `share` of the runs develop, each in its mean step."""
        chosen = self.counts / self.runs >= share
        steps = np.rint(self.step_sum[chosen] / self.counts[chosen]).astype(np.int64)
        return Development(self.cells[chosen], steps)

    def forecast(
        self, demand: Integers, suitability: NDArray[np.floating], zones: Integers | None = None
    ) -> Development:
        """The cells that develop most often, as many as the demand if the runs reach that many.

        Ties go to the earlier mean step, then the more suitable, then a fixed scramble of the
        cells. The chosen cells, in order of mean step, are cut at each step's demand.
        `demand` is (steps,), or (steps, zones) with a grid of `zones`.
        """
        surface = np.ravel(suitability)

        def rarity(among: Integers) -> NDArray:
            return self.runs - self.counts[among]

        def mean_step(among: Integers) -> NDArray:
            return self.step_sum[among] / self.counts[among]

        tie_rules: tuple[Key, ...] = (
            lambda among: -surface[self.cells[among]],
            lambda among: self.cells[among].astype(np.uint64) * np.uint64(_SCRAMBLER),
        )
        quotas = np.reshape(demand, (len(demand), -1)).T
        members: Sequence[Integers] = [np.arange(len(self.cells), dtype=np.uint32)]
        if zones is not None:
            zone = np.ravel(zones)[self.cells]
            starts = np.cumsum(np.bincount(zone, minlength=len(quotas)))[:-1]
            members = np.split(np.argsort(zone, kind="stable").astype(np.uint32), starts)
        step = np.full(len(self.cells), -1, np.int16)
        for waiting, quota in zip(members, quotas, strict=True):
            waiting = _first(waiting, int(quota.sum()), (rarity, mean_step, *tie_rules))
            # From the last step back, each cut leaves the cells of all earlier steps.
            for each, so_far in reversed(list(enumerate(np.cumsum(quota).tolist()))):
                waiting = _first(waiting, so_far, (mean_step, rarity, *tie_rules))
                step[waiting] = each
        return Development(self.cells[step >= 0], step[step >= 0])


def _first(among: Integers, count: int, keys: Sequence[Key]) -> Integers:
    """The `count` of `among` that sort first by the keys. Later keys are found only for ties."""
    if count >= len(among) or count == 0:
        return among[:count]
    values = keys[0](among)
    cut = np.partition(values, count - 1)[count - 1]
    ahead = among[values < cut]
    return np.concatenate([ahead, _first(among[values == cut], count - len(ahead), keys[1:])])
