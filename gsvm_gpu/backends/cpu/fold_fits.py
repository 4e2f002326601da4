"""Large RBF SVMs, solved one working set at a time: the twin of kernels/fold_fits.cu.

No Gram matrix is kept. Computing a row is as quick as fetching it from main memory, so the only
cache is the working set's own separations, and memory grows with the samples, not their square.
"""

from typing import NamedTuple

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
    move,
    place,
)
from gsvm_gpu.backends.cpu.rbf import kernel_sums
from gsvm_gpu.backends.cpu.simd import LANES, load, store, where
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.backends.protocol.svm import WORKING_SET_PROGRESS, Accuracy, FoldFits

_WORKING_SET = 256
_NOBODY = -1


class _WorkingSet(NamedTuple):
    members: NDArray[np.int32]
    dual: Dual
    points: Reals
    separations: Reals
    changes: Reals
    taken: Reals
    """For every sample of the whole problem: infinity if it is a member, else 0."""


def solve_folds(
    points: Reals, signed_weights: Reals, fold: NDArray[np.int32], C: Reals, accuracy: Accuracy
) -> FoldFits:
    kernels, features, samples = points.shape
    folds, real = max(int(fold.max()) + 1, 1), accuracy.real
    padded = simd.aligned_zeros((kernels, features, simd.padded(samples)), real)
    padded[..., :samples] = points
    fits = FoldFits(
        np.empty((kernels, len(C), samples), real),
        np.empty((kernels, folds, len(C))),
        np.empty((kernels, folds, len(C)), np.int64),
        np.empty((kernels, folds, samples), real),
    )

    def solve(problem: int) -> None:
        kernel, held = divmod(problem, folds)
        working = _WorkingSet(
            np.full(_WORKING_SET, _NOBODY, np.int32),
            empty_dual(_WORKING_SET, real),
            simd.aligned_zeros((features, _WORKING_SET), real),
            simd.aligned_zeros((_WORKING_SET, _WORKING_SET), real),
            simd.aligned_zeros(_WORKING_SET, real),
            simd.aligned_zeros(padded.shape[2], real),
        )
        whole, limits = empty_dual(samples, real), (accuracy.tol, accuracy.max_iter)
        found = fits.margins[kernel], fits.intercepts[kernel, held], fits.steps[kernel, held]
        _solve(padded[kernel], signed_weights, fold == held, C, *limits, whole, working, *found)
        fits.beta[kernel, held] = whole.beta[:samples]

    map_threads(solve, range(kernels * folds))
    return fits


@inlined
def _violation(whole: Dual) -> float:
    top = bottom = simd.filled(whole.slope, -np.inf)
    for at in range(0, len(whole.slope), LANES):
        slope = load(whole.slope, at)
        top = simd.maximum(slope - load(whole.cannot_rise, at), top)
        bottom = simd.maximum(0 - slope - load(whole.cannot_fall, at), bottom)
    return simd.largest(top) + simd.largest(bottom)


@inlined
def _recruit(working: _WorkingSet, first: int, slope: Reals, sign: int, barred: Reals) -> None:
    """Fill a quarter of the set with the steepest outsider of each residue class of samples.

    That needs no sort, and always includes the steepest of all, which ensures convergence.
    """
    quarter = len(working.members) // 4
    for residue in range(0, quarter, LANES):
        best, chosen = simd.filled(slope, -np.inf), simd.filled(working.members, _NOBODY)
        for at in range(residue, len(slope), quarter):
            steepness = load(slope, at) * sign - load(barred, at) - load(working.taken, at)
            chosen = where(steepness > best, simd.counting(at), chosen)
            best = simd.maximum(steepness, best)
        store(working.members, first + residue, chosen)
    for slot in range(first, first + quarter):
        if working.members[slot] != _NOBODY:
            working.taken[working.members[slot]] = np.inf


@inlined
def _renew_half(working: _WorkingSet, whole: Dual, points: Reals, half: int) -> None:
    """Replace the older half of the members. Keeping the other half prevents zigzags."""
    members, size = working.members, len(working.members)
    first = half * size // 2
    for slot in range(first, first + size // 2):
        if members[slot] != _NOBODY:
            working.taken[members[slot]] = 0
    _recruit(working, first, whole.slope, 1, whole.cannot_rise)
    _recruit(working, first + size // 4, whole.slope, -1, whole.cannot_fall)
    for slot in range(size):
        sample = members[slot]
        if sample == _NOBODY:
            place(working.dual, slot, 0, 0)
            continue
        place(working.dual, slot, whole.lower[sample] + whole.upper[sample], whole.beta[sample])
        working.dual.slope[slot] = whole.slope[sample]
        for feature in range(len(points)):
            working.points[feature, slot] = points[feature, sample]
    fill_separations(working.separations, working.points, size, True)


@inlined
def _adopt(working: _WorkingSet, whole: Dual, points: Reals) -> None:
    """Carry the working set's solution into the whole problem."""
    changed = 0
    for slot in range(len(working.members)):
        sample, beta = working.members[slot], working.dual.beta[slot]
        if sample != _NOBODY and beta != whole.beta[sample]:
            working.changes[changed] = beta - whole.beta[sample]
            for feature in range(len(points)):
                working.points[feature, changed] = points[feature, sample]
            move(whole, sample, beta)
            changed += 1
    for slot in range(changed, len(working.members)):
        working.changes[slot] = 0
    for at in range(0, points.shape[1], LANES):
        sums = kernel_sums(points, at, working.points, working.changes, changed)
        store(whole.slope, at, load(whole.slope, at) - sums)


@compiled
def _solve(
    points: Reals,
    signed_weights: Reals,
    held_out: NDArray[np.bool_],
    C: Reals,
    tol: float,
    max_iter: int,
    whole: Dual,
    working: _WorkingSet,
    margins: Reals,
    intercepts: Reals,
    steps_taken: NDArray[np.int64],
) -> None:
    samples = len(held_out)
    for at in range(len(whole.beta)):
        place(whole, at, signed_weights[at] if at < samples and not held_out[at] else 0, 0)
    half, last_inverse = 0, 0.0
    for which in range(len(C)):
        # Samples that take no part have a target of 0, so their slope is just -K beta.
        inverse = 1 / C[which]
        for at in range(samples):
            whole.slope[at] += np.sign(whole.lower[at] + whole.upper[at]) * (inverse - last_inverse)
        last_inverse, steps = inverse, 0
        while steps < max_iter:
            violation = _violation(whole)
            if violation <= tol * inverse:
                break
            _renew_half(working, whole, points, half)
            tolerance = max(0.5 * tol * inverse, WORKING_SET_PROGRESS * violation)
            steps += 1 + descend(working.dual, working.separations, tolerance, max_iter - steps)
            _adopt(working, whole, points)
            half = 1 - half
        intercepts[which], steps_taken[which] = intercept(whole, C[which]), steps
        for at in range(samples):
            if held_out[at]:
                margins[which, at] = intercepts[which] - C[which] * whole.slope[at]
