"""A study's files as arrays on one grid."""

from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.drivers.distance import buffer
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.layers import Areas, read_areas, read_chosen, read_layer
from gsvm_gpu.io.memory import check_memory
from gsvm_gpu.io.rasters import Aligned, read_grid
from gsvm_gpu.io.scratch import Bits
from gsvm_gpu.io.study import LayerSpec, Study
from gsvm_gpu.progress import note
from gsvm_gpu.workflows import room
from gsvm_gpu.workflows.derive import fill
from gsvm_gpu.workflows.land_maps import LandMap, note_scale, read_land_map
from gsvm_gpu.workflows.latest import Latest
from gsvm_gpu.workflows.road_network import RoadNetwork
from gsvm_gpu.workflows.study_demand import resolve_demand
from gsvm_gpu.workflows.study_drivers import StudyDrivers

ROAD_STAGE_YEARS = 5


class Landscape:
    """Reads each file when it is first needed, so an end map is untouched until it is asked for.

    Grids that methods return are the caller's own. Those of attributes are shared: leave them be.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.years = tuple(study.land.maps)
        first = study.land.maps[self.years[0]]
        self.grid = read_grid(first)
        check_memory(first.path, self.grid, room.PREPARING)
        note_scale(first, self.grid)
        self.once = Latest()

    def under(self, study: Study) -> Self:
        """The same files under other settings, sharing all that has been read.

        The two studies must agree in land maps, drivers, roads, calibration and start year.
        """
        twin = copy(self)
        twin.study = study
        return twin

    @property
    def inputs(self) -> list[Path]:
        return [self.study.path, *data_files([self.study])]

    # Made afresh, since a cycle of references would keep a finished study's grids in memory.
    @property
    def road_network(self) -> RoadNetwork | None:
        return RoadNetwork(self, self.study.roads) if self.study.roads else None

    @property
    def study_drivers(self) -> StudyDrivers:
        return StudyDrivers(self)

    def require_room(self, backend: Backend, more: int = 0) -> None:
        """Refuse a run that, with `more` bytes a cell held beside it, would not fit in memory."""
        staged = self.study.simulate.automaton == "moore" or self.study.roads
        stages = len(self.stages()) if staged else 1
        room.require_room(self.study, self.grid, stages, backend, more)

    def aligned(self, spec: LayerSpec, *, continuous: bool = False) -> Aligned:
        """Any layer on the grid, as `.values` and `.valid`. A `continuous` one is interpolated."""
        return read_layer(spec, self.grid, continuous=continuous)

    def filled(self, spec: LayerSpec) -> np.ndarray:
        """A layer of numbers, in which each gap takes the nearest value."""
        layer = self.aligned(spec, continuous=True)
        fill(spec, layer.values, layer.valid, self.grid)
        return layer.values

    def selected(self, spec: LayerSpec) -> np.ndarray:
        """True under a vector's features, or where a raster holds its `values` (or else not 0)."""
        return read_chosen(spec, self.grid)

    def land_map(self, year: int) -> LandMap:
        if year not in self.years:
            raise InputError(f"{self.study.path} has no land map of {year}, only of {self.years}.")
        land = self.study.land
        return self.once(
            ("land", year),
            None,
            lambda: read_land_map(land.maps[year], self.grid, land.urban, self._mask()),
        )

    def exists(self, year: int) -> np.ndarray:
        """True where the map of `year` has data, inside the mask."""
        return self.land_map(year).exists.read()

    def urban(self, year: int) -> np.ndarray:
        return self.land_map(year).urban.read()

    def open(self, year: int) -> np.ndarray:
        """True where a cell exists and is not urban."""
        return self.exists(year) > self.urban(year)

    def _mask(self) -> Bits | None:
        mask = self.study.land.mask
        return self.once("mask", None, lambda: Bits(self.selected(mask))) if mask else None

    @property
    def excluded(self) -> np.ndarray:
        """True where any exclusion forbids growth. Nodata forbids nothing."""
        return self.once("excluded", self.study.exclude, self._excluded)

    def _excluded(self) -> np.ndarray:
        excluded = np.zeros(self.grid.shape, bool)
        for name in self.study.exclude:
            excluded |= self.exclusion(name)
        return excluded

    def exclusion(self, name: str) -> np.ndarray:
        spec, start = self.study.exclude[name], self.study.simulate.period[0]
        exists = self.exists(start)
        if spec.path:
            cells = self.selected(spec.reading(spec.path))
        else:
            classes = self.land_map(start).classes.read(slice(None))
            cells = has_code(classes, [float(code) for code in spec.values or ()]) & exists
        if spec.buffer:
            cells = buffer(cells, spec.buffer, self.grid.cell_size)
        share = np.count_nonzero(cells & exists) / np.count_nonzero(exists)
        if not share:
            note(f"exclude.{name} excludes no cell. Check its values.")
        elif (
            share > 0.5 and spec.path and not spec.values and not spec.reading(spec.path).is_vector
        ):
            raise InputError(
                f"{spec.path}: its cells that are not 0 cover {share:.0%} of the land, so 0 may be "
                f"what is excluded. Say which in exclude.{name}: values = [0] or values = [1]."
            )
        return cells

    @property
    def zones(self) -> Areas | None:
        zones = self.study.zones
        return self.once("zones", zones, lambda: read_areas(zones, self.grid)) if zones else None

    @property
    def incentive(self) -> np.ndarray | None:
        """The float32 factor on each cell's suitability: the product of all incentives."""
        incentives = self.study.incentives
        return self.once("incentive", incentives, self._incentive) if incentives else None

    def _incentive(self) -> np.ndarray:
        factors = np.ones(self.grid.shape, np.float32)
        for spec in self.study.incentives.values():
            if spec.factor is not None:
                np.multiply(factors, spec.factor, out=factors, where=self.selected(spec))
                continue
            layer = self.aligned(spec, continuous=True)
            if not 0 <= layer.values.min() <= layer.values.max() <= 1e6:
                raise InputError(
                    f"{spec.path} runs from {layer.values.min():g} to {layer.values.max():g}; "
                    "expected factors of 0 to a million, with 1 for no effect."
                )
            np.multiply(factors, layer.values, out=factors, where=layer.valid)
        return factors

    def known_in(self, year: int) -> int:
        """The latest date whose dated drivers and road maps a model may see in `year`.

        In a forecast from the last land map, later layers are projections, and count. In one from
        an earlier map they may have seen the growth that is to be forecast, and never count.
        """
        start = self.study.simulate.period[0]
        return year if start == self.years[-1] else min(year, start)

    def drivers(
        self, year: int, urban: np.ndarray | None = None, roads: np.ndarray | None = None
    ) -> DriverStack:
        """The drivers as of `year`, under the same names in every year.

        During a simulation, give its `urban` land and `roads`. Drivers that follow them are made
        anew, and no land map later than the simulation's start is read.
        """
        return self.study_drivers.stack(year, urban, roads)

    def roads(self, year: int) -> np.ndarray | None:
        """Mapped and planned roads as uint8: 0 none, 1 second grade, 2 first grade, 3 main."""
        return self.road_network.at(year) if self.road_network else None

    def stages(self) -> list[tuple[int, int]]:
        """The simulation's (first, last) years between recomputations of the drivers.

        A stage ends every `update_every` years (by default never, or five if roads grow), and when
        a planned road opens or a projected layer takes over.
        """
        study, roads = self.study, self.study.roads
        start, end = study.simulate.period
        every = study.simulate.update_every or (ROAD_STAGE_YEARS if roads and roads.grow else end)
        dated = [spec.maps or {} for spec in study.drivers.values()] + (
            [roads.maps] if roads else []
        )
        cuts = {date for maps in dated for date in maps if self.known_in(date) == date}
        cuts |= {road.year for road in roads.planned} if roads else set()
        cuts |= set(range(start, end, every))
        return list(pairwise([start, *sorted(year for year in cuts if start < year < end), end]))

    def demand(self) -> Demand:
        return resolve_demand(self)
