"""A layer is anything that gives a window of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cpu.threads import map_threads

Window = slice | tuple[slice, slice]
"""A part of a grid, as its index: whole rows, or rows and columns."""


class Layer(Protocol):
    def read(self, window: Window) -> Array:
        """The window's values, on the layer's device. Safe from threads. Do not change them."""


@dataclass(frozen=True, eq=False)
class ArrayLayer:
    """A grid held in memory."""

    values: Array

    def read(self, window: Window) -> Array:
        return self.values[window]


@dataclass(frozen=True, eq=False)
class Dummy:
    """True where a layer of classes holds one code."""

    classes: Layer
    code: int

    def read(self, window: Window) -> Array:
        return self.classes.read(window) == self.code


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
