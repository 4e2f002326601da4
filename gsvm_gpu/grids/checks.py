"""Checks of the arguments that functions on grids share. A grid stays on its device."""

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.tiles import is_tiled

CellSize = float | tuple[float, float]


def as_cell_size(size: CellSize, name: str = "cell_size") -> tuple[float, float]:
    """(height, width) from one number or two."""
    pair = np.asarray(size, np.float64)
    if pair.shape not in ((), (2,)) or not (np.isfinite(pair) & (pair > 0)).all():
        raise InputError(f"{name} is {size}; expected a positive number, or a pair of them.")
    height, width = np.broadcast_to(pair, 2)
    return float(height), float(width)


def as_grid(values: Array, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """`values` as an array of rows and columns, which must have `shape` if that is given."""
    values = values if is_tiled(values) else backend_of(values).xp.asarray(values)
    if values.ndim != 2 or shape not in (None, values.shape):
        raise InputError(f"{name} has shape {values.shape}; expected {shape or '(rows, columns)'}.")
    return values


def as_mask(values: Array, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A contiguous bool grid, true where `values` is neither 0 nor NaN."""
    values = as_grid(values, name, shape)
    return backend_of(values).asarray(abs(values) > 0 if values.dtype.kind == "f" else values, bool)
