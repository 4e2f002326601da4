"""What two land maps say about where growth goes next."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.drivers.density import DensityLayer
from gsvm_gpu.grids.checks import CellSize


class GrowthRate:
    """The share of the nearby open land that was built on, as a layer.

    It is a weighted mean over Gaussians: `weights` maps each sigma, in the units of `cell_size`,
    to its weight. Where open land makes up less than about `prior` of a Gaussian, the rate tends
    to that of the whole map. The two grids must not change while the layer is in use.
    """

    def __init__(
        self,
        could_gain: np.ndarray,
        gained: np.ndarray,
        weights: Mapping[float, float],
        *,
        prior: float,
        cell_size: CellSize = 1.0,
    ) -> None:
        overall = max(1, int(np.count_nonzero(gained))) / max(1, int(np.count_nonzero(could_gain)))
        self._prior_built, self._prior_open = prior * overall, prior
        pairs = product(weights, (gained, could_gain))
        layers = overlapped(lambda of: DensityLayer(of[1], of[0], cell_size), pairs, gained.size)
        shares = [weight / sum(weights.values()) for weight in weights.values()]
        self._scales = list(zip(shares, layers[::2], layers[1::2], strict=True))

    def read(self, rows: slice) -> np.ndarray:
        rate = 0.0
        for weight, gained, could_gain in self._scales:
            built, available = gained.read(rows), could_gain.read(rows)
            rate += weight * (built + self._prior_built) / (available + self._prior_open)
        return np.asarray(rate)
