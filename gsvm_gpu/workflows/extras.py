"""A run's tables on its model, and the files that [output] asks for."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import get_backend
from gsvm_gpu.backends.cpu.threads import overlapped, together
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.areas import cell_areas
from gsvm_gpu.io.geotiff import write_raster
from gsvm_gpu.io.polygons import Cells, check_polygon_libraries, write_polygons
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.io.study.simulate import SQUARE_METRES_IN
from gsvm_gpu.io.styles import write_polygon_style
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import stage
from gsvm_gpu.report.animation import MAP_PIXELS, write_animation
from gsvm_gpu.workflows import map_styles
from gsvm_gpu.workflows.coefficient_maps import write_coefficients
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.timeline import Timeline

_IMPORTANCE, _RESPONSES = "driver_importance.csv", "response_curves.csv"
_ANIMATION, _POLYGONS = "animation.gif", "polygons.gpkg"


def check_requests(land: Landscape) -> None:
    """Refuse an [output] table that a run could not serve."""
    wanted, (start, end) = land.study.output, land.settings.period
    years = wanted.mapped_years((start, end))
    if beyond := [year for year in years if not start <= year <= end]:
        raise InputError(
            f"output.years has {beyond[0]}; expected years from {start} to {end}, as in "
            "simulate.period."
        )
    if wanted.polygons:
        check_polygon_libraries()


def result_names(land: Landscape) -> list[str]:
    """The files to expect, but for local coefficients, whose names depend on the fit."""
    check_requests(land)
    wanted = land.study.output
    years = wanted.mapped_years(land.settings.period)
    names = [_IMPORTANCE, _RESPONSES, *(_yearly_name(land, year) for year in years)]
    names += ["growth.tif"] * bool(land.urban_codes)
    return names + [_ANIMATION] * wanted.animation + [_POLYGONS] * wanted.polygons


def write_extras(
    folder: Path,
    land: Landscape,
    forecast: Forecast | ClassForecast,
    explanation: Mapping[str, Any],
) -> None:
    """`explanation` holds the model's "importance" and "responses", if there is a model."""
    if importance := explanation.get("importance"):
        ranked = sorted(importance.items(), key=lambda each: -each[1])
        write_csv(folder / _IMPORTANCE, ({"driver": d, "importance": i} for d, i in ranked))
    if curves := explanation.get("responses"):
        write_csv(folder / _RESPONSES, (row for curve in curves for row in curve.rows()))
    wanted = land.study.output
    writers = [_write_years] * bool(wanted.years) + [_animate] * wanted.animation
    writers += [_write_polygons] * wanted.polygons
    if writers:
        with stage("Writing the files of [output]"):
            inputs = folder, land, Timeline.of(land, forecast)
            together(*(partial(write, *inputs) for write in writers), cells=land.grid.size)
    if wanted.local_coefficients:
        with stage("Mapping the local coefficients"):
            write_coefficients(folder, land, forecast)


def _yearly_name(land: Landscape, year: int) -> str:
    return f"years/{'land' if land.settings.all_classes else 'growth'}_{year}.tif"


def _write_years(folder: Path, land: Landscape, timeline: Timeline) -> None:
    def write(year: int) -> None:
        style = map_styles.growth_style((land.settings.period[0], year))
        if land.settings.all_classes:
            style = map_styles.land_style(timeline.legend, year)
        path = folder / _yearly_name(land, year)
        path.parent.mkdir(exist_ok=True)
        write_raster(path, timeline.at(year), land.grid, nodata=timeline.nodata, style=style)

    overlapped(write, land.study.output.mapped_years(land.settings.period), land.grid.size)


def _animate(folder: Path, land: Landscape, timeline: Timeline) -> None:
    grid, (start, end) = land.grid, land.settings.period
    small = timeline.thumbnail(-(-max(grid.shape) // MAP_PIXELS))
    height, width = np.multiply(grid.shape, grid.cell_size)
    north_up = slice(None, None, -1 if grid.crs and grid.transform.e > 0 else 1)
    frames = ((year, small.at(year)[north_up]) for year in range(start, end + 1))
    write_animation(folder / _ANIMATION, frames, timeline.legend, width / height)


def _write_polygons(folder: Path, land: Landscape, timeline: Timeline) -> None:
    """Cells join if they change between the same classes. By year, most would be slivers."""
    grid, legend, of_classes = land.grid, timeline.legend, land.settings.all_classes
    known, names = np.array(list(legend.names)), np.array(list(legend.names.values()), object)

    def describe(cells: Cells, patches: np.ndarray) -> dict[str, np.ndarray]:
        years = cells["year"].astype(np.int32)
        sizes, by_year = np.bincount(patches), np.lexsort((years, patches))
        first, last = by_year[sizes.cumsum() - sizes], by_year[sizes.cumsum() - 1]
        metres = np.bincount(patches, cells["area"]) if "area" in cells else sizes * grid.cell_area
        fields = {"first_year": years[first], "last_year": years[last]}
        fields |= {"cells": sizes, "hectares": metres / SQUARE_METRES_IN["ha"]}
        if of_classes:
            sources, targets = np.divmod(cells["kind"][first], len(known))
            for side, places in ("from", sources), ("to", targets):
                fields |= {f"{side}_code": known[places], f"{side}_name": names[places]}
        return fields

    changes = timeline.changes(cell_areas(grid, get_backend("cpu")))
    write_polygons(folder / _POLYGONS, changes, describe, grid)
    by_year = "first_year", map_styles.year_legend(land.settings.period)
    shown = ("to_code", legend) if of_classes else by_year
    write_polygon_style(folder / _POLYGONS, *shown)
