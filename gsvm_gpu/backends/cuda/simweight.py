"""The launcher for SimWeight."""

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.cuda.runtime import WARP, Defines, Program, blocks_for, c_type, launch
from gsvm_gpu.backends.protocol.simweight import FARTHEST, HEADROOM, LEAST_REACH, Leaves

_WARPS = 4
_RUN = 32
_LIST_BYTES = 2**28


def _shape(drivers: int, given: type) -> Defines:
    return {
        "given": c_type(given),
        "DRIVERS": drivers,
        "WARPS": _WARPS,
        "RUN": _RUN,
        "HEADROOM": f"{HEADROOM}f",
        "LEAST_REACH": f"{LEAST_REACH}f",
        "FARTHEST": repr(FARTHEST),
    }


SIMWEIGHT = Program(
    ("arithmetic.cuh", "simweight.cu"), examples=[_shape(1, np.float32), _shape(20, np.float64)]
)


def memberships(X: Array, leaves: Leaves, count: int, leave_out: bool) -> Array:
    cp, cells, places = runtime.cupy(), len(X), leaves.tags.size
    found = cp.empty(cells, np.float32)
    room = min(_LIST_BYTES, device.free_bytes() // 4) // (8 * _WARPS * places)
    # At worst a cell measures every sample, a few times over.
    for span in runtime.short_spans(cells, 8 * places * (len(leaves.columns) + 8)):
        length = span.stop - span.start
        blocks = min(blocks_for(length, _WARPS * _RUN), 8 * runtime.multiprocessors(), max(room, 1))
        launch(
            SIMWEIGHT.kernel("memberships", **_shape(len(leaves.columns), X.dtype)),
            blocks,
            _WARPS * WARP,
            *(X[span], np.int64(length), np.int32(X.shape[1]), *leaves, np.int32(len(leaves.tags))),
            *(np.int32(count), np.int32(span.start + 1 if leave_out else 0)),
            *(cp.empty((blocks * _WARPS, 2, places), np.float32), found[span]),
        )
    return found
