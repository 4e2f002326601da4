"""Scoring with models that share their landmarks: the twin of kernels/landmarks.cu."""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.rbf import expanded_powers
from gsvm_gpu.backends.cpu.simd import LANES, Vector, exp2, fma, item, load, store
from gsvm_gpu.backends.cpu.tables import Cells, add_planes, empty_cells, load_next_cells, store_four
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.landmarks import LandmarkModels

# Expanding a squared distance is quicker, but loses digits as the landmarks' squared lengths grow.
_MAX_EXPANDED_LENGTH = 16


def scores(X: Reals, models: LandmarkModels) -> Reals:
    count, fits = models.landmarks.shape[1], len(models.weights)
    weights = np.pad(models.weights, ((0, (1 - fits) % 4), (0, 0)))
    lengths = (models.landmarks.astype(np.float64) ** 2).sum(axis=0)
    if expanded := bool((lengths <= _MAX_EXPANDED_LENGTH).all()):
        weights[:, :count] *= 2**-lengths
        models = models._replace(landmarks=np.ascontiguousarray(2 * models.landmarks.T))
    models = models._replace(weights=weights)
    found = np.empty((len(weights), simd.padded(len(X))), np.float32)

    def score(start: int, stop: int) -> None:
        kernels = simd.aligned_zeros((count, LANES), np.float32)
        _score(X[start:stop], start, models, expanded, empty_cells(X, np.float32), kernels, found)

    for_spans(score, len(X), grain=16 * LANES)
    return found[:fits, : len(X)]


@inlined
def _take_powers(kernels: Reals, weights: Reals) -> Vector:
    """Turn powers into kernels, and give their sum under the first model's weights."""
    even = odd = simd.filled(kernels, 0)
    for at in range(0, len(kernels), 2):
        a, b = exp2(load(kernels, at * LANES)), exp2(load(kernels, (at + 1) * LANES))
        store(kernels, at * LANES, a)
        store(kernels, (at + 1) * LANES, b)
        even, odd = fma(a, item(weights, at), even), fma(b, item(weights, at + 1), odd)
    return even + odd


@compiled
def _score(
    X: Reals,
    first_cell: int,
    models: LandmarkModels,
    expanded: bool,
    cells: Cells,
    kernels: Reals,
    found: Reals,
) -> None:
    """The models after the first go in fours."""
    count, weights, terms = len(kernels), models.weights, models.weights.shape[1]
    every, zero = np.empty(count, np.int32), simd.filled(kernels, 0)
    for at in range(count):
        every[at] = at
    for start in range(0, len(X), LANES):
        used = cells.used[: load_next_cells(X, start, models.centre, models.scale, cells)]
        cell = first_cell + start
        if expanded:
            expanded_powers(cells, used, models.landmarks, 0, count, kernels)
        else:
            for at in range(0, count, 4):
                a, b, c, d = squared_distances(cells.values, 0, models.landmarks, at)
                store_four(kernels, at, (0 - a, 0 - b, 0 - c, 0 - d))
        own = _take_powers(kernels, weights)
        for feature in used:
            own = fma(load(cells.values, feature * LANES), item(weights, count + feature), own)
        store(found, cell, own + weights[0, -1])
        for model in range(1, len(weights), 4):
            i, j, k, m = (
                model * terms,
                (model + 1) * terms,
                (model + 2) * terms,
                (model + 3) * terms,
            )
            sums = add_planes((zero, zero, zero, zero), weights, (i, j, k, m), kernels, every)
            slopes = i + count, j + count, k + count, m + count
            sums = add_planes(sums, weights, slopes, cells.values, used)
            for at in range(4):
                store(
                    found, (model + at) * found.shape[1] + cell, sums[at] + weights[model + at, -1]
                )
