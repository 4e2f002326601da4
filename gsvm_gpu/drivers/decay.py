"""Density-distance: high near large or many patches."""

import numpy as np
import scipy

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.banding import cuts, in_bands
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import map_strips
from gsvm_gpu.grids.tiles import with_halo
from gsvm_gpu.wrong_types import naming_wrong_types

DECAY_REACH = 10  # Radii. Beyond lies 0.05% of the decay's weight.
_BLOCK_SIDE = 4096
_CACHED_CELLS = 1 << 17


@naming_wrong_types
def density_distance(values: Array, radius: float, cell_size: CellSize = 1.0) -> Array:
    """The sum over all cells of value x exp(-distance / radius).

    Cells over ten radii away along either axis are left out.

    Parameters
    ----------
    values : NumPy or CuPy grid
        True or false, or finite weights of 0 or more.
    radius : float
        In the units of `cell_size`.
    cell_size : float or (height, width)

    Returns
    -------
    float32 grid, on the device of `values`
    """
    values, backend = as_grid(values, "values"), backend_of(values)
    xp, steps = backend.xp, np.divide(as_cell_size(cell_size), as_cell_size(radius, "radius"))
    halo = np.minimum(np.ceil(DECAY_REACH / steps), np.subtract(values.shape, 1)).astype(int)
    usual = min(_BLOCK_SIDE, _BLOCK_SIDE**2 // values.shape[1] + 1), _BLOCK_SIDE
    block = np.minimum(np.maximum(usual, 2 * halo), values.shape)
    spans = np.minimum(block + 2 * halo, values.shape + halo)
    size = [2 * scipy.fft.next_fast_len(int(span) // 2 + 1, real=True) for span in spans]
    down, across = (xp.arange(int(halo[axis]) + 1) * float(steps[axis]) for axis in (0, 1))
    quadrant = xp.exp(-xp.hypot(down[:, None], across)).astype(np.float32)
    along_rows = _even_spectrum(quadrant, size[1])[:, : size[1] // 2 + 1]
    decay = xp.ascontiguousarray(along_rows.T)
    (height, width), (above, beside) = values.shape, halo.tolist()

    def sum_band(rows: slice) -> list[Array]:
        lines, inner_rows = with_halo(rows, above, height)
        band, sums = values[lines], backend.xp.zeros((rows.stop - rows.start, width), np.float32)
        for columns in cuts(slice(0, width), int(block[1])):
            wide, inner = with_halo(columns, beside, width)
            if band[:, wide].any():
                inset = inner_rows.start, inner.start
                _convolve(band[:, wide], decay, size, inset, sums[:, columns])
        return [sums]

    return in_bands(sum_band, values, int(block[0]), np.float32)[0]


def _convolve(
    values: Array, decay: Array, size: list[int], inset: tuple[int, int], out: Array
) -> None:
    """By FFT, a few lines at a time so that they stay in the cache. `out` starts at `inset`.

    `decay` is one quadrant of the weights, transformed along its rows and then transposed.
    """
    backend = backend_of(values)
    xp, fft = backend.xp, backend.scipy("fft")
    waves = xp.empty((len(values), len(decay)), np.complex64)

    def forward(rows: slice) -> None:
        waves[rows] = fft.rfft(values[rows].astype(np.float32), size[1])

    def filter_columns(columns: slice) -> None:
        lines = fft.fft(waves[:, columns], size[0], axis=0)
        lines *= _even_spectrum(decay[columns], size[0]).T
        waves[:, columns] = fft.ifft(lines, axis=0, overwrite_x=True)[: len(waves)]

    def back(rows: slice) -> None:
        lines = fft.irfft(waves[inset[0] :][rows], size[1])[:, inset[1] :]
        xp.maximum(lines[:, : out.shape[1]], 0, out=out[rows])

    map_strips(backend, forward, values.shape, _CACHED_CELLS)
    map_strips(backend, filter_columns, (len(decay), size[0]), _CACHED_CELLS)
    map_strips(backend, back, out.shape, _CACHED_CELLS)


def _even_spectrum(halves: Array, size: int) -> Array:
    """The spectrum, which is real, of each row joined to its mirror image."""
    return backend_of(halves).scipy("fft").irfft(halves, size, norm="forward")
