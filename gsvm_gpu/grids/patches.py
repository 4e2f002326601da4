"""Patches: groups of cells joined by sides or corners, numbered from 0 by their first cell.

Each tile labels its own pieces of them, and the pieces that meet at a seam are then joined.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.tiles import by_tiles, is_tiled, over_cells, over_tiles, rows_of_tile, tile_at


def label_patches(cells: Array, width: int) -> tuple[Array, int]:
    """The patch, from 0, of each of some rising flat indices, and the number of patches."""
    backend = backend_of(cells)
    return backend.measures.label_patches(backend.asarray(cells, "int64"), width)


class Pieces(NamedTuple):
    """The patches of one tile, as if it were alone."""

    cells: Array
    """Flat indices, counted from the tile's first row."""
    labels: Array
    total: int

    @classmethod
    def of(cls, mask: Array) -> "Pieces":
        cells = backend_of(mask).xp.flatnonzero(mask)
        return cls(cells, *label_patches(cells, mask.shape[1]))

    def rims(self, rows: slice, shape: tuple[int, int]) -> np.ndarray:
        """The piece, or -1, at each cell of the tile's first and last row, if that is at a seam."""
        (height, width), rims = shape, np.full((2, shape[1]), -1, np.int32)
        at_seam = rows.start > 0, rows.stop < height
        for rim, row, is_seam in zip(rims, (0, rows.stop - rows.start - 1), at_seam, strict=True):
            if is_seam:
                own = (self.cells >= row * width) & (self.cells < (row + 1) * width)
                rim[to_host(self.cells[own]) - row * width] = to_host(self.labels[own])
        return rims


def join_pieces(tiles: Iterable[tuple[int, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The pieces that continue an earlier one, rising, and the first piece of each one's patch.

    Each of `tiles` is its number of pieces and its rims. Pieces are numbered on through them all.
    """
    links, above, passed = [np.empty((2, 0), np.int64)], None, 0
    for count, rims in tiles:
        top, bottom = np.where(rims < 0, -1, rims + np.int64(passed))
        if above is not None and count:
            pairs = np.stack([np.r_[above, above[1:], above[:-1]], np.r_[top, top[:-1], top[1:]]])
            pairs = pairs[:, (pairs >= 0).all(axis=0)]
            links.append(pairs[:, np.unique(pairs[0] * count + pairs[1], return_index=True)[1]])
        above, passed = bottom, passed + count
    pieces, ends = np.unique(np.hstack(links), return_inverse=True)
    if not len(pieces):
        return pieces, pieces
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1], bool), ends), (len(pieces),) * 2)
    patch = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    firsts = pieces[np.unique(patch, return_index=True)[1]][patch]
    return pieces[pieces != firsts], firsts[pieces != firsts]


class Patches:
    """The patches of a bool grid. There are `count` of them, which cover `cells` cells."""

    def __init__(self, mask: Array) -> None:
        self._mask = mask
        if not is_tiled(mask):
            self._whole = Pieces.of(mask)
            self.cells, self.count = len(self._whole.cells), self._whole.total
            return
        self.cells, starts = 0, [0]

        def noted(cells: int, count: int, rims: np.ndarray) -> tuple[int, np.ndarray]:
            self.cells += cells
            starts.append(starts[-1] + count)
            return count, rims

        later, firsts = join_pieces(
            noted(*each) for each in over_tiles(partial(_survey, mask), mask)
        )
        self.count, numbers = starts[-1] - len(later), firsts - np.searchsorted(later, firsts)
        self._seams = Shelf.of((Patches, mask), mask.tiling.scratch)
        ends = np.searchsorted(later, starts)
        for tile, start in enumerate(starts[:-1]):
            own = slice(ends[tile], ends[tile + 1])
            self._seams.put(tile, [later[own] - start, numbers[own], np.r_[start - own.start]])

    def _within(self, rows: slice) -> tuple[Pieces, np.ndarray]:
        """A tile's pieces, and the patch of each."""
        if not is_tiled(self._mask):
            return self._whole, np.arange(self.count)
        pieces = Pieces.of(self._mask[rows])
        later, theirs, first = self._seams.get(tile_at(self._mask, rows.start), 3)
        is_first = np.ones(pieces.total, bool)
        is_first[later] = False
        numbers = first + is_first.cumsum() - 1
        numbers[later] = theirs
        return pieces, numbers

    def at(self, cells: Array) -> np.ndarray:
        """The patch at each of some flat indices, on the host. The mask must be true there."""
        mask, width = self._mask, self._mask.shape[1]

        def find(own: Array, rows: slice) -> np.ndarray:
            pieces, numbers = self._within(rows)
            places = pieces.cells.searchsorted(backend_of(mask).asarray(own - rows.start * width))
            return numbers[to_host(pieces.labels[places])]

        if not is_tiled(mask):
            return find(cells, slice(0, len(mask)))
        return over_cells(
            lambda own: find(own, rows_of_tile(mask, tile_at(mask, int(own[0]) // width))),
            mask,
            to_host(cells),
        ).astype(np.int64)

    def where(self, is_chosen: Callable[[np.ndarray], np.ndarray]) -> Array:
        """A bool grid of some patches. `is_chosen` takes patches' numbers, on the host."""
        backend, width = backend_of(self._mask), self._mask.shape[1]

        def paint(rows: slice) -> list[Array]:
            pieces, numbers = self._within(rows)
            grid = backend.xp.zeros((rows.stop - rows.start, width), bool)
            grid.reshape(-1)[pieces.cells] = backend.asarray(is_chosen(numbers))[pieces.labels]
            return [grid]

        return by_tiles(paint, self._mask, bool)[0]


def _survey(mask: Array, rows: slice) -> tuple[int, int, np.ndarray]:
    pieces = Pieces.of(mask[rows])
    return len(pieces.cells), pieces.total, pieces.rims(rows, mask.shape)
