"""Making one driver's grid from what the study file says of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.drivers.classes import has_code, look_up
from gsvm_gpu.drivers.decay import DECAY_REACH, density_distance
from gsvm_gpu.drivers.density import GAUSSIAN_REACH, kernel_density
from gsvm_gpu.drivers.distance import distance_to, filled
from gsvm_gpu.drivers.interpolation import dasymetric, idw
from gsvm_gpu.drivers.travel import cost_distance
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.banding import cropped
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.layer import Layer, Window
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import by_rows, cellwise, over_strips
from gsvm_gpu.growth.roads import LEVELS
from gsvm_gpu.io.layers import read_areas, read_chosen, read_features
from gsvm_gpu.io.rasters import reaches_beyond
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.drivers import DriverSpec
from gsvm_gpu.io.tables import list_codes, match_key, read_lookup
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.surfaces import (
    Surface,
    fill,
    read_amounts,
    read_filled,
    read_slope_of_heights,
)

_MINUTES_A_METRE_AT_1_KMH = 0.06
# Each with the number of radii within which a feature counts.
_DENSITIES: dict[str, tuple[Callable[..., Array], float]] = {
    "density": (kernel_density, GAUSSIAN_REACH),
    "density_distance": (density_distance, DECAY_REACH),
}
_MARGIN_OF_SMALL_GRIDS = 1024  # Cells. Larger grids are widened by at most their own size.
_RASTER_MARGIN = 512  # Cells. Unlike features, all of them have to be read and searched.


@dataclass(frozen=True, eq=False)
class Sources:
    """What the drivers that follow the land are made from. `urban` may have grown since `state`."""

    state: LandState
    urban_codes: tuple[int, ...]
    urban: Array
    roads: Array | None


def derive(
    spec: DriverSpec,
    file: LayerSpec | None,
    sources: Sources | None,
    grid: Grid,
    backend: Backend,
    lands: Sequence[Layer] = (),
) -> Surface:
    """`lands` is as for `read_filled`."""
    size = grid.cell_size

    def chosen_cells() -> Array:
        if file:
            return backend.asarray(_cells_of_file(spec, file, grid))
        assert sources
        return _cells_of_land(spec, sources)

    if spec.derive in ("distance", "buffer"):
        if file:
            metres = distance_to_layer(file, grid, backend)
            if _is_endless(metres):
                raise _nothing_chosen(file, "near")
        else:
            metres = _bounded(distance_to(chosen_cells(), size), grid)
        return Surface(metres <= np.float32(spec.radius) if spec.radius else metres)
    if spec.derive == "cost_distance":
        assert sources
        speeds = [spec.speeds.off_road, *(getattr(spec.speeds, level) for level in LEVELS)]
        pace = (_MINUTES_A_METRE_AT_1_KMH / np.array(speeds)).astype(np.float32)
        minutes = cost_distance(chosen_cells(), backend.asarray(pace)[sources.roads], size)
        return Surface(_bounded(minutes, grid, pace.max()))
    if spec.derive in ("density", "density_distance"):
        assert spec.radius
        smooth, reach = _DENSITIES[spec.derive]
        if not file:
            return Surface(smooth(chosen_cells(), spec.radius, size))
        if file.is_vector:
            amounts, own = _amounts_of_features(spec, file, reach * spec.radius, grid, backend)
        else:
            wide, own = _widened_for(file, reach * spec.radius, grid)
            amounts = read_amounts(file, spec.gaps, wide, backend, own)
        return Surface(cropped(smooth(amounts.values, spec.radius, size), own), amounts.valid)
    assert file
    if spec.derive == "idw":
        places, numbers = _points(spec, file, grid)
        return Surface(
            idw(places, numbers, grid.shape, size, power=spec.power, device=backend.name)
        )
    if file.values and not file.is_vector:
        return read_amounts(file, spec.gaps, grid, backend)
    if file.values or (file.is_vector and not file.field and spec.derive != "dasymetric"):
        return Surface(chosen_cells())
    if spec.derive == "dasymetric" or spec.table:
        districts, totals = map(backend.asarray, _district_totals(spec, file, grid))
        valid = kept(look_up(backend.xp.isfinite(totals), districts))
        if sources:
            totals = backend.xp.nan_to_num(totals)
            values = dasymetric(districts * sources.state.valid, totals, sources.urban)
            values = _fill_settled(kept(values), valid, sources.urban, grid)
            return Surface(
                kernel_density(values, spec.radius, size) if spec.radius else values, valid
            )
        return Surface(
            fill(file, look_up(totals.astype(np.float32), districts), valid, grid), valid
        )
    if spec.derive == "slope":
        return read_slope_of_heights(file, grid, backend)
    return read_filled(file, grid, backend, lands)


def _fill_settled(values: Array, valid: Array, urban: Array, grid: Grid) -> Array:
    """In a district with no total, urban cells take the value of the nearest in another."""
    gaps = urban & ~valid
    if not gaps.any() or not (known := urban & valid).any():
        return values
    return cellwise(np.where, gaps, filled(values.copy(), known, grid.cell_size), values)


def _cells_of_file(spec: DriverSpec, file: LayerSpec, grid: Grid) -> Array:
    cells = read_chosen(file, grid, thin=spec.derive == "cost_distance")
    if not cells.any():
        raise _nothing_chosen(file, "on")
    return cells


def _nothing_chosen(file: LayerSpec, where: str) -> InputError:
    chosen = f"of the values {list(file.values)}" if file.values else "to measure from"
    return InputError(f"{file.path} has nothing {chosen} {where} the grid. Check the layer.")


def _cells_of_land(spec: DriverSpec, sources: Sources) -> Array:
    if spec.of == "urban":
        return sources.urban
    if spec.of == "roads":
        return has_code(sources.roads, [LEVELS[str(name)] for name in spec.values or LEVELS])
    codes, state = [float(code) for code in spec.values or ()], sources.state
    cells = has_code(state.classes.read(slice(None)), codes) & state.valid
    if sources.urban_codes and set(sources.urban_codes) <= set(codes):
        return cells | sources.urban
    return cells & (state.urban | ~sources.urban)  # Land that was built on has left its class.


def _bounded(values: Array, grid: Grid, per_metre: float = 1.0) -> Array:
    """With nothing to measure from, everything is as far as the grid is long."""
    if not _is_endless(values):
        return values
    length = per_metre * np.hypot(*np.multiply(grid.shape, grid.cell_size))
    return cellwise(np.minimum, values, np.float32(length))


def _is_endless(distances: Array) -> bool:
    return math.isinf(distances[:1, :1].item())


def _widened_for(raster: LayerSpec, metres: float, grid: Grid) -> tuple[Grid, Window]:
    """A grid that takes in the raster up to `metres` beyond `grid`, and the latter's window."""
    most = min(max(grid.shape), _RASTER_MARGIN) * reaches_beyond(raster, grid)
    return grid.widened(*(math.ceil(min(metres / side, most)) for side in grid.cell_size))


def distance_to_layer(
    file: LayerSpec, grid: Grid, backend: Backend, reach: float = math.inf
) -> Array:
    """Metres to what a layer chooses, also beyond the grid's edge. Only true up to `reach`."""
    if not file.is_vector:
        wide, own = _widened_for(file, reach, grid)
        cells = backend.asarray(read_chosen(file, wide, thin=True))
        return cropped(distance_to(cells, grid.cell_size), own)
    features = read_features(file, grid)
    cells, beyond, size = features.covered(thin=True), features.beyond_grid(), grid.cell_size
    if not len(beyond):
        return distance_to(backend.asarray(cells), size)
    metres, tree = distance_to(cells, size), scipy.spatial.KDTree(beyond * size)
    down, across = (
        side * np.minimum(np.arange(lines), np.arange(lines)[::-1])
        for lines, side in zip(grid.shape, size, strict=True)
    )

    def nearest(rows: slice) -> np.ndarray:
        """On the host. Only a cell nearer the edge than any feature can gain."""
        own = metres[rows].copy()
        doubtful = own > np.minimum.outer(down[rows], across)
        places = (np.argwhere(doubtful) + np.array([rows.start, 0])) * size
        own[doubtful] = np.minimum(own[doubtful], tree.query(places)[0])
        return own

    return backend.asarray(by_rows(nearest, metres, np.float32))


def _amounts_of_features(
    spec: DriverSpec, file: LayerSpec, metres: float, grid: Grid, backend: Backend
) -> tuple[Surface, Window]:
    """On a grid that is widened by up to `metres` to hold them, with the window of `grid` on it."""
    features = read_features(file, grid)
    margins = (
        features.overhang(),
        np.ceil(metres / np.array(grid.cell_size)),
        np.maximum(grid.shape, _MARGIN_OF_SMALL_GRIDS),
    )
    wide, own = grid.widened(*map(int, np.min(margins, axis=0)))
    weights = features.numbers() if file.field and not file.values else None
    amounts, valid = backend.asarray(features.amounts(weights, wide)), None
    if spec.gaps != "zero" and (gaps := features.gaps(wide)).any():
        amounts = fill(file, amounts, known := backend.asarray(~gaps), grid)
        valid = cropped(known, own)
    return Surface(amounts, valid), own


def _look_up(spec: DriverSpec, file: LayerSpec, names: list[str]) -> np.ndarray:
    """The table's value for each district, or NaN."""
    assert spec.table
    lookup = read_lookup(spec.table, file.field, spec.column, sheet=spec.sheet, pick=spec.rows)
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
        values = _look_up(spec, file, names) if spec.table else features.numbers()
        places = features.centres()
    else:
        districts, totals = _district_totals(spec, file, grid)
        districts, count = to_host(districts), len(totals)

        def moments(rows: slice) -> np.ndarray:
            own = districts[rows]
            weights = *np.mgrid[rows, : own.shape[1]].reshape(2, -1), None
            return np.array([np.bincount(own.ravel(), each, count) for each in weights])

        sums = np.asarray(sum(over_strips(moments, districts, 1 << 20)))
        places, values = (sums[:2, 1:] / sums[2, 1:]).T, totals[1:]
    return places[np.isfinite(values)], values[np.isfinite(values)]


def _district_totals(spec: DriverSpec, file: LayerSpec, grid: Grid) -> tuple[Array, np.ndarray]:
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
    return features.numbered(), np.append(np.nan, features.numbers())
