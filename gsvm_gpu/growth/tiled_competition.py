"""The automaton of all classes on a tiled region. Its results are those of `ClassAutomaton`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.backends.protocol.competition import STEP
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.grids.agreement import Among, agreed
from gsvm_gpu.grids.stored import shelved
from gsvm_gpu.grids.tiles import Tiled, by_tiles, is_tiled, over_tiles, tile_at
from gsvm_gpu.grids.transitions import AnySurfaces
from gsvm_gpu.growth.batches import (
    AnyDevelopment,
    Development,
    Sums,
    TiledGrowth,
    listed_by_tile,
)
from gsvm_gpu.growth.competition import BY_LEVELS_ALONE, ClassAutomaton, random_words
from gsvm_gpu.growth.ensemble import Ensemble, TiledEnsemble, Watcher, tally
from gsvm_gpu.growth.moore import MooreRule, with_progress
from gsvm_gpu.growth.options import ClassChanges, entering
from gsvm_gpu.growth.prices import Wholes
from gsvm_gpu.growth.tiled_bids import Contest, Run
from gsvm_gpu.growth.tiled_options import Part, Parts

_PILOT_RUNS, _MOST_RUNS = 4, 24
"""In the first batch, whose prices guide the others, and in a later one."""
_CELLS_PER_CHANGE = 3
"""A batch's changes are at most one for so many cells, which bounds their space on disk."""


def automaton_for(
    start: Array, surfaces: Sequence[AnySurfaces], zones: Array | None, backend: Backend
) -> Any:
    """A `ClassAutomaton`, or if `start` is tiled a `TiledClassAutomaton`."""
    if is_tiled(start):
        return TiledClassAutomaton(start, surfaces, zones)
    return ClassAutomaton(start, surfaces, zones=zones, device=backend.name)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class TiledChanges:
    parts: Parts
    options: AnyDevelopment

    def within(self, rows: slice) -> ClassChanges:
        return self.parts.at(rows).changes(self.options.within(rows))


@dataclass(frozen=True, eq=False)
class _Reworked(TiledEnsemble):
    work: Callable[[slice], Ensemble]

    def within(self, rows: slice) -> Ensemble:
        return self.work(rows)


def reworked(ensemble: Any, work: Callable[[slice], Ensemble], runs: int) -> Any:
    """The ensemble of so many `runs` that `work` gives for each tile of another."""
    if isinstance(ensemble, Ensemble):
        return work(slice(None))
    return _Reworked(ensemble.like, runs, ensemble.sums, ensemble.saved_runs, work)


class TiledClassAutomaton:
    """Its methods are as `ClassAutomaton`'s, and give tiled grids, ensembles and lists.

    Each tile numbers its own options.
    """

    size = 0

    def __init__(self, start: Tiled, surfaces: Sequence[AnySurfaces], zones: Tiled | None) -> None:
        self.pairs, self._start = surfaces[0].pairs, start
        self._zones = 1 if zones is None else int(zones.max()) + 1
        self._parts = Parts.of(start, surfaces, zones, self._zones)

    def _quotas(self, demand: Array) -> Wholes:
        """(steps, zones x transitions). A zone beyond the map's last has no cells to give."""
        quotas = demand[:, None] if demand.ndim == 2 else demand[:, : self._zones]
        return quotas.reshape(len(quotas), -1).astype(np.int64)

    def _grow(self, contest: Contest, seed: int, runs: range) -> Iterator[TiledGrowth]:
        (steps, _), possible = contest.quotas.shape, int(contest.quotas.sum())
        most = min(max(self._start.size // (_CELLS_PER_CHANGE * possible + 1), 1), _MOST_RUNS)
        known = defaultdict[int, list[Wholes]](list)
        while runs:
            size = most if known else min(most, _PILOT_RUNS)
            keys = random_words(self.pairs, seed, runs[:size], steps, contest.rule)
            made, placed = contest.run(keys, known)
            for at, own in enumerate(keys[:, None] if steps > 1 else ()):
                if placed[at] < possible:  # As `ClassAutomaton._repair` does.
                    whole = replace(contest, quotas=contest.quotas.sum(axis=0, keepdims=True))
                    (plan,), (possible,) = whole.run(own[:, :1])
                    if placed[at] < possible:
                        (made[at],), _ = replace(contest, plan=plan).run(own)
            runs = runs[size:]
            yield _batch(self._parts, partial(_options_taken, self._parts, made, steps))

    def simulate(
        self,
        demand: Array,
        rule: MooreRule,
        *,
        runs: int,
        seed: int,
        first_run: int = 0,
        stage_of_step: Array | None = None,
        keep: int = 0,
        reference: None = None,
        watch: Watcher | None = None,
    ) -> TiledEnsemble:
        stages = [0] * len(demand) if stage_of_step is None else list(map(int, stage_of_step))
        contest = Contest(self._parts, rule, self._quotas(demand), stages)
        batches = with_progress(self._grow(contest, seed, range(first_run, first_run + runs)), runs)
        return tally(self._start.backend, self._start.shape, batches, keep=keep, watch=watch)

    def cells_changed(self, growth: TiledGrowth, is_counted: NDArray[np.bool_]) -> TiledGrowth:
        """A batch of runs as the cells that change by some transitions."""
        parts = self._parts

        def keep(rows: slice) -> Iterator[tuple[Array, Array]]:
            part, (options, ends) = parts.at(rows), growth.within(rows)
            for own, own_ends in zip(options, ends, strict=True):
                changes = part.changes(Development(own[: int(own_ends[-1])], None))
                at = part.backend.asarray(is_counted)[changes.transitions].nonzero()[0]
                yield changes.cells[at], at.searchsorted(own_ends)

        return _batch(parts, keep)

    def forecast(
        self,
        ensemble: TiledEnsemble,
        demand: Array,
        later_stages: Mapping[int, int] | None = None,
        early: Mapping[int, Sums] | None = None,
    ) -> TiledChanges:
        parts, like, quotas, later = self._parts, self._start, self._quotas(demand), later_stages
        if not quotas.any():
            nothing = Development(np.empty(0, np.uint32), np.empty(0, np.int16))
            return self.changes(listed_by_tile(lambda _: nothing, like))
        early = dict(early or {})  # Without its watcher, which no worker needs.

        def vote(rows: slice, among: Among) -> Sequence[Array]:
            own = ensemble.within(rows)
            return parts.at(rows)._votes(own, quotas, later or {}, early, rows, among)

        votes, total = shelved(agreed(vote, like), like), quotas.sum(axis=0, keepdims=True)
        keys = random_words(self.pairs, 0, range(1), 1, BY_LEVELS_ALONE)
        (best,), _ = Contest(replace(parts, levels=votes), BY_LEVELS_ALONE, total, [0]).run(keys)

        def date(rows: slice, among: Among) -> Development:
            part, tile = parts.at(rows), tile_at(like, rows.start)
            chosen = part.options(best.within(tile)), ensemble.within(rows)
            times = like.backend.asarray(votes.get(tile, 2, 1)[0])
            return part._dated(*chosen, times, quotas, later or {}, among)

        return self.changes(listed_by_tile(agreed(date, like), like))

    def changes(self, run: AnyDevelopment) -> TiledChanges:
        return TiledChanges(self._parts, run)

    def _by_tile(self, method: Callable[..., Any], of: Any, *others: Any) -> Callable[[slice], Any]:
        parts = self._parts
        return lambda rows: method(parts.at(rows), of.within(rows), *others)

    def _grid(self, dtype: DTypeLike, method: Callable[..., Array], *arguments: Any) -> Array:
        work = self._by_tile(method, *arguments)
        return by_tiles(lambda rows: [work(rows)], self._start, dtype)[0]

    def placed(self, changes: TiledChanges, zones: int | None = None) -> NDArray[np.int64]:
        work = self._by_tile(Part.placed, changes, zones or self._zones)
        return sum(over_tiles(work, self._start))  # type: ignore[return-value]

    def land(self, changes: TiledChanges) -> Array:
        return self._grid(np.uint8, Part.land, changes)

    def change_step(self, changes: TiledChanges) -> Array:
        return self._grid(np.int16, Part.change_step, changes)

    def growth(self, changes: TiledChanges, is_counted: NDArray[np.bool_]) -> AnyDevelopment:
        return listed_by_tile(self._by_tile(Part.growth, changes, is_counted), self._start)

    def probability(self, ensemble: TiledEnsemble, number: int) -> Array:
        return self._grid(np.float32, Part.probability, ensemble, number)

    def change_probability(self, ensemble: TiledEnsemble) -> Array:
        return self._grid(np.float32, Part.change_probability, ensemble)

    def gains(self, ensemble: TiledEnsemble, numbers: Sequence[int]) -> TiledEnsemble:
        is_counted = entering(self.pairs, numbers)
        saved = [self.growth(self.changes(run), is_counted) for run in ensemble.saved_runs]
        work = self._by_tile(Part.by_cell, ensemble, is_counted)
        return replace(reworked(ensemble, work, ensemble.runs), saved_runs=saved)


def _options_taken(
    parts: Parts, runs: Sequence[Run], steps: int, rows: slice
) -> Iterator[tuple[Array, Array]]:
    part = parts.at(rows)
    for changes in (run.within(tile_at(parts.start, rows.start)) for run in runs):
        yield part.options(changes), changes[:, STEP].searchsorted(np.arange(steps), side="right")


def _batch(parts: Parts, runs_in: Callable[[slice], Iterator[tuple[Array, Array]]]) -> TiledGrowth:
    """`runs_in` gives a row of a tile's `Growth` for each run."""
    like = parts.start

    def gather(rows: slice) -> Growth:
        lists, ends = zip(*runs_in(rows), strict=True)
        table = np.zeros((len(lists), max(map(len, lists))), np.uint32)
        for row, own in zip(table, lists, strict=True):
            row[: len(own)] = to_host(own)
        return Growth(table, np.array(list(map(to_host, ends)), np.int64))

    shelf, most = shelved(gather, like), int(parts.groups.transitions.max(initial=1))
    ends = sum(over_tiles(lambda rows: shelf.get(tile_at(like, rows.start), 2, 1)[0], like))
    return TiledGrowth(shelf, like, like.backend.asarray(ends), per_cell=most)
