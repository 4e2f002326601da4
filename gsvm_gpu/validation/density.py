"""Analyses of the kernel density of new development, which `drivers` computes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.validation._maps import aligned, as_floats, ratio
from gsvm_gpu.validation._parts import map_chunks
from gsvm_gpu.wrong_types import naming_wrong_types


@dataclass(frozen=True)
class DensityChange:
    """How the pattern of development moved between two periods, whatever its amount."""

    correlation: float | None
    moved_share: float | None  # half the sum of |change|: 0 for one pattern, 1 for no overlap
    change: Array | None  # later minus earlier, each over its own mean; NaN where not counted


@naming_wrong_types
def correlation(
    *, first: ArrayLike, second: ArrayLike, where: ArrayLike | None = None
) -> float | None:
    """Pearson's r between two surfaces. None if one is flat, or infinite somewhere.

    Parameters
    ----------
    first, second : arrays
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    float or None
    """
    surfaces, inside = aligned({"first": first, "second": second}, where)
    return correlation_from_moments(map_chunks(moments, *surfaces, inside))


def moments(first: Array, second: Array, keep: Array) -> np.ndarray:
    """Of one part of a map, given flat: its cells, an origin, and sums of x, y, xx, yy and xy."""
    if not (cells := count_cells(keep)):
        return np.zeros(8)
    # Measuring from a value of the surface keeps the sums small, and exactly 0 if it is flat.
    at = int(keep.argmax())
    origin = float(first[at]), float(second[at])
    sums = backend_of(keep).measures.moments(as_floats(first), as_floats(second), keep, *origin)
    return np.r_[cells, origin, to_host(sums)]


def correlation_from_moments(parts: Sequence[np.ndarray]) -> float | None:
    table = np.array([part for part in parts if part[0]])
    if not table.size or not np.isfinite(table).all():
        return None
    cells, x0, y0, x, y, xx, yy, xy = table.T
    dx, dy = x0 - x0[0], y0 - y0[0]  # All are now measured from the first part's origin.
    sx, sy = x + cells * dx, y + cells * dy
    sums = sx, sy, xx + dx * (x + sx), yy + dy * (y + sy), xy + dx * sy + dy * x
    x, y, xx, yy, xy = (each.sum() / cells.sum() for each in sums)
    r = ratio(xy - x * y, math.sqrt(max(xx - x * x, 0) * max(yy - y * y, 0)))
    return r and min(max(r, -1.0), 1.0)


@naming_wrong_types
def density_change(
    *, earlier: ArrayLike, later: ArrayLike, where: ArrayLike | None = None
) -> DensityChange:
    """Compare two densities. All is None if either period has no development.

    Parameters
    ----------
    earlier, later : arrays
        The density of new urban land in two periods.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.

    Returns
    -------
    DensityChange
    """
    (before, after), inside = aligned({"earlier": earlier, "later": later}, where)
    xp, cells = backend_of(inside).xp, count_cells(inside)

    def total(values: Array, keep: Array) -> float:
        return float(xp.where(keep, values, 0).sum(dtype=np.float64))

    totals = [sum(map_chunks(total, each, inside)) for each in (before, after)]
    if not all(totals):
        return DensityChange(None, None, None)

    def subtract(one: Array, two: Array, keep: Array, out: Array) -> float:
        gap = two * (cells / totals[1]) - one * (cells / totals[0])
        out[...] = xp.where(keep, gap, np.nan)
        return total(abs(gap), keep)

    change = xp.empty(inside.shape, np.float32)
    moved = sum(map_chunks(subtract, before, after, inside, change))
    r = correlation(first=before, second=after, where=inside)
    return DensityChange(r, moved / (2 * cells), change)
