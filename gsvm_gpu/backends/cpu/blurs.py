"""Weighted sums of rows and columns, from which densities are made."""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES, Vector
from gsvm_gpu.backends.cpu.tables import transpose
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.filters import Blur, Taps

_BLOCK = 4 * LANES  # Cells whose sums are kept in registers.
_CACHED_COLUMNS = 256  # So many columns of all the rows in one sum fit the first-level cache.
_COST_OF_ONE_CELL = 200  # Against that of a cell in a whole window.
_UNCHANGED = np.ones(1, np.float32)


def resample(values: np.ndarray, down: Taps, across: Taps, back: Taps) -> np.ndarray:
    out = np.empty((down.lines, back.lines), np.float32)

    def resample_bands(start: int, stop: int) -> None:
        for top in range(start, stop, _BLOCK):  # A band stays in the cache through all the steps.
            band = out[top : min(top + _BLOCK, stop)]
            _mix_rows(values, down, _UNCHANGED, top, 0, band)
            columns, thinned = (np.empty((t.lines, len(band)), np.float32) for t in (back, across))
            transpose(band, columns)
            _mix_rows(columns, across, _UNCHANGED, 0, 0, thinned)
            _mix_rows(thinned, back, _UNCHANGED, 0, 0, columns)
            transpose(columns, band)

    for_spans(resample_bands, len(out), grain=_BLOCK)
    return out


def blur(blur: Blur, rows: slice, columns: slice, out: np.ndarray) -> None:
    _mix_rows(blur.source, blur.down, blur.across, rows.start, columns.start, out)


def blur_at(blur: Blur, rows: slice, columns: slice, cells: np.ndarray) -> np.ndarray:
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if len(cells) * _COST_OF_ONE_CELL < height * width:
        out = np.empty((len(cells), 1, 1), np.float32)
        _mix_cells(*blur, rows.start + cells // width, columns.start + cells % width, out)
        return out.ravel()
    out = np.empty((height, width), np.float32)
    _mix_rows(*blur, rows.start, columns.start, out)
    return out.take(cells, mode="clip")


@compiled
def _mix_cells(
    source: np.ndarray,
    taps: Taps,
    across: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    for at in range(len(rows)):
        _mix_rows(source, taps, across, rows[at], columns[at], out[at])


@compiled
def _mix_rows(
    source: np.ndarray, taps: Taps, across: np.ndarray, top: int, left: int, out: np.ndarray
) -> None:
    """Fill `out` with the window of a blur whose corner is at `top`, `left`."""
    (height, width), radius = out.shape, len(across) // 2
    mixed = np.empty(_CACHED_COLUMNS + 2 * radius, np.float32)
    columns = _CACHED_COLUMNS - 2 * radius % _BLOCK  # With their margins, they are whole blocks.
    for start in range(0, width, columns):
        count, origin = min(columns, width - start), left + start - radius
        west, east = max(origin, 0), min(origin + count + 2 * radius, source.shape[1])
        mixed[:], searched = 0, 0
        for row in range(height):
            turn, phase = divmod(top + row, len(taps.weights))
            begin, to = taps.first + taps.step * turn, row * width + start
            first, stop = max(begin, 0), min(begin + taps.weights.shape[1], len(source))
            searched = _next_row_with_values(source, max(first, searched), stop, west, east)
            weights, at = (
                taps.weights[phase, first - begin : stop - begin],
                first * source.shape[1] + west,
            )
            if searched >= stop:  # Far from any value, as much of a region is.
                out[row, start : start + count] = 0
            elif radius:
                _mix_line(source, at, weights, east - west, mixed, west - origin)
                _smooth_line(mixed, across, count, out, to)
            else:
                _mix_line(source, at, weights, count, out, to)


@inlined
def _next_row_with_values(source: np.ndarray, row: int, stop: int, west: int, east: int) -> int:
    """The first row from `row` to `stop` that may not be all 0 in those columns."""
    while row < stop and east - west >= LANES:
        is_zero = simd.load(source, row * source.shape[1] + east - LANES) == 0
        for x in range(west, east - LANES, LANES):
            is_zero &= simd.load(source, row * source.shape[1] + x) == 0
        if simd.count(is_zero) < LANES:
            break
        row += 1
    return row


@inlined
def _one(source: np.ndarray, at: int, weights: np.ndarray, tap: int) -> Vector:
    line = simd.load(source, at + tap * source.shape[1])
    return simd.convert(line, weights) * simd.item(weights, tap)


@inlined
def _three(source: np.ndarray, at: int, weights: np.ndarray, tap: int) -> Vector:
    pair = _one(source, at, weights, tap) + _one(source, at, weights, tap + 1)
    return pair + _one(source, at, weights, tap + 2)


@inlined
def _mix_line(
    source: np.ndarray, at: int, weights: np.ndarray, count: int, out: np.ndarray, to: int
) -> None:
    """Write `count` weighted sums down the columns. `at` and `to` are flat indices."""
    in_threes, last = len(weights) - len(weights) % 3, count - LANES
    if last < 0:
        for x in range(count):
            total = three = np.float32(0)
            for tap in range(len(weights)):
                three += weights[tap] * np.float32(
                    simd.item(source, at + x + tap * source.shape[1])
                )
                if tap % 3 == 2 or tap >= in_threes:
                    total, three = total + three, np.float32(0)
            out.flat[to + x] = total
        return
    for x in range(0, count, _BLOCK):  # At the end of a line, vectors overlap.
        xa, xb = min(x, last), min(x + LANES, last)
        xc, xd = min(x + 2 * LANES, last), min(x + 3 * LANES, last)
        a = b = c = d = simd.filled(out, 0)
        for tap in range(0, in_threes, 3):
            a += _three(source, at + xa, weights, tap)
            b += _three(source, at + xb, weights, tap)
            c += _three(source, at + xc, weights, tap)
            d += _three(source, at + xd, weights, tap)
        for tap in range(in_threes, len(weights)):
            a += _one(source, at + xa, weights, tap)
            b += _one(source, at + xb, weights, tap)
            c += _one(source, at + xc, weights, tap)
            d += _one(source, at + xd, weights, tap)
        simd.store(out, to + xa, a)
        simd.store(out, to + xb, b)
        simd.store(out, to + xc, c)
        simd.store(out, to + xd, d)


@inlined
def _smooth_line(
    line: np.ndarray, across: np.ndarray, count: int, out: np.ndarray, to: int
) -> None:
    """Write `count` sums along a `line` that starts one radius before the first of them."""
    radius, last = len(across) // 2, count - LANES
    if last < 0:
        for x in range(count):
            total = across[radius] * line[x + radius]
            for tap in range(radius):
                total += across[tap] * (line[x + tap] + line[x + 2 * radius - tap])
            out.flat[to + x] = total
        return
    for start in range(0, count, LANES):
        x = min(start, last)
        sums = simd.load(line, x + radius) * across[radius]
        for tap in range(radius):
            pair = simd.load(line, x + tap) + simd.load(line, x + 2 * radius - tap)
            sums += pair * simd.item(across, tap)
        simd.store(out, to + x, sums)
