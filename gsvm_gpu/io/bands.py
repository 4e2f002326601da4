"""One band of a user's raster: where it lies, and its cells without what the file masks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import CRSError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import WGS84, Grid, is_placed
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.io import netcdf
from gsvm_gpu.io.arrays import array_band
from gsvm_gpu.io.gaps import has_data
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.offline import open_part, open_raster
from gsvm_gpu.io.study.layers import LayerSpec

_HOST = Backend("cpu")
_USUAL_BLOCK = 512
Cells = tuple[Array, Array]
"""Values, and where they are data. The values are 0 elsewhere."""


class Band(ABC):
    """The band that `spec` names. In `grid`, its longitudes are those nearest to `study`'s."""

    dtype: np.dtype
    scale: float
    offset: float
    unit: str
    backend = _HOST
    """Where its cells are."""
    block_rows = 1
    """The rows that are decoded together."""

    def __init__(
        self, spec: LayerSpec, nodata: float | None, own: Grid, study: Grid | None
    ) -> None:
        if spec.field or spec.layer:
            raise InputError(f"{spec.path} is a raster; field and layer apply to vector files.")
        stated = None if spec.nodata == "none" else spec.nodata
        self.path, self.nodata = spec.path, nodata if spec.nodata is None else stated
        self.spec = spec
        self.grid, self._first_column, self._period = _beside(own, study)

    def read(self, rows: slice, columns: slice) -> Cells:
        """A window of `grid`."""
        start = (columns.start + self._first_column) % self._period
        stop = start + columns.stop - columns.start
        if stop <= self._period:
            return self._read(rows, slice(start, stop))
        sides = slice(start, self._period), slice(0, stop - self._period)
        values, present = zip(*(self._read(rows, side) for side in sides), strict=True)
        return self.backend.xp.hstack(values), self.backend.xp.hstack(present)

    def _read(self, rows: slice, columns: slice) -> Cells:
        values, masked = self._stored(rows, columns)
        present = self.backend.xp.empty(values.shape, bool)
        for part in strips(values.shape, self.backend.window_cells(1 << 17)):
            present[part] = has_data(values[part], self.nodata)
            if masked is not None:
                present[part] &= ~masked[part]
            if self.backend != _HOST or not present[part].all():
                bits = values[part].view(f"u{values.itemsize}")
                bits *= present[part]  # Quicker than a masked copy, and as bits it clears NaN too.
        return values, present

    def files(self) -> list[Path]:
        """All that it is read from."""
        return []

    @abstractmethod
    def _stored(self, rows: slice, columns: slice) -> tuple[Array, Array | None]:
        """A new array of a window's values, and where a mask hides them if there is one."""


class _FileBand(Band):
    def __init__(
        self, dataset: DatasetReader, spec: LayerSpec, own: Grid, study: Grid | None
    ) -> None:
        self._dataset, self._number = dataset, _band_number(dataset, spec)
        index = self._number - 1
        super().__init__(spec, dataset.nodatavals[index], own, study)
        self.dtype, self.unit = np.dtype(dataset.dtypes[index]), dataset.units[index] or ""
        self.scale, self.offset = dataset.scales[index], dataset.offsets[index]
        # A VRT's own blocks say nothing of its sources'.
        self.block_rows = (
            _USUAL_BLOCK if dataset.driver == "VRT" else dataset.block_shapes[index][0]
        )
        flags = set(dataset.mask_flag_enums[index])
        self._has_mask = MaskFlags.alpha not in flags and (
            MaskFlags.per_dataset in flags or not flags
        )
        self._alpha = _alpha_number(dataset, self._number)

    def files(self) -> list[Path]:
        return [file for file in map(Path, self._dataset.files) if file.exists()]

    def _stored(self, rows: slice, columns: slice) -> tuple[Array, Array | None]:
        window, masked = Window.from_slices(rows, columns), None
        values = self._dataset.read(self._number, window=window)
        if self._has_mask:
            masked = self._dataset.read_masks(self._number, window=window) == 0
        if self._alpha:
            clear = ~(self._dataset.read(self._alpha, window=window) > 0)
            masked = clear if masked is None else masked | clear
        return values, masked


class _MemoryBand(Band):
    """An array that does not say where it lies has the cells of the land maps."""

    def __init__(self, layer: InMemory, spec: LayerSpec, study: Grid | None) -> None:
        self._array = array = array_band(layer, spec.band, spec.variable)
        shape, about = array.values.shape, array.attributes
        own = study if layer.is_bare or array.transform is None else None
        if own and own.shape != shape:
            raise InputError(
                f"{layer} has the shape {shape}, and the land maps have {own.shape}. A bare array "
                "must match them cell by cell. For another grid, give a DataArray with coordinates."
            )
        own = own or _own_grid(spec, shape, array.transform or Affine.identity(), array.crs, study)
        super().__init__(spec, array.nodata, own, study)
        self.dtype, self.backend = array.dtype, backend_of(array.values)
        self.scale, self.offset = about.get("scale_factor", 1), about.get("add_offset", 0)
        self.unit = str(about.get("units", ""))

    def _stored(self, rows: slice, columns: slice) -> tuple[Array, Array | None]:
        return self._array.window(rows, columns)


@contextmanager
def open_band(spec: LayerSpec, study: Grid | None = None, *, again: bool = False) -> Iterator[Band]:
    """GDAL's errors within the block become an InputError that names the file.

    When a file is opened `again`, the files that it refers to are not checked a second time.
    """
    if isinstance(spec.path, InMemory):
        yield _MemoryBand(spec.path, spec, study)
        return
    with ExitStack() as stack:
        dataset = stack.enter_context((open_part if again else open_raster)(spec.path))
        if part := netcdf.choose_variable(dataset, spec.path, spec.variable):
            dataset = stack.enter_context(open_part(spec.path, part))
        transform, degrees = dataset.transform, False
        if dataset.driver == "netCDF":
            dataset, transform, degrees = stack.enter_context(netcdf.oriented(dataset, spec.path))
        own = _own_grid(spec, dataset.shape, transform, dataset.crs, study, degrees)
        yield _FileBand(dataset, spec, own, study)


def _own_grid(
    spec: LayerSpec,
    shape: tuple[int, int],
    transform: Affine,
    crs: CRS | None,
    study: Grid | None,
    degrees: bool = False,
) -> Grid:
    if not 0 < abs(transform.determinant) < math.inf:
        raise InputError(f"{spec.path} has cells of no size. Georeference it again.")
    own = Grid(shape, transform, parse_crs(spec, crs))
    study_crs = study.crs if study else WGS84
    unstated = not spec.crs and not is_placed(own.crs) and is_placed(study_crs)
    if unstated and (degrees or _looks_like_degrees(own)):
        return replace(own, crs=study_crs if study_crs and study_crs.is_geographic else WGS84)
    return own


def same_cells(first: LayerSpec, second: LayerSpec) -> bool:
    """Whether one raster is a copy of the other. Strip by strip, so most answers are quick."""
    with open_band(first) as own, open_band(second) as other:
        if (shape := own.grid.shape) != other.grid.shape:
            return False
        backend = other.backend if own.backend == _HOST else own.backend
        for rows in strips(shape, backend.window_cells(1 << 16)):
            parts = (band.read(rows, slice(0, shape[1]))[0] for band in (own, other))
            if backend.xp.not_equal(*map(backend.asarray, parts)).any():
                return False
    return True


def parse_crs(spec: LayerSpec, own: CRS | str | None) -> CRS | None:
    """The layer's CRS: the study file's word for it, or else the file's `own`."""
    try:
        return CRS.from_user_input(spec.crs or own) if spec.crs or own else None
    except (CRSError, ValueError) as error:
        raise InputError(
            f'{spec.path}: unknown crs {spec.crs or own!r}; expected one such as "EPSG:32649".'
        ) from error


def _looks_like_degrees(grid: Grid) -> bool:
    """Cells of under one unit within the range of degrees, and not counted from a corner at 0."""
    west, south, east, north = grid.bounds
    on_earth = -181 <= west < east <= 361 and -91 <= south < north <= 91
    from_corner = west == 0 and 0 in (south, north)
    return on_earth and abs(grid.transform.determinant) < 1 and not from_corner


def _beside(own: Grid, study: Grid | None) -> tuple[Grid, int, int]:
    """`own` moved round the globe to the study, or else to longitudes of -180 to 180.

    Also returns the file's column that now comes first, and the number after which they repeat.
    """
    a, b, c, d, e, f = own.transform[:6]
    height, width = own.shape
    west, _, east, _ = own.bounds
    if not (own.crs and own.crs.is_geographic and -361 <= west < east <= 361):
        return own, 0, width
    wanted = study.central_longitude() if study else 0
    if not math.isfinite(wanted):
        return own, 0, width
    period = round(360 / abs(a)) if a and not b and not d else 0
    is_global = 0 < period <= width and abs(period * abs(a) - 360) < 0.05 * abs(a)
    if study and is_global and study.transform != own.transform:
        first = round((wanted - c) / a - period / 2)
        return Grid((height, period), Affine(a, b, c + first * a, d, e, f), own.crs), first, period
    turns = round((wanted - (west + east) / 2) / 360)
    return replace(own, transform=Affine(a, b, c + 360 * turns, d, e, f)), 0, width


def _band_number(dataset: DatasetReader, spec: LayerSpec) -> int:
    bands = [colour for colour in dataset.colorinterp if colour != ColorInterp.alpha]
    if (spec.band is None and len(bands) > 1) or (spec.band or 1) > dataset.count:
        raise InputError(
            f"{spec.path} has {dataset.count} bands{f', so no band {spec.band}' * bool(spec.band)}"
            f'; expected one, or a choice among them such as {{ path = "{spec.path.name}", '
            "band = 1 }."
        )
    number = spec.band or 1
    if "complex" in dataset.dtypes[number - 1]:
        raise InputError(f"{spec.path} holds complex numbers; expected real ones.")
    return number


def _alpha_number(dataset: DatasetReader, number: int) -> int | None:
    """The band that says where band `number` is transparent, if there is one.

    GDAL calls the last of any four bands of bytes alpha, so there it has to look like it: opaque
    or clear throughout, beside a band that is not just another such map.
    """
    if dataset.colorinterp[-1] != ColorInterp.alpha or number == dataset.count:
        return None
    if dataset.count == 4 and dataset.dtypes[-1] == "uint8":
        shape = 2, min(dataset.height, 512), min(dataset.width, 512)
        band, alpha = np.isin(dataset.read([number, 4], out_shape=shape), (0, 255))
        if band.all() or not alpha.all():
            return None
    return int(dataset.count)
