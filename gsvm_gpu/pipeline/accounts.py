"""Counting growth by year and by kind of land: in a forecast's map, and over its runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.growth.batches import (
    AnyDevelopment,
    AnyGrowth,
    Development,
    count_by_label,
    summed_by_tile,
)

_TAIL = 0.05
_COUNTS_AT_ONCE = 2**22
_WEIGHT_STEPS = 2**26


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of the land, such as into zones."""

    by: str
    names: tuple[str | None, ...]
    """Of each label from 0. A label whose name is None is not reported."""
    labels: Array | None = None
    """A uint8 or uint16 grid. None gives every cell the last label."""


def running_totals(
    grouping: Grouping, new: AnyDevelopment, steps: int, weights: Array | None = None
) -> np.ndarray:
    """The new cells up to each step, or the sum of their `weights`, as (labels, steps).

    `weights` is a grid of positive numbers, such as areas.
    """
    labels = len(grouping.names)
    # As whole numbers, weights have the same sum in any order.
    unit = 1.0 if weights is None else 2.0 ** math.frexp(float(weights.max()))[1] / _WEIGHT_STEPS

    def count(rows: slice, part: Development) -> np.ndarray:
        if not len(part.cells):  # CuPy's bincount refuses an empty array.
            return np.zeros(labels * steps, np.int64)
        xp = backend_of(part.cells).xp
        label, weight = (
            None if grid is None else grid[rows].reshape(-1)[part.cells]
            for grid in (grouping.labels, weights)
        )
        label = labels - 1 if label is None else label.astype(np.int64)
        weight = None if weight is None else xp.rint(weight.astype(np.float64) / unit)
        slots = part.steps.astype(np.int64) + label * steps
        return to_host(xp.bincount(slots, weight, labels * steps)).astype(np.int64)

    totals = summed_by_tile(count, new).reshape(labels, steps).cumsum(axis=1)
    return totals if weights is None else totals * unit


class RunRanges:
    """The 5th and 95th percentiles, over runs, of each grouping's running totals.

    Only the runs in the two tails are held, and they stay on the device.
    """

    def __init__(self, groupings: Sequence[Grouping], runs: int) -> None:
        self.groupings, self._place = groupings, _TAIL * (runs - 1)
        self._tail = int(self._place) + 2
        self._held: list[list[Array]] = [[] for _ in groupings]

    def watcher(
        self, relabel: Callable[[Grouping], Array] | None = None
    ) -> Callable[[AnyGrowth], None]:
        """Takes each batch of runs. `relabel` gives labels for runs that do not list cells."""
        grids = [relabel(each) if relabel else each.labels for each in self.groupings]

        def watch(growth: AnyGrowth) -> None:
            runs, steps = growth.ends.shape
            for grouping, labels, held in zip(self.groupings, grids, self._held, strict=True):
                at_once = max(1, _COUNTS_AT_ONCE // (len(grouping.names) * steps))
                for first in range(0, runs, at_once):
                    some = slice(first, first + at_once)
                    held.append(_totals_by_run(growth, some, labels, len(grouping.names)))
                    if sum(map(len, held)) > max(4 * self._tail, at_once):
                        ordered = _sorted(held)
                        tails = ordered[: self._tail], ordered[-self._tail :]
                        held[:] = [each.copy() for each in tails]

        return watch

    def percentiles(self) -> list[np.ndarray]:
        """For each grouping, whole cells as (2, labels, steps), interpolated as NumPy does it."""
        whole, part = divmod(self._place, 1)
        found = []
        for held in self._held:
            ordered = _sorted(held)
            ranks = np.minimum([int(whole), int(whole) + 1], len(ordered) - 1)
            ranks = backend_of(ordered).asarray(np.array([ranks, len(ordered) - 1 - ranks]))
            outer, inner = to_host(ordered[ranks]).astype(np.int64).swapaxes(0, 1)
            found.append(np.rint(outer + part * (inner - outer)).astype(np.int64))
        return found


def _totals_by_run(growth: AnyGrowth, some: slice, labels: Array | None, label_count: int) -> Array:
    backend, (runs, steps) = backend_of(growth.ends), growth.ends[some].shape
    if labels is not None:
        counts = count_by_label(growth, labels, label_count, some)
        return backend.xp.cumsum(counts, axis=2, dtype=np.uint32)
    totals = backend.xp.zeros((runs, label_count, steps), np.uint32)
    totals[:, -1] = growth.ends[some].astype(np.uint32)
    return totals


def _sorted(parts: list[Array]) -> Array:
    xp = backend_of(parts[0]).xp
    return xp.sort(xp.concatenate(parts), axis=0)
