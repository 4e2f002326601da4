"""The drivers' primitives on the CPU. The longer loops have files of their own."""

from collections.abc import Sequence

import numpy as np

from gsvm_gpu.backends.cpu.blurs import blur, blur_at, resample
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.distances import distances, fill_gaps
from gsvm_gpu.backends.cpu.interpolation import weigh_points
from gsvm_gpu.backends.cpu.travel import travel_costs

__all__ = ["blur", "blur_at", "distances", "fill_gaps", "resample", "travel_costs", "weigh_points"]

_RESIDENT_BYTES = 16 << 20
_CACHED_VALUES = 1 << 17
_COUNTED_AT_ONCE = 128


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


@compiled
def find_ranked(mask: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    cells = np.empty(len(ranks), np.int64)
    cell = passed = 0  # `passed` true cells lie before `cell`.
    for index, rank in enumerate(ranks):
        while rank - passed >= _COUNTED_AT_ONCE:
            count = np.uint8(0)
            for offset in range(_COUNTED_AT_ONCE):
                count = np.uint8(count + mask[np.uintp(cell + offset)])
            cell, passed = cell + _COUNTED_AT_ONCE, passed + count
        while passed <= rank:
            cell, passed = cell + 1, passed + mask[np.uintp(cell)]
        cells[index] = cell - 1
    return cells


def scaled_table(columns: Sequence[np.ndarray], low: np.ndarray, factor: np.ndarray) -> np.ndarray:
    columns = [each if each.dtype == bool else np.asarray(each, np.float32) for each in columns]
    table = np.empty((len(columns[0]), len(columns)), np.float32)
    step = max(1, _CACHED_VALUES // len(columns))
    for start in range(0, len(table), step):  # These rows stay in the cache for every column.
        rows = table[start : start + step]
        for place, column in enumerate(columns):
            _write_column(rows, place, column, start, low, factor)
    return table


@compiled
def _write_column(
    rows: np.ndarray, place: int, column: np.ndarray, start: int, lows: np.ndarray, by: np.ndarray
) -> None:
    low, factor, values = lows[place], by[place], column[start:]
    for row in range(len(rows)):
        rows[row, np.uintp(place)] = (np.float32(values[row]) - low) * factor
