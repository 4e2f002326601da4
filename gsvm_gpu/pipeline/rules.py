"""Two rules that place growth without drivers, for a forecast to beat."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_mask
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.validation.scores import NEAREST_URBAN, PAST_GROWTH

_RATE_SIGMAS = (1, 2, 4, 8, 16, 32)
_RATE_PRIOR = 1e-3
_TIE_STREAM = 0x72756C65  # Keeps these draws apart from a simulation's.


@dataclass(frozen=True, eq=False)
class EarlierPeriod:
    """The urban maps of a period that ends by the start of the forecast."""

    start_urban: np.ndarray
    end_urban: np.ndarray
    valid: np.ndarray | None = None  # where both have data, if not just the scored cells

    def open_and_gained(self, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        valid = scored if self.valid is None else as_mask(self.valid, "valid", scored.shape)
        could_gain = valid > as_mask(self.start_urban, "start_urban", scored.shape)
        return could_gain, could_gain & as_mask(self.end_urban, "end_urban", scored.shape)


@dataclass(frozen=True, eq=False)
class Rule:
    ranking: np.ndarray  # float32; higher develops first
    placed: np.ndarray  # bool: the new cells alone


def simple_rules(
    *,
    start_urban: np.ndarray,
    scored: np.ndarray,
    count: int,
    earlier: EarlierPeriod | None = None,
    cell_size: CellSize = 1.0,
    seed: int = 0,
    names: Collection[str] = (NEAREST_URBAN, PAST_GROWTH),
) -> dict[str, Rule]:
    """Place `count` open cells nearest to urban land and, given `earlier`, by past growth rate.

    The rules know no drivers and no exclusions. Ties fall by a draw keyed on seed and cell.
    """
    scored = as_mask(scored, "scored")
    start_urban = as_mask(start_urban, "start_urban", scored.shape)

    def follow(ranking: np.ndarray) -> Rule:
        return Rule(ranking, best_cells(ranking, scored > start_urban, count, seed=seed))

    # The rule that needs more working memory goes first, while no other ranking is held.
    rules = {}
    if earlier and PAST_GROWTH in names:
        rules[PAST_GROWTH] = follow(past_growth_rate(*earlier.open_and_gained(scored)))
    if NEAREST_URBAN in names:
        height, width = as_cell_size(cell_size)
        distance = distance_to(start_urban, (height / width, 1))  # In cells, ties are exact.
        rules = {NEAREST_URBAN: follow(np.negative(distance, out=distance))} | rules
    return rules


def past_growth_rate(could_gain: np.ndarray, gained: np.ndarray) -> np.ndarray:
    """The share of the nearby open land that was built on: a mean over Gaussians of 1 to 32 cells.

    Where there was no open land nearby, it tends to the share over the whole map.
    """
    rate = np.zeros(gained.shape, np.float32)

    def add_scale(sigma: float) -> None:
        layer = GrowthRate(could_gain, gained, {sigma: 1}, prior=_RATE_PRIOR)

        def add(rows: slice) -> None:
            rate[rows] += layer.read(rows)

        map_threads(add, strips(rate.shape, 1 << 16))

    for sigma in _RATE_SIGMAS:  # One at a time, to hold less.
        add_scale(sigma)
    rate /= len(_RATE_SIGMAS)
    return rate


def best_cells(ranking: np.ndarray, allowed: np.ndarray, count: int, *, seed: int) -> np.ndarray:
    """Mark the `count` allowed cells that rank highest, or all of them. Ties fall by keyed draw."""
    values = ranking[allowed]
    count = min(count, values.size)
    if count <= 0:
        return np.zeros(ranking.shape, bool)
    values.partition(-count)
    cutoff = values[-count]
    del values
    placed = allowed & (ranking > cutoff)
    tied = np.flatnonzero(allowed & (ranking == cutoff))
    wanted = count - int(np.count_nonzero(placed))
    placed.flat[tied[np.argpartition(_draws(tied, seed), wanted - 1)[:wanted]]] = True
    return placed


@compiled
def _draws(cells: np.ndarray, seed: int) -> np.ndarray:
    draws = np.empty(cells.size, np.uint64)
    for index, cell in enumerate(cells):
        words = philox(seed, cell & 0xFFFFFFFF, cell >> 32, 0, _TIE_STREAM)
        draws[index] = (np.uint64(words[0]) << np.uint64(32)) | np.uint64(words[1])
    return draws
