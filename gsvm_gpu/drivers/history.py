"""What two land maps say about where growth goes next."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.grids.checks import CellSize
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import Window, window_shape


class GrowthRate:
    """The share of the nearby non-urban land that was built on, as a float32 layer.

    Parameters
    ----------
    developable, gained : NumPy or CuPy grids of bool
        The land that was not urban at the start of a period, and the part of it that became urban.
        They must not change while the layer is in use.
    weights : mapping from sigma to weight
        The rate is a weighted mean over these Gaussians. Sigmas are in the units of `cell_size`.
    prior : float
        Where non-urban land makes up less than about this share of a Gaussian, the rate tends to
        that of the whole map.
    cell_size : float or (height, width)
    """

    def __init__(
        self,
        developable: Array,
        gained: Array,
        weights: Mapping[float, float],
        *,
        prior: float,
        cell_size: CellSize = 1.0,
    ) -> None:
        self.backend, self.shape = backend_of(developable, gained), gained.shape
        grids = [self.backend.asarray(grid) for grid in (gained, developable)]
        built, available = (max(1, count_cells(grid)) for grid in grids)
        self.overall = built / available
        self._priors = np.float32(prior * self.overall), np.float32(prior)
        layers = self.backend.overlapped(
            lambda pair: DensityLayer(pair[1], pair[0], cell_size),
            product(weights, grids),
            gained.size,
        )
        shares = [weight / sum(weights.values()) for weight in weights.values()]
        self._scales = list(zip(shares, layers[::2], layers[1::2], strict=True))
        self.halo, self.like = max(layer.halo for layer in layers), layers[0].like

    def read(self, window: Window) -> Array:
        """The window's rates, in a new array."""
        xp = self.backend.xp
        rate = xp.zeros(window_shape(window, self.shape), np.float32)
        built, available = xp.empty_like(rate), xp.empty_like(rate)
        for share, gained, developable in self._scales:
            gained.read(window, built)
            developable.read(window, available)
            built += self._priors[0]  # In place, since new arrays would leave the cache.
            available += self._priors[1]
            built *= np.float32(share)
            rate += xp.divide(built, available, out=built)
        return rate
