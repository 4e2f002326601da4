"""What a suitability model sees of a region at one date."""

from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change, LandState, change_between
from gsvm_gpu.grids.layer import Dummy, Mapped, map_strips
from gsvm_gpu.pipeline.region import Region, previous_state
from gsvm_gpu.pipeline.settings import DISTANCE_TO_URBAN
from gsvm_gpu.pipeline.store import Store

# Sigmas are in cell widths.
_DENSITIES = {"urban_density_near": 2, "urban_density_far": 16}
_RATE_WEIGHTS: dict[float, float] = {2**step: 0.6**step for step in range(6)}
_RATE_PRIOR = 0.03
_RETURN_RATE = np.float32(0.5)


@dataclass(frozen=True, eq=False)
class Scene:
    """The land and its drivers at one date. Nothing in it is of a later date."""

    store: Store
    grid: Grid
    state: LandState
    drivers: DriverStack
    previous: LandState | None = None
    """The map before, if past growth is to count."""

    @property
    def backend(self) -> Backend:
        return self.drivers.backend

    def past_growth_factor(self, exponent: float, past: Change | None = None) -> Array | None:
        """The factor on P for recent growth nearby: in `past`, or else since the previous map."""
        if exponent and not past and self.previous:
            past = self.store.call(change_between, self.previous, self.state)
        if not exponent or not past:
            return None
        return self.store.call(_past_growth_factor, past, exponent, self.grid, self.backend)


def scene_at(region: Region, year: int, *, urban_density: bool, past_growth: bool = False) -> Scene:
    """The scene of a year that has a land map."""
    state, drivers = region.state(year), region.drivers(year)
    if urban_density:
        drivers = region.store.call(with_urban_density, drivers, state, region.grid)
    previous = previous_state(region, year) if past_growth else None
    return Scene(region.store, region.grid, state, drivers, previous)


def with_urban_density(drivers: DriverStack, state: LandState, grid: Grid) -> DriverStack:
    """Add the roots of two densities of urban land, and turn the distance to it into its log."""
    xp = drivers.backend.xp
    added = {
        name: Mapped(xp.sqrt, DensityLayer(state.urban, sigma, grid.relative_cell_size))
        for name, sigma in _DENSITIES.items()
    }
    distance = Mapped(xp.log1p, drivers.layers[DISTANCE_TO_URBAN])
    return drivers.with_layers({DISTANCE_TO_URBAN: distance, **added})


def driver_of_each_column(drivers: DriverStack) -> tuple[str, ...]:
    """A column's own name, except that the dummies of a layer of classes belong to that layer."""
    return tuple(
        name.rpartition("_")[0] if isinstance(layer, Dummy) else name
        for name, layer in drivers.layers.items()
    )


def _past_growth_factor(past: Change, exponent: float, grid: Grid, backend: Backend) -> Array:
    """The share of nearby land that was built on, from 0 to 1, to the power `exponent`.

    Land that was urban and no longer is gets a higher share: it is often mapped urban again.
    """
    xp, size = backend.xp, grid.relative_cell_size
    rates = GrowthRate(
        past.developable, past.gained, _RATE_WEIGHTS, prior=_RATE_PRIOR, cell_size=size
    )
    factor = xp.empty(grid.shape, np.float32)

    def fill(rows: slice) -> None:
        rate = rates.read(rows)
        if past.lost is not None:
            rate += _RETURN_RATE * past.lost[rows]
        xp.power(xp.minimum(rate, 1, out=rate), np.float32(exponent), out=factor[rows])

    map_strips(backend, fill, grid.shape, 1 << 16)
    return factor
