"""From a study and a model to a forecast, held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.growth.ensemble import Development, Ensemble
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.study.sleuth import GivenCoefficients
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.content import SearchCurve
from gsvm_gpu.validation.scores import Scores
from gsvm_gpu.workflows.features import year_before
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel
from gsvm_gpu.workflows.moore_study import MooreStudy, quotas_and_zones, with_incentives
from gsvm_gpu.workflows.saved_model import load_model
from gsvm_gpu.workflows.scoring import Earlier, best_cells, score_forecast
from gsvm_gpu.workflows.sleuth_study import forecast_with_sleuth
from gsvm_gpu.workflows.tuning import learn

_RUNS_FOR_SHAPES = 3


@dataclass(frozen=True, eq=False)
class Learnt:
    """What calibration gives. SLEUTH without a guide needs no suitability model."""

    period: tuple[int, int]
    model: GrowthModel | None
    coefficients: dict[str, float] | None = None
    curves: list[SearchCurve] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Forecast:
    land: Landscape
    learnt: Learnt
    demand: Demand | None
    suitability: np.ndarray
    ensemble: Ensemble
    new: Development
    roads: np.ndarray | None = None
    """At the end."""
    sleuth: dict[str, Any] | None = None
    growth_rule: np.ndarray | None = None

    @property
    def period(self) -> tuple[int, int]:
        return self.land.study.simulate.period

    @property
    def is_forecast(self) -> bool:
        """False if the model learnt from any year that it then simulates."""
        return self.learnt.period[1] <= self.period[0]

    def urban(self, development: Development | None = None) -> np.ndarray:
        """All urban land at the end of the forecast, or of a single run."""
        urban = self.land.urban(self.period[0])
        urban.reshape(-1)[(development or self.new).cells] = True
        return urban

    def probability(self) -> np.ndarray:
        share = self.ensemble.probability()
        np.copyto(share, 1, where=self.land.urban(self.period[0]))
        return share

    def year(self) -> np.ndarray:
        year = np.zeros(self.ensemble.shape, np.int16)
        year.reshape(-1)[self.new.cells] = self.period[0] + 1 + self.new.steps
        return year

    def single_runs(self, count: int) -> Iterator[np.ndarray]:
        return map(self.urban, self.ensemble.saved_runs[:count])

    def scores(self) -> Scores | None:
        """Every measure, if the study has a map of the last year."""
        if self.period[1] not in self.land.years:
            return None
        with stage("Scoring"):
            seen = evidence(self.land)
            return score_forecast(
                **seen,
                earlier=earlier_growth(self.land, seen["start_urban"]),
                forecast=self.urban(),
                suitability=self.suitability,
                probability=self.probability,
                runs=self.single_runs(_RUNS_FOR_SHAPES),
                cell_size=self.land.grid.cell_size,
                seed=self.land.study.simulate.seed,
            )


def evidence(land: Landscape) -> dict[str, Any]:
    """The maps that a forecast is scored against."""
    start, end = land.study.simulate.period
    scored = land.exists(start) & land.exists(end)
    return {"start_urban": land.urban(start), "observed": land.urban(end), "scored": scored}


def earlier_growth(land: Landscape, start_urban: np.ndarray) -> Earlier | None:
    start = land.study.simulate.period[0]
    if (before := year_before(land, start)) is None:
        return None
    return Earlier(land.urban(before), start_urban, land.exists(before) & land.exists(start))


def needs_model(study: Study) -> bool:
    return study.simulate.automaton == "moore" or study.sleuth.variant == "guided"


def calibrate(land: Landscape, backend: Backend, estimator: Any = None) -> Learnt:
    """Fit the study's model, or `estimator`, or load the model that the study names."""
    land.require_room(backend)
    study = land.study
    if study.model.load and estimator is None:
        period, model, coefficients = load_model(study.model.load, land, backend)
        if needs_model(study) and not model:
            raise InputError(
                f"{study.model.load} holds only SLEUTH's coefficients; this study's automaton "
                "needs a suitability model. Remove model.load, or load another run's model."
            )
        return Learnt(period, model if needs_model(study) else None, coefficients)
    if not needs_model(study):
        return Learnt(study.calibrate.period, None)
    model, curves = learn(land, backend, estimator)
    return Learnt(model.period, model, curves=curves)


def demand_of(land: Landscape) -> Demand | None:
    return None if land.study.simulate.demand is None else land.demand()


def simulate(
    land: Landscape,
    learnt: Learnt,
    demand: Demand | None,
    backend: Backend,
    work: Path | None = None,
) -> Forecast:
    """`work` is a folder from which a stopped calibration of SLEUTH goes on."""
    settings = land.study.simulate
    if settings.automaton == "sleuth":
        forecast = _with_sleuth(land, learnt, demand, backend, work)
    else:
        assert learnt.model and demand
        moore = MooreStudy(land, learnt.model, demand, backend)
        ensemble = moore.simulate(settings.runs, keep=max(settings.save_runs, _RUNS_FOR_SHAPES))
        new = moore.consensus(ensemble)
        forecast = Forecast(land, learnt, demand, moore.surfaces[0], ensemble, new, moore.roads)
    if demand and len(forecast.new.cells) < demand.total:
        note(
            f"Land ran out: {len(forecast.new.cells):,} of the {demand.total:,} cells of the "
            "demand were placed. The rest is excluded, or out of the automaton's reach."
        )
    return forecast


def sleuth_inputs(
    land: Landscape, learnt: Learnt, backend: Backend
) -> tuple[Landscape, Callable[[int], np.ndarray]]:
    """The landscape under any loaded coefficients, and what gives the guide of a year."""
    study, model = land.study, learnt.model
    if learnt.coefficients and not study.sleuth.coefficients:
        loaded = {"coefficients": GivenCoefficients(**learnt.coefficients)}
        sleuth = study.sleuth.model_copy(update=loaded)
        land = land.under(study.model_copy(update={"sleuth": sleuth}))

    @cache
    def guide(year: int) -> np.ndarray:
        # P alone: past growth is unknown at the first date, and would shift the level in between.
        assert model
        return model.maps(land, model.drivers(land, year), land.open(year), backend)[0]

    return land, guide


def _with_sleuth(
    land: Landscape, learnt: Learnt, demand: Demand | None, backend: Backend, work: Path | None
) -> Forecast:
    (land, guide), settings = sleuth_inputs(land, learnt, backend), land.study.simulate
    result = forecast_with_sleuth(
        land, guide, backend=backend, seed=settings.seed, runs=settings.runs, work=work
    )
    forecast = sleuth_consensus(land, learnt, demand, guide, result.ensemble, result.cutoff)
    return replace(forecast, roads=result.roads, sleuth=result.summary, growth_rule=result.rule)


def sleuth_consensus(
    land: Landscape,
    learnt: Learnt,
    demand: Demand | None,
    guide: Callable[[int], np.ndarray],
    ensemble: Ensemble,
    cutoff: float,
) -> Forecast:
    start = land.study.simulate.period[0]
    if learnt.model:
        suitability = with_incentives(land, guide(start))
    else:
        suitability = np.where(land.open(start), ensemble.probability(), np.float32(np.nan))
    if demand:
        quotas, zones = quotas_and_zones(land, demand)
        new = ensemble.forecast(quotas, suitability, zones)
        new = new if zones is not None else _topped_up(land, new, demand)
    else:
        new = ensemble.above(cutoff)
    return Forecast(land, learnt, demand, suitability, ensemble, new)


def _topped_up(land: Landscape, new: Development, demand: Demand) -> Development:
    """SLEUTH makes its own quantity. What no run reaches goes next to what they do, and last."""
    short, start = demand.total - len(new.cells), land.study.simulate.period[0]
    if not short:
        return new
    urban = land.urban(start)
    urban.reshape(-1)[new.cells] = True
    nearness, allowed = -distance_to(urban, land.grid.cell_size), land.exists(start) > urban
    seed = land.study.simulate.seed
    allowed &= ~land.excluded if land.incentive is None else (land.incentive > 0) > land.excluded
    added = np.flatnonzero(best_cells(nearness, allowed, short, seed=seed))
    note(
        f"SLEUTH's runs reach {len(new.cells):,} cells in all, fewer than the demand. The "
        f"{len(added):,} open cells nearest to the city are added."
    )
    cells = np.append(new.cells, added[np.argsort(-nearness.flat[added], kind="stable")])
    later = np.searchsorted(
        np.cumsum(demand.yearly), np.arange(len(new.cells), len(cells)), "right"
    )
    order = np.argsort(cells)
    return Development(cells[order], np.append(new.steps, later)[order])
