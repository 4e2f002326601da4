"""Platt sigmoids by Newton's method: the twin of kernels/sigmoids.cu."""

import math

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals
from gsvm_gpu.backends.cpu.simd import LANES, fma, load, store, total, where
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.svm import MAX_NEWTON_STEPS

_LOG2_E = math.log2(math.e)


def fit_sigmoids(margins: Reals, signed_weights: Reals, ridge: float) -> Reals:
    problems, models, samples = margins.shape
    sigmoids = np.empty((problems, models, 2))
    precision = float(np.finfo(margins.dtype).eps)

    def fit(start: int, stop: int) -> None:
        scratch = simd.aligned_zeros((3, simd.padded(samples)), margins.dtype)
        _fit(start, stop, margins, signed_weights, ridge, precision, sigmoids, *scratch)

    for_spans(fit, problems * models, grain=max(1, 50_000 // samples))
    return sigmoids


@inlined
def _smooth_targets(signed_weights: Reals, weights: Reals, targets: Reals) -> tuple[float, float]:
    """Fill `weights` and `targets`; return the total weight and the mean target."""
    for at in range(len(signed_weights)):
        weights[at] = signed_weights[at]
    above = below = simd.filled(weights, 0)
    for at in range(0, len(weights), LANES):
        above += simd.maximum(load(weights, at), 0)
        below -= simd.minimum(load(weights, at), 0)
    positive, negative = float(total(above)), float(total(below))
    high, low = (positive + 1) / (positive + 2), 1 / (negative + 2)
    for at in range(0, len(weights), LANES):
        signed = load(weights, at)
        store(targets, at, where(signed > 0, high, simd.filled(weights, low)))
        store(weights, at, simd.maximum(signed, 0 - signed))
    return positive + negative, (positive * high + negative * low) / (positive + negative)


@inlined
def _newton(
    f: Reals, weights: Reals, targets: Reals, b: float, ridge: float, enough: float
) -> tuple[float, float]:
    a = step_a = step_b = 0.0
    promise = np.inf
    for _ in range(MAX_NEWTON_STEPS):
        by_a = by_b = aa = ab = bb = simd.filled(f, 0)
        for at in range(0, len(f), LANES):
            x, weight = load(f, at), load(weights, at)
            p = 1 / (1 + simd.exp2(simd.minimum(fma(x, a * _LOG2_E, b * _LOG2_E), 40)))
            residual, curve = weight * (load(targets, at) - p), weight * p * (1 - p)
            by_a, by_b = fma(residual, x, by_a), by_b + residual
            aa, ab, bb = fma(curve * x, x, aa), fma(curve, x, ab), bb + curve
        slope_a, slope_b = total(by_a) + ridge * a, float(total(by_b))
        # The loss is convex, so a steep rise along the last step means that it went too far.
        if slope_a * step_a + slope_b * step_b > 0.5 * promise:
            step_a, step_b, promise = step_a / 2, step_b / 2, promise / 2
            a, b = a - step_a, b - step_b
            continue
        curve_a, cross, curve_b = total(aa) + ridge, float(total(ab)), float(total(bb))
        determinant = curve_a * curve_b - cross * cross
        if not determinant > 0:
            break
        step_a = (cross * slope_b - curve_b * slope_a) / determinant
        step_b = (cross * slope_a - curve_a * slope_b) / determinant
        promise = -(slope_a * step_a + slope_b * step_b)
        a, b = a + step_a, b + step_b
        if promise < enough:
            break
    return a, b


@compiled
def _fit(
    start: int,
    stop: int,
    margins: Reals,
    signed_weights: Reals,
    ridge: float,
    precision: float,
    sigmoids: Reals,
    f: Reals,
    weights: Reals,
    targets: Reals,
) -> None:
    weight = flat = 0.0
    for job in range(start, stop):
        problem, model = divmod(job, margins.shape[1])
        if job == start or model == 0:
            weight, share = _smooth_targets(signed_weights[problem], weights, targets)
            flat = math.log(1 / share - 1)
        for at in range(margins.shape[2]):
            f[at] = margins[problem, model, at]
        moment = simd.filled(f, 0)
        for at in range(0, len(f), LANES):
            moment = fma(load(f, at), load(weights, at), moment)
        mean = total(moment) / weight
        for at in range(0, len(f), LANES):
            store(f, at, where(load(weights, at) > 0, load(f, at) - mean, 0))
        a, b = _newton(f, weights, targets, flat, ridge, 16 * precision * weight)
        sigmoids[problem, model, 0], sigmoids[problem, model, 1] = a, b - a * mean
