"""Two rules that place growth without drivers, for a forecast to beat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from math import inf, isqrt
from operator import iand

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.grids.agreement import Among, agreed
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_mask
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.ranks import cuts_passed, float_key
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import by_rows, by_tiles
from gsvm_gpu.validation.scores import NEAREST_URBAN, PAST_GROWTH

_RATE_SIGMAS = (1, 2, 4, 8, 16, 32)
_RATE_PRIOR = 1e-3
_STRIP_CELLS = 1 << 18
_SAMPLED_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class EarlierPeriod:
    """The urban maps of a period that ends by the start of the forecast."""

    start_urban: Array
    end_urban: Array
    valid: Array | None = None  # where both have data, if not just the scored cells

    def open_and_gained(self, scored: Array) -> tuple[Array, Array]:
        """The cells that were open at the start, and those that developed, beside `scored`."""
        grids = vars(self) | {"valid": scored if self.valid is None else self.valid}
        start, end, valid = (
            backend_of(scored).asarray(as_mask(grid, f"earlier.{name}", scored.shape))
            for name, grid in grids.items()
        )
        developable = open_land(valid, start)
        return developable, developable & end


def open_land(valid: Array, urban: Array) -> Array:
    """`valid & ~urban`, worked out once."""
    return kept(by_rows(lambda rows: valid[rows] & ~urban[rows], valid, bool))


@dataclass(frozen=True, eq=False)
class Rule:
    ranking: Array  # float32; of the open cells, higher develops first
    place: Callable[[Array], Array]

    @cached_property
    def placed(self) -> Array:
        """A bool grid of the new cells alone. It is made on first use, to hold less."""
        return self.place(self.ranking)


def simple_rules(
    *,
    start_urban: Array,
    scored: Array,
    count: int,
    earlier: EarlierPeriod | None = None,
    cell_size: CellSize = 1.0,
    seed: int = 0,
) -> dict[str, Rule]:
    """Place `count` open cells nearest to urban land and, given `earlier`, by past growth rate.

    The rules know no drivers and no exclusions. Ties fall by a draw keyed on seed and cell.
    """
    # The rule that needs more working memory goes first, while no other ranking is held.
    rankings = {}
    if earlier:
        rankings[PAST_GROWTH] = past_growth_rate(*earlier.open_and_gained(scored), scored)
    nearness = nearness_to(start_urban, cell_size)

    def place(ranking: Array) -> Array:
        return best_cells(ranking, open_land(scored, start_urban), count, seed=seed)

    return {
        name: Rule(each, place) for name, each in ({NEAREST_URBAN: nearness} | rankings).items()
    }


def nearness_to(features: Array, cell_size: CellSize) -> Array:
    """Minus the distance to the nearest feature. It is in cell widths, so that ties are exact."""
    height, width = as_cell_size(cell_size)
    nearness = distance_to(features, (height / width, 1))
    nearness *= -1
    return nearness


def past_growth_rate(developable: Array, gained: Array, wanted: Array) -> Array:
    """The share of the nearby open land that was built on: a mean over Gaussians of 1 to 32 cells.

    Where there was no open land nearby, it tends to the share over the whole map. Cells that are
    not `wanted` may be left at 0.
    """
    backend, width = backend_of(gained), gained.shape[1]
    layers = [GrowthRate(developable, gained, {s: 1}, prior=_RATE_PRIOR) for s in _RATE_SIGMAS]

    def mean_rate(rows: slice) -> Array:
        rate = backend.xp.zeros((rows.stop - rows.start, width), np.float32)
        if (columns := backend.xp.flatnonzero(wanted[rows].any(axis=0))).size:
            span = slice(int(columns[0]), int(columns[-1]) + 1)
            for layer in layers:
                rate[:, span] += layer.read((rows, span))
            rate /= len(layers)
        return rate

    return kept(by_rows(mean_rate, gained, np.float32, _STRIP_CELLS))


def best_cells(ranking: Array, allowed: Array, count: int, *, seed: int) -> Array:
    """Mark the `count` allowed cells that rank highest, or all of them. Ties fall by keyed draw."""
    backend, width = backend_of(ranking), ranking.shape[1]
    sure, near, short, are_tied = _near_the_cut(ranking, allowed, max(count, 0))

    def place(rows: slice, among: Among) -> list[Array]:
        cells, first = backend.xp.flatnonzero(near[rows]), rows.start * width
        values = cache(lambda: ranking[rows].reshape(-1) if len(cells) else cells)
        keys = (
            lambda own: ~float_key(values()[own]),
            lambda own: backend.measures.tie_draws(own + first, seed),
            lambda own: (own + first).astype(np.uint64),
        )
        zone = backend.xp.zeros(len(cells), np.uint8)
        passed = cuts_passed(cells, zone, np.array([[short]]), keys[int(are_tied) :], among)
        placed = sure[rows].copy()
        placed.reshape(-1)[cells[passed == 0]] = True
        return [placed]

    return kept(by_tiles(agreed(place, ranking), ranking, bool)[0])


def _near_the_cut(ranking: Array, allowed: Array, count: int) -> tuple[Array, Array, int, bool]:
    """Cells that surely are among the best, and those that may be, as a sample tells.

    Then come the number of the latter that are wanted, and whether they all have one value.
    """
    step = isqrt(ranking.size // _SAMPLED_CELLS) + 1
    sample = ranking[::step, ::step][allowed[::step, ::step]]
    sample = backend_of(sample).xp.sort(sample[sample == sample])[::-1]
    middle = count // step**2
    margin = 4 * isqrt(middle) + middle // 100 + 4
    while True:
        low = sample[middle + margin].item() if middle + margin < len(sample) else -inf
        high = sample[middle - margin].item() if 0 <= middle - margin < len(sample) else inf
        parts = partial(_split, ranking, allowed, low, high)
        sure, near = kept_together(by_tiles(parts, ranking, bool, bool))
        short = count - count_cells(sure)
        if short >= 0 and (low == -inf or short <= count_cells(near)):
            return sure, near, short, low == high
        margin *= 4


def _split(ranking: Array, allowed: Array, low: float, high: float, rows: slice) -> list[Array]:
    """The allowed cells above `high`, and the others from `low` up."""
    keep = allowed[rows]
    values = ranking[rows] if keep.any() else keep
    sure, near = values > high, values >= low
    near ^= sure
    return [iand(sure, keep), iand(near, keep)]
