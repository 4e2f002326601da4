"""Reading the maps that are to be scored, whatever tool made them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.drivers.classes import count_classes, has_code
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.tiles import cellwise
from gsvm_gpu.io.categories import read_legend
from gsvm_gpu.io.in_memory import InMemory, as_settings
from gsvm_gpu.io.rasters import Aligned, read_raster
from gsvm_gpu.io.study import LayerSpec
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.progress import note
from gsvm_gpu.workflows.landscape.land_maps import LandMap
from gsvm_gpu.workflows.landscape.legends import recoded_class
from gsvm_gpu.workflows.map_styles import NEW_URBAN, NEW_URBAN_NAME, OLD_URBAN
from gsvm_gpu.wrong_types import described

# Cities do not vanish: a code that covers this much of the old city is that map's urban code.
_NEARLY_ALL = 0.9
_OWN_CODES = "--simulated-urban (simulated_urban in a file of models)"
File = str | Path | Array
"""A raster: its path, an array or a DataArray."""
Nodata = float | Literal["none"] | None


class MapFile:
    """A file of class codes, on the device. It is valid where it has data inside `mask`."""

    def __init__(
        self,
        path: File,
        grid: Grid,
        backend: Backend,
        mask: Array,
        nodata: Nodata = None,
        **meaning: Any,
    ) -> None:
        layer = read_raster(file_spec(path, nodata), grid, **meaning)
        self.path, self.nodata = file_spec(path).path, layer.nodata
        self.values = backend.asarray(layer.values)
        self.valid = backend.asarray(layer.valid) & mask
        try:
            self.codes = list(count_classes(self.values, self.valid))
        except InputError as error:
            raise InputError(f"{path}: {error}. Is it a map of classes?") from error
        if not self.codes:
            raise InputError(
                f"{path} has no data on the cells that are to be scored. Check its extent and "
                "nodata value."
            )

    def marks(self, codes: Sequence[int]) -> Array:
        return has_code(self.values, [code for code in codes if code in self.codes]) & self.valid

    def code_over(self, city: Array) -> int | None:
        """The code that nearly all of `city` has on this map, if there is one."""
        counts = count_classes(self.values, city & self.valid)
        return next((c for c, n in counts.items() if n > _NEARLY_ALL * sum(counts.values())), None)

    def check_has(self, codes: Sequence[int], option: str) -> None:
        if not set(codes) & set(self.codes):
            raise InputError(
                f"{self.path} has no urban cell: the urban codes are {list_codes(codes)}, "
                f"and the map has {list_codes(self.codes)}. Give the right code with {option}."
            )

    def land(self, urban: Sequence[int]) -> Array:
        """The urban cells of an observed map."""
        self.check_has(urban, "--urban")
        if set(self.codes) <= set(urban) and self.nodata is not None:
            raise InputError(
                f"{self.path} has no open land: every cell with data is urban. Its nodata value is "
                f"{self.nodata:.10g}; if that is a class too, give --nodata none."
            )
        return self.marks(urban)

    def check_legend_is_that_of(
        self, other: "MapFile", remedy: str, observed: "MapFile | None" = None
    ) -> None:
        """Refuse codes that differ from the `other` map's as no real change would make them.

        A forecast is judged where the `observed` land stayed, so that real change hides nothing.
        """
        shared = LandMap.sampled(self.valid) & LandMap.sampled(other.valid)
        if observed:
            shared &= LandMap.sampled(observed.values) == LandMap.sampled(other.values)
        before, after = (LandMap.sampled(each.values)[shared] for each in (other, self))
        if found := recoded_class(before, after, other.codes):
            raise InputError(
                f"{self.path} seems to have another legend than {other.path}: most land of code "
                f"{found[0]} there has code {found[1]} here. Their codes are "
                f"{list_codes(self.codes)} and {list_codes(other.codes)}. {remedy}"
            )


def as_urban_forecast(
    result: MapFile,
    start_urban: Array,
    scored: Array,
    urban: tuple[int, ...],
    simulated_urban: Sequence[int] = (),
) -> tuple[Array, tuple[int, ...]]:
    """All urban land on a simulated map, and the codes that were read as urban."""
    codes = tuple(simulated_urban) or _urban_codes(result, start_urban, urban)
    result.check_has(codes, _OWN_CODES)
    return _as_forecast(result, codes, start_urban & scored, scored), codes


def as_class_forecast(result: MapFile, start: Array) -> Array:
    """A simulated map's codes, with those of `start` where it has no data."""
    return cellwise(_either, result.valid, result.values, start)


def _either(is_first: Array, first: Array, second: Array | float) -> Array:
    return backend_of(first).xp.where(is_first, first, second)


def note_gaps(result: MapFile, scored: Array) -> None:
    if gaps := count_cells(scored & ~result.valid):
        note(
            f"{result.path.name} has no data on {gaps:,} scored cells; they count as unchanged. "
            "Give a mask to score a smaller area."
        )


def _urban_codes(result: MapFile, start_urban: Array, urban: tuple[int, ...]) -> tuple[int, ...]:
    """The land maps' codes, or 1 on a map of 0 and 1 whose 1 covers the old city.

    A growth.tif is known by its class names.
    """
    if read_legend(result.path).names.get(NEW_URBAN) == NEW_URBAN_NAME:
        return OLD_URBAN, NEW_URBAN
    code = result.code_over(start_urban)
    if code == 1 and set(result.codes) <= {0, 1}:
        if urban != (1,):
            note(f"{result.path.name} holds only 0 and 1, so 1 is read as urban.")
        return (1,)
    if code not in (None, *urban):
        raise InputError(
            f"{result.path} has code {code} on nearly all the land that was urban at the start; "
            f"expected {list_codes(urban)}. Its codes are {list_codes(result.codes)}. Say "
            f"which of them mean urban with {_OWN_CODES}."
        )
    return urban


def _as_forecast(
    result: MapFile, codes: tuple[int, ...], start_urban: Array, scored: Array
) -> Array:
    note_gaps(result, scored)
    forecast = result.marks(codes) | (start_urban & ~result.valid)
    if not (forecast & start_urban).any():
        note(f"{result.path.name} marks new urban land only, so the start map's is added to it.")
        return forecast | start_urban
    if lost := count_cells(start_urban & ~forecast):
        note(f"{result.path.name} loses {lost:,} cells that were urban at the start.")
    return forecast


def read_surface(path: File, grid: Grid, *, shares: bool = False) -> Array:
    layer = read_plain(path, grid, continuous=True)
    values = layer.values.astype(np.float32, copy=False)
    if shares and not 0 <= values.min() <= values.max() <= 1:
        raise InputError(
            f"{path} runs from {values.min()!s} to {values.max()!s}; expected probabilities from 0 "
            f"to 1. Rescale it, or pass it as --suitability."
        )
    return values if shares else cellwise(_either, layer.valid, values, np.float32("nan"))


def read_plain(path: File, grid: Grid, *, continuous: bool = False) -> Aligned:
    return read_raster(file_spec(path), grid, continuous=continuous, keep=(0,))


def as_layer(given: File, name: str) -> Path:
    layer = as_settings(given, name)
    if not isinstance(layer, str | InMemory):
        raise InputError(
            f"{name} is {described(given)}; expected the path of a raster, or an array or "
            "DataArray of rows and columns."
        )
    return layer if isinstance(layer, InMemory) else Path(layer)


def file_spec(path: File, nodata: Nodata = None) -> LayerSpec:
    if not isinstance(path, InMemory) and not Path(path).exists():
        raise InputError(f"There is no file {path}.")
    try:
        return LayerSpec.model_validate({"path": path, "nodata": nodata})
    except ValidationError:
        raise InputError(f'nodata is {nodata!r}; expected a number or "none".') from None
