"""What a model sees of a landscape at one date."""

from dataclasses import dataclass

import numpy as np

from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.layer import Dummy, Layer
from gsvm_gpu.io.study.study import DISTANCE_TO_URBAN
from gsvm_gpu.validation.shapes import label_patches
from gsvm_gpu.workflows.landscape import Landscape

WRONG_CLASS = "Cities seldom shrink: check land.urban, and the years of the maps."
# Sigmas are in cell widths.
_DENSITIES = {"urban_density_near": 2, "urban_density_far": 16}
_RATE_WEIGHTS: dict[float, float] = {2**step: 0.6**step for step in range(6)}
_RATE_PRIOR = 0.03
_RETURN_RATE = np.float32(0.5)


@dataclass(frozen=True, eq=False)
class _Transformed:
    layer: Layer
    function: np.ufunc

    def read(self, rows: slice) -> np.ndarray:
        return self.function(self.layer.read(rows))


@dataclass(frozen=True, eq=False)
class Change:
    """What happened between two maps, on the cells that both have."""

    could_gain: np.ndarray
    gained: np.ndarray
    lost: np.ndarray | None = None

    def patches(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The flat indices of the gained cells, the patch of each, and the number of patches."""
        cells = np.flatnonzero(self.gained)
        patches, count = label_patches(cells, self.gained.shape[1])
        return cells, patches, count


def change_between(land: Landscape, first: int, second: int) -> Change:
    exists, before, after = land.exists(first), land.urban(first), land.urban(second)
    exists &= land.exists(second)
    could_gain = exists > before
    return Change(could_gain, could_gain & after, (exists & before) > after)


def year_before(land: Landscape, year: int) -> int | None:
    """The start of the latest period that ends in `year`: the calibration period, if it does."""
    first, second = land.study.calibrate.period
    return first if second == year else max((y for y in land.years if y < year), default=None)


def model_drivers(
    land: Landscape,
    year: int,
    *,
    urban_density: bool,
    urban: np.ndarray | None = None,
    roads: np.ndarray | None = None,
) -> DriverStack:
    """The study's drivers; with `urban_density`, also two densities, and distance as its log."""
    drivers = land.drivers(year, urban, roads)
    if not urban_density:
        return drivers
    urban = land.urban(year) if urban is None else urban
    added = {
        name: _Transformed(DensityLayer(urban, sigma, _in_cell_widths(land)), np.sqrt)
        for name, sigma in _DENSITIES.items()
    }
    distance = _Transformed(drivers.layers[DISTANCE_TO_URBAN], np.log1p)
    return drivers.with_layers({DISTANCE_TO_URBAN: distance, **added})


def driver_of_each_column(drivers: DriverStack) -> tuple[str, ...]:
    """The dummies of one layer of classes all belong to that layer."""
    return tuple(
        name.rpartition("_")[0] if isinstance(layer, Dummy) else name
        for name, layer in drivers.layers.items()
    )


class Momentum:
    """The factor on P for growth nearby: the rate, from 0 to 1, to the power `exponent`.

    Land that was urban and no longer is gets a higher rate: it is often mapped urban again.
    """

    def __init__(self, land: Landscape, change: Change, exponent: float) -> None:
        self._lost, self._exponent = change.lost, np.float32(exponent)
        self._rate = GrowthRate(
            change.could_gain,
            change.gained,
            _RATE_WEIGHTS,
            prior=_RATE_PRIOR,
            cell_size=_in_cell_widths(land),
        )

    def read(self, rows: slice) -> np.ndarray:
        rate = self._rate.read(rows)
        if self._lost is not None:
            rate += _RETURN_RATE * self._lost[rows]
        return np.minimum(rate, 1) ** self._exponent


def momentum_at(land: Landscape, year: int, exponent: float) -> Momentum | None:
    """From the period that ends in `year`, so that nothing later is used."""
    before = year_before(land, year)
    if before is None or not exponent:
        return None
    return Momentum(land, change_between(land, before, year), exponent)


def _in_cell_widths(land: Landscape) -> tuple[float, float]:
    height, width = land.grid.cell_size
    return height / width, 1.0
