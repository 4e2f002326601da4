"""The cells that a model learns from, and the scaling of their drivers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change
from gsvm_gpu.grids.patches import Patches
from gsvm_gpu.suitability.sampling import draw_spaced_cells


@dataclass(frozen=True, eq=False)
class Samples:
    """Host arrays, with a row for each sample."""

    cells: np.ndarray
    """Flat indices."""
    values: np.ndarray
    """(samples, columns), not scaled."""
    grew: np.ndarray
    coords: np.ndarray
    patch: np.ndarray
    """The number, from 1, of a sample's growth patch, or else a negative number of its own."""

    def __getitem__(self, rows: np.ndarray) -> Samples:
        return Samples(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Columns:
    """A model's inputs, each scaled so that its samples run from 0 to 1."""

    names: tuple[str, ...]
    drivers: tuple[str, ...]
    """The driver that each belongs to: a column's own name, unless it is a dummy."""
    low: np.ndarray
    span: np.ndarray

    @property
    def factor(self) -> np.ndarray:
        # A driver that was constant taught the model nothing, so it stays at 0 wherever it varies.
        return np.divide(1, self.span, out=np.zeros(len(self.span)), where=self.span > 0)

    def scale(self, values: Array) -> Array:
        """(value - low) / span, in float32, on the device of `values`."""
        backend = backend_of(values)
        low, factor = (backend.asarray(each, np.float32) for each in (self.low, self.factor))
        return (values - low) * factor

    def by_driver(self) -> dict[str, list[int]]:
        return {
            driver: [at for at, each in enumerate(self.drivers) if each == driver]
            for driver in self.drivers
        }


def draw_samples(
    change: Change, drivers: DriverStack, grid: Grid, count: int, spacing: float, seed: int
) -> tuple[Samples, float]:
    """Up to `count` cells that grew and as many that did not, and a growth patch's mean area.

    Samples of one kind lie `spacing` metres apart or more. None lies in a gap of a driver.
    """
    random, drawn, gaps = np.random.default_rng(seed), [], drivers.gap_mask
    for grew in (True, False):
        allowed = change.gained if grew else change.developable & ~change.gained
        allowed = allowed if gaps is None else allowed & ~gaps
        drawn.append(
            draw_spaced_cells(allowed, count, random, spacing=spacing, cell_size=grid.cell_size)
        )
    patches, cells = Patches(change.gained), np.concatenate(drawn)
    patch = np.concatenate([1 + patches.at(drawn[0]), -1 - np.arange(len(drawn[1]))])
    samples = Samples(cells, to_host(drivers.at(cells)), patch > 0, grid.coordinates(cells), patch)
    return samples, patches.cells / max(patches.count, 1)
