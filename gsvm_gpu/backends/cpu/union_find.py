"""Disjoint sets, as an array of parents."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import inlined


@inlined
def root(parents: np.ndarray, item: int) -> int:
    """The item that stands for this one's set. Halves the path on the way."""
    while parents[np.uint64(item)] != item:
        parents[np.uint64(item)] = parents[np.uint64(parents[np.uint64(item)])]
        item = parents[np.uint64(item)]
    return item
