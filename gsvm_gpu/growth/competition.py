"""The automaton of all land classes, in which transitions compete for the cells of their class."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.protocol.competition import (
    FORBIDDEN,
    LEVELS_PER_UNIT,
    CompetitionWorld,
)
from gsvm_gpu.backends.protocol.moore import FAMILY, GOLDEN_STEP, Growth
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.agreement import ALONE, Among
from gsvm_gpu.growth.batches import Sums
from gsvm_gpu.growth.deadlines import Deadline, settled_counts, steps_in_time
from gsvm_gpu.growth.ensemble import (
    SCRAMBLER,
    Development,
    Ensemble,
    Reference,
    Watcher,
    tally,
)
from gsvm_gpu.growth.moore import LEAST_WEIGHT, MooreRule, checked_stages, with_progress
from gsvm_gpu.growth.options import TOP_LEVEL, Options, tiles_across
from gsvm_gpu.growth.options import ClassChanges as ClassChanges
from gsvm_gpu.wrong_types import naming_wrong_types

_BATCH_BYTES = 2**27
_PUBLISHED_RULE = MooreRule()
BY_LEVELS_ALONE = MooreRule(alpha=0, strength=0, reach=1)


@naming_wrong_types
class ClassAutomaton(Options):
    """A start map and its suitabilities, ready to change under any rule and demand.

    A cell's score for a transition is its suitability, as log-odds, plus the logarithms of a
    `MooreRule`'s neighbourhood weight, for the target class, and of its noise. Each step makes its
    demand with the greatest sum of scores, so adding a constant to a suitability changes nothing.
    A cell changes at most once. Under a rule with no reach, cells with no neighbour of the target
    class are taken last. One seed gives one result on any device and any number of threads.

    Ensembles count options, which are the pairs of a cell and a transition, in place of cells.
    This class turns them into maps. All results lie on its device.

    Parameters
    ----------
    start : uint8 grid
        Class numbers, or NO_CLASS where there are no data, as in a `ClassMap`.
    surfaces : list of Surfaces
        One for each stage, with the same pairs and cells. NaN and -inf forbid a change.
        Values count to the nearest 1/1024, from -32 to 32.
    zones : grid of whole numbers from 0 to 65,535, optional
        Lets each zone have its own demand.
    device : "auto", "cpu" or "cuda"
    rows : slice, optional
        The rows of `start` that the cells and zones belong to. The others are only neighbours.
    """

    def _quotas(self, demand: Array) -> NDArray[np.int64]:
        demand = to_host(demand)
        quotas = demand[:, None] if demand.ndim == 2 else demand
        zones = max(self._zones, quotas.shape[1] if quotas.ndim > 1 else 0)
        expected = 1 if self._zone is None else zones, len(self.pairs)
        if quotas.shape[1:] != expected or (quotas % 1).any() or (quotas < 0).any():
            raise InputError(
                f"demand has the shape {demand.shape}; expected a whole number of cells, 0 or "
                f"more, for each step, each of {expected[0]} zones and {expected[1]} transitions."
            )
        return np.minimum(quotas, len(self._cells)).astype(np.int64)

    def _world(
        self, levels: Array, stages: NDArray[np.integer], rule: MooreRule
    ) -> CompetitionWorld:
        weights = np.maximum(rule.neighbourhood_weight(), LEAST_WEIGHT)
        send = self._backend.asarray

        def as_levels(factors: NDArray[np.floating]) -> Array:
            return send(np.rint(np.log(factors, dtype=float) * LEVELS_PER_UNIT), np.int32)

        return CompetitionWorld(
            columns=self._columns,
            tiles_across=tiles_across(self._columns),
            cells=self._cells,
            windows=self._windows,
            groups=send(self._groups),
            first_option=send(self._first_option),
            target_plane=send(self._target_plane),
            planes=self._planes,
            levels=levels,
            stage_of_step=send(stages, np.int32),
            weights=as_levels(weights),
            noise=as_levels(rule.noise()),
            parcel=max(int(rule.parcel), 1),
        )

    def _allocate(
        self, world: CompetitionWorld, quotas: NDArray[np.int64], keys: NDArray[np.uint32]
    ) -> Growth:
        return self._backend.competition.allocate(world, quotas.reshape(len(quotas), -1), keys)

    def grow(
        self,
        demand: Array,
        rule: MooreRule = _PUBLISHED_RULE,
        *,
        runs: int = 100,
        seed: int = 0,
        first_run: int = 0,
        stage_of_step: Array | None = None,
    ) -> Iterator[Growth]:
        """Yield batches of runs, as the options that they take. The parameters are `simulate`'s."""
        quotas = self._quotas(demand)
        steps, total = len(quotas), int(quotas.sum())
        if runs < 1 or not steps:
            raise InputError(f"runs is {runs}, with {steps} steps; expected 1 or more of each.")
        stages = checked_stages(stage_of_step, steps, len(self._levels))
        world, every = self._world(self._levels, stages, rule), range(first_run, first_run + runs)
        run_bytes = 4 * min(total, len(self._cells)) + 16 * steps * (self._planes.shape[1] + 1)
        size = max(16, self._backend.window_cells(_BATCH_BYTES) // run_bytes)
        possible = None
        for start in range(0, runs, size):
            keys = random_words(self.pairs, seed, every[start : start + size], steps, rule)
            growth = self._allocate(world, quotas, keys)
            for run, placed in enumerate(to_host(growth.ends[:, -1]).tolist()):
                if steps > 1 and placed < (total if possible is None else possible):
                    possible = self._repair(world, quotas, keys[run : run + 1], growth, run)
            yield growth

    def _repair(
        self,
        world: CompetitionWorld,
        quotas: NDArray[np.int64],
        keys: NDArray[np.uint32],
        growth: Growth,
        run: int,
    ) -> int:
        """Remake a run whose early steps took cells that a later step could not do without.

        One step with the whole demand sets those cells aside. Gives how many can change at most.
        """
        whole = world._replace(stage_of_step=world.stage_of_step[:1])
        plan = self._allocate(whole, quotas.sum(axis=0, keepdims=True), keys[:, :1].copy())
        possible = int(plan.ends[0, 0])
        if int(growth.ends[run, -1]) < possible:
            levels = self._set_aside(world.levels, plan.cells[0, :possible])
            again = self._allocate(world._replace(levels=levels), quotas, keys)
            growth.cells[run], growth.ends[run] = again.cells[0], again.ends[0]
        return possible

    def _set_aside(self, levels: Array, options: Array) -> Array:
        """`levels`, with all else forbidden to the cells of these options."""
        xp, allowed = self._backend.xp, levels.copy()
        is_kept = xp.zeros(len(self._cells), bool)
        is_kept[self._places(options)[0]] = True
        for transition, shift in enumerate(self._first_option.tolist()):
            own = self._options_of(transition)
            is_taken = is_kept[own.start - shift : own.stop - shift]
            xp.copyto(allowed[:, own], np.int16(FORBIDDEN), where=is_taken)
        allowed[:, options] = levels[:, options]
        return allowed

    def simulate(
        self,
        demand: Array,
        rule: MooreRule = _PUBLISHED_RULE,
        *,
        runs: int = 100,
        seed: int = 0,
        first_run: int = 0,
        stage_of_step: Array | None = None,
        keep: int = 0,
        reference: Reference | None = None,
        watch: Watcher | None = None,
    ) -> Ensemble:
        """Make many runs, and tally the options that they take.

        Parameters
        ----------
        demand : (steps, transitions) or (steps, zones, transitions) array
            Cells to change. Every run makes it exactly if the cells allow that, and else as much
            of it as they do.
        rule, runs, seed, first_run, stage_of_step, keep
            As for `MooreAutomaton.simulate`.
        reference : Reference, optional
            What to count each run against, from this automaton's `reference`.
        watch : function, optional
            Is shown each batch of runs.

        Returns
        -------
        Ensemble
        """
        options = {"runs": runs, "seed": seed, "first_run": first_run}
        batches = self.grow(demand, rule, stage_of_step=stage_of_step, **options)
        batches = with_progress(batches, runs)
        shape = 1, int(self._edges[-1])
        return tally(self._backend, shape, batches, keep=keep, reference=reference, watch=watch)

    def forecast(
        self,
        ensemble: Ensemble,
        demand: Array,
        later_stages: Mapping[int, int] | None = None,
        early: Mapping[int, Sums] | None = None,
    ) -> ClassChanges:
        """The changes that the runs agree on most, among all that make the demand as they do.

        Ties go to the more suitable cell, then to a fixed scramble. The changes of each transition
        and zone, in order of their mean step, are cut at each step's demand. `later_stages` has
        stages by rising step: a change that one forbids is made before that step, or not at all.
        With `early` counts, the years before each of those steps are settled first.
        """
        quotas, later = self._quotas(demand), later_stages or {}
        levels, times = self._votes(ensemble, quotas, later, early)
        world = self._world(levels, np.zeros(1, int), BY_LEVELS_ALONE)
        keys = random_words(self.pairs, 0, range(1), 1, BY_LEVELS_ALONE)
        best = self._allocate(world, quotas.sum(axis=0, keepdims=True), keys)
        options = best.cells[0, : int(best.ends[0, 0])]
        return self.changes(self._dated(options, ensemble, times, quotas, later))

    def _deadlines(self, options: Array, later: Mapping[int, int]) -> list[Deadline]:
        return [
            Deadline(step, lambda items, of=self._levels[number]: of[options[items]] == FORBIDDEN)  # type: ignore[misc]
            for step, number in later.items()
        ]

    def _votes(
        self,
        ensemble: Ensemble,
        quotas: NDArray[np.int64],
        later: Mapping[int, int],
        early: Mapping[int, Sums] | None,
        rows: slice = slice(None),
        among: Among = ALONE,
    ) -> tuple[Array, Array]:
        """The levels that the consensus is chosen by, and floats that rank its options in time."""
        counts, every, most = ensemble.counts, ensemble.cells, ensemble.runs + bool(later)
        if later:
            cells, _, transitions = self.changes(Development(every, None))
            deadlines = [
                each._replace(early=early[each.step].within(rows)[:, every] if early else None)
                for each in self._deadlines(every, later)
            ]
            ties = (
                lambda items: self._scrambled(cells[items]),
                lambda items: transitions[items].astype(np.uint64),
            )
            sums = counts, ensemble.step_sum, ensemble.runs, self._quota_of(cells, transitions)
            counts, times = settled_counts(*sums, _running(quotas), ties, deadlines, among)
        else:
            times = ensemble.step_sum / counts
        first, per_run = self._levels[0], (2 * TOP_LEVEL) / (most + 1)
        levels = self._backend.xp.full((1, len(first)), FORBIDDEN, np.int16)
        for own in self._parts(ensemble):
            options = every[own]
            # Suitability is worth at most half a run.
            lead = first[options].astype(np.int32) + TOP_LEVEL
            lead = lead * int(per_run / 4) // TOP_LEVEL - TOP_LEVEL
            levels[0][options] = (counts[own] * per_run).astype(np.int32) + lead
        if later:
            levels[0][every[counts == 0]] = FORBIDDEN
        return levels, times

    def _dated(
        self,
        options: Array,
        ensemble: Ensemble,
        times: Array,
        quotas: NDArray[np.int64],
        later: Mapping[int, int],
        among: Among = ALONE,
    ) -> Development:
        """The chosen `options`, each with its step."""
        xp = self._backend.xp
        options = xp.sort(options)
        at = xp.searchsorted(ensemble.cells, options)
        cells, _, transitions = self.changes(Development(options, None))
        keys = (
            times[at].view(np.uint64).__getitem__,
            lambda items: (ensemble.runs - ensemble.counts[at[items]]).astype(np.uint64),
            lambda items: self._scrambled(cells[items]),
        )
        items = xp.arange(len(cells)), self._quota_of(cells, transitions)
        deadlines = self._deadlines(options, later)
        steps = steps_in_time(*items, _running(quotas), keys, deadlines, among)
        return Development(options, self._backend.asarray(steps, np.int16))

    def _scrambled(self, cells: Array) -> Array:
        return (cells.astype(np.uint64) + np.uint64(self._first_cell)) * SCRAMBLER


def _running(quotas: NDArray[np.int64]) -> NDArray[np.int64]:
    """(zones x transitions, steps): the demand up to each step."""
    return quotas.cumsum(axis=0).reshape(len(quotas), quotas[0].size).T


def random_words(
    pairs: NDArray[np.int64], seed: int, runs: range, steps: int, rule: MooreRule
) -> NDArray[np.uint32]:
    """The keys of these runs, from Philox counted by run. Parcels count by family."""
    parcel, planes = int(rule.parcel), len(np.unique(pairs[:, 1]))

    def words(number: int, kind: int, rows: int) -> NDArray[np.uint32]:
        source = np.random.Philox(key=int(seed) % 2**64, counter=[0, kind, number, 0])
        return source.random_raw((rows, planes + 1, 4)).astype(np.uint32)

    keys = np.stack([words(run, 0, steps) for run in runs])
    keys[:, :, -1, 2:] = 0
    for own, run in zip(keys, runs, strict=True) if parcel else ():
        family, member = divmod(run, FAMILY)
        own[..., :2] = words(family, 1, 1)[..., :2]
        own[:, :-1, 1] += np.uint32(member * GOLDEN_STEP >> 16)
        own[:, -1, 2:] = family % parcel, family // parcel % parcel
    keys[:, :, :-1, 0] |= 1
    return keys
