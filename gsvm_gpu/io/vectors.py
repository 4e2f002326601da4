"""Reading points, lines and polygons onto a grid. Needs the `vector` extra."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import warp
from rasterio.errors import RasterioError
from rasterio.features import rasterize

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid, crs_name, gdal_errors
from gsvm_gpu.io.alignment import check_overlap
from gsvm_gpu.io.offline import ignoring
from gsvm_gpu.io.rasters import Aligned, parse_crs
from gsvm_gpu.io.study.layers import LayerSpec
from gsvm_gpu.io.tables import list_codes, match_key
from gsvm_gpu.progress import note

_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb\x03"}
# How the names of GeoJSON's types begin, after any "Multi".
_GEOJSON_TYPES = ("Feature", "GeometryCollection", "Point", "LineString", "Polygon")
_UNREADABLE = (DataSourceError, DataLayerError, ValueError, zipfile.BadZipFile, RecursionError)


@dataclass(frozen=True, eq=False)
class Features:
    """Shapes in the grid's CRS, each with its value of the layer's `field`, if one is named."""

    shapes: np.ndarray
    values: np.ndarray | None
    grid: Grid
    origin: str
    alignment: str

    @property
    def are_points(self) -> bool:
        return bool((shapely.get_dimensions(self.shapes) == 0).all())

    def burn(self, values: np.ndarray | None = None, *, highest_wins: bool = False) -> np.ndarray:
        """A grid of each shape's value (by default 1) and 0 elsewhere.

        A polygon takes the cells whose centres it holds, and a line a thread one cell wide. Where
        shapes overlap the later wins, or else the highest.
        """
        values = np.ones(len(self.shapes), np.uint8) if values is None else values
        burnt = np.zeros(self.grid.shape, values.dtype)
        if len(values):
            order = np.argsort(values) if highest_wins else slice(None)
            pairs = zip(self.shapes[order], values[order].tolist(), strict=True)
            rasterize(pairs, out=burnt, transform=self.grid.transform)
        return burnt

    def count(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of points in each cell, or the sum of their `weights`, as float32."""
        owners = shapely.get_coordinates(self.shapes, return_index=True)[1]
        cells = np.floor(self._cells(self.shapes) + 0.5).astype(np.int64)
        inside = ((cells >= 0) & (cells < self.grid.shape)).all(axis=1)
        sums = np.zeros(self.grid.shape, np.float32)
        np.add.at(sums, tuple(cells[inside].T), 1 if weights is None else weights[owners[inside]])
        return sums

    def aligned(self) -> Aligned:
        """With a field, its values, valid under the shapes. Without, 1 and 0, valid everywhere."""
        about: dict[str, Any] = {"origin": self.origin, "alignment": self.alignment}
        if self.values is None:
            return Aligned(self.burn(), np.ones(self.grid.shape, bool), **about)
        if self.values.dtype != object:
            values = self.values.astype(np.float64)
            fits = (values.astype(np.float32) == values).all()
            burnt = self.burn(values.astype(np.float32) if fits else values)
            return Aligned(burnt, self.burn().view(bool), **about)
        names = {match_key(name): str(name).strip() for name in self.values[::-1]}
        numbers = {key: number for number, key in enumerate(sorted(names), 1)}
        codes = [numbers[match_key(name)] for name in self.values]
        burnt = self.burn(np.array(codes, np.min_scalar_type(len(numbers))))
        return Aligned(burnt, burnt > 0, {numbers[key]: names[key] for key in numbers}, **about)

    def centres(self) -> np.ndarray:
        """Each shape's centroid as a fractional row and column, whole at a cell's centre."""
        return self._cells(shapely.centroid(self.shapes))

    def beyond_grid(self) -> np.ndarray:
        """Points a cell apart along what lies off the grid, in the form of `centres`."""
        inside = shapely.box(*self.grid.bounds)
        leaving = shapely.make_valid(self.shapes[~shapely.covers(inside, self.shapes)])
        nearby = shapely.intersection(leaving, shapely.box(*_surroundings(self.grid)))
        step = abs(self.grid.transform.determinant) ** 0.5
        points = self._cells(shapely.segmentize(nearby, step))
        return points[((points < -0.5) | (points >= np.subtract(self.grid.shape, 0.5))).any(axis=1)]

    def _cells(self, shapes: np.ndarray) -> np.ndarray:
        columns, rows = self.grid.index(*shapely.get_coordinates(shapes).T)
        return np.column_stack([rows, columns]) - 0.5


def read_features(spec: LayerSpec, grid: Grid) -> Features:
    """The features within a grid's length of `grid`, and whose `field` is one of `values`.

    Those with no shape, or with no value in the field, are left out.
    """
    shapes, values, own_crs = _read(spec)
    kept = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if not kept.any():
        raise InputError(f"{spec.path} holds no shapes; expected points, lines or polygons.")
    if not kept.all():
        note(f"{spec.path.name}: {np.sum(~kept):,} features have no usable shape and are left out.")
    crs = parse_crs(spec, own_crs)
    origin = f"{kept.sum():,} features, {crs_name(crs)}"
    if crs and not grid.crs:
        alignment, crs = "taken to share the land maps' unstated CRS", None
    elif grid.crs and not crs:
        alignment = f"no CRS; taken to share the land maps' {crs_name(grid.crs)}"
    else:
        alignment = f"reprojected from {crs_name(crs)}" if crs != grid.crs else ""
    check_overlap(spec.path, tuple(shapely.total_bounds(shapes[kept])), crs, grid)
    if values is not None:
        kept &= _chosen(spec, values)
    around, reproject = _surroundings(grid), crs and crs != grid.crs
    try:
        with gdal_errors():
            around = warp.transform_bounds(grid.crs, crs, *around) if reproject else around
            if around[0] < around[2]:  # Otherwise it spans the date line.
                kept &= shapely.intersects(shapely.envelope(shapes), shapely.box(*around))
            shapes = shapes[kept]
            if reproject and len(shapes):
                shapes = shapely.transform(
                    shapes, lambda xy: np.column_stack(warp.transform(crs, grid.crs, *xy.T))
                )
    except RasterioError as error:
        raise InputError(
            f"Cannot reproject {spec.path} to {crs_name(grid.crs)}: {error}. Clip it to the region."
        ) from error
    if alignment:
        note(f"{spec.path.name}: {alignment}.")
    return Features(shapes, None if values is None else values[kept], grid, origin, alignment)


def _surroundings(grid: Grid) -> tuple[float, float, float, float]:
    west, south, east, north = grid.bounds
    margin = max(east - west, north - south)
    return west - margin, south - margin, east + margin, north + margin


def _chosen(spec: LayerSpec, values: np.ndarray) -> np.ndarray:
    keys = ["" if value is None or value != value else match_key(value) for value in values]
    present = set(keys) - {""}
    wanted = set(map(match_key, spec.values)) if spec.values else present
    if not wanted & present:
        raise InputError(
            f"{spec.path}: the field {spec.field} holds [{list_codes(sorted(present))}]; "
            f"expected {', '.join(sorted(wanted)) or 'some value'}. Correct field or values."
        )
    if absent := wanted - present:
        note(f"{spec.path.name}: no feature has {spec.field} = {', '.join(sorted(absent))}.")
    return np.array([key in wanted for key in keys])


def _read(spec: LayerSpec) -> tuple[np.ndarray, np.ndarray | None, str | None]:
    try:
        with ignoring(Warning):  # Of measured shapes and the like, which do no harm.
            source = _local_source(spec.path)
            layers = [name for name, kind in pyogrio.list_layers(source) if kind]
            layer = _pick(spec.path, "layer", spec.layer, layers)
            fields = list(pyogrio.read_info(source, layer=layer)["fields"])
            columns = (
                [_pick(spec.path, "field", spec.field, fields)] if spec.field or spec.values else []
            )
            about, _, shapes, values = pyogrio.raw.read(
                source, layer=layer, columns=columns, force_2d=True
            )
            shapes = shapely.from_wkb(shapes, on_invalid="ignore")
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(
            f"Cannot read {spec.path}: {str(error).rstrip('.')}. Expected a whole GeoPackage, "
            "shapefile, FlatGeobuf or GeoJSON (UTF-8) file; export it again."
        ) from error
    if columns and values[0].dtype.kind not in "biuf":
        return shapes, values[0].astype(object), about["crs"]
    return shapes, values[0] if columns else None, about["crs"]


def _pick(path: Path, kind: str, name: str | None, names: list[str]) -> str:
    """The layer or field called `name`, in any letter case, or the only one if none is named."""
    found = [name] if name in names else [n for n in names if not name or n.lower() == name.lower()]
    if len(found) != 1:
        wanted = f"one called {name}" if name else f'{kind} = "..." to choose one'
        raise InputError(
            f"{path} has the {kind}s {', '.join(names) or '(none)'}; expected {wanted}."
        )
    return found[0]


def _local_source(path: Path) -> str:
    """What to hand to GDAL, which goes by content, and whose other formats can name servers."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.lower().endswith(".shp")]
            names = [name for name in names if not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise ValueError(f"it holds {len(names)} shapefiles, not one")
            with archive.open(names[0]) as member:
                suffix, start, source = ".shp", member.read(16), f"/vsizip/{path}/{names[0]}"
    elif suffix in _SIGNATURES:
        with path.open("rb") as file:
            start = file.read(16)
        # pyogrio takes ! for the end of an archive's name, except in GDAL's own forms of a path.
        source = f"/vsisubfile/0,{path}" if "!" in str(path) else str(path)
    else:
        document = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=_outline, strict=False)
        if not str(document).removeprefix("Multi").startswith(_GEOJSON_TYPES):
            raise ValueError("it is not GeoJSON")
        return f"GeoJSON:{path}"
    if not start.startswith(_SIGNATURES[suffix]):
        raise ValueError(f"it does not start as a {suffix} file does")
    return source


def _outline(pairs: list[tuple[str, Any]]) -> str:
    """Reduce a JSON object to its type, refusing a CRS that GDAL would download."""
    for key, value in pairs:
        if key.lower() == "crs" and str(value).lower().startswith(("link", "url")):
            raise ValueError("its CRS is a link to elsewhere")
    return next((str(value) for key, value in pairs if key.lower() == "type"), "")
