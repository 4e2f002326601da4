"""Launchers for the neighbour primitives."""

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.cuda.runtime import Defines, Program, blocks_for, c_type, launch
from gsvm_gpu.backends.protocol.neighbours import (
    FARTHEST_PLACE,
    LEAST_SQUARED,
    MAX_HALVINGS,
    SLACK,
    LocalModels,
)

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
        "FARTHEST_PLACE": repr(FARTHEST_PLACE),
        "LEAST_SQUARED": f"{LEAST_SQUARED}f",
    }


NEIGHBOURS = Program(
    ("arithmetic.cuh", "neighbours.cu"), examples=[_shape(5), _shape(20, np.float64)]
)


def _workers(jobs: int, sites: int) -> int:
    """Blocks to launch. Each takes 12 bytes a site for its lists."""
    room = min(_LIST_BYTES, device.free_bytes() // 4)
    return min(jobs, 64 * runtime.multiprocessors(), max(1, room // (12 * sites)))


def nearest_others(sites: Array, count: int) -> tuple[Array, Array]:
    cp, total = runtime.cupy(), len(sites)
    found = cp.empty((total, count), np.int32), cp.empty((total, count), np.float64)
    # A site makes about 16 passes over all sites in float64, and then ranks its list.
    for span in runtime.short_spans(total, 256 * (16 * total + count**2)):
        blocks = _workers(span.stop - span.start, total)
        launch(
            NEIGHBOURS.kernel("nearest_others", **_shape()),
            blocks,
            _THREADS,
            *(sites, *map(np.int32, (total, span.start, span.stop, count))),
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


def average_models(X: Array, places: Array, models: LocalModels) -> Array:
    cp, sites, shape = runtime.cupy(), len(models.sites), _shape(X.shape[1], X.dtype)
    means = cp.empty(len(X), np.float32)
    # A span makes about 16 passes over all sites, in float64.
    operations = models.nearest * (X.shape[1] + 200) + 16 * sites * 256 // _SPAN
    for part in runtime.short_spans(len(X), operations):
        cells = part.stop - part.start
        blocks = _workers(blocks_for(cells, _SPAN), sites)
        launch(
            NEIGHBOURS.kernel("average_models", **shape),
            blocks,
            _THREADS,
            *(X[part], places[part], along_curve(places[part], shape), np.int64(cells)),
            *(models.sites, np.int32(sites), models.table, models.centre, models.origin),
            *(np.float64(models.scale), np.int32(models.nearest)),
            *(cp.empty((blocks, 3, sites), np.int32), means[part]),
        )
    return means
