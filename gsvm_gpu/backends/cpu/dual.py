"""Two-coordinate descent on a small SVM dual: the twin of kernels/dual.cuh.

The variables are beta = y a / C, so that their bounds do not move with C, and `slope` is
y / C - K beta. The kernel enters only as the separation (K_ii + K_jj) / 2 - K_ij, which is half
a squared distance in feature space, so features far from 0 cost no precision.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import inlined
from gsvm_gpu.backends.cpu.simd import LANES, Vector, item, load, store, where
from gsvm_gpu.backends.protocol.svm import MAX_EXTRAPOLATION, STEPS_PER_EXTRAPOLATION

Reals = NDArray[np.floating[Any]]

# Duplicate samples are this far apart, so a step between them runs to a bound.
_LEAST_SEPARATION = 1e-20


class Dual(NamedTuple):
    """Arrays of one length, in whole vectors. A sample with both bounds 0 takes no part."""

    beta: Reals
    lower: Reals
    upper: Reals
    slope: Reals
    cannot_rise: Reals
    """0, or infinity at the upper bound: cheaper to subtract than to compare and mask."""
    cannot_fall: Reals
    earlier_beta: Reals
    """As it was after the last extrapolation."""
    earlier_slope: Reals


def empty_dual(size: int, real: type) -> Dual:
    return Dual(*simd.aligned_zeros((len(Dual._fields), simd.padded(size)), real))


@inlined
def move(dual: Dual, at: int, beta: float) -> None:
    at_ = np.uint64(at)
    dual.beta[at_] = beta
    dual.cannot_rise[at_] = 0 if beta < dual.upper[at_] else np.inf
    dual.cannot_fall[at_] = 0 if beta > dual.lower[at_] else np.inf


@inlined
def place(dual: Dual, at: int, signed_weight: float, beta: float) -> None:
    dual.lower[at], dual.upper[at] = min(signed_weight, 0), max(signed_weight, 0)
    move(dual, at, beta)


@inlined
def squared_distances(points: Reals, at: int, others: Reals, other: int) -> tuple[Vector, ...]:
    """From the vector of columns at `at` in `points` to four columns of `others`, from `other`."""
    a = b = c = d = simd.filled(points, 0)
    for feature in range(points.shape[0]):
        x = load(points, feature * points.shape[1] + at)
        row = feature * others.shape[1] + other
        to_a, to_b = x - item(others, row), x - item(others, row + 1)
        to_c, to_d = x - item(others, row + 2), x - item(others, row + 3)
        a, b = simd.fma(to_a, to_a, a), simd.fma(to_b, to_b, b)
        c, d = simd.fma(to_c, to_c, c), simd.fma(to_d, to_d, d)
    return a, b, c, d


@inlined
def _separation(squared: Vector, rbf: bool) -> Vector:
    return simd.maximum(1 - simd.exp2(0 - squared) if rbf else squared * 0.5, _LEAST_SEPARATION)


@inlined
def fill_separations(separations: Reals, points: Reals, count: int, rbf: bool) -> None:
    """The first `count` rows, for `points` (features, padded samples)."""
    size = points.shape[1]
    for row in range(0, count, 4):
        for at in range(0, size, LANES):
            a, b, c, d = squared_distances(points, at, points, row)
            store(separations, row * size + at, _separation(a, rbf))
            store(separations, (row + 1) * size + at, _separation(b, rbf))
            store(separations, (row + 2) * size + at, _separation(c, rbf))
            store(separations, (row + 3) * size + at, _separation(d, rbf))


@inlined
def _extrapolate(dual: Dual, top: float) -> None:
    """Go on along the net move since `earlier_beta`, to the optimum or a bound on that line.

    Steps zigzag where a problem is flat, and their sum points along the valley. The moves add up
    to 0, so measuring slopes from `top` changes nothing but the rounding.
    """
    gain = curvature = simd.filled(dual.beta, 0)
    room = gain + MAX_EXTRAPOLATION
    for at in range(0, len(dual.beta), LANES):
        beta, slope = load(dual.beta, at), load(dual.slope, at)
        moved = beta - load(dual.earlier_beta, at)
        gain += moved * (slope - top)
        curvature += moved * (load(dual.earlier_slope, at) - slope)
        bound = where(moved > 0, load(dual.upper, at), load(dual.lower, at))
        room = simd.minimum(where(moved == 0, room, (bound - beta) / moved), room)
    rise, bend, length = simd.total(gain), simd.total(curvature), simd.smallest(room)
    if rise <= 0 or length <= 0:
        return
    if rise < length * bend:
        length = rise / bend
    for at in range(0, len(dual.beta), LANES):
        beta, slope = load(dual.beta, at), load(dual.slope, at)
        lower, upper = load(dual.lower, at), load(dual.upper, at)
        moved = beta - load(dual.earlier_beta, at)
        bound = where(moved > 0, upper, lower)
        further = simd.minimum(simd.maximum(beta + moved * length, lower), upper)
        beta = where(moved == 0, beta, where((bound - beta) / moved <= length, bound, further))
        store(dual.beta, at, beta)
        store(dual.slope, at, slope + (slope - load(dual.earlier_slope, at)) * length)
        store(dual.cannot_rise, at, where(beta < upper, 0, simd.filled(dual.beta, np.inf)))
        store(dual.cannot_fall, at, where(beta > lower, 0, simd.filled(dual.beta, np.inf)))


@inlined
def descend(dual: Dual, separations: Reals, tolerance: float, most_steps: int) -> int:
    """Take second-order steps (Fan, Chen and Lin 2005) and count them.

    Leaves `slope` shifted by a constant. The count is `most_steps` if it did not converge.
    """
    beta, lower, upper, slope, cannot_rise, cannot_fall = dual[:6]
    size = len(beta)
    i = j = 0
    length = simd.filled(beta, 0)
    for step in range(most_steps):
        # One pass applies the last step and finds the steepest variable that can rise.
        best, chosen = simd.filled(beta, -np.inf), simd.counting(0)
        for at in range(0, size, LANES):
            change = load(separations, i * size + at) - load(separations, j * size + at)
            moved = simd.fma(length, change, load(slope, at))
            store(slope, at, moved)
            moved -= load(cannot_rise, at)
            chosen = where(moved > best, simd.counting(at), chosen)
            best = simd.maximum(moved, best)
        top = simd.largest(best)
        i = simd.first_marked(chosen, best == top)

        best = widest = simd.filled(beta, 0)
        for at in range(0, size, LANES):
            gap = simd.maximum(top - (load(slope, at) + load(cannot_fall, at)), 0)
            widest = simd.maximum(gap, widest)
            gain = gap * gap / load(separations, i * size + at)
            chosen = where(gain > best, simd.counting(at), chosen)
            best = simd.maximum(gain, best)
        if not simd.bits(widest > tolerance):
            return step
        j = simd.first_marked(chosen, best == simd.largest(best))

        rise, fall = item(upper, i) - item(beta, i), item(beta, j) - item(lower, j)
        separation = item(separations, i * size + j)
        taken = min((top - item(slope, j)) / (separation + separation), min(rise, fall))
        move(dual, i, item(upper, i) if taken == rise else item(beta, i) + taken)
        move(dual, j, item(lower, j) if taken == fall else item(beta, j) - taken)
        length = simd.filled(beta, taken)
        if (step + 1) % STEPS_PER_EXTRAPOLATION == 0:
            for at in range(0, size, LANES):
                change = load(separations, i * size + at) - load(separations, j * size + at)
                store(slope, at, simd.fma(length, change, load(slope, at)))
            length = simd.filled(beta, 0)
            if step > STEPS_PER_EXTRAPOLATION:
                _extrapolate(dual, top)
            for at in range(0, size, LANES):
                store(dual.earlier_beta, at, load(beta, at))
                store(dual.earlier_slope, at, load(slope, at))
    return most_steps


@inlined
def intercept(dual: Dual, C: float) -> float:
    """libsvm's choice: the mean over free variables, or else the middle of what is allowed."""
    total, top = simd.filled(dual.beta, 0), simd.filled(dual.beta, -np.inf)
    bottom, free = 0 - top, 0
    for at in range(0, len(dual.beta), LANES):
        slope = load(dual.slope, at)
        cannot_rise, cannot_fall = load(dual.cannot_rise, at), load(dual.cannot_fall, at)
        is_free = cannot_rise + cannot_fall == 0
        total += where(is_free, slope, 0)
        free += simd.count(is_free)
        top = simd.maximum(slope - cannot_rise, top)
        bottom = simd.minimum(slope + cannot_fall, bottom)
    if free:
        return C * simd.total(total) / free
    has_positive, has_negative = simd.bits(top > -np.inf) != 0, simd.bits(bottom < np.inf) != 0
    if has_positive and has_negative:
        return C * (simd.largest(top) + simd.smallest(bottom)) / 2
    return 1.0 * has_positive - 1.0 * has_negative
