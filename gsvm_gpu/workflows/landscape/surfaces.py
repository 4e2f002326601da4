"""Layers as grids with a number in every cell: plain values, chosen cells, heights and slope."""

import math
import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.drivers.classes import has_code
from gsvm_gpu.drivers.distance import filled
from gsvm_gpu.drivers.slivers import filled_nearby
from gsvm_gpu.drivers.terrain import slope
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.banding import cropped, pasted
from gsvm_gpu.grids.grid import Grid, crs_name
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import Layer, Window
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import by_rows, over_tiles, with_halo
from gsvm_gpu.io.layers import raster_codes, read_layer
from gsvm_gpu.io.rasters import Aligned, read_raster
from gsvm_gpu.io.study import LayerSpec

_METRES = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937}
# The units of height, as bands spell them.
_SPELLINGS = {
    r"(m|met(er|re)s?)\b": _METRES["m"],
    r"(us.?(survey.?)?(ft|f[oe]+t)|(ft|f[oe]+t).?\(?us|survey.?f[oe]+t)": _METRES["us-ft"],
    r"(international.?)?(ft|f[oe]+t)\b": _METRES["ft"],
    r"(dm|decimet(er|re)s?)\b": 0.1,
    r"(cm|centimet(er|re)s?)\b": 0.01,
    r"(mm|millimet(er|re)s?)\b": 0.001,
    r"(km|kilomet(er|re)s?)\b": 1000.0,
}


class Surface(NamedTuple):
    """Values that are finite everywhere, and which of them are real if any were filled."""

    values: Array
    valid: Array | None = None
    doubtful_frame: float | None = None


def read_filled(
    file: LayerSpec, grid: Grid, backend: Backend, lands: Sequence[Layer] = ()
) -> Surface:
    """A layer of numbers, in which each gap takes the nearest value.

    If it is needed only where `lands` are true, the gaps elsewhere may stay 0.
    """
    layer = read_layer(file, grid, continuous=True)
    values, valid = backend.asarray(layer.values), backend.asarray(layer.valid)
    needed = reduce(or_, (land.read(slice(None)) for land in lands)) if lands else None
    nearby = None if needed is None else filled_nearby(values, valid, needed, grid.cell_size)
    values = fill(file, values, valid, grid) if nearby is None else nearby
    return Surface(values, valid, layer.doubtful_frame)


def fill(file: LayerSpec, values: Array, valid: Array, grid: Grid) -> Array:
    """`values` with the nearest value in each gap. An array is changed in place."""
    if not valid.any():
        raise InputError(f"{file.path} has no data on the grid. Check its extent and nodata value.")
    return filled(values, valid, grid.cell_size)


def read_amounts(
    file: LayerSpec, gaps: str | None, grid: Grid, backend: Backend, own: Window = slice(None)
) -> Surface:
    """A raster's numbers, or 1 where it holds `values`; and where it had data, if it was filled.

    Unless `gaps` says otherwise, they are 0 in a raster that only marks where something is.
    Outside the study's `own` part of the grid, they are always 0.
    """
    layer = read_raster(file, grid, continuous=not file.values, amounts=True)
    values, valid = layer.values, layer.valid
    if file.values:
        values = kept(has_code(values, raster_codes(file, file.values)) & valid)
        if not values.any():
            raise InputError(
                f"{file.path} has none of the values {list(file.values)} on the grid. "
                "Check the layer."
            )
    values, valid = backend.asarray(values), backend.asarray(valid)
    inner, present = cropped(values, own), cropped(valid, own)
    known = count_cells(present)
    if known and not gaps and known < present.size:
        marks = _extremes(inner, present)
        only_marks = len(marks) == 1 and (marks == {1} or 2 * known < present.size)
        gaps = "zero" if only_marks else None
    if known == present.size or (valid.any() and gaps == "zero"):
        return Surface(values)
    inner = fill(file, inner, present, grid)
    return Surface(inner if inner.shape == values.shape else pasted(inner, values, own), present)


def _extremes(values: Array, where: Array) -> set[float]:
    """Some values from the cells `where` is true, with the lowest and the highest."""

    def within(rows: slice) -> list[float]:
        own = values[rows][where[rows]]
        return [to_host(end()).item() for end in (own.min, own.max) if own.size]

    return set[float]().union(*over_tiles(within, values))


def read_heights(file: LayerSpec, grid: Grid, backend: Backend) -> Surface:
    """As `read_filled`, in metres."""
    heights = _heights_with_gaps(file, grid, backend)
    return heights._replace(values=fill(file, heights.values, heights.valid, grid))


def _heights_with_gaps(file: LayerSpec, grid: Grid, backend: Backend) -> Surface:
    layer = read_layer(file, grid, continuous=True)
    metres = _metres_per_unit(file, layer)
    values, valid = backend.asarray(layer.values), backend.asarray(layer.valid)
    values = values if metres == 1 else values * np.float32(metres)
    return Surface(values, valid, layer.doubtful_frame)


def _metres_per_unit(file: LayerSpec, layer: Aligned) -> float:
    """From the study file, or else the band's unit, or else the vertical part of the CRS."""
    if file.height_unit:
        return _METRES[file.height_unit]
    for spelling, metres in _SPELLINGS.items():
        if re.match(spelling, layer.unit.strip().lower()):
            return metres
    crs = layer.crs
    if vertical := crs and re.search(r'VERT_?(?:CS|CRS)\[.*?UNIT\["[^"]*",([\d.]+)', crs.to_wkt()):
        return float(vertical[1])
    if crs and not crs.is_geographic and not math.isclose(crs.units_factor[1], 1):
        raise InputError(
            f"{file.path} states no unit for its heights, and its CRS ({crs_name(crs)}) is in "
            f"{crs.units_factor[0]}, so they may be metres or feet. Add "
            'height_unit = "m", "ft" or "us-ft" to the layer.'
        )
    return 1.0


def read_slope_of_heights(file: LayerSpec, grid: Grid, backend: Backend) -> Surface:
    """Degrees, and where there were heights. In and beside a gap, the nearest measured slope."""
    heights, valid, doubtful_frame = _heights_with_gaps(file, grid, backend)
    # Filled heights would be flat, with cliffs where two fills meet.
    measured = _surrounded(valid)
    if not measured.any():
        heights, measured = fill(file, heights, valid, grid), measured | True
    degrees = filled(kept(slope(heights, grid.cell_size)), measured, grid.cell_size)
    return Surface(degrees, valid, doubtful_frame)


def _surrounded(cells: Array) -> Array:
    """Those of `cells` whose neighbours on the grid are all among them too."""

    def erode(rows: slice) -> Array:
        wide, own = with_halo(rows, 1, len(cells))
        padded = backend_of(cells).xp.pad(cells[wide], 1, "edge")
        lines = (padded[:-2] & padded[1:-1] & padded[2:])[own]
        return lines[:, :-2] & lines[:, 1:-1] & lines[:, 2:]

    return kept(by_rows(erode, cells, bool, 1 << 20))
