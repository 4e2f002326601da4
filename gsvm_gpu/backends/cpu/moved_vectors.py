"""Moving the vectors of a short sum of RBF kernels, so that it comes nearer to a long one.

This is Burges's reduced set (1996), by L-BFGS on the places alone: the best weights are solved for
at each step. A last bit can change its path, so nothing is left to BLAS, whose sums vary with the
processor and the threads. Points are float64 columns, and K = 2^-|x - x'|^2.
"""

import math
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.dual import Reals, squared_distances
from gsvm_gpu.backends.cpu.simd import LANES, fma, item, load, store

_MAX_TRIALS = 100
_RIDGE = 1e-10
# These keep steps short where the kernels nearly coincide, or where a weight is nearly 0.
_DAMPING, _LEAST_WEIGHT = 2e-3, 0.01
_GRADIENT_SCALE = 4 * math.log(2)


class _Fit(NamedTuple):
    points: Reals
    kernels: Reals
    weights: Reals
    loss: float
    """The squared distance between the two sums, less the long one's squared norm."""
    gradient: Reals


def move_vectors(points: Reals, vectors: Reals, weights: Reals, enough: float) -> Reals:
    """Move `points`, a multiple of 16, until the loss is `enough`. `vectors` come in fours."""
    weighted, identity = _with_ones(vectors) * weights, np.eye(points.shape[1])

    def fit_at(points: Reals) -> _Fit:
        kernels, moments = _kernels(points, points), _product(weighted, _kernels(points, vectors))
        own = _solve(kernels + _RIDGE * identity, moments[:1])[0]
        excess = _product(_with_ones(points) * own, kernels) - moments
        gradient = _GRADIENT_SCALE * own * (excess[1:] - excess[0] * points)
        return _Fit(points, kernels, own, -(own * moments[0]).sum(), gradient)

    best, history, length = fit_at(np.ascontiguousarray(points)), list[tuple[Reals, Reals]](), 1.0
    for _ in range(_MAX_TRIALS):
        if best.loss <= enough:
            break
        if length == 1:
            direction = _direction(best, history, identity)
        tried = fit_at(best.points - length * direction)
        if not tried.loss < best.loss:
            length /= 3
            continue
        step, change = tried.points - best.points, tried.gradient - best.gradient
        if (step * change).sum() > 0:
            history.append((step, change))
        best, length = tried, 1.0
    return best.points


def _with_ones(points: Reals) -> Reals:
    return np.vstack([np.ones(points.shape[1]), points])


def _direction(fit: _Fit, history: list[tuple[Reals, Reals]], identity: Reals) -> Reals:
    """L-BFGS's two loops, around a curvature that is about weight x kernel x weight."""
    rest, shares = fit.gradient, []
    for step, change in reversed(history):
        shares.append((step * rest).sum() / (step * change).sum())
        rest = rest - shares[-1] * change
    step, change = history[-1] if history else (rest, rest)
    sizes = np.copysign(abs(fit.weights) + _LEAST_WEIGHT * abs(fit.weights).mean(), fit.weights)
    both = _solve(fit.kernels + _DAMPING * identity, np.vstack([rest, change]) / sizes) / sizes
    direction, undone = np.split(both / _GRADIENT_SCALE, 2)
    if history:
        direction *= (step * change).sum() / (change * undone).sum()
    for step, change in history:
        direction += step * (shares.pop() - (change * direction).sum() / (step * change).sum())
    return direction


@compiled
def _kernels(points: Reals, others: Reals) -> Reals:
    """(others, points)."""
    size = points.shape[1]
    kernels = np.empty((others.shape[1], size))
    for row in range(0, len(kernels), 4):
        for at in range(0, size, LANES):
            for offset, squared in enumerate(squared_distances(points, at, others, row)):
                store(kernels, (row + offset) * size + at, 0 - squared)
    for at in range(0, kernels.size, LANES):
        store(kernels, at, simd.exp2(load(kernels, at)))
    return kernels


@compiled
def _product(left: Reals, right: Reals) -> Reals:
    (rows, terms), size = left.shape, right.shape[1]
    product = np.empty((rows, size))
    for at in range(0, size, LANES):
        for row in range(0, rows, 2):
            below = min(row + 1, rows - 1)
            a = b = simd.filled(product, 0)
            for term in range(terms):
                values = load(right, term * size + at)
                a = fma(values, item(left, row * terms + term), a)
                b = fma(values, item(left, below * terms + term), b)
            store(product, row * size + at, a)
            store(product, below * size + at, b)
    return product


def _solve(matrix: Reals, rows: Reals) -> Reals:
    """`rows` times the inverse of a positive definite `matrix`."""
    size = len(matrix)
    joined = np.zeros((size, size + simd.padded(len(rows))))
    joined[:, :size], joined[:, size : size + len(rows)] = matrix, rows.T
    _eliminate(joined)
    return np.ascontiguousarray(joined[:, size : size + len(rows)].T)


@compiled
def _eliminate(joined: Reals) -> None:
    """Gauss's method, on the upper half of the symmetric matrix in the first columns."""
    size, width = joined.shape
    for pivot in range(size):
        for row in range(pivot + 1, size):
            share = -joined[pivot, row] / joined[pivot, pivot]
            for at in range(row - row % LANES, width, LANES):
                mine = row * width + at
                store(
                    joined, mine, fma(load(joined, pivot * width + at), share, load(joined, mine))
                )
    for row in range(size - 1, -1, -1):
        for at in range(size, width, LANES):
            rest = load(joined, row * width + at)
            for later in range(row + 1, size):
                rest = fma(load(joined, later * width + at), -joined[row, later], rest)
            store(joined, row * width + at, rest / joined[row, row])
