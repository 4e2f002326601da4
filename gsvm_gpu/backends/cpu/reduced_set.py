"""Shortening a sum of RBF kernels, by a greedy choice of vectors.

The short sum g is the projection of the long one f in the kernel's own (Hilbert) space. As
K(x, x) = 1, the norm of f - g there bounds |f(x) - g(x)| at every x. Each step of a pivoted
Cholesky factorisation takes the vector that lowers the norm most. The square of each weight's
rounding is added to what is minimised, as a ridge, so weights cannot grow until they cancel.

For a large region and a loose bound, a first choice that falls well short is moved to better
places, and the second choice starts with those. That takes about half as many vectors.
"""

import math
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.moved_vectors import move_vectors
from gsvm_gpu.backends.cpu.rbf import kernel_sums
from gsvm_gpu.backends.cpu.simd import LANES, fma, item, load, store

_MIN_VECTORS = 128
_MAX_KEPT = 1024
_MAX_FACTOR_VALUES = 2**23
_STEPS_PER_REVIEW = 64
_ROWS_AT_ONCE = 8
# Smaller variances are lost in the rounding of float64.
_LEAST_RIDGE = 1e-14
# Moving lowers the squared norm about so many times, the second figure with hundreds of vectors.
_GAINS_BY_MOVING = 30, 70
# Moving cannot reach a smaller squared norm.
_FLOOR_OF_MOVING = 1e-4
_MIN_MOVED, _MAX_MOVED = 3 * LANES, 40 * LANES
# Moving a vector is repaid by scoring a region of about so many cells.
_CELLS_PER_MOVED = 30_000


def shorten_rbf(
    vectors: Reals, weights: Reals, rounding: Reals, error: float, cells: int = 0
) -> tuple[Reals, Reals] | None:
    terms = np.column_stack([weights, rounding, vectors]).tobytes()
    return _remembered(terms, len(weights), error, min(cells // _CELLS_PER_MOVED, _MAX_MOVED))


@lru_cache(maxsize=2)
def _remembered(terms: bytes, count: int, error: float, movable: int) -> tuple[Reals, Reals] | None:
    """Kept by value, since a worker gets a new copy of the model with each tile."""
    if count < _MIN_VECTORS:
        return None
    table = np.frombuffer(terms).reshape(count, -1)
    shorten = partial(_shorten, table[:, 2:], table[:, 0], table[:, 1], error)
    may_move = movable >= _MIN_MOVED and error**2 > _FLOOR_OF_MOVING
    return (shorten(movable) if may_move else None) or shorten(0)


def _shorten(
    vectors: Reals, weights: Reals, rounding: Reals, error: float, movable: int
) -> tuple[Reals, Reals] | None:
    count, allowed = len(weights), error**2 * 0.9
    points, weights = _columns(vectors.T), _columns(weights[None])[0]
    most = min(2 * count // 3, _MAX_KEPT, _MAX_FACTOR_VALUES // len(weights))
    ridge = np.maximum(rounding**2, _LEAST_RIDGE)
    sums = _sums_at(points, points, weights, count)
    whole, moved = math.fsum(weights * sums), points[:, :0]
    for gain in _GAINS_BY_MOVING if movable else ():
        limits = gain * allowed, min(most, movable), 0
        first = _choose_vectors(points, sums.copy(), whole, ridge, *limits)[0]
        if len(first) >= _MIN_MOVED:
            moved = np.ascontiguousarray(points[:, first[: len(first) // LANES * LANES]])
            moved = move_vectors(moved, points, weights, allowed - whole)
            sums = np.append(_sums_at(moved, points, weights, count), sums)
            ridge = np.append(np.full(moved.shape[1], ridge.max()), ridge)
            break
    choices = _columns(np.hstack([moved, vectors.T]))
    kept, short = _choose_vectors(choices, sums.copy(), whole, ridge, allowed, most, moved.shape[1])
    if not len(kept):
        return None
    # The search tracks the norm by subtraction, which loses digits, so it is measured afresh.
    chosen = _columns(choices[:, kept])
    own = _sums_at(chosen, chosen, _columns(short[None])[0], len(kept))[: len(kept)]
    squared_norm = whole + math.fsum(short * (own - 2 * sums[kept]))
    squared_rounding = math.fsum(ridge[kept] * short**2)
    return (choices.T[kept], short) if squared_norm + squared_rounding / 2 <= error**2 else None


def _columns(values: Reals) -> Reals:
    """A copy with whole vectors in each row, and at least three zeros at the end."""
    padded = simd.aligned_zeros((len(values), simd.padded(values.shape[1] + 3)), np.float64)
    padded[:, : values.shape[1]] = values
    return padded


@compiled
def _sums_at(points: Reals, vectors: Reals, weights: Reals, count: int) -> Reals:
    sums = np.empty(points.shape[1])
    for at in range(0, len(sums), LANES):
        store(sums, at, kernel_sums(points, at, vectors, weights, count))
    return sums


@inlined
def _fill_row(factor: Reals, step: int, pivot: int, points: Reals) -> None:
    """Row `step` becomes the pivot's kernel values, less what the earlier rows explain."""
    size = factor.shape[1]
    for at in range(0, size, LANES):
        squared = squared_distances(points, at, points, pivot)[0]
        store(factor, step * size + at, simd.exp2(0 - squared))
    for first in range(0, step, _ROWS_AT_ONCE):
        for at in range(0, size, LANES):
            rest = load(factor, step * size + at)
            for row in range(first, min(first + _ROWS_AT_ONCE, step)):
                rest = fma(load(factor, row * size + at), -item(factor, row * size + pivot), rest)
            store(factor, step * size + at, rest)


@compiled
def _choose_vectors(
    points: Reals, residual: Reals, left: float, ridge: Reals, allowed: float, most: int, first: int
) -> tuple[NDArray[np.intp], Reals]:
    """The vectors and their weights, or none if the squared norm `left` stays above `allowed`.

    The `first` points are taken before any others.
    """
    count, factor = len(ridge), np.empty((most, points.shape[1]))
    variance, kept, found = 1 + ridge, np.empty(len(factor), np.intp), np.empty(len(factor))
    steps, reviewed = 0, left
    while steps < len(factor) and left > allowed:
        if steps > first and (steps - first) % _STEPS_PER_REVIEW == 0:
            # Progress only slows down, so give up if today's rate would not be enough.
            rate = math.log(reviewed / left) / _STEPS_PER_REVIEW
            if rate * (len(factor) - steps) < math.log(left / allowed):
                break
            reviewed = left
        if steps == first:
            reviewed = left
        pivot, gain = 0, 0.0
        for at in range(first if steps < first else count):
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
