"""Getting each setting of a sweep ready to run, while computing once what settings share."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Shared, as_it_is
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.growth.sleuth.forecast import choose_cutoff
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Coefficients
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.io.scratch import Bits
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.study.sweep import Setting
from gsvm_gpu.workflows import room
from gsvm_gpu.workflows.features import change_between
from gsvm_gpu.workflows.forecast import (
    Forecast,
    Learnt,
    calibrate,
    demand_of,
    needs_model,
    sleuth_consensus,
    sleuth_inputs,
)
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.latest import Latest
from gsvm_gpu.workflows.model import GrowthModel
from gsvm_gpu.workflows.moore_study import MooreStudy, quotas_and_zones
from gsvm_gpu.workflows.sleuth_study import SleuthStudy, check_sleuth_study
from gsvm_gpu.workflows.sweep_model import RememberingModel
from gsvm_gpu.workflows.sweep_runs import (
    Ground,
    MooreRecipe,
    Recipe,
    SleuthRecipe,
    make_automaton,
    put_on_device,
)
from gsvm_gpu.workflows.training import train
from gsvm_gpu.workflows.tuning import tune

_LATER_TABLES = ("model", "sleuth", "simulate", "exclude", "incentives", "zones", "sweep")
_SHAPE_THE_RUNS = (
    "period",
    "demand",
    "per_zone",
    "runs",
    "seed",
    "automaton",
    "save_runs",
    "update_every",
)
_SHAPE_THE_SURFACE = ("weight", "past_growth")
_SHAPE_THE_RULE = ("alpha", "strength", "reach", "parcel", "search_runs")
_SHAPE_THE_COEFFICIENTS = ("coefficients", "search", "score", "ranges", "calibration_runs")


class _Keys(NamedTuple):
    """What each stage depends on. Settings with equal keys share that stage and those before."""

    inputs: str
    fit: str
    surface: str
    limits: str
    tuning: str
    terrain: str
    calibration: str


def _keys(study: Study) -> _Keys:
    given, simulate = study.model_dump(mode="json", exclude_unset=True), study.simulate
    model = given.get("model", {})
    named = sorted(model)
    surface = [model.pop(name, None) for name in _SHAPE_THE_SURFACE]
    rule = [model.pop(name, None) for name in _SHAPE_THE_RULE]
    # Whatever is not known to act later counts as an input, so a new key cannot reuse stale work.
    inputs = [
        {table: each for table, each in sorted(given.items()) if table not in _LATER_TABLES},
        {key: each for key, each in given["simulate"].items() if key not in _SHAPE_THE_RUNS},
        simulate.period[0],
    ]
    seed = simulate.seed if study.model.sample_seed is None else None
    searched = study.model.weight if len(study.model.weight) > 1 else None
    fit = [inputs, model, named, seed, searched, simulate.automaton, study.sleuth.variant]
    limits = [inputs, simulate.period, *map(given.get, ("exclude", "incentives", "zones"))]
    tuning = [fit, surface, rule, given.get("exclude"), simulate.seed]
    sleuth = given.get("sleuth", {})
    sleuth.pop("cutoff", None)
    search = [sleuth.pop(name, None) for name in _SHAPE_THE_COEFFICIENTS]
    terrain = [sleuth, simulate.update_every]
    calibration = [sleuth, search, given.get("exclude"), simulate.seed]
    stages = inputs, fit, [fit, surface], limits, tuning, terrain, calibration
    return _Keys(*(sys.intern(json.dumps(each)) for each in stages))


@dataclass(frozen=True, eq=False)
class Prepared:
    land: Landscape
    ground: Ground
    recipe: Recipe
    shared: tuple[Shared, ...]
    """The ground, then the recipe's inputs."""
    conclude: Callable[[Ensemble], Forecast]


class Preparer:
    """Keeps only the latest result of each stage, so take the settings in the given `order`."""

    def __init__(
        self, settings: Sequence[Setting], backend: Backend, checkpoints: DiskStore
    ) -> None:
        self._checkpoints = checkpoints
        self._backend, self._once = backend, Latest()
        self._keys = {setting: _keys(setting.study) for setting in settings}
        self.order = sorted(settings, key=self._keys.__getitem__)
        fits, tunings = (
            {getattr(k, name) for k in self._keys.values()} for name in ("fit", "tuning")
        )
        self._tunes_a_fit_again = len(tunings) > len(fits)

    def landscape(self, setting: Setting) -> Landscape:
        read = self._once("inputs", self._keys[setting].inputs, lambda: Landscape(setting.study))
        return read.under(setting.study)

    def check(self, setting: Setting) -> None:
        """Find the faults that only the files show, such as a demand table that ends too soon."""
        try:
            land = self.landscape(setting)
            land.require_room(self._backend, room.SWEEPING)
            _ = land.excluded, land.incentive, land.zones
            if demand := demand_of(land):
                quotas_and_zones(land, demand)
            if (simulate := land.study.simulate).automaton == "sleuth":
                check_sleuth_study(land, simulate.runs, simulate.seed)
        except InputError as error:
            if not setting.values:
                raise
            raise InputError(f"{setting}: {error}") from error

    def prepare(self, setting: Setting) -> Prepared:
        land, keys = self.landscape(setting), self._keys[setting]
        learnt = self._once("tuning", keys.tuning, lambda: self._learn(land, keys))
        sent = self._once("ground", keys.limits, lambda: Shared(as_it_is, _ground(land)))
        is_moore = land.study.simulate.automaton == "moore"
        recipe, inputs, conclude = (self._moore if is_moore else self._sleuth)(
            land, learnt, demand_of(land), keys
        )
        return Prepared(land, sent.on(self._backend), recipe, (sent, *inputs), conclude)

    def _learn(self, land: Landscape, keys: _Keys) -> Learnt:
        study, backend = land.study, self._backend
        if not self._tunes_a_fit_again or not needs_model(study):
            return calibrate(land, backend)

        def fit() -> Learnt:
            if study.model.load:
                learnt = calibrate(land, backend)
            else:
                learnt = Learnt(study.calibrate.period, train(land, backend)[0])
            return replace(learnt, model=RememberingModel(**vars(learnt.model)))

        learnt = self._once("fit", keys.fit, fit)
        assert isinstance(learnt.model, RememberingModel)
        model = learnt.model.under(study.model)
        if not study.model.load:
            model, _ = tune(land, model, backend)
        return replace(learnt, model=model)

    def _surface_key(self, model: GrowthModel | None, keys: _Keys) -> tuple[Any, ...]:
        if not model:
            return (keys.fit,)
        return keys.fit, getattr(model.estimator, "weight_", None), model.past_growth

    def _moore(
        self, land: Landscape, learnt: Learnt, demand: Demand | None, keys: _Keys
    ) -> tuple[Recipe, list[Shared], Callable[[Ensemble], Forecast]]:
        model, backend, first = learnt.model, self._backend, land.study.simulate.period[0]
        assert model and demand
        key, zones = self._surface_key(model, keys), quotas_and_zones(land, demand)[1]
        start = self._once("surface", key, lambda: model.suitability(land, first, backend))
        moore = MooreStudy(land, model, demand, backend, start)

        def automaton() -> Shared:
            can_develop = land.open(first) > land.excluded
            return Shared(make_automaton, Bits(land.urban(first)), Bits(can_develop), zones)

        surface, *later = (Shared(put_on_device, each) for each in moore.surfaces)
        incentives = repr(land.study.incentives)
        inputs = [
            self._once("automaton", (keys.limits, zones is None), automaton),
            self._once("sent surface", (key, incentives), lambda: surface),
            *later,
        ]

        def conclude(ensemble: Ensemble) -> Forecast:
            new = moore.consensus(ensemble)
            return Forecast(land, learnt, demand, moore.surfaces[0], ensemble, new, moore.roads)

        recipe = MooreRecipe(moore.quotas, moore.rule, moore.seed, moore.stage_of_step)
        return recipe, inputs, conclude

    def _sleuth(
        self, land: Landscape, learnt: Learnt, demand: Demand | None, keys: _Keys
    ) -> tuple[Recipe, list[Shared], Callable[[Ensemble], Forecast]]:
        backend, study = self._backend, land.study
        key, seed = self._surface_key(learnt.model, keys), study.simulate.seed
        land, unused_guide = sleuth_inputs(land, learnt, backend)
        guide = self._once("guide", key, lambda: unused_guide)
        sleuth = SleuthStudy(land, guide, backend)

        def ahead() -> tuple[Shared, np.ndarray | None]:
            model, roads = sleuth.ahead()
            return Shared(Sleuth.on, model), roads

        def calibrated() -> Coefficients:
            return sleuth.coefficients(seed, self._checkpoints.scratch.parent)[0]

        coefficients = self._once("calibration", (key, keys.calibration), calibrated)
        engine, roads = self._once("engine", (key, keys.limits, keys.terrain), ahead)

        def conclude(ensemble: Ensemble) -> Forecast:
            cutoff = 0.0
            if not demand:
                cutoff = choose_cutoff(ensemble, study.sleuth.cutoff)
            forecast = sleuth_consensus(land, learnt, demand, guide, ensemble, cutoff)
            return replace(forecast, roads=roads)

        return SleuthRecipe(coefficients, study.simulate.period, seed), [engine], conclude


def _ground(land: Landscape) -> Ground:
    start, end = land.study.simulate.period
    truth = np.zeros(land.grid.shape, np.uint8)
    if end in land.years:
        change = change_between(land, start, end)
        np.add(change.could_gain, change.gained, out=truth, dtype=np.uint8)
    if not land.zones:
        return Ground(truth.ravel(), np.empty(0, np.uint16), 0)
    return Ground(truth.ravel(), land.zones.index.astype(np.uint16).ravel(), len(land.zones.names))
