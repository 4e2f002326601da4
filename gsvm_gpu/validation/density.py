"""Analyses of the kernel density of new development, which `drivers` computes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.validation._maps import aligned, chunks, ratio


@dataclass(frozen=True)
class DensityChange:
    """How the pattern of development moved between two periods, whatever its amount."""

    correlation: float | None
    moved_share: float | None  # half the sum of |change|: 0 for one pattern, 1 for no overlap
    change: np.ndarray | None  # later minus earlier, each over its own mean; NaN where not counted


def correlation(
    *, first: ArrayLike, second: ArrayLike, where: ArrayLike | None = None
) -> float | None:
    """Pearson's r between two surfaces, leaving out masked and NaN cells. None if one is flat."""
    surfaces, inside = aligned({"first": first, "second": second}, where)
    if not inside.any():
        return None
    # Measuring from a value of the surface keeps the sums small, and exactly 0 if it is flat.
    origins = [float(each.flat[inside.argmax()]) for each in surfaces]
    sums = np.zeros(5)
    for part in chunks(inside.size):
        pair = (each.reshape(-1)[part].astype(np.float64) for each in surfaces)
        sums += _moments(*pair, inside.reshape(-1)[part], *origins)
    x, y, xx, yy, xy = sums / np.count_nonzero(inside)
    r = ratio(xy - x * y, math.sqrt(max(xx - x * x, 0) * max(yy - y * y, 0)))
    return r and min(max(r, -1.0), 1.0)


def density_change(
    *, earlier: ArrayLike, later: ArrayLike, where: ArrayLike | None = None
) -> DensityChange:
    """Compare two densities. All is None if either period has no development."""
    (before, after), inside = aligned({"earlier": earlier, "later": later}, where)
    cells = int(np.count_nonzero(inside))
    totals = [float(each.sum(where=inside, dtype=np.float64)) for each in (before, after)]
    if not all(totals):
        return DensityChange(None, None, None)
    change, moved = np.full(inside.shape, np.nan, np.float32), 0.0
    for part in chunks(inside.size):
        keep = inside.reshape(-1)[part]
        gap = after.reshape(-1)[part] * (cells / totals[1])
        gap -= before.reshape(-1)[part] * (cells / totals[0])
        np.copyto(change.reshape(-1)[part], gap, where=keep)
        moved += float(np.abs(gap).sum(where=keep, dtype=np.float64))
    r = correlation(first=before, second=after, where=inside)
    return DensityChange(r, moved / (2 * cells), change)


@compiled
def _moments(
    first: np.ndarray, second: np.ndarray, keep: np.ndarray, x0: float, y0: float
) -> tuple[float, ...]:
    sx = sy = sxx = syy = sxy = 0.0
    for cell in range(keep.size):
        if keep[cell]:
            x, y = first[cell] - x0, second[cell] - y0
            sx, sy, sxx, syy, sxy = sx + x, sy + y, sxx + x * x, syy + y * y, sxy + x * y
    return sx, sy, sxx, syy, sxy
