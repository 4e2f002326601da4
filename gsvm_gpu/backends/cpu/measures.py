"""The inner loops of the validation measures on the CPU."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.levels import find_levels, level_table
from gsvm_gpu.backends.cpu.patches import label_patches, patch_sums
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.protocol.measures import EDGE_MARGIN, TIE_STREAM, LevelTally

__all__ = ["find_levels", "label_patches", "level_table", "patch_sums"]

_MAX_SIDE_IN_16_BITS = 181
_AHEAD = 32  # Cells by which table entries are fetched early.
# A sum of floats is vectorised only if its terms may be reordered.
_summing = partial(compiled, fastmath={"reassoc"})


@compiled
def add_counts(counts: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        counts[key] += 1


@compiled
def index_classes(
    values: np.ndarray, keep: np.ndarray, codes: np.ndarray, known: int, out: np.ndarray
) -> int:
    position = 0
    for cell in range(values.size):
        if not keep[cell]:
            continue
        if known == 0 or codes[position] != values[cell]:
            position = 0
            while position < known and codes[position] != values[cell]:
                position += 1
            if position == known:
                known += 1
                if known > codes.size:
                    break
                codes[position] = values[cell]
        out[cell] = position
    return known


@compiled
def block_tables(
    start: np.ndarray, observed: np.ndarray, simulated: np.ndarray, keep: np.ndarray, side: int
) -> np.ndarray:
    height, width = keep.shape
    across = -(-width // side)
    tables = np.zeros((-(-height // side) * across, 8), np.int64)
    # Each column counts its eight kinds of cell in the bytes of one word, for up to 255 rows.
    words = np.zeros(width, np.int64)
    for row in range(height):
        for x in range(width):
            kind = 4 * start[row, x] + 2 * observed[row, x] + simulated[row, x]
            words[x] += np.int64(keep[row, x]) << (8 * kind)
        if (row + 1) % side % 255 == 0 or row + 1 == height:
            for x in range(width):
                table = tables[row // side * across + x // side]
                for kind in range(8):
                    table[kind] += (words[x] >> (8 * kind)) & 255
            words[:] = 0
    return tables.reshape(-1, 2, 2, 2)


def window_sums(
    band: np.ndarray, top: int, bottom: int, height: int, sides: Sequence[int], sliding: bool
) -> np.ndarray:
    if not (filled := np.flatnonzero(band.any(axis=0))).size:
        return np.zeros(len(sides), np.int64)
    if sliding:  # Windows that hold only zeros add nothing.
        band = band[:, max(filled[0] + 1 - sides[-1], 0) : filled[-1] + sides[-1]].copy()
    kind = np.int16 if sides[-1] <= _MAX_SIDE_IN_16_BITS else np.int32
    table = np.zeros((min(sides[-1], len(band)) + 1, band.shape[1] + 1), kind)
    return _window_sums(band, table, top, bottom, height, np.array(sides), sliding)


@compiled
def _window_sums(
    band: np.ndarray,
    table: np.ndarray,
    top: int,
    bottom: int,
    height: int,
    sides: np.ndarray,
    sliding: bool,
) -> np.ndarray:
    """`table` takes the latest rows of a summed-area table in turn, and so stays in the cache.

    Its values may wrap around, since their differences still come out right.
    """
    width, narrow = band.shape[1], table.dtype.type
    sums = np.zeros(sides.size, np.int64)
    for end in range(1, len(band) + 1):
        above, lower = table[(end - 1) % len(table), 1:], table[end % len(table)]
        line, below, running = band[end - 1], lower[1:], 0
        for x in range(width):
            running += line[x]
            below[x] = above[x] + running
        for index, side in enumerate(sides):
            rows = min(side, height) if sliding else (top + end - 1) % side + 1
            is_whole = sliding or rows == side or top + end == height
            if not (is_whole and 0 <= end - rows < bottom - top):
                continue
            upper = table[(end - rows) % len(table)]
            if sliding:
                sums[index] += _sliding_sum(upper, lower, rows, min(side, width))
            else:
                for left in range(0, width, side):
                    right = min(left + side, width)
                    total = narrow(lower[right] - upper[right] - lower[left] + upper[left])
                    sums[index] += abs(total)
    return sums


@inlined
def _sliding_sum(upper: np.ndarray, lower: np.ndarray, rows: int, side: int) -> int:
    narrow, total = upper.dtype.type, 0
    # In 32 bits the sum takes half the instructions, so it is made in spans that cannot overflow.
    span = (2**31 - 1) // max(rows * side, 1)
    for left in range(0, upper.size - side, span):
        a, b = upper[left:], upper[left + side : left + side + span]
        c, d, part = lower[left:], lower[left + side :], np.int32(0)
        for x in range(b.size):
            part = np.int32(part + abs(narrow(d[x] - b[x] - c[x] + a[x])))
        total += int(np.int64(part))
    return total


@compiled
def tally_levels(tally: LevelTally, levels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    counts, ranks, bins, by_block, width, side = tally
    end, block, found = -1, np.uint64(0), np.empty(cells.size, ranks.dtype)
    for index, cell in enumerate(cells):
        if cell >= end:
            row, column = divmod(cell, width)
            end = cell + min(side - column % side, width - column)
            block = np.uint64(row // side * -(-width // side) + column // side)
        level, coming = levels[index], simd.item(levels, min(index + _AHEAD, levels.size - 1))
        simd.prefetch(counts, coming)
        simd.prefetch(ranks, coming)
        simd.prefetch(bins, coming)
        counts[level] += 1
        by_block[block, bins[level]] += 1
        found[index] = ranks[level]
    return found


@_summing
def squared_distance(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for cell in range(first.size):
        total += (np.float64(first[cell]) - np.float64(second[cell])) ** 2
    return total


@_summing
def moments(
    first: np.ndarray, second: np.ndarray, keep: np.ndarray, x0: float, y0: float
) -> np.ndarray:
    sx = sy = sxx = syy = sxy = 0.0
    for cell in range(keep.size):
        x, y = first[cell] - x0, second[cell] - y0
        x, y = x if keep[cell] else 0.0, y if keep[cell] else 0.0
        sx, sy, sxx, syy, sxy = sx + x, sy + y, sxx + x * x, syy + y * y, sxy + x * y
    return np.array([sx, sy, sxx, syy, sxy])


@compiled
def reliability_sums(
    chances: np.ndarray, events: np.ndarray, keep: np.ndarray, bins: int
) -> np.ndarray:
    sums, zeros = np.zeros((bins, 4)), 0
    for cell in range(keep.size):
        chance, event = np.float64(chances[cell]), events[cell]
        # Most of a map is a true 0, which adds to a count and to nothing else.
        is_zero = (chance == 0) & ~event
        zeros += keep[cell] & is_zero
        if keep[cell] & ~is_zero and 0 <= chance <= 1:
            row = min(int((chance + EDGE_MARGIN) * bins), bins - 1)
            sums[row, 0] += 1
            sums[row, 1] += chance
            sums[row, 2] += event
            sums[row, 3] += (chance - event) ** 2
    sums[0, 0] += zeros
    return sums


@compiled
def tie_draws(cells: np.ndarray, seed: int) -> np.ndarray:
    draws = np.empty(cells.size, np.uint64)
    for index, cell in enumerate(cells):
        words = philox(seed, cell & 0xFFFFFFFF, cell >> 32, 0, TIE_STREAM)
        draws[index] = (np.uint64(words[0]) << np.uint64(32)) | np.uint64(words[1])
    return draws
