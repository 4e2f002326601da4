"""Grids that are made in bands of rows of their own height, and parts of larger grids."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from numpy.typing import DTypeLike

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.layer import Window, window_shape, window_slices
from gsvm_gpu.grids.stored import kept_together
from gsvm_gpu.grids.tiles import blank, by_rows, is_tiled
from gsvm_gpu.grids.tiling import task_memory


def cuts(lines: slice, length: int) -> Iterator[slice]:
    """`lines` in slices of `length`."""
    starts = range(lines.start, lines.stop, length)
    return (slice(start, min(start + length, lines.stop)) for start in starts)


def in_bands(
    work: Callable[[slice], Sequence[Array]],
    like: Array,
    height: int,
    *dtypes: DTypeLike,
    may_be_whole: bool = False,
) -> list[Array]:
    """The grids of `dtypes` that `work` gives `height` rows at a time. Tiled ones wait on disk.

    The bands are the same with any tiles, so `work` may round by them. If it does not, an array
    `may_be_whole`, which saves a copy.
    """
    if is_tiled(like):
        cells = height * like.shape[1]
        grids = [
            by_rows(partial(_shared, work, place), like, dtype, cells)
            for place, dtype in enumerate(dtypes)
        ]
        return kept_together(grids, rows=height)
    if may_be_whole or height >= len(like):
        return list(work(slice(0, len(like))))
    grids = [backend_of(like).xp.empty(like.shape, dtype) for dtype in dtypes]
    for rows in cuts(slice(0, len(like)), height):
        for grid, part in zip(grids, work(rows), strict=True):
            grid[rows] = part
    return grids


def _shared(work: Callable[[slice], Sequence[Array]], place: int, rows: slice) -> Array:
    held = task_memory()
    if held.get(work, [None])[0] != rows:
        held.pop(work, None)
        held[work] = rows, work(rows)
    return held[work][1][place]


def cropped(grid: Array, window: Window) -> Array:
    """A window as a grid of its own."""
    backend, shape = backend_of(grid), window_shape(window, grid.shape)
    if shape == grid.shape:
        return grid
    down, across = window_slices(window, grid.shape)

    def crop(rows: slice) -> Array:
        return backend.asarray(grid[down.start + rows.start : down.start + rows.stop, across])

    return by_rows(crop, blank(shape, backend, grid), grid.dtype, None)


def pasted(part: Array, grid: Array, window: Window) -> Array:
    """A copy of `grid` with `part` in its `window`."""
    down, across = window_slices(window, grid.shape)

    def paste(rows: slice) -> Array:
        values = grid[rows].copy()
        top, bottom = max(rows.start, down.start), min(rows.stop, down.stop)
        if top < bottom:
            own = part[top - down.start : bottom - down.start]
            values[top - rows.start : bottom - rows.start, across] = own
        return values

    return by_rows(paste, grid, grid.dtype, None)
