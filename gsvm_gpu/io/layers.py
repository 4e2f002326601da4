"""Raster and vector files alike, as grids of numbers, of chosen cells or of named areas.

The grids are on the host, unless the layer is an array on a GPU.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gsvm_gpu.backends import Array
from gsvm_gpu.drivers.classes import count_classes, has_code, number_classes
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Areas
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.io.rasters import Aligned, read_marks, read_raster
from gsvm_gpu.io.rasters import raster_codes as raster_codes
from gsvm_gpu.io.study.layers import LayerSpec

if TYPE_CHECKING:
    from gsvm_gpu.io.vectors import Features


def read_features(spec: LayerSpec, grid: Grid) -> "Features":
    try:
        from gsvm_gpu.io import vectors
    except ImportError as error:
        raise InputError(
            f"{spec.path} is a vector file, and {error.name} is not installed. "
            "Install gsvm-gpu with its vector extra, or run: pip install pyogrio shapely"
        ) from error
    return vectors.read_features(spec, grid)


def read_layer(
    spec: LayerSpec, grid: Grid, *, continuous: bool = False, keep: Collection[float] = ()
) -> Aligned:
    """The values of a raster or of a vector's field. `keep` is as for `read_raster`."""
    if not spec.is_vector:
        return read_raster(spec, grid, continuous=continuous, keep=keep)
    return read_features(spec, grid).aligned(continuous=continuous)


def read_chosen(spec: LayerSpec, grid: Grid, *, thin: bool = False) -> Array:
    """True under a vector's features, or where a raster holds one of `values` (or else not 0).

    With `thin`, any chosen cell of a finer raster counts, and not only the one at a cell's centre.
    """
    if spec.is_vector:
        return read_features(spec, grid).covered(thin=thin)
    codes = raster_codes(spec, spec.values or ())

    def chosen(values: Array) -> Array:
        return has_code(values, codes) if codes else values != 0

    if thin:
        return kept(read_marks(spec, grid, chosen).view(bool))
    layer = read_raster(spec, grid)
    return kept(chosen(layer.values) & layer.valid)


def read_areas(spec: LayerSpec, grid: Grid) -> Areas:
    """Each value of a raster, or of a vector's field, as an area. `values` keeps only some."""
    if spec.is_vector and not spec.field:
        raise InputError(f'{spec.path}: say which field names each area, with field = "...".')
    layer = read_layer(spec, grid)
    try:
        codes = list(count_classes(layer.values, layer.valid))
    except InputError as error:
        raise InputError(f"{spec.path}: {error}.") from error
    if spec.values and not spec.is_vector:
        codes = [code for code in codes if code in raster_codes(spec, spec.values)]
    if not codes:
        raise InputError(f"{spec.path} has no area on the grid. Check the file and its values.")
    index = number_classes(layer.values, {code: number for number, code in enumerate(codes, 1)})
    index *= layer.valid
    return Areas(kept(index), tuple(map(layer.name, codes)))
