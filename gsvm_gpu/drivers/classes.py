"""Grids of classes: counting, selecting and dummy coding."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import as_grid, as_mask
from gsvm_gpu.grids.layer import strips

MAX_CLASSES = 65_535


def count_classes(values: np.ndarray, where: np.ndarray) -> dict[int, int]:
    """Cells of each code among those `where` is true, by ascending code.

    Codes are integers or whole floats, and at most `MAX_CLASSES` distinct.
    """
    values = as_grid(values, "values")
    where = as_mask(where, "where", values.shape)
    if values.itemsize == 1:
        tally = _count_bytes(np.ascontiguousarray(values).view(np.uint8).ravel(), where.ravel())
        codes = np.arange(256, dtype=np.uint8).view(values.dtype)
        return dict(sorted((int(codes[byte]), int(tally[byte])) for byte in np.flatnonzero(tally)))
    counts: Counter[int] = Counter()
    for rows in strips(values.shape):
        codes, tally = np.unique(values[rows][where[rows]], return_counts=True)
        if values.dtype.kind == "f" and (broken := codes[codes != np.rint(codes)]).size:
            raise InputError(f"found the value {broken[0]:g}; expected whole numbers as classes")
        counts.update(dict(zip(map(int, codes), map(int, tally), strict=True)))
        if len(counts) > MAX_CLASSES:
            raise InputError(f"found over {MAX_CLASSES:,} different values; expected classes")
    return dict(sorted(counts.items()))


def has_code(values: np.ndarray, codes: Collection[float]) -> np.ndarray:
    """True where `values` is one of `codes`. Leaner and faster than `np.isin` on a large grid."""
    found = np.zeros(values.shape, bool)
    for rows in strips(values.shape, 1 << 17):
        for code in codes:
            found[rows] |= values[rows] == code
    return found


def number_classes(values: np.ndarray, numbers: Mapping[int, int]) -> np.ndarray:
    """`values` with each code replaced by its number, and any other by 0, in the smallest type."""
    codes = np.array(sorted(numbers) or [0]).astype(values.dtype)
    table = np.array([numbers[code] for code in sorted(numbers)] or [0])
    table = table.astype(np.min_scalar_type(table.max()))
    numbered = np.empty(values.shape, table.dtype)

    def look_up(rows: slice) -> None:
        slots = np.searchsorted(codes[:-1], values[rows])
        numbered[rows] = table[slots] * (codes[slots] == values[rows])

    map_threads(look_up, strips(values.shape, 1 << 17))
    return numbered


def dummy_code(values: np.ndarray, codes: Collection[int] | None = None) -> dict[int, np.ndarray]:
    """One bool grid for each of `codes`, by default every code found. NaN belongs to no class."""
    values = as_grid(values, "values")
    if codes is None:
        codes = count_classes(values, np.isfinite(values))
    return {code: values == code for code in codes}


@compiled
def _count_bytes(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    tallies = np.zeros((8, 256), np.int64)  # Several, so that a run of one class does not stall.
    for cell in range(len(values)):
        tallies[cell & 7, values[cell]] += where[cell]
    for other in range(1, 8):
        for byte in range(256):
            tallies[0, byte] += tallies[other, byte]
    return tallies[0]
