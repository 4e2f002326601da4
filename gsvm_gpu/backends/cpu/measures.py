"""The inner loops of the validation measures on the CPU."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.levels import level_finder
from gsvm_gpu.backends.cpu.patches import label_patches, patch_sums
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.protocol.measures import EDGE_MARGIN, TIE_STREAM

__all__ = ["label_patches", "level_finder", "patch_sums"]

_MAX_SIDE_IN_16_BITS = 181
# A float sum is kept as this many partial sums, since LLVM may not reorder one to vectorise it.
_PARTIAL_SUMS = 256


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
    band: np.ndarray, top: int, bottom: int, height: int, sides: np.ndarray, sliding: bool
) -> np.ndarray:
    kind = np.int16 if sides[-1] <= _MAX_SIDE_IN_16_BITS else np.int32
    table = np.zeros((min(sides[-1], len(band)) + 1, band.shape[1] + 1), kind)
    return _window_sums(band, table, top, bottom, height, sides, sliding)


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
def add_block_counts(
    counts: np.ndarray,
    levels: np.ndarray,
    bins: np.ndarray,
    cells: np.ndarray,
    width: int,
    side: int,
) -> None:
    end, of_block = -1, counts[0]
    for index, cell in enumerate(cells):
        if cell >= end:
            row, column = divmod(cell, width)
            end = cell + min(side - column % side, width - column)
            of_block = counts[row // side * -(-width // side) + column // side]
        of_block[bins[levels[index]]] += 1


@compiled
def moments(
    first: np.ndarray, second: np.ndarray, keep: np.ndarray, x0: float, y0: float
) -> np.ndarray:
    sums = np.zeros((5, _PARTIAL_SUMS))
    sx, sy, sxx, syy, sxy = sums[0], sums[1], sums[2], sums[3], sums[4]
    for start in range(0, keep.size, _PARTIAL_SUMS):
        a, b, kept = first[start:], second[start:], keep[start : start + _PARTIAL_SUMS]
        for lane in range(kept.size):
            x, y = a[lane] - x0, b[lane] - y0
            x, y = (x, y) if kept[lane] else (0.0, 0.0)
            sx[lane] += x
            sy[lane] += y
            sxx[lane] += x * x
            syy[lane] += y * y
            sxy[lane] += x * y
    return sums.sum(axis=1)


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
