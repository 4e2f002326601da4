"""Which settings matter: the share of a result's variance that each swept key explains alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.study.sweep import Setting, SweepPlan, as_cell

MAP = "probability_map"
_NUMBERS = ("mean_figure_of_merit", "mean_placed")
_LEAST_VARIATION = 1e-12

Sparse = tuple[np.ndarray, np.ndarray]
"""Places in a vector, and its values there."""


def importance_of_keys(
    plan: SweepPlan,
    rows: Sequence[Mapping[str, Any]],
    shares: Callable[[Setting], Sparse] | None,
    grid: Grid,
) -> dict[str, dict[str, float]]:
    """By result and key. A result that is the same in every setting is left out."""
    settings = plan.settings
    groups = {key: _groups(settings, key, key in plan.sampled) for key in settings[0].values}
    found = {}
    if shares:
        found[MAP] = first_order(groups, lambda at: shares(settings[at]), grid.size, plan.sampled)
    for name in _NUMBERS:
        if None not in (values := [row.get(name) for row in rows]):
            centred = np.array(values)[:, None] - values[0]
            read = list(zip(np.zeros(centred.shape, int), centred, strict=True)).__getitem__
            found[name] = first_order(groups, read, 1, plan.sampled)
    return {name: by_key for name, by_key in found.items() if by_key}


def _groups(settings: Sequence[Setting], key: str, sampled: bool) -> list[np.ndarray]:
    """Settings with one value; or, where a design drew n values, about sqrt(n) bands of them."""
    values = [as_cell(setting.values[key]) for setting in settings]
    levels = sorted(set(values)) if sampled else list(dict.fromkeys(values))
    bands = max(2, math.isqrt(len(levels))) if sampled and len(levels) > 3 else len(levels)
    band = {level: at * bands // len(levels) for at, level in enumerate(levels)}
    of_setting = np.array([band[value] for value in values])
    return [np.flatnonzero(of_setting == each) for each in range(bands)]


def first_order(
    groups: Mapping[str, list[np.ndarray]],
    read: Callable[[int], Sparse],
    length: int,
    sampled: Sequence[str] = (),
) -> dict[str, float]:
    """The sum of squares between each key's groups over the total, added up along the vectors.

    On a full grid this is Sobol's first-order index. For a `sampled` key, what k groups of n
    settings would explain by chance, (k - 1) / (n - k) of the rest, is taken off.
    """
    if not groups:
        return {}

    def between(partition: Sequence[np.ndarray]) -> float:
        squares = 0.0
        for members in partition:
            total = np.zeros(length)
            for member in members:
                np.add.at(total, *read(member))
            squares += np.square(total, out=total).sum() / len(members)
        return squares

    count = sum(map(len, next(iter(groups.values()))))
    whole = sum(np.square(read(at)[1]).sum() for at in range(count))
    of_the_mean = between([np.arange(count)])
    if whole - of_the_mean <= _LEAST_VARIATION * whole:
        return {}
    found = {}
    for key, partition in groups.items():
        share = (between(partition) - of_the_mean) / (whole - of_the_mean)
        if key in sampled and count > len(partition):
            share -= (1 - share) * (len(partition) - 1) / (count - len(partition))
        found[key] = round(min(max(0.0, float(share)), 1.0), 6)
    return found
