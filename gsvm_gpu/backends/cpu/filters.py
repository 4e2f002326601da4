"""The drivers' primitives on the CPU. The longer loops have files of their own."""

import numpy as np

from gsvm_gpu.backends.cpu.blurs import blur, blur_at, resample
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.distances import distances, fill_gaps
from gsvm_gpu.backends.cpu.interpolation import weigh_points
from gsvm_gpu.backends.cpu.travel import travel_costs

__all__ = ["blur", "blur_at", "distances", "fill_gaps", "resample", "travel_costs", "weigh_points"]

_RESIDENT_BYTES = 16 << 20


def resident_bytes() -> int:
    return _RESIDENT_BYTES


@compiled
def add_ratio(
    total: np.ndarray,
    weight: float,
    above: np.ndarray,
    below: np.ndarray,
    priors: tuple[float, float],
) -> None:
    share, more_above, more_below = np.float32(weight), np.float32(priors[0]), np.float32(priors[1])
    total, above, below = total.reshape(-1), above.reshape(-1), below.reshape(-1)
    for cell in range(len(total)):
        total[cell] += share * (above[cell] + more_above) / (below[cell] + more_below)


@compiled
def count_bytes(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    tallies = np.zeros((8, 256), np.int64)  # Several, so that a run of one class does not stall.
    for cell in range(len(values)):
        tallies[cell & 7, values[cell]] += where[cell]
    for other in range(1, 8):
        for byte in range(256):
            tallies[0, byte] += tallies[other, byte]
    return tallies[0]
