"""Checks and conversions that every measure shares."""

from collections.abc import Mapping
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, is_on_gpu, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.legend import MAX_CLASSES
from gsvm_gpu.grids.tiles import blank, by_rows, is_tiled
from gsvm_gpu.validation._parts import as_rows, chunks, map_chunks


def ratio(top: float | Fraction, bottom: float | Fraction) -> float | None:
    return float(top / bottom) if bottom else None


def as_floats(values: Array) -> Array:
    """float32 as it is, and any other numbers as float64: the two types that inner loops take."""
    return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)


def aligned(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[Array], Array]:
    """The maps as plain arrays of one shape, and the cells of `where` with a value in all.

    They are all put on the GPU if any lies there.
    """
    given = dict(maps) if where is None else {**maps, "where": where}
    backend = backend_of(*given.values())
    arrays = {}
    for name, values in given.items():
        array: Array = values if is_on_gpu(values) or is_tiled(values) else np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype} values; expected numbers.")
        arrays[name] = array
    shape = next(iter(arrays.values())).shape
    if any(each.shape != shape for each in arrays.values()) or (grid and len(shape) != 2):
        found = ", ".join(f"{name} has shape {each.shape}" for name, each in arrays.items())
        raise InputError(f"{found}; expected one shape{' of rows and columns' if grid else ''}.")
    plain = [backend.asarray(array) for array in arrays.values()]
    if where is not None:
        inside = backend.asarray(plain[-1], bool)
    else:
        inside = ~blank(plain[0].shape, backend, plain[0])
    for values, array in zip(given.values(), plain, strict=True):
        if isinstance(values, np.ma.MaskedArray):
            inside = inside & backend.asarray(~np.ma.getmaskarray(values))
        if array.dtype.kind == "f" and has_nan(array, inside):
            inside = inside & (array == array)
    return plain[: len(maps)], inside


def has_nan(values: Array, inside: Array) -> bool:
    return any(map_chunks(lambda part, keep: bool(((part != part) & keep).any()), values, inside))


def as_flags(name: str, values: Array, inside: Array) -> Array:
    """A map of 0 and 1 as booleans. Any other value is refused, since it may be a class code."""
    if values.dtype == bool:
        return values

    def check(part: Array, keep: Array) -> None:
        if (other := keep & (part != 1) & (part != 0)).any():
            raise InputError(
                f"{name} holds {part[other][0].item()}; expected only 0 and 1. "
                f"Pass a comparison, such as `land == code`."
            )

    map_chunks(check, values, inside)
    return values == 1


def flag_maps(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[Array], Array]:
    """`aligned`, for maps of 0 and 1."""
    arrays, inside = aligned(maps, where, grid=grid)
    return [as_flags(name, each, inside) for name, each in zip(maps, arrays, strict=True)], inside


def class_maps(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[Array], Array, np.ndarray]:
    """`aligned`, with each map as uint8 positions in a shared list of codes, which comes last."""
    arrays, inside = aligned(maps, where, grid=grid)
    if all(array.dtype == bool for array in arrays):
        return [array.view(np.uint8) for array in arrays], inside, np.arange(2)
    backend, index = backend_of(inside), _ClassIndex(inside)
    named = list(zip(maps, arrays, strict=True))
    if not is_tiled(inside):
        return [index.places(*each, inside) for each in named], inside, index.found()
    for name, array in named:  # Every tile must have the whole list before it is read.
        own = np.unique(np.concatenate(map_chunks(partial(_codes_in, name), array, inside)))
        index.places(name, backend.asarray(own), backend.xp.ones(len(own), bool))

    def places(name: str, array: Array, rows: slice) -> Array:
        return index.places(name, array[rows], inside[rows])

    indexed = [by_rows(partial(places, *each), inside, np.uint8) for each in named]
    return indexed, inside, index.found()


def _codes_in(name: str, values: Array, keep: Array) -> np.ndarray:
    index = _ClassIndex(values)
    index.places(name, values, keep)
    return index.found()


class _ClassIndex:
    """The codes that have been met so far."""

    def __init__(self, like: Array) -> None:
        self._codes, self._known = backend_of(like).xp.zeros(MAX_CLASSES, np.int64), 0

    def found(self) -> np.ndarray:
        return to_host(self._codes[: self._known])

    def places(self, name: str, array: Array, inside: Array) -> Array:
        backend = backend_of(array)
        out = backend.xp.zeros(array.shape, np.uint8)
        for rows in chunks(as_rows(array)):
            values, keep, places = (as_rows(each)[rows].ravel() for each in (array, inside, out))
            with np.errstate(invalid="ignore"):
                whole = values.astype(np.int64)
            if values.dtype.kind == "f" and (broken := keep & (whole != values)).any():
                raise InputError(
                    f"{name} holds {values[broken][0].item():g}; expected whole class codes."
                )
            known = backend.measures.index_classes(whole, keep, self._codes, self._known, places)
            if known > MAX_CLASSES:
                raise InputError(
                    f"{name} brings the number of classes past {MAX_CLASSES}; expected a map "
                    f"of land classes."
                )
            self._known = known
        return out
