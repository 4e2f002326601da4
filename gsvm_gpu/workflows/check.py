"""Describing a study's data, and finding what would spoil a run, before any model is fitted."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.drivers.leaks import LEAK_SEPARATION, separation
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import WRONG_CLASS, change_between, count_cells
from gsvm_gpu.growth.roads import LEVELS
from gsvm_gpu.io.layers import read_layer
from gsvm_gpu.io.rasters import Aligned
from gsvm_gpu.io.study import LayerSpec, load_study
from gsvm_gpu.io.study.layers import layers_in
from gsvm_gpu.pipeline.scene import driver_of_each_column
from gsvm_gpu.pipeline.settings import DISTANCE_TO_URBAN
from gsvm_gpu.progress import Record, listening, stage
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.landscape.constraints import read_exclusions
from gsvm_gpu.workflows.landscape.drivers import MAX_DUMMIES, all_drivers

_SAMPLE = 10_000
_MUCH_EXCLUDED = 0.1
_MUCH_LOST = 0.25
_NOISE = "Much of the change may be classification noise."


@dataclass(frozen=True)
class LayerFacts:
    """`no_data` counts the cells of the first calibration map for which the layer has none."""

    key: str
    file: str
    grid: str
    alignment: str
    no_data: int
    classes: dict[str, int] | None


@dataclass(frozen=True)
class PeriodFacts:
    """Gains and losses of urban land, among cells with data at both dates."""

    start: int
    end: int
    gained: int
    lost: int
    gained_on_excluded: int


@dataclass(frozen=True)
class DriverFacts:
    """The range on the non-urban cells of the first calibration map, and `separation` by period."""

    name: str
    low: float
    high: float
    filled: int
    separation: dict[str, float | None]
    leaks: bool


@dataclass
class StudyFacts:
    study: str
    grid: str
    format_version: int = 1
    layers: list[LayerFacts] = field(default_factory=list)
    periods: list[PeriodFacts] = field(default_factory=list)
    drivers: list[DriverFacts] = field(default_factory=list)
    excluded: dict[str, int] = field(default_factory=dict)
    roads: dict[int, dict[str, int]] = field(default_factory=dict)
    open_cells: int = 0
    demand: int | None = None
    demand_description: str | None = None
    demand_by_zone: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check(study: str | Path, *, threads: int | None = None) -> StudyFacts:
    """Read everything that a run would. A fault raises InputError; a doubt becomes a warning."""
    record = Record()
    with listening(record), limit_threads(threads):
        landscape = Landscape(load_study(study))
        facts = StudyFacts(str(study), str(landscape.grid))
        _describe_layers(landscape, facts)
        _describe_periods(landscape, facts)
        _describe_drivers(landscape, facts)
        _describe_scenario(landscape, facts)
    facts.notes = record.notes
    return facts


def _describe_layers(landscape: Landscape, facts: StudyFacts) -> None:
    study = landscape.study
    valid_land = landscape.state(study.calibrate.period[0]).valid
    years = {f"land.maps.{year}": year for year in landscape.years}
    layers = list(layers_in(study))
    with stage("Reading layers", len(layers)) as advance:
        for key, spec in layers:
            classes: dict[str, int] | None
            if key in years:
                land = landscape.land_map(years[key])
                about, valid = (land.origin, land.alignment), land.valid.read(slice(None))
                classes = {str(code): cells for code, cells in land.counts.items()}
            else:
                continuous = _is_continuous(landscape, key, spec)
                layer = read_layer(spec, landscape.grid, continuous=continuous)
                about, valid = (layer.origin, layer.alignment), layer.valid | spec.is_vector
                classes = _few_classes(layer, valid_land)
            facts.layers.append(
                LayerFacts(key, spec.path.name, *about, count_cells(valid_land & ~valid), classes)
            )
            advance(1)


def _describe_periods(landscape: Landscape, facts: StudyFacts) -> None:
    study = landscape.study
    used = {study.calibrate.period, study.simulate.period}
    for start, end in sorted(used | set(pairwise(landscape.years))):
        if end not in landscape.years:
            continue
        change = change_between(landscape.state(start), landscape.state(end))
        lost, excluded = count_cells(change.lost), landscape.excluded
        on_excluded = 0 if excluded is None else count_cells(change.gained & excluded)
        period = PeriodFacts(start, end, count_cells(change.gained), lost, on_excluded)
        facts.periods.append(period)
        if (start, end) == study.calibrate.period and period.gained == period.gained_on_excluded:
            cause = (
                "all its growth is on excluded land" if period.gained else "no cell became urban"
            )
            raise InputError(
                f"{study.path}: there is nothing to learn from {start} to {end}, since {cause}. "
                "Check the order of the maps, land.urban and the exclusions' values."
            )
        if (start, end) in used and period.gained_on_excluded > _MUCH_EXCLUDED * period.gained:
            facts.warnings.append(
                f"{period.gained_on_excluded / period.gained:.0%} of the gain of {start}-{end} is "
                "on excluded land, where no simulation can put it. Check the exclusions' values."
            )
        if (start, end) in used and lost > _MUCH_LOST * max(period.gained, 1):
            facts.warnings.append(
                f"{lost:,} urban cells vanish in {start}-{end}, against {period.gained:,} gained. "
                + (WRONG_CLASS if lost > period.gained else _NOISE)
            )
    if study.calibrate.period[1] > study.simulate.period[0]:
        facts.warnings.append(
            "The model learns from years that it simulates, so scores are a fit, not a forecast."
        )


def _describe_drivers(landscape: Landscape, facts: StudyFacts) -> None:
    study = landscape.study
    first = study.calibrate.period[0]
    stack = landscape.drivers(first)
    landscape.drivers(study.simulate.period[0])
    periods = [
        p for p in {study.calibrate.period, study.simulate.period} if p[1] in landscape.years
    ]
    scores = {
        f"{start}-{end}": _separations(landscape, start, end) for start, end in sorted(periods)
    }
    later_maps = {spec.path for year, spec in study.land.maps.items() if year > first}
    later_maps -= {spec.path for year, spec in study.land.maps.items() if year <= first}
    facts.warnings += [
        f"The driver {name} gives the answer away: {spec.path.name} is a land map later than "
        f'{first}. Write of = "land" in place of its path.'
        for name, spec in study.drivers.items()
        if spec.path and spec.path in later_maps
    ]
    lows, highs = _ranges(landscape, stack, landscape.state(first).developable)
    for name, low, high in zip(stack.names, lows.tolist(), highs.tolist(), strict=True):
        own = {period: by_name.get(name) for period, by_name in scores.items()}
        leaks = [period for period, score in own.items() if (score or 0) >= LEAK_SEPARATION]
        filled = len(stack.filled.get(name, ()))
        facts.drivers.append(DriverFacts(name, low, high, filled, own, bool(leaks)))
        if leaks:
            facts.warnings.append(
                f"The driver {name} may give the answer away: alone it tells the growth of "
                f"{leaks[-1]} from land as near the city (AUC {own[leaks[-1]]:.2f}). If it was "
                f"made from data later than {leaks[-1].split('-')[0]}, remove it."
            )
        if low == high and name in study.drivers:
            facts.warnings.append(
                f"The driver {name} is {low:g} on all open land, so says nothing."
            )


def _ranges(
    landscape: Landscape, stack: DriverStack, where: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.full(len(stack.names), np.inf), np.full(len(stack.names), -np.inf)
    for rows in landscape.grid.strips(1 << 17):
        values = stack.read(rows).reshape(len(lows), -1).compress(where[rows].ravel(), axis=1)
        lows = np.minimum(lows, values.min(axis=1, initial=np.inf))
        highs = np.maximum(highs, values.max(axis=1, initial=-np.inf))
    return lows, highs


def _separations(landscape: Landscape, start: int, end: int) -> dict[str, float | None]:
    stack = landscape.drivers(start)
    change = change_between(landscape.state(start), landscape.state(end))
    gained = _sample(landscape, change.gained, _SAMPLE)
    stayed = _sample(landscape, change.developable & ~change.gained, 5 * _SAMPLE)
    values = dict(zip(stack.names, stack.at(np.concatenate([gained, stayed])).T, strict=True))
    grew = np.arange(len(gained) + len(stayed)) < len(gained)
    distance = values[DISTANCE_TO_URBAN]
    # What follows from the start map alone cannot leak.
    specs = all_drivers(landscape.study)
    drivers = dict(zip(stack.names, driver_of_each_column(stack), strict=True))
    suspects = [
        name
        for name, driver in drivers.items()
        if driver in specs and specs[driver].of not in ("urban", "land")
    ]
    return {name: separation(values[name], grew, distance) for name in suspects}


def _sample(landscape: Landscape, cells: np.ndarray, about: int) -> np.ndarray:
    """Every nth true cell, without listing them all at once."""
    step, width = max(1, count_cells(cells) // about), cells.shape[1]
    strips = landscape.grid.strips()
    return np.concatenate(
        [np.flatnonzero(cells[rows])[::step] + rows.start * width for rows in strips]
    )


def _describe_scenario(landscape: Landscape, facts: StudyFacts) -> None:
    study = landscape.study
    start = landscape.state(study.simulate.period[0])
    allowed, inputs = start.developable, (landscape.land_map(start.year), landscape.grid)
    for name, spec in study.exclude.items():
        excluded = read_exclusions({name: spec}, *inputs, landscape.backend)
        facts.excluded[name] = count_cells(excluded & start.valid)
        allowed &= ~excluded
    if landscape.incentive is not None:
        allowed &= landscape.incentive > 0
    facts.open_cells = count_cells(allowed)
    if study.roads:
        network = landscape.road_network
        for year in study.roads.maps:
            roads = network.mapped(year).read(slice(None))
            facts.roads[year] = {
                name: count_cells(roads == level) for name, level in LEVELS.items()
            }
        if study.roads.grow and not any(vars(network.rates()).values()):
            facts.warnings.append("Roads are set to grow, but all their rates are 0.")
    zones, demand = landscape.zones, landscape.demand()
    if not demand:
        return
    facts.demand, facts.demand_description = demand.total, demand.description
    wants = {"The demand": (demand.total, facts.open_cells)}
    if zones and demand.zones:
        facts.demand_by_zone = dict(
            zip(zones.names, demand.by_zone.sum(axis=1).tolist(), strict=True)
        )
        free = count_classes(zones.index, allowed)
        for number, (name, cells) in enumerate(facts.demand_by_zone.items(), 1):
            wants[f"The demand of zone {name}"] = cells, free.get(number, 0)
    facts.warnings += [
        f"{whose} is {cells:,} cells, but only {available:,} can develop."
        for whose, (cells, available) in wants.items()
        if cells > available
    ]


def _is_continuous(landscape: Landscape, key: str, spec: LayerSpec) -> bool:
    """Whether a run interpolates this layer, so that the alignment shown is the one it makes."""
    table, _, rest = key.partition(".")
    if spec.is_vector or spec.values:
        return False
    if table == "drivers":
        drivers = landscape.study.drivers
        driver = drivers.get(rest) or drivers[rest.rpartition(".maps.")[0]]
        as_numbers = driver.derive in (None, "slope", "density", "density_distance")
        return as_numbers and not (driver.categorical or driver.table)
    return key in ("roads.elevation", "sleuth.slope") or (
        table == "incentives" and landscape.study.incentives[rest].factor is None
    )


def _few_classes(layer: Aligned, valid_land: np.ndarray) -> dict[str, int] | None:
    try:
        counts = count_classes(layer.values, layer.valid & valid_land)
    except InputError:
        return None
    few = len(counts) <= MAX_DUMMIES
    return {layer.name(code): cells for code, cells in counts.items()} if few else None
