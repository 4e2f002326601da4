"""Bringing a band's cells onto a grid. Gaps go first, so that none is ever mixed into data."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy
from affine import Affine
from numpy.typing import DTypeLike
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.banding import cuts, in_bands
from gsvm_gpu.grids.grid import Grid, is_placed
from gsvm_gpu.grids.tiles import blank, by_rows, over_strips
from gsvm_gpu.grids.tiling import current_tiling
from gsvm_gpu.io.alignment import Shift, Warp, window_under
from gsvm_gpu.io.bands import Band, Cells, open_band
from gsvm_gpu.io.gaps import ALWAYS_GAPS, Gap, Meaning, without_gaps
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.progress import note

MAX_CELLS = 1 << 36
MAX_SIDE = 1_000_000
_MAX_PARTS = 32
_TIE = 1e-10  # As in GDAL, a centre on the line between two cells takes the second.
_BLOCK_CELLS = 1 << 22
_HELD_CELLS = 1 << 24
_LOWEST_BLOCK = 256
_TILES_READ_AT_ONCE = 8  # Reading takes far fewer bytes a cell than other work on a tile.
_LOCAL_CRS = CRS.from_wkt('LOCAL_CS["shared",UNIT["metre",1]]')

Place = tuple[slice, slice]


def check_size(path: Path, shape: tuple[int, int]) -> None:
    height, width = shape
    if height * width > MAX_CELLS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"{path} has {width:,} x {height:,} cells to read; the limit is {MAX_CELLS:,} cells, "
            f"and {MAX_SIDE:,} a side. Clip it to the region, or use coarser cells."
        )


@dataclass(frozen=True)
class _Source:
    """A band that any task may open. `stamps` keep tiles of a changed file from being reused."""

    spec: LayerSpec
    grid: Grid
    stamps: list[tuple[int, int]]

    def open(self) -> AbstractContextManager[Band]:
        return open_band(self.spec, self.grid, again=True)


class Resampler:
    """Reads only the part of a band that lies under `grid`.

    Afterwards `gaps` lists the undeclared gaps. With no `meaning`, none is looked for.
    Cells that line up with the grid stay on the band's device. Others are resampled on the host.
    """

    def __init__(self, band: Band, plan: Shift | Warp, grid: Grid, meaning: Meaning | None) -> None:
        self._band, self._plan, self._grid, self._meaning = band, plan, grid, meaning
        files = map(Path.stat, band.files())
        self._source = _Source(band.spec, grid, [(f.st_size, f.st_mtime_ns) for f in files])
        self.gaps: list[Gap] = []

    def read(self, dtype: np.dtype) -> Cells:
        plan, band, shape = self._plan, self._band, self._grid.shape
        if isinstance(plan, Warp):
            values, valid = self._warped(plan, 1, lambda cells: cells, dtype, bool)
            return values, valid
        work, height = partial(_shifted, self._source, plan, dtype), _rows_at_once(band, shape[1])
        like = blank(shape, band.backend)
        return self._without_gaps(*in_bands(work, like, height, dtype, bool, may_be_whole=True))

    def highest(self, mark: Callable[[Array], Array]) -> Array:
        """The highest `mark` of the band's values within each cell."""
        plan = self._plan
        if isinstance(plan, Shift):
            values, valid = self.read(self._band.dtype)
            return by_rows(lambda rows: mark(values[rows]) * valid[rows], values, np.uint8)
        parts = math.ceil(min(math.sqrt(plan.source_cells) - 0.01, _MAX_PARTS)) or 1

        def of_parts(cells: Cells) -> list[Array]:
            by_cell = (mark(cells[0]) * cells[1]).reshape(len(cells[0]) // parts, parts, -1, parts)
            return [by_cell.max(axis=1).max(axis=2)]

        return self._warped(plan, parts, of_parts, np.uint8)[0]

    def _without_gaps(self, values: Array, valid: Array) -> Cells:
        path = self._band.path
        try:
            if self._meaning:
                values, valid, self.gaps = without_gaps(values, valid, self._meaning)
        except InputError as error:
            raise InputError(f"{path}: {error}.") from error
        for value, within, _ in self.gaps:
            note(
                f"{path.name}: {'the value' if within is None else 'a frame of'} {value:.10g} is "
                'read as nodata. If it is data, state the true nodata, or nodata = "none".'
            )
        return values, valid

    def _warped(
        self, plan: Warp, parts: int, finish: Callable[[Cells], Sequence[Array]], *dtypes: DTypeLike
    ) -> list[Array]:
        """`finish` of each block, in which each cell is divided into `parts` along each side.

        Blocks do not depend on the tiles, and so neither does GDAL's rounding.
        """
        source, grid, own = self._source, self._grid, self._band.grid
        width, span = grid.shape[1], math.sqrt(max(1, plan.source_cells))
        margin, side = 2 + math.ceil(span), max(1, int(math.sqrt(_BLOCK_CELLS) / max(span, parts)))
        height = min(side, max(_LOWEST_BLOCK, 2 * _BLOCK_CELLS // width))
        if window := window_under(own, grid, margin):
            own = own.part(*window)
            check_size(self._band.path, own.shape)
            read = self._reader(window, own.shape)

        def warp_rows(rows: slice) -> list[np.ndarray]:
            grids = [np.zeros((rows.stop - rows.start, width), dtype) for dtype in dtypes]
            with source.open() as band:
                for across in cuts(slice(0, width), side):
                    block = grid.part(rows, across)
                    if not (under := window_under(own, block, margin)):
                        continue
                    a, b, c, d, e, f = block.transform[:6]
                    transform = Affine(a / parts, b / parts, c, d / parts, e / parts, f)
                    fine = Grid(
                        (block.shape[0] * parts, block.shape[1] * parts), transform, grid.crs
                    )
                    found = finish(_warp(read(band, *under), own.part(*under), fine, plan))
                    for whole, part in zip(grids, found, strict=True):
                        whole[:, across] = part
            return grids

        like = blank(grid.shape, HOST)
        if not window:
            return [like.astype(dtype) for dtype in dtypes]
        return in_bands(warp_rows, like, height, *dtypes)

    def _reader(self, window: Place, shape: tuple[int, int]) -> Callable[..., Cells]:
        """Reads parts of a window without their gaps. A large one is judged on every nth cell."""
        source, top, left = self._source, window[0].start, window[1].start
        step = math.ceil(math.sqrt(math.prod(shape) / _HELD_CELLS))

        def read(band: Band, rows: slice, columns: slice) -> Cells:
            values, valid = band.read(
                slice(top + rows.start, top + rows.stop),
                slice(left + columns.start, left + columns.stop),
            )
            return to_host(values), band.backend.download_mask(valid)

        def thinned(rows: slice) -> list[np.ndarray]:
            with source.open() as band:
                both = read(band, rows, slice(0, shape[1]))
            return [each[-rows.start % step :: step, ::step].copy() for each in both]

        cells = _rows_at_once(self._band, shape[1]) * shape[1]
        both = zip(*over_strips(thinned, blank(shape, HOST), cells), strict=True)
        sample, known = self._without_gaps(*map(np.concatenate, both))
        if step == 1:
            return lambda _, rows, columns: (sample[rows, columns], known[rows, columns])
        unseen = set(ALWAYS_GAPS) - set(self._meaning.keep) if self._meaning else set()
        markers = [*unseen, *(gap.value for gap in self.gaps if gap.within is None)]
        frames = {
            value: scipy.ndimage.maximum_filter(within, 3)
            for value, within, _ in self.gaps
            if within is not None
        }

        def read_without_gaps(band: Band, rows: slice, columns: slice) -> Cells:
            values, valid = read(band, rows, columns)
            low, high = values.min().item(), values.max().item()
            for value in markers:
                if low <= value <= high:
                    valid &= values != value
            for value, frame in frames.items():
                near = frame[np.ix_(np.r_[rows] // step, np.r_[columns] // step)]
                valid &= (values != value) | ~near
            return values * valid, valid

        return read_without_gaps


def _rows_at_once(band: Band, width: int) -> int:
    """Whole rows of the file's blocks, so that each is decoded once; or an even part of one."""
    tiling = current_tiling()
    usual, block = tiling.rows(width) if tiling else max(1, _BLOCK_CELLS // width), band.block_rows
    return max(1, usual // block) * math.ceil(
        block / math.ceil(block / usual / _TILES_READ_AT_ONCE)
    )


def _shifted(source: _Source, plan: Shift, dtype: np.dtype, rows: slice) -> Cells:
    shape = rows.stop - rows.start, source.grid.shape[1]
    down, across = plan.rows.overlap(rows), plan.columns.overlap(slice(0, shape[1]))
    flip = np.s_[:: plan.rows.step, :: plan.columns.step]
    with source.open() as band:
        is_copy = band.dtype == dtype and plan.rows.step == plan.columns.step == 1
        if is_copy and down and across and (down[0], across[0]) == (rows, slice(0, shape[1])):
            return band.read(down[1], across[1])
        values, valid = band.backend.xp.zeros(shape, dtype), band.backend.xp.zeros(shape, bool)
        for lines in cuts(rows, _rows_at_once(band, shape[1])):
            if across and (down := plan.rows.overlap(lines)):
                place = slice(down[0].start - rows.start, down[0].stop - rows.start), across[0]
                values[place], valid[place] = (a[flip] for a in band.read(down[1], across[1]))
    return values, valid


def _warp(cells: Cells, source: Grid, grid: Grid, plan: Warp) -> Cells:
    values, valid = cells
    placed = is_placed(source.crs) and is_placed(grid.crs)
    if not placed or source.crs == grid.crs:
        on_source = ~source.transform @ grid.transform
        if not on_source.b and not on_source.d:  # With parallel axes, NumPy is quicker than GDAL.
            if plan.method == "nearest":
                return _pick_lines(cells, on_source, grid.shape)
            if plan.method == "average" and (means := _block_means(cells, on_source, grid.shape)):
                return means
    # Left to itself, GDAL would size its kernel anew from the shape of each tile.
    scale = 1 / math.sqrt(max(1, plan.source_cells))
    warp = partial(
        reproject,
        src_transform=source.transform,
        src_crs=source.crs if placed else _LOCAL_CRS,
        dst_transform=grid.transform,
        dst_crs=grid.crs if placed else _LOCAL_CRS,
        resampling=Resampling[plan.method],
        tolerance=0.01,
        warp_mem_limit=512,
        XSCALE=scale,
        YSCALE=scale,
    )
    if plan.method == "nearest":  # Warping the cells' numbers keeps values of any type exact.
        numbers = np.empty(grid.shape, np.int32)
        warp(np.arange(values.size, dtype=np.int32).reshape(values.shape), numbers, dst_nodata=-1)
        present = valid.ravel()[numbers] & (numbers >= 0)
        return values.ravel()[numbers] * present, present
    warped = np.empty(grid.shape, np.result_type(values, np.float32))
    marked = np.where(valid, values, warped.dtype.type(np.nan))
    warp(marked, warped, src_nodata=np.nan, dst_nodata=np.nan)
    present = ~np.isnan(warped)
    return np.where(present, warped, 0), present


def _pick_lines(cells: Cells, on_source: Affine, shape: tuple[int, int]) -> Cells:
    """The source's row and column under the centre of each row and column."""
    a, _, c, _, e, f = on_source[:6]
    rows, columns = (
        np.floor(first + step * (np.arange(count) + 0.5) + _TIE).astype(np.intp)
        for first, step, count in zip((f, c), (e, a), shape, strict=True)
    )
    values, valid = (
        each.take(rows, 0, mode="clip").take(columns, 1, mode="clip") for each in cells
    )
    valid[(rows < 0) | (rows >= cells[0].shape[0])] = False
    valid[:, (columns < 0) | (columns >= cells[0].shape[1])] = False
    return values * valid, valid


def _block_means(cells: Cells, on_source: Affine, shape: tuple[int, int]) -> Cells | None:
    """The mean of the data in each cell, if each holds a whole block of the source's."""
    whole = np.rint(on_source[:6])
    (across, _, left, _, down, top), (height, width) = whole.astype(int), shape
    block = np.s_[top : top + down * height, left : left + across * width]
    fits = whole.min() >= 0 and cells[0][block].shape == (down * height, across * width)
    if not fits or np.abs(whole - on_source[:6]).max() > 1e-7:
        return None
    sums, counts = (
        np.einsum("ijk->ij", by_row.reshape(height, width, across))
        for each in cells
        for by_row in [each[block].reshape(height, down, -1).sum(axis=1, dtype=float)]
    )
    return sums / np.maximum(counts, 1), counts > 0
