"""Tables with a row for each cell: making them, and reading them as vectors of cells."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES, Vector, fma, item, load, store
from gsvm_gpu.backends.protocol.svm import FARTHEST_POINT

Reals = NDArray[np.floating]
Indices = NDArray[np.int32]

_CACHED_ROWS = 64


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _transposed(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Transpose each 4 x 4 square of four vectors that lie one above another."""

    def interleave(upper: Any, lower: Any, *picks: int) -> Any:
        return _shuffle(builder, upper, lower, (at + p for at in range(0, LANES, 4) for p in picks))

    return [
        interleave(*(interleave(*two, *half) for two in ((a, b), (c, d))), *quarter)
        for half in ((0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3))
        for quarter in ((0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3))
    ]


def _four_at(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    four = ir.VectorType(context.get_value_type(array_type.dtype), 4)
    return builder.bitcast(first, four.as_pointer())


@intrinsic
def _load_columns(_: Any, table: Any, starts: Any, column: Any) -> tuple[Any, Any]:
    """Four columns from `column` on, of the 16 rows that begin at the int64 flat `starts`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flat = context.make_array(starts)(context, builder, values[1]).data
        fours = []
        for lane in range(LANES):
            at = builder.add(builder.load(builder.gep(flat, [values[2].type(lane)])), values[2])
            fours.append(builder.load(_four_at(context, builder, table, values[0], at), align=1))
        eights = [_shuffle(builder, fours[at], fours[at + 4], range(8)) for at in range(12)]
        rows = [_shuffle(builder, eights[at], eights[at + 8], range(LANES)) for at in range(4)]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, *rows))

    return types.UniTuple(simd.VectorType(table.dtype), 4)(table, starts, types.int64), generate


@intrinsic
def _store_columns(_: Any, table: Any, start: Any, width: Any, columns: Any) -> tuple[Any, Any]:
    """Write four columns of 16 consecutive rows, from the flat index `start` on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        array, at, step, four = values
        rows = _transposed(builder, *(builder.extract_value(four, n) for n in range(4)))
        for lane in range(LANES):
            held, first = rows[lane % 4], lane - lane % 4
            row = _shuffle(builder, held, held, range(first, first + 4))
            builder.store(row, _four_at(context, builder, table, array, at), align=1)
            at = builder.add(at, step)

    return types.none(table, types.int64, types.int64, columns), generate


@compiled
def transpose(source: Reals, out: Reals) -> None:
    height, width = source.shape
    if height < 4 or width < LANES:
        for row in range(height):
            for column in range(width):
                out[column, row] = source[row, column]
        return
    # At the ends, blocks overlap those before.
    for band in range(0, height, _CACHED_ROWS):
        for block in range(0, width, LANES):
            left = min(block, width - LANES)
            for group in range(band, min(band + _CACHED_ROWS, height), 4):
                top = min(group, height - 4)
                at = top * width + left
                a, b = load(source, at), load(source, at + width)
                c, d = load(source, at + 2 * width), load(source, at + 3 * width)
                _store_columns(out, left * height + top, height, (a, b, c, d))


def scaled_table(planes: Reals, low: Reals, factor: Reals) -> Reals:
    table = np.empty(planes.shape[::-1], np.float32)
    _scale(planes, low, factor, table)
    return table


@inlined
def _scaled(planes: Reals, low: Reals, factor: Reals, column: int, cell: int) -> Vector:
    values = load(planes, column * planes.shape[1] + cell)
    return (values - item(low, column)) * item(factor, column)


@compiled
def _scale(planes: Reals, low: Reals, factor: Reals, table: Reals) -> None:
    width, cells = planes.shape
    whole = cells - cells % LANES if width >= 4 else 0
    for cell in range(0, whole, LANES):
        for group in range(0, width, 4):
            at = min(group, width - 4)  # The last four overlap those before.
            a, b = (
                _scaled(planes, low, factor, at, cell),
                _scaled(planes, low, factor, at + 1, cell),
            )
            c = _scaled(planes, low, factor, at + 2, cell)
            d = _scaled(planes, low, factor, at + 3, cell)
            _store_columns(table, cell * width + at, width, (a, b, c, d))
    for cell in range(whole, cells):
        for at in range(width):
            table[cell, at] = (planes[at, cell] - low[at]) * factor[at]


class Cells(NamedTuple):
    """One vector of cells, with a row for each feature."""

    starts: NDArray[np.int64]
    """Where each cell's row begins in its table, as a flat index."""
    given: Reals
    values: Reals
    """Centred and scaled."""
    used: Indices


def empty_cells(X: Reals, real: DTypeLike) -> Cells:
    given, values = (simd.aligned_zeros((X.shape[1], LANES), kind) for kind in (X.dtype, real))
    return Cells(np.empty(LANES, np.int64), given, values, np.empty(X.shape[1], np.int32))


@inlined
def load_cells(X: Reals, centre: Reals, scale: float, cells: Cells) -> int:
    """Fill `cells` from the rows of X at their `starts`, and count the features that they use.

    The other features are 0 in every cell, so a plane has the same bits without them.
    """
    width = X.shape[1]
    if width < 4:
        for feature in range(width):
            for lane in range(LANES):
                cells.given[feature, lane] = item(X, cells.starts[lane] + feature)
    else:
        for group in range(0, width, 4):
            at = min(group, width - 4)
            store_four(cells.given, at, _load_columns(X, cells.starts, at))
    used = 0
    for feature in range(width):
        store(cells.values, feature * LANES, 0)
        cells.used[np.uint32(used)] = feature
        zeros = simd.count(load(cells.given, feature * LANES) == 0)
        used += (zeros < LANES) | (item(centre, feature) != 0)
    for slot in range(used):
        feature = item(cells.used, slot)
        exact = simd.convert(load(cells.given, feature * LANES), centre) - item(centre, feature)
        values = simd.minimum(simd.convert(exact * scale, cells.values), FARTHEST_POINT)
        store(cells.values, feature * LANES, simd.maximum(values, -FARTHEST_POINT))
    return used


@inlined
def load_next_cells(X: Reals, start: int, centre: Reals, scale: float, cells: Cells) -> int:
    """`load_cells` of the rows from `start` on. The last row of X stands in for any past it."""
    for lane in range(LANES):
        cells.starts[lane] = min(start + lane, len(X) - 1) * X.shape[1]
    ahead = (start + 2 * LANES) * X.shape[1]
    for at in range(ahead, min(ahead + LANES * X.shape[1], X.size), LANES):
        simd.prefetch(X, at)
    return load_cells(X, centre, scale, cells)


@inlined
def add_planes(
    sums: tuple[Vector, ...], slopes: Reals, rows: tuple[int, ...], values: Reals, used: Indices
) -> tuple[Vector, ...]:
    """Four `sums`, each plus the `used` rows of `values` times the slopes from a flat index on."""
    (a, b, c, d), (i, j, k, m) = sums, rows
    for slot in range(len(used)):
        feature = item(used, slot)
        x = load(values, feature * LANES)
        a, b = fma(x, item(slopes, i + feature), a), fma(x, item(slopes, j + feature), b)
        c, d = fma(x, item(slopes, k + feature), c), fma(x, item(slopes, m + feature), d)
    return a, b, c, d


@inlined
def store_four(rows: Reals, first: int, four: tuple[Vector, ...]) -> None:
    store(rows, first * LANES, four[0])
    store(rows, (first + 1) * LANES, four[1])
    store(rows, (first + 2) * LANES, four[2])
    store(rows, (first + 3) * LANES, four[3])
