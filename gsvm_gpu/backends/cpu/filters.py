"""The drivers' primitives on the CPU. Their loops have files of their own."""

from gsvm_gpu.backends.cpu.blurs import blur, blur_at, resample
from gsvm_gpu.backends.cpu.distances import distances, fill_gaps
from gsvm_gpu.backends.cpu.interpolation import weigh_points
from gsvm_gpu.backends.cpu.tables import scaled_table
from gsvm_gpu.backends.cpu.travel import travel_costs

__all__ = [
    "blur",
    "blur_at",
    "distances",
    "fill_gaps",
    "resample",
    "scaled_table",
    "travel_costs",
    "weigh_points",
]

_RESIDENT_BYTES = 16 << 20


def resident_bytes() -> int:
    return _RESIDENT_BYTES
