"""The layers that limit or steer growth: masks, exclusions, incentives, zones and slope."""

from collections.abc import Mapping

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.drivers.distance import buffer
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Areas, count_cells
from gsvm_gpu.io.layers import read_areas, read_chosen, read_layer
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.drivers import ExclusionSpec, IncentiveSpec
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.derive import read_filled
from gsvm_gpu.workflows.landscape.land_maps import LandMap


def read_mask(spec: LayerSpec, grid: Grid, backend: Backend) -> Array:
    """True under a vector's features, or where a raster holds its `values` (or else not 0)."""
    return backend.asarray(read_chosen(spec, grid))


def read_zones(spec: LayerSpec, grid: Grid, backend: Backend) -> Areas:
    areas = read_areas(spec, grid)
    return Areas(backend.asarray(areas.index), areas.names)


def read_exclusions(
    specs: Mapping[str, ExclusionSpec], start: LandMap, grid: Grid, backend: Backend
) -> Array:
    """True where any exclusion forbids growth. Nodata forbids nothing."""
    excluded, valid = backend.xp.zeros(grid.shape, bool), start.valid.read(slice(None))
    for name, spec in specs.items():
        layer = spec.reading(spec.path) if spec.path else None
        if layer:
            cells = read_mask(layer, grid, backend)
        else:
            codes = [float(code) for code in spec.values or ()]
            cells = has_code(start.classes.read(slice(None)), codes) & valid
        if spec.buffer:
            cells = buffer(cells, spec.buffer, grid.cell_size)
        share = count_cells(cells & valid) / count_cells(valid)
        if not share:
            note(f"exclude.{name} excludes no cell. Check its values.")
        elif share > 0.5 and layer and not layer.values and not layer.is_vector:
            raise InputError(
                f"{spec.path}: its cells that are not 0 cover {share:.0%} of the land, so 0 may be "
                f"what is excluded. Say which in exclude.{name}: values = [0] or values = [1]."
            )
        excluded |= cells
    return excluded


def read_incentives(specs: Mapping[str, IncentiveSpec], grid: Grid, backend: Backend) -> Array:
    """The product of all incentives, in float32. Nodata counts as 1."""
    xp = backend.xp
    factors = xp.ones(grid.shape, np.float32)
    for spec in specs.values():
        if spec.factor is not None:
            values, where = np.float32(spec.factor), read_mask(spec, grid, backend)
        else:
            layer = read_layer(spec, grid, continuous=True)
            values, where = backend.asarray(layer.values), backend.asarray(layer.valid)
            low, high = float(values.min()), float(values.max())
            if not 0 <= low <= high <= 1e6:
                raise InputError(
                    f"{spec.path} runs from {low:g} to {high:g}; expected factors of 0 to a "
                    "million, with 1 for no effect."
                )
        factors *= xp.where(where, values, np.float32(1))
    return factors


def read_slope(spec: LayerSpec, unit: str, grid: Grid, backend: Backend) -> Array:
    """In percent, from a layer in `unit`."""
    slope, xp = read_filled(spec, grid, backend)[0], backend.xp
    low, high = float(slope.min()), float(slope.max())
    if low < 0 or (unit == "degrees" and high > 90):
        raise InputError(
            f"{spec.path} has values from {low:g} to {high:g}; expected a slope in {unit}. "
            "Check sleuth.slope_unit and the file's nodata."
        )
    return 100 * abs(xp.tan(xp.radians(slope.astype(np.float32)))) if unit == "degrees" else slope


def read_graded_exclusion(spec: LayerSpec, grid: Grid, backend: Backend) -> Array:
    levels = backend.asarray(read_layer(spec, grid).values)
    if (low := float(levels.min())) < 0:
        raise InputError(
            f"{spec.path} has the value {low:g}; expected 0 (open) to 100 (closed). If that marks "
            "missing data, give it as the layer's nodata."
        )
    return levels
