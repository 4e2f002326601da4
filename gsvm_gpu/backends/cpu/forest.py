"""Decision trees on the CPU.

Neighbouring cells have much the same drivers, so they mostly take the same branches. A vector of
cells goes down each tree together, and splits only where they differ.
"""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.simd import LANES
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.forest import Trees


def sum_votes(X: np.ndarray, trees: Trees) -> np.ndarray:
    sums = np.empty(simd.padded(len(X)), np.uint32)
    for_spans(_sum_votes, len(X), X, *trees, sums, grain=LANES)
    return sums[: len(X)]


@compiled
def _sum_votes(
    start: int,
    stop: int,
    X: np.ndarray,
    roots: np.ndarray,
    links: np.ndarray,
    limits: np.ndarray,
    sums: np.ndarray,
) -> None:
    columns, nothing = np.empty(X.shape[1] * LANES, np.float32), simd.filled(sums, 0)
    queue = np.empty((len(links) + 1, 2), np.uint32)  # A node, and the lanes that reach it.
    queue[: len(roots), 0], queue[: len(roots), 1] = roots, 2**LANES - 1
    for first in range(start, stop, LANES):
        for lane in range(LANES):
            for column, value in enumerate(X[min(first + lane, stop - 1)]):
                columns[column * LANES + lane] = value
        total, head, tail = nothing, np.uint64(0), np.uint64(len(roots))
        while head < tail:  # Its body has no branch, since none could be predicted.
            node, lanes = queue[head, 0], queue[head, 1]
            vote = simd.filled(sums, links[node, 3])
            total += simd.where(simd.mask_of(np.uint16(lanes)), vote, nothing)
            lanes = lanes if links[node, 1] else np.uint32(0)
            values = simd.load(columns, links[node, 0] * LANES)
            left = np.uint32(simd.bits(values <= simd.filled(limits, limits[node])) & lanes)
            queue[tail, 0], queue[tail, 1] = links[node, 1], left
            tail += np.uint64(left != 0)
            queue[tail, 0], queue[tail, 1] = links[node, 2], lanes ^ left
            tail += np.uint64(left != lanes)
            head += np.uint64(1)
        simd.store(sums, first, total)
