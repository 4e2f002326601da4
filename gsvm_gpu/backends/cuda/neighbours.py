"""Launchers for the neighbour primitives."""

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.runtime import Defines, Program, blocks_for, c_type, launch
from gsvm_gpu.backends.protocol.neighbours import MAX_HALVINGS, SLACK

_THREADS = 64
_SPAN = 512
_LIST_BYTES = 2**29


def _shape(features: int = 1, given: type = np.float32) -> Defines:
    return {
        "given": c_type(given),
        "FEATURES": features,
        "THREADS": _THREADS,
        "SPAN": _SPAN,
        "SLACK": repr(SLACK),
        "MAX_HALVINGS": MAX_HALVINGS,
    }


NEIGHBOURS = Program(
    ("arithmetic.cuh", "neighbours.cu"), examples=[_shape(5), _shape(20, np.float64)]
)


def _workers(jobs: int, sites: int) -> int:
    """Blocks to launch. Each takes 12 bytes a site for its lists."""
    return min(jobs, 64 * runtime.attribute("MultiProcessorCount"), _LIST_BYTES // (12 * sites))


def nearest_others(sites: Array, count: int) -> tuple[Array, Array]:
    cp, total = runtime.cupy(), len(sites)
    found = cp.empty((total, count), np.int32), cp.empty((total, count), np.float64)
    blocks = _workers(total, total)
    launch(
        NEIGHBOURS.kernel("nearest_others", **_shape()),
        blocks,
        _THREADS,
        *(sites, np.int32(total), np.int32(count)),
        *(cp.empty((blocks, total), np.int32), cp.empty((blocks, total), np.float64), *found),
    )
    return found


def along_curve(places: Array, shape: Defines) -> Array:
    """An order that keeps near places together. It only saves time, so a sample sizes the curve."""
    cp, cells = runtime.cupy(), len(places)
    some, keys = places[:: blocks_for(cells, 1021)], cp.empty(cells, np.uint32)
    launch(
        NEIGHBOURS.kernel("curve_keys", **shape),
        blocks_for(cells, 256),
        256,
        *(places, np.int64(cells), cp.concatenate([some.min(axis=0), some.max(axis=0)]), keys),
    )
    return cp.argsort(keys)


def average_models(
    X: Array, places: Array, sites: Array, planes: Array, centre: Array, count: int
) -> Array:
    cp, cells = runtime.cupy(), len(X)
    means = cp.empty(cells, np.float32)
    if not cells:
        return means
    shape = _shape(X.shape[1], X.dtype)
    aligned = cp.zeros((len(planes), 4 * blocks_for(planes.shape[1], 4)), np.float32)
    aligned[:, : planes.shape[1]] = planes
    blocks = _workers(blocks_for(cells, _SPAN), len(sites))
    launch(
        NEIGHBOURS.kernel("average_models", **shape),
        blocks,
        _THREADS,
        *(X, places, along_curve(places, shape), np.int64(cells), sites, np.int32(len(sites))),
        *(aligned, centre, np.int32(count), cp.empty((blocks, 3, len(sites)), np.int32), means),
    )
    return means
