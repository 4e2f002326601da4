"""A study's roads: as mapped, as planned, and as they grow through a forecast."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import cellwise
from gsvm_gpu.growth.roads import LEVELS, MAIN, RoadWorks, grow_roads, measure_works
from gsvm_gpu.io.layers import raster_codes, read_chosen, read_features
from gsvm_gpu.io.rasters import read_marks
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.roads import PlannedRoad, RoadSettings
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.constraints import read_mask
from gsvm_gpu.workflows.landscape.surfaces import read_heights

_WORKS = {
    "extend": "new main road",
    "to_main": "promotion to main",
    "to_first": "promotion to first grade",
}


@dataclass(frozen=True, eq=False)
class RoadNetwork:
    """Grids hold 0 for no road, 1 for second grade, 2 for first grade and 3 for main."""

    settings: RoadSettings
    start: int
    """The simulation's first year."""
    grid: Grid
    backend: Backend
    store: Store

    def at(self, year: int, known: int) -> Array:
        """The latest map up to the year `known`, with the roads that are planned up to `year`."""
        dates = [date for date in self.settings.maps if date <= known] or [min(self.settings.maps)]
        planned = [
            (self.store.call(_planned_cells, road, self.grid, self.backend), LEVELS[road.level])
            for road in self.settings.planned
            if road.year <= year
        ]
        return self.store.call(_with_planned, self.mapped(dates[-1]), planned)

    def mapped(self, date: int) -> Layer:
        """The road map of `date`."""
        spec = self.settings.maps[date]
        if spec.is_vector:
            spec = spec.model_copy(update={"field": spec.field or self.settings.field})
        codes = {level: getattr(self.settings, name) or () for name, level in LEVELS.items()}
        return self.store.call(_read, spec, codes, self.grid, self.backend, slot=("roads", date))

    def rates(self) -> RoadWorks:
        """Cells a year: as given, or else as measured between the last two maps up to the start."""
        dates = [date for date in self.settings.maps if date <= self.start][-2:]
        rates, side = dict.fromkeys(_WORKS, 0.0), math.sqrt(self.grid.cell_area)
        if len(dates) == 2:
            works = self.store.call(_works_between, *map(self.mapped, dates))
            rates = {kind: cells / (dates[1] - dates[0]) for kind, cells in asdict(works).items()}
        rates |= {kind: metres / side for kind, metres in self.settings.rates if metres is not None}
        said = (f"{cells * side:,.0f} m of {_WORKS[kind]}" for kind, cells in rates.items())
        note(f"Roads grow each year by {', '.join(said)}.")
        return RoadWorks(**rates)

    def grow(self, roads: Array, years: tuple[int, int], pull: Array, blocked: Array) -> Array:
        """The roads after a stage of growth toward high `pull`, around `blocked` cells."""
        # Rounding the running totals keeps a slow rate from vanishing in short stages.
        due = {
            kind: round(rate * (years[1] - self.start)) - round(rate * (years[0] - self.start))
            for kind, rate in asdict(self.rates()).items()
        }
        spec, grid, elevation = self.settings.elevation, self.grid, None
        if spec:
            elevation = self.store.call(_elevation, spec, grid, self.backend, slot="elevation")
        roads, done = grow_roads(
            roads,
            pull,
            RoadWorks(**due),
            blocked=blocked,
            elevation=elevation and elevation.read(slice(None)),
            cell_size=grid.cell_size,
        )
        side = math.sqrt(grid.cell_area)
        for kind, cells in asdict(done).items():
            if cells < due[kind]:
                note(
                    f"Roads to {years[1]}: there is room for {cells * side:,.0f} m of the "
                    f"{due[kind] * side:,.0f} m of {_WORKS[kind]}."
                )
        return roads


def _read(spec: LayerSpec, codes: dict[int, tuple], grid: Grid, backend: Backend) -> Layer:
    def level_of_cells(values: np.ndarray) -> np.ndarray:
        roads = np.zeros_like(values, np.uint8)
        for level, own in numbers.items():
            roads[has_code(values, own)] = level
        return roads

    if not any(codes.values()):
        roads = read_chosen(spec, grid, thin=True) * np.uint8(MAIN)
    elif spec.is_vector:
        downward = sorted(codes, reverse=True)  # A road of several classes takes its highest.
        level_of = {match_key(code): level for level in downward for code in codes[level]}
        features = read_features(spec.model_copy(update={"values": tuple(level_of)}), grid)
        assert features.values is not None
        levels = np.array([level_of[match_key(value)] for value in features.values], np.uint8)
        roads = features.burn(levels, highest_wins=True, thin=True)
    else:
        numbers = {level: raster_codes(spec, own) for level, own in codes.items()}
        roads = read_marks(spec, grid, level_of_cells, raster_codes(spec, sum(codes.values(), ())))
    if not (roads := kept(roads)).any():
        raise InputError(
            f"{spec.path} has no road on the grid. Check the values of main, first and second "
            "under [roads]."
        )
    return spill_to_disk(backend.asarray(roads))


def _planned_cells(road: PlannedRoad, grid: Grid, backend: Backend) -> Layer:
    return spill_to_disk(read_mask(road, grid, backend, thin=True))


def _with_planned(mapped: Layer, planned: Sequence[tuple[Layer, int]]) -> Array:
    roads = mapped.read(slice(None)).copy()
    for cells, level in planned:
        roads = cellwise(np.maximum, roads, cells.read(slice(None)) * np.uint8(level))
    return kept(roads)


def _works_between(before: Layer, after: Layer) -> RoadWorks:
    return measure_works(before.read(slice(None)), after.read(slice(None)))


def _elevation(spec: LayerSpec, grid: Grid, backend: Backend) -> Layer:
    return spill_to_disk(read_heights(spec, grid, backend)[0])
