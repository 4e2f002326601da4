"""The launcher for decision trees."""

import numpy as np

from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.runtime import Program, blocks_for, launch
from gsvm_gpu.backends.protocol import Array
from gsvm_gpu.backends.protocol.forest import Trees

_THREADS = 128
_OPERATIONS_A_TREE = 400

FOREST = Program(("forest.cu",))


def sum_votes(X: Array, trees: Trees) -> Array:
    sums, count = runtime.cupy().empty(len(X), np.uint32), len(trees.roots)
    for span in runtime.short_spans(len(X), _OPERATIONS_A_TREE * count):
        rows = span.stop - span.start
        arguments = X[span], np.int64(rows), np.int32(X.shape[1]), *trees, np.int32(count)
        launch(
            FOREST.kernel("sum_votes"), blocks_for(rows, _THREADS), _THREADS, *arguments, sums[span]
        )
    return sums
