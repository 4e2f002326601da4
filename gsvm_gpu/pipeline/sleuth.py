"""SLEUTH in the pipeline: its layers, its calibration, and meeting a demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.growth.ensemble import Development, Ensemble, Reference
from gsvm_gpu.growth.sleuth.forecast import choose_cutoff
from gsvm_gpu.growth.sleuth.model import Calibration, Sleuth
from gsvm_gpu.growth.sleuth.scores import choose_score
from gsvm_gpu.growth.sleuth.settings import (
    LONGEST_SIDE,
    RULE_NAMES,
    Coefficients,
    Rules,
    check_job,
)
from gsvm_gpu.growth.sleuth.world import CLOSED
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.rules import best_cells
from gsvm_gpu.pipeline.scene import scene_at
from gsvm_gpu.pipeline.simulation import Forecast, Simulation, allowed_cells, grown
from gsvm_gpu.progress import note

_ROAD_SIGMA = 16


@dataclass(frozen=True, eq=False)
class SleuthSimulator:
    """SLEUTH decides its own quantity, and its one surface is already part of its state."""

    coefficients: Coefficients
    stop: int
    seed: int

    def simulate(
        self, state: Sleuth, surfaces: Sequence[Array], runs: range, reference: Reference | None
    ) -> Ensemble:
        options: dict[str, Any] = {"stop": self.stop, "seed": self.seed, "reference": reference}
        return state.simulate(self.coefficients, runs=runs, **options).ensemble


@dataclass(frozen=True, eq=False)
class _Inputs:
    """All that a `Sleuth` is made of."""

    states: list[LandState]
    roads: dict[int, Array]
    slope: Array | None
    closed: Array | None
    graded_exclusion: Array | None
    guide: Array | None
    rules: Rules
    backend: Backend
    within: Array | None = None


class SleuthSimulation(Simulation):
    """Calibrates on the maps of the calibration period, unless it is given coefficients."""

    simulator: SleuthSimulator
    _calibration: Calibration | None = None

    def __init__(self, region: Region, fitted: FittedModels, demand: Demand | None) -> None:
        super().__init__(region, fitted, demand)
        settings = region.settings
        given = dict(settings.sleuth.coefficients or fitted.coefficients or {})
        coefficients = Coefficients(**given) if given else self._calibrate()
        self.fitted = replace(self.fitted, coefficients=coefficients._asdict())
        self.simulator = SleuthSimulator(coefficients, settings.period[1], settings.seed)

        guide = self._guide(self.start.year)
        self._surface = None if guide is None else self.with_incentives(guide)
        chance = region.incentive if guide is None else self._surface
        roads = self._roads_ahead(chance)
        self._roads = roads.get(settings.period[1])
        inputs = self._inputs([self.start], roads, chance)
        inputs = replace(inputs, within=demand.within if demand else None)
        self.inputs = [region.store.call(_shared_model, inputs)]

    def forecast(self) -> Forecast:
        settings, plan = self.region.settings, self.simulator
        model = self.inputs[0].on(self.region.backend)
        runs = model.simulate(
            plan.coefficients, stop=plan.stop, runs=range(settings.runs), seed=plan.seed
        )
        won = (runs.won / settings.runs).tolist()
        summary = {
            "variant": settings.sleuth.variant,
            "coefficients": self.fitted.coefficients,
            "cutoff": choose_cutoff(runs.ensemble, settings.sleuth.cutoff),
            "mean_growth": sum(won),
            "mean_growth_by_rule": dict(zip(RULE_NAMES, won, strict=True)),
            "calibration": self._calibration.summary() if self._calibration else None,
        }
        forecast = self.conclude(runs.ensemble)
        return replace(forecast, sleuth=summary, growth_rule=runs.leading_rule())

    def conclude(self, ensemble: Ensemble) -> Forecast:
        surface, xp = self._surface, self.region.backend.xp
        if surface is None:
            surface = xp.where(self.start.developable, ensemble.probability(), np.float32(np.nan))
        if not self.demand:
            new = ensemble.above(choose_cutoff(ensemble, self.region.settings.sleuth.cutoff))
        else:
            new = self.consensus(ensemble, surface)
            if self.zones is None and len(new.cells) < self.demand.total:
                new = self._topped_up(new, self.demand)
        return Forecast(self.start, self.fitted, self.demand, surface, ensemble, new, self._roads)

    def _guide(self, year: int) -> Array | None:
        """P alone: past growth is unknown at the first date, and would shift the level between."""
        if not (model := self.fitted.transition):
            return None
        return model.probability(scene_at(self.region, year, urban_density=model.urban_density))

    def _inputs(self, states: list[LandState], roads: dict[int, Array], guide: Array) -> _Inputs:
        region, settings = self.region, self.region.settings.sleuth
        limits = region.excluded, region.graded_exclusion
        if settings.variant == "unrestricted" and any(each is not None for each in limits):
            note("The unrestricted variant of SLEUTH builds on excluded land too.")
            limits = None, None
        return _Inputs(states, roads, region.slope, *limits, guide, settings.rules, region.backend)

    def _calibrate(self) -> Coefficients:
        region, settings = self.region, self.region.settings.sleuth
        first, last = region.settings.calibration_period
        states = [region.state(year) for year in region.years if first <= year <= last]
        years = [first, *(year for year in region.road_years() if first < year <= last)]
        roads = {year: region.roads(year) for year in years if region.road_years()}
        job = {
            "search": settings.search,
            "score": settings.score,
            "ranges": [
                range(low, high + 1, step if settings.search == "grid" else 1)
                for _, (low, high, step) in settings.ranges
            ],
            "runs": settings.calibration_runs,
            "seed": region.settings.seed,
            "store": region.store.disk,
        }
        inputs = self._inputs(states, roads, self._guide(first))
        self._calibration = calibration = region.store.call(_calibrate, inputs, job)
        learnt = self.fitted.period  # A loaded guide may have learnt from other years.
        self.fitted = replace(self.fitted, period=(min(learnt[0], first), max(learnt[1], last)))
        # The carried coefficients belong to the last year; an earlier start replays the period.
        return calibration.best if self.start.year < last else calibration.carried

    def _roads_ahead(self, chance: Array | None) -> dict[int, Array]:
        """The roads of each stage. With no guide, they grow toward dense building."""
        region = self.region
        if not region.road_years():
            return {}
        pull = kernel_density(self.start.urban, _ROAD_SIGMA) if chance is None else _chance(chance)
        roads = {self.start.year: region.roads(self.start.year)}
        for years in region.stages():
            roads[years[1]] = region.advance_roads(roads[years[0]], years, pull)
        return roads

    def _topped_up(self, new: Development, demand: Demand) -> Development:
        """Add the cells that no run reaches, beside those that the runs do, and after them."""
        region, backend, xp = self.region, self.region.backend, self.region.backend.xp
        urban = grown(self.start, new)
        allowed = allowed_cells(self.start, region.excluded, demand.within) & ~urban
        if region.incentive is not None:
            allowed &= region.incentive > 0
        nearness, short = -distance_to(urban, region.grid.cell_size), demand.total - len(new.cells)
        added = xp.flatnonzero(best_cells(nearness, allowed, short, seed=region.settings.seed))
        note(
            f"SLEUTH's runs reach {len(new.cells):,} cells in all, fewer than the demand. The "
            f"{len(added):,} open cells nearest to the city are added."
        )
        added = added[xp.argsort(-nearness.reshape(-1)[added], kind="stable")]
        cells = xp.concatenate([new.cells, added.astype(new.cells.dtype)])
        running = backend.asarray(np.cumsum(demand.yearly))
        later = xp.searchsorted(running, xp.arange(len(new.cells), len(cells)), "right")
        order = xp.argsort(cells)
        return Development(cells[order], xp.concatenate([new.steps, later])[order])


def check_sleuth(region: Region) -> None:
    """Refuse what SLEUTH cannot do, before any model is fitted."""
    settings, (first, last) = region.settings, region.settings.calibration_period
    if settings.automaton != "sleuth":
        return
    try:
        if max(region.grid.shape) > LONGEST_SIDE:
            raise InputError(
                f"the grid is {region.grid}; SLEUTH takes up to {LONGEST_SIDE:,} cells a side. "
                'Use coarser cells, or automaton = "moore".'
            )
        check_job(settings.runs, settings.period[1] - settings.period[0], settings.seed)
        if not settings.sleuth.coefficients:
            choose_score(settings.sleuth.score, sum(first < year <= last for year in region.years))
    except InputError as error:
        raise InputError(f"{region.name}: {error}") from error


def _make_model(inputs: _Inputs) -> Sleuth:
    xp, excluded = inputs.backend.xp, inputs.graded_exclusion
    for closed in (inputs.closed, None if inputs.within is None else ~inputs.within):
        if closed is not None:
            levels = closed * np.uint8(CLOSED)
            excluded = levels if excluded is None else xp.maximum(excluded, levels)
    return Sleuth(
        {state.year: state.urban for state in inputs.states},
        roads={year: levels > 0 for year, levels in inputs.roads.items()} or None,
        slope=inputs.slope,
        excluded=excluded,
        suitability=None if inputs.guide is None else _chance(inputs.guide),
        exists=reduce(and_, (state.valid for state in inputs.states)),
        rules=inputs.rules,
        device=inputs.backend,
    )


def _shared_model(inputs: _Inputs) -> Shared:
    return Shared(Sleuth.on, _make_model(inputs))


def _calibrate(inputs: _Inputs, job: dict[str, Any]) -> Calibration:
    return _make_model(inputs).calibrate(**job)


def _chance(surface: Array) -> Array:
    """From 0 to 1, with 0 for the NaN of cells that cannot develop."""
    xp = backend_of(surface).xp
    return xp.minimum(xp.fmax(surface, np.float32(0)), np.float32(1))
