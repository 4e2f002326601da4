"""The drivers of one date, read together a window at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import as_grid
from gsvm_gpu.grids.layer import ArrayLayer, Layer, Mapped, Window, map_strips, window_shape

_CPU = Backend("cpu")


class DriverStack:
    """Named layers on one grid and one device.

    Parameters
    ----------
    shape : (rows, columns)
    layers : mapping from name to layer or array
        An array is moved to the stack's device. A layer must already answer there.
    filled : mapping from name to sorted flat indices, optional
        The cells where a driver had no data, and was given a value.
    backend : Backend
        The device of every result. By default, the CPU.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        layers: Mapping[str, Layer | Array],
        filled: Mapping[str, Array] | None = None,
        *,
        backend: Backend = _CPU,
    ) -> None:
        self.shape, self.backend = shape, backend
        self.layers = {name: self._as_layer(name, layer) for name, layer in layers.items()}
        self.names = tuple(self.layers)
        self.filled = {
            name: self._on_device(cells) for name, cells in (filled or {}).items() if name in layers
        }

    @cached_property
    def gaps(self) -> Array:
        """Sorted flat indices of the cells where any driver was filled. Do not sample them."""
        xp = self.backend.xp
        distinct = {id(cells): cells for cells in self.filled.values()}
        if len(distinct) <= 1:
            return next(iter(distinct.values()), xp.empty(0, np.int64))
        marked = xp.zeros(self.shape[0] * self.shape[1], bool)
        for cells in distinct.values():
            marked[cells] = True
        return xp.flatnonzero(marked)

    def read(self, window: Window) -> Array:
        """Every driver in a window. Safe to call from threads.

        Parameters
        ----------
        window : slice of rows, or (rows, columns)

        Returns
        -------
        float32 array of shape (drivers, rows, columns)
        """
        shape = len(self.names), *window_shape(window, self.shape)
        values = self.backend.xp.empty(shape, np.float32)
        for place, plane in enumerate(self._evaluate(lambda layer: layer.read(window))):
            values[place] = plane
        return values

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
        cells = self.backend.asarray(flat_cells, np.int64)
        if cells.size:
            first, last = int(cells.min()), int(cells.max())
            if first < 0 or last >= self.shape[0] * self.shape[1]:
                raise InputError(f"Cells {first} to {last} leave a grid of {self.shape}.")
        return self._tabulate(len(cells), lambda layer: self._gather(layer, cells))

    def table(
        self, window: Window, cells: Array, low: Array | None = None, factor: Array | None = None
    ) -> Array:
        """C-contiguous float32 (cells, drivers), for flat indices that count within a window.

        `low` and `factor` hold a number for each driver, and give (value - low) * factor, worked
        out in float32. Safe to call from threads.
        """
        cells = self._on_device(cells)
        return self._tabulate(len(cells), lambda layer: layer.read(window).take(cells), low, factor)

    def with_layers(self, layers: Mapping[str, Layer | Array]) -> DriverStack:
        """A stack with further layers at its end. A layer of a known name replaces it in place."""
        kept = {name: cells for name, cells in self.filled.items() if name not in layers}
        return DriverStack(self.shape, {**self.layers, **layers}, kept, backend=self.backend)

    def select(self, names: Iterable[str]) -> DriverStack:
        """A stack of just these drivers, in this order."""
        names = list(names)
        if missing := [name for name in names if name not in self.layers]:
            raise InputError(
                f"No driver is called {', '.join(map(repr, missing))}; "
                f"the study has {', '.join(self.names)}."
            )
        layers = {name: self.layers[name] for name in names}
        return DriverStack(self.shape, layers, self.filled, backend=self.backend)

    def _on_device(self, array: Array) -> Array:
        """Unlike `Backend.asarray`, this never copies a broadcast array that is already there."""
        return array if backend_of(array) == self.backend else self.backend.asarray(array)

    def _as_layer(self, name: str, given: Layer | Array) -> Layer:
        if hasattr(given, "read"):
            return given
        return ArrayLayer(self._on_device(as_grid(given, f"Driver {name!r}", self.shape)))

    def _evaluate(self, fetch: Callable[[Layer], Array]) -> list[Array]:
        """Each driver's values. A layer that several share, as dummies do, is fetched once."""
        known: dict[int, Array] = {}
        return [_evaluate(layer, fetch, known) for layer in self.layers.values()]

    def _tabulate(
        self,
        count: int,
        fetch: Callable[[Layer], Array],
        low: Array | None = None,
        factor: Array | None = None,
    ) -> Array:
        xp, drivers = self.backend.xp, len(self.names)
        if not count or not drivers:
            return xp.empty((count, drivers), np.float32)
        low = self.backend.asarray(xp.zeros(drivers) if low is None else low, np.float32)
        factor = self.backend.asarray(xp.ones(drivers) if factor is None else factor, np.float32)
        if not low.shape == factor.shape == (drivers,):
            raise InputError(
                f"low is {low.shape} and factor {factor.shape}; expected ({drivers},)."
            )
        return self.backend.filters.scaled_table(self._evaluate(fetch), low, factor)

    def _gather(self, layer: Layer, cells: Array) -> Array:
        """A layer's values at some cells. One with no `at` is read in the strips that hold them."""
        if hasattr(layer, "at"):
            return layer.at(cells)
        xp, width = self.backend.xp, self.shape[1]
        order = xp.argsort(cells)
        ascending = cells[order]

        def gather_strip(rows: slice) -> Array | None:
            ends = xp.asarray([rows.start * width, rows.stop * width])
            first, last = to_host(xp.searchsorted(ascending, ends)).tolist()
            offsets = ascending[first:last] - rows.start * width
            return layer.read(rows).take(offsets) if last > first else None

        parts = map_strips(self.backend, gather_strip, self.shape)
        return xp.concatenate([part for part in parts if part is not None])[xp.argsort(order)]


def _evaluate(layer: Layer, fetch: Callable[[Layer], Array], known: dict[int, Array]) -> Array:
    """Functions of layers are applied after `fetch`, so only to the cells that are wanted."""
    if id(layer) not in known:
        if isinstance(layer, Mapped):
            known[id(layer)] = layer.function(*(_evaluate(of, fetch, known) for of in layer.layers))
        else:
            known[id(layer)] = fetch(layer)
    return known[id(layer)]
