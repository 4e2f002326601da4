"""What the two automata share: how runs are asked for, and the forecast that they end in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.backends.cluster import Shared
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import Areas, Change, LandState, change_between, count_cells
from gsvm_gpu.grids.tiles import by_tiles
from gsvm_gpu.growth.batches import AnyDevelopment, count_new
from gsvm_gpu.growth.ensemble import Development, Ensemble, Reference
from gsvm_gpu.growth.sleuth.meanings import close_unbuildable
from gsvm_gpu.pipeline.accounts import Grouping, RunRanges, running_totals
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.trials import truth_of
from gsvm_gpu.progress import stage


@dataclass(frozen=True, eq=False)
class Forecast:
    """The runs of a simulation, and the map that they agree on. Its grids are on the device."""

    start: LandState
    fitted: FittedModels
    demand: Demand | None
    suitability: Array
    ensemble: Ensemble
    new: AnyDevelopment
    roads: Array | None
    """At the end."""
    sleuth: dict[str, Any] | None = None
    """SLEUTH's coefficients, cut-off and calibration, for run.json."""
    growth_rule: Array | None = None
    sources_of_spread: dict[str, float] | None = None
    """The shares of "chance", "model" and "demand" in the differences between runs."""
    land_cover: Callable[[], np.ndarray] | None = None
    """Makes SLEUTH's map of all classes, on the host."""

    @property
    def is_forecast(self) -> bool:
        """False if a model learnt from any year that was then simulated."""
        return self.fitted.period[1] <= self.start.year

    @cached_property
    def placed(self) -> int:
        return count_new(self.new)

    def urban(self, development: AnyDevelopment | None = None) -> Array:
        """All urban land at the end of the forecast, or of a single run."""
        return grown(self.start, development or self.new)

    def probability(self) -> Array:
        """The share of runs in which each cell ends urban."""
        share = self.ensemble.probability()
        share += self.start.urban
        return share

    def year(self) -> Array:
        """The year in which each cell develops, or 0."""
        new, like, first = self.new, self.start.urban, self.start.year + 1

        def years(rows: slice) -> list[Array]:
            year = backend_of(like).xp.zeros((rows.stop - rows.start, like.shape[1]), np.int16)
            cells, steps = new.within(rows)
            year.reshape(-1)[cells] = steps.astype(np.int16) + first
            return [year]

        return by_tiles(years, like, np.int16)[0]

    def cells_so_far(self, zones: Areas | None, steps: int) -> np.ndarray:
        """The map's new cells up to each step, as (1 + zones, steps). Row 0 is the whole region."""
        names, labels = (zones.names, zones.index) if zones else ((), None)
        counts = running_totals(Grouping("zone", (None, *names), labels), self.new, steps)
        counts[0] = counts.sum(axis=0)
        return counts


class Simulator(Protocol):
    """An automaton's rule, demand and seed. It is small, so it goes with every task to a worker."""

    def simulate(
        self, state: Any, surfaces: Sequence[Array], runs: range, reference: Reference | None
    ) -> Ensemble:
        """Tally the runs with these numbers, from the automaton's own form of the start map."""


class Simulation(ABC):
    """A simulator with all its inputs, ready for any number of runs in any number of blocks."""

    simulator: Simulator
    inputs: list[Shared]
    """The state, and then a suitability surface for each stage."""

    def __init__(self, region: Region, fitted: FittedModels, demand: Demand | None) -> None:
        self.region, self.fitted, self.demand = region, fitted, demand
        self.start = region.state(region.settings.period[0])
        self.zones = region.zones.index if demand and demand.zones and region.zones else None

    @abstractmethod
    def forecast(self, ranges: RunRanges | None = None) -> Forecast:
        """Make all the runs in this process, show them to `ranges`, and conclude."""

    @abstractmethod
    def conclude(self, ensemble: Ensemble) -> Forecast:
        """The forecast that these runs agree on."""

    def with_incentives(self, surface: Array) -> Array:
        incentive = self.region.incentive
        return surface if incentive is None else self.region.store.call(_times, surface, incentive)

    def consensus(self, ensemble: Ensemble, surface: Array) -> Development:
        """The cells that develop most often, as many as the demand."""
        assert self.demand
        with stage("Choosing the forecast"):
            return ensemble.forecast(self.demand.quotas, surface, self.zones)


def run_block(simulator: Simulator, runs: range, reference: Reference, *inputs: Any) -> Ensemble:
    """Some runs of a `Simulation`. This needs no file, so any worker can do it."""
    state, *surfaces, _backend = inputs
    return simulator.simulate(state, surfaces, runs, reference)


def shared_reference(region: Region) -> Shared:
    """What the runs of `run_block` are counted against: the end map, if any, and the zones."""
    (first, last), store = region.settings.period, region.store
    start = region.state(first)
    change = store.call(change_between, start, region.state(last)) if last in region.years else None
    return store.call(_shared_reference, change, region.zones, region.grid.shape, region.backend)


def _shared_reference(
    change: Change | None, zones: Areas | None, shape: tuple[int, int], backend: Backend
) -> Shared:
    truth = truth_of(change) if change else backend.xp.zeros(shape, np.uint8)
    reference = Reference(truth, zones.index, len(zones.names)) if zones else Reference(truth)
    return Shared(partial(Reference.on, shape=shape), reference)


def on_device(grid: Array, backend: Backend) -> Array:
    """The `make` of a shared grid."""
    return backend.asarray(grid)


def allowed_cells(start: LandState, excluded: Array | None, within: Array | None) -> Array:
    """A new grid of the developable cells that are not `excluded`, and lie `within` the demand."""
    allowed = start.developable
    if excluded is not None:
        allowed &= ~excluded
    if within is not None:
        allowed &= within
    return allowed


def open_cells(region: Region, within: Array | None = None) -> Array:
    """A new grid of the cells that a simulation of the region may build on."""
    settings, incentive = region.settings, region.incentive
    is_sleuth = settings.automaton == "sleuth"
    is_restricted = not is_sleuth or settings.sleuth.variant != "unrestricted"
    start = region.state(settings.period[0])
    allowed = allowed_cells(start, region.excluded if is_restricted else None, within)
    if incentive is not None:
        allowed &= incentive > 0
    if is_sleuth:
        graded = region.graded_exclusion if is_restricted else None
        close_unbuildable(allowed, graded, region.slope, settings.sleuth.critical_slope)
    return allowed


def count_by_zone(cells: Array, zones: Areas | None) -> np.ndarray:
    """The true `cells` in each zone. With no zones, the whole region is one."""
    if not zones:
        return np.array([count_cells(cells)])
    counts = count_classes(zones.index, cells)
    return np.array([counts.get(number + 1, 0) for number in range(len(zones.names))])


def grown(start: LandState, development: AnyDevelopment) -> Array:
    """The urban land of `start` with the new cells."""
    before = start.urban

    def grow(rows: slice) -> list[Array]:
        urban = before[rows].copy()
        urban.reshape(-1)[development.within(rows).cells] = True
        return [urban]

    return by_tiles(grow, before, bool)[0]


def _times(first: Array, second: Array) -> Array:
    return first * second
