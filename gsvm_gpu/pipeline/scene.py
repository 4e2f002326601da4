"""What a suitability model sees of a region at one date."""

from dataclasses import dataclass

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.drivers.density import DensityLayer, NearbyShare
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change, LandState, change_between
from gsvm_gpu.grids.layer import Dummy, Layer, Mapped
from gsvm_gpu.pipeline.past_growth import factor_on_probability, term_in_log_odds
from gsvm_gpu.pipeline.region import Region, previous_state
from gsvm_gpu.pipeline.settings import COVER, DISTANCE_TO_URBAN
from gsvm_gpu.pipeline.store import Store

# Sigmas are in cell widths.
_DENSITIES = {"urban_density_adjacent": 1, "urban_density_near": 2, "urban_density_far": 16}
_COVER_SIGMA, _COVERS_NEARBY = 1, 8


@dataclass(frozen=True, eq=False)
class Scene:
    """The land and its drivers at one date. Nothing in it is of a later date."""

    store: Store
    grid: Grid
    state: LandState
    drivers: DriverStack
    previous: LandState | None = None
    """The map before, if past growth is to count."""
    before_that: LandState | None = None

    @property
    def backend(self) -> Backend:
        return self.drivers.backend

    def past_growth(self, power: float, past: Change | None = None, *, odds: bool) -> Array | None:
        """What recent growth nearby does to P: a term of its log-`odds`, or else a factor.

        The growth is that in `past`, or else that since the previous map.
        """
        if power and not past and self.previous:
            past = self.store.call(change_between, self.previous, self.state)
        if not power or not past:
            return None
        if not odds:
            return self.store.call(factor_on_probability, past, power, self.grid)
        older = self.before_that and self.store.call(change_between, self.before_that, self.state)
        return self.store.call(term_in_log_odds, self.state.urban, past, older, power, self.grid)


def scene_at(region: Region, year: int, *, urban_density: bool, past_growth: bool = False) -> Scene:
    """The scene of a year that has a land map."""
    state, drivers = region.state(year), region.drivers(year)
    if urban_density:
        drivers = region.store.call(with_urban_density, drivers, state, region.grid)
    previous = previous_state(region, year) if past_growth else None
    earlier = [each for each in region.years if previous and each < previous.year]
    before_that = region.state(earlier[-1]) if earlier else None
    return Scene(region.store, region.grid, state, drivers, previous, before_that)


def with_urban_density(drivers: DriverStack, state: LandState, grid: Grid) -> DriverStack:
    """Add the roots of the densities of urban land and of each cover, and log the distance."""
    size = grid.relative_cell_size
    added: dict[str, Layer] = {
        name: Mapped(square_root, DensityLayer(state.urban, sigma, size))
        for name, sigma in _DENSITIES.items()
    }
    for name, driver in zip(drivers.names, driver_of_each_column(drivers), strict=True):
        if driver == COVER and name != COVER:
            share = NearbyShare(drivers.layers[name], grid.shape, _COVER_SIGMA, size)
            added[f"{name}_nearby"] = _CoverNearby(square_root, share)
    distance = Mapped(log_of_one_more, drivers.layers[DISTANCE_TO_URBAN])
    return drivers.with_layers({DISTANCE_TO_URBAN: distance, **added})


def square_root(values: Array) -> Array:
    return backend_of(values).xp.sqrt(values)


def log_of_one_more(values: Array) -> Array:
    """NumPy's `log1p` takes six times as long."""
    return backend_of(values).xp.log(values + 1)


class _CoverNearby(Mapped):
    """The layer called cover_CODE_nearby."""


def drivers_to_learn(scene: Scene) -> DriverStack:
    """The scene's drivers, less the densities of all but the commonest covers."""
    drivers, state = scene.drivers, scene.state
    rare = {name for name, layer in drivers.layers.items() if isinstance(layer, _CoverNearby)}
    if len(rare) <= _COVERS_NEARBY:
        return drivers
    counts = count_classes(state.classes.read(slice(None)), state.developable)
    commonest = sorted(counts, key=lambda code: -counts[code])[:_COVERS_NEARBY]
    rare -= {f"{COVER}_{code}_nearby" for code in commonest}
    return drivers.select(name for name in drivers.names if name not in rare)


def driver_of_each_column(drivers: DriverStack) -> tuple[str, ...]:
    """A column's own name, except that all columns of a layer of classes belong to that layer."""
    suffixes = {Dummy: 1, _CoverNearby: 2}
    return tuple(
        name.rsplit("_", suffixes.get(type(layer), 0))[0] for name, layer in drivers.layers.items()
    )
