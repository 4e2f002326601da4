"""The Moore automaton in the pipeline, with zones, incentives, stages and roads."""

from dataclasses import replace

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import cellwise
from gsvm_gpu.growth.deadlines import EarlyCounts
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.growth.moore import MooreAutomaton
from gsvm_gpu.growth.tiled_moore import automaton_for
from gsvm_gpu.growth.variation import PLAIN_RUNS, VariedRuns, scale_odds
from gsvm_gpu.pipeline.accounts import RunRanges
from gsvm_gpu.pipeline.model import FittedModels, TransitionModel
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.scene import Scene, with_urban_density
from gsvm_gpu.pipeline.simulation import Forecast, Simulation, allowed_cells, grown, on_device
from gsvm_gpu.progress import stage

RUNS_FOR_SHAPES = 3
"""Single runs that are always kept, so that their patches can be scored."""
_MAX_REPLAYED_STAGES = 25
"""Pilot runs start afresh from their consensus this often, so that time grows with the stages."""


class MooreSimulation(Simulation):
    """A later stage's drivers come from the consensus of a few pilot runs. All runs share them."""

    simulator: VariedRuns

    def __init__(self, region: Region, fitted: FittedModels, demand: Demand | None) -> None:
        super().__init__(region, fitted, demand)
        model, stages, store = fitted.transition, region.stages(), region.store
        assert model and demand
        phases, updates = region.phases(), region.land_updates()
        stage_of_step = np.repeat(np.arange(len(phases)), np.diff(phases).ravel())
        settings = region.settings
        spread = settings.model.demand_spread * demand.is_estimated
        self.simulator = VariedRuns(demand.quotas, stage_of_step, model.rule, settings.seed, spread)

        scene = model.scene(region, self.start.year)
        past_growth = model.past_growth_in(scene)  # Held, so that stages share it.
        if settings.model.refits and settings.runs > PLAIN_RUNS:
            surface, shifts = model.suitability_and_refits(scene)
        else:
            surface, shifts = model.suitability(scene), []
        surface = self.with_incentives(surface)
        self._surfaces: list[Array] = []
        self._late_surfaces: dict[int, Array] = {}
        limits = region.excluded, demand.within, self.zones
        self._automaton = store.call(_shared_automaton, self.start, *limits, region.backend)
        self._roads = region.roads(self.start.year)
        state = pilot_start = self.start
        automaton = self._automaton.on(region.backend)
        for first, last in stages:
            for year in (year for year, _ in phases if first <= year < last):
                self._add_phase(surface, year)
            if self._roads is not None:
                with stage("Growing roads"):
                    self._roads = region.advance_roads(
                        self._roads, (first, last), self._surfaces[-1]
                    )
            if last == stages[-1][1]:
                break
            if last in updates:
                state = self._pilot(automaton, pilot_start, last)
                if not (updates.index(last) + 1) % _MAX_REPLAYED_STAGES:
                    pilot_start = state
                    automaton = _shared_automaton(state, *limits, region.backend).on(region.backend)
            surface = self._surface_of(replace(state, year=last), model, scene, surface)
        del past_growth
        self._surfaces += shifts
        shared = [store.call(Shared, on_device, surface) for surface in self._surfaces]
        self.inputs = [self._automaton, *shared]

    def forecast(self, ranges: RunRanges | None = None) -> Forecast:
        settings = self.region.settings
        simulator = replace(self.simulator, keep=max(settings.saved_runs, RUNS_FOR_SHAPES))
        automaton = self._automaton.on(self.region.backend)
        watch = ranges.watcher() if ranges else None
        early = EarlyCounts(self.region.backend, self.region.grid.size, self._late_surfaces, watch)
        ensemble = simulator.simulate(
            automaton, self._surfaces, range(settings.runs), None, early.watch
        )
        if settings.is_policy:
            return self.conclude(ensemble, early)
        spread = simulator.sources_of_spread(automaton, self._surfaces, settings.runs)
        return replace(self.conclude(ensemble, early), sources_of_spread=spread)

    def with_incentives(self, surface: Array) -> Array:
        incentive = self.region.incentive
        if incentive is None or not self.simulator.rule.odds:
            return super().with_incentives(surface)
        return self.region.store.call(_odds_times, surface, incentive)

    def conclude(self, ensemble: Ensemble, early: EarlyCounts | None = None) -> Forecast:
        surface = self._surfaces[0]
        with stage("Choosing the forecast"):
            new = self.simulator.consensus(
                ensemble, surface, self.zones, later_surfaces=self._late_surfaces, early=early
            )
        return Forecast(self.start, self.fitted, self.demand, surface, ensemble, new, self._roads)

    def _pilot(self, automaton: MooreAutomaton, start: LandState, year: int) -> LandState:
        """The land in `year`, as a few runs from `start` agree on it."""
        steps = slice(start.year - self.start.year, year - self.start.year)
        quotas, stages = self.simulator.quotas[steps], self.simulator.stage_of_step[steps]
        simulator = replace(self.simulator, quotas=quotas, stage_of_step=stages - stages[0])
        runs = simulator.simulate(automaton, self._surfaces[stages[0] :], range(PLAIN_RUNS))
        new = simulator.consensus(runs, self._surfaces[0], self.zones)
        return replace(start, year=year, urban=kept(grown(start, new)))

    def _add_phase(self, surface: Array, year: int) -> None:
        """The surface for the growth after `year`, under the policies that have begun by then."""
        if (factors := self.region.late_factors(year + 1)) is not None:
            surface = (
                _odds_times(surface, factors) if self.simulator.rule.odds else surface * factors
            )
            self._late_surfaces[year - self.start.year] = surface
        self._surfaces.append(surface)

    def _surface_of(
        self, state: LandState, model: TransitionModel, scene: Scene, last: Array
    ) -> Array:
        region, urban = self.region, state.urban
        drivers = region.drivers(state.year, urban, self._roads)
        if model.urban_density:
            drivers = with_urban_density(drivers, state, region.grid)
        surface = self.with_incentives(model.suitability(replace(scene, drivers=drivers)))
        # A run may not yet have built what the pilot has, and keeps its old value there.
        return kept(cellwise(_where, urban, last, surface))


def _where(*grids: Array) -> Array:
    return backend_of(*grids).xp.where(*grids)


def _odds_times(surface: Array, incentive: Array) -> Array:
    return scale_odds(surface, incentive.__getitem__)


def _shared_automaton(
    start: LandState,
    excluded: Array | None,
    within: Array | None,
    zones: Array | None,
    backend: Backend,
) -> Shared:
    shared = Shared(_make_automaton, start.urban, allowed_cells(start, excluded, within), zones)
    shared.on(backend)  # Made now, so that the store counts its memory.
    return shared


def _make_automaton(
    urban: Array, allowed: Array, zones: Array | None, backend: Backend
) -> MooreAutomaton:
    return automaton_for(urban, allowed, zones, backend)
