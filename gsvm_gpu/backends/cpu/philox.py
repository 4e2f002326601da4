"""Philox4x32-10 (Salmon et al. 2011), the twin of kernels/philox.cuh."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import inlined

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


@inlined
def philox(seed: int, c0: int, c1: int, c2: int, c3: int) -> tuple[np.uint32, ...]:
    """Four random words from a seed and a four-word counter. Loops over it vectorise."""
    key0, key1 = np.uint64(seed) & _LOW, np.uint64(seed) >> _HALF
    w0, w1, w2, w3 = np.uint64(c0), np.uint64(c1), np.uint64(c2), np.uint64(c3)
    for _ in range(10):
        first = np.uint64(0xD2511F53) * (w0 & _LOW)
        second = np.uint64(0xCD9E8D57) * (w2 & _LOW)
        w0, w1, w2, w3 = (second >> _HALF) ^ w1 ^ key0, second, (first >> _HALF) ^ w3 ^ key1, first
        key0 += np.uint64(0x9E3779B9)
        key1 += np.uint64(0xBB67AE85)
    return np.uint32(w0), np.uint32(w1), np.uint32(w2), np.uint32(w3)
