"""What every geographically weighted model shares: neighbourhoods, weights and prediction."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.protocol.neighbours import EAST_REST, OFFSET, SLOPES, LocalModels
from gsvm_gpu.backends.protocol.svm import MAX_NEIGHBOURS
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import Choices, Floats, check_coords, choices, lower_medians

DEFAULT_BANDWIDTH = (20, 40, 80, 160, 320)
_MAX_PAIRS = 400_000_000


class Neighbourhoods:
    """Each sample's nearest others, found once for every bandwidth."""

    def __init__(self, backend: Backend, coords: Array, signs: Floats, bandwidth: Choices) -> None:
        others = len(signs) - 1
        wanted = choices("bandwidth", bandwidth, whole=True)
        self.bandwidths: NDArray[np.int64] = np.unique(np.minimum(wanted, others)).astype(np.int64)
        widest = int(self.bandwidths[-1])
        if widest > MAX_NEIGHBOURS or widest * len(signs) > _MAX_PAIRS:
            raise InputError(
                f"bandwidth is {widest:,} with {len(signs):,} samples; the limit is "
                f"{MAX_NEIGHBOURS:,}, and {_MAX_PAIRS:,} for their product. Lower it."
            )
        self._backend = backend
        self.sites = check_coords(backend, coords, len(signs))
        self._signs = backend.asarray(signs, np.float32)
        self._nearest, self._squared = backend.neighbours.nearest_others(
            self.sites, min(widest + 1, others)
        )

    def batches(
        self, bandwidth: int, real: type, size: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Rows, their neighbours, and those neighbours' labels times (1 - (d/b)^2)^2.

        b is the distance to neighbour k + 1, or, if there is none, where it would be at the same
        density. Where that leaves no neighbour any weight, they weigh the same.
        """
        xp = self._backend.xp
        for start in range(0, len(self._signs), size):
            rows = slice(start, start + size)
            squared = self._squared[rows]
            if squared.shape[1] > bandwidth:
                edge = squared[:, bandwidth, None]
            else:
                edge = squared[:, -1:] * (bandwidth + 1) / bandwidth
            edge = xp.where(squared[:, :1] < edge, edge, np.inf)
            nearest = xp.ascontiguousarray(self._nearest[rows, :bandwidth])
            weights = (1 - squared[:, :bandwidth] / edge).astype(real)
            weights *= weights
            weights *= self._signs.take(nearest)
            yield rows, nearest, weights


def models_on(
    backend: Backend, sites: Floats, logits: Floats, centre: Floats, count: int
) -> LocalModels:
    """Models with the log odds logits . (x, 1), of which a cell averages the `count` nearest."""
    origin, features = lower_medians(sites), len(centre)
    scale = 2.0 ** -math.frexp(abs(sites - origin).max())[1]
    places, powers = (sites - origin) * scale, logits * -math.log2(math.e)
    table = np.zeros((len(sites), 4 * math.ceil((SLOPES + features) / 4)), np.float32)
    table[:, :EAST_REST] = places
    table[:, EAST_REST:OFFSET] = places - table[:, :EAST_REST]
    table[:, OFFSET] = powers[:, -1] + (powers[:, :-1] * centre).sum(axis=1)
    table[:, SLOPES : SLOPES + features] = powers[:, :-1]
    sites, table, centre, origin = map(backend.asarray, (sites, table, centre, origin))
    return LocalModels(sites, table, centre, origin, scale, min(count, len(sites)))
