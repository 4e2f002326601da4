"""Scoring with an RBF model: the twin of kernels/rbf_margins.cu."""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.simd import LANES, Vector, exp2, fma, item
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.svm import FARTHEST_POINT, RbfModel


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
def _expanded_sums(tile: Reals, vectors: Reals, weights: Reals) -> Vector:
    """As `kernel_sums`, for an expanded model with a multiple of 8 vectors."""
    own = even = odd = simd.filled(tile, 0)
    for feature in range(len(tile)):
        x = simd.load(tile, feature * LANES)
        own -= x * x
    for first in range(0, len(weights), 8):
        a = b = c = d = e = f = g = h = own
        for feature in range(len(tile)):
            x, at = simd.load(tile, feature * LANES), feature * len(weights) + first
            a, b = fma(x, item(vectors, at), a), fma(x, item(vectors, at + 1), b)
            c, d = fma(x, item(vectors, at + 2), c), fma(x, item(vectors, at + 3), d)
            e, f = fma(x, item(vectors, at + 4), e), fma(x, item(vectors, at + 5), f)
            g, h = fma(x, item(vectors, at + 6), g), fma(x, item(vectors, at + 7), h)
        even, odd = _add_pair(even, odd, a, b, weights, first)
        even, odd = _add_pair(even, odd, c, d, weights, first + 2)
        even, odd = _add_pair(even, odd, e, f, weights, first + 4)
        even, odd = _add_pair(even, odd, g, h, weights, first + 6)
    return even + odd


def rbf_margins(X: Reals, model: RbfModel) -> Reals:
    real, padding = model.weights.dtype, (0, -len(model.weights) % 8)
    vectors = np.ascontiguousarray(np.pad(model.vectors, (padding, (0, 0))).T)
    weights = np.pad(model.weights, padding)
    margins = np.empty(simd.padded(len(X)), real)

    def score(start: int, stop: int) -> None:
        tile = simd.aligned_zeros((X.shape[1], LANES), real)
        _score(X[start:stop], vectors, weights, *model[2:], tile, margins[start:])

    for_spans(score, len(X), grain=16 * LANES)
    return margins[: len(X)]


@compiled
def _score(
    X: Reals,
    vectors: Reals,
    weights: Reals,
    centre: Reals,
    scale: float,
    intercept: float,
    expanded: bool,
    tile: Reals,
    margins: Reals,
) -> None:
    for start in range(0, len(X), LANES):
        for lane in range(min(LANES, len(X) - start)):
            for feature in range(X.shape[1]):
                point = (X[start + lane, feature] - centre[feature]) * scale
                tile[feature, lane] = max(-FARTHEST_POINT, min(point, FARTHEST_POINT))
        if expanded:
            sums = _expanded_sums(tile, vectors, weights)
        else:
            sums = kernel_sums(tile, 0, vectors, weights, len(weights))
        simd.store(margins, start, sums + intercept)
