"""The automaton of all classes in the pipeline, with zones, exclusions, stages and roads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import is_tiled
from gsvm_gpu.grids.transitions import NO_CLASS, AnySurfaces, ClassMap, Steering
from gsvm_gpu.growth.competition import ClassAutomaton
from gsvm_gpu.growth.deadlines import EarlyCounts
from gsvm_gpu.growth.ensemble import Ensemble, Reference, Watcher
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.growth.tiled_competition import automaton_for, reworked
from gsvm_gpu.pipeline.accounts import RunRanges
from gsvm_gpu.pipeline.class_forecast import ClassForecast, counted_transitions, in_classes
from gsvm_gpu.pipeline.class_model import ClassModels, map_transitions
from gsvm_gpu.pipeline.class_scene import class_scene, previous_classes
from gsvm_gpu.pipeline.class_surfaces import best_chance, carried_over, changeable_cells, steer
from gsvm_gpu.pipeline.moore import RUNS_FOR_SHAPES
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.progress import stage

_PILOT_RUNS = 3


@dataclass(frozen=True, eq=False)
class ClassSimulator:
    quotas: np.ndarray
    stage_of_step: np.ndarray
    rule: MooreRule
    seed: int
    keep: int = 0

    def simulate(
        self,
        state: ClassAutomaton,
        surfaces: Sequence[Array],
        runs: range,
        reference: Reference | None = None,
        watch: Watcher | None = None,
    ) -> Ensemble:
        """The automaton holds its own surfaces, so `surfaces` is empty."""
        return state.simulate(
            self.quotas,
            self.rule,
            runs=len(runs),
            first_run=runs.start,
            seed=self.seed,
            stage_of_step=self.stage_of_step,
            keep=self.keep,
            reference=reference,
            watch=watch,
        )


class ClassSimulation:
    """As `Simulation`, for all classes. A later stage's drivers come from a few pilot runs."""

    def __init__(self, region: Region, fitted: ClassModels, demand: Demand) -> None:
        assert demand.pairs is not None
        self.region, self.fitted, self.demand = region, fitted, demand
        stages, store, year = region.stages(), region.store, region.settings.period[0]
        self.start = start = region.classes(year)
        self.zones = region.zones.index if demand.zones and region.zones else None
        phases, updates = region.phases(), region.land_updates()
        stage_of_step = np.repeat(np.arange(len(phases)), np.diff(phases).ravel())
        seed = region.settings.seed
        self.simulator = ClassSimulator(demand.class_quotas, stage_of_step, fitted.rule, seed)

        # A scenario's own exclusions only steer, so that it shares the mapped surfaces.
        limits = region.shared_excluded, demand.within
        self._cells = store.call(changeable_cells, start, demand.pairs, *limits, region.backend)
        before = previous_classes(region, year) if fitted.past_growth else None
        self._history = (before, start) if before else None
        self._roads = region.roads(year)
        mapped, surfaces = self._surfaces_of(start, region.drivers(year)), list[AnySurfaces]()
        self._suitability = self._urban_suitability(mapped) if region.urban_codes else None
        self._late_stages: dict[int, int] = {}
        land = seen = start
        for first, last in stages:
            for years in (years for years in phases if first <= years[0] < last):
                if late := region.late_steering(years[0] + 1):
                    self._late_stages[years[0] - year] = len(surfaces)
                surfaces.append(steer(mapped, late, region.backend) if late else mapped)
                if years[1] <= max(updates, default=0):
                    land = self._pilot(land, surfaces[-1], years)
            if self._roads is not None:
                with stage("Growing roads"):
                    pull = self._urban_suitability(surfaces[-1])
                    self._roads = region.advance_roads(self._roads, (first, last), pull)
            if last != stages[-1][1]:
                seen = land if last in updates else replace(seen, year=last)
                mapped = self._later_surfaces(seen, mapped)
        self.inputs = [store.call(Shared, automaton_for, start.index, surfaces, self.zones)]

    @property
    def automaton(self) -> ClassAutomaton:
        return self.inputs[0].on(self.region.backend)

    def forecast(self, ranges: RunRanges | None = None) -> ClassForecast:
        """Make all the runs in this process, show them to `ranges`, and conclude."""
        settings = self.region.settings
        simulator = replace(self.simulator, keep=max(settings.saved_runs, RUNS_FOR_SHAPES))
        watch = self._watcher(ranges) if ranges else None
        runs = range(settings.runs)
        early = EarlyCounts(self.region.backend, self.automaton.size, self._late_stages, watch)
        return self.conclude(simulator.simulate(self.automaton, (), runs, None, early.watch), early)

    def _watcher(self, ranges: RunRanges) -> Watcher:
        """Runs list options. So either the labels or, with tiles, the runs are translated."""
        automaton: Any = self.automaton
        is_counted = counted_transitions(automaton.pairs, self.start.codes, self.region.urban_codes)
        if not is_tiled(self.start.index):
            return ranges.watcher(lambda by: automaton.labels(by.labels, len(by.names), is_counted))
        watch = ranges.watcher()
        return lambda growth: watch(automaton.cells_changed(growth, is_counted))

    def conclude(self, ensemble: Ensemble, early: EarlyCounts | None = None) -> ClassForecast:
        """The forecast that these runs agree on. A run with no randomness settles close calls."""
        with stage("Choosing the forecast"):
            steady = replace(self.simulator, rule=replace(self.simulator.rule, alpha=0))
            votes = _with_casting_vote(ensemble, steady.simulate(self.automaton, (), range(1)))
            changes = self.automaton.forecast(
                votes, self.simulator.quotas, self._late_stages, early
            )
        return ClassForecast(
            self.start,
            self.region.state(self.start.year),
            self.region.urban_codes,
            self.fitted,
            self.demand,
            self.automaton,
            ensemble,
            changes,
            self._suitability,
            self._roads,
        )

    def _surfaces_of(self, land: ClassMap, drivers: DriverStack) -> AnySurfaces:
        region, fitted = self.region, self.fitted
        scene = class_scene(region, land, drivers, densities=fitted.densities)
        unruled = replace(fitted, rule=MooreRule())  # So that all rules share the surfaces.
        surfaces = region.store.call(map_transitions, unruled, scene, self._history, self._cells)
        steering = region.steering
        return (
            region.store.call(steer, surfaces, steering, region.backend) if steering else surfaces
        )

    def _pilot(self, land: ClassMap, surfaces: AnySurfaces, years: tuple[int, int]) -> ClassMap:
        """The land at the end of a stage, as a few runs from `land` agree on it."""
        backend, changed = self.region.backend, land.index != self.start.index
        spent = Steering(np.ones((NO_CLASS, NO_CLASS), bool), changed)
        automaton = automaton_for(
            land.index, [steer(surfaces, [spent], backend)], self.zones, backend
        )
        quotas = self.simulator.quotas[years[0] - self.start.year : years[1] - self.start.year]
        runs = automaton.simulate(
            quotas, self.simulator.rule, runs=_PILOT_RUNS, seed=self.simulator.seed
        )
        index = kept(automaton.land(automaton.forecast(runs, quotas)))
        return ClassMap(years[1], index, land.codes)

    def _later_surfaces(self, land: ClassMap, last: AnySurfaces) -> AnySurfaces:
        urban = in_classes(land, self.region.urban_codes)
        surfaces = self._surfaces_of(land, self.region.drivers(land.year, urban, self._roads))
        return carried_over(last, surfaces, land.index)

    def _urban_suitability(self, surfaces: AnySurfaces) -> Array:
        """The chance of the likeliest urban class on other land; with none, of any change."""
        is_counted = counted_transitions(surfaces.pairs, self.start.codes, self.region.urban_codes)
        return best_chance(surfaces, is_counted, self.region.state(self.start.year).developable)


def _with_casting_vote(ensemble: Ensemble, run: Ensemble) -> Ensemble:
    """One more `run`, counted sqrt(runs) times: twice what chance alone may add to a count.

    It votes only for changes that some other run made.
    """
    weight = math.isqrt(ensemble.runs)

    def within(rows: slice) -> Ensemble:
        own, casting = ensemble.within(rows), run.within(rows)
        xp, counts, step_sum = own.backend.xp, own.counts.copy(), own.step_sum.copy()
        if len(own.cells):
            at = xp.minimum(xp.searchsorted(own.cells, casting.cells), len(own.cells) - 1)
            shared = xp.flatnonzero(own.cells[at] == casting.cells)
            counts[at[shared]] += np.uint32(weight)
            step_sum[at[shared]] += casting.step_sum[shared] * np.uint32(weight)
        return replace(own, runs=own.runs + weight, counts=counts, step_sum=step_sum)

    return reworked(ensemble, within, ensemble.runs + weight)
