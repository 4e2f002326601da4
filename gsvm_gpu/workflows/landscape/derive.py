"""Making one driver's grid from what the study file says of it."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.drivers.decay import density_distance
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to, fill_gaps
from gsvm_gpu.drivers.interpolation import dasymetric, idw
from gsvm_gpu.drivers.terrain import slope
from gsvm_gpu.drivers.travel import cost_distance
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.growth.roads import LEVELS
from gsvm_gpu.io.layers import read_areas, read_chosen, read_features, read_layer
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.drivers import DriverSpec
from gsvm_gpu.io.tables import list_codes, match_key, read_lookup
from gsvm_gpu.progress import note

_DISTANCES = ("distance", "buffer", "cost_distance")
_MINUTES_A_METRE_AT_1_KMH = 0.06


@dataclass(frozen=True, eq=False)
class Sources:
    """What the drivers that follow the land are made from. `urban` may have grown since `state`."""

    state: LandState
    urban_codes: tuple[int, ...]
    urban: Array
    roads: Array | None


def derive(
    spec: DriverSpec, file: LayerSpec | None, sources: Sources | None, grid: Grid, backend: Backend
) -> tuple[Array, Array | None]:
    """A driver's values, finite everywhere, and which of them are real if any were filled."""
    size = grid.cell_size

    def chosen_cells() -> Array:
        if file:
            return backend.asarray(_cells_of_file(spec, file, grid))
        assert sources
        return _cells_of_land(spec, sources)

    if spec.derive in ("distance", "buffer"):
        if file and file.is_vector:
            metres = _distance_to_features(file, grid, backend)
        else:
            metres = _bounded(distance_to(chosen_cells(), size), grid)
        return (metres <= np.float32(spec.radius) if spec.radius else metres), None
    if spec.derive == "cost_distance":
        assert sources
        speeds = [spec.speeds.off_road, *(getattr(spec.speeds, level) for level in LEVELS)]
        pace = (_MINUTES_A_METRE_AT_1_KMH / np.array(speeds)).astype(np.float32)
        minutes = cost_distance(chosen_cells(), backend.asarray(pace)[sources.roads], size)
        return _bounded(minutes, grid, pace.max()), None
    if spec.derive in ("density", "density_distance"):
        assert spec.radius
        smooth = kernel_density if spec.derive == "density" else density_distance
        if not file or (file.values and not file.is_vector):
            return smooth(chosen_cells(), spec.radius, size), None
        return smooth(backend.asarray(_amounts(file, grid)), spec.radius, size), None
    assert file
    if spec.derive == "idw":
        places, amounts = _points(spec, file, grid)
        return idw(places, amounts, grid.shape, size, power=spec.power, device=backend.name), None
    if file.values or (file.is_vector and not file.field and spec.derive != "dasymetric"):
        return chosen_cells(), None
    if spec.derive == "dasymetric" or spec.table:
        districts, totals = map(backend.asarray, _district_totals(spec, file, grid))
        valid = backend.xp.isfinite(totals)[districts]
        if sources:
            totals = backend.xp.nan_to_num(totals)
            values = dasymetric(districts * sources.state.valid, totals, sources.urban)
            return kernel_density(values, spec.radius, size) if spec.radius else values, valid
        values = totals.astype(np.float32)[districts]
        fill(file, values, valid, grid)
        return values, valid
    values, valid = read_filled(file, grid, backend)
    return slope(values, size) if spec.derive == "slope" else values, valid


def read_filled(file: LayerSpec, grid: Grid, backend: Backend) -> tuple[Array, Array]:
    """A layer of numbers, in which each gap takes the nearest value, and where it had data."""
    layer = read_layer(file, grid, continuous=True)
    values, valid = backend.asarray(layer.values), backend.asarray(layer.valid)
    fill(file, values, valid, grid)
    return values, valid


def fill(file: LayerSpec, values: Array, valid: Array, grid: Grid) -> None:
    if not valid.any():
        raise InputError(f"{file.path} has no data on the grid. Check its extent and nodata value.")
    fill_gaps(values, valid, grid.cell_size)


def _cells_of_file(spec: DriverSpec, file: LayerSpec, grid: Grid) -> np.ndarray:
    cells = read_chosen(file, grid, thin=spec.derive in _DISTANCES)
    if not cells.any():
        chosen = f"of the values {list(file.values)}" if file.values else "to measure from"
        raise InputError(f"{file.path} has nothing {chosen} on the grid. Check the layer.")
    return cells


def _cells_of_land(spec: DriverSpec, sources: Sources) -> Array:
    if spec.of == "urban":
        return sources.urban
    if spec.of == "roads":
        return has_code(sources.roads, [LEVELS[str(name)] for name in spec.values or LEVELS])
    codes, state = [float(code) for code in spec.values or ()], sources.state
    cells = has_code(state.classes.read(slice(None)), codes) & state.valid
    if set(sources.urban_codes) <= set(codes):
        return cells | sources.urban
    return cells & (state.urban | ~sources.urban)  # Land that was built on has left its class.


def _bounded(values: Array, grid: Grid, per_metre: float = 1.0) -> Array:
    """With nothing to measure from, everything is as far as the grid is long."""
    if math.isinf(float(values[0, 0])):
        values.fill(per_metre * np.hypot(*np.multiply(grid.shape, grid.cell_size)))
    return values


def _distance_to_features(file: LayerSpec, grid: Grid, backend: Backend) -> Array:
    """Features beyond the grid's edge count too. If there are any, the host does the work."""
    features = read_features(file, grid)
    cells, beyond = features.burn(), features.beyond_grid()
    if not cells.any() and not len(beyond):
        raise InputError(f"{file.path} has nothing to measure from near the grid. Check the layer.")
    metres = distance_to(cells if len(beyond) else backend.asarray(cells), grid.cell_size)
    if len(beyond):
        tree = scipy.spatial.KDTree(beyond * grid.cell_size)
        down, across = (
            side * np.minimum(np.arange(lines), np.arange(lines)[::-1])
            for lines, side in zip(grid.shape, grid.cell_size, strict=True)
        )
        for rows in grid.strips():  # Only a cell nearer the edge than any feature can gain.
            doubtful = metres[rows] > np.minimum.outer(down[rows], across)
            places = (np.argwhere(doubtful) + np.array([rows.start, 0])) * grid.cell_size
            metres[rows][doubtful] = np.minimum(metres[rows][doubtful], tree.query(places)[0])
    return backend.asarray(metres)


def _amounts(file: LayerSpec, grid: Grid) -> np.ndarray:
    """What a density sums: a raster's values, or the count or field of a vector's features."""
    if not file.is_vector:
        return read_layer(file, grid, continuous=True).values
    features = read_features(file, grid)
    weights = None if file.values else _numbers(file, features.values)
    if not features.are_points:
        return features.burn(None if weights is None else weights.astype(np.float32))
    return features.count(weights)


def _numbers(file: LayerSpec, values: np.ndarray | None) -> np.ndarray | None:
    try:
        return None if values is None else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{file.path}: the field {file.field} holds text; expected numbers. Name another field."
        ) from error


def _look_up(spec: DriverSpec, file: LayerSpec, names: list[str]) -> np.ndarray:
    """The table's value for each district, or NaN."""
    assert spec.table
    lookup = read_lookup(spec.table, file.field, spec.column)
    values = np.array([lookup.get(match_key(name), np.nan) for name in names])
    missing = [name for name, value in zip(names, values, strict=True) if np.isnan(value)]
    if len(missing) == len(names):
        raise InputError(
            f"{spec.table} lists {list_codes(lookup)}; expected the districts of "
            f"{file.path}, such as {list_codes(names)}. Check field and the table's columns."
        )
    if missing:
        note(f"{spec.table.name} has no value for {len(missing)} districts: {list_codes(missing)}.")
    return values


def _points(spec: DriverSpec, file: LayerSpec, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Places and values to interpolate: points, or the centres of districts."""
    if file.is_vector:
        features = read_features(file, grid)
        if features.values is None or not len(features.values):
            raise InputError(f'{file.path}: idw needs features near the grid, and field = "...".')
        names = list(map(str, features.values))
        values = _look_up(spec, file, names) if spec.table else _numbers(file, features.values)
        places = features.centres()
    else:
        districts, totals = _district_totals(spec, file, grid)
        sums = np.zeros((3, len(totals)))
        for rows in grid.strips():
            row, column = np.mgrid[rows, : grid.shape[1]].reshape(2, -1)
            sums += [
                np.bincount(districts[rows].ravel(), w, len(totals)) for w in (row, column, None)
            ]
        places, values = (sums[:2, 1:] / sums[2, 1:]).T, totals[1:]
    assert values is not None
    return places[np.isfinite(values)], values[np.isfinite(values)]


def _district_totals(
    spec: DriverSpec, file: LayerSpec, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """A grid of indices into the districts' values, of which the first, for no district, is NaN."""
    if spec.table:
        areas = read_areas(file, grid)
        return areas.index, np.append(np.nan, _look_up(spec, file, list(areas.names)))
    if not (file.is_vector and file.field):
        raise InputError(
            f'{file.path}: derive = "{spec.derive}" needs a value for each district. '
            'Add table = "values.csv", or for a vector file a field of numbers.'
        )
    features = read_features(file, grid)
    totals = _numbers(file, features.values)
    assert totals is not None
    numbers = np.arange(1, len(totals) + 1, dtype=np.min_scalar_type(len(totals)))
    return features.burn(numbers), np.append(np.nan, totals)
