"""What the models of all transitions see of a region at one date."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.layer import ArrayLayer, Layer, Mapped, strips
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import blank, by_rows, over_tiles
from gsvm_gpu.grids.transitions import NO_CLASS, ClassMap
from gsvm_gpu.pipeline.region import Region, previous_state
from gsvm_gpu.pipeline.scene import log_of_one_more, square_root
from gsvm_gpu.pipeline.settings import DISTANCE_TO_URBAN
from gsvm_gpu.pipeline.store import Store

DISTANCE_TO_TARGET = "distance_to_new_class"
# Sigmas are in cell widths.
_TARGET_SIGMAS, _OWN_SIGMAS = (1, 4, 16), (1, 4)
_RATE_WEIGHTS: dict[float, float] = {1: 0.5, 4: 0.35, 16: 0.15}
_RATE_PRIOR = 0.03
# Added to the log-odds of a cell that has just left the target class, or any other.
_RETURNS, _CHANGES_AGAIN = np.float32(1.5), np.float32(0.7)


@dataclass(frozen=True, eq=False)
class ClassScene:
    """The land and its drivers at one date. Nothing in it is of a later date."""

    store: Store
    grid: Grid
    land: ClassMap
    drivers: DriverStack
    """Those that all transitions share."""
    densities: bool

    @property
    def backend(self) -> Backend:
        return self.drivers.backend

    def drivers_toward(self, target: int) -> DriverStack:
        """All the drivers of a transition to the class with this number."""
        cells, size = kept(self.land.index == target), self.grid.relative_cell_size
        distance = ArrayLayer(distance_to(cells, size))
        near = partial(_log_of_distance, farthest=sum(self.grid.shape))
        layers: dict[str, Layer] = {DISTANCE_TO_TARGET: Mapped(near, distance)}
        for sigma in _TARGET_SIGMAS if self.densities else ():
            layers[f"new_class_within_{sigma}"] = Mapped(
                square_root, DensityLayer(cells, sigma, size)
            )
        return self.drivers.with_layers(layers)


def _log_of_distance(distance: Array, farthest: int) -> Array:
    """The class may be absent."""
    return log_of_one_more(backend_of(distance).xp.minimum(distance, np.float32(farthest)))


def class_scene(
    region: Region, land: ClassMap, drivers: DriverStack, *, densities: bool
) -> ClassScene:
    """The scene of a mapped or simulated `land`, with the study's `drivers` of that date."""
    shared = region.store.call(_shared_drivers, drivers, land, region.grid, densities)
    return ClassScene(region.store, region.grid, land, shared, densities)


def previous_classes(region: Region, year: int) -> ClassMap | None:
    before = previous_state(region, year)
    return region.classes(before.year) if before else None


def class_sizes(land: ClassMap) -> np.ndarray:
    """The cells of each class, by its number."""
    backend, index = backend_of(land.index), land.index

    def count(rows: slice) -> np.ndarray:
        counts, tile = backend.xp.zeros(NO_CLASS + 1, np.int64), index[rows]
        for part in strips(tile.shape, backend.window_cells(1 << 18)):
            backend.measures.add_counts(counts, tile[part].astype(np.uint32).ravel())
        return to_host(counts)

    return sum(over_tiles(count, index))[: len(land.codes)]  # type: ignore[index]


def _shared_drivers(
    drivers: DriverStack, land: ClassMap, grid: Grid, densities: bool
) -> DriverStack:
    added = dict[str, Layer]()
    if DISTANCE_TO_URBAN in drivers.layers:
        added[DISTANCE_TO_URBAN] = Mapped(log_of_one_more, drivers.layers[DISTANCE_TO_URBAN])
    present = np.flatnonzero(class_sizes(land)).tolist()
    for sigma in _OWN_SIGMAS if densities else ():
        own = blank(grid.shape, drivers.backend, land.index)
        for number in present:
            own = _with_own_share(own, land.index == number, sigma, grid)
        added[f"own_class_within_{sigma}"] = ArrayLayer(own)
    return drivers.with_layers(added)


def _with_own_share(shares: Array, cells: Array, sigma: float, grid: Grid) -> Array:
    """`shares`, with the root of one class's density, in 255ths, on that class's `cells`."""
    layer = DensityLayer(cells, sigma, grid.relative_cell_size)

    def fill(rows: slice) -> Array:
        own = shares[rows].astype(np.uint8)
        if len(inside := layer.backend.xp.flatnonzero(cells[rows])):
            share = square_root(layer.take(rows, inside)) * np.float32(255)
            own.reshape(-1)[inside] = share.astype(np.uint8)
        return own

    return kept(by_rows(fill, cells, np.uint8))


def history_toward(
    target: int, before: ClassMap, now: ClassMap, weight: float, grid: Grid
) -> Layer:
    """What the change from `before` to `now` adds to the log-odds of turning into a class.

    That is `weight` times the log of the class's rate of gain nearby over its rate on the whole
    map, and more for a cell that has just changed itself: real maps flicker.
    """
    could_gain = (before.index != target) & (before.index != NO_CLASS) & (now.index != NO_CLASS)
    could_gain, gained = kept_together([could_gain, could_gain & (now.index == target)])
    size = grid.relative_cell_size
    rate = GrowthRate(could_gain, gained, _RATE_WEIGHTS, prior=_RATE_PRIOR, cell_size=size)

    def added(rates: Array, was: Array, has: Array) -> Array:
        odds = rate.backend.xp.log(rates / np.float32(rate.overall)) * np.float32(weight)
        odds += ((was != has) & (was != NO_CLASS)) * _CHANGES_AGAIN
        odds += (was == target) * (_RETURNS - _CHANGES_AGAIN)
        return odds

    return Mapped(added, rate, ArrayLayer(before.index), ArrayLayer(now.index))
