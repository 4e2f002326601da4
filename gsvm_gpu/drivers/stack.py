"""The drivers of one date, read together a window at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import as_grid
from gsvm_gpu.grids.layer import ArrayLayer, Layer, Mapped, Window, window_shape
from gsvm_gpu.grids.tiles import is_tiled, over_cells

_CPU = Backend("cpu")
# Scattered cells are read in windows of at most so many cells, which end before any longer gap.
_WINDOW_CELLS, _GAP_CELLS = 1 << 21, 1 << 18


class DriverStack:
    """Named layers on one grid and one device.

    Parameters
    ----------
    shape : (rows, columns)
    layers : mapping from name to layer or array
        An array is moved to the stack's device. A layer must already answer there.
    filled : mapping from name to a bool grid, or to sorted flat indices, optional
        The cells where a driver had no data, and was given a value.
    backend : Backend
        The device of every result. By default, the CPU.
    like : grid, optional
        A grid with the layers' tiles, if they have any. By default, one is sought among them.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        layers: Mapping[str, Layer | Array],
        filled: Mapping[str, Array] | None = None,
        *,
        backend: Backend = _CPU,
        like: Array | None = None,
    ) -> None:
        self.shape, self.backend = shape, backend
        self.layers = {name: self._as_layer(name, layer) for name, layer in layers.items()}
        self.names = tuple(self.layers)
        self.filled = {
            name: self._on_device(cells) for name, cells in (filled or {}).items() if name in layers
        }
        self.like = _first_tiled([like, *self.layers.values()])

    @cached_property
    def gap_mask(self) -> Array | None:
        """A grid that is true where any driver was filled, or None. Do not sample those cells."""
        distinct = {id(cells): cells for cells in self.filled.values()}.values()
        grids = [cells for cells in distinct if cells.ndim == 2]
        if listed := [cells for cells in distinct if cells.ndim == 1]:
            grids.append(self.backend.xp.zeros(self.shape, bool))
            for cells in listed:
                grids[-1].reshape(-1)[cells] = True
        return reduce(operator.or_, grids) if grids else None

    @cached_property
    def gaps(self) -> Array:
        """`gap_mask` as sorted flat indices. Only for a region that is held in memory."""
        xp = self.backend.xp
        return xp.empty(0, np.int64) if self.gap_mask is None else xp.flatnonzero(self.gap_mask)

    def read(self, window: Window) -> Array:
        """Every driver in a window. Safe to call from threads.

        Parameters
        ----------
        window : slice of rows, or (rows, columns)

        Returns
        -------
        float32 array of shape (drivers, rows, columns)
        """
        return self._planes(window_shape(window, self.shape), lambda layer: layer.read(window))

    def at(self, flat_cells: Array) -> Array:
        """Every driver at scattered cells.

        Parameters
        ----------
        flat_cells : integers, on the host or the device
            Each is row x width + column.

        Returns
        -------
        float32 array of shape (cells, drivers), in the order given
        """
        xp, cells = self.backend.xp, self.backend.asarray(flat_cells, np.int64)
        if not cells.size:
            return xp.empty((0, len(self.names)), np.float32)
        first, last = int(cells.min()), int(cells.max())
        if first < 0 or last >= self.shape[0] * self.shape[1]:
            raise InputError(
                f"The cell indices run from {first} to {last}; expected 0 to "
                f"{self.shape[0] * self.shape[1] - 1}, for a grid of {self.shape}."
            )
        if self.like is None:
            order, table = xp.argsort(cells), xp.empty((len(cells), len(self.names)), np.float32)
            table[order] = self._at_rising(cells[order])
            return table
        found = over_cells(lambda own: to_host(self._at_rising(own)), self.like, to_host(cells))
        return self.backend.asarray(found)

    def table(
        self, window: Window, cells: Array, low: Array | None = None, factor: Array | None = None
    ) -> Array:
        """Every driver at some cells of a window, scaled for a model. Safe to call from threads.

        Parameters
        ----------
        window : slice of rows, or (rows, columns)
        cells : integers
            Flat indices, counted within the window.
        low, factor : a number for each driver, optional
            The table holds (value - low) * factor, worked out in float32.

        Returns
        -------
        C-contiguous float32 array of shape (cells, drivers)
        """
        cells = self.backend.asarray(cells, np.int64)
        planes = self._planes(cells.shape, lambda layer: take(layer, window, cells))
        low, factor = self._per_driver(low, "low", 0), self._per_driver(factor, "factor", 1)
        return self.backend.filters.scaled_table(planes, low, factor)

    def with_layers(self, layers: Mapping[str, Layer | Array]) -> DriverStack:
        """A stack with further layers at its end. A layer of a known name replaces it in place."""
        kept = {name: cells for name, cells in self.filled.items() if name not in layers}
        layers = {**self.layers, **layers}
        return DriverStack(self.shape, layers, kept, backend=self.backend, like=self.like)

    def select(self, names: Iterable[str]) -> DriverStack:
        """A stack of just these drivers, in this order."""
        names = list(names)
        if missing := [name for name in names if name not in self.layers]:
            raise InputError(
                f"No driver is called {', '.join(map(repr, missing))}; "
                f"the study has {', '.join(self.names)}."
            )
        layers = {name: self.layers[name] for name in names}
        return DriverStack(self.shape, layers, self.filled, backend=self.backend, like=self.like)

    def _on_device(self, array: Array) -> Array:
        """Unlike `Backend.asarray`, this never copies a broadcast array that is already there."""
        return array if backend_of(array) == self.backend else self.backend.asarray(array)

    def _as_layer(self, name: str, given: Layer | Array) -> Layer:
        if hasattr(given, "read"):
            return given
        return ArrayLayer(self._on_device(as_grid(given, f"Driver {name!r}", self.shape)))

    def _planes(self, shape: tuple[int, ...], fetch: Callable[[Layer], Array]) -> Array:
        """float32 (drivers, *shape). A layer that several share, as dummies do, is fetched once."""
        planes = self.backend.xp.empty((len(self.names), *shape), np.float32)
        known: dict[int, Array] = {}
        if planes.size:
            for place, layer in enumerate(self.layers.values()):
                planes[place] = _evaluate(layer, fetch, known)
        return planes

    def _per_driver(self, numbers: Array | None, name: str, default: float) -> Array:
        if numbers is None:
            return self.backend.xp.full(len(self.names), default, np.float32)
        numbers = self.backend.asarray(numbers, np.float32)
        if numbers.shape != (len(self.names),):
            raise InputError(f"{name} has shape {numbers.shape}; expected ({len(self.names)},).")
        return numbers

    def _at_rising(self, cells: Array) -> Array:
        """`at`, for sorted cells. Long runs of rows that hold none are not read."""
        xp, cells, width = self.backend.xp, self.backend.asarray(cells), self.shape[1]
        lines = cells // width
        window, gap = (self.backend.window_cells(n) // width for n in (_WINDOW_CELLS, _GAP_CELLS))
        windows = lines // max(window, 1)
        is_last = (lines[1:] - lines[:-1] > gap + 1) | (windows[1:] > windows[:-1])

        def gather(span: tuple[int, int]) -> Array:
            own = cells[slice(*span)]
            rows = slice(int(lines[span[0]]), int(lines[span[1] - 1]) + 1)
            within = own - rows.start * width

            def fetch(layer: Layer) -> Array:
                if self.like is None and hasattr(layer, "at"):
                    return layer.at(own)
                return take(layer, rows, within)

            return self._planes(own.shape, fetch).T

        spans = pairwise([0, *to_host(1 + xp.flatnonzero(is_last)).tolist(), len(cells)])
        return xp.concatenate(map_threads(gather, spans, self.backend.streams))


def take(layer: Layer, window: Window, cells: Array) -> Array:
    """A layer's values at flat indices within a window. Its own `take` may skip the other cells."""
    if hasattr(layer, "take"):
        return layer.take(window, cells)
    return layer.read(window).take(cells)


def _first_tiled(layers: Iterable[Layer | None]) -> Array | None:
    """A tiled grid that one of these layers is, holds as `values` or `like`, or is made from."""
    for layer in filter(lambda each: hasattr(each, "read"), layers):
        inner = [getattr(layer, name, None) for name in ("values", "like")]
        found = layer if is_tiled(layer) else _first_tiled([*inner, *getattr(layer, "layers", ())])
        if found is not None:
            return found
    return None


def _evaluate(layer: Layer, fetch: Callable[[Layer], Array], known: dict[int, Array]) -> Array:
    """Functions of layers are applied after `fetch`, so only to the cells that are wanted."""
    if isinstance(layer, Mapped):
        return layer.function(*(_evaluate(source, fetch, known) for source in layer.layers))
    if id(layer) not in known:
        known[id(layer)] = fetch(layer)
    return known[id(layer)]
