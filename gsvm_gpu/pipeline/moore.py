"""The Moore automaton in the pipeline, with zones, incentives, stages and roads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.growth.ensemble import Ensemble, Reference
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule
from gsvm_gpu.pipeline.model import FittedModels, TransitionModel
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.scene import Scene, with_urban_density
from gsvm_gpu.pipeline.simulation import Forecast, Simulation, allowed_cells, grown, on_device
from gsvm_gpu.progress import stage

RUNS_FOR_SHAPES = 3
"""Single runs that are always kept, so that their patches can be scored."""
_PILOT_RUNS = 10
_MAX_REPLAYED_STAGES = 25
"""Pilot runs start afresh from their consensus this often, so that time grows with the stages."""


@dataclass(frozen=True, eq=False)
class MooreSimulator:
    quotas: np.ndarray
    stage_of_step: np.ndarray
    rule: MooreRule
    seed: int
    keep: int = 0

    def simulate(
        self,
        state: MooreAutomaton,
        surfaces: Sequence[Array],
        runs: range,
        reference: Reference | None = None,
    ) -> Ensemble:
        return state.simulate(
            surfaces,
            self.quotas,
            self.rule,
            runs=len(runs),
            first_run=runs.start,
            seed=self.seed,
            stage_of_step=self.stage_of_step[: len(self.quotas)],
            keep=self.keep,
            reference=reference,
        )


class MooreSimulation(Simulation):
    """A later stage's drivers come from the consensus of a few pilot runs. All runs share them."""

    simulator: MooreSimulator

    def __init__(self, region: Region, fitted: FittedModels, demand: Demand | None) -> None:
        super().__init__(region, fitted, demand)
        model, stages, store = fitted.transition, region.stages(), region.store
        assert model and demand
        stage_of_step = np.repeat(np.arange(len(stages)), np.diff(stages).ravel())
        seed = region.settings.seed
        self.simulator = MooreSimulator(demand.quotas, stage_of_step, model.rule, seed)

        scene = model.scene(region, self.start.year)
        factor = scene.past_growth_factor(model.past_growth)  # Held, so that stages share it.
        self._surfaces = [self.with_incentives(model.suitability(scene))]
        limits = region.excluded, demand.within, self.zones
        self._automaton = store.call(_shared_automaton, self.start, *limits, region.backend)
        self._roads = region.roads(self.start.year)
        pilot_start, automaton = self.start, self._automaton.on(region.backend)
        for number, years in enumerate(stages, 1):
            if self._roads is not None:
                with stage("Growing roads"):
                    self._roads = region.advance_roads(self._roads, years, self._surfaces[-1])
            if years == stages[-1]:
                break
            state = self._pilot(automaton, pilot_start, years[1])
            self._surfaces.append(self._surface_of(state, model, scene))
            if not number % _MAX_REPLAYED_STAGES:
                pilot_start = state
                automaton = _shared_automaton(state, *limits, region.backend).on(region.backend)
        del factor
        shared = [store.call(Shared, on_device, surface) for surface in self._surfaces]
        self.inputs = [self._automaton, *shared]

    def forecast(self) -> Forecast:
        settings = self.region.settings
        simulator = replace(self.simulator, keep=max(settings.saved_runs, RUNS_FOR_SHAPES))
        automaton = self._automaton.on(self.region.backend)
        return self.conclude(simulator.simulate(automaton, self._surfaces, range(settings.runs)))

    def conclude(self, ensemble: Ensemble) -> Forecast:
        surface = self._surfaces[0]
        new = self.consensus(ensemble, surface)
        return Forecast(self.start, self.fitted, self.demand, surface, ensemble, new, self._roads)

    def _pilot(self, automaton: MooreAutomaton, start: LandState, year: int) -> LandState:
        """The land in `year`, as a few runs from `start` agree on it."""
        steps = slice(start.year - self.start.year, year - self.start.year)
        quotas, stages = self.simulator.quotas[steps], self.simulator.stage_of_step[steps]
        simulator = replace(self.simulator, quotas=quotas, stage_of_step=stages - stages[0])
        runs = simulator.simulate(automaton, self._surfaces[stages[0] :], range(_PILOT_RUNS))
        new = runs.forecast(quotas, self._surfaces[0], self.zones)
        return replace(start, year=year, urban=grown(start, new))

    def _surface_of(self, state: LandState, model: TransitionModel, scene: Scene) -> Array:
        region, urban = self.region, state.urban
        drivers = region.drivers(state.year, urban, self._roads)
        if model.urban_density:
            drivers = with_urban_density(drivers, state, region.grid)
        surface = self.with_incentives(model.suitability(replace(scene, drivers=drivers)))
        # A run may not yet have built what the pilot has, and keeps its old value there.
        return region.backend.xp.where(urban, self._surfaces[-1], surface)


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
    return MooreAutomaton(backend.asarray(urban), allowed, zones=zones, device=backend.name)
