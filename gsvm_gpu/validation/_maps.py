"""Checks and conversions that every measure shares."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.errors import InputError

MAX_CLASSES = 255
_CHUNK = 1 << 17


def ratio(top: float | Fraction, bottom: float | Fraction) -> float | None:
    return float(top / bottom) if bottom else None


def chunks(count: int, length: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def aligned(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[np.ndarray], np.ndarray]:
    """The maps as plain arrays of one shape, and the cells of `where` with a value in all."""
    given = dict(maps) if where is None else {**maps, "where": where}
    shapes = {name: np.shape(values) for name, values in given.items()}
    shape = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1 or (grid and len(shape) != 2):
        found = ", ".join(f"{name} has shape {each}" for name, each in shapes.items())
        raise InputError(f"{found}; expected one shape{' of rows and columns' if grid else ''}.")
    inside = np.ones(shape, bool) if where is None else np.ascontiguousarray(where, bool)
    arrays = []
    for name, values in given.items():
        if isinstance(values, np.ma.MaskedArray):
            inside = inside & ~np.ma.getmaskarray(values)
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype} values; expected numbers.")
        if array.dtype.kind == "f" and array.size and np.isnan(array.min()):
            inside = inside & ~np.isnan(array)
        arrays.append(array)
    return [np.ascontiguousarray(array) for array in arrays[: len(maps)]], inside


def as_flags(name: str, values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A map of 0 and 1 as booleans. Any other value is refused, since it may be a class code."""
    if values.dtype == bool:
        return values
    flags = values == 1
    other = inside & ~flags & (values != 0)
    if other.any():
        raise InputError(
            f"{name} holds {values.flat[other.argmax()]}; expected only 0 and 1. "
            f"Pass a comparison, such as `land == code`."
        )
    return flags


def flag_maps(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[np.ndarray], np.ndarray]:
    """`aligned`, for maps of 0 and 1."""
    arrays, inside = aligned(maps, where, grid=grid)
    return [as_flags(name, each, inside) for name, each in zip(maps, arrays, strict=True)], inside


def class_maps(
    maps: Mapping[str, ArrayLike], where: ArrayLike | None, *, grid: bool = False
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """`aligned`, with each map as uint8 positions in a shared list of codes, which comes last."""
    arrays, inside = aligned(maps, where, grid=grid)
    if all(array.dtype == bool for array in arrays):
        return [array.view(np.uint8) for array in arrays], inside, np.arange(2)
    codes, known = np.zeros(MAX_CLASSES, np.int64), 0
    indexed = [np.zeros(inside.shape, np.uint8) for _ in arrays]
    for name, array, out in zip(maps, arrays, indexed, strict=True):
        for part in chunks(array.size):
            values, keep = array.reshape(-1)[part], inside.reshape(-1)[part]
            with np.errstate(invalid="ignore"):
                whole = values.astype(np.int64)
            if values.dtype.kind == "f" and (broken := keep & (whole != values)).any():
                raise InputError(f"{name} holds {values[broken][0]}; expected whole class codes.")
            known = _index(whole, keep, codes, known, out.reshape(-1)[part])
            if known > MAX_CLASSES:
                raise InputError(
                    f"{name} brings the number of classes past {MAX_CLASSES}; expected a map "
                    f"of land classes."
                )
    return indexed, inside, codes[:known]


@compiled
def _index(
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
