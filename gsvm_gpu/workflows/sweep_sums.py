"""The running sums of a setting, and the statistics that come from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import entr

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.workflows.sweep_runs import COUNT_BITS, Block

QUANTILES = {"low": 0.025, "median": 0.5, "high": 0.975}


@dataclass
class Amounts:
    """How often each amount of growth occurs in each zone and year; see `Block.amounts`.

    It holds an amount once however often it occurs, so it stops growing with the runs.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add(self, keys: np.ndarray, weights: np.ndarray) -> None:
        joined = np.concatenate([self.keys, keys])
        order = np.argsort(joined, kind="stable")  # Merges two sorted runs in one pass.
        firsts = np.flatnonzero(np.diff(joined[order], prepend=-1))
        self.keys = joined[order[firsts]]
        self.weights = np.add.reduceat(np.concatenate([self.weights, weights])[order], firsts)

    def summary(self) -> dict[str, np.ndarray]:
        """For each zone and year, flat: the mean, the deviation and `QUANTILES`.

        A quantile is the least amount that at least that share of the runs does not pass.
        """
        slot, amount = self.keys >> COUNT_BITS, self.keys & (2**COUNT_BITS - 1)
        total = np.bincount(slot, self.weights)
        mean = np.bincount(slot, self.weights * amount) / total
        variance = np.bincount(slot, self.weights * (amount - mean[slot]) ** 2) / total
        found = {"mean": mean.round(4), "sd": np.sqrt(variance).round(4)}
        so_far = np.cumsum(self.weights / total[slot])
        before = np.append(0, so_far)[np.searchsorted(slot, np.arange(len(total)))]
        for name, share in QUANTILES.items():
            found[name] = amount[np.searchsorted(so_far, before + share - 1e-9)]
        return found


class Sums:
    """Everything that is kept of a setting's runs: two grids, and three counts a run."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape, self.runs, self.amounts = shape, 0, Amounts()
        self._times, self._step_sum = (np.zeros(math.prod(shape), np.uint32) for _ in range(2))
        self._outcomes: list[np.ndarray] = []

    def add(self, block: Block) -> None:
        _add(block.cells, block.times, self._times)
        _add(block.cells, block.step_sum, self._step_sum)
        self._outcomes.append(block.outcomes)
        self.amounts.add(block.amounts, block.amount_runs)
        self.runs += len(block.outcomes)

    def ensemble(self) -> Ensemble:
        cells = np.flatnonzero(self._times != 0)
        return Ensemble(self.shape, self.runs, cells, self._times[cells], self._step_sum[cells])

    def as_arrays(self) -> dict[str, np.ndarray]:
        ensemble = self.ensemble()
        return Block(
            ensemble.cells.astype(np.uint32),
            ensemble.counts,
            ensemble.step_sum,
            np.concatenate(self._outcomes),
            self.amounts.keys,
            self.amounts.weights,
        )._asdict()

    def restored(self, arrays: Mapping[str, np.ndarray] | None) -> Self:
        if arrays:
            self.add(Block(*map(arrays.__getitem__, Block._fields)))
        return self


@compiled
def _add(cells: np.ndarray, amounts: np.ndarray, totals: np.ndarray) -> None:
    for at, cell in enumerate(cells):
        totals[cell] += amounts[at]


def entropy(share: np.ndarray) -> np.ndarray:
    """-p log2 p - (1 - p) log2 (1 - p): 0 bits where all runs agree, and 1 where half do."""
    return np.abs(entr(share) + entr(1 - share)) / math.log(2)


def standard_errors(ensemble: Ensemble) -> np.ndarray:
    """sqrt(p (1 - p) / (runs - 1)) for each of the ensemble's cells; NaN for a single run."""
    share = ensemble.counts / ensemble.runs
    return np.sqrt(share * (1 - share) / (ensemble.runs - 1 or np.nan))


def standard_error(ensemble: Ensemble) -> float | None:
    """That of a typical new cell: the root mean square, with each cell weighted by p."""
    if ensemble.runs < 2:
        return None
    squares = (ensemble.counts * standard_errors(ensemble) ** 2).sum()
    return math.sqrt(squares / max(int(ensemble.counts.sum()), 1))
