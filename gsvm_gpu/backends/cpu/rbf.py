"""Scoring with an RBF model: the twin of kernels/rbf_margins.cu."""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.simd import LANES, Vector, exp2, fma, item, load, store
from gsvm_gpu.backends.cpu.tables import (
    Cells,
    Indices,
    add_planes,
    empty_cells,
    load_next_cells,
    store_four,
)
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.svm import RbfModel

_CACHED_VECTORS = 64


@inlined
def _add_pair(
    even: Vector, odd: Vector, power: Vector, next_power: Vector, weights: Reals, at: int
) -> tuple[Vector, Vector]:
    return fma(exp2(power), item(weights, at), even), fma(
        exp2(next_power), item(weights, at + 1), odd
    )


@inlined
def kernel_sums(points: Reals, at: int, vectors: Reals, weights: Reals, count: int) -> Vector:
    """sum(weights K) for a vector of `points`. Weights are 0 from `count` to a multiple of 4."""
    even = odd = simd.filled(points, 0)
    for first in range(0, count, 4):
        a, b, c, d = squared_distances(points, at, vectors, first)
        even, odd = _add_pair(even, odd, 0 - a, 0 - b, weights, first)
        even, odd = _add_pair(even, odd, 0 - c, 0 - d, weights, first + 2)
    return even + odd


@inlined
def expanded_powers(
    cells: Cells, used: Indices, vectors: Reals, first: int, count: int, powers: Reals
) -> None:
    """Fill rows of `powers` with u . v - |u|^2, for `count` rows v of `vectors`, in fours."""
    own, width = simd.filled(vectors, 0), vectors.shape[1]
    for slot in range(len(used)):
        x = load(cells.values, item(used, slot) * LANES)
        own -= x * x
    for at in range(0, count, 4):
        row = (first + at) * width
        rows = row, row + width, row + 2 * width, row + 3 * width
        store_four(powers, at, add_planes((own, own, own, own), vectors, rows, cells.values, used))


@inlined
def _expanded_sums(cells: Cells, used: Indices, model: RbfModel, powers: Reals) -> Vector:
    """As `kernel_sums`, for an expanded model with a multiple of 8 vectors."""
    # Large terms cancel, so each eight are added to a float64 total.
    total = simd.filled(model.centre, 0)
    for first in range(0, len(model.weights), len(powers)):
        count = min(len(powers), len(model.weights) - first)
        expanded_powers(cells, used, model.vectors, first, count, powers)
        for eight in range(0, count, 8):
            even = odd = simd.filled(powers, 0)
            for pair in range(4):
                at = eight + 2 * pair
                a, b = load(powers, at * LANES), load(powers, (at + 1) * LANES)
                even, odd = _add_pair(even, odd, a, b, model.weights, first + at)
            total += simd.convert(even + odd, model.centre)
    return simd.convert(total, powers)


def rbf_margins(X: Reals, model: RbfModel) -> Reals:
    real, padding = model.weights.dtype, (0, -len(model.weights) % 8)
    vectors = np.pad(model.vectors, (padding, (0, 0)))
    model = model._replace(
        vectors=np.ascontiguousarray(vectors if model.expanded else vectors.T),
        weights=np.pad(model.weights, padding),
    )
    margins = np.empty(simd.padded(len(X)), real)

    def score(start: int, stop: int) -> None:
        powers = simd.aligned_zeros((_CACHED_VECTORS, LANES), real)
        _score(X[start:stop], model, empty_cells(X, real), powers, margins[start:])

    for_spans(score, len(X), grain=16 * LANES)
    return margins[: len(X)]


@compiled
def _score(X: Reals, model: RbfModel, cells: Cells, powers: Reals, margins: Reals) -> None:
    for start in range(0, len(X), LANES):
        used = cells.used[: load_next_cells(X, start, model.centre, model.scale, cells)]
        if model.expanded:
            sums = _expanded_sums(cells, used, model, powers)
        else:
            sums = kernel_sums(cells.values, 0, model.vectors, model.weights, len(model.weights))
        store(margins, start, sums + model.intercept)
