"""How much the runs of an ensemble grow, by zone and step."""

from __future__ import annotations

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
    with the runs. Zone 0 is the whole region.
    """

    keys: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """Rising, distinct values of (zone * steps + step) << COUNT_BITS | the running total."""
    weights: NDArray[np.integer | np.floating] = field(default_factory=lambda: np.empty(0))
    """In how many runs each occurs. When settings are pooled, in what share of their runs."""

    def add(self, keys: NDArray[np.int64], weights: NDArray[np.number]) -> None:
        """Take in more rising, distinct `keys`, with their `weights`."""
        self.keys, self.weights = add_by_key((self.keys, self.weights), (keys, weights))

    def merge(self, other: Amounts) -> Amounts:
        """The two tables as one. Neither is changed."""
        return Amounts(*add_by_key((self.keys, self.weights), (other.keys, other.weights)))

    def summary(self) -> dict[str, NDArray[np.number]]:
        """The mean, the standard deviation and `QUANTILES`, each flat by zone and then by step.

        A quantile is the least total that at least that share of the runs does not pass.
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


def add_by_key(first: tuple[Array, ...], second: tuple[Array, ...]) -> list[Array]:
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
