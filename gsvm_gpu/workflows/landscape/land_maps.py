"""The dated land maps of a study."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
import scipy

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.drivers.classes import count_classes, has_code, look_up, number_classes
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid, describe_extent, is_placed
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import over_tiles, with_halo
from gsvm_gpu.io.categories import read_legend
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.rasters import Aligned, read_grid, read_raster
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.study.land import LOCAL_METRES, BuiltSpec, LandMapSpec
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.progress import note

_NOTABLE_STRETCH = 0.02
_SAMPLED_CELLS = 20_000
_SMALLEST_CELL = 0.05  # metres
_EARLIEST_YEAR, _LATEST_YEAR = 1000, 2200
_NO_CLASS = re.compile(
    r"^(0|class.?0|n/?a)?$|no.?data|none|null|miss|unclass|unkn|undef|backgr|outside|fill|mask",
    re.I,
)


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
    sample: np.ma.MaskedArray
    """The codes of evenly spread cells, on the host. They are the same cells on every map."""

    @property
    def open_classes(self) -> dict[int, int]:
        return {code: cells for code, cells in self.counts.items() if code not in self.urban_codes}

    @property
    def outside(self) -> np.ndarray:
        """Which cells of the `sample` have no data."""
        return np.ma.getmaskarray(self.sample)

    @staticmethod
    def sampled(cells: Array) -> np.ndarray:
        """The cells of any grid that are in the `sample`, on the host."""
        step = max(1, round(math.sqrt(cells.size / _SAMPLED_CELLS)))
        fetch = backend_of(cells).download_mask if cells.dtype == bool else to_host
        return fetch(cells[::step, ::step])


def land_state(land: LandMap, year: int) -> LandState:
    valid = land.valid.read(slice(None))
    urban = has_code(land.classes.read(slice(None)), land.counts.keys() & land.urban_codes)
    urban &= valid
    return LandState(year, land.source, land.classes, valid, kept(urban))


def study_grid(spec: LayerSpec) -> Grid:
    """The grid of the first land map, with a note where metres are assumed or vary across it."""
    grid = read_grid(spec)
    height, width = grid.cell_size
    if isinstance(spec.path, InMemory) and spec.path.is_bare and not spec.path.place:
        note(
            f"{spec.path} is a bare array, so its cells are taken to be 1 m wide. For true "
            "distances and areas, give land.cell_size, or land.transform and land.crs."
        )
    elif grid.crs == LOCAL_METRES:
        pass  # The study gave the size of its cells.
    elif not grid.crs or not is_placed(grid.crs):
        if not spec.crs and width < _SMALLEST_CELL:
            raise InputError(
                f"{spec.path} has no CRS, and cells {width:.5g} wide, which can hardly be metres. "
                'State its CRS, such as crs = "EPSG:4326" for degrees.'
            )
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
    spec: LandMapSpec,
    urban_codes: tuple[int, ...],
    named_codes: tuple[float, ...],
    built: tuple[BuiltSpec, int] | None,
    mask: Array | None,
    grid: Grid,
    backend: Backend,
    series: Sequence[LayerSpec] = (),
) -> LandMap:
    """`named_codes` are those that the study uses as classes. `built` is a raster and a year.

    `series` has the maps that may be consulted on whether 0 is a class.
    """
    if spec.values:
        raise InputError(f"{spec.path}: a land map takes no values. List them in land.urban.")
    if built:
        layer = read_raster(spec, grid)
        is_framed = layer.nodata and spec.nodata is None
        if is_framed and not (layer.valid & (layer.values == 0)).any():
            # The file may declare 0 as nodata, beside the frame that was found.
            layer = read_raster(spec.model_copy(update={"nodata": layer.nodata}), grid)
        layer = _built_by(layer, *built)
    else:
        recode = spec.recode or {}
        own_urban = [
            code for code in (*urban_codes, *recode) if recode.get(code, code) in urban_codes
        ]
        keep = *named_codes, *recode
        layer = read_raster(
            spec,
            grid,
            keep=keep,
            urban=own_urban,
            masked=mask is not None,
            zero_is_a_class=zero_is_a_class(series, grid),
        )
        if recode:
            layer = _recoded(layer, spec)
    values, valid = backend.asarray(layer.values), backend.asarray(layer.valid)
    if mask is not None:
        valid &= mask
    counts = _count(spec, values, valid)
    as_class = f'If nodata is a class too, write {{ path = "{spec.path.name}", nodata = "none" }}.'
    if not counts:
        raise InputError(f"{spec.path} has no data{'' if mask is None else ' inside the mask'}.")
    if urban_codes and not set(counts) & set(urban_codes):
        other = "Correct land.urban, or if only this map has other codes, give it a recode."
        remedy = as_class if layer.nodata in urban_codes else other
        raise InputError(
            f"{spec.path} has no urban cell: land.urban is {list(urban_codes)}, and the map has "
            f"the classes {list_codes(counts)}. {remedy}"
        )
    if set(counts) <= set(urban_codes):
        raise InputError(
            f"{spec.path} has no open land: every cell with data is urban."
            + (
                f" Its nodata value is {layer.nodata:.10g}. {as_class}"
                if layer.nodata is not None
                else ""
            )
        )
    compact = _smallest_type(counts)
    values = values.astype(compact) if compact.itemsize < values.itemsize else values
    layers = spill_to_disk(values), spill_to_disk(valid)
    known = LandMap.sampled(layer.valid if mask is None else valid)
    sample = np.ma.array(LandMap.sampled(layer.values).astype(compact), mask=~known)
    return LandMap(
        str(spec.path), *layers, counts, urban_codes, layer.origin, layer.alignment, sample
    )


def zero_is_a_class(series: Sequence[LayerSpec], grid: Grid) -> Callable[[bool], bool]:
    """A test of whether the maps name 0 as a class, or its outline moves, as no frame's would."""

    def zeros_and_others(spec: LayerSpec) -> tuple[Array, Array]:
        layer = read_raster(spec, grid, keep=(0,))
        zeros, fetch = layer.values == 0, backend_of(layer.values).download_mask
        return kept(fetch(layer.valid & zeros)), kept(fetch(layer.valid & ~zeros))

    def moves(before: tuple[Array, Array], after: tuple[Array, Array]) -> bool:
        steady = before[0] & after[0], before[1] & after[1]
        changed = (before[0] & after[1]) | (before[1] & after[0])

        def moves_in(rows: slice) -> bool:
            # Two clips by one boundary may differ by a cell, which then touches both sides.
            wide, own = with_halo(rows, 1, len(changed))
            zeros, others = (scipy.ndimage.maximum_filter(each[wide], 3)[own] for each in steady)
            return bool((changed[rows] & ~(zeros & others)).any())

        return bool(steady[0].any()) and any(over_tiles(moves_in, changed))

    def test(by_outline: bool) -> bool:
        names = (read_legend(spec.path, spec.band or 1).names.get(0, "") for spec in series)
        is_named, outlines = not all(map(_NO_CLASS.search, names)), map(zeros_and_others, series)
        return is_named or (by_outline and any(moves(*pair) for pair in pairwise(outlines)))

    return cache(test)


def _smallest_type(codes: Collection[int]) -> np.dtype:
    return np.result_type(*map(np.min_scalar_type, (min(codes), max(codes))))


def _count(spec: LayerSpec, values: Array, valid: Array) -> dict[int, int]:
    try:
        return count_classes(values, valid)
    except InputError as error:
        raise InputError(f"{spec.path}: {error}. Is it a classified land map?") from error


def _recoded(layer: Aligned, spec: LandMapSpec) -> Aligned:
    codes = list(_count(spec, layer.values, layer.valid))
    numbers = number_classes(layer.values, {code: number for number, code in enumerate(codes, 1)})
    table = [0, *((spec.recode or {}).get(code, code) for code in codes)]
    return replace(layer, values=look_up(np.array(table, _smallest_type(table)), numbers))


def _built_by(layer: Aligned, spec: BuiltSpec, year: int) -> Aligned:
    """1 where a cell was built in `year` or before, and 0 on other land."""
    codes = _count(spec, layer.values, layer.valid)
    years = {code: spec.year_of(code) for code in codes if code}
    first, last = spec.span
    span = range(max(first, _EARLIEST_YEAR), (last or _LATEST_YEAR) + 1)
    if odd := [code for code, built in years.items() if built not in span]:
        raise InputError(
            f'{spec.path} has the value {odd[-1]}, which with coding = "{spec.coding}" is no year '
            f'from {span[0]} to {span[-1]}. Give land.built its coding ("year", "wsf", "gaia" or '
            '"gisa"), for a later release its last_year, or its nodata.'
        )
    if not last and year > max(years.values(), default=year):
        raise InputError(
            f"{spec.path} has nothing built after {max(years.values())}, so gives no map of "
            f"{year}. Change the period, or if it does cover {year}, give land.built a last_year."
        )
    if year < min(years.values(), default=year):
        raise InputError(
            f"{spec.path} has nothing built before {min(years.values())}, so gives no map of "
            f"{year}. Change the period."
        )
    urban = has_code(layer.values, [code for code, built in years.items() if built <= year])
    # These products leave land that was never built on blank, as 0 or else as nodata.
    valid = layer.valid if 0 in codes else layer.valid | True
    return replace(layer, values=urban.view(np.uint8), valid=valid, nodata=None)
