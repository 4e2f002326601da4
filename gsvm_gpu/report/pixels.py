"""The cells of a band of rows, joined into a picture's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, starmap

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.grids.tiles import over_tiles, tiles_of

_BAND_CELLS = 1 << 19

type Pixels = tuple[np.ufunc, np.ndarray]
"""Rows of a picture, after the function that joins them with another band's part of those rows."""


def used_window(valid: Array) -> tuple[slice, slice]:
    """The smallest that holds every true cell, or the first cell if there is none."""

    def used(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        cells = valid[rows]
        return cells.any(axis=1), cells.any(axis=0)

    rows, columns = [], np.zeros(valid.shape[1], bool)
    for down, across in over_tiles(used, valid):
        rows.append(down)
        columns |= across
    places = map(np.flatnonzero, (np.concatenate(rows), columns))
    height, width = (
        slice(int(at[0]), int(at[-1]) + 1) if at.size else slice(0, 1) for at in places
    )
    return height, width


def bands_of(window: tuple[slice, slice], step: int, like: Array) -> Iterator[slice]:
    """Each lies in one tile of `like`. It starts a row of pixels, or lies within one such row."""
    rows, columns = window
    height = max(1, _BAND_CELLS // (columns.stop - columns.start))
    cuts = {*range(rows.start, rows.stop, height - height % step or height), rows.stop}
    cuts |= {tile.start for tile in tiles_of(like)}
    cuts |= {row + (rows.start - row) % step for row in cuts}
    return starmap(slice, pairwise(sorted(row for row in cuts if rows.start <= row <= rows.stop)))


@dataclass(frozen=True)
class Band:
    """One of `bands_of`, at `step` cells to a pixel's side."""

    window: tuple[slice, slice]
    step: int
    offset: int
    """The rows of the picture's window that lie above it."""

    @property
    def is_first(self) -> bool:
        return not self.offset

    def read(self, grid: Array) -> np.ndarray:
        return grid[self.window]

    def count(self, *masks: np.ndarray) -> Pixels:
        """How many of each pixel's cells are true in all the masks."""
        return self.combine(np.add, np.min_scalar_type(self.step**2), *masks)

    def largest(self, *factors: np.ndarray) -> Pixels:
        """The largest product among each pixel's cells. NaN loses to any number."""
        return self.combine(np.fmax, np.result_type(*factors), *factors)

    def combine(self, join: np.ufunc, dtype: np.dtype, *factors: np.ndarray) -> Pixels:
        """Multiply the factors, and `join` the cells of each pixel."""
        values, step = reduce(np.multiply, factors), self.step
        if values.dtype == bool and join is np.add:
            values = values.view(np.uint8)  # Bytes add up without a conversion.
        for _ in range(2):
            joined = values[::step].astype(dtype)
            for offset in range(1, min(step, len(values))):
                part = values[offset::step]
                join(joined[: len(part)], part, out=joined[: len(part)], casting="unsafe")
            values = joined.T
        return join, values

    def first(self, values: np.ndarray) -> Pixels:
        """The first cell of each pixel, of floats or of a mask."""
        return np.fmax, values[-self.offset % self.step :: self.step, :: self.step].copy()

    def sample(self, grid: Array) -> Pixels:
        """`first` of a grid. The rows below a pixel's first are not read."""
        rows, columns = self.window
        last = rows.stop - 1 - (self.offset + rows.stop - 1 - rows.start) % self.step
        return self.first(grid[rows.start : max(rows.start, last + 1), columns])
