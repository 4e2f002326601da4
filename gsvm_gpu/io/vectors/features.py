"""Points, lines and polygons as grids."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from rasterio.features import rasterize

from gsvm_gpu.backends import Array
from gsvm_gpu.drivers.classes import look_up
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.banding import in_bands
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import blank, with_halo
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.rasters import Aligned
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.io.vectors.files import LARGEST_EXACT_FLOAT
from gsvm_gpu.io.vectors.placement import surroundings

_BAND_CELLS = 1 << 22


@dataclass(frozen=True, eq=False)
class Features:
    """Shapes in the grid's CRS, each with its value of the layer's `field`, if one is named."""

    spec: LayerSpec
    shapes: np.ndarray
    values: np.ndarray | None
    blanks: np.ndarray
    """The shapes that are left out because their field is blank."""
    grid: Grid
    origin: str
    alignment: str
    overlaps: bool
    """Whether the extent of the whole layer meets the grid, and not only its surroundings."""

    def numbers(self) -> np.ndarray:
        """The field's values in float64, also where they are stored as text."""
        assert self.values is not None
        for value in dict.fromkeys(self.values) if self.values.dtype == object else ():
            try:
                float(value)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{self.spec.path}: the field {self.spec.field} holds text ({value!r}); "
                    "expected numbers. Name another field, or for a driver add values, a table or "
                    "categorical = true."
                ) from error
        return self.values.astype(np.float64)

    def burn(
        self, values: np.ndarray | None = None, *, highest_wins: bool = False, thin: bool = False
    ) -> Array:
        """A grid of each shape's value (by default 1) and 0 elsewhere.

        A polygon takes the cells whose centres it holds, and a line a thread one cell wide. Where
        shapes overlap the later wins, or else the highest. With `thin`, polygons also take the
        cells of those parts that slip between the centres.
        """
        values = np.ones(len(self.shapes), np.uint8) if values is None else values
        order = np.argsort(values, kind="stable") if highest_wins else slice(None)
        burnt = _rasterize(self.shapes[order], values[order], self.grid)
        return self._with_thin_parts(burnt, values) if thin else burnt

    def covered(self, *, thin: bool = False) -> Array:
        """True on the cells that `burn` marks."""
        return kept(self.burn(thin=thin).view(bool))

    def _with_thin_parts(self, burnt: Array, values: np.ndarray) -> Array:
        parts, owners = _single_parts(self.shapes)
        if not (is_polygon := shapely.get_dimensions(parts) == 2).any():
            return burnt
        polygons, values = parts[is_polygon], values[owners[is_polygon]]
        grid, side = self.grid, self._side
        outlines = shapely.clip_by_rect(shapely.boundary(polygons), *grid.bounds)
        is_small, reaching = shapely.area(polygons) < side**2, _reaching(polygons, grid)

        def complete(rows: slice) -> np.ndarray:
            (wide, own), near = with_halo(rows, 1, grid.shape[0]), reaching(rows)
            band = burnt[wide].copy()
            cells, index = _cells_under(shapely.segmentize(outlines[near], side / 2), grid, rows)
            cells[:, 0] += own.start
            marks = values[near][index]
            missed = np.ones(len(cells), bool)  # A wide part's outline runs beside its own cells.
            for step in np.argwhere(np.ones((3, 3))) - 1:
                missed &= band[*np.clip(cells + step, 0, np.subtract(band.shape, 1)).T] < marks
            np.maximum.at(band, tuple(cells[missed].T), marks[missed])
            small = near[is_small[near]]
            cells, index = _cells_under(shapely.point_on_surface(polygons[small]), grid, rows)
            np.maximum.at(band[own], tuple(cells.T), values[small][index])
            return band[own]

        return _in_bands(complete, grid, values.dtype)

    def amounts(self, weights: np.ndarray | None, grid: Grid) -> Array:
        """What a density sums in each cell of `grid`, which may reach beyond the study's.

        A point counts 1, and a feature's weight is shared among its points. Among points, a line
        or polygon is one more place, such as a shop that is mapped as its building. Otherwise each
        cell that it covers counts, and a polygon smaller than a cell counts its share of one.
        """
        parts, owners = _single_parts(self.shapes)
        dimensions, areas = shapely.get_dimensions(parts), shapely.area(parts) / self._side**2
        is_point = dimensions == 0
        each = np.ones(len(parts)) if weights is None else weights[owners]
        if is_point.mean() > 0.5 if weights is None and len(parts) else is_point.any():
            is_place = np.ones(len(parts), bool)
            each /= np.where(is_point & (weights is None), 1, np.bincount(owners)[owners])
        else:
            is_small = (dimensions == 2) & (areas < 1)
            is_place = is_point | is_small
            whole = 1 if weights is None else np.clip(np.bincount(owners, areas)[owners], 1e-12, 1)
            each *= np.where(is_small, areas / whole, 1)
        burn = _burner(parts[~is_place], each[~is_place].astype(np.float32), grid)
        cells, index = _cells_under(shapely.point_on_surface(parts[is_place]), grid)
        shares = each[is_place][index]

        def add_places(rows: slice) -> np.ndarray:
            sums, own = burn(rows), (cells[:, 0] >= rows.start) & (cells[:, 0] < rows.stop)
            np.add.at(sums, (cells[own, 0] - rows.start, cells[own, 1]), shares[own])
            return sums

        return _in_bands(add_places, grid, np.dtype(np.float32))

    def gaps(self, grid: Grid) -> Array:
        """True under polygons whose field is blank, unless others with a value cover them."""
        polygons = self.blanks[shapely.get_dimensions(self.blanks) == 2]
        if not len(polygons) or (shapely.get_dimensions(self.shapes) < 2).any():
            return blank(grid.shape, HOST)
        marks = np.repeat(np.array([1, 0], np.uint8), [len(polygons), len(self.shapes)])
        return _rasterize(np.append(polygons, self.shapes), marks, grid).view(bool)

    def aligned(self, *, continuous: bool = False) -> Aligned:
        """With a field, its values, valid under the shapes. Without, 1 and 0, valid everywhere."""
        about: dict[str, Any] = {"origin": self.origin, "alignment": self.alignment}
        if self.values is None:
            return Aligned(self.burn(), ~blank(self.grid.shape, HOST), **about)
        if self.values.dtype == object and not continuous:
            names = {match_key(name): str(name).strip() for name in self.values[::-1]}
            numbers = {key: number for number, key in enumerate(sorted(names), 1)}
            codes = [numbers[match_key(name)] for name in self.values]
            burnt = self.burn(np.array(codes, np.min_scalar_type(len(numbers))))
            return Aligned(burnt, burnt > 0, {numbers[key]: names[key] for key in numbers}, **about)
        values = self.numbers()
        if self.values.dtype.kind == "i" and (abs(values) >= LARGEST_EXACT_FLOAT).any():
            values = self.values
        elif (values.astype(np.float32) == values).all():
            values = values.astype(np.float32)
        index = self.numbered()  # GDAL would burn the values themselves as floats.
        return Aligned(look_up(np.insert(values, 0, 0), index), index > 0, **about)

    def numbered(self) -> Array:
        """A grid of each shape's number, from 1, and 0 elsewhere."""
        count = len(self.shapes)
        return self.burn(np.arange(1, count + 1, dtype=np.min_scalar_type(count)))

    def centres(self) -> np.ndarray:
        """Each shape's centroid as a fractional row and column, whole at a cell's centre."""
        return _positions(shapely.centroid(self.shapes), self.grid)[0]

    def beyond_grid(self) -> np.ndarray:
        """Points a cell apart along what lies off the grid, in the form of `centres`."""
        inside = shapely.box(*self.grid.bounds)
        leaving = shapely.make_valid(self.shapes[~shapely.covers(inside, self.shapes)])
        nearby = shapely.intersection(leaving, shapely.box(*surroundings(self.grid)))
        points = _positions(shapely.segmentize(nearby, self._side), self.grid)[0]
        return points[((points < -0.5) | (points >= np.subtract(self.grid.shape, 0.5))).any(axis=1)]

    def overhang(self) -> np.ndarray:
        """How many rows and columns the shapes reach beyond the grid, on its farther side."""
        points, last = _positions(self.shapes, self.grid)[0], np.subtract(self.grid.shape, 1)
        return np.floor(np.maximum(-points, points - last).max(axis=0, initial=0) + 0.5)

    @property
    def _side(self) -> float:
        return float(abs(self.grid.transform.determinant) ** 0.5)


def _in_bands(work: Callable[[slice], np.ndarray], grid: Grid, dtype: np.dtype) -> Array:
    height = max(1, _BAND_CELLS // grid.shape[1])
    return in_bands(lambda rows: [work(rows)], blank(grid.shape, HOST), height, dtype)[0]


def _rasterize(shapes: np.ndarray, values: np.ndarray, grid: Grid) -> Array:
    return _in_bands(_burner(shapes, values, grid), grid, values.dtype)


def _burner(shapes: np.ndarray, values: np.ndarray, grid: Grid) -> Callable[[slice], np.ndarray]:
    reaching = _reaching(shapes, grid)

    def burn(rows: slice) -> np.ndarray:
        band, near = grid.part(rows, slice(0, grid.shape[1])), reaching(rows)
        burnt = np.zeros(band.shape, values.dtype)
        if len(near):
            pairs = zip(_as_geojson(shapes[near]), values[near].tolist(), strict=True)
            rasterize(pairs, out=burnt, transform=band.transform)
        return burnt

    return burn


def _reaching(shapes: np.ndarray, grid: Grid) -> Callable[[slice], np.ndarray]:
    """Gives the indices of the shapes that may reach some rows."""
    bounds = shapely.bounds(shapes)
    corners = grid.index(bounds[:, [0, 0, 2, 2]], bounds[:, [1, 3, 1, 3]])[1]
    top, bottom = corners.min(axis=1) - 1, corners.max(axis=1) + 1
    return lambda rows: np.flatnonzero((top < rows.stop) & (bottom > rows.start))


def _as_geojson(shapes: np.ndarray) -> Iterable[Any]:
    """Converted all at once where they are of one kind. One by one takes several times as long."""
    try:
        kind, vertices, offsets = shapely.to_ragged_array(shapes, include_z=False)
    except ValueError:
        return shapes
    nested = vertices.tolist()
    for starts in offsets:
        nested = [nested[start:stop] for start, stop in pairwise(starts.tolist())]
    name = next(shape.geom_type for shape in shapes if shape.geom_type.upper() == kind.name)
    return ({"type": name, "coordinates": each} for each in nested)


def _single_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Single points, lines and polygons, and the index of the shape that each is part of."""
    owners = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owners = owners[index]
    kept = ~shapely.is_empty(shapes)
    return shapes[kept], owners[kept]


def _positions(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's row and column, whole at a cell's centre, and the index of its shape."""
    vertices, index = shapely.get_coordinates(shapes, return_index=True)
    columns, rows = grid.index(*vertices.T)
    return np.column_stack([rows, columns]) - 0.5, index


def _cells_under(
    shapes: np.ndarray, grid: Grid, rows: slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """`_positions` in whole cells, of the vertices in some `rows`, counted from the first."""
    (positions, index), lines = _positions(shapes, grid), range(grid.shape[0])[rows]
    cells = np.floor(positions + 0.5) - (lines.start, 0)
    inside = ((cells >= 0) & (cells < (len(lines), grid.shape[1]))).all(axis=1)
    return cells[inside].astype(np.int64), index[inside]
