"""Writing grids as Cloud Optimized GeoTIFFs.

GDAL makes the tags and compresses the blocks, and this module joins them. GDAL's COG driver cannot
do that part: it takes no compressed blocks, so one process would compress the whole map, from an
uncompressed copy.
"""

import uuid
import warnings
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.grid import Grid, gdal_errors
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.io import categories
from gsvm_gpu.io.manifest import sidecars
from gsvm_gpu.io.styles import Style, write_raster_style
from gsvm_gpu.io.tiff_blocks import FRAME, Blocks, block_side, creation_options, level_shapes
from gsvm_gpu.io.tiff_directories import (
    LONG,
    LONG8,
    TILE_OFFSETS,
    TILE_SIZES,
    Directory,
    Tag,
    file_head,
    first_directory,
)

_MAX_CLASSIC_BYTES = 2**32 - 1
_SUBFILE_TYPE, _WIDTH, _HEIGHT = 254, 256, 257
_OVERVIEW_TAGS = 258, 259, 262, 277, 284, 317, 320, 322, 323, 338, 339, 42113
"""Those that say how cells are stored, with the colour table and nodata."""


def class_type(codes: Collection[int]) -> tuple[np.dtype, int]:
    """The smallest type for a raster of these codes, and a nodata value that is none of them."""
    for kind in map(np.dtype, ("u1", "u2", "i2", "i4", "u4")):
        limits = np.iinfo(kind)
        nodata = limits.max if kind.kind == "u" else limits.min
        if limits.min <= min(codes) and max(codes) <= limits.max and nodata not in codes:
            return kind, nodata
    return np.dtype(float), min(*codes, 0) - 1


def write_raster(
    path: Path,
    array: Array | Iterable[Array],
    grid: Grid,
    *,
    nodata: float | None,
    legend: Legend | None = None,
    band_names: Sequence[str] | None = None,
    style: Style | None = None,
    valid: Array | None = None,
) -> None:
    """Write a Cloud Optimized GeoTIFF. The same array always gives the same bytes.

    Overviews take the nearest cell, so they hold no value that the array lacks. Bools are written
    as bytes. The array may lie on any device, or be tiled. Safe to call from threads. With
    `band_names`, it gives one grid for each, in turn. A `legend` names and colours the classes of a
    single band. Cells that are not `valid` are written as `nodata`.

    What a GeoTIFF cannot hold goes into a file beside it, NAME.tif.aux.xml, which GDAL and QGIS
    read: the table of classes, and some CRSs. A `style` gives the legend, description and unit,
    and is also written as NAME.qml, for QGIS.
    """
    legend = style.legend if style else legend
    path, bands = Path(path), list[Blocks]()
    grids: Iterable[Array] = array if band_names else [array]
    valid = None if valid is None else backend_of(valid).download_mask(valid)
    try:
        for values in grids:
            if values.shape != grid.shape:
                raise InputError(
                    f"The array for {path} has shape {values.shape}; expected {grid.shape}."
                )
            bands.append(Blocks(values, valid, nodata))
        tags, holds_crs = _tags(grid, bands, nodata, legend, band_names, style)
        _write_file(path, tags, level_shapes(grid.shape), bands)
        for stale in sidecars([path]):
            stale.unlink()
        _write_sidecar(path, None if holds_crs else grid.crs, legend)
    except RasterioError as error:
        raise OutputError(f"Cannot write {path}: {error}.") from error
    if style:
        write_raster_style(path, style)


def _tags(
    grid: Grid,
    bands: Sequence[Blocks],
    nodata: float | None,
    legend: Legend | None,
    band_names: Sequence[str] | None,
    style: Style | None,
) -> tuple[Directory, bool]:
    """The tags that GDAL gives such a file of a single cell, and whether they hold its CRS."""
    if grid.transform.is_identity:  # `catch_warnings` would not be safe in threads.
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
    dtype, options = bands[0].dtype, creation_options(block_side(grid.shape))
    about = {"crs": grid.crs, "transform": grid.transform, "dtype": dtype, "nodata": nodata}
    with gdal_errors(), MemoryFile() as memory:
        with rasterio.open("", "w+", "MEM", 1, 1, len(bands), **about) as plain:
            if band_names:
                plain.descriptions = tuple(band_names)
            if style:
                plain.descriptions = tuple(band_names or [style.description])
                plain.units = (style.unit,) * plain.count
                plain.update_tags(TIFFTAG_IMAGEDESCRIPTION=style.description)
            if legend:
                plain.update_tags(1, **categories.class_tags(legend))
            if legend and dtype in (np.uint8, np.uint16):
                plain.write_colormap(1, categories.colour_table(legend))
            layout = "band" if len(bands) > 1 else "pixel"
            rasterio.shutil.copy(plain, memory.name, interleave=layout, sparse_ok=True, **options)
        with rasterio.open(memory.name) as written:
            return first_directory(bytes(memory.getbuffer())), len(written.files) == 1


def _write_file(
    path: Path, tags: Directory, shapes: Sequence[tuple[int, int]], bands: Sequence[Blocks]
) -> None:
    """The coarsest overview's blocks come first. The file appears whole or not at all."""
    sizes = [np.concatenate([band.sizes(level) for band in bands]) for level in range(len(shapes))]
    of_overviews = {number: tags[number] for number in _OVERVIEW_TAGS if number in tags}
    of_overviews[_SUBFILE_TYPE] = Tag.of(1)

    def head(start: int, is_big: bool) -> tuple[bytes, int]:
        """For blocks from byte `start` on; and where they end."""
        directories = []
        for level, (height, width) in reversed(list(enumerate(shapes))):
            ends = start + (sizes[level] + 2 * FRAME).cumsum()
            own = {_WIDTH: Tag.of(width), _HEIGHT: Tag.of(height), TILE_SIZES: Tag.of(sizes[level])}
            own[TILE_OFFSETS] = Tag.of(ends - FRAME - sizes[level], LONG8 if is_big else LONG)
            directories.append((of_overviews if level else tags) | own)
            start = int(ends[-1])
        return file_head(directories[::-1], is_big=is_big), start

    draft, length = head(0, is_big=False)
    is_big = len(draft) + length > _MAX_CLASSIC_BYTES
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("wb") as file:  # GDAL can miss a full disk; Python cannot.
            file.write(head(len(head(0, is_big)[0]), is_big)[0])
            for level in reversed(range(len(shapes))):
                file.writelines(row.data for band in bands for row in band.data(level))
        partial.replace(path)
    except OutputError:  # The scratch folder's own.
        raise
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and free "
            "space, or choose another folder."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _write_sidecar(path: Path, crs: CRS | None, legend: Legend | None) -> None:
    sidecar = Element("PAMDataset")
    if crs:
        SubElement(sidecar, "SRS").text = crs.to_wkt(version="WKT2_2019")
    if legend:
        sidecar.append(categories.describe_classes(legend))
    if len(sidecar):
        ElementTree(sidecar).write(f"{path}.aux.xml", encoding="utf-8")
