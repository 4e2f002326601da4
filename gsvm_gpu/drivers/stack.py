"""The drivers of one date, read together a window at a time."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce

import numpy as np

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import ArrayLayer, Layer, strips


class DriverStack:
    """Named layers on a grid of `shape`. A layer may be given as a plain array.

    `filled` gives, by name, the sorted flat indices of cells whose value was made up.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        layers: Mapping[str, Layer | np.ndarray],
        filled: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.shape = shape
        self.layers: dict[str, Layer] = {}
        for name, layer in layers.items():
            if isinstance(layer, np.ndarray) and layer.shape != shape:
                raise InputError(f"Driver {name!r} has shape {layer.shape}; expected {shape}.")
            self.layers[name] = ArrayLayer(layer) if isinstance(layer, np.ndarray) else layer
        self.names = tuple(self.layers)
        self.filled = {name: cells for name, cells in (filled or {}).items() if name in layers}

    @cached_property
    def gaps(self) -> np.ndarray:
        """Sorted flat indices of the cells where any driver was filled. Do not sample them."""
        distinct = {id(cells): cells for cells in self.filled.values()}.values()
        return reduce(_union, distinct, np.empty(0, np.int64))

    def read(self, rows: slice) -> np.ndarray:
        """float32 of shape (drivers, rows, width). Safe to call from threads."""
        top, bottom, _ = rows.indices(self.shape[0])
        values = np.empty((len(self.names), bottom - top, self.shape[1]), np.float32)
        for plane, layer in zip(values, self.layers.values(), strict=True):
            plane[...] = layer.read(slice(top, bottom))
        return values

    def at(self, flat_cells: np.ndarray) -> np.ndarray:
        """float32 of shape (cells, drivers), in the order given."""
        cells = np.asarray(flat_cells, np.int64)
        height, width = self.shape
        if cells.size and not 0 <= cells.min() <= cells.max() < height * width:
            raise InputError(f"Cells {cells.min()} to {cells.max()} leave a grid of {self.shape}.")
        order = np.argsort(cells, kind="stable")
        ascending = cells[order]
        values = np.empty((len(cells), len(self.names)), np.float32)

        def gather(rows: slice) -> None:
            first, last = np.searchsorted(ascending, [rows.start * width, rows.stop * width])
            if first == last:
                return
            needed = slice(int(ascending[first] // width), int(ascending[last - 1] // width) + 1)
            offsets = ascending[first:last] - needed.start * width
            block = np.empty((len(self.names), last - first), np.float32)
            for line, layer in zip(block, self.layers.values(), strict=True):
                line[:] = layer.read(needed).take(offsets)
            values[order[first:last]] = block.T

        map_threads(gather, strips(self.shape, 1 << 18))
        return values

    def with_layers(self, layers: Mapping[str, Layer | np.ndarray]) -> "DriverStack":
        """A stack with further layers at its end. A layer of a known name replaces it in place."""
        kept = {name: cells for name, cells in self.filled.items() if name not in layers}
        return DriverStack(self.shape, {**self.layers, **layers}, kept)

    def select(self, names: Iterable[str]) -> "DriverStack":
        """A stack of just these drivers, in this order."""
        names = list(names)
        if missing := [name for name in names if name not in self.layers]:
            raise InputError(
                f"No driver is called {', '.join(map(repr, missing))}; "
                f"the study has {', '.join(self.names)}."
            )
        return DriverStack(self.shape, {name: self.layers[name] for name in names}, self.filled)


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    merged = np.sort(np.concatenate([first, second]), kind="stable")  # Merges two runs in one pass.
    return merged[np.diff(merged, prepend=-1) > 0]
