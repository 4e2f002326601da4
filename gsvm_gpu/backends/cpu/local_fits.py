"""Many small linear SVMs: the twin of kernels/local_fits.cu."""

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import (
    Dual,
    Reals,
    descend,
    empty_dual,
    fill_separations,
    intercept,
    place,
)
from gsvm_gpu.backends.cpu.simd import LANES, load, store, where
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.svm import Accuracy, LocalFits


def solve_local(
    X: Reals, neighbours: NDArray[np.int32], signed_weights: Reals, C: Reals, accuracy: Accuracy
) -> LocalFits:
    (problems, count), features = neighbours.shape, X.shape[1]
    size = simd.padded(count)
    fits = LocalFits(
        np.empty((problems, len(C), features + 1)),
        np.empty((problems, len(C), count), accuracy.real),
        np.empty((problems, len(C)), bool),
    )

    def solve(start: int, stop: int) -> None:
        _solve(
            X,
            neighbours[start:stop],
            signed_weights[start:stop],
            C,
            accuracy.tol,
            accuracy.max_iter,
            LocalFits(*(each[start:stop] for each in fits)),
            empty_dual(size, accuracy.real),
            simd.aligned_zeros((features, size), accuracy.real),
            simd.aligned_zeros((size, size), accuracy.real),
            simd.aligned_zeros(size, accuracy.real),
        )

    for_spans(solve, problems, grain=max(1, 5000 // count))
    return fits


@inlined
def _reset_slope(dual: Dual, products: Reals, C: float) -> None:
    for at in range(0, len(products), LANES):
        target = where(load(dual.upper, at) > 0, 1 / C, simd.filled(products, -1 / C))
        store(dual.slope, at, target - load(products, at))


@inlined
def _find_plane(dual: Dual, points: Reals, products: Reals, plane: Reals, C: float) -> None:
    """The coefficients, and K beta afresh from them, so that rounding does not build up along C."""
    features, size = points.shape
    for feature in range(features):
        total = simd.filled(points, 0)
        for at in range(0, size, LANES):
            total = simd.fma(load(dual.beta, at), load(points, feature * size + at), total)
        plane[feature] = simd.total(total)
    for at in range(0, size, LANES):
        total = simd.filled(points, 0)
        for feature in range(features):
            total = simd.fma(load(points, feature * size + at), plane[feature], total)
        store(products, at, total)
    for feature in range(features):
        plane[feature] *= C


@compiled
def _solve(
    X: Reals,
    neighbours: NDArray[np.int32],
    signed_weights: Reals,
    C: Reals,
    tol: float,
    max_iter: int,
    fits: LocalFits,
    dual: Dual,
    points: Reals,
    separations: Reals,
    products: Reals,
) -> None:
    count, features = neighbours.shape[1], X.shape[1]
    for problem in range(len(neighbours)):
        # Measured from the nearest sample, a constant feature gets a coefficient of exactly 0.
        origin = neighbours[problem, 0]
        for at in range(count):
            place(dual, at, signed_weights[problem, at], 0)
            for feature in range(features):
                points[feature, at] = X[neighbours[problem, at], feature] - X[origin, feature]
        for at in range(count, len(products)):
            place(dual, at, 0, 0)
        for at in range(0, len(products), LANES):
            store(products, at, 0)
        fill_separations(separations, points, count, False)

        for which in range(len(C)):
            plane, penalty = fits.planes[problem, which], C[which]
            _reset_slope(dual, products, penalty)
            steps = descend(dual, separations, tol / penalty, max_iter)
            fits.capped[problem, which] = steps == max_iter
            _find_plane(dual, points, products, plane, penalty)
            _reset_slope(dual, products, penalty)
            offset = intercept(dual, penalty)
            for at in range(count):
                fits.margins[problem, which, at] = penalty * products[at] + offset
            for feature in range(features):
                offset -= plane[feature] * X[origin, feature]
            plane[features] = offset
