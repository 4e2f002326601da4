"""Writing grids as Cloud Optimized GeoTIFFs."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.cpu.threads import library_threads
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.grid import Grid, gdal_errors
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.io import categories
from gsvm_gpu.io.manifest import sidecars
from gsvm_gpu.io.styles import Style, write_raster_style

# ZSTD would take under half the time, but older programs cannot read it.
_COG = {"driver": "COG", "compress": "deflate", "level": 1, "bigtiff": "if_safer"}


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
) -> None:
    """Write a Cloud Optimized GeoTIFF. The same array always gives the same bytes.

    Overviews take the nearest cell, so they hold no value that the array lacks. Bools are written
    as bytes. The array may lie on any device. Safe to call from threads. With `band_names`, it
    gives one grid for each, in turn. A `legend` names and colours the classes of a single band.

    What a GeoTIFF cannot hold goes into a file beside it, NAME.tif.aux.xml, which GDAL and QGIS
    read: the table of classes, and some CRSs. A `style` gives the legend, description and unit,
    and is also written as NAME.qml, for QGIS.
    """
    legend = style.legend if style else legend
    bands = (_as_band(path, each, grid) for each in (array if band_names else [array]))
    if grid.transform.is_identity:  # `catch_warnings` would not be safe in threads.
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
    # Tiles are square, so on a thin grid large ones would be mostly padding.
    tile = 512 if min(grid.shape) > 256 else 128
    halvings = ((max(grid.shape) - 1) // tile).bit_length()  # until one tile holds the grid
    options = _COG | {"blocksize": tile, "num_threads": library_threads()}
    band = next(bands)
    about = {"crs": grid.crs, "transform": grid.transform, "dtype": band.dtype, "nodata": nodata}
    size = *grid.shape[::-1], len(band_names or [""])
    try:
        with gdal_errors(), MemoryFile() as memory:
            # Unlike a dataset that writes a COG as it closes, `copy` lets other threads run.
            with rasterio.open("", "w+", "MEM", *size, **about) as plain:
                for number, values in enumerate(chain([band], bands), 1):
                    plain.write(values[None], [number])
                if band_names:
                    plain.descriptions = tuple(band_names)
                if style:
                    plain.descriptions = tuple(band_names or [style.description])
                    plain.units = (style.unit,) * plain.count
                    plain.update_tags(TIFFTAG_IMAGEDESCRIPTION=style.description)
                if legend:
                    plain.update_tags(1, **categories.class_tags(legend))
                if legend and band.dtype in (np.uint8, np.uint16):
                    plain.write_colormap(1, categories.colour_table(legend))
                # Left to itself, the COG driver would compress the overviews twice.
                plain.build_overviews([2 << n for n in range(halvings)], Resampling.nearest)
                rasterio.shutil.copy(plain, memory.name, **options)
            for stale in sidecars([Path(path)]):
                stale.unlink()
            Path(path).write_bytes(memory.getbuffer())  # GDAL can miss a full disk; Python cannot.
            with rasterio.open(memory.name) as written:
                _write_sidecar(path, grid.crs if len(written.files) > 1 else None, legend)
    except RasterioError as error:
        raise OutputError(f"Cannot write {path}: {error}.") from error
    if style:
        write_raster_style(path, style)


def _as_band(path: Path, array: Array, grid: Grid) -> np.ndarray:
    if array.shape != grid.shape:
        raise InputError(f"The array for {path} has shape {array.shape}; expected {grid.shape}.")
    values = to_host(array)
    return values.view(np.uint8) if values.dtype == bool else values


def _write_sidecar(path: Path, crs: CRS | None, legend: Legend | None) -> None:
    sidecar = Element("PAMDataset")
    if crs:
        SubElement(sidecar, "SRS").text = crs.to_wkt(version="WKT2_2019")
    if legend:
        sidecar.append(categories.describe_classes(legend))
    if len(sidecar):
        ElementTree(sidecar).write(f"{path}.aux.xml", encoding="utf-8")
