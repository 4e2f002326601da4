"""Launchers for the SVM primitives."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.runtime import WARP, Defines, Program, blocks_for, c_type, launch
from gsvm_gpu.backends.protocol.svm import (
    FARTHEST_POINT,
    MAX_NEWTON_STEPS,
    WORKING_SET_PROGRESS,
    Accuracy,
    FoldFits,
    LocalFits,
    RbfModel,
)

_SCORING_THREADS = 128
_SHARED_WORDS = 8192


def _words(features: int, real: type) -> int:
    """Registers that one point takes."""
    return features * np.dtype(real).itemsize // 4


def _local_shape(features: int, count: int, real: type) -> Defines:
    """One warp while its registers can hold the samples, since a warp needs no second vote."""
    most_slots = max(1, min(4, 80 // _words(features + 6, real)))
    most_warps = min(WARP, _SHARED_WORDS // (3 * _words(features + 4, real)))
    threads = WARP * min(most_warps, blocks_for(count, WARP * most_slots))
    slots = blocks_for(count, threads)
    return {"real": c_type(real), "FEATURES": features, "THREADS": threads, "SLOTS": slots}


def _fold_shape(features: int, samples: int, real: type) -> Defines:
    threads = 512 if samples > 512 and _words(features, real) <= 24 else 128
    while threads > WARP and threads * _words(features, real) > 2 * _SHARED_WORDS:
        threads //= 2
    return {
        "real": c_type(real),
        "FEATURES": features,
        "THREADS": threads,
        "SLOTS": 1,
        "CELLS": max(1, min(4, 40 // _words(features, real))),
        "PROGRESS": str(WORKING_SET_PROGRESS),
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
        _fold_shape(5, 4000, np.float32),
        _fold_shape(20, 4000, np.float32),
        _fold_shape(5, 100, np.float64),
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
    launch(
        LOCAL_FITS.kernel("solve_local", **shape),
        problems,
        int(shape["THREADS"]),
        *(X, neighbours, signed_weights, np.int32(count), C, np.int32(len(C))),
        *(np.float64(accuracy.tol), np.int64(accuracy.max_iter), *fits),
    )
    return fits


def solve_folds(
    points: Array, signed_weights: Array, fold: Array, C: Array, accuracy: Accuracy
) -> FoldFits:
    cp = runtime.cupy()
    kernels, features, samples = points.shape
    folds, real = int(fold.max()) + 1, accuracy.real
    fits = FoldFits(
        cp.empty((kernels, len(C), samples), real), cp.empty((kernels, folds, len(C)), bool)
    )
    # Warm starts save work, but idle multiprocessors save more: cut the C values into chains.
    chains = blocks_for(3 * runtime.attribute("MultiProcessorCount"), kernels * folds)
    each = blocks_for(len(C), chains)
    blocks = kernels * folds * blocks_for(len(C), each)
    shape = _fold_shape(features, samples, real)
    threads = int(shape["THREADS"])
    launch(
        FOLD_FITS.kernel("solve_folds", **shape),
        blocks,
        threads,
        *(points, np.int32(samples), signed_weights, fold, np.int32(folds)),
        *(C, np.int32(len(C)), np.int32(each)),
        *(np.float64(accuracy.tol), np.int64(accuracy.max_iter)),
        *(cp.empty((blocks, samples, 4), real), cp.empty((blocks, samples), bool), *fits),
        shared_bytes=threads * 16 * blocks_for(_words(features + 1, real), 4),
    )
    return fits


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
    launch(
        RBF_MARGINS.kernel("rbf_margins", **shape),
        blocks_for(len(X), _SCORING_THREADS * int(shape["CELLS"])),
        _SCORING_THREADS,
        *(X, np.int64(len(X)), model.vectors, model.weights, np.int32(len(model.weights))),
        *(model.centre, np.float64(model.scale), np.float64(model.intercept)),
        *(np.int32(model.expanded), margins),
    )
    return margins


def final_svc(samples: int) -> type:
    if not find_spec("cuml") or check_final_fit():
        return Backend("cpu").svm.final_svc(samples)
    return import_module("cuml.svm").SVC


@cache
def check_final_fit() -> str | None:
    if find_spec("cuml"):
        try:
            svc = import_module("cuml.svm").SVC(C=1.0, gamma=1.0, tol=1e-3)
            svc.fit(np.eye(2), np.array([-1.0, 1.0]), sample_weight=np.ones(2))
        except Exception as error:  # A broken installation fails in many ways.
            return f"cuML is installed but does not work ({error}), so it is not used."
    return None
