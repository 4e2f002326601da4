"""Agreement at coarser resolutions, where a near miss earns credit (Costanza 1989)."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.validation._maps import class_maps, ratio
from gsvm_gpu.validation._parts import added, map_parts
from gsvm_gpu.wrong_types import naming_wrong_types

DECAY = 0.1
WINDOWS = tuple(range(1, 11))
LARGEST_WINDOW = 46_340  # Its cells still count in 32 bits.
_BAND_ROWS, _BAND_CELLS, _MAX_BAND_CELLS = 256, 1 << 18, 1 << 22


@dataclass(frozen=True)
class WindowFits:
    """The fit F_w for each window side w, in cells, in rising order."""

    windows: tuple[int, ...]
    fits: tuple[float | None, ...]
    sliding: bool

    def ft(self, decay: float = DECAY, *, largest: int = LARGEST_WINDOW) -> float | None:
        """The mean of F_w with weights exp(-decay (w - 1)), over windows up to `largest`."""
        weighted = [
            (math.exp(-decay * (side - self.windows[0])), fit)
            for side, fit in zip(self.windows, self.fits, strict=True)
            if side <= largest and fit is not None
        ]
        return ratio(sum(w * fit for w, fit in weighted), sum(w for w, _ in weighted))


@naming_wrong_types
def window_fits(
    *,
    observed: ArrayLike,
    simulated: ArrayLike,
    where: ArrayLike | None = None,
    windows: Iterable[int] = WINDOWS,
    sliding: bool = True,
) -> WindowFits:
    """F_w: the sum over windows and classes of the lesser count, over the valid cells in them.

    Parameters
    ----------
    observed, simulated : grids of classes
    where : grid, optional
        The valid cells. Masked and NaN cells are left out too.
    windows : iterable of int
        The windows' sides, in cells. A window that is larger than the grid is cut to it.
    sliding : bool
        Sliding windows take every position that lies wholly on the grid. Otherwise they tile it
        from its first cell, with smaller ones at the far edges.

    Returns
    -------
    WindowFits
    """
    return window_fits_of_each(
        observed=observed,
        simulated={"simulated": simulated},
        where=where,
        windows=windows,
        sliding=sliding,
    )["simulated"]


def window_fits_of_each(
    *,
    observed: ArrayLike,
    simulated: Mapping[str, ArrayLike],
    where: ArrayLike | None = None,
    windows: Iterable[int] = WINDOWS,
    sliding: bool = True,
) -> dict[str, WindowFits]:
    """`window_fits` of several maps, on the cells that are valid in all of them."""
    given = sorted(set(windows))
    if not given or any(side % 1 or not 1 <= side <= LARGEST_WINDOW for side in given):
        raise InputError(f"windows is {given}; expected whole numbers from 1 to {LARGEST_WINDOW}.")
    sides = tuple(map(int, given))
    named = {f"simulated[{name!r}]": each for name, each in simulated.items()}
    (truth, *maps), inside, codes = class_maps({"observed": observed} | named, where, grid=True)
    backend, height, halo = backend_of(inside), len(inside), sides[-1] - 1
    cells = max(_BAND_ROWS * inside.shape[1], backend.window_cells(_BAND_CELLS))
    cells = max(min(cells, _MAX_BAND_CELLS), 2 * halo * inside.shape[1])
    # With two classes, a surplus of one is the same shortage of the other.
    classes, repeats = ([1], 2) if len(codes) == 2 else (list(range(len(codes))), 1)

    def sum_band(band: slice) -> list[Array]:
        rows = slice(band.start, band.stop + halo)
        keep, span = inside[rows], (band.start, band.stop, height, sides, sliding)
        sums = backend.xp.zeros((1 + len(maps), len(sides)), np.int64)
        if not keep.any():
            return [sums]
        sums[0] = backend.measures.window_sums(keep.view(np.int8), *span)
        for code in classes:
            wanted = ((truth[rows] == code) & keep).view(np.int8)
            for total, each in zip(sums[1:], maps, strict=True):
                gap = ((each[rows] == code) & keep).view(np.int8) - wanted
                total += repeats * backend.measures.window_sums(gap, *span)
        return [sums]

    bands = list(strips(inside.shape, cells)) or [slice(0, 0)]
    valid, *gaps = to_host(added(map_parts(sum_band, bands, inside))[0]).tolist()
    fits = [tuple(ratio(2 * n - d, 2 * n) for n, d in zip(valid, gap, strict=True)) for gap in gaps]
    return {name: WindowFits(sides, f, sliding) for name, f in zip(simulated, fits, strict=True)}


@naming_wrong_types
def null_resolution(*, simulated: WindowFits, no_change: WindowFits) -> int | None:
    """The smallest listed window at which the simulation fits strictly better than the start map.

    None if it does at none of them.

    Parameters
    ----------
    simulated, no_change : WindowFits
        From `window_fits`, for the simulated map and for the start map.

    Returns
    -------
    int or None
        The window's side, in cells.
    """
    if (simulated.windows, simulated.sliding) != (no_change.windows, no_change.sliding):
        raise InputError(
            f"simulated has windows {simulated.windows} (sliding={simulated.sliding}), no_change "
            f"has {no_change.windows} (sliding={no_change.sliding}); expected the same."
        )
    for side, fit, null in zip(simulated.windows, simulated.fits, no_change.fits, strict=True):
        if fit is not None and null is not None and fit > null:
            return side
    return None
