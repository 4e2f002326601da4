"""How much of something lies near each cell."""

import math

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import strips

_REACH = 4.0  # Standard deviations, as in SciPy.
_HALF_REACH = 4.5
_SIGMAS_PER_STRIDE = 1.75  # Aliasing is then below 1e-6.

Taps = tuple[np.ndarray, np.ndarray]  # For each line of a result: its first source line; weights.


def kernel_density(values: np.ndarray, sigma: float, cell_size: CellSize = 1.0) -> np.ndarray:
    """The Gaussian-weighted mean of `values` around each cell, as float32.

    `sigma` is the standard deviation, in the units of `cell_size` (a number or (height, width)).
    Cells off the grid count as 0, so a bool grid gives a share from 0 to 1. Values must be finite.
    The result is within 2e-4 of the largest value of SciPy's `gaussian_filter(mode="constant")`.
    """
    layer = DensityLayer(values, sigma, cell_size)
    density = np.empty(layer.shape, np.float32)
    map_threads(lambda rows: layer.read(rows, density[rows]), strips(layer.shape, 1 << 18))
    return density


class DensityLayer:
    """`kernel_density` as a layer, computed window by window at a cost that `sigma` hardly moves.

    A wide Gaussian is two narrower ones in turn. After the first the surface is smooth enough to
    keep only every nth line, and the second restores the lines between. So a wide layer holds
    about 7 / sigma bytes a cell. A narrow one (under 3.5 cells) holds only a reference to
    `values`, which must then not change while the layer is in use.
    """

    def __init__(self, values: np.ndarray, sigma: float, cell_size: CellSize = 1.0) -> None:
        values = as_grid(values, "values")
        self.shape = height, width = values.shape
        down, across = np.divide(as_cell_size(sigma, "sigma"), as_cell_size(cell_size))
        if values.dtype == bool:
            values = values.view(np.uint8)
        source = np.ascontiguousarray(values, np.uint8 if values.dtype == np.uint8 else np.float32)
        if min(down, across) < 2 * _SIGMAS_PER_STRIDE:
            weights = _bell(down, _REACH)
            first = np.arange(height) - len(weights) // 2
            self._source, self._taps = source, (first, weights[None])
            self._across = _bell(across, _REACH)
        else:
            thin_rows, self._taps = _two_steps(height, down)
            thin_columns, restore_columns = _two_steps(width, across)
            coarse = _mix(np.ascontiguousarray(_mix(source, thin_rows).T), thin_columns)
            self._source = np.ascontiguousarray(_mix(coarse, restore_columns).T)
            self._across = np.ones(1, np.float32)

    def read(self, rows: slice, out: np.ndarray | None = None) -> np.ndarray:
        top, bottom, _ = rows.indices(self.shape[0])
        if out is None:
            out = np.empty((bottom - top, self.shape[1]), np.float32)
        _mix_lines(0, len(out), top, self._source, *self._taps, self._across, out)
        return out


def _bell(sigma: float, reach: float) -> np.ndarray:
    radius = int(reach * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def _two_steps(length: int, sigma: float) -> tuple[Taps, Taps]:
    """The taps that smooth and thin `length` lines, and those that smooth and restore them."""
    stride, half = int(sigma / _SIGMAS_PER_STRIDE), sigma / math.sqrt(2)
    margin = math.ceil(_HALF_REACH * half / stride)
    kept = stride * np.arange(-margin, (length - 1) // stride + margin + 1)
    weights = _bell(half, _HALF_REACH)
    offsets = stride * np.arange(-margin, margin + 1) - np.arange(min(stride, length))[:, None]
    phases = np.exp(-0.5 * (offsets / half) ** 2)
    phases /= phases.sum(axis=1, keepdims=True)
    thin = kept - len(weights) // 2, weights[None]
    return thin, (np.arange(length) // stride, phases.astype(np.float32))


def _mix(source: np.ndarray, taps: Taps) -> np.ndarray:
    out = np.empty((len(taps[0]), source.shape[1]), np.float32)
    for_spans(_mix_lines, len(out), 0, source, *taps, np.ones(1, np.float32), out)
    return out


@compiled
def _mix_lines(
    start: int,
    stop: int,
    top: int,
    source: np.ndarray,
    first: np.ndarray,
    phases: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum weighted lines of `source` into each line of `out`, then smooth it with `across`."""
    width, radius = source.shape[1], len(across) // 2
    padded = np.zeros(width + 2 * radius, np.float32)
    for index in range(start, stop):
        line = out[index]
        total = padded[radius : radius + width] if radius else line
        total[:] = 0
        begin, weights = first[top + index], phases[(top + index) % len(phases)]
        tap, end = max(0, -begin), min(len(weights), len(source) - begin)
        while tap + 3 <= end:  # Three lines at a time spare most loads and stores of the sum.
            a, b, c = source[begin + tap], source[begin + tap + 1], source[begin + tap + 2]
            wa, wb, wc = weights[tap], weights[tap + 1], weights[tap + 2]
            for x in range(width):
                total[x] += wa * np.float32(a[x]) + wb * np.float32(b[x]) + wc * np.float32(c[x])
            tap += 3
        for rest in range(tap, end):
            a, wa = source[begin + rest], weights[rest]
            for x in range(width):
                total[x] += wa * np.float32(a[x])
        if radius:
            weight = across[radius]
            for x in range(width):
                line[x] = weight * total[x]
            for tap in range(radius):
                left, right, weight = padded[tap:], padded[2 * radius - tap :], across[tap]
                for x in range(width):
                    line[x] += weight * (left[x] + right[x])
