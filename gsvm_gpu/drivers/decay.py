"""Density-distance: high near large or many patches."""

import itertools

import numpy as np
from scipy import fft

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid
from gsvm_gpu.grids.layer import strips

_REACH = 10  # Radii. Beyond lies 0.05% of the decay's weight.
_TILE = 4096
_CACHED = 1 << 17


def density_distance(values: np.ndarray, radius: float, cell_size: CellSize = 1.0) -> np.ndarray:
    """The sum over all cells of value x exp(-distance / radius), as float32.

    `values` is a bool grid or weights of 0 or more, and `radius` is in the units of `cell_size`.
    Cells over ten radii away along either axis are left out.
    """
    values = as_grid(values, "values")
    steps = np.divide(as_cell_size(cell_size), as_cell_size(radius, "radius"))
    halo = np.minimum(np.ceil(_REACH / steps), np.subtract(values.shape, 1)).astype(int)
    tile = np.minimum(np.maximum(_TILE, 2 * halo), values.shape)
    spans = np.minimum(tile + 2 * halo, values.shape + halo)
    size = [2 * fft.next_fast_len(int(span) // 2 + 1, real=True) for span in spans]
    sums = np.empty(values.shape, np.float32)
    spectrum = _spectrum(steps, halo, size)
    for corner in itertools.product(*map(range, (0, 0), values.shape, tile)):
        (top, left), (bottom, right) = np.maximum(corner - halo, 0), corner + tile + halo
        out = sums[corner[0] : corner[0] + tile[0], corner[1] : corner[1] + tile[1]]
        inset = corner[0] - top, corner[1] - left
        _convolve(values[top:bottom, left:right], spectrum, size, inset, out)
    return sums


def _convolve(
    known: np.ndarray,
    spectrum: np.ndarray,
    size: list[int],
    inset: tuple[int, int],
    out: np.ndarray,
) -> None:
    """By FFT, a few lines at a time so that they stay in the cache. `out` starts at `inset`."""
    waves = np.empty((len(known), len(spectrum)), np.complex64)

    def forward(rows: slice) -> None:
        waves[rows] = fft.rfft(known[rows].astype(np.float32), size[1])

    def filter_columns(columns: slice) -> None:
        lines = fft.fft(waves[:, columns], size[0], axis=0)
        weights = spectrum[columns].T
        lines *= np.concatenate([weights, weights[-2:0:-1]])
        waves[:, columns] = fft.ifft(lines, axis=0, overwrite_x=True)[: len(waves)]

    def back(rows: slice) -> None:
        lines = fft.irfft(waves[inset[0] :][rows], size[1])[:, inset[1] :]
        np.maximum(lines[:, : out.shape[1]], 0, out=out[rows])

    map_threads(forward, strips(known.shape, _CACHED))
    map_threads(filter_columns, strips((len(spectrum), size[0]), _CACHED))
    map_threads(back, strips(out.shape, _CACHED))


def _spectrum(steps: np.ndarray, halo: np.ndarray, size: list[int]) -> np.ndarray:
    """The decay is even, so a cosine transform of one quadrant gives its spectrum, by column."""
    radii = np.hypot.outer(np.arange(halo[0] + 1) * steps[0], np.arange(halo[1] + 1) * steps[1])
    across = fft.dct(np.exp(-radii).astype(np.float32), 1, size[1] // 2 + 1, axis=1)
    return fft.dct(np.ascontiguousarray(across.T), 1, size[0] // 2 + 1)
