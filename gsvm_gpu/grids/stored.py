"""Tiled grids and lists that are worked out once, and then wait on disk."""

from collections.abc import Callable, Sequence

import numpy as np

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.tiles import Tiled, is_tiled, joined, rows_by_band, tiles_of
from gsvm_gpu.grids.tiling import task_memory

_BLOCK_COLUMNS = 128


class _Stored(Tiled):
    """In files of `height` rows. Bools are bits.

    Columns that do not vary within a file, as over the sea, are kept only in its first row.
    """

    def __init__(self, like: Tiled, shelf: Shelf, height: int, source: Tiled | None = None) -> None:
        super().__init__(like.shape, like.dtype, like.backend, like.tiling)
        self._shelf, self._height, self.source = shelf, height, source

    def make(self, tile: int, source: Tiled) -> None:
        if self._shelf.has(tile):
            return
        values = source[tile * self._height : (tile + 1) * self._height]
        if self.dtype == bool:
            values = np.packbits(source.backend.download_mask(values), axis=1)
        values = to_host(values)
        spans = _varying_spans(values)
        varying = [values[:, start:stop] for start, stop in spans] or [values[:, :0]]
        packed = np.hstack(varying) if len(varying) > 1 else varying[0]
        self._shelf.put(tile, [packed, values[0], spans])

    def _read(self, tile: int, rows: slice, width: int) -> np.ndarray:
        if self.source is not None:
            self.make(tile, self.source)
        packed = self._shelf.rows(tile, rows)
        if packed.shape[1] == width:
            return packed
        first_row, spans = self._shelf.get(tile, 3, skip=1)
        values, taken = np.tile(first_row, (len(packed), 1)), 0
        for start, stop in spans.tolist():
            values[:, start:stop] = packed[:, taken : (taken := taken + stop - start)]
        return values

    def _part(self, tile: int, rows: slice) -> np.ndarray:
        width, held = self.shape[1], task_memory()
        if self.dtype != bool:
            return self._read(tile, rows, width)
        # Bits are so small that they can stay, for the strips and halos that follow.
        near = {at: bits for at, bits in held.get(self, {}).items() if abs(at - tile) <= 2}
        if tile not in near:
            near[tile] = self._read(tile, slice(None), -(-width // 8))
        held[self] = near
        return np.unpackbits(near[tile][rows], axis=1, count=width).view(bool)

    def _rows(self, rows: slice) -> Array:
        return joined([self._part(*piece) for piece in rows_by_band(rows, self._height)])


def _varying_spans(values: np.ndarray) -> np.ndarray:
    """(spans, 2): where some row differs from the first, in whole blocks of columns."""
    bits, width = values.view(f"u{values.itemsize}"), values.shape[1]
    varies = np.logical_or.reduceat((bits != bits[0]).any(axis=0), range(0, width, _BLOCK_COLUMNS))
    if varies.mean() > 0.9:  # Not worth the copying.
        varies[:] = True
    edges = np.flatnonzero(np.diff(varies, prepend=False, append=False))
    return np.minimum(edges * _BLOCK_COLUMNS, width).reshape(-1, 2)


def kept_together(
    grids: Sequence[Array], *, lasting: bool = False, rows: int | None = None
) -> list[Array]:
    """The same grids, worked out once, in one pass. Tiled ones then wait on disk.

    What is `lasting` stays until the command ends, for it to resume from. `rows` is the height that
    is worked out at a time, if it should not be a tile's.
    """
    sources = {
        at: grid
        for at, grid in enumerate(grids)
        if is_tiled(grid) and not isinstance(grid, _Stored)
    }
    if not sources:
        return list(grids)
    like = next(iter(sources.values()))
    height = rows or like.tiling.rows(like.shape[1])
    stored = {
        at: _Stored(grid, Shelf.of((grid, height), like.tiling.scratch, lasting=lasting), height)
        for at, grid in sources.items()
    }

    def make(tile: int) -> None:
        for at, grid in sources.items():
            stored[at].make(tile, grid)

    for _ in like.tiling.run(make, range(-(-like.shape[0] // height)), like.backend):
        pass
    return [stored.get(at, grid) for at, grid in enumerate(grids)]


def kept(grid: Array, *, lasting: bool = False, rows: int | None = None) -> Array:
    """`kept_together` of one grid."""
    return kept_together([grid], lasting=lasting, rows=rows)[0]


def kept_when_read(grid: Array) -> Array:
    """As `kept`, but a tile that is never read is never worked out."""
    if not is_tiled(grid):
        return grid
    shelf = Shelf.of(grid, grid.tiling.scratch)
    return _Stored(grid, shelf, grid.tiling.rows(grid.shape[1]), grid)


def set_aside(grid: Tiled) -> Tiled:
    """For a grid that is read only now and then. One that was `kept_when_read` takes no disk."""
    return grid.source or grid if isinstance(grid, _Stored) else kept(grid)


def shelved(
    work: Callable[[slice], Sequence[Array]], like: Tiled, *, lasting: bool = False
) -> Shelf:
    """The arrays that `work` gives for each tile, such as lists of cells, on disk."""
    shelf = Shelf.of((work, like.shape, like.tiling), like.tiling.scratch, lasting=lasting)
    rows = tiles_of(like)

    def make(tile: int) -> None:
        if not shelf.has(tile):
            shelf.put(tile, map(to_host, work(rows[tile])))

    for _ in like.tiling.run(make, range(len(rows)), like.backend):
        pass
    return shelf
