"""Shortening a sum of RBF kernels, by a greedy choice among its own vectors.

The short sum g is the projection of the long one f in the kernel's own (Hilbert) space. As
K(x, x) = 1, the norm of f - g there bounds |f(x) - g(x)| at every x. Each step of a pivoted
Cholesky factorisation takes the vector that lowers the norm most. The square of each weight's
rounding is added to what is minimised, as a ridge, so weights cannot grow until they cancel.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.rbf import kernel_sums
from gsvm_gpu.backends.cpu.simd import LANES, fma, item, load, store

_MIN_VECTORS = 128
_MAX_KEPT = 1024
_MAX_FACTOR_VALUES = 2**23
_STEPS_PER_REVIEW = 64
# Smaller variances are lost in the rounding of float64.
_LEAST_RIDGE = 1e-14


def shorten_rbf(
    vectors: Reals, weights: Reals, rounding: Reals, error: float
) -> tuple[NDArray[np.intp], Reals] | None:
    count, size = len(weights), simd.padded(len(weights) + 3)
    if count < _MIN_VECTORS:
        return None
    points = simd.aligned_zeros((vectors.shape[1], size), np.float64)
    points[:, :count] = vectors.T
    most = min(2 * count // 3, _MAX_KEPT, _MAX_FACTOR_VALUES // size)
    factor = simd.aligned_zeros((most, size), np.float64)
    weights, ridge = np.pad(weights, (0, size - count)), np.maximum(rounding**2, _LEAST_RIDGE)
    sums = _sums_at_vectors(points, weights, count)
    kept, new_weights = _choose_vectors(points, sums, weights @ sums, ridge, error**2 * 0.9, factor)
    if not len(kept):
        return None
    # The search tracks the norm by subtraction, which loses digits, so it is measured afresh.
    weights[kept] -= new_weights
    squared_norm = weights @ _sums_at_vectors(points, weights, count)
    squared_rounding = ridge[kept] @ new_weights**2
    return (kept, new_weights) if squared_norm + squared_rounding / 2 <= error**2 else None


@compiled
def _sums_at_vectors(points: Reals, weights: Reals, count: int) -> Reals:
    sums = np.empty(len(weights))
    for at in range(0, len(weights), LANES):
        store(sums, at, kernel_sums(points, at, points, weights, count))
    return sums


@inlined
def _fill_row(factor: Reals, step: int, pivot: int, points: Reals) -> None:
    """Row `step` becomes the pivot's kernel values, less what the earlier rows explain."""
    size = factor.shape[1]
    for at in range(0, size, LANES):
        squared = squared_distances(points, at, points, pivot)[0]
        store(factor, step * size + at, simd.exp2(0 - squared))
    for row in range(0, step * size, size):
        share = -item(factor, row + pivot)
        for at in range(0, size, LANES):
            rest = fma(load(factor, row + at), share, load(factor, step * size + at))
            store(factor, step * size + at, rest)


@compiled
def _choose_vectors(
    points: Reals, residual: Reals, left: float, ridge: Reals, allowed: float, factor: Reals
) -> tuple[NDArray[np.intp], Reals]:
    """The vectors and their weights, or none if the squared norm `left` stays above `allowed`."""
    count = len(ridge)
    variance, kept, found = 1 + ridge, np.empty(len(factor), np.intp), np.empty(len(factor))
    steps, reviewed = 0, left
    while steps < len(factor) and left > allowed:
        if steps and steps % _STEPS_PER_REVIEW == 0:
            # Progress only slows down, so give up if today's rate would not be enough.
            rate = math.log(reviewed / left) / _STEPS_PER_REVIEW
            if rate * (len(factor) - steps) < math.log(left / allowed):
                break
            reviewed = left
        pivot, gain = 0, 0.0
        for at in range(count):
            if residual[at] ** 2 > gain * variance[at]:
                pivot, gain = at, residual[at] ** 2 / variance[at]
        _fill_row(factor, steps, pivot, points)
        row, deviation = factor[steps], math.sqrt(variance[pivot])
        kept[steps], found[steps] = pivot, residual[pivot] / deviation
        for at in range(count):
            row[at] /= deviation
            residual[at] -= found[steps] * row[at]
            variance[at] = max(variance[at] - row[at] ** 2, ridge[at])
        row[pivot], variance[pivot] = deviation, np.inf
        left, steps = left - gain, steps + 1

    steps *= left <= allowed
    for step in range(steps - 1, -1, -1):
        for later in range(step + 1, steps):
            found[step] -= factor[step, kept[later]] * found[later]
        found[step] /= factor[step, kept[step]]
    return kept[:steps], found[:steps]
