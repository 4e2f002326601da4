"""Two rules that place every transition without drivers, for a forecast of all classes to beat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, zip_longest

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.drivers.classes import number_classes
from gsvm_gpu.grids.agreement import Among, agreed
from gsvm_gpu.grids.checks import CellSize
from gsvm_gpu.grids.layer import equals_code
from gsvm_gpu.grids.ranks import cuts_passed, float_key
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tile_lists import TileLists
from gsvm_gpu.grids.tiles import by_rows, by_tiles, over_tiles
from gsvm_gpu.pipeline.rules import nearness_to, past_growth_rate
from gsvm_gpu.validation.class_scores import NEAREST_CLASS, PAST_CHANGE, Transitions

_SAMPLED_CELLS = 1 << 17

type _Pair = tuple[int, int]
type _Shortlist = Callable[[slice], tuple[Array, Array]]
"""Gives some cells of a tile, counted from its first, and their ranks."""


@dataclass(frozen=True, eq=False)
class CodeMap:
    """A grid of class codes, and where it has data."""

    codes: Array
    valid: Array

    def holds(self, code: int) -> Array:
        return equals_code(self.codes, code) & self.valid


def class_rules(
    start: CodeMap,
    scored: Array,
    demand: Transitions,
    earlier: CodeMap | None = None,
    cell_size: CellSize = 1.0,
    seed: int = 0,
) -> dict[str, Array]:
    """The start map with `demand` placed on its `scored` cells by each rule, as grids of codes.

    A transition takes the cells nearest to its target class or, given an `earlier` map, those
    where that class gained the largest share of the land nearby. The rarest transition chooses
    first. Ties fall by a draw keyed on seed and cell.
    """
    if not demand:
        return dict.fromkeys([NEAREST_CLASS, *[PAST_CHANGE] * bool(earlier)], start.codes)
    turns: dict[int, list[_Pair]] = {}
    for pair in sorted(demand, key=lambda pair: (demand[pair], pair)):
        turns.setdefault(pair[0], []).append(pair)
    numbers = {source: number for number, source in enumerate(turns, 1)}
    sources = kept(number_classes(start.codes, numbers) * scored)

    def past_change(target: int) -> Array:
        assert earlier
        could_gain = start.valid & earlier.valid & ~earlier.holds(target)
        could_gain, gained = kept_together([could_gain, could_gain & start.holds(target)])
        if not gained.any():
            return gained.astype(np.float32)
        return past_growth_rate(could_gain, gained, scored)

    def place(rank_for: Callable[[int], Array]) -> Array:
        """One ranking is held at a time. It leaves each transition a shortlist that is long enough
        even if all the rarer ones choose from it."""
        targets, shortlists = sorted({target for _, target in demand}), dict[_Pair, _Shortlist]()
        for target in targets:
            lengths = {
                pair: (numbers[pair[0]], length)
                for pairs in turns.values()
                for pair, length in zip(pairs, accumulate(demand[p] for p in pairs), strict=True)
                if pair[1] == target
            }
            found = _shortlists(kept(rank_for(target)), sources, dict(lengths.values()))
            shortlists.update(zip(lengths, found, strict=True))
        land = start.codes
        land = land.astype(np.result_type(land.dtype, *map(np.min_scalar_type, targets)))
        for turn in zip_longest(*turns.values()):
            choices = {pair: (shortlists.pop(pair), demand[pair]) for pair in turn if pair}
            choose = agreed(partial(_after_turn, land, choices, seed), land)
            land = kept(*by_tiles(choose, land, land.dtype))
        return land

    rankings = {NEAREST_CLASS: lambda target: nearness_to(start.holds(target), cell_size)}
    rankings |= {PAST_CHANGE: past_change} if earlier else {}
    return {name: place(rank_for) for name, rank_for in rankings.items()}


def _shortlists(ranking: Array, sources: Array, lengths: dict[int, int]) -> list[_Shortlist]:
    """For each number in `lengths`, at least so many of its cells in `sources`: the highest."""
    backend, step = backend_of(ranking), ranking.size // _SAMPLED_CELLS | 1

    def sample(rows: slice) -> list[np.ndarray]:
        first = -rows.start * ranking.shape[1] % step
        return [to_host(grid[rows].ravel()[first::step].copy()) for grid in (ranking, sources)]

    def list_above(floors: Array, rows: slice) -> list[Array]:
        ranks, own = ranking[rows], sources[rows]
        is_high = by_rows(lambda part: ranks[part] >= floors.take(own[part]), own, bool)
        cells = backend.xp.flatnonzero(is_high).astype(np.uint32)
        source = own.take(cells)
        lists = [cells[source == number] for number in lengths]
        sizes = backend.asarray(np.array(list(map(len, lists))))
        return [sizes, *(part for each in lists for part in (each, ranks.take(each)))]

    ranks, own = map(np.concatenate, zip(*over_tiles(sample, ranking), strict=True))
    floors = np.full(np.iinfo(sources.dtype).max + 1, np.nan, np.float32)
    for number, length in lengths.items():
        sampled, place = np.sort(ranks[own == number]), 3 * length // (2 * step) + 32
        floors[number] = sampled[-place] if place < len(sampled) else -np.inf
    while True:
        lists = TileLists(partial(list_above, backend.asarray(floors.copy())), sources)
        sizes = sum(over_tiles(partial(_sizes, lists), sources))
        numbers = np.array(list(lengths))[sizes < np.array(list(lengths.values()))]
        if np.isneginf(floors[numbers]).all():
            return [partial(_listed, lists, 1 + 2 * at) for at in range(len(lengths))]
        floors[numbers] = -np.inf


def _sizes(lists: TileLists, rows: slice) -> np.ndarray:
    return to_host(lists.get(rows, 0))


def _listed(lists: TileLists, first: int, rows: slice) -> tuple[Array, Array]:
    return lists.get(rows, first), lists.get(rows, first + 1)


def _after_turn(
    land: Array, choices: dict[_Pair, tuple[_Shortlist, int]], seed: int, rows: slice, among: Among
) -> list[Array]:
    """A tile of `land`, once each of some transitions from different classes has had its cells."""
    backend, own, first_cell = backend_of(land), land[rows].copy(), rows.start * land.shape[1]
    xp, free = backend.xp, list[tuple[Array, Array, Array]]()
    for (source, _), (shortlist, _) in choices.items():
        cells, ranks = shortlist(rows)
        is_free = equals_code(own.take(cells), source)
        free.append((cells[is_free], ranks[is_free], xp.full(int(is_free.sum()), len(free), "u2")))
    cells, ranks, choice = map(xp.concatenate, zip(*free, strict=True))
    keys = (
        lambda items: float_key(-ranks[items]),
        lambda items: backend.measures.tie_draws(cells[items].astype(np.int64) + first_cell, seed),
    )
    cuts = np.array([[count] for _, count in choices.values()])
    is_chosen = cuts_passed(xp.arange(len(cells)), choice, cuts, keys, among) == 0
    targets = backend.asarray(np.array([target for _, target in choices]), own.dtype)
    own.reshape(-1)[cells[is_chosen]] = targets[choice[is_chosen]]
    return [own]
