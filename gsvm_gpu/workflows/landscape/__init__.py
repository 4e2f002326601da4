"""A study's files as grids on one device: the pipeline's `Region`."""

from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import Areas, LandState
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import cellwise
from gsvm_gpu.grids.transitions import ClassMap
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.gaps import FRAME_VALUES
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.study import Study
from gsvm_gpu.pipeline.settings import Settings
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note, stage
from gsvm_gpu.workflows.landscape import class_maps, constraints, drivers, land_maps, legends
from gsvm_gpu.workflows.landscape.class_demand import class_demand
from gsvm_gpu.workflows.landscape.derive import Sources
from gsvm_gpu.workflows.landscape.drivers import Driver
from gsvm_gpu.workflows.landscape.policy import Policy
from gsvm_gpu.workflows.landscape.roads import RoadNetwork

# Models and urban demand import scikit-learn, which commands that only read maps do without.
if TYPE_CHECKING:
    from gsvm_gpu.pipeline.class_model import Fitted

ROAD_STAGE_YEARS = 5


def _model_of(study: Study) -> list[Any]:
    """The settings that say how a place is modelled, and not what is planned for it."""
    drivers = {name: spec.as_of(0) for name, spec in study.drivers.items()}
    automaton = study.simulate.automaton, study.simulate.period, study.transitions is None
    sleuth = dict(study.sleuth) | {"exclusion": None}
    return [study.land, study.calibrate, study.model, drivers, automaton, sleuth]


class Landscape(Policy):
    """Reads each file when it is first needed, so an end map is untouched until it is asked for.

    Parameters
    ----------
    study : Study
        From `load_study`.
    backend : Backend
        The device of every grid. By default, the CPU.
    store : Store, optional
        Landscapes with one store read and derive only once whatever their studies share.
    estimator : scikit-learn classifier, optional
        Takes the place of the study's `model.kind`.
    base : Study, optional
        The study that this one is a scenario of. Calibration uses its exclusions.
    """

    def __init__(
        self,
        study: Study,
        backend: Backend = HOST,
        store: Store | None = None,
        estimator: Any = None,
        base: Study | None = None,
    ) -> None:
        self.base = base or study
        self.study, self.backend, self.store = study, backend, store or Store()
        self.name, self.years, simulate = str(study.path), tuple(study.land.maps), study.simulate
        self.grid = self.store.call(land_maps.study_grid, study.land.maps[self.years[0]])
        self.settings = Settings(
            calibration_period=study.calibrate.period,
            period=simulate.period,
            automaton=simulate.automaton,
            runs=simulate.runs,
            saved_runs=simulate.save_runs,
            seed=simulate.seed,
            model=study.model,
            sleuth=study.sleuth,
            estimator=estimator,
            compactness=simulate.pattern,
            is_policy=bool(base and _model_of(base) == _model_of(study)),
            all_classes=study.transitions is not None,
        )
        roads_grow = study.roads and study.roads.grow
        if simulate.automaton == "sleuth" and simulate.update_every and not roads_grow:
            note(
                "With SLEUTH, simulate.update_every only sets how often roads grow, and this "
                "study has no growing roads. Remove it."
            )

    def forget(self) -> None:
        """Let go of every grid that was read, so that it is read anew when it is next needed."""
        self.store.clear()
        vars(self).pop("_class_demand", None)

    def _read[Result](self, slot: Hashable, read: Callable[..., Result], *inputs: Any) -> Result:
        """`read(*inputs, grid, backend)`, kept until other inputs take its slot."""
        return self.store.call(read, *inputs, self.grid, self.backend, slot=slot)

    def _role(self, year: int) -> int:
        """Stands for a year in slots, so that memory does not grow with the number of maps."""
        used = sorted({*self.settings.calibration_period, *self.settings.period})
        return used.index(year) if year in used else -1

    @cached_property
    def inputs(self) -> list[Path]:
        """Every file that the study reads."""
        return [self.study.path, *data_files([self.study])]

    def loaded_models(self) -> "Fitted | None":
        """Those in the file that `model.load` names, if it names one."""
        from gsvm_gpu.io.saved_model import load_models

        path = self.study.model.load
        return self._read("models", load_models, path) if path else None

    def land_map(self, year: int) -> land_maps.LandMap:
        if year not in self.years:
            raise InputError(f"{self.name} has no land map of {year}, only of {self.years}.")
        specs, (first, second) = self.study.land.maps, self.settings.calibration_period
        read = self._read_map(year)
        earlier, later = sorted((first, year))
        if year != first and specs[later].recode != {}:
            maps = self._read_map(earlier), self._read_map(later)
            self.store.call(legends.check_legends, *maps, year in (second, self.settings.period[0]))
        if year != first and year in (second, self.settings.period[0]):
            for own, other in (year, first), (first, year):
                if self._doubts_zeros(own):
                    maps = self._read_map(own), self._read_map(other)
                    if own == self.settings.period[0]:
                        self.store.call(legends.check_frame, *maps)
                    self.store.call(legends.check_zeros, *maps)
        return read

    @cached_property
    def _named_codes(self) -> tuple[float, ...]:
        """The classes that the study uses, and that could otherwise be taken for a frame."""
        users: list[Any] = [*self.study.drivers.values(), *self.base.exclude.values()]
        named = {code for each in users if each.of == "land" for code in each.values or ()}
        named = named.union(
            self.study.land.classes, *class_maps.codes_in_rules(self.study).values()
        )
        return tuple(sorted(named.intersection(FRAME_VALUES)))

    def _doubts_zeros(self, year: int) -> bool:
        """Whether the study leaves open what 0 means on the map of `year`."""
        land, spec = self.study.land, self.study.land.maps[year]
        is_class = 0 in (*land.urban, *self._named_codes, *(spec.recode or {}).values())
        return spec.nodata is None and not is_class

    def _read_map(self, year: int) -> land_maps.LandMap:
        land = self.study.land
        mask = self._read("mask", constraints.read_mask, land.mask) if land.mask else None
        inputs = land.urban, self._named_codes, land.built and (land.built, year), mask
        where, first_two = (self.grid, self.backend), tuple(land.maps.values())[:2]
        return self.store.call(
            land_maps.read_land_map, land.maps[year], *inputs, *where, first_two, slot=("map", year)
        )

    def state(self, year: int) -> LandState:
        slot = "state", self._role(year)
        return self.store.call(land_maps.land_state, self.land_map(year), year, slot=slot)

    def urban(self, year: int) -> Array:
        """A new bool grid, true where the map of `year` is urban."""
        return self.state(year).urban.copy()

    @cached_property
    def legend(self) -> Legend:
        return self.study.land.legend

    @property
    def urban_codes(self) -> tuple[int, ...]:
        return self.study.land.urban

    @cached_property
    def class_codes(self) -> tuple[int, ...]:
        start, end = self.settings.period
        earlier = [year for year in self.years if year < start][-1:]
        codes: tuple[int, ...] = ()
        # The end map comes last, so that it changes the number of no other class.
        for year in *self.settings.calibration_period, start, *earlier, end:
            if year in self.years:
                codes = self.store.call(class_maps.extend_codes, codes, self.land_map(year))
        return codes

    def classes(self, year: int) -> ClassMap:
        land = self.land_map(year)
        codes = class_maps.extend_codes(self.class_codes, land)
        return self._read(("classes", self._role(year)), class_maps.class_map, land, year, codes)

    @cached_property
    def allowed_transitions(self) -> np.ndarray:
        assert self.study.transitions
        class_maps.check_rules(self.study, self.class_codes)
        return class_maps.allowed_transitions(self.study.transitions, self.class_codes)

    def known_in(self, year: int) -> int:
        """The latest date whose dated drivers and road maps a model may see in `year`.

        In a forecast from the last land map, later layers are projections, and count. In one from
        an earlier map they may have seen the growth that is to be forecast, and never count.
        """
        start = self.settings.period[0]
        return year if start == self.years[-1] else min(year, start)

    @property
    def _dated_layers(self) -> list[dict[int, Any]]:
        tables = *self.study.drivers.values(), self.study.roads
        return [each.maps for each in tables if each and each.maps]

    def has_drivers(self, year: int) -> bool:
        return all(min(maps) <= year for maps in self._dated_layers)

    def drivers(
        self, year: int, urban: Array | None = None, roads: Array | None = None
    ) -> DriverStack:
        """The drivers as of `year`, under the same names in every year.

        During a simulation, give its `urban` land and `roads`. Drivers that follow them are made
        anew, and no land map later than the simulation's start is read.
        """
        observed, first = urban is None and roads is None, self.settings.calibration_period[0]
        latest = year if observed else min(year, self.settings.period[0])
        state = self.state(max((date for date in self.years if date <= latest), default=year))
        urban = state.urban if urban is None else self.backend.asarray(urban, bool)
        roads = self.roads(year) if roads is None else self.backend.asarray(roads)
        sources = Sources(state, self.study.land.urban, urban, roads)
        specs, role = drivers.all_drivers(self.study), self._role(year) if observed else "simulated"

        starts = first, self.settings.period[0]
        lands = [self._read_map(each) for each in starts if state.year in starts]

        def prepare(name: str) -> Driver:
            spec = specs[name].as_of(year)
            file = spec.source(self.known_in(year))
            slot: tuple[Any, ...] = (
                "driver",
                name,
                role if spec.changes else file if spec.maps else None,
            )
            slot += (len(spec.planned),)
            if spec.categorical:
                known = spec.source(self.known_in(first)), self.land_map(first)
                driver = self._read(slot, drivers.make_dummies, name, file, *known)
            else:
                needed = sources if spec.changes else None
                driver = self._read(slot, drivers.make_driver, name, spec, file, needed, lands)
            advance(1)
            return driver

        with stage("Preparing drivers", len(specs)) as advance:
            made = dict(zip(specs, overlapped(prepare, specs, self.grid.size), strict=True))
        if observed and year == self.settings.period[0]:
            self._check_driver_frames(made, year)
        cover = {} if self.settings.all_classes else self.land_map(first).open_classes
        return self._read(("stack", role), drivers.stack_drivers, made, state, cover)

    def _check_driver_frames(self, made: dict[str, Driver], year: int) -> None:
        """Maps of 0 and 1 may be clipped as a driver is. Excluded land takes no growth anyway."""
        land = self.land_map(year)
        if list(land.open_classes) != [0] or self.study.land.mask or not self._doubts_zeros(year):
            return
        for name, driver in made.items():
            if driver.filled and not driver.gaps_may_be_zero:
                outside = land.sampled(driver.filled.read(slice(None)))
                if self.excluded is not None:
                    outside = outside & ~land.sampled(self.excluded)
                legends.check_driver_frame(land, outside, name)

    def demand(self) -> Demand | None:
        from gsvm_gpu.workflows.landscape.demand import DemandResolver

        if self.settings.all_classes:
            return self._class_demand
        simulate = self.study.simulate
        return None if simulate.demand is None else DemandResolver(self, simulate).resolve()

    @cached_property
    def _class_demand(self) -> Demand:
        return class_demand(self)

    def stages(self) -> list[tuple[int, int]]:
        """The simulation's (first, last) years between recomputations of the drivers.

        A stage ends in each of `land_updates`, and when a planned road or place opens or a
        projected layer takes over.
        """
        (start, end), roads = self.settings.period, self.study.roads
        cuts = {date for maps in self._dated_layers for date in maps if self.known_in(date) == date}
        cuts |= {road.year for road in roads.planned} if roads else set()
        cuts |= {each.year for spec in self.study.drivers.values() for each in spec.planned}
        cuts |= set(self.land_updates())
        return list(pairwise([start, *sorted(year for year in cuts if start < year < end), end]))

    def land_updates(self) -> range:
        (start, end), roads = self.settings.period, self.study.roads
        usual = ROAD_STAGE_YEARS if roads and roads.grow else end
        return range(start, end, self.study.simulate.update_every or usual)[1:]

    def phases(self) -> list[tuple[int, int]]:
        cuts = {year for years in self.stages() for year in years}
        return list(pairwise(sorted(cuts | {year - 1 for year in self.late_years()})))

    @cached_property
    def road_network(self) -> RoadNetwork:
        """Only for a study with a [roads] table."""
        assert self.study.roads
        start = self.settings.period[0]
        return RoadNetwork(self.study.roads, start, self.grid, self.backend, self.store)

    def roads(self, year: int) -> Array | None:
        return self.road_network.at(year, self.known_in(year)) if self.study.roads else None

    def road_years(self) -> list[int]:
        roads = self.study.roads
        return sorted({*roads.maps, *(road.year for road in roads.planned)}) if roads else []

    def advance_roads(self, roads: Array, years: tuple[int, int], suitability: Array) -> Array:
        if self.road_network.settings.grow:
            blocked = ~self.state(self.settings.period[0]).valid
            if self.excluded is not None:
                blocked |= self.excluded
            roads = self.road_network.grow(roads, years, suitability, blocked)
        return kept(cellwise(np.maximum, roads, self.roads(years[1])))

    @property
    def zones(self) -> Areas | None:
        spec = self.study.zones
        return self._read("zones", constraints.read_zones, spec) if spec else None

    @property
    def slope(self) -> Array | None:
        spec, unit = self.study.sleuth.slope, self.study.sleuth.slope_unit
        return self._read("slope", constraints.read_slope, spec, unit) if spec else None

    @property
    def graded_exclusion(self) -> Array | None:
        spec = self.study.sleuth.exclusion
        return self._read("graded", constraints.read_graded_exclusion, spec) if spec else None

    @property
    def past_graded_exclusion(self) -> Array | None:
        spec = self.base.sleuth.exclusion
        return self._read("past graded", constraints.read_graded_exclusion, spec) if spec else None
