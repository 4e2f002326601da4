"""SLEUTH as the automaton of a study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.growth.sleuth.model import Calibration, Sleuth
from gsvm_gpu.growth.sleuth.scores import choose_score
from gsvm_gpu.growth.sleuth.settings import LONGEST_SIDE, RULE_NAMES, Coefficients, check_job
from gsvm_gpu.growth.sleuth.world import CLOSED
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape import Landscape

Suitability = Callable[[int], NDArray[np.float32]]
Roads = dict[int, Any]

_ROAD_SIGMA = 16


@dataclass(frozen=True)
class SleuthResult:
    ensemble: Ensemble
    cutoff: float
    """With no demand, a cell is urban where `times / runs >= cutoff`."""
    rule: NDArray[np.uint8]
    """The rule that wins the cell most often: 1 spontaneous, 2 new centre, 3 edge, 4 road."""
    roads: NDArray[np.uint8] | None
    """Their levels in the last year."""
    summary: dict[str, Any]

    @property
    def counts(self) -> NDArray[np.float32]:
        return self.ensemble.to_grid(self.ensemble.counts)


class SleuthStudy:
    """`suitability` gives P for a start year, and is called only for the guided variant."""

    def __init__(self, landscape: Landscape, suitability: Suitability, backend: Backend) -> None:
        self._landscape, self._suitability, self._backend = landscape, suitability, backend
        study = landscape.study
        if study.simulate.update_every and not (study.roads and study.roads.grow):
            note("With SLEUTH, update_every only paces growing roads, and this study has none.")

    @cached_property
    def _terrain(self) -> dict[str, Any]:
        return {"slope": _slope(self._landscape), "excluded": _exclusion(self._landscape)}

    def _guide(self, year: int) -> NDArray[np.float32] | None:
        guided = self._landscape.study.sleuth.variant == "guided"
        return _guide(self._suitability(year)) if guided else None

    def _model(self, dates: list[int], roads: Roads, chance: NDArray[np.float32] | None) -> Sleuth:
        landscape = self._landscape
        return Sleuth(
            {year: landscape.urban(year) for year in dates},
            roads={year: levels > 0 for year, levels in roads.items()} or None,
            **self._terrain,
            suitability=chance,
            exists=np.logical_and.reduce([landscape.exists(year) for year in dates]),
            rules=landscape.study.sleuth.rules,
            device=self._backend,
        )

    def coefficients(
        self, seed: int, work: Path | None = None
    ) -> tuple[Coefficients, Calibration | None]:
        """Those that the study gives, or else a calibration's, which can resume from `work`."""
        landscape, study = self._landscape, self._landscape.study
        settings, (first, last) = study.sleuth, study.calibrate.period
        if settings.coefficients:
            return Coefficients(**dict(settings.coefficients)), None
        roads = _known_roads(landscape, first, last)
        model = self._model(_calibration_years(landscape), roads, self._guide(first))
        job: dict[str, Any] = {
            "search": settings.search,
            "score": settings.score,
            "ranges": [
                range(low, high + 1, step if settings.search == "grid" else 1)
                for _, (low, high, step) in settings.ranges
            ],
            "runs": settings.calibration_runs,
            "seed": seed,
        }
        store = DiskStore(work, "sleuth") if work else None
        if store:
            store.scratch.mkdir(parents=True, exist_ok=True)
        calibration = model.calibrate(**job, store=store)
        # The carried coefficients belong to the last year; an earlier start replays the period.
        replays = study.simulate.period[0] < last
        return calibration.best if replays else calibration.carried, calibration

    def ahead(self) -> tuple[Sleuth, NDArray[np.uint8] | None]:
        """The model that forecasts, and the roads of its last year."""
        landscape, (start, stop) = self._landscape, self._landscape.study.simulate.period
        chance = self._guide(start)
        if landscape.incentive is not None:
            chance = _guide(landscape.incentive * (1 if chance is None else chance))
        roads = _roads_ahead(landscape, chance)
        return self._model([start], roads, chance), roads.get(stop)


def forecast_with_sleuth(
    landscape: Landscape,
    suitability: Suitability,
    *,
    backend: Backend,
    seed: int,
    runs: int,
    work: Path | None = None,
) -> SleuthResult:
    """Calibrate on the maps of the calibration period, then simulate the study's period."""
    settings, stop = landscape.study.sleuth, landscape.study.simulate.period[1]
    check_sleuth_study(landscape, runs, seed)
    sleuth = SleuthStudy(landscape, suitability, backend)
    coefficients, calibration = sleuth.coefficients(seed, work)
    model, roads = sleuth.ahead()
    forecast = model.predict(coefficients, stop=stop, runs=runs, seed=seed, measure=False)
    cutoff, mean = forecast.cutoff(settings.cutoff), forecast.yearly.mean
    summary = {
        "variant": settings.variant,
        "coefficients": coefficients._asdict(),
        "cutoff": cutoff,
        "mean_growth": float(mean["grown"].sum()),
        "mean_growth_by_rule": {name: float(mean[name].sum()) for name in RULE_NAMES},
        "calibration": calibration.summary() if calibration else None,
    }
    return SleuthResult(forecast.ensemble, cutoff, forecast.rule, roads, summary)


def _calibration_years(landscape: Landscape) -> list[int]:
    first, last = landscape.study.calibrate.period
    return [year for year in landscape.years if first <= year <= last]


def check_sleuth_study(landscape: Landscape, runs: int, seed: int) -> None:
    """Refuse before any model is fitted."""
    study = landscape.study
    try:
        if max(landscape.grid.shape) > LONGEST_SIDE:
            raise InputError(
                f"the grid is {landscape.grid}; SLEUTH takes up to {LONGEST_SIDE:,} cells a side. "
                'Use coarser cells, or automaton = "moore".'
            )
        check_job(runs, study.simulate.period[1] - study.simulate.period[0], seed)
        if not study.sleuth.coefficients:
            choose_score(study.sleuth.score, len(_calibration_years(landscape)) - 1)
    except InputError as error:
        raise InputError(f"{study.path}: {error}") from error


def _guide(probability: NDArray[np.float32]) -> NDArray[np.float32]:
    """A model may leave cells that cannot develop without a value."""
    return np.clip(np.nan_to_num(probability), 0, 1)


def _known_roads(landscape: Landscape, start: int, end: int) -> Roads:
    """The roads of `start`, and of each later year in which a map or a plan may change them."""
    settings = landscape.study.roads
    if not settings:
        return {}
    changes = {*settings.maps, *(plan.year for plan in settings.planned)}
    years = [start, *(year for year in changes if start < year <= end)]
    return {year: landscape.roads(year) for year in years}


def _roads_ahead(landscape: Landscape, chance: NDArray[np.float32] | None) -> Roads:
    """The roads of each stage of the forecast. With no guide, they grow toward dense building."""
    start, network = landscape.study.simulate.period[0], landscape.road_network
    if not network:
        return {}
    if chance is None:
        chance = kernel_density(landscape.urban(start), _ROAD_SIGMA)
    roads = {start: network.at(start)}
    for years in landscape.stages():
        roads[years[1]] = network.advance(roads[years[0]], years, chance)
    return roads


def _slope(landscape: Landscape) -> NDArray[Any] | None:
    settings = landscape.study.sleuth
    if not settings.slope:
        return None
    slope = landscape.filled(settings.slope)
    if slope.min() < 0 or (settings.slope_unit == "degrees" and slope.max() > 90):
        raise InputError(
            f"{settings.slope.path} has values from {slope.min():g} to {slope.max():g}; expected "
            f"a slope in {settings.slope_unit}. Check sleuth.slope_unit and the file's nodata."
        )
    if settings.slope_unit == "degrees":
        return 100 * np.abs(np.tan(np.radians(slope, dtype=np.float32)))
    return slope


def _exclusion(landscape: Landscape) -> NDArray[Any] | None:
    settings = landscape.study.sleuth
    if settings.variant == "unrestricted":
        if landscape.study.exclude or settings.exclusion:
            note("The unrestricted variant of SLEUTH builds on excluded land too.")
        return None
    closed = landscape.excluded * np.uint8(CLOSED)
    if not settings.exclusion:
        return closed
    graded = landscape.aligned(settings.exclusion).values
    if graded.min() < 0:
        raise InputError(
            f"{settings.exclusion.path} has the value {graded.min():g}; expected 0 (open) to 100 "
            "(closed). If that marks missing data, give it as the layer's nodata."
        )
    return np.maximum(closed, graded)
