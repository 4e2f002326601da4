"""Grids of any size. One that fits in memory is an array, and is a single tile.

A larger one is `Tiled`. The functions here take both, so a stage is written once. What they are
given to do may run later, more than once, or in another process. So it must return its result and
change nothing, and it must refer only to what it needs: grids and plain data, never a `Region`.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.layer import Window, map_strips, strips, window_slices
from gsvm_gpu.grids.tiling import STRIP_CELLS, Tiling, current_tiling, task_memory

type RowsOf = Callable[[slice], Array]
"""Gives whole rows of a grid, as an array on its device."""


class Tiled(ABC):
    """A grid that is never whole in memory. `grid[rows]` and `grid[rows, columns]` give arrays.

    Operators give further such grids, which are worked out whenever they are read. It cannot be
    changed, so `a &= b` makes a new one. `backend.asarray` and `to_host` say where its rows arrive.
    """

    ndim, __array_ufunc__ = 2, None

    def __init__(
        self, shape: tuple[int, int], dtype: DTypeLike, backend: Backend, tiling: Tiling
    ) -> None:
        self.shape, self.dtype, self.backend, self.tiling = shape, np.dtype(dtype), backend, tiling
        self.size, self.itemsize = math.prod(shape), self.dtype.itemsize

    @abstractmethod
    def _rows(self, rows: slice) -> Array:
        """At least one row, on any device."""

    def read(self, window: Window) -> Array:
        """A window as an array. All of the grid, `slice(None)`, is the grid itself."""
        if window == slice(None):
            return self
        rows, columns = window_slices(window, self.shape)
        if rows.start == rows.stop:
            return self.backend.xp.empty((0, columns.stop - columns.start), self.dtype)
        return self.backend.asarray(self._rows(rows)[:, columns], self.dtype)

    def __getitem__(self, window: Window) -> Array:
        """Slices may have steps above 0, as for a thumbnail."""
        rows, columns = window if isinstance(window, tuple) else (window, slice(None))
        if rows.step is None and columns.step is None:
            return self.read(window)
        wanted = range(self.shape[0])[rows]

        def thin(tile: slice) -> np.ndarray:
            own = wanted[max(0, -((wanted.start - tile.start) // wanted.step)) :]
            own = range(own.start, min(own.stop, tile.stop), own.step)
            lines = self.read(slice(own[0], own[-1] + 1) if own else slice(0, 0))
            return to_host(lines[:: own.step, columns].copy())

        return self.backend.asarray(np.concatenate(list(over_tiles(thin, self))))

    def at(self, flat_cells: Array) -> Array:
        return at_cells(self, flat_cells)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        """As any layer is."""
        return True

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A tiled grid is too large to be one array. Work on it by rows or tiles.")

    def moved_to(self, backend: Backend, dtype: DTypeLike | None = None) -> "Tiled":
        moved = self
        if backend != self.backend:
            moved = copy(self)
            moved.backend = backend
        return moved if dtype is None else moved.astype(dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Tiled":
        return self if dtype == self.dtype else _lazily(_converted, self, np.dtype(dtype))

    def view(self, dtype: DTypeLike) -> "Tiled":
        return _lazily(operator.methodcaller("view", dtype), self)

    def copy(self) -> "Tiled":
        return self

    def any(self) -> bool:
        return any(over_tiles(lambda rows: bool(self[rows].any()), self))

    def all(self) -> bool:
        return all(over_tiles(lambda rows: bool(self[rows].all()), self))

    def min(self) -> Any:
        return np.min(list(over_tiles(lambda rows: to_host(self[rows].min()), self)))

    def max(self) -> Any:
        return np.max(list(over_tiles(lambda rows: to_host(self[rows].max()), self)))

    def __invert__(self) -> "Tiled":
        return _lazily(operator.invert, self)

    def __neg__(self) -> "Tiled":
        return _lazily(operator.neg, self)

    def __abs__(self) -> "Tiled":
        return _lazily(abs, self)


def _converted(values: Array, dtype: np.dtype) -> Array:
    return values.astype(dtype)


def _add_operator(name: str, *, is_reflected: bool) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Tiled, f"__{name}__", lambda grid, other: _lazily(function, grid, other))
    if is_reflected:
        setattr(Tiled, f"__r{name}__", lambda grid, other: _lazily(function, other, grid))


for _name in "and", "or", "xor", "add", "sub", "mul", "truediv":
    _add_operator(_name, is_reflected=True)
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    _add_operator(_name, is_reflected=False)


def rows_by_band(rows: slice, height: int) -> Iterator[tuple[int, slice]]:
    """Each band of `height` rows that `rows` touch: its number, and those rows within it."""
    for band in range(rows.start // height, -(-rows.stop // height)):
        top = band * height
        yield band, slice(max(rows.start - top, 0), min(rows.stop - top, height))


def joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else backend_of(*parts).xp.concatenate(parts)


class _Derived(Tiled):
    """It is worked out in strips of `cells`, or with None as it is asked for."""

    def __init__(self, work: RowsOf, like: Tiled, dtype: DTypeLike, cells: int | None) -> None:
        super().__init__(like.shape, dtype, like.backend, like.tiling)
        self._work = work
        self._height = max(1, (cells or self.size) // self.shape[1])

    def _rows(self, rows: slice) -> Array:
        return joined(
            [
                self._work(slice(top + own.start, top + own.stop))
                for band, own in rows_by_band(rows, self._height)
                for top in [band * self._height]
            ]
        )


class _FromTiles(Tiled):
    """One of several grids that are worked out together, a whole tile at a time."""

    def __init__(
        self, work: Callable[[slice], Sequence[Array]], like: Tiled, dtype: DTypeLike, place: int
    ) -> None:
        super().__init__(like.shape, dtype, like.backend, like.tiling)
        self._work, self._place = work, place

    def _tile(self, tile: int) -> Array:
        held = task_memory()
        known, grids = held.get(self._work, (None, None))
        if known != tile:
            held[self._work] = None, None
            grids = self._work(rows_of_tile(self, tile))
            held[self._work] = tile, grids
        return grids[self._place]

    def _rows(self, rows: slice) -> Array:
        height = self.tiling.rows(self.shape[1])
        return joined([self._tile(tile)[own] for tile, own in rows_by_band(rows, height)])


class _ReadAhead(Tiled):
    def __init__(self, source: Tiled, height: int) -> None:
        super().__init__(source.shape, source.dtype, source.backend, source.tiling)
        self._source, self._height = source, height

    def _rows(self, rows: slice) -> Array:
        held = task_memory()
        top, values = held.get(self._source, (0, ()))
        if not top <= rows.start < rows.stop <= top + len(values):
            top = rows.start
            values = self._source[top : max(top + self._height, rows.stop)]
            held[self._source] = top, values
        return values[rows.start - top : rows.stop - top]


def is_tiled(grid: Any) -> bool:
    return isinstance(grid, Tiled)


def tiles_of(grid: Array) -> list[slice]:
    """The rows of each tile."""
    height, width = grid.shape
    if not is_tiled(grid):
        return [slice(0, height)]
    return list(strips(grid.shape, grid.tiling.rows(width) * width))


def rows_of_tile(grid: Tiled, tile: int) -> slice:
    height = grid.tiling.rows(grid.shape[1])
    return slice(tile * height, min((tile + 1) * height, grid.shape[0]))


def tile_at(grid: Array, row: int) -> int:
    """The number of the tile that has this row."""
    return row // grid.tiling.rows(grid.shape[1]) if is_tiled(grid) else 0


def with_halo(rows: slice, halo: int, height: int) -> tuple[slice, slice]:
    """`rows` and `halo` more on each side, as far as the grid goes; and their place among those."""
    top = max(rows.start - halo, 0)
    return slice(top, min(rows.stop + halo, height)), slice(rows.start - top, rows.stop - top)


def blank(shape: tuple[int, int], backend: Backend, like: Array | None = None) -> Array:
    """A false grid that takes no memory. It is tiled as `like` is, or else as files now are."""
    tiling = current_tiling() if like is None else getattr(like, "tiling", None)
    if tiling:
        return _Blank(shape, bool, backend, tiling)
    return backend.xp.broadcast_to(backend.xp.zeros(1, bool), shape)


class _Blank(Tiled):
    def _rows(self, rows: slice) -> Array:
        return self.backend.xp.zeros((rows.stop - rows.start, self.shape[1]), bool)


def by_rows(work: RowsOf, like: Array, dtype: DTypeLike, cells: int | None = STRIP_CELLS) -> Array:
    """The grid whose rows `work` gives, in strips of `cells`. It has the shape and tiles of `like`.

    If that is tiled, nothing is worked out until it is read or `kept`. With `cells` None, `work` is
    given all the rows that are wanted at once.
    """
    backend = backend_of(like)
    if is_tiled(like):
        return _Derived(work, like, dtype, cells and cells * backend.strip_factor)
    if cells is None:
        return work(slice(0, like.shape[0]))
    grid = backend.xp.empty(like.shape, dtype)
    map_strips(backend, lambda rows: grid.__setitem__(rows, work(rows)), like.shape, cells)
    return grid


def by_tiles(
    work: Callable[[slice], Sequence[Array]], like: Array, *dtypes: DTypeLike
) -> list[Array]:
    """As `by_rows`, for `work` that takes a whole tile, and gives a grid for each of `dtypes`."""
    if not is_tiled(like):
        return list(work(slice(0, like.shape[0])))
    return [_FromTiles(work, like, dtype, place) for place, dtype in enumerate(dtypes)]


def cellwise(function: Callable[..., Array], *values: Any) -> Array:
    """`function` of grids and plain values, which must treat each cell by itself.

    Arrays go to it whole. Tiled grids go a few rows at a time, whenever the result is read.
    """
    return _lazily(function, *values) if any(map(is_tiled, values)) else function(*values)


def _lazily(function: Callable[..., Array], *values: Any) -> Tiled:
    like = next(filter(is_tiled, values))
    samples = (like.backend.xp.ones((1, 1), v.dtype) if _is_grid(v) else v for v in values)
    with np.errstate(all="ignore"):
        dtype = function(*samples).dtype
    return _Derived(partial(_apply, function, values), like, dtype, None)


def _is_grid(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 2


def _apply(function: Callable[..., Array], values: Sequence[Any], rows: slice) -> Array:
    return function(*(each[rows] if _is_grid(each) else each for each in values))


def read_ahead(grid: Array, halo: int, share: float = 1) -> Array:
    """For a grid that is read in strips that overlap. That `share` of a tile is read at once."""
    if not is_tiled(grid):
        return grid
    return _ReadAhead(grid, math.ceil(share * grid.tiling.rows(grid.shape[1])) + 2 * halo)


def over_tiles[Result](work: Callable[[slice], Result], like: Array) -> Iterator[Result]:
    """`work` of each tile's rows, in order. It should give numbers, or small arrays on the host."""
    if not is_tiled(like):
        return iter([work(slice(0, like.shape[0]))])
    return like.tiling.run(work, tiles_of(like), like.backend)


def over_strips[Result](
    work: Callable[[slice], Result], like: Array, cells: int = STRIP_CELLS
) -> Iterator[Result]:
    """As `over_tiles`, for strips that do not depend on the tiles. So neither do sums of floats."""
    return over_bands(work, strips(like.shape, cells * backend_of(like).strip_factor), like)


def over_bands[Result](
    work: Callable[[slice], Result], bands: Iterable[slice], like: Array
) -> Iterator[Result]:
    """As `over_tiles`, for any rising bands. Those that start in one tile are done together."""
    backend = backend_of(like)
    if not is_tiled(like):
        return iter(map_threads(work, bands, backend.streams))
    groups = [list(some) for _, some in groupby(bands, lambda rows: tile_at(like, rows.start))]
    return chain.from_iterable(like.tiling.run(lambda some: list(map(work, some)), groups, backend))


def at_cells(grid: Array, cells: Array) -> Array:
    """A grid's values at some flat indices, on its device. Other rows are not read."""
    backend, width = backend_of(grid), grid.shape[1]
    if not is_tiled(grid):
        return grid.reshape(-1)[backend.asarray(cells)]

    def gather(own: np.ndarray) -> np.ndarray:
        top, bottom = int(own[0] // width), int(own[-1] // width) + 1
        return to_host(at_cells(grid[top:bottom], own - top * width))

    return backend.asarray(over_cells(gather, grid, to_host(cells)), grid.dtype)


def over_cells(
    work: Callable[[np.ndarray], np.ndarray], like: Tiled, cells: np.ndarray
) -> np.ndarray:
    """A row for each of some flat indices. `work` gives those of one tile's cells, which rise."""
    order = np.argsort(cells, kind="stable")
    rising = cells[order].astype(np.int64)
    ends = np.searchsorted(rising, [rows.stop * like.shape[1] for rows in tiles_of(like)])
    groups = [own for own in np.split(rising, ends) if len(own)]
    found = list(like.tiling.run(work, groups, like.backend))
    return np.concatenate(found or [np.empty(0)])[np.argsort(order)]


def whole(grid: Array) -> Array:
    """The grid as one array, whatever that takes."""
    return grid[0 : grid.shape[0]] if is_tiled(grid) else grid
