"""The checks that every command makes of a study before it fits anything."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.drivers.leaks import LEAK_SEPARATION
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import WRONG_CLASS, LandState, count_cells
from gsvm_gpu.grids.tiles import over_strips
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.pipeline.class_model import Fitted
from gsvm_gpu.pipeline.forecast import check_models
from gsvm_gpu.pipeline.scene import scene_at
from gsvm_gpu.pipeline.simulation import count_by_zone, open_cells
from gsvm_gpu.pipeline.sleuth import check_sleuth
from gsvm_gpu.pipeline.training import no_growth
from gsvm_gpu.progress import note, stage
from gsvm_gpu.workflows.hindsight import (
    layers_from_later_maps,
    sample_cells,
    separations,
    telling_constraints,
)
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.landscape.surfaces import read_heights
from gsvm_gpu.workflows.loading import kind_of

_MUCH_EXCLUDED = 0.1
_MUCH_LOST = 0.25
_JUMP = 5
"""Growth that is this many times faster than in the period beside it is suspect."""
_FEW_CELLS = 50
_ZONES_NAMED = 10
_NOISE = "Much of the change may be classification noise."


@dataclass(frozen=True)
class PeriodFacts:
    """Gains and losses of urban land, among cells with data at both dates."""

    start: int
    end: int
    gained: int
    lost: int
    gained_on_excluded: int

    @property
    def pace(self) -> float:
        """Cells gained a year."""
        return self.gained / (self.end - self.start)


@dataclass
class Findings:
    periods: dict[tuple[int, int], PeriodFacts] = field(default_factory=dict)
    separations: dict[tuple[int, int], dict[str, float | None]] = field(default_factory=dict)
    """By period and driver. See `drivers.leaks.separation`."""
    constraints: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    """By period, the tables of constraints that single out its growth."""
    demand: Demand | None = None
    warnings: list[str] = field(default_factory=list)

    def suspects(self, period: tuple[int, int]) -> list[str]:
        """The layers that tell the period's growth so well that they may be made from it."""
        scores = self.separations.get(period, {})
        drivers = [name for name, score in scores.items() if (score or 0) >= LEAK_SEPARATION]
        return drivers + self.constraints.get(period, [])


def review(land: Landscape, loaded: Fitted | None = None) -> Findings:
    """`examine`, with each warning sent as a note."""
    findings = examine(land, loaded)
    for warning in findings.warnings:
        note(warning)
    return findings


def examine(land: Landscape, loaded: Fitted | None = None) -> Findings:
    """Raise InputError for whatever would stop a run with the `loaded` models, and list doubts.

    The end map is read, but only to judge the study: no finding changes a forecast.
    """
    found = Findings()
    with stage("Checking the study"):
        found.warnings += _hindsight(land, loaded)
        if land.urban_codes:
            found.warnings += _periods(land, loaded, found)
        _ = land.steering if land.settings.all_classes else land.incentive
        _check_late_policies(land)
        _ = land.zones, land.roads(land.settings.period[1])
        if land.settings.automaton == "sleuth":
            _ = land.slope, land.graded_exclusion
        check_sleuth(land)
        found.demand = land.demand()
        found.warnings += _demand(land, found)
        if land.settings.needs_model:
            check_models(land, loaded)
            found.warnings += _drivers(land, found, is_fitted=not kind_of(loaded))
        found.warnings += _constraints(land, found)
        roads = land.study.roads
        if roads and roads.grow and roads.elevation:
            land.store.call(_check_heights, roads.elevation, land.grid, land.backend)
        if roads and roads.grow and not any(vars(land.road_network.rates()).values()):
            found.warnings.append(
                "Roads are set to grow, but all their rates are 0. Give roads.rates in metres a "
                "year, or remove roads.grow."
            )
    return found


def _check_late_policies(land: Landscape) -> None:
    """Read what would otherwise first be read after the fit."""
    end = land.settings.period[1]
    _ = land.late_steering(end) if land.settings.all_classes else land.late_factors(end)
    for table in "exclude", "incentives":
        for name, spec in getattr(land.study, table).items():
            if (spec.from_year or 0) > end:
                note(
                    f"{table}.{name} begins in {spec.from_year}, after the forecast ends in "
                    f"{end}. It has no effect; check its from_year."
                )
    for name, spec in land.study.accounts.items():
        if not land.place(f"accounts.{name}", spec).any():
            note(f"accounts.{name} covers no cell. Check its values.")
    if any(spec.planned for spec in land.study.drivers.values()):
        land.drivers(end - 1, land.state(land.settings.period[0]).urban)


def _check_heights(spec: LayerSpec, grid: Grid, backend: Backend) -> None:
    """Roads read their elevation only when they grow, after the fit."""
    read_heights(spec, grid, backend)


def _hindsight(land: Landscape, loaded: Fitted | None) -> Iterator[str]:
    study, (start, end) = land.study, land.settings.period
    first, last = loaded.period if loaded else land.settings.calibration_period
    remedy = (
        'For a driver or an exclusion, write of = "land" in place of its path, to use the start '
        "map. For any other layer, name an earlier map."
    )
    if last > start:
        yield (
            "The model learns from years that it simulates, so scores are a fit, not a forecast. "
            "For a fair test, end calibrate.period no later than simulate.period starts."
        )
    elif leak := next(layers_from_later_maps(study, start), None):
        key, spec, year = leak
        raise InputError(
            f"{study.path}: {key} reads {spec.path.name}, which shows the land of {year}. That "
            f"gives the answer away in a forecast of {start}-{end}. {remedy}"
        )
    for key, spec, year in layers_from_later_maps(study, min(first, start)):
        if last > start or key.startswith(("drivers.", "roads.")):
            yield (
                f"{key} gives the answer away: {spec.path.name} shows the land of {year}, and the "
                f"model learns the growth since {first}. {remedy}"
            )


def _periods(land: Landscape, loaded: Fitted | None, found: Findings) -> Iterator[str]:
    settings, steps = land.settings, list(pairwise(land.years))
    used = {settings.calibration_period, settings.period}
    for start, end in sorted(each for each in {*used, *steps} if each[1] in land.years):
        inputs = land.state(start), land.state(end), land.shared_excluded
        period = found.periods[start, end] = land.store.call(_period_facts, *inputs)
        gained, lost = period.gained, period.lost
        if (start, end) in used and period.gained_on_excluded > _MUCH_EXCLUDED * gained:
            yield (
                f"{period.gained_on_excluded / gained:.0%} of the gain of {start}-{end} is on "
                "excluded land, where no simulation can put it. Check the exclusions' values."
            )
        if (start, end) in used and lost > _MUCH_LOST * max(gained, 1):
            yield (
                f"{lost:,} urban cells vanish in {start}-{end}, against {gained:,} gained. "
                + (WRONG_CLASS if lost > gained else _NOISE)
            )
    learns = not loaded and (settings.needs_model or not settings.sleuth.coefficients)
    if (
        learns
        and not settings.all_classes
        and not found.periods[settings.calibration_period].gained
    ):
        raise no_growth(*map(land.state, settings.calibration_period))
    for before, after in pairwise(found.periods[step] for step in steps):
        slow, fast = sorted((before, after), key=lambda period: period.pace)
        if fast.pace >= _JUMP * slow.pace and fast.gained >= _FEW_CELLS:
            yield (
                f"Growth {'jumps' if fast is after else 'drops'} from {before.pace:,.0f} cells a "
                f"year in {before.start}-{before.end} to {after.pace:,.0f} in {after.start}-"
                f"{after.end}. Check that the maps come from one source and define urban alike."
            )


def _period_facts(start: LandState, end: LandState, excluded: Array | None) -> PeriodFacts:
    grids = start.valid, start.urban, end.valid, end.urban

    def count(rows: slice) -> list[int]:
        was_valid, was_urban, is_valid, is_urban = (grid[rows] for grid in grids)
        gained, lost = was_valid & ~was_urban & is_urban, was_urban & is_valid & ~is_urban
        on_excluded = 0 if excluded is None else count_cells(gained & excluded[rows])
        return [count_cells(gained), count_cells(lost), on_excluded]

    counts = np.sum(list(over_strips(count, start.valid)), axis=0)
    return PeriodFacts(start.year, end.year, *counts.tolist())


def _demand(land: Landscape, found: Findings) -> Iterator[str]:
    if not (demand := found.demand):
        return
    yield from demand.doubts
    if land.settings.all_classes:
        return
    start, end = land.settings.period
    past = [found.periods[step] for step in pairwise(land.years) if step[1] <= start]
    fastest, pace = max((period.pace for period in past), default=0), demand.total / (end - start)
    if land.study.simulate.demand != "observed" and pace >= _JUMP * fastest > 0:
        yield (
            f"The demand is {pace:,.0f} cells a year, {pace / fastest:,.0f} times the fastest "
            f"growth up to {start}. Check its unit, and that it covers only this region."
        )
    room = count_by_zone(open_cells(land, demand.within), land.zones if demand.zones else None)
    wanted = demand.by_zone.sum(axis=1)
    full = np.flatnonzero(wanted > room)
    for zone in full[:_ZONES_NAMED]:
        whose = f"The demand of zone {demand.zones[zone]}" if demand.zones else "The demand"
        yield (
            f"{whose} is {wanted[zone]:,} cells, but only {room[zone]:,} can develop. Lower the "
            "demand, or exclude less land."
        )
    if len(full) > _ZONES_NAMED:
        yield f"{len(full) - _ZONES_NAMED:,} more zones have less open land than their demand."


def _drivers(land: Landscape, found: Findings, *, is_fitted: bool) -> Iterator[str]:
    periods = [land.settings.calibration_period] * is_fitted + [land.settings.period]
    scenes = [scene_at(land, start, urban_density=False) for start, _ in periods]
    growth, place = "the growth of", "the city"
    if land.settings.all_classes:
        growth, place = "a class's gain in", "that class"
    for (start, end), scene in zip(periods, scenes, strict=True):
        if end in land.years:
            scores = found.separations[start, end] = separations(land, scene, end)
            for name in found.suspects((start, end)):
                yield (
                    f"The driver {name} may give the answer away: alone it tells {growth} "
                    f"{start}-{end} from land as near {place} (AUC {scores[name]:.2f}). If it "
                    f"was made from data later than {start}, remove it."
                )
    stack, state = scenes[0].drivers, scenes[0].state
    if names := [name for name in land.study.drivers if name in stack.names]:
        for name, value in land.store.call(_constants, stack, names, state).items():
            yield (
                f"The driver {name} is {value:g} on all open land, so it cannot explain growth. "
                "Check its layer, or remove it."
            )


def _constraints(land: Landscape, found: Findings) -> Iterator[str]:
    period = start, end = land.settings.period
    found.constraints[period] = telling_constraints(land)
    for key in found.constraints[period]:
        yield (
            f"{key} may give the answer away: it singles out the land that was built on in "
            f"{start}-{end}. If a layer of it was made from data later than {start}, remove it."
        )


def _constants(stack: DriverStack, names: list[str], state: LandState) -> dict[str, float]:
    """The drivers with one value on all open land. A sample spares most of them a full reading."""
    where = state.developable
    sample = to_host(stack.select(names).at(sample_cells(where, 500)))
    level = [name for at, name in enumerate(names) if len(set(sample[:, at])) < 2]
    ranges = value_ranges(stack.select(level), where) if level else {}
    return {name: low for name, (low, high) in ranges.items() if low == high}


def value_ranges(stack: DriverStack, where: Array) -> dict[str, tuple[float, float]]:
    """Each driver's least and greatest value on the cells `where` is true."""
    lows, highs = np.full(len(stack.names), np.inf), np.full(len(stack.names), -np.inf)

    def ends(rows: slice) -> list[np.ndarray]:
        if not (cells := stack.backend.xp.flatnonzero(where[rows])).size:
            return []
        values = stack.read(rows).reshape(len(stack.names), -1).take(cells, axis=1)
        return [to_host(values.min(axis=1)), to_host(values.max(axis=1))]

    for low, high in filter(None, over_strips(ends, where, 1 << 17)) if stack.names else ():
        lows, highs = np.minimum(lows, low), np.maximum(highs, high)
    return dict(zip(stack.names, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
