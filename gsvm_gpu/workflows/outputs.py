"""A forecast's maps and report. Each map comes to the host once, and serves both."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.tiles import by_rows, is_tiled
from gsvm_gpu.io.geotiff import write_raster
from gsvm_gpu.pipeline.explain import explain
from gsvm_gpu.pipeline.scene import scene_at
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import stage
from gsvm_gpu.report.content import CHANCE_ALONE, ReportContent
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.map_styles import ALREADY_URBAN, growth_codes, style_of
from gsvm_gpu.workflows.page_facts import run_facts

Maps = dict[str, Callable[[], Array]]
"""How to make each map, by the name of its file without .tif."""

SHOWN_MAPS = ("year", "probability", "suitability")
REPORTED_MAPS = ("urban", *SHOWN_MAPS)
NODATA = {"bool": 255, "uint8": 255, "int16": -1, "float32": np.nan}


def forecast_maps(forecast: Forecast, saved_runs: int = 0) -> Maps:
    maps: Maps = {
        "suitability": lambda: forecast.suitability,  # It is already NaN where there is no data.
        "probability": forecast.probability,
        "urban": forecast.urban,
        "year": lambda: _marked_years(forecast.year(), forecast.start.urban),
        "growth": lambda: _growth(forecast.start.urban, forecast.urban()),
    }
    for name, grid in ("predicted_roads", forecast.roads), ("growth_rule", forecast.growth_rule):
        if grid is not None:
            maps[name] = grid.copy
    runs = forecast.ensemble.saved_runs[:saved_runs]
    for name, run in zip(run_names(len(runs)), runs, strict=True):
        maps[name] = partial(forecast.urban, run)
    return maps


def _marked_years(years: Array, urban: Array) -> Array:
    return by_rows(
        lambda rows: years[rows] + urban[rows] * np.int16(ALREADY_URBAN), urban, np.int16
    )


def _growth(before: Array, after: Array) -> Array:
    return by_rows(lambda rows: growth_codes(before[rows], after[rows]), before, np.uint8)


def run_names(count: int) -> list[str]:
    return [f"runs/run_{number:0{max(3, len(str(count)))}}" for number in range(1, count + 1)]


def write_maps(
    folder: Path,
    maps: Maps,
    valid: Array,
    grid: Grid,
    keep: tuple[str, ...] = (),
    *,
    period: tuple[int, int],
) -> dict[str, Array]:
    """Write each map, with nodata where it is not `valid`. Returns those in `keep`, on the host."""
    backend, kept = backend_of(valid), {}
    valid = backend.download_mask(valid)

    def write(name: str) -> None:
        made, path = maps[name](), folder / f"{name}.tif"
        values = backend.download_mask(made) if made.dtype == bool else to_host(made)
        if name in keep:
            kept[name] = values
        # A tiled map is worked out as it is written, which takes a turn on its own device.
        values = made if is_tiled(made) else values
        nodata, style = NODATA[made.dtype.name], style_of(name, period, values)
        del made
        path.parent.mkdir(exist_ok=True)
        write_raster(path, values, grid, nodata=nodata, style=style, valid=valid)

    with stage("Writing the maps"):
        overlapped(write, maps, grid.size)
    return kept


def describe_model(land: Landscape, forecast: Forecast) -> dict[str, Any]:
    """The parts of a `ReportContent` that explain the suitability model."""
    if not (model := forecast.fitted.transition):
        return {}
    with stage("Explaining the model"):
        scene = scene_at(land, forecast.start.year, urban_density=model.urban_density)
        return land.store.call(explain, model, scene, land.legend)


def report_content(
    land: Landscape, forecast: Forecast, maps: Mapping[str, Array], **parts: Any
) -> ReportContent:
    """`maps` holds the `SHOWN_MAPS`, and `parts` any further fields."""
    start, (height, width), period = forecast.start, land.grid.cell_size, land.settings.period
    end = land.state(period[1]) if period[1] in land.years else None
    masks = {
        "exists": start.valid,
        "start_urban": start.urban,
        "excluded": land.excluded,
        "roads": None if forecast.roads is None else land.roads(start.year) != 0,
        "predicted_roads": None if forecast.roads is None else forecast.roads != 0,
        "observed": end and end.urban,
        "scored": end.valid & start.valid if end and (start.valid & ~end.valid).any() else None,
    }
    parts |= {name: land.backend.download_mask(m) for name, m in masks.items() if m is not None}
    parts |= {name: maps[name] for name in SHOWN_MAPS}
    if forecast.sleuth:
        parts["sources_of_spread"] = CHANCE_ALONE
    return ReportContent(
        cell_size=width if land.grid.crs else None,
        cell_height=height if land.grid.crs else None,
        cell_area=land.grid.cell_area if land.grid.crs else None,
        simulation_period=period,
        calibration_period=forecast.fitted.period,
        placed=forecast.placed,
        demand=forecast.demand.total if forecast.demand else None,
        is_forecast=forecast.is_forecast,
        runs=forecast.ensemble.runs,
        **run_facts(land, forecast.demand),
        **parts,
    )
