"""What a report says about a fitted model: its searches, drivers and local coefficients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.report.content import LocalCoefficients, ReportContent, SearchCurve, SearchGrid
from gsvm_gpu.suitability.blend import LGSVM
from gsvm_gpu.workflows.forecast import Forecast
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel

_MAP_SIDE = 400
_MAX_SHUFFLED = 4000
_CURVES = {
    "bandwidth": ("Bandwidth of the local models", "Neighbours"),
    "weight": ("W: the nearest to 0.5 within a standard error of the best", "W"),
    "n_neighbors": ("SimWeight's neighbours", "Neighbours"),
}


def report_content(forecast: Forecast, settings: dict[str, Any], backend: Backend) -> ReportContent:
    """All but the scores and the notes."""
    land, (start, end), model = forecast.land, forecast.period, forecast.learnt.model
    height, width = land.grid.cell_size
    content = ReportContent(
        title=land.study.path.stem.replace("_", " ").capitalize(),
        cell_size=width if land.grid.crs else None,
        cell_height=height if land.grid.crs else None,
        exists=land.exists(start),
        start_urban=land.urban(start),
        year=forecast.year(),
        simulation_period=forecast.period,
        calibration_period=forecast.learnt.period,
        placed=len(forecast.new.cells),
        demand=forecast.demand.total if forecast.demand else None,
        is_forecast=forecast.is_forecast,
        demand_is_observed=land.study.simulate.demand == "observed",
        excluded=land.excluded if land.study.exclude else None,
        probability=forecast.probability(),
        runs=forecast.ensemble.runs,
        suitability=forecast.suitability,
        roads=land.roads(start),
        predicted_roads=forecast.roads,
        observed=land.urban(end) if end in land.years else None,
        scored=land.exists(start) & land.exists(end) if end in land.years else None,
        settings=settings,
    )
    if not model:
        return content
    searches = list(_searches(model.estimator))
    return replace(
        content,
        search_curves=[s for s in searches if isinstance(s, SearchCurve)] + forecast.learnt.curves,
        search_grids=[s for s in searches if isinstance(s, SearchGrid)],
        importance=importance(model, backend),
        importance_label="Rise in the samples' mean squared error when a driver is shuffled",
        local_coefficients=_local_coefficients(model, land),
        local_minus_global=_local_minus_global(model, land, backend),
    )


def _searches(estimator: Any) -> Iterator[SearchCurve | SearchGrid]:
    if isinstance(estimator, LGSVM):
        yield from _searches(estimator.local_)
        yield from _searches(estimator.global_)
    results = getattr(estimator, "cv_results_", None)
    if not results or len(results["params"]) < 2:
        return
    axes = {name: np.unique(results[f"param_{name}"]) for name in results["params"][0]}
    (name, values), *_ = axes.items()
    error = -results["mean_test_score"].reshape(len(values), -1)
    if name == "gamma":
        yield SearchGrid(
            title="C and gamma of the global SVM",
            x_label="C",
            y_label="gamma",
            score_label="Mean squared error",
            x=axes["C"],
            y=values,
            scores=error,
            chosen=(estimator.C_, estimator.gamma_),
        )
    elif len(values) > 1:
        yield SearchCurve(
            title=_CURVES[name][0],
            x_label=_CURVES[name][1],
            y_label="Mean squared error" if "rss" in results else "AUC",
            x=values,
            series={"At the best C" if "C" in axes else "Left out": np.abs(error.min(axis=1))},
            chosen=getattr(estimator, f"{name}_"),
            log_x=name != "weight",
        )


def importance(model: GrowthModel, backend: Backend) -> dict[str, float]:
    random = np.random.default_rng(model.seed)
    samples = model.samples[random.permutation(len(model.samples.grew))[:_MAX_SHUFFLED]]

    def error(shuffled: list[int]) -> float:
        values = samples.values.copy()
        values[:, shuffled] = random.permutation(values[:, shuffled])
        found = model.at(values, samples.coords, backend)
        return float(((samples.grew - found) ** 2).mean())

    least = error([])
    return {name: error(columns) - least for name, columns in model.columns.by_driver().items()}


def _local_coefficients(model: GrowthModel, land: Landscape) -> LocalCoefficients | None:
    local = getattr(model.estimator, "local_", model.estimator)
    if not hasattr(local, "coords_"):
        return None
    rows, columns = np.divmod(model.samples.cells, land.grid.shape[1])
    return LocalCoefficients(
        rows=rows, columns=columns, names=model.columns.names, values=local.coef_
    )


def _local_minus_global(model: GrowthModel, land: Landscape, backend: Backend) -> np.ndarray | None:
    """On every few rows and columns, which is all that a page can show."""
    if not isinstance(model.estimator, LGSVM):
        return None
    start, step = land.study.simulate.period[0], -(-max(land.grid.shape) // _MAP_SIDE)
    is_open = land.open(start)[::step, ::step]
    rows, columns = np.nonzero(is_open)
    cells = (rows * land.grid.shape[1] + columns) * step
    shown = model.drivers(land, start).at(cells), land.grid.coordinates(cells)
    parts = model.estimator.local_, model.estimator.global_
    difference = np.full(is_open.shape, np.nan, np.float32)
    difference[is_open] = np.subtract(*(model.at(*shown, backend, part) for part in parts))
    return difference
