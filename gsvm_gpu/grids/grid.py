"""Where the cells of a study lie, and how large they are on the ground."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS
from rasterio.errors import RasterioError

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.layer import strips

WGS84 = CRS.from_epsg(4326)
_EQUATOR_RADIUS = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.694_379_990_14e-3
_TRUSTED_SCALE_ERROR = 0.01


@dataclass(frozen=True)
class Grid:
    """`shape` is (rows, columns); `transform` takes (column, row) to coordinates in `crs`."""

    shape: tuple[int, int]
    transform: Affine
    crs: CRS | None = None

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, in the units of the CRS."""
        height, width = self.shape
        x, y = self.locate(np.array([0, width, 0, width]), np.array([0, 0, height, height]))
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    @cached_property
    def cell_size(self) -> tuple[float, float]:
        """A cell's height and width in metres.

        Cells in degrees, or in a projection that stretches the ground by over 1% (Web Mercator),
        are measured on the WGS 84 ellipsoid at the grid's centre. With no CRS, units are metres.
        """
        a, b, _, d, e, _ = self.transform[:6]
        height, width = math.hypot(b, e), math.hypot(a, d)
        if math.isclose(height, width, rel_tol=1e-9):
            height = width
        if self.crs and self.crs.is_geographic:
            return self.ground_size(self.shape[0] / 2)
        nominal = height * self._metres_a_unit, width * self._metres_a_unit
        if not is_placed(self.crs):
            return nominal
        ground = self.ground_size(self.shape[0] / 2)
        stretch = max(abs(real / said - 1) for real, said in zip(ground, nominal, strict=True))
        return ground if stretch > _TRUSTED_SCALE_ERROR else nominal

    @property
    def _metres_a_unit(self) -> float:
        return self.crs.units_factor[1] if self.crs else 1.0

    @property
    def relative_cell_size(self) -> tuple[float, float]:
        """A cell's height and width, in cell widths."""
        return self.cell_size[0] / self.cell_size[1], 1.0

    @cached_property
    def cell_area(self) -> float:
        """Square metres. Less than height times width where a projection shears the cells."""
        nominal = abs(self.transform.determinant) * self._metres_a_unit**2
        if not self.crs or not is_placed(self.crs):
            return nominal
        (down_east, across_east), (down_north, across_north) = self._sides(self.shape[0] / 2)
        ground = float(abs(down_east * across_north - across_east * down_north))
        stretched = abs(ground / nominal - 1) > 2 * _TRUSTED_SCALE_ERROR
        return ground if stretched or self.crs.is_geographic else nominal

    def ground_size(self, row: float) -> tuple[float, float]:
        """Height and width in metres of the middle cell of a row. NaN if it is off the Earth."""
        height, width = np.hypot(*self._sides(row))
        return float(height), float(width)

    def _sides(self, row: float) -> tuple[np.ndarray, np.ndarray]:
        """Metres east, and metres north, in a step down and a step across a row's middle cell."""
        x, y = self.locate(
            self.shape[1] / 2 + np.array([0, 0, -0.5, 0.5]), row + np.array([-0.5, 0.5, 0, 0])
        )
        longitude, latitude = np.radians(move_points(x, y, self.crs, WGS84))
        bulge = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude[2]) ** 2
        north = _EQUATOR_RADIUS * (1 - _ECCENTRICITY_SQUARED) / bulge**1.5
        east = _EQUATOR_RADIUS * math.cos(latitude[2]) / bulge**0.5
        turn = (longitude[1::2] - longitude[::2] + math.pi) % math.tau - math.pi
        return east * turn, north * (latitude[1::2] - latitude[::2])

    def central_longitude(self) -> float:
        """Degrees east of the grid's centre, in its own CRS if that has them. NaN if unknown."""
        x, y = self.locate(np.array([self.shape[1] / 2]), np.array([self.shape[0] / 2]))
        if self.crs and self.crs.is_geographic:
            return float(x[0])
        return float(move_points(x, y, self.crs, WGS84)[0, 0]) if is_placed(self.crs) else math.nan

    def part(self, rows: slice, columns: slice) -> "Grid":
        """The grid of a window."""
        shape = rows.stop - rows.start, columns.stop - columns.start
        return Grid(shape, self.transform @ Affine.translation(columns.start, rows.start), self.crs)

    def widened(self, down: int, across: int) -> tuple["Grid", tuple[slice, slice]]:
        """With so many more rows and columns on each side, and this grid's window on the result."""
        height, width = self.shape
        wide = self.part(slice(-down, height + down), slice(-across, width + across))
        return wide, (slice(down, down + height), slice(across, across + width))

    def locate(self, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x and y in the CRS of fractional columns and rows; 0, 0 is the grid's outer corner."""
        a, b, c, d, e, f = self.transform[:6]
        return a * columns + b * rows + c, d * columns + e * rows + f

    def index(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional columns and rows: the inverse of `locate`."""
        return Grid(self.shape, ~self.transform).locate(x, y)

    def strips(self, cells: int = 1 << 20) -> Iterator[slice]:
        """Slices of whole rows that cover the grid, each of at most `cells` cells or one row."""
        return strips(self.shape, cells)

    def coordinates(self, flat_cells: Array) -> Array:
        """Planar (x, y) in cell widths: whole numbers for square cells, so that ties are exact."""
        rows = flat_cells // self.shape[1]
        places = backend_of(rows).xp.empty((len(rows), 2))
        places[:, 0] = flat_cells - rows * self.shape[1]
        places[:, 1] = rows * self.relative_cell_size[0]
        return places

    def __str__(self) -> str:
        height, width = self.cell_size
        return (
            f"{self.shape[1]:,} x {self.shape[0]:,} cells of {width:.5g} x {height:.5g} m, "
            f"{crs_name(self.crs)}"
        )


@contextmanager
def gdal_errors() -> Iterator[None]:
    """Raise every error of rasterio's as a `RasterioError`.

    Its warping and copying let GDAL's errors out under private classes, with no public base.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, RasterioError) or not type(error).__module__.startswith("rasterio."):
            raise
        raise RasterioError(str(error)) from error


def is_placed(crs: CRS | None) -> bool:
    """Whether there is a CRS that is tied to the Earth. A local one gives only a unit."""
    return bool(crs and (crs.is_geographic or crs.is_projected))


def move_points(x: np.ndarray, y: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """x and y in another CRS, as two rows. NaN where a point has no place in it."""
    try:
        with gdal_errors():
            moved = np.array(warp.transform(source, target, x, y))
    except RasterioError:
        return np.full((2, len(x)), np.nan)
    return np.where(np.isfinite(moved), moved, np.nan)


def crs_name(crs: CRS | None) -> str:
    if not crs:
        return "no CRS"
    authority = crs.to_authority()
    return ":".join(authority) if authority else crs.to_proj4() or "a local CRS"


def describe_extent(bounds: tuple[float, float, float, float], crs: CRS | None) -> str:
    west, south, east, north = bounds
    return f"x {west:.9g} to {east:.9g}, y {south:.9g} to {north:.9g} ({crs_name(crs)})"
