"""Whether growth has believable shapes: patches, their edges, and how they meet the old city.

A patch is a group of cells joined by sides or corners. Sizes are in cells and lengths in cell
sides.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.patches import Pieces, join_pieces
from gsvm_gpu.grids.tiles import over_strips, with_halo
from gsvm_gpu.validation._maps import flag_maps, ratio
from gsvm_gpu.wrong_types import naming_wrong_types

_BAND_CELLS = 1 << 21


@dataclass(frozen=True)
class GrowthShapes:
    """The patches of newly urban cells. The three shares are of new cells, and add up to 1."""

    cells: int
    patches: int
    mean_patch_size: float | None
    largest_patch: int
    edge_density: float | None  # the patches' whole outline, per counted cell of the map
    infill: float | None  # in patches with more than half their outline on old urban land
    edge: float | None  # in other patches that touch old urban land, if only at a corner
    leapfrog: float | None  # in patches that do not touch it


@naming_wrong_types
def growth_shapes(
    *, start: ArrayLike, end: ArrayLike, where: ArrayLike | None = None
) -> GrowthShapes:
    """Describe the land that became urban.

    Parameters
    ----------
    start, end : grids of 0 and 1
        1 on urban land. With none at the start, the result describes the whole urban area.
    where : grid, optional
        The cells to count. Masked and NaN cells are left out too. Urban land of the start map is
        a neighbour even outside it.

    Returns
    -------
    GrowthShapes
    """
    (old, now), inside = flag_maps({"start": start, "end": end}, where, grid=True)
    bands = over_strips(partial(_measure_band, old, now, inside), inside, _BAND_CELLS)
    totals = np.array([[0] * 7, *_joined(bands)])
    _, patches, cells, outline, infill, leapfrog, counted = totals.sum(axis=0).tolist()
    return GrowthShapes(
        cells=cells,
        patches=patches,
        mean_patch_size=ratio(cells, patches),
        largest_patch=int(totals[:, 0].max()),
        edge_density=ratio(outline, counted),
        infill=ratio(infill, cells),
        edge=ratio(cells - infill - leapfrog, cells),
        leapfrog=ratio(leapfrog, cells),
    )


type _Band = tuple[list[int], np.ndarray, np.ndarray]
"""The totals of the patches that lie wholly in a band; and the others' sums and rims."""


def _measure_band(start: Array, end: Array, inside: Array, rows: slice) -> _Band:
    backend, (height, width) = backend_of(inside), inside.shape
    wide, own = with_halo(rows, 1, height)
    keep = inside[wide]
    if not (counted := count_cells(keep[own])):
        return [0] * 7, np.empty((0, 4), np.int64), np.full((2, width), -1)
    old = start[wide]
    new = ~old
    new &= end[wide]
    new &= keep
    cells, labels, count = pieces = Pieces.of(new[own])
    sums = backend.measures.patch_sums(cells + own.start * width, labels, count, new, old)
    rims = pieces.rims(rows, inside.shape)
    at_rim, rims[rims >= 0] = np.unique(rims[rims >= 0], return_inverse=True)
    unfinished = to_host(sums[backend.asarray(at_rim)])
    sums[backend.asarray(at_rim)] = 0
    return _totals(sums, counted), unfinished, rims


def _joined(bands: Iterable[_Band]) -> Iterator[list[int]]:
    """The totals of all patches. Only those that reach the latest seam are held."""
    held, above = np.empty((0, 4), np.int64), list[tuple[int, np.ndarray]]()
    for totals, sums, rims in bands:
        yield totals
        later, firsts = join_pieces([*above, (len(sums), rims)])
        sums, patch = np.concatenate([held, sums]), np.arange(len(held) + len(sums))
        np.add.at(sums, firsts, sums[later])
        sums[later], patch[later] = 0, firsts
        goes_on = rims[1] >= 0
        reaching = patch[len(held) + rims[1, goes_on]]
        still_open, rims[1, goes_on] = np.unique(reaching, return_inverse=True)
        held, above = sums[still_open], [(len(still_open), rims)]
        sums[still_open] = 0
        yield _totals(sums, 0)


def _totals(sums: Array, counted: int) -> list[int]:
    """The largest size; then patches, cells, outline, infill, leapfrog and `counted`."""
    if not len(sums):
        return [0] * 6 + [counted]
    size, outline, shared, touching = sums.T
    parts = size > 0, size, outline, size * (2 * shared > outline), size * (touching == 0)
    totals = backend_of(sums).xp.stack([size.max(), *(each.sum() for each in parts)])
    return [*to_host(totals).tolist(), counted]
