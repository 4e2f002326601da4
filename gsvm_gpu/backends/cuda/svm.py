"""Launchers for the SVM primitives."""

import numpy as np

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.cuml_svc import check_final_fit, final_svc
from gsvm_gpu.backends.cuda.runtime import WARP, Defines, Program, blocks_for, c_type, launch
from gsvm_gpu.backends.protocol.svm import (
    FARTHEST_POINT,
    MAX_EXTRAPOLATION,
    MAX_NEWTON_STEPS,
    STEPS_PER_EXTRAPOLATION,
    WORKING_SET_PROGRESS,
    Accuracy,
    FoldFits,
    LocalFits,
    RbfModel,
)

__all__ = ["check_final_fit", "final_svc"]

_SCORING_THREADS = 128
_LOCAL_LAUNCH_STEPS = 4096
_ROUND_STEPS = 512
_ROUNDS_PER_CHECK = 16
# With more samples, updating their slopes keeps a GPU busy without extra fits.
_MAX_SAMPLES_TO_SPLIT = 16_384
_SHARED_WORDS = 8192


def _words(features: int, real: type) -> int:
    """Registers that one point takes."""
    return features * np.dtype(real).itemsize // 4


def _kernel_operations(features: int, real: type) -> int:
    """The cost of one kernel value. Most GPUs take 32 times as long or more in float64."""
    return (2 * features + 8) * (1 if np.dtype(real) == np.float32 else 64)


def _dual_shape(features: int, real: type, threads: int, slots: int) -> dict[str, int | str]:
    return {
        "real": c_type(real),
        "FEATURES": features,
        "THREADS": threads,
        "SLOTS": slots,
        "STEPS_PER_EXTRAPOLATION": STEPS_PER_EXTRAPOLATION,
        "MAX_EXTRAPOLATION": MAX_EXTRAPOLATION,
    }


def _local_shape(features: int, count: int, real: type) -> Defines:
    """One warp while its registers can hold the samples, since a warp needs no second vote."""
    most_slots = max(1, min(4, 80 // _words(features + 6, real)))
    most_warps = min(WARP, _SHARED_WORDS // (3 * _words(features + 4, real)))
    threads = WARP * min(most_warps, blocks_for(count, WARP * most_slots))
    shape = _dual_shape(features, real, threads, blocks_for(count, threads))
    return shape | {"LAUNCH_STEPS": _LOCAL_LAUNCH_STEPS}


def _fold_shape(features: int, real: type) -> Defines:
    return _dual_shape(features, real, threads=128, slots=2) | {
        "CELLS": max(1, min(4, 40 // _words(features, real))),
        "PROGRESS": str(WORKING_SET_PROGRESS),
        "ROUND_STEPS": _ROUND_STEPS,
    }


def _scoring_shape(features: int, given: type, real: type) -> Defines:
    return {
        "real": c_type(real),
        "given": c_type(given),
        "FEATURES": features,
        "FARTHEST": repr(FARTHEST_POINT),
        "THREADS": _SCORING_THREADS,
        "CELLS": max(1, min(8, 64 // _words(features, real))),
    }


def _sigmoid_shape(real: type) -> Defines:
    return {"real": c_type(real), "MAX_STEPS": MAX_NEWTON_STEPS}


LOCAL_FITS = Program(
    ("arithmetic.cuh", "dual.cuh", "local_fits.cu"),
    examples=[
        _local_shape(5, 40, np.float32),
        _local_shape(20, 400, np.float32),
        _local_shape(9, 160, np.float64),
    ],
)
FOLD_FITS = Program(
    ("arithmetic.cuh", "dual.cuh", "rbf.cuh", "fold_fits.cu"),
    examples=[
        _fold_shape(5, np.float32),
        _fold_shape(24, np.float32),
        _fold_shape(9, np.float64),
    ],
)
RBF_MARGINS = Program(
    ("arithmetic.cuh", "rbf.cuh", "rbf_margins.cu"),
    examples=[
        _scoring_shape(5, np.float32, np.float32),
        _scoring_shape(20, np.float64, np.float64),
    ],
)
SIGMOIDS = Program(
    ("arithmetic.cuh", "sigmoids.cu"),
    examples=[_sigmoid_shape(np.float32), _sigmoid_shape(np.float64)],
)


def solve_local(
    X: Array, neighbours: Array, signed_weights: Array, C: Array, accuracy: Accuracy
) -> LocalFits:
    cp = runtime.cupy()
    (problems, count), features = neighbours.shape, X.shape[1]
    fits = LocalFits(
        cp.empty((problems, len(C), features + 1), np.float64),
        cp.empty((problems, len(C), count), accuracy.real),
        cp.empty((problems, len(C)), bool),
    )
    shape = _local_shape(features, count, accuracy.real)
    kernel, threads = LOCAL_FITS.kernel("solve_local", **shape), int(shape["THREADS"])
    progress = cp.zeros((problems, 2), np.int64)
    results = *fits, progress, cp.zeros((problems, count, 2), accuracy.real)
    step = 4 * threads * int(shape["SLOTS"]) * _kernel_operations(features, accuracy.real)
    for span in runtime.short_spans(problems, _LOCAL_LAUNCH_STEPS * step):
        arguments = (
            *(X, neighbours[span], signed_weights[span], np.int32(count), C, np.int32(len(C))),
            *(np.float64(accuracy.tol), np.int64(accuracy.max_iter)),
            *(each[span] for each in results),
        )
        solved = 0
        while solved < len(C):
            launch(kernel, span.stop - span.start, threads, *arguments)
            solved = to_host(progress[span, 0].min()).item()
    return fits


def solve_folds(
    points: Array, signed_weights: Array, fold: Array, C: Array, accuracy: Accuracy
) -> FoldFits:
    cp = runtime.cupy()
    kernels, features, samples = points.shape
    folds, real = max(int(fold.max()) + 1, 1), accuracy.real
    problems, shape = kernels * folds, _fold_shape(features, real)
    # Warm starts save work, but idle multiprocessors save more: cut the C values into runs.
    wanted = 2 * runtime.multiprocessors() if samples <= _MAX_SAMPLES_TO_SPLIT else 1
    C_each = blocks_for(len(C), blocks_for(wanted, problems))
    fits, threads = problems * blocks_for(len(C), C_each), int(shape["THREADS"])

    # A row of `progress` is a Fit of fold_fits.cu, whose first field is `finished`.
    progress, variables = cp.zeros((fits, 5), np.int64), cp.zeros((fits, samples, 4), real)
    terms = cp.empty((fits, 2 * threads, 4 * blocks_for(features + 1, 4)), real)
    state = points, *map(np.int32, (samples, problems, folds)), progress, variables, terms
    found = FoldFits(
        cp.empty((kernels, len(C), samples), real),
        cp.empty((kernels, folds, len(C)), np.float64),
        cp.empty((kernels, folds, len(C)), np.int64),
        variables[:problems].reshape(kernels, folds, samples, 4)[..., 0],
    )
    arguments = (
        *(cp.zeros((fits, samples), bool), cp.empty((fits, threads), np.int32)),
        *(signed_weights, fold, C, np.int32(len(C)), np.int32(C_each)),
        *(np.float64(accuracy.tol), np.int64(accuracy.max_iter), *found[:3]),
    )
    tile = threads * int(shape["CELLS"])
    operations = tile * 2 * threads * _kernel_operations(features, real)
    spans = runtime.short_spans(fits * blocks_for(samples, tile), operations)
    solve = FOLD_FITS.kernel("solve_working_sets", **shape)
    update = FOLD_FITS.kernel("update_slopes", **shape)
    while not to_host(progress[:, 0].all()):
        for _ in range(_ROUNDS_PER_CHECK):
            launch(solve, fits, threads, *state, *arguments)
            for span in spans:
                launch(update, span.stop - span.start, threads, *state, np.int32(span.start))
    return found


def fit_sigmoids(margins: Array, signed_weights: Array, ridge: float) -> Array:
    problems, models, samples = margins.shape
    sigmoids = runtime.cupy().empty((problems, models, 2), np.float64)
    launch(
        SIGMOIDS.kernel("fit_sigmoids", **_sigmoid_shape(margins.dtype)),
        problems * models,
        WARP if samples <= 1024 else 256,
        *(margins, signed_weights, np.int32(models), np.int32(samples), np.float64(ridge)),
        *(np.float64(np.finfo(margins.dtype).eps), sigmoids),
    )
    return sigmoids


def rbf_margins(X: Array, model: RbfModel) -> Array:
    margins = runtime.cupy().empty(len(X), model.weights.dtype)
    shape = _scoring_shape(X.shape[1], X.dtype, margins.dtype)
    per_block = _SCORING_THREADS * int(shape["CELLS"])
    operations = per_block * len(model.weights) * _kernel_operations(X.shape[1], margins.dtype)
    for blocks in runtime.short_spans(blocks_for(len(X), per_block), operations):
        span = slice(blocks.start * per_block, min(blocks.stop * per_block, len(X)))
        cells = span.stop - span.start
        launch(
            RBF_MARGINS.kernel("rbf_margins", **shape),
            blocks.stop - blocks.start,
            _SCORING_THREADS,
            *(X[span], np.int64(cells), model.vectors, model.weights, np.int32(len(model.weights))),
            *(model.centre, np.float64(model.scale), np.float64(model.intercept)),
            *(np.int32(model.expanded), margins[span]),
        )
    return margins


def shorten_rbf(
    vectors: Array, weights: Array, rounding: Array, error: float, cells: int = 0
) -> tuple[Array, Array] | None:
    return None
