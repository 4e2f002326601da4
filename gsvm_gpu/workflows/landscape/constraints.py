"""The layers that limit or steer growth: masks, exclusions, incentives, zones and slope."""

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.drivers.classes import has_code, look_up
from gsvm_gpu.drivers.distance import buffer
from gsvm_gpu.errors import InputError, valid_choices
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Areas, LandState, count_cells
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import cellwise
from gsvm_gpu.growth.moore import window_counts
from gsvm_gpu.io.gaps import edge_share
from gsvm_gpu.io.layers import read_areas, read_chosen, read_features, read_layer
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.drivers import IncentiveSpec, PlaceSpec
from gsvm_gpu.io.tables import match_key
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.derive import distance_to_layer
from gsvm_gpu.workflows.landscape.land_maps import LandMap
from gsvm_gpu.workflows.landscape.surfaces import read_filled


def read_mask(spec: LayerSpec, grid: Grid, backend: Backend, *, thin: bool = False) -> Array:
    """True under a vector's features, or where a raster holds its `values` (or else not 0).

    With `thin`, also where they slip between the centres of cells.
    """
    if not spec.is_vector:
        return backend.asarray(read_chosen(spec, grid, thin=thin))
    features = read_features(spec, grid)
    if not features.overlaps:
        raise InputError(
            f"{spec.path} lies beside the land maps, and does not overlap them. Check that it is "
            "the right file, and its CRS."
        )
    return backend.asarray(features.covered(thin=thin))


def read_zones(spec: LayerSpec, grid: Grid, backend: Backend) -> Areas:
    areas = read_areas(spec, grid)
    return Areas(backend.asarray(areas.index), areas.names)


def read_place(
    key: str, spec: PlaceSpec, start: LandMap, zones: Areas | None, grid: Grid, backend: Backend
) -> Array:
    """True on the cells that the setting `key` chooses. Nodata chooses nothing."""
    layer = spec.reading(spec.path) if spec.path else None
    within = _in_zones(key, spec, zones)
    if layer and spec.buffer:
        cells = distance_to_layer(layer, grid, backend, spec.buffer) <= np.float32(spec.buffer)
    elif layer:
        cells = read_mask(layer, grid, backend)
    else:
        cells = within
        if spec.of:
            codes = [float(code) for code in spec.values or ()]
            cells = has_code(start.classes.read(slice(None)), codes) & start.valid.read(slice(None))
        cells = buffer(cells, spec.buffer, grid.cell_size) if spec.buffer else cells
    return kept(cells if within is None or not (layer or spec.of) else cells & within)


def _in_zones(key: str, spec: PlaceSpec, zones: Areas | None) -> Array | None:
    if not spec.zones or not zones:
        return None
    numbers = {match_key(name): number for number, name in enumerate(zones.names, 1)}
    for name in spec.zones:
        if match_key(name) not in numbers:
            raise InputError(
                f"{key}.zones: there is no zone {name!r}. {valid_choices(name, zones.names)}"
            )
    return has_code(zones.index, [numbers[match_key(name)] for name in spec.zones])


def read_exclusion(
    name: str, spec: PlaceSpec, start: LandMap, zones: Areas | None, grid: Grid, backend: Backend
) -> Array:
    """True where one exclusion forbids growth."""
    cells = read_place(f"exclude.{name}", spec, start, zones, grid, backend)
    valid = start.valid.read(slice(None))
    share = count_cells(cells & valid) / count_cells(valid)
    is_raster = spec.path and not spec.reading(spec.path).is_vector
    if not share:
        note(f"exclude.{name} excludes no cell. Check its values.")
    elif share > 0.5 and is_raster and not spec.values:
        raise InputError(
            f"{spec.path}: its cells that are not 0 cover {share:.0%} of the land, so 0 may be "
            f"what is excluded. Say which in exclude.{name}: values = [0] or values = [1]."
        )
    return cells


def read_incentive(
    name: str,
    spec: IncentiveSpec,
    start: LandMap,
    zones: Areas | None,
    grid: Grid,
    backend: Backend,
) -> Array:
    """One incentive's factors, in float32. Nodata counts as 1."""
    key = f"incentives.{name}"
    if spec.factor is not None:
        values, where = np.float32(spec.factor), read_place(key, spec, start, zones, grid, backend)
        if not where.any():
            note(f"{key} covers no cell. Check its values.")
    else:
        assert spec.path
        found = _read_factors(name, spec.reading(spec.path), start, grid)
        values, where = map(backend.asarray, found)
        if (within := _in_zones(key, spec, zones)) is not None:
            where = where & within
    return cellwise(np.where, where, values, np.float32(1)).astype(np.float32, copy=False)


def pattern_factors(compactness: float, start: LandState, _grid: Grid, _backend: Backend) -> Array:
    """The incentive that draws growth toward urban land, or below 0 away from it.

    It is a power of the urban share of each cell's surroundings, and 1 where that is a quarter.
    The 3 x 3 and the 11 x 11 cells around count about equally.
    """
    counts = window_counts(start.urban, 1) * np.uint8(14) + window_counts(start.urban, 5)
    shares = (np.linspace(0, 1, 9 * 14 + 121 + 1) + 0.01) / 0.26
    power = compactness if compactness > 0 else compactness / 2  # Open land is so much commoner.
    # A table from the host gives the same factors on every device.
    return look_up((shares**power).astype(np.float32), kept(counts))


def _read_factors(name: str, spec: LayerSpec, start: LandMap, grid: Grid) -> tuple[Array, Array]:
    """A layer of factors and where it has data. One that may only mark an area is refused."""
    layer = read_layer(spec, grid, continuous=True, keep=(0,))
    low, high = layer.values.min(), layer.values.max()
    if not 0 <= low <= float(high) <= 1e6:
        raise InputError(
            f"{spec.path} runs from {low!s} to {high!s}; expected factors of 0 to a million, "
            "with 1 for no effect."
        )
    # Resampling blends a mask's two values, so look at the cells as they are stored.
    stored = read_layer(spec, grid, keep=(0,)) if layer.alignment and not low else layer
    cells, top = count_cells(stored.valid), stored.values.max()
    zeros = cells - count_cells(stored.values != 0)
    is_mask = zeros + count_cells(stored.values == top) == cells
    # A frame of 0 does no harm where the land maps have theirs.
    forbidden = start.sampled(stored.valid & (stored.values == 0)) & ~start.outside
    is_framed = edge_share(forbidden) >= 0.5
    is_mostly_zero = 2 * forbidden.sum() > (start.sampled(stored.valid) & ~start.outside).sum()
    if is_framed or is_mostly_zero or (zeros and is_mask):
        raise InputError(
            f"{spec.path} is 0 in {zeros / cells:.0%} of its cells, and a factor of 0 would forbid "
            f"growth there. If it marks land to favour, give incentives.{name} a factor, such as "
            "factor = 1.5. If it holds factors and 0 means no effect, add nodata = 0. To forbid "
            "growth where it is 0, list it under [exclude] with values = [0]."
        )
    if is_mask and top == 1 and cells < grid.size:
        raise InputError(
            f"{spec.path} holds only the value 1, which as a factor has no effect. If it marks "
            f"land to favour, give incentives.{name} a factor, such as factor = 1.5."
        )
    return layer.values, layer.valid


def read_slope(spec: LayerSpec, unit: str, grid: Grid, backend: Backend) -> Array:
    """In percent, from a layer in `unit`."""
    slope, xp = read_filled(spec, grid, backend)[0], backend.xp
    low, high = to_host(slope.min())[()], to_host(slope.max())[()]
    if low < 0 or (unit == "degrees" and high > 90):
        raise InputError(
            f"{spec.path} has values from {low!s} to {high!s}; expected a slope in {unit}. "
            "Check sleuth.slope_unit and the file's nodata."
        )
    return 100 * abs(xp.tan(xp.radians(slope.astype(np.float32)))) if unit == "degrees" else slope


def read_graded_exclusion(spec: LayerSpec, grid: Grid, backend: Backend) -> Array:
    if spec.values:
        return read_mask(spec, grid, backend) * np.uint8(100)
    levels = backend.asarray(read_layer(spec, grid, keep=(255,)).values)
    if (low := to_host(levels.min())[()]) < 0:
        raise InputError(
            f"{spec.path} has the value {low!s}; expected 0 (open) to 100 (closed). If that marks "
            "missing data, give it as the layer's nodata."
        )
    return levels
