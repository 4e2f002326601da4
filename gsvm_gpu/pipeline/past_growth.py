"""How the growth that went before a forecast changes a cell's suitability."""

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import by_rows

_STRIP_CELLS = 1 << 17
# Where past growth misleads, nearness to urban land usually still holds.
_BESIDE_URBAN = np.float32(0.3)
# Land that was urban and no longer is, and the land beside it, is often mapped as urban next time.
_RETURN_RATE = np.float32(0.5)
_WAS_URBAN, _BESIDE_WAS_URBAN = np.float32(0.6), np.float32(0.9)


def term_in_log_odds(
    urban: Array, past: Change, older: Change | None, power: float, grid: Grid
) -> Array:
    """`power` times the log of the nearby growth rate over the region's.

    Land beside `urban` cells gains more, and so does land that `past` or an `older` change lost.
    """
    rates, backend = _rates(past, 0.7, grid), backend_of(past.gained)
    lost = past.lost if past.lost is None or not older else past.lost | older.lost
    lost = kept(lost)
    near_lost = lost is not None and lost.any() and DensityLayer(lost, 1, grid.relative_cell_size)
    near_urban = DensityLayer(urban, 1, grid.relative_cell_size)

    def term(rows: slice) -> Array:
        xp, strip = backend.xp, rates.read(rows)
        strip /= np.float32(rates.overall)
        xp.log(strip, out=strip)
        strip *= np.float32(power)
        strip += _BESIDE_URBAN * xp.sqrt(near_urban.read(rows))
        if lost is not None and near_lost:
            strip += _WAS_URBAN * lost[rows] + _BESIDE_WAS_URBAN * xp.sqrt(near_lost.read(rows))
        return strip

    return by_rows(term, urban, np.float32, _STRIP_CELLS)


def factor_on_probability(past: Change, power: float, grid: Grid) -> Array:
    """The nearby growth rate, from 0 to 1 and higher on lost land, to that `power`."""
    rates, backend = _rates(past, 0.6, grid), backend_of(past.gained)

    def factor(rows: slice) -> Array:
        xp, rate = backend.xp, rates.read(rows)
        if past.lost is not None:
            rate += _RETURN_RATE * past.lost[rows]
        return xp.power(xp.minimum(rate, 1, out=rate), np.float32(power), out=rate)

    return by_rows(factor, past.gained, np.float32, _STRIP_CELLS)


def _rates(past: Change, decay: float, grid: Grid) -> GrowthRate:
    """Over Gaussians of 1 to 32 cell widths, each weighing `decay` of the one half its size."""
    weights = {2.0**step: decay**step for step in range(6)}
    size = grid.relative_cell_size
    developable, gained = kept_together([past.developable, past.gained])
    return GrowthRate(developable, gained, weights, prior=0.03, cell_size=size)
