"""The dated land maps of a study, each read once and kept compactly."""

from dataclasses import dataclass

import numpy as np

from gsvm_gpu.drivers.classes import count_classes, has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid, describe_extent
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.io.rasters import read_raster
from gsvm_gpu.io.scratch import Bits, spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.progress import note

_NOTABLE_STRETCH = 0.02


@dataclass(frozen=True, eq=False)
class LandMap:
    """`counts` gives the existing cells of each class."""

    classes: Layer
    exists: Bits
    urban: Bits
    counts: dict[int, int]
    origin: str
    alignment: str


def note_scale(spec: LayerSpec, grid: Grid) -> None:
    """Say so where metres are assumed, or vary across the grid."""
    height, width = grid.cell_size
    if not grid.crs:
        note(f"{spec.path.name} has no CRS; its cells are taken to be {width:.5g} m wide.")
    elif grid.crs.is_geographic:
        if not 0 < height * width < np.inf or max(map(abs, grid.bounds[1::2])) > 90.5:
            raise InputError(
                f"{spec.path} is said to be in degrees, but covers "
                f'{describe_extent(grid.bounds, grid.crs)}. State its CRS with crs = "EPSG:...".'
            )
        stretch = max(abs(grid.ground_size(row)[1] / width - 1) for row in (1, grid.shape[0] - 1))
        if stretch > _NOTABLE_STRETCH:
            note(
                f"{spec.path.name} is in degrees, and cell width strays by {stretch:.0%} from "
                f"the {width:.4g} m at its centre. A projected grid would give truer distances."
            )


def read_land_map(
    spec: LayerSpec, grid: Grid, urban_codes: tuple[int, ...], mask: Bits | None
) -> LandMap:
    if spec.values:
        raise InputError(f"{spec.path}: a land map takes no values. List them in land.urban.")
    layer = read_raster(spec, grid)
    exists = layer.valid
    if mask:
        exists &= mask.read()
    try:
        counts = count_classes(layer.values, exists)
    except InputError as error:
        raise InputError(f"{spec.path}: {error}. Is it a classified land map?") from error
    as_class = f'If nodata is a class too, write {{ path = "{spec.path.name}", nodata = "none" }}.'
    if not counts:
        raise InputError(f"{spec.path} has no data{' inside the mask' if mask else ''}.")
    if not set(counts) & set(urban_codes):
        remedy = as_class if layer.nodata in urban_codes else "Correct land.urban."
        raise InputError(
            f"{spec.path} has no urban cell: land.urban is {list(urban_codes)}, and the map has "
            f"the classes {list_codes(counts)}. {remedy}"
        )
    if set(counts) <= set(urban_codes):
        raise InputError(
            f"{spec.path} has no open land: every cell with data is urban."
            + (
                f" Its nodata value is {layer.nodata:g}. {as_class}"
                if layer.nodata is not None
                else ""
            )
        )
    urban = has_code(layer.values, [code for code in urban_codes if code in counts])
    urban &= exists
    compact = np.result_type(*map(np.min_scalar_type, (min(counts), max(counts))))
    values = (
        layer.values.astype(compact) if compact.itemsize < layer.values.itemsize else layer.values
    )
    return LandMap(
        spill_to_disk(values), Bits(exists), Bits(urban), counts, layer.origin, layer.alignment
    )
