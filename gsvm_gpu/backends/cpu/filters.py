"""The drivers' primitives on the CPU. The longer loops have files of their own."""

import numpy as np

from gsvm_gpu.backends.cpu.blurs import blur, resample
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.distances import distances, fill_gaps
from gsvm_gpu.backends.cpu.interpolation import weigh_points
from gsvm_gpu.backends.cpu.travel import travel_costs

__all__ = ["blur", "distances", "fill_gaps", "resample", "travel_costs", "weigh_points"]

_RESIDENT_BYTES = 16 << 20


def resident_bytes() -> int:
    return _RESIDENT_BYTES


@compiled
def count_bytes(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    tallies = np.zeros((8, 256), np.int64)  # Several, so that a run of one class does not stall.
    for cell in range(len(values)):
        tallies[cell & 7, values[cell]] += where[cell]
    for other in range(1, 8):
        for byte in range(256):
            tallies[0, byte] += tallies[other, byte]
    return tallies[0]
