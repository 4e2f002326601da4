"""A grid and its overviews as the compressed square blocks of a TIFF, made a row at a time.

The blocks depend on the grid alone, so threads or workers can make them in any order.
"""

import uuid
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np
from affine import Affine
from rasterio.io import MemoryFile

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.grids.grid import gdal_errors
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.tiles import is_tiled, tiles_of
from gsvm_gpu.io.tiff_directories import TILE_OFFSETS, TILE_SIZES, first_directory

# ZSTD would take under half the time, but older programs cannot read it.
_FORMAT = {"compress": "deflate", "zlevel": 1, "bigtiff": "yes", "endianness": "little"}
_MAX_ROW_CELLS, _CELLS_AT_ONCE = 1 << 24, 1 << 22
FRAME = 4
"""The bytes before a block, which give its size, and as many after it, which repeat its end."""


def block_side(shape: tuple[int, int]) -> int:
    """Smaller on a thin grid, to save padding, and on a very wide one, to save memory."""
    sides = (side for side in (512, 256) if min(shape) > 256 and side * shape[1] <= _MAX_ROW_CELLS)
    return next(sides, 128)


def creation_options(side: int) -> dict[str, object]:
    return _FORMAT | {"driver": "GTiff", "tiled": True, "blockxsize": side, "blockysize": side}


def level_shapes(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The grid's, and then those of overviews that halve it until one block holds it."""
    halvings = ((max(shape) - 1) // block_side(shape)).bit_length()
    return [(-(-shape[0] >> level), -(-shape[1] >> level)) for level in range(halvings + 1)]


class _InMemory(dict[int, Sequence[np.ndarray]]):
    """Serves as a `Shelf` does."""

    put = dict.__setitem__

    def get(self, row: int, count: int) -> Sequence[np.ndarray]:  # type: ignore[override]
        return self[row][:count]


class Blocks:
    """Those of one band. They wait in memory, or for a tiled grid in its scratch folder.

    Cells that are not `valid` become `nodata`. An overview holds every nth row and column.
    """

    def __init__(self, grid: Array, valid: Array | None, nodata: float | None) -> None:
        backend, side, shapes = backend_of(grid), block_side(grid.shape), level_shapes(grid.shape)
        source = backend.download_mask(grid) if grid.dtype == bool else to_host(grid)
        self.dtype = dtype = np.dtype("u1") if grid.dtype == bool else grid.dtype.newbyteorder("<")
        self._rows = jobs = [
            (level, rows)
            for level, shape in enumerate(shapes)
            for rows in strips(shape, side * shape[1])
        ]
        self._made, thinned = made, _ = _shelf(grid), _shelf(grid)
        seams = np.array([rows.start for rows in tiles_of(grid)])

        def full_size(number: int) -> np.ndarray:
            rows = jobs[number][1]
            values = _read(source, rows, seams, dtype, valid, nodata)
            data, sizes = _compressed(values, side)
            made.put(number, [data])
            # The coarsest comes first, so that it can be read alone.
            steps = [1 << level for level in range(len(shapes) - 1, 0, -1)]
            few = values[:1, :1] if _is_constant(values) else None
            parts = (values[-rows.start % n :: n, ::n] if few is None else few for n in steps)
            thinned.put(number, [part.copy() for part in parts])
            return sizes

        def overview(number: int) -> np.ndarray:
            level, rows = jobs[number]
            values = np.empty((rows.stop - rows.start, shapes[level][1]), dtype)
            for top in range(rows.start << level, min(rows.stop << level, shapes[0][0]), side):
                start, stop = (-(-row >> level) - rows.start for row in (top, top + side))
                values[start:stop] = thinned.get(top // side, len(shapes) - level)[-1]
            data, sizes = _compressed(values, side)
            made.put(number, [data])
            return sizes

        first, self._sizes = -(-grid.shape[0] // side), list[np.ndarray]()
        for work, numbers in (full_size, range(first)), (overview, range(first, len(jobs))):
            if is_tiled(grid) and numbers:
                self._sizes += grid.tiling.run(work, numbers, backend)
            else:
                self._sizes += map_threads(work, numbers)

    def _numbers(self, level: int) -> list[int]:
        return [number for number, (own, _) in enumerate(self._rows) if own == level]

    def sizes(self, level: int) -> np.ndarray:
        """The bytes of each block, without its frame."""
        return np.concatenate([self._sizes[number] for number in self._numbers(level)])

    def data(self, level: int) -> Iterator[np.ndarray]:
        """The framed blocks, in the same order."""
        return (self._made.get(number, 1)[0] for number in self._numbers(level))


def _shelf(grid: Array) -> Shelf | _InMemory:
    return Shelf.of(uuid.uuid4(), grid.tiling.scratch) if is_tiled(grid) else _InMemory()


def _read(
    grid: Array,
    rows: slice,
    seams: np.ndarray,
    dtype: np.dtype,
    valid: Array | None,
    nodata: float | None,
) -> np.ndarray:
    """At most a tile is worked out at once, and none that has no `valid` cell."""
    values = np.empty((rows.stop - rows.start, grid.shape[1]), dtype)
    tops = [rows.start, *seams[(seams > rows.start) & (seams < rows.stop)].tolist()]
    for top, bottom in zip(tops, [*tops[1:], rows.stop], strict=True):
        part = values[top - rows.start : bottom - rows.start]
        missing = None if valid is None else ~valid[top:bottom]
        if missing is not None and missing.all():
            part[:] = nodata
            continue
        part[:] = grid[top:bottom]
        if missing is not None:
            np.copyto(part, dtype.type(nodata), where=missing)
    return values


def _is_constant(values: np.ndarray) -> bool:
    if values.itemsize > 8:
        return False
    bits = values.view(f"u{values.itemsize}")
    return all((part == bits[0, 0]).all() for part in (bits[0], bits[:, 0], bits))


def _compressed(values: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a row of framed blocks, and the size of each block."""
    blocks = [values[:, left : left + side] for left in range(0, values.shape[1], side)]
    found = {
        place: _constant_block(block[0, 0].tobytes(), side)
        for place, block in enumerate(blocks)
        if _is_constant(block)
    }
    varied = [place for place in range(len(blocks)) if place not in found]
    for places in batched(varied, _CELLS_AT_ONCE // side**2):
        found.update(zip(places, _deflated([blocks[at] for at in places], side), strict=True))
    packed = [found[place] for place in range(len(blocks))]
    frames = ((len(each).to_bytes(FRAME, "little"), each, each[-FRAME:]) for each in packed)
    data = b"".join(part for frame in frames for part in frame)
    return np.frombuffer(data, np.uint8), np.array(list(map(len, packed)))


@lru_cache(64)
def _constant_block(cell: bytes, side: int) -> memoryview:
    return memoryview(zlib.compress(cell * side**2))


def _deflated(blocks: Sequence[np.ndarray], side: int) -> list[memoryview]:
    """Python's zlib is the faster on whole numbers, and GDAL by far on floats.

    GDAL gets the blocks as a file that is one block wide.
    """
    column = np.zeros((1, len(blocks) * side, side), blocks[0].dtype)
    for place, block in enumerate(blocks):
        column[0, place * side :][: len(block), : block.shape[1]] = block
    if column.dtype.kind != "f":
        return [memoryview(zlib.compress(block, 1)) for block in column.reshape(-1, side, side)]
    about = {"width": side, "height": column.shape[1], "count": 1, "dtype": column.dtype}
    with gdal_errors(), MemoryFile() as memory:
        # Any transform will do, to spare rasterio's warning.
        with memory.open(**creation_options(side), **about, transform=Affine.scale(2)) as dataset:
            dataset.write(column)
        file = bytes(memory.getbuffer())
    tags = first_directory(file)
    places = zip(tags[TILE_OFFSETS].values.tolist(), tags[TILE_SIZES].values.tolist(), strict=True)
    return [memoryview(file)[start : start + size] for start, size in places]
