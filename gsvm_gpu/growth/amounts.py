"""How much the runs of an ensemble grow, by zone and step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of

COUNT_BITS = 32
QUANTILES = {"low": 0.025, "median": 0.5, "high": 0.975}


@dataclass
class Amounts:
    """How often each running total of new cells occurs in each zone and step.

    This is a table on the host. It holds a total once however often it occurs, so it stops growing
    with the runs. Zone 0 is the whole region. In the others, a total of 0 may be left out.
    """

    keys: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """Rising, distinct values of (zone * steps + step) << COUNT_BITS | the running total."""
    weights: NDArray[np.integer | np.floating] = field(default_factory=lambda: np.empty(0))
    """In how many runs each occurs. When settings are pooled, in what share of their runs."""

    def add(self, keys: NDArray[np.int64], weights: NDArray[np.number]) -> None:
        """Take in more rising, distinct `keys`, with their `weights`."""
        at = np.searchsorted(self.keys, keys)
        known = at < len(self.keys)
        known[known] = self.keys[at[known]] == keys[known]
        total = self.weights.astype(np.promote_types(self.weights.dtype, weights.dtype))
        total[at[known]] += weights[known]
        self.keys = np.insert(self.keys, at[~known], keys[~known])
        self.weights = np.insert(total, at[~known], weights[~known])

    def merge(self, other: Amounts) -> Amounts:
        """The two tables as one. Neither is changed."""
        both = Amounts(self.keys, self.weights)
        both.add(other.keys, other.weights)
        return both

    def summary(self, slots: range | None = None) -> dict[str, NDArray[np.number]]:
        """The mean, the standard deviation and `QUANTILES`, each flat by zone and then by step.

        `slots` picks some values of zone * steps + step. A quantile is the least total that at
        least that share of the runs does not pass.
        """
        slots = slots or range((self.keys[-1] >> COUNT_BITS) + 1)
        ends = np.array([1, slots.start, slots.stop], np.int64) << COUNT_BITS
        of_first_slot, start, stop = np.searchsorted(self.keys, ends)
        keys, weights = self.keys[start:stop], self.weights[start:stop]
        slot, amount = (keys >> COUNT_BITS) - slots.start, keys & (2**COUNT_BITS - 1)
        total = self.weights[:of_first_slot].sum()

        def averaged(values: NDArray[np.number] | int) -> NDArray[np.floating]:
            return np.bincount(slot, weights * values, len(slots)) / total

        mean, left_out = averaged(amount), (1 - averaged(1)).round(12)
        variance = averaged((amount - mean[slot]) ** 2) + left_out * mean**2
        found = {"mean": mean.round(4), "sd": np.sqrt(variance).round(4)}
        so_far = np.cumsum(weights / total)
        before = np.append(0, so_far)[np.searchsorted(slot, np.arange(len(slots)))]
        for name, share in QUANTILES.items():
            needed = share - left_out - 1e-9
            reached = np.append(amount, 0)[np.searchsorted(so_far, before + needed)]
            found[name] = np.where(needed > 0, reached, 0)
        return found


def add_by_key(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    """The sum of two sparse tables. Each is a column of rising, distinct keys, then of values."""
    xp = backend_of(first[0]).xp
    keys = xp.concatenate([first[0], second[0]])
    order = xp.argsort(keys, kind="stable")  # NumPy merges two sorted runs in one pass.
    keys = keys[order]
    is_new = xp.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    rows = xp.empty_like(order)
    rows[order] = xp.cumsum(is_new) - 1
    columns = [keys[is_new]]
    for ours, theirs in zip(first[1:], second[1:], strict=True):
        total = xp.zeros(len(columns[0]), np.promote_types(ours.dtype, theirs.dtype))
        total[rows[: len(ours)]] = ours
        total[rows[len(ours) :]] += theirs
        columns.append(total)
    return columns
