"""Whether growth has believable shapes: patches, their edges, and how they meet the old city.

A patch is a group of cells joined by sides or corners. Sizes are in cells and lengths in cell
sides. Memory follows the number of cells in patches, not the grid.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.union_find import root
from gsvm_gpu.validation._maps import flag_maps, ratio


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


def growth_shapes(
    *, start: ArrayLike, end: ArrayLike, where: ArrayLike | None = None
) -> GrowthShapes:
    """Describe the cells in `where` that are urban (1) at the end and not at the start.

    Urban land of the start map counts as a neighbour even outside `where`. With an empty start
    map, the result describes the whole urban area.
    """
    (old, now), inside = flag_maps({"start": start, "end": end}, where, grid=True)
    new = now > old
    new &= inside
    cells = np.flatnonzero(new)
    patch, patches = label_patches(cells, new.shape[1])
    size, outline, shared, touching = _measure(cells, patch, patches, new, old).T
    infill, leapfrog = int(size[2 * shared > outline].sum()), int(size[touching == 0].sum())
    return GrowthShapes(
        cells=cells.size,
        patches=patches,
        mean_patch_size=ratio(cells.size, patches),
        largest_patch=int(size.max(initial=0)),
        edge_density=ratio(outline.sum(), int(np.count_nonzero(inside))),
        infill=ratio(infill, cells.size),
        edge=ratio(cells.size - infill - leapfrog, cells.size),
        leapfrog=ratio(leapfrog, cells.size),
    )


@compiled
def label_patches(cells: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """The patch, from 0, of each of some rising flat indices, and the number of patches."""
    parent = np.arange(cells.size)
    above = 0
    for index, cell in enumerate(cells):
        column = cell % width
        if column and index and cells[index - 1] == cell - 1:
            parent[index] = root(parent, index - 1)
        first, last = cell - width - (column > 0), cell - width + (column < width - 1)
        while cells[above] < first:
            above += 1
        other = above
        while cells[other] <= last:
            mine, theirs = root(parent, index), root(parent, other)
            parent[max(mine, theirs)] = min(mine, theirs)
            other += 1
    patches = 0
    for index in range(cells.size):  # A parent comes before its children, so it has its number.
        if parent[index] == index:
            parent[index] = patches
            patches += 1
        else:
            parent[index] = parent[parent[index]]
    return parent, patches


@compiled
def _measure(
    cells: np.ndarray, patch: np.ndarray, patches: int, new: np.ndarray, old: np.ndarray
) -> np.ndarray:
    """For each patch: cells, outline, outline on old land, and old neighbours by side or corner."""
    height, width = new.shape
    sums = np.zeros((patches, 4), np.int64)
    for index, cell in enumerate(cells):
        row, column = divmod(cell, width)
        outline, shared, touching = 4, 0, 0
        for r in range(max(row - 1, 0), min(row + 2, height)):
            for c in range(max(column - 1, 0), min(column + 2, width)):
                touching += old[r, c]
                if (r == row) != (c == column):
                    outline -= new[r, c]
                    shared += old[r, c]
        for position, amount in enumerate((1, outline, shared, touching)):
            sums[patch[index], position] += amount
    return sums
