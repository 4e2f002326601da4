"""Reading rasters onto a grid, and writing results."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.cpu.threads import library_threads
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.grid import Grid, gdal_errors
from gsvm_gpu.io.alignment import Shift, Warp, plan_alignment
from gsvm_gpu.io.offline import open_raster
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.progress import note

MAX_CELLS = 4_000_000_000
MAX_SIDE = 1_000_000
_MAX_PARTS = 32
_STRIP_CELLS = 1 << 22
_LARGEST_VALUE = 1e38  # Beyond it lie the nodata values of float32, declared or not.
# ZSTD would take under half the time, but older programs cannot read it.
_COG = {"driver": "COG", "compress": "deflate", "level": 1, "bigtiff": "if_safer"}
_LOCAL_CRS = CRS.from_wkt('LOCAL_CS["shared",UNIT["metre",1]]')


@dataclass(frozen=True, eq=False)
class Aligned:
    """A layer on the study's grid. `values` is 0 where `valid` is false.

    `labels` names the codes 1, 2, ... of a vector layer whose field holds text.
    """

    values: np.ndarray
    valid: np.ndarray
    labels: dict[int, str] = field(default_factory=dict)
    origin: str = ""
    alignment: str = ""
    nodata: float | None = None
    unit: str = ""
    crs: CRS | None = None

    def name(self, code: int) -> str:
        return self.labels.get(code, str(code))


def read_grid(spec: LayerSpec) -> Grid:
    with open_raster(spec.path) as dataset:
        return _grid_of(dataset, spec)


def read_raster(spec: LayerSpec, grid: Grid, *, continuous: bool = False) -> Aligned:
    """One band on `grid`. Nodata, NaN and infinity are not valid, nor are cells beyond the file.

    Classes keep their type and are resampled by the nearest cell. A `continuous` layer is
    interpolated or averaged where its cells differ from the grid's, and is at most float32.
    """
    with open_raster(spec.path) as dataset:
        source = _grid_of(dataset, spec)
        band = _band_of(dataset, spec)
        plan = plan_alignment(spec.path, source, grid, continuous=continuous)
        nodata = _nodata_of(dataset, band, spec)
        scale, offset = dataset.scales[band - 1], dataset.offsets[band - 1]
        scaled = continuous and (scale, offset) != (1, 0)
        dtype = np.dtype(dataset.dtypes[band - 1])
        if continuous and (dtype.itemsize > 2 or scaled or isinstance(plan, Warp)):
            dtype = np.dtype(np.float32)
        values, valid = np.zeros(grid.shape, dtype), np.zeros(grid.shape, bool)
        if isinstance(plan, Shift):
            blocks = _shifted(dataset, band, nodata, plan, grid)
        else:
            blocks = _warped(dataset, band, nodata, plan, source, grid)
        for place, block, present in blocks:
            valid[place] = present
            block = block * scale + offset if scaled else block
            if block.dtype.kind == "f":
                np.copyto(values[place], block, "unsafe", where=present)
            else:  # Quicker than a masked copy, but it would let NaN through.
                np.multiply(block, present, out=values[place], casting="unsafe")
    alignment = (
        f"{plan.description} ({plan.method})" if isinstance(plan, Warp) else plan.description
    )
    if alignment:
        note(f"{spec.path.name}: {alignment}.")
    return Aligned(values, valid, origin=str(source), alignment=alignment, nodata=nodata)


def read_marks(spec: LayerSpec, grid: Grid, mark: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The highest `mark` of the raster's values within each cell, as uint8; 0 without data.

    For thin things such as roads, which the nearest cell of a finer raster would mostly miss.
    """
    marks = np.zeros(grid.shape, np.uint8)
    with open_raster(spec.path) as dataset:
        source, band = _grid_of(dataset, spec), _band_of(dataset, spec)
        plan = plan_alignment(spec.path, source, grid, continuous=False)
        nodata = _nodata_of(dataset, band, spec)
        if isinstance(plan, Shift):
            for place, block, present in _shifted(dataset, band, nodata, plan, grid):
                marks[place] = mark(block) * present
        else:
            parts = math.ceil(min(math.sqrt(plan.source_cells) - 0.01, _MAX_PARTS)) or 1
            a, b, c, d, e, f = grid.transform[:6]
            shape = grid.shape[0] * parts, grid.shape[1] * parts
            fine = Grid(shape, Affine(a / parts, b / parts, c, d / parts, e / parts, f), grid.crs)
            for (rows, _), block, present in _warped(dataset, band, nodata, plan, source, fine):
                lines = (mark(block) * present).reshape(len(block), -1, parts).max(axis=2)
                for row, line in enumerate(lines, rows.start):
                    np.maximum(marks[row // parts], line, out=marks[row // parts])
    if plan.description:
        note(f"{spec.path.name}: {plan.description}.")
    return marks


def parse_crs(spec: LayerSpec, own: CRS | str | None) -> CRS | None:
    """The layer's CRS: the study file's word for it, or else the file's `own`."""
    try:
        return CRS.from_user_input(spec.crs or own) if spec.crs or own else None
    except (CRSError, ValueError) as error:
        raise InputError(
            f'{spec.path}: unknown crs {spec.crs or own!r}; expected one such as "EPSG:32649".'
        ) from error


def _grid_of(dataset: DatasetReader, spec: LayerSpec) -> Grid:
    height, width = dataset.shape
    if height * width > MAX_CELLS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"{spec.path} claims {width:,} x {height:,} cells; the limit is {MAX_CELLS:,} cells, "
            f"and {MAX_SIDE:,} a side. Clip it to the region, or use coarser cells."
        )
    if not 0 < abs(dataset.transform.determinant) < math.inf:
        raise InputError(f"{spec.path} has cells of no size. Georeference it again.")
    return Grid((height, width), dataset.transform, parse_crs(spec, dataset.crs))


def _band_of(dataset: DatasetReader, spec: LayerSpec) -> int:
    if spec.field or spec.layer:
        raise InputError(f"{spec.path} is a raster; field and layer apply to vector files.")
    bands = [colour for colour in dataset.colorinterp if colour.name != "alpha"]
    if (spec.band is None and len(bands) > 1) or (spec.band or 1) > dataset.count:
        raise InputError(
            f"{spec.path} has {dataset.count} bands; expected one, or a choice among them such as "
            f'{{ path = "{spec.path.name}", band = 1 }}.'
        )
    band = spec.band or 1
    if "complex" in dataset.dtypes[band - 1]:
        raise InputError(f"{spec.path} holds complex numbers; expected real ones.")
    return band


def _nodata_of(dataset: DatasetReader, band: int, spec: LayerSpec) -> float | None:
    if spec.nodata is None:
        return dataset.nodatavals[band - 1]
    return None if spec.nodata == "none" else spec.nodata


type Blocks = Iterator[tuple[tuple[slice, slice], np.ndarray, np.ndarray]]


def _shifted(
    dataset: DatasetReader, band: int, nodata: float | None, plan: Shift, grid: Grid
) -> Blocks:
    flags = dataset.mask_flag_enums[band - 1]
    has_mask = MaskFlags.per_dataset in flags or MaskFlags.alpha in flags
    for rows in grid.strips(_STRIP_CELLS):
        down, across = plan.rows.overlap(rows), plan.columns.overlap(slice(0, grid.shape[1]))
        if down and across:
            window = Window.from_slices(down[1], across[1])
            flip = np.s_[:: plan.rows.step, :: plan.columns.step]
            block = dataset.read(band, window=window)[flip]
            present = _present(block, nodata)
            if has_mask:
                present &= dataset.read_masks(band, window=window)[flip] > 0
            yield (down[0], across[0]), block, present


def _warped(
    dataset: DatasetReader, band: int, nodata: float | None, plan: Warp, source: Grid, grid: Grid
) -> Blocks:
    if nodata is None and np.dtype(dataset.dtypes[band - 1]).kind == "f":
        nodata = math.nan
    with WarpedVRT(
        dataset,
        src_crs=source.crs or _LOCAL_CRS,
        src_nodata=nodata,
        crs=grid.crs or _LOCAL_CRS,
        transform=grid.transform,
        height=grid.shape[0],
        width=grid.shape[1],
        resampling=Resampling[plan.method],
        dtype="float64",
        nodata=math.nan,
        tolerance=0.01,
    ) as warped:
        for rows in grid.strips(_STRIP_CELLS):
            place = rows, slice(0, grid.shape[1])
            block = warped.read(band, window=Window.from_slices(*place))
            yield place, block, _present(block, None)


def _present(block: np.ndarray, nodata: float | None) -> np.ndarray:
    if block.dtype.kind == "f":
        present = np.abs(block) < _LARGEST_VALUE
        if nodata is not None and abs(nodata) < _LARGEST_VALUE:
            present &= block != nodata
        return present
    if nodata is None or not float(nodata).is_integer():
        return np.ones(block.shape, bool)
    return block != int(nodata)


def write_raster(path: Path, array: Array, grid: Grid, *, nodata: float | None) -> None:
    """Write one band as a Cloud Optimized GeoTIFF. The same array always gives the same bytes.

    Overviews take the nearest cell, so they hold no value that the array lacks. Bools are written
    as bytes. The array may lie on any device. Safe to call from threads.
    """
    if array.shape != grid.shape:
        raise InputError(f"The array for {path} has shape {array.shape}; expected {grid.shape}.")
    array = to_host(array)
    if array.dtype == bool:
        array = array.view(np.uint8)
    if grid.transform.is_identity:  # `catch_warnings` would not be safe in threads.
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
    about = {"crs": grid.crs, "transform": grid.transform, "dtype": array.dtype, "nodata": nodata}
    # Tiles are square, so on a thin grid large ones would be mostly padding.
    tile = 512 if min(grid.shape) > 256 else 128
    halvings = ((max(grid.shape) - 1) // tile).bit_length()  # until one tile holds the grid
    options = _COG | {"blocksize": tile, "num_threads": library_threads()}
    try:
        with gdal_errors(), MemoryFile() as memory:
            # Unlike a dataset that writes a COG as it closes, `copy` lets other threads run.
            with rasterio.open("", "w+", "MEM", *grid.shape[::-1], 1, **about) as plain:
                plain.write(array[None])
                # Left to itself, the COG driver would compress the overviews twice.
                plain.build_overviews([2 << n for n in range(halvings)], Resampling.nearest)
                rasterio.shutil.copy(plain, memory.name, **options)
            Path(path).write_bytes(memory.getbuffer())  # GDAL can miss a full disk; Python cannot.
    except RasterioError as error:
        raise OutputError(f"Cannot write {path}: {error}.") from error
