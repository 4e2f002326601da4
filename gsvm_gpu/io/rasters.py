"""Reading rasters onto a grid, and writing results."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.backends.cpu.threads import library_threads
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.grid import Grid, gdal_errors, is_placed
from gsvm_gpu.io.alignment import Shift, plan_alignment, window_under
from gsvm_gpu.io.bands import open_band
from gsvm_gpu.io.bands import parse_crs as parse_crs
from gsvm_gpu.io.gaps import Meaning
from gsvm_gpu.io.manifest import sidecars
from gsvm_gpu.io.resampling import Resampler, check_size
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.progress import note

# ZSTD would take under half the time, but older programs cannot read it.
_COG = {"driver": "COG", "compress": "deflate", "level": 1, "bigtiff": "if_safer"}


@dataclass(frozen=True, eq=False)
class Aligned:
    """A layer on the study's grid. `values` is 0 where `valid` is false.

    `labels` names the codes 1, 2, ... of a vector layer whose field holds text. `nodata` is the
    value that marked a raster's gaps, declared or not; `unit` and `crs` are the file's own.
    `doubtful_frame` is a value that was read as nodata round the edge, but could as well be data.
    """

    values: np.ndarray
    valid: np.ndarray
    labels: dict[int, str] = field(default_factory=dict)
    origin: str = ""
    alignment: str = ""
    nodata: float | None = None
    unit: str = ""
    crs: CRS | None = None
    doubtful_frame: float | None = None

    def name(self, code: int) -> str:
        return self.labels.get(code, str(code))


def read_grid(spec: LayerSpec) -> Grid:
    """The grid that a raster sets for a study."""
    with open_band(spec if spec.band else spec.model_copy(update={"band": 1})) as band:
        grid = band.grid
    check_size(spec.path, grid.shape)
    if grid.transform.a == grid.transform.e == 0:  # Its rows run north and south.
        (west, _, _, north), (_, b, _, d, _, _) = grid.bounds, grid.transform[:6]
        return Grid(grid.shape[::-1], Affine(abs(b), 0, west, 0, -abs(d), north), grid.crs)
    return grid


def read_raster(
    spec: LayerSpec,
    grid: Grid,
    *,
    continuous: bool = False,
    amounts: bool = False,
    keep: Collection[float] = (),
    urban: Collection[float] = (),
    masked: bool = False,
) -> Aligned:
    """One band on `grid`. Gaps, declared or not, are not valid, nor are cells beyond the file.

    Classes keep their type and are resampled by the nearest cell. A `continuous` layer is
    interpolated or averaged where its cells differ from the grid's, and is at most float32.
    Values in `keep` are never taken for undeclared gaps. For a land map, give its `urban` codes,
    and whether it is `masked`. `amounts` are numbers in which 0 usually means "none".
    """
    with open_band(spec, grid) as band:
        plan = plan_alignment(spec.path, band.grid, grid, continuous=continuous)
        scaled = continuous and (band.scale, band.offset) != (1, 0)
        as_float = continuous and (band.dtype.itemsize > 2 or scaled or not isinstance(plan, Shift))
        meaning = _meaning(spec, Meaning(continuous, keep, urban, masked=masked, amounts=amounts))
        resampler = Resampler(band, plan, grid, meaning)
        values, valid = resampler.read(np.dtype(np.float32) if as_float else band.dtype)
    for rows in grid.strips() if scaled or (values.dtype.kind == "f" and not continuous) else ():
        part = values[rows]
        if scaled:
            part[:] = (part.astype(float) * band.scale + band.offset) * valid[rows]
        else:  # Arithmetic in a GIS leaves classes such as 1.0000001.
            whole = np.rint(part)
            np.copyto(part, whole, where=np.abs(part - whole) < 1e-6 * np.abs(whole))
    alignment = plan.description + ("" if isinstance(plan, Shift) else f" ({plan.method})")
    if alignment:
        note(f"{spec.path.name}: {alignment}.")
    nodata = resampler.gaps[0].value if resampler.gaps else band.nodata
    doubtful = next((gap.value for gap in resampler.gaps if gap.doubtful), None)
    own = band.grid
    return Aligned(values, valid, {}, str(own), alignment, nodata, band.unit, own.crs, doubtful)


def reaches_beyond(spec: LayerSpec, grid: Grid) -> bool:
    """Whether a raster has cells outside `grid`, which a wider grid could take in."""
    with open_band(spec, grid) as band:
        source = band.grid
    matched_by_cell = not is_placed(source.crs) and source.shape == grid.shape
    if matched_by_cell or is_placed(source.crs) != is_placed(grid.crs):
        return False
    under = window_under(source, grid, 1)
    return under is not None and source.part(*under).shape != source.shape


def read_marks(
    spec: LayerSpec,
    grid: Grid,
    mark: Callable[[np.ndarray], np.ndarray],
    keep: Collection[float] = (),
) -> np.ndarray:
    """The highest `mark` of the raster's values within each cell, as uint8; 0 without data.

    For thin things such as roads, which the nearest cell of a finer raster would mostly miss.
    """
    with open_band(spec, grid) as band:
        plan = plan_alignment(spec.path, band.grid, grid, continuous=False)
        marks = Resampler(band, plan, grid, _meaning(spec, Meaning(keep=keep))).highest(mark)
    if plan.description:
        note(f"{spec.path.name}: {plan.description}.")
    return marks


def _meaning(spec: LayerSpec, meaning: Meaning) -> Meaning | None:
    """With what `spec` adds. None if it says that no value is a gap."""
    if spec.nodata == "none":
        return None
    keep = *meaning.keep, *raster_codes(spec, spec.values or ())
    return replace(meaning, keep=keep, nodata_stated=spec.nodata is not None)


def raster_codes(spec: LayerSpec, codes: tuple[int | float | str, ...]) -> list[float]:
    """`codes` as numbers. Whole ones stay exact, however large."""
    try:
        return [
            (int if code.strip("+- ").isdecimal() else float)(code)
            if isinstance(code, str)
            else code
            for code in codes
        ]
    except ValueError as error:
        raise InputError(
            f"{spec.path} holds numbers, but the study asks for {list(codes)}."
        ) from error


def write_raster(path: Path, array: Array, grid: Grid, *, nodata: float | None) -> None:
    """Write one band as a Cloud Optimized GeoTIFF. The same array always gives the same bytes.

    Overviews take the nearest cell, so they hold no value that the array lacks. Bools are written
    as bytes. The array may lie on any device. Safe to call from threads. A CRS that GeoTIFF keys
    cannot hold goes into a file beside it, NAME.tif.aux.xml, which GDAL and QGIS read.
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
            for stale in sidecars([Path(path)]):
                stale.unlink()
            Path(path).write_bytes(memory.getbuffer())  # GDAL can miss a full disk; Python cannot.
            with rasterio.open(memory.name) as written:
                has_sidecar = len(written.files) > 1
            if grid.crs and has_sidecar:
                wkt = escape(grid.crs.to_wkt(version="WKT2_2019"))
                Path(f"{path}.aux.xml").write_text(
                    f"<PAMDataset><SRS>{wkt}</SRS></PAMDataset>\n", encoding="utf-8"
                )
    except RasterioError as error:
        raise OutputError(f"Cannot write {path}: {error}.") from error
