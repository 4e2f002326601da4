"""SLEUTH in the pipeline: its layers, its calibration, and meeting a demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.ranks import cuts_passed, float_key, shortlist
from gsvm_gpu.growth.ensemble import Development, Ensemble, Reference, Watcher
from gsvm_gpu.growth.sleuth.forecast import SleuthRuns, choose_cutoff
from gsvm_gpu.growth.sleuth.land_cover import LandCover
from gsvm_gpu.growth.sleuth.meanings import CLOSED, check_exclusion, check_slope, exclusion_levels
from gsvm_gpu.growth.sleuth.model import Calibration, Sleuth
from gsvm_gpu.growth.sleuth.scores import choose_score
from gsvm_gpu.growth.sleuth.settings import (
    LONGEST_SIDE,
    RULE_NAMES,
    Coefficients,
    Rules,
    check_job,
    set_to_carry,
)
from gsvm_gpu.pipeline.accounts import RunRanges
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.scene import scene_at
from gsvm_gpu.pipeline.simulation import Forecast, Simulation, grown, open_cells
from gsvm_gpu.pipeline.sleuth_guide import held_out_guide
from gsvm_gpu.pipeline.sleuth_land import check_land_cover, land_cover_of, land_map, learning_states
from gsvm_gpu.progress import note

_ROAD_SIGMA = 16
_RINGS = 63


@dataclass(frozen=True, eq=False)
class SleuthSimulator:
    """SLEUTH decides its own quantity, and its one surface is already part of its state."""

    coefficients: Coefficients
    stop: int
    seed: int
    self_modify: bool

    def simulate(
        self, state: Sleuth, surfaces: Sequence[Array], runs: range, reference: Reference | None
    ) -> Ensemble:
        return self.runs(state, runs, reference).ensemble

    def runs(
        self,
        state: Sleuth,
        runs: range,
        reference: Reference | None = None,
        watch: Watcher | None = None,
    ) -> SleuthRuns:
        options: dict[str, Any] = {"stop": self.stop, "seed": self.seed, "reference": reference}
        return state.simulate(
            self.coefficients, runs=runs, self_modify=self.self_modify, watch=watch, **options
        )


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
    land: LandCover | None = None


class SleuthSimulation(Simulation):
    """Calibrates on the maps of the calibration period, unless it is given coefficients."""

    simulator: SleuthSimulator
    _calibration: Calibration | None = None

    def __init__(self, region: Region, fitted: FittedModels, demand: Demand | None) -> None:
        super().__init__(region, fitted, demand)
        settings = region.settings
        given = dict(settings.sleuth.coefficients or fitted.coefficients or {})
        replays = self.start.year < settings.calibration_period[1]
        which, self_modify = set_to_carry(settings.sleuth.carry, replays)
        coefficients = Coefficients(**given) if given else getattr(self._calibrate(), which)
        self.fitted = replace(self.fitted, coefficients=coefficients._asdict())
        self_modify |= bool(settings.sleuth.coefficients)
        self.simulator = SleuthSimulator(
            _with_pattern(coefficients, settings.compactness),
            settings.period[1],
            settings.seed,
            self_modify,
        )

        guide = self._guide(self.start.year)
        self._surface = None if guide is None else self.with_incentives(guide)
        chance = region.incentive if guide is None else self._surface
        if guide is None and chance is not None and demand:
            # No chance can pass 1, but a demand fixes the amount, so only the ratios matter.
            chance = chance / max(float(chance.max()), 1)
        roads = self._roads_ahead(chance)
        self._roads = roads.get(settings.period[1])
        inputs = self._inputs([self.start], roads, chance, region.excluded, region.graded_exclusion)
        self._ahead = replace(inputs, within=demand.within if demand else None)
        self.inputs = [region.store.call(_shared_model, self._ahead)]

    def forecast(self, ranges: RunRanges | None = None) -> Forecast:
        settings = self.region.settings
        model, watch = self.inputs[0].on(self.region.backend), ranges.watcher() if ranges else None
        runs = self.simulator.runs(model, range(settings.runs), None, watch)
        won = (runs.won / settings.runs).tolist()
        summary = {
            "variant": settings.sleuth.variant,
            "coefficients": self.simulator.coefficients._asdict(),
            "cutoff": choose_cutoff(runs.ensemble, settings.sleuth.cutoff),
            "mean_growth": sum(won),
            "mean_growth_by_rule": dict(zip(RULE_NAMES, won, strict=True)),
            "calibration": self._calibration.summary() if self._calibration else None,
        }
        forecast = self.conclude(runs.ensemble)
        if settings.sleuth.land_cover:
            forecast = replace(forecast, land_cover=partial(self._land_cover, forecast))
        return replace(forecast, sleuth=summary, growth_rule=runs.leading_rule())

    def conclude(self, ensemble: Ensemble) -> Forecast:
        surface, xp = self._surface, self.region.backend.xp
        if surface is None:
            surface = xp.where(self.start.developable, ensemble.probability(), np.float32(np.nan))
        if not self.demand:
            new = ensemble.above(choose_cutoff(ensemble, self.region.settings.sleuth.cutoff))
        else:
            new = self.consensus(ensemble, surface)
            if len(new.cells) < self.demand.total:
                new = self._topped_up(new, self.demand)
        return Forecast(self.start, self.fitted, self.demand, surface, ensemble, new, self._roads)

    def _land_cover(self, forecast: Forecast) -> np.ndarray:
        region, simulator = self.region, self.simulator
        states = [each for each in learning_states(region) if each.year >= self.start.year]
        model = _make_model(replace(self._ahead, states=states, land=land_cover_of(region)))
        runs = model.predict_land(
            simulator.coefficients,
            start=self.start.year,
            stop=simulator.stop,
            runs=region.settings.runs,
            seed=simulator.seed,
            self_modify=simulator.self_modify,
        )
        return land_map(runs, forecast, region.urban_codes[0])

    def _guide(self, year: int, *, held_out: bool = False) -> Array | None:
        """P alone: past growth is unknown at the first date, and would shift the level between."""
        if not (model := self.fitted.transition):
            return None
        scene = scene_at(self.region, year, urban_density=model.urban_density)
        if held_out:
            return self.region.store.call(held_out_guide, model, scene)
        return model.probability(scene)

    def _inputs(
        self, states: list[LandState], roads: dict[int, Array], guide: Array, *limits: Array | None
    ) -> _Inputs:
        region, settings = self.region, self.region.settings.sleuth
        if settings.variant == "unrestricted" and any(each is not None for each in limits):
            note(
                "The unrestricted variant of SLEUTH builds on excluded land too. To protect that "
                'land, use sleuth.variant = "restricted".'
            )
            limits = None, None
        closed, graded = limits
        return _Inputs(
            states, roads, region.slope, closed, graded, guide, settings.rules, region.backend
        )

    def _calibrate(self) -> Calibration:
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
        learnt = self.fitted.period  # A loaded guide may have learnt from other years.
        guide = self._guide(first, held_out=learnt[0] < last and first < learnt[1])
        inputs = self._inputs(
            states, roads, guide, region.past_excluded, region.past_graded_exclusion
        )
        self._calibration = region.store.call(_calibrate, inputs, job)
        self.fitted = replace(self.fitted, period=(min(learnt[0], first), max(learnt[1], last)))
        return self._calibration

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
        """In each zone that is short, add the open cells nearest to the city, in later steps."""
        region, backend, xp = self.region, self.region.backend, self.region.backend.xp

        def zone_of(cells: Array) -> Array:
            return (
                xp.zeros(len(cells), np.uint16) if self.zones is None else self.zones.ravel()[cells]
            )

        running = np.cumsum(demand.quotas, axis=0).T
        placed = np.zeros(len(running), np.int64)
        if len(new.cells):  # CuPy's bincount refuses an empty array.
            placed = to_host(xp.bincount(zone_of(new.cells), minlength=len(running)))
        short = np.maximum(running - placed[:, None], 0)
        urban = grown(self.start, new)
        distance = distance_to(urban, region.grid.cell_size).ravel()
        keys = (
            lambda cells: float_key(distance[cells]),
            lambda cells: backend.measures.tie_draws(cells, region.settings.seed),
        )
        added = xp.flatnonzero(open_cells(region, demand.within) & ~urban)
        if len(added):  # Only the rings round the city that are needed get sorted.
            ring = xp.minimum(distance[added] / region.grid.cell_size[1], _RINGS).astype(np.uint8)
            added = added[shortlist(_RINGS - ring, _RINGS, zone_of(added), short[:, -1])]
        if not len(added):
            return new
        steps = cuts_passed(added, zone_of(added), short, keys)
        wanted = steps < short.shape[1]
        note(
            f"SLEUTH's runs reach {len(new.cells):,} of the {demand.total:,} cells of the demand. "
            f"The {int(wanted.sum()):,} open cells nearest to the city are added"
            f"{'' if self.zones is None else ', in the zones that are short'}."
        )
        cells = xp.concatenate([new.cells, added[wanted].astype(new.cells.dtype)])
        order = xp.argsort(cells)
        return Development(cells[order], xp.concatenate([new.steps, steps[wanted]])[order])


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
            check_job(settings.sleuth.calibration_runs, last - first, settings.seed)
            choose_score(settings.sleuth.score, sum(first < year <= last for year in region.years))
        _check_layers(region)
        if settings.sleuth.land_cover:
            check_land_cover(region)
    except InputError as error:
        raise InputError(f"{region.name}: {error}") from error


def _check_layers(region: Region) -> None:
    settings, urban = region.settings.sleuth, region.state(region.settings.period[0]).urban
    if (excluded := region.graded_exclusion) is not None:
        check_exclusion(excluded, urban, "sleuth.exclusion", "its key `values`")
    if (slope := region.slope) is not None and "slope_unit" not in settings.model_fields_set:
        check_slope(slope, urban, settings.critical_slope, "sleuth.slope", 'slope_unit = "percent"')


def _with_pattern(coefficients: Coefficients, compactness: float) -> Coefficients:
    """Compact growth has fewer new settlements. Dispersed growth has more, and less at the edge."""
    if not compactness:
        return coefficients
    target, kept = (1 if compactness > 0 else 100), 0.25 ** abs(compactness)
    return coefficients._replace(
        diffusion=target + (coefficients.diffusion - target) * kept,
        breed=target + (coefficients.breed - target) * kept,
        spread=coefficients.spread * 2 ** min(compactness, 0),
    )


def _make_model(inputs: _Inputs) -> Sleuth:
    xp, graded = inputs.backend.xp, inputs.graded_exclusion
    excluded = None if graded is None else exclusion_levels(graded)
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
        land=inputs.land,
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
