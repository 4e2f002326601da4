"""Scoring with an RBF model: the twin of kernels/rbf_margins.cu."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.simd import LANES, Vector, exp2, fma, item, load, store
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.svm import FARTHEST_POINT, RbfModel


class Cells(NamedTuple):
    """One vector of cells, with a row for each feature."""

    given: Reals
    values: Reals
    """Centred and scaled."""
    used: NDArray[np.int32]
    """The features that are not 0 in every cell. Most dummies are, and add nothing to a plane."""


def empty_cells(features: int, real: DTypeLike) -> Cells:
    given, values = (simd.aligned_zeros((features, LANES), kind) for kind in (np.float64, real))
    return Cells(given, values, np.empty(features, np.int32))


@inlined
def load_cells(
    X: Reals, rows: NDArray[np.uint32], centre: Reals, scale: float, cells: Cells
) -> int:
    """Fill `cells` from a vector of `rows` of X, and count the features that they use."""
    for feature in range(X.shape[1]):
        for lane in range(LANES):
            cells.given[feature, lane] = X[rows[lane], feature]
    used = 0
    for feature in range(X.shape[1]):
        values = (load(cells.given, feature * LANES) - centre[feature]) * scale
        values = simd.maximum(simd.minimum(values, FARTHEST_POINT), -FARTHEST_POINT)
        store(cells.values, feature * LANES, simd.convert(values, cells.values))
        cells.used[used] = feature
        used += simd.count(values == 0) < LANES
    return used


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
def _expanded_sums(cells: Cells, used: int, vectors: Reals, weights: Reals) -> Vector:
    """As `kernel_sums`, for an expanded model with a multiple of 8 vectors."""
    own = zero = simd.filled(vectors, 0)
    # Large terms cancel, so each eight are added to a float64 total.
    total = simd.filled(cells.given, 0)
    for feature in range(len(vectors)):
        x = load(cells.values, feature * LANES)
        own -= x * x
    for first in range(0, len(weights), 8):
        a = b = c = d = e = f = g = h = own
        for slot in range(used):
            feature = item(cells.used, slot)
            x, at = load(cells.values, feature * LANES), feature * len(weights) + first
            a, b = fma(x, item(vectors, at), a), fma(x, item(vectors, at + 1), b)
            c, d = fma(x, item(vectors, at + 2), c), fma(x, item(vectors, at + 3), d)
            e, f = fma(x, item(vectors, at + 4), e), fma(x, item(vectors, at + 5), f)
            g, h = fma(x, item(vectors, at + 6), g), fma(x, item(vectors, at + 7), h)
        even, odd = _add_pair(zero, zero, a, b, weights, first)
        even, odd = _add_pair(even, odd, c, d, weights, first + 2)
        even, odd = _add_pair(even, odd, e, f, weights, first + 4)
        even, odd = _add_pair(even, odd, g, h, weights, first + 6)
        total += simd.convert(even + odd, cells.given)
    return simd.convert(total, vectors)


def rbf_margins(X: Reals, model: RbfModel) -> Reals:
    real, padding = model.weights.dtype, (0, -len(model.weights) % 8)
    vectors = np.ascontiguousarray(np.pad(model.vectors, (padding, (0, 0))).T)
    weights = np.pad(model.weights, padding)
    margins = np.empty(simd.padded(len(X)), real)

    def score(start: int, stop: int) -> None:
        cells = empty_cells(X.shape[1], real)
        _score(X[start:stop], vectors, weights, *model[2:], cells, margins[start:])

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
    cells: Cells,
    margins: Reals,
) -> None:
    rows = np.empty(LANES, np.uint32)
    for start in range(0, len(X), LANES):
        some = X[start : start + LANES]
        for lane in range(LANES):
            rows[lane] = min(lane, len(some) - 1)
        used = load_cells(some, rows, centre, scale, cells)
        if expanded:
            sums = _expanded_sums(cells, used, vectors, weights)
        else:
            sums = kernel_sums(cells.values, 0, vectors, weights, len(weights))
        store(margins, start, sums + intercept)
