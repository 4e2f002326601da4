"""How much of something lies near each cell."""

import math

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.backends.protocol.filters import Blur, Taps
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import Layer, Window, window_shape, window_slices
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import blank, by_rows, is_tiled, read_ahead
from gsvm_gpu.wrong_types import naming_wrong_types

# Where a Gaussian is cut off, in standard deviations. The first is SciPy's choice.
GAUSSIAN_REACH = 4.0
_TWO_STEP_REACH = 4.5
_SIGMAS_PER_STRIDE = 1.75  # Aliasing is then below 1e-6.
_MAX_SIGMA = 1_000_000
_LEAST_THINNED_ROWS = 32  # Fewer would not fill the CPU's vectors.


@naming_wrong_types
def kernel_density(values: Array, sigma: float, cell_size: CellSize = 1.0) -> Array:
    """The Gaussian-weighted mean of the values around each cell.

    It differs from SciPy's `gaussian_filter(mode="constant")` by under 2e-4 of the largest value.

    Parameters
    ----------
    values : NumPy or CuPy grid
        Must be finite. Cells off the grid count as 0, so a bool grid gives a share from 0 to 1.
    sigma : float
        The standard deviation, in the units of `cell_size`.
    cell_size : float or (height, width)

    Returns
    -------
    float32 grid, on the device of `values`
    """
    layer = DensityLayer(values, sigma, cell_size)
    return by_rows(layer.read, layer.like, np.float32)


class DensityLayer:
    """`kernel_density` as a layer, computed a window at a time. `sigma` hardly affects its speed.

    A wide Gaussian is two narrower ones in turn. After the first the surface is smooth enough to
    keep only every nth line, and the second restores the lines between. So a wide layer holds
    about 7 / sigma bytes a cell. A narrow one (under 3.5 cells) holds only a reference to
    `values`, which must then not change while the layer is in use.
    """

    def __init__(self, values: Array, sigma: float, cell_size: CellSize = 1.0) -> None:
        values = as_grid(values, "values")
        self.backend = backend = backend_of(values)
        self.shape = height, width = values.shape
        self.like = blank(self.shape, backend, values)
        down, across = np.divide(as_cell_size(sigma, "sigma"), as_cell_size(cell_size))
        if max(down, across) > _MAX_SIGMA:
            raise InputError(
                f"The density's radius (sigma) is {max(down, across):g} cells; expected at most "
                f"{_MAX_SIGMA:,}. Check its units."
            )
        if values.dtype == bool:
            values = values.view(np.uint8)
        source = backend.asarray(values, np.uint8 if values.dtype == np.uint8 else np.float32)
        if min(down, across) < 2 * _SIGMAS_PER_STRIDE:
            weights, along_rows = _gaussian(down, GAUSSIAN_REACH), _gaussian(across, GAUSSIAN_REACH)
            rows = Taps(height, -(len(weights) // 2), 1, backend.asarray(weights[None]))
            self.halo, stride = max(len(weights), len(along_rows)) // 2, 1
        else:
            thin_rows, rows = _two_steps(backend, height, down)
            thin_columns, columns = _two_steps(backend, width, across)
            source = _resampled(source, thin_rows, thin_columns, columns)
            along_rows, stride = np.ones(1, np.float32), thin_rows.step
            self.halo = max(thin.step - 1 - thin.first for thin in (thin_rows, thin_columns))
        source = read_ahead(source, rows.weights.shape[1] // 2, 1 / stride)
        self._blur = Blur(source, rows, backend.asarray(along_rows))

    def read(self, window: Window, out: Array | None = None) -> Array:
        """The window's densities. They are written to `out`, C-contiguous float32, if given."""
        if out is None:
            out = self.backend.xp.empty(window_shape(window, self.shape), np.float32)
        if out.size:
            self.backend.filters.blur(*self._within(window), out)
        return out

    def take(self, window: Window, cells: Array) -> Array:
        """The densities at some flat indices within a window."""
        return self.backend.filters.blur_at(*self._within(window), cells)

    def _within(self, window: Window) -> tuple[Blur, slice, slice]:
        (source, down, across), (rows, columns) = self._blur, window_slices(window, self.shape)
        return Blur(*_under(source, down, rows), across), rows, columns


def _under(source: Array, taps: Taps, lines: slice) -> tuple[Array, Taps]:
    """The rows of `source` that these `lines` are mixed from, and `taps` counted from the first."""
    phases, length = taps.weights.shape
    top, last = (
        taps.first + taps.step * (line // phases) for line in (lines.start, lines.stop - 1)
    )
    top = min(max(top, 0), len(source) - 1)
    return source[top : max(last + length, top + 1)], taps._replace(first=taps.first - top)


def _resampled(source: Array, down: Taps, across: Taps, back: Taps) -> Array:
    backend, width = backend_of(source), source.shape[1]

    def resample(rows: slice) -> Array:
        part, taps = _under(source, down, rows)
        own = Taps(rows.stop - rows.start, taps.first + taps.step * rows.start, *taps[2:])
        if not part.any():
            return backend.xp.zeros((own.lines, width), np.float32)
        return backend.filters.resample(part, own, across, back)

    thinned = by_rows(resample, blank((down.lines, width), backend, source), np.float32, None)
    if not is_tiled(source):
        return thinned
    return kept(thinned, rows=max(source.tiling.rows(width) // down.step, _LEAST_THINNED_ROWS))


class NearbyShare:
    """The `kernel_density` of a bool layer, for a narrow Gaussian. It holds no grid."""

    def __init__(
        self, marked: Layer, shape: tuple[int, int], sigma: float, cell_size: CellSize = 1.0
    ) -> None:
        self._marked, self._shape, self._gaussian = marked, shape, (sigma, cell_size)
        self.halo = math.ceil(GAUSSIAN_REACH * sigma / min(as_cell_size(cell_size)))

    def read(self, window: Window) -> Array:
        layer, inner = self._around(window)
        return layer.read(inner)

    def take(self, window: Window, cells: Array) -> Array:
        layer, inner = self._around(window)
        return layer.take(inner, cells)

    def _around(self, window: Window) -> tuple[DensityLayer, Window]:
        rows, columns = window_slices(window, self._shape)
        top = max(rows.start - self.halo, 0)
        marked = self._marked.read(slice(top, min(rows.stop + self.halo, self._shape[0])))
        inner = slice(rows.start - top, rows.stop - top), columns
        return DensityLayer(marked, *self._gaussian), inner


def _gaussian(sigma: float, reach: float) -> np.ndarray:
    radius = int(reach * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def _two_steps(backend: Backend, length: int, sigma: float) -> tuple[Taps, Taps]:
    """The taps that smooth and thin `length` lines, and those that smooth and restore them."""
    stride, step_sigma = int(sigma / _SIGMAS_PER_STRIDE), sigma / math.sqrt(2)
    margin = math.ceil(_TWO_STEP_REACH * step_sigma / stride)
    weights = _gaussian(step_sigma, _TWO_STEP_REACH)
    kept, first = (length - 1) // stride + 2 * margin + 1, -stride * margin - len(weights) // 2
    offsets = stride * np.arange(-margin, margin + 1) - np.arange(min(stride, length))[:, None]
    phases = np.exp(-0.5 * (offsets / step_sigma) ** 2)
    phases /= phases.sum(axis=1, keepdims=True)
    return (
        Taps(kept, first, stride, backend.asarray(weights[None])),
        Taps(length, 0, 1, backend.asarray(phases.astype(np.float32))),
    )
