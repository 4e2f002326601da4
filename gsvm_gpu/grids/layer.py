"""A layer is anything that gives a window of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.errors import InputError

Window = slice | tuple[slice, slice]
"""A part of a grid, as its index: whole rows, or rows and columns."""


class Layer(Protocol):
    """A grid that is read a window at a time.

    A layer that is made from cells around a window has `halo`: how many cells beyond the window
    it looks. One that can give scattered cells cheaply has `at(flat_cells)`.
    """

    def read(self, window: Window) -> Array:
        """The window's values, on the layer's device. Safe from threads. Do not change them."""


@dataclass(frozen=True, eq=False)
class ArrayLayer:
    """A grid held in memory."""

    values: Array

    def read(self, window: Window) -> Array:
        return self.values[window]

    def at(self, flat_cells: Array) -> Array:
        width = self.values.shape[1]
        return self.values[flat_cells // width, flat_cells % width]


class Mapped:
    """A cell-by-cell `function` of other layers. It gets arrays of any shape, on their device."""

    def __init__(self, function: Callable[..., Array], *layers: Layer) -> None:
        self.function, self.layers = function, layers
        self.halo = max(getattr(layer, "halo", 0) for layer in layers)

    def read(self, window: Window) -> Array:
        return self.function(*(layer.read(window) for layer in self.layers))


class Dummy(Mapped):
    """True where a layer of classes holds one code."""

    def __init__(self, classes: Layer, code: int) -> None:
        super().__init__(partial(equals_code, code=code), classes)


def equals_code(values: Array, code: float) -> Array:
    """`values == code`, also for a code that the type of `values` cannot hold."""
    if values.dtype.kind not in "iu":
        return values == code
    limits = np.iinfo(values.dtype)
    if limits.min <= code <= limits.max and code == int(code):
        return values == int(code)
    return values != values  # CuPy would refuse to compare them with the code.


def window_slices(window: Window, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """A window's rows and columns, each with a start and a stop that lie on the grid."""
    parts = window if isinstance(window, tuple) else (window, slice(None))
    rows, columns = (range(length)[part] for part, length in zip(parts, shape, strict=True))
    if rows.step != 1 or columns.step != 1:
        raise InputError(f"The window {window} skips cells; expected slices without a step.")
    top, left = rows.start, columns.start
    return slice(top, top + len(rows)), slice(left, left + len(columns))


def window_shape(window: Window, shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width of a window of a grid."""
    rows, columns = window_slices(window, shape)
    return rows.stop - rows.start, columns.stop - columns.start


def strips(shape: tuple[int, ...], cells: int = 1 << 20) -> Iterator[slice]:
    """Slices of whole rows that cover a grid, each of at most `cells` cells or one row."""
    height, width = shape
    step = max(1, cells // max(1, width))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def map_strips[Result](
    backend: Backend, work: Callable[[slice], Result], shape: tuple[int, ...], cells: int = 1 << 18
) -> list[Result]:
    """`work` of each strip of a grid. `cells` suits a core's cache; a GPU takes larger strips."""
    return map_threads(work, strips(shape, backend.window_cells(cells)), backend.streams)
