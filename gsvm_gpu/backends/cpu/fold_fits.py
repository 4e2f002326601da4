"""Large RBF SVMs, solved one working set at a time: the twin of kernels/fold_fits.cu.

No Gram matrix is kept. Computing a row is as quick as fetching it from main memory, so the only
cache is the working set's own separations, and memory grows with the samples, not their square.
Near the solution few samples can still move, so working sets are drawn from a copy of those alone
("shrinking"), and the others' slopes catch up afterwards. Convergence is judged on all samples.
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


class _Subset(NamedTuple):
    """Some samples of a larger problem, as a problem of their own."""

    members: NDArray[np.int32]
    dual: Dual
    points: Reals
    changes: Reals


class _WorkingSet(NamedTuple):
    subset: _Subset
    separations: Reals
    taken: Reals
    """For every sample of the larger problem: infinity if it is a member, else 0."""


def _empty_subset(size: int, features: int, real: type) -> _Subset:
    points, changes = simd.aligned_zeros((features, size), real), simd.aligned_zeros(size, real)
    return _Subset(np.full(size, _NOBODY, np.int32), empty_dual(size, real), points, changes)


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
            _empty_subset(_WORKING_SET, features, real),
            simd.aligned_zeros((_WORKING_SET, _WORKING_SET), real),
            simd.aligned_zeros(padded.shape[2], real),
        )
        room = _empty_subset(padded.shape[2], features, real), working
        whole, limits = empty_dual(samples, real), (accuracy.tol, accuracy.max_iter)
        found = fits.margins[kernel], fits.intercepts[kernel, held], fits.steps[kernel, held]
        _solve(padded[kernel], signed_weights, fold == held, C, *limits, whole, *room, *found)
        fits.beta[kernel, held] = whole.beta[:samples]

    map_threads(solve, range(kernels * folds))
    return fits


@inlined
def _extremes(dual: Dual) -> tuple[float, float]:
    """The highest slope that can rise and the lowest that can fall. Their gap is the violation."""
    top = simd.filled(dual.slope, -np.inf)
    bottom = 0 - top
    for at in range(0, len(dual.slope), LANES):
        slope = load(dual.slope, at)
        top = simd.maximum(slope - load(dual.cannot_rise, at), top)
        bottom = simd.minimum(slope + load(dual.cannot_fall, at), bottom)
    return simd.largest(top), simd.smallest(bottom)


@inlined
def _recruit(working: _WorkingSet, first: int, slope: Reals, sign: int, barred: Reals) -> None:
    """Fill a quarter of the set with the steepest outsider of each residue class of samples.

    That needs no sort, and always includes the steepest of all, which ensures convergence.
    """
    members, quarter = working.subset.members, _WORKING_SET // 4
    for residue in range(0, quarter, LANES):
        best, chosen = simd.filled(slope, -np.inf), simd.filled(members, _NOBODY)
        for at in range(residue, len(slope), quarter):
            steepness = load(slope, at) * sign - load(barred, at) - load(working.taken, at)
            chosen = where(steepness > best, simd.counting(at), chosen)
            best = simd.maximum(steepness, best)
        store(members, first + residue, chosen)
    for slot in range(first, first + quarter):
        if members[slot] != _NOBODY:
            working.taken[members[slot]] = np.inf


@inlined
def _dismiss(working: _WorkingSet, start: int, stop: int) -> None:
    members = working.subset.members
    for slot in range(start, stop):
        if members[slot] != _NOBODY:
            working.taken[members[slot]], members[slot] = 0, _NOBODY


@inlined
def _copy_members(subset: _Subset, whole: Dual, points: Reals) -> None:
    for slot in range(len(subset.members)):
        sample = subset.members[slot]
        if sample == _NOBODY:
            place(subset.dual, slot, 0, 0)
            continue
        place(subset.dual, slot, whole.lower[sample] + whole.upper[sample], whole.beta[sample])
        subset.dual.slope[slot] = whole.slope[sample]
        for feature in range(len(points)):
            subset.points[feature, slot] = points[feature, sample]


@inlined
def _adopt(subset: _Subset, whole: Dual, points: Reals) -> None:
    """Carry a subset's solution into the larger problem. That uses up the subset's points."""
    changed = 0
    for slot in range(len(subset.members)):
        sample = subset.members[slot]
        beta = subset.dual.beta[slot]
        if sample != _NOBODY and beta != whole.beta[sample]:
            subset.changes[changed] = beta - whole.beta[sample]
            for feature in range(len(points)):
                subset.points[feature, changed] = points[feature, sample]
            move(whole, sample, beta)
            changed += 1
    for slot in range(changed, len(subset.members)):
        subset.changes[slot] = 0
    for at in range(0, len(whole.slope), LANES):
        sums = kernel_sums(points, at, subset.points, subset.changes, changed)
        store(whole.slope, at, load(whole.slope, at) - sums)


@inlined
def _run_rounds(
    dual: Dual, points: Reals, working: _WorkingSet, goal: float, enough: float, most_steps: int
) -> int:
    """Solve working sets until the violation is within `goal`, and count the steps."""
    steps = first = 0
    _dismiss(working, 0, _WORKING_SET)
    while steps < most_steps:
        top, bottom = _extremes(dual)
        if top - bottom <= goal:
            break
        # The newer half of the members stays, which prevents zigzags.
        _dismiss(working, first, first + _WORKING_SET // 2)
        _recruit(working, first, dual.slope, 1, dual.cannot_rise)
        _recruit(working, first + _WORKING_SET // 4, dual.slope, -1, dual.cannot_fall)
        first = _WORKING_SET // 2 - first
        _copy_members(working.subset, dual, points)
        fill_separations(working.separations, working.subset.points, _WORKING_SET, True)
        tolerance = max(enough / 2, WORKING_SET_PROGRESS * (top - bottom))
        steps += 1 + descend(
            working.subset.dual, working.separations, tolerance, most_steps - steps
        )
        _adopt(working.subset, dual, points)
    return steps


@compiled
def _movable(room: _Subset, whole: Dual, top: float, bottom: float) -> _Subset:
    """The samples that are part of some violating pair, listed in the memory of `room`."""
    count = 0
    for at in range(len(whole.slope)):
        room.members[count], slope = at, whole.slope[at]
        count += (slope - whole.cannot_rise[at] >= bottom) | (slope + whole.cannot_fall[at] <= top)
    size, dual = count + -count % LANES, room.dual
    for slot in range(count, size):
        room.members[slot] = _NOBODY
    dual = Dual(
        dual.beta[:size],
        dual.lower[:size],
        dual.upper[:size],
        dual.slope[:size],
        dual.cannot_rise[:size],
        dual.cannot_fall[:size],
        dual.earlier_beta[:size],
        dual.earlier_slope[:size],
    )
    return _Subset(room.members[:size], dual, room.points, room.changes)


@compiled
def _solve(
    points: Reals,
    signed_weights: Reals,
    held_out: NDArray[np.bool_],
    C: Reals,
    tol: float,
    max_iter: int,
    whole: Dual,
    room: _Subset,
    working: _WorkingSet,
    margins: Reals,
    intercepts: Reals,
    steps_taken: NDArray[np.int64],
) -> None:
    samples = len(held_out)
    for at in range(len(whole.beta)):
        place(whole, at, signed_weights[at] if at < samples and not held_out[at] else 0, 0)
    last_inverse = 0.0
    for which in range(len(C)):
        # Samples that take no part have a target of 0, so their slope is just -K beta.
        inverse = 1 / C[which]
        for at in range(samples):
            whole.slope[at] += np.sign(whole.lower[at] + whole.upper[at]) * (inverse - last_inverse)
        last_inverse, enough, steps = inverse, tol * inverse, 0
        while steps < max_iter:
            top, bottom = _extremes(whole)
            if top - bottom <= enough:
                break
            movable = _movable(room, whole, top, bottom)
            shrunk = 2 * len(movable.members) <= samples
            if shrunk:
                _copy_members(movable, whole, points)
            dual, its_points = (movable.dual, movable.points) if shrunk else (whole, points)
            goal = max(enough, (WORKING_SET_PROGRESS if shrunk else 0.5) * (top - bottom))
            steps += _run_rounds(dual, its_points, working, goal, enough, max_iter - steps)
            if shrunk:
                _adopt(movable, whole, points)
        intercepts[which], steps_taken[which] = intercept(whole, C[which]), steps
        for at in range(samples):
            if held_out[at]:
                margins[which, at] = intercepts[which] - C[which] * whole.slope[at]
