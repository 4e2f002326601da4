"""The dated land maps of a study."""

from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.drivers.classes import count_classes, has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid, describe_extent
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.io.memory import check_memory
from gsvm_gpu.io.rasters import read_grid, read_raster
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.memory import PREPARING

_NOTABLE_STRETCH = 0.02


@dataclass(frozen=True, eq=False)
class LandMap:
    """A land map as it was read. Its layers wait on disk if they are large."""

    source: str
    classes: Layer
    valid: Layer
    counts: dict[int, int]
    """The valid cells of each class."""
    urban_codes: tuple[int, ...]
    origin: str
    alignment: str

    @property
    def open_classes(self) -> dict[int, int]:
        return {code: cells for code, cells in self.counts.items() if code not in self.urban_codes}


def land_state(land: LandMap, year: int) -> LandState:
    valid = land.valid.read(slice(None))
    urban = has_code(land.classes.read(slice(None)), land.counts.keys() & land.urban_codes)
    urban &= valid
    return LandState(year, land.source, land.classes, valid, urban)


def study_grid(spec: LayerSpec) -> Grid:
    """The grid of the first land map, with a note where metres are assumed or vary across it."""
    grid = read_grid(spec)
    check_memory(spec.path, grid, PREPARING)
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
    return grid


def read_land_map(
    spec: LayerSpec, urban_codes: tuple[int, ...], mask: Array | None, grid: Grid, backend: Backend
) -> LandMap:
    if spec.values:
        raise InputError(f"{spec.path}: a land map takes no values. List them in land.urban.")
    layer = read_raster(spec, grid)
    values, valid = backend.asarray(layer.values), backend.asarray(layer.valid)
    if mask is not None:
        valid &= mask
    try:
        counts = count_classes(values, valid)
    except InputError as error:
        raise InputError(f"{spec.path}: {error}. Is it a classified land map?") from error
    as_class = f'If nodata is a class too, write {{ path = "{spec.path.name}", nodata = "none" }}.'
    if not counts:
        raise InputError(f"{spec.path} has no data{'' if mask is None else ' inside the mask'}.")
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
    compact = np.result_type(*map(np.min_scalar_type, (min(counts), max(counts))))
    values = values.astype(compact) if compact.itemsize < values.itemsize else values
    layers = spill_to_disk(values), spill_to_disk(valid)
    return LandMap(str(spec.path), *layers, counts, urban_codes, layer.origin, layer.alignment)
