"""Reading rasters onto a grid."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid, is_placed
from gsvm_gpu.grids.tiles import by_rows
from gsvm_gpu.io import categories
from gsvm_gpu.io.alignment import Shift, plan_alignment, window_under
from gsvm_gpu.io.bands import open_band
from gsvm_gpu.io.bands import parse_crs as parse_crs
from gsvm_gpu.io.gaps import Meaning
from gsvm_gpu.io.geotiff import class_type as class_type
from gsvm_gpu.io.geotiff import write_raster as write_raster
from gsvm_gpu.io.resampling import Resampler, check_size
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.progress import note


@dataclass(frozen=True, eq=False)
class Aligned:
    """A layer on the study's grid. `values` is 0 where `valid` is false.

    `labels` names the codes 1, 2, ... of a vector layer whose field holds text. `nodata` is the
    value that marked a raster's gaps, declared or not; `unit` and `crs` are the file's own.
    `doubtful_frame` is a value that was read as nodata round the edge, but could as well be data.
    """

    values: Array
    valid: Array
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
    urban: Collection[float] | None = None,
    masked: bool = False,
    zero_is_a_class: Callable[[bool], bool] | None = None,
) -> Aligned:
    """One band on `grid`. Gaps, declared or not, are not valid, nor are cells beyond the file.

    Classes keep their type and are resampled by the nearest cell. A `continuous` layer is
    interpolated or averaged where its cells differ from the grid's, and is at most float32.
    Values in `keep` are never taken for undeclared gaps. For a land map, give its `urban` codes,
    whether it is `masked`, and how to learn whether its `zero_is_a_class`. `amounts` are numbers in
    which 0 usually means "none".
    """
    with open_band(spec, grid) as band:
        plan = plan_alignment(spec.path, band.grid, grid, continuous=continuous)
        scaled = continuous and (band.scale, band.offset) != (1, 0)
        as_float = continuous and (band.dtype.itemsize > 2 or scaled or not isinstance(plan, Shift))
        meaning = Meaning(continuous, keep, urban, False, masked, amounts, zero_is_a_class)
        resampler = Resampler(band, plan, grid, _meaning(spec, meaning))
        values, valid = resampler.read(np.dtype(np.float32) if as_float else band.dtype)
    if scaled or (values.dtype.kind == "f" and not continuous):
        values = _adjusted(values, valid, (band.scale, band.offset) if scaled else None)
    alignment = plan.description + ("" if isinstance(plan, Shift) else f" ({plan.method})")
    if alignment:
        note(f"{spec.path.name}: {alignment}.")
    nodata = resampler.gaps[0].value if resampler.gaps else band.nodata
    doubtful = next((gap.value for gap in resampler.gaps if gap.doubtful), None)
    own = band.grid
    return Aligned(values, valid, {}, str(own), alignment, nodata, band.unit, own.crs, doubtful)


def _adjusted(values: Array, valid: Array, scaling: tuple[float, float] | None) -> Array:
    """Numbers with their scale and offset applied, or else classes as whole numbers."""

    def adjust(rows: slice) -> Array:
        part, xp = values[rows], backend_of(values).xp
        if scaling:
            return (part.astype(float) * scaling[0] + scaling[1]) * valid[rows]
        whole = xp.rint(part)  # Arithmetic in a GIS leaves classes such as 1.0000001.
        return xp.where(abs(part - whole) < 1e-6 * abs(whole), whole, part)

    return by_rows(adjust, values, values.dtype)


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
) -> Array:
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
    """`codes` as numbers. Whole ones stay exact, however large. Names are the raster's own."""
    found: list[float] = []
    for code in codes:
        if not isinstance(code, str):
            found.append(code)
            continue
        try:
            found.append((int if code.strip("+- ").isdecimal() else float)(code))
        except ValueError:
            found += _codes_named(spec, code)
    return found


def _codes_named(spec: LayerSpec, name: str) -> list[int]:
    legend = categories.read_legend(spec.path, spec.band or 1)
    if not legend.names:
        raise InputError(f"{spec.path} holds numbers, but the study asks for {[name]}.")
    try:
        return legend.codes(name)
    except InputError as error:
        raise InputError(f"{spec.path}: {error}") from error
