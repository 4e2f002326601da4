"""Grids of classes: counting, selecting and dummy coding."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial, reduce

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import as_grid, as_mask
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import equals_code, strips
from gsvm_gpu.grids.tiles import by_rows, cellwise, over_tiles
from gsvm_gpu.wrong_types import naming_wrong_types

MAX_CLASSES = 65_535
_FEW_CLASSES = 24


def count_classes(values: Array, where: Array) -> dict[int, int]:
    """The number of cells of each code, among those where `where` is true, by ascending code.

    Codes are integers or whole floats. There may be up to `MAX_CLASSES` different ones.
    """
    backend, values = backend_of(values, where), as_grid(values, "values")
    values, where = map(backend.asarray, (values, as_mask(where, "where", values.shape)))

    def count_tile(rows: slice) -> Counter[int]:
        codes, chosen, counts = values[rows], where[rows], Counter[int]()
        for part in strips(codes.shape, backend.window_cells(1 << 18)):
            _add(counts, _count_strip(codes[part].ravel(), chosen[part].ravel(), counts))
        return counts

    return dict(sorted(reduce(_add, over_tiles(count_tile, values)).items()))


def _add(counts: Counter[int], more: Mapping[int, int]) -> Counter[int]:
    counts.update(more)
    if len(counts) > MAX_CLASSES:
        raise InputError(f"found over {MAX_CLASSES:,} different values; expected classes")
    return counts


def _count_strip(values: Array, where: Array, expected: Collection[int]) -> dict[int, int]:
    """Comparing with a few `expected` codes is several times quicker than a histogram."""
    backend = backend_of(values)
    if 0 < len(expected) <= _FEW_CLASSES:
        known = {code: count_cells(equals_code(values, code) & where) for code in expected}
        if sum(known.values()) == count_cells(where):
            return known
    if values.itemsize == 1:
        counts = backend.xp.zeros(256, np.int64)
        backend.measures.add_counts(counts, (values.view(np.uint8) * where).astype(np.uint32))
        tally = to_host(counts)
        tally[0] -= where.size - count_cells(where)  # The cells left out were counted as 0.
        codes, tally = np.flatnonzero(tally).astype(np.uint8).view(values.dtype), tally[tally > 0]
    else:
        values = values[where]
        if values.dtype.kind == "f":
            broken = to_host(
                values[(values != backend.xp.rint(values)) | backend.xp.isinf(values)][:1]
            )
            if broken.size:
                raise InputError(
                    f"found the value {broken[0]!s}; expected whole numbers as classes"
                )
        found = backend.xp.unique(values, return_counts=True)
        codes, tally = (to_host(each[: MAX_CLASSES + 1]) for each in found)
    return dict(zip(map(int, codes), map(int, tally), strict=True))


def has_code(values: Array, codes: Collection[float]) -> Array:
    """True where `values` is one of `codes`. Leaner and faster than `isin` on a large grid."""
    return cellwise(partial(_has_code, codes=sorted(codes)), values)


def _has_code(values: Array, codes: Collection[float]) -> Array:
    backend = backend_of(values)
    found = backend.xp.zeros(values.shape, bool)
    for rows in strips(values.shape, backend.window_cells(1 << 17)):
        part = found[rows]
        for code in codes:
            part |= equals_code(values[rows], code)
    return found


def number_classes(values: Array, numbers: Mapping[int, int]) -> Array:
    """`values` with each code replaced by its number, and any other by 0, in the smallest type."""
    backend, ascending = backend_of(values), sorted(numbers.items()) or [(0, 0)]
    codes = backend.asarray(np.array([code for code, _ in ascending]).astype(values.dtype))
    table = np.array([number for _, number in ascending])
    table = backend.asarray(table.astype(np.min_scalar_type(table.max())))

    def number(part: Array) -> Array:
        slots = backend.xp.minimum(backend.xp.searchsorted(codes, part), len(codes) - 1)
        return table[slots] * (codes[slots] == part)

    if values.itemsize > 1:
        return by_rows(lambda rows: number(values[rows]), values, table.dtype, 1 << 17)
    every_byte = backend.asarray(np.arange(256, dtype=np.uint8).astype(values.dtype))
    return look_up(number(every_byte), values.view(np.uint8))


def look_up(table: Array, index: Array) -> Array:
    """`table[index]`, on the device of `index`."""
    table = backend_of(index).asarray(table)
    return by_rows(lambda rows: table.take(index[rows]), index, table.dtype)


@naming_wrong_types
def dummy_code(values: Array, codes: Collection[int] | None = None) -> dict[int, Array]:
    """One true-or-false grid for each class.

    Parameters
    ----------
    values : NumPy or CuPy grid
        Whole numbers. NaN belongs to no class.
    codes : collection of int, optional
        The classes wanted. By default, every class found.

    Returns
    -------
    dict from code to bool grid, on the device of `values`
    """
    values = as_grid(values, "values")
    if codes is None:
        codes = count_classes(values, cellwise(backend_of(values).xp.isfinite, values))
    return {code: equals_code(values, code) for code in codes}
