"""`gsvm run`: calibrate, simulate, validate and report."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.backends.cpu.threads import overlapped, together
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.io.results import write_json
from gsvm_gpu.io.resume import lock_directory
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study import load_study
from gsvm_gpu.progress import Record, stage
from gsvm_gpu.report.page import write_report
from gsvm_gpu.workflows.explain import report_content
from gsvm_gpu.workflows.forecast import Forecast, calibrate, demand_of, simulate
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import chosen_settings
from gsvm_gpu.workflows.record import asked_for, checksums, versions, working
from gsvm_gpu.workflows.saved_model import save_model

_CALIBRATION_FOLDER = ".gsvm-calibration"
_NODATA = {"bool": 255, "uint8": 255, "int16": -1, "float32": np.nan}
_RESULTS = (
    *("urban.tif", "probability.tif", "year.tif", "suitability.tif"),
    *("predicted_roads.tif", "growth_rule.tif", "runs/run_[0-9]*.tif"),
    *("metrics.json", "model.npz", "run.json", "report.html"),
)


@dataclass(frozen=True)
class RunResult:
    """`metrics` and `record` hold what metrics.json and run.json do."""

    out: Path
    metrics: dict[str, Any]
    record: dict[str, Any]

    @property
    def report(self) -> Path:
        return self.out / "report.html"


def run(
    study: str | Path,
    out: str | Path,
    *,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> RunResult:
    """Run a study file and write its results into the folder `out`, whole or not at all.

    `seed`, `runs` and `overrides` (by dotted key, such as "model.preset") replace the file's.
    `scheduler`, the address of a Dask scheduler or a `Client`, scores blocks and calibrates SLEUTH.
    """
    asked = asked_for(seed, runs, overrides)
    out, checked = Path(out), load_study(study, asked)
    with working(device, threads, scheduler) as (backend, heard):
        land, work = Landscape(checked), out / _CALIBRATION_FOLDER
        with lock_directory(out):
            with staged(out, inputs=land.inputs, replaces=_RESULTS) as folder:
                inputs, demand = _read(land, backend)
                forecast = simulate(land, calibrate(land, backend), demand, backend, work)
                metrics, record = _write_results(folder, forecast, backend, heard, inputs)
            shutil.rmtree(work, ignore_errors=True)
    return RunResult(out, metrics, record)


def _read(land: Landscape, backend: Backend) -> tuple[dict[str, str], Demand | None]:
    land.require_room(backend)
    study, cells = land.study, land.grid.size
    years = {study.simulate.period[0], *(() if study.model.load else study.calibrate.period)}
    with stage("Reading the inputs"):
        inputs, _ = together(
            lambda: checksums(land.inputs), lambda: overlapped(land.land_map, sorted(years), cells)
        )
        return inputs, demand_of(land)


def _write_results(
    folder: Path, forecast: Forecast, backend: Backend, heard: Record, inputs: dict[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    land, learnt = forecast.land, forecast.learnt
    record = {
        "seed": land.study.simulate.seed,
        "device": backend.name,
        "device_description": backend.description,
        "chosen": _chosen(forecast),
        "settings": land.study.model_dump(mode="json"),
    }
    scores, _, content = together(
        forecast.scores,
        lambda: write_grids(folder, land, forecast_maps(forecast)),
        lambda: report_content(forecast, record, backend),
        cells=land.grid.size,
    )
    with stage("Writing the report"):
        write_report(folder / "report.html", replace(content, scores=scores, notes=heard.notes))
    coefficients = forecast.sleuth["coefficients"] if forecast.sleuth else None
    save_model(folder / "model.npz", land, learnt.period, learnt.model, coefficients)
    metrics = (scores.as_json() if scores else {}) | _quantities(forecast)
    record |= {
        "versions": versions(),
        "inputs_sha256": inputs,
        "stage_seconds": heard.seconds,
        "notes": heard.notes,
    }
    write_json(folder / "metrics.json", metrics)
    write_json(folder / "run.json", record)
    return metrics, record


def _quantities(forecast: Forecast) -> dict[str, Any]:
    placed, demand = len(forecast.new.cells), forecast.demand
    return {
        "demand": demand.total if demand else None,
        "placed": placed,
        "shortfall": demand.total - placed if demand else 0,
        "demand_source": demand.description if demand else None,
        "is_forecast": forecast.is_forecast,
    }


def _chosen(forecast: Forecast) -> dict[str, Any]:
    model, chosen = forecast.learnt.model, {}
    if model:
        chosen = {"drivers": list(model.columns.names), **chosen_settings(model.estimator)}
    if forecast.sleuth:
        return chosen | {"sleuth": forecast.sleuth}
    return chosen | asdict(model.rule) if model else chosen


def forecast_maps(forecast: Forecast) -> dict[str, Callable[[], np.ndarray]]:
    """How to make each map, by the name of its file."""
    maps: dict[str, Callable[[], np.ndarray]] = {
        "suitability.tif": lambda: forecast.suitability,
        "probability.tif": forecast.probability,
        "urban.tif": forecast.urban,
        "year.tif": forecast.year,
    }
    for name, grid in ("predicted_roads", forecast.roads), ("growth_rule", forecast.growth_rule):
        if grid is not None:
            maps[f"{name}.tif"] = grid.copy
    saved = forecast.ensemble.saved_runs[: forecast.land.study.simulate.save_runs]
    for number, single in enumerate(saved, 1):
        maps[f"runs/run_{number:0{max(3, len(str(len(saved))))}}.tif"] = partial(
            forecast.urban, single
        )
    return maps


def write_grids(
    folder: Path, land: Landscape, maps: Mapping[str, Callable[[], np.ndarray]]
) -> None:
    missing = ~land.exists(land.study.simulate.period[0])

    def write(name: str) -> None:
        grid = maps[name]()
        nodata = _NODATA[grid.dtype.name]
        grid = grid.view(np.uint8) if grid.dtype == bool else grid
        grid[missing] = nodata
        (folder / name).parent.mkdir(exist_ok=True)
        write_raster(folder / name, grid, land.grid, nodata=nodata)

    with stage("Writing the maps"):
        overlapped(write, maps, land.grid.size)
