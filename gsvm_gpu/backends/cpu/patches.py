"""Labelling and measuring patches from a list of their cells, without a grid of labels."""

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.union_find import root


@compiled
def label_patches(cells: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    # Runs of cells along a row are joined whole. A gap after each row keeps the rows apart.
    labels = np.empty(cells.size, np.int64)
    firsts, lasts = np.empty(cells.size + 1, np.int64), np.empty(cells.size, np.int64)
    runs, previous = 0, -2
    for index, cell in enumerate(cells):
        place = cell + cell // width
        firsts[runs] = place
        runs += place != previous + 1
        labels[index], lasts[runs - 1], previous = runs - 1, place, place
    parents, above = np.arange(runs), 0
    for run in range(runs):
        while lasts[above] < firsts[run] - width - 2:
            above += 1
        other, mine = above, run
        while other < run and firsts[other] <= lasts[run] - width:
            theirs = root(parents, other)
            parents[max(mine, theirs)] = min(mine, theirs)
            other, mine = other + 1, min(mine, theirs)
    patches = 0
    for run in range(runs):  # A parent comes before its children, so it has its number.
        is_first = parents[run] == run
        parents[run] = patches if is_first else parents[parents[run]]
        patches += is_first
    for index in range(cells.size):
        labels[index] = parents[labels[index]]
    return labels, patches


@compiled
def patch_sums(
    cells: np.ndarray, labels: np.ndarray, patches: int, new: np.ndarray, old: np.ndarray
) -> np.ndarray:
    height, width = new.shape
    sums = np.zeros((patches, 4), np.int64)
    for index, cell in enumerate(cells):
        row, column = divmod(np.uint64(cell), np.uint64(width))
        outline, shared, touching = 4, 0, 0
        for down in range(-1, 2):
            for right in range(-1, 2):
                r, c = row + np.uint64(down), column + np.uint64(right)  # -1 wraps off the grid.
                if r < np.uint64(height) and c < np.uint64(width):
                    touching += old[r, c]
                    if (down == 0) != (right == 0):
                        outline -= new[r, c]
                        shared += old[r, c]
        patch = np.uint64(labels[index])
        sums[patch, 0] += 1
        sums[patch, 1] += outline
        sums[patch, 2] += shared
        sums[patch, 3] += touching
    return sums
