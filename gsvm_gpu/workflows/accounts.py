"""A forecast's accounts: its growth by year, zone, former class and named layer."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.drivers.classes import number_classes
from gsvm_gpu.grids.areas import cell_areas
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.growth.batches import AnyDevelopment, Development, listed_by_tile
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.pipeline.accounts import Grouping, RunRanges, running_totals
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.workflows.landscape import Landscape

type Row = dict[str, Any]

ACCOUNTS, OBSERVED = "accounts.csv", "accounts_observed.csv"
_COLUMNS = "scenario", "by", "name", "year", "cells", "hectares", "low", "high"
_OBSERVED_COLUMNS = *_COLUMNS[:6], "observed", "observed_hectares"
_NO_ZONE = "(outside the zones)"


def run_ranges(land: Landscape) -> RunRanges:
    """Ready to be shown the runs, for each kind of land that the accounts have."""
    year = land.settings.period[0]
    codes = sorted(land.land_map(year).open_classes)
    former = None
    if len(codes) > 1:
        former = land.store.call(_numbered, land.state(year), codes, slot="former classes")
    groupings = [Grouping("total", ("all",))]
    if zones := land.zones:
        groupings.append(Grouping("zone", (_NO_ZONE, *zones.names), zones.index))
    groupings.append(Grouping("class", (None, *map(land.legend.name, codes)), former))
    for name, spec in land.study.accounts.items():
        cells = land.place(f"accounts.{name}", spec)
        groupings.append(Grouping("layer", (None, name), cells.view(np.uint8)))
    return RunRanges(groupings, land.settings.runs)


def _numbered(start: LandState, codes: list[int]) -> Array:
    numbers = {code: number for number, code in enumerate(codes, 1)}
    return number_classes(start.classes.read(slice(None)), numbers)


def counted_growth(forecast: Forecast | ClassForecast) -> AnyDevelopment:
    """New urban cells, or in a study with no urban class, all cells that change."""
    return forecast.growth() if isinstance(forecast, ClassForecast) else forecast.new


def _observed_growth(land: Landscape) -> AnyDevelopment | None:
    """The same between the start map and the end map, as one step."""
    if land.settings.period[1] not in land.years:
        return None
    (start, end), backend = map(land.state, land.settings.period), land.backend
    if land.urban_codes:
        grew = start.developable & end.urban
    else:
        before, after = map(land.classes, land.settings.period)
        grew = (before.index != after.index) & start.valid & end.valid

    def listed(rows: slice) -> Development:
        cells = backend.xp.flatnonzero(grew[rows])
        return Development(cells, backend.xp.zeros(len(cells), np.int16))

    return listed_by_tile(listed, grew)


def hectares_of(land: Landscape, grouping: Grouping, new: AnyDevelopment, cells: np.ndarray) -> Any:
    """The area on the ground of these `running_totals`, or None where cells have no known size."""
    grid = land.grid
    if not grid.crs and grid.cell_area == 1:
        return np.full(cells.shape, None)
    areas = land.store.call(cell_areas, grid, land.backend, slot="cell areas")
    if areas is None:
        return (cells * (grid.cell_area / 1e4)).round(6)
    return (running_totals(grouping, new, cells.shape[1], areas) / 1e4).round(6)


def account_rows(
    scenario: str, land: Landscape, forecast: Forecast | ClassForecast, ranges: RunRanges
) -> list[Row]:
    """The rows of accounts.csv. With an end map, those of the last year say what was observed."""
    (start, end), new, real = land.settings.period, counted_growth(forecast), _observed_growth(land)
    years, rows = range(start + 1, end + 1), list[Row]()
    for grouping, (low, high) in zip(ranges.groupings, ranges.percentiles(), strict=True):
        cells = running_totals(grouping, new, len(years))
        columns = [
            each.tolist() for each in (cells, hectares_of(land, grouping, new, cells), low, high)
        ]
        observed = running_totals(grouping, real, 1) if real else np.zeros((len(cells), 1), int)
        observed_area = hectares_of(land, grouping, real, observed).tolist() if real else []
        for label, name in enumerate(grouping.names):
            is_idle = not (cells[label, -1] or high[label, -1] or observed[label, 0])
            if name is None or (grouping.by == "zone" and not label and is_idle):
                continue
            rows += [
                dict(zip(_COLUMNS, (scenario, grouping.by, name, *values), strict=True))
                for values in zip(years, *(each[label] for each in columns), strict=True)
            ]
            if real:
                rows[-1]["observed"] = int(observed[label, 0])
                rows[-1]["observed_hectares"] = observed_area[label][0]
    return rows


def write_accounts(folder: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write accounts.csv, and with an end map accounts_observed.csv."""
    rows = list(rows)
    observed = [row for row in rows if "observed" in row]
    for name, some, columns in (ACCOUNTS, rows, _COLUMNS), (OBSERVED, observed, _OBSERVED_COLUMNS):
        if some:
            write_csv(folder / name, ({key: row[key] for key in columns} for row in some))
