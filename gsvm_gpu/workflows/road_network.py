"""A study's roads: as mapped, as planned, and as they grow through a forecast."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.growth.roads import LEVELS, MAIN, RoadWorks, grow_roads, measure_works
from gsvm_gpu.io.layers import raster_codes, read_chosen, read_features
from gsvm_gpu.io.rasters import read_marks
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.roads import RoadSettings
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.progress import note

if TYPE_CHECKING:
    from gsvm_gpu.workflows.landscape import Landscape

_WORKS = {
    "extend": "new main road",
    "to_main": "promotion to main",
    "to_first": "promotion to first grade",
}


class RoadNetwork:
    """Grids hold 0 for no road, 1 for second grade, 2 for first grade and 3 for main."""

    def __init__(self, landscape: "Landscape", settings: RoadSettings) -> None:
        self._landscape, self._settings = landscape, settings
        self._side = math.sqrt(landscape.grid.cell_area)

    def at(self, year: int) -> np.ndarray:
        """The latest map that a model may see in `year`, with the roads planned up to then."""
        dates = [date for date in self._settings.maps if date <= self._landscape.known_in(year)]
        roads = self.mapped(max(dates or [min(self._settings.maps)])).copy()
        for road, cells in zip(self._settings.planned, self._planned(), strict=True):
            if road.year <= year:
                roads.flat[cells] = np.maximum(roads.flat[cells], LEVELS[road.level])
        return roads

    def advance(
        self, roads: np.ndarray, years: tuple[int, int], suitability: np.ndarray
    ) -> np.ndarray:
        """The roads at the end of a stage, from those at its start and that stage's suitability."""
        landscape, start = self._landscape, self._landscape.study.simulate.period[0]
        if self._settings.grow:
            # Rounding the running totals keeps a slow rate from vanishing in short stages.
            due = {
                kind: round(rate * (years[1] - start)) - round(rate * (years[0] - start))
                for kind, rate in asdict(self.rates).items()
            }
            roads, done = grow_roads(
                roads,
                suitability,
                RoadWorks(**due),
                blocked=landscape.excluded | ~landscape.exists(start),
                elevation=self._elevation(),
                cell_size=landscape.grid.cell_size,
            )
            for kind, cells in asdict(done).items():
                if cells < due[kind]:
                    note(
                        f"Roads to {years[1]}: room for {cells * self._side:,.0f} m of the "
                        f"{due[kind] * self._side:,.0f} m of {_WORKS[kind]}."
                    )
        return np.maximum(roads, self.at(years[1]))

    @property
    def rates(self) -> RoadWorks:
        """Cells a year: as given, or else as measured between the last two maps up to the start."""
        return self._landscape.once("road rates", None, self._rates)

    def _rates(self) -> RoadWorks:
        start = self._landscape.study.simulate.period[0]
        dates = [date for date in self._settings.maps if date <= start][-2:]
        rates = dict.fromkeys(_WORKS, 0.0)
        if len(dates) == 2:
            works = measure_works(*map(self.mapped, dates))
            rates = {kind: cells / (dates[1] - dates[0]) for kind, cells in asdict(works).items()}
        given = self._settings.rates
        rates |= {kind: metres / self._side for kind, metres in given if metres is not None}
        said = (f"{cells * self._side:,.0f} m of {_WORKS[kind]}" for kind, cells in rates.items())
        note(f"Roads grow each year by {', '.join(said)}.")
        return RoadWorks(**rates)

    def mapped(self, date: int) -> np.ndarray:
        """The road map of `date`. Do not change it."""

        def read() -> Layer:
            spec = self._settings.maps[date]
            roads = self._read(spec)
            if not roads.any():
                raise InputError(
                    f"{spec.path} has no road on the grid. Check the values of main, first and "
                    "second under [roads]."
                )
            return spill_to_disk(roads)

        return self._landscape.once(("roads", date), None, read).read(slice(None))

    def _read(self, spec: LayerSpec) -> np.ndarray:
        settings, grid = self._settings, self._landscape.grid
        codes = {level: getattr(settings, name) or () for name, level in LEVELS.items()}
        if spec.is_vector:
            spec = spec.model_copy(update={"field": spec.field or settings.field})
        if not any(codes.values()):
            return read_chosen(spec, grid, thin=True) * np.uint8(MAIN)
        if spec.is_vector:
            level_of = {match_key(code): level for level in codes for code in codes[level]}
            features = read_features(spec.model_copy(update={"values": tuple(level_of)}), grid)
            assert features.values is not None
            levels = np.array([level_of[match_key(value)] for value in features.values], np.uint8)
            return features.burn(levels, highest_wins=True)

        def level_of_cells(values: np.ndarray) -> np.ndarray:
            roads = np.zeros(values.shape, np.uint8)
            for level in codes:
                roads[has_code(values, raster_codes(spec, codes[level]))] = level
            return roads

        return read_marks(spec, grid, level_of_cells)

    def _planned(self) -> list[np.ndarray]:
        land, planned = self._landscape, self._settings.planned
        cells = (np.flatnonzero(read_chosen(road, land.grid, thin=True)) for road in planned)
        return land.once("planned roads", None, lambda: list(cells))

    def _elevation(self) -> np.ndarray | None:
        land, spec = self._landscape, self._settings.elevation
        if not spec:
            return None
        return land.once("road elevation", None, lambda: spill_to_disk(land.filled(spec))).read(
            slice(None)
        )
