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
# An SVM's time grows with the square of its neighbours, and there is one for each sample.
_WIDE, _MAX_WIDE_WORK = 1024, 10**10


def check_bandwidth(bandwidth: Choices, samples: int, *, svm: bool = False) -> NDArray[np.int64]:
    """The distinct bandwidths that so many samples allow. Refuses those too wide to be fitted."""
    wanted = choices("bandwidth", bandwidth, whole=True)
    found = np.unique(np.minimum(wanted, samples - 1)).astype(np.int64)
    limit = min(MAX_NEIGHBOURS, _MAX_PAIRS // samples)
    if svm:
        limit = min(limit, max(_WIDE, math.isqrt(_MAX_WIDE_WORK // samples)))
    if found[-1] > limit:
        raise InputError(
            f"bandwidth is {int(wanted[-1]):,}; with {samples:,} samples the limit is {limit:,}, "
            "since wider neighbourhoods take too long to fit. Lower it, or use fewer samples."
        )
    return found


class Neighbourhoods:
    """Each sample's nearest others, found once for every bandwidth."""

    def __init__(self, backend: Backend, coords: Array, signs: Floats, bandwidth: Choices) -> None:
        others = len(signs) - 1
        self.bandwidths = check_bandwidth(bandwidth, len(signs))
        widest = int(self.bandwidths[-1])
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
