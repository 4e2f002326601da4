"""The Moore automaton of a study, with its zones, incentives, stages and roads."""

from functools import cache, partial

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.growth.ensemble import Development, Ensemble
from gsvm_gpu.growth.moore import MAX_ZONES, MooreAutomaton
from gsvm_gpu.progress import stage
from gsvm_gpu.workflows.features import momentum_at
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel

_PILOT_RUNS = 10


def quotas_and_zones(land: Landscape, demand: Demand) -> tuple[np.ndarray, np.ndarray | None]:
    """Cells for each year and zone, and the grid of zones. Zone 0, outside them all, gets none."""
    if demand.by_zone is None or not land.zones:
        return demand.yearly[:, None], None
    if len(demand.zones) >= MAX_ZONES:
        raise InputError(
            f"{land.study.path}: there are {len(demand.zones):,} zones; the limit is "
            f"{MAX_ZONES - 1:,}. Merge some."
        )
    quotas = np.pad(demand.by_zone.T, ((0, 0), (1, 0)))
    return quotas[:, : int(land.zones.index.max()) + 1], land.zones.index


def with_incentives(land: Landscape, surface: np.ndarray) -> np.ndarray:
    return surface if land.incentive is None else surface * land.incentive


class MooreStudy:
    """Holds a suitability surface for each stage, ready for any number of runs.

    A later stage's drivers come from the consensus of a few pilot runs, so all runs share them.
    `start` is the model's surface at the start, if it is already known.
    """

    def __init__(
        self,
        land: Landscape,
        model: GrowthModel,
        demand: Demand,
        backend: Backend,
        start: np.ndarray | None = None,
    ) -> None:
        (first, _), stages = land.study.simulate.period, land.stages()
        self.rule, self.seed = model.rule, land.study.simulate.seed
        self.quotas, self._zones = quotas_and_zones(land, demand)
        self.stage_of_step = np.repeat(np.arange(len(stages)), np.diff(stages).ravel())
        momentum = cache(partial(momentum_at, land, first, model.past_growth))

        def surface_from(drivers: DriverStack) -> np.ndarray:
            return model.maps(land, drivers, land.open(first), backend, momentum())[0]

        start = surface_from(model.drivers(land, first)) if start is None else start
        self.surfaces = [with_incentives(land, start)]
        self.automaton = MooreAutomaton(
            land.urban(first),
            land.open(first) > land.excluded,
            zones=self._zones,
            device=backend.name,
        )
        self.roads = land.roads(first)
        for years in stages:
            if land.road_network and self.roads is not None:
                with stage("Growing roads"):
                    self.roads = land.road_network.advance(self.roads, years, self.surfaces[-1])
            if years != stages[-1]:
                urban = land.urban(first)
                pilot = self.simulate(_PILOT_RUNS, steps=years[1] - first)
                urban.reshape(-1)[self.consensus(pilot, steps=years[1] - first).cells] = True
                surface = surface_from(model.drivers(land, years[1], urban, self.roads))
                # A run may not yet have built what the pilot has, and keeps its old value there.
                np.copyto(surface := with_incentives(land, surface), self.surfaces[-1], where=urban)
                self.surfaces.append(surface)

    def simulate(self, runs: int, *, keep: int = 0, steps: int | None = None) -> Ensemble:
        return self.automaton.simulate(
            self.surfaces,
            self.quotas[:steps],
            self.rule,
            runs=runs,
            seed=self.seed,
            stage_of_step=self.stage_of_step[:steps],
            keep=keep,
        )

    def consensus(self, ensemble: Ensemble, steps: int | None = None) -> Development:
        with stage("Choosing the forecast"):
            return ensemble.forecast(self.quotas[:steps], self.surfaces[0], self._zones)
