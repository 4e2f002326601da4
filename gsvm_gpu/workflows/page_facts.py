"""What every page takes from a study: its title, and the context of its maps."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Areas, LandState, count_cells
from gsvm_gpu.grids.layer import ArrayLayer, Dummy, Layer
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.tiles import over_strips
from gsvm_gpu.io.study import Study, load_study
from gsvm_gpu.progress import holding_notes
from gsvm_gpu.report.context import MapContext
from gsvm_gpu.workflows.landscape import Landscape

_MAX_PIXELS = 1200
_WATER = re.compile(r"(?<!non.)(?<![a-z])(water|(lake|river|sea|ocean|reservoir)s?\b)", re.I)
_ROAD = re.compile(r"(?<![a-z])(road|highway|motorway|street)", re.I)
_MAX_ROAD_SHARE = 0.25  # Of the pixels. More would hide the map.


def title_of(study: Study) -> str:
    return study.title or title_from_name(study.path)


def title_from_name(path: Path) -> str:
    """The file's name in words, or its folder's if the file is just study.toml."""
    name = path.absolute().parent.name if path.name.casefold() == "study.toml" else ""
    words = (name or path.stem).replace("_", " ")
    return words[:1].upper() + words[1:]


def wants_figures(study: Study) -> bool:
    return study.output.figures


def run_facts(land: Landscape, demand: Demand | None) -> dict[str, Any]:
    """The fields of `RunFacts` that come from the study and its demand."""
    return {
        "title": title_of(land.study),
        "context": map_context(land),
        "figures": wants_figures(land.study),
        "demand_source": demand.description if demand else "",
        "demand_is_estimated": bool(demand and demand.is_estimated),
        "demand_is_observed": land.study.simulate.demand == "observed",
    }


def _water_codes(legend: Legend) -> list[int]:
    """The classes that are named as water."""
    return [code for code, name in legend.names.items() if _WATER.search(name)]


def map_context(land: Landscape, max_pixels: int = _MAX_PIXELS) -> MapContext:
    """Zones, water and roads at the start of the simulated period.

    Roads are those of [roads], or else the cells where a distance that is named after roads is 0.
    """
    start = land.settings.period[0]
    mapped, distances = land.roads(start), []
    if mapped is None:
        distances = [
            name
            for name, spec in land.study.drivers.items()
            if _ROAD.search(name)
            and not spec.categorical
            and (spec.derive == "distance" or "dist" in name.casefold())
        ]
    drivers = land.drivers(start) if distances else None
    found = land.state(start), land.zones, _water_codes(land.legend), mapped, drivers, distances
    return land.store.call(_context, *found, land.grid, land.backend, max_pixels)


def context_of_maps(
    study: Path, state: LandState, legend: Legend, grid: Grid, backend: Backend
) -> MapContext:
    """For a command that needs only [land]. Zones and roads come too if the study is complete."""
    zones = roads = None
    with suppress(InputError), holding_notes([]):
        land = Landscape(load_study(study), backend)
        zones = land.zones
        roads = land.roads(land.settings.period[0])
    return _context(state, zones, _water_codes(legend), roads, None, [], grid, backend, _MAX_PIXELS)


def _context(
    state: LandState,
    areas: Areas | None,
    water_classes: list[int],
    mapped: Array | None,
    drivers: DriverStack | None,
    distances: list[str],
    grid: Grid,
    backend: Backend,
    max_pixels: int,
) -> MapContext:
    step, xp = -(-max(grid.shape) // max_pixels), backend.xp
    valid, water, zones = state.valid[::step, ::step], None, None
    if water_classes:
        codes = state.classes.read(slice(None))[::step, ::step]
        water = backend.download_mask(xp.isin(codes, backend.asarray(np.array(water_classes))))
    if areas:
        zones = to_host(areas.index[::step, ::step] * valid)
    lines: list[Layer] = [] if mapped is None else [ArrayLayer(mapped)]
    if drivers:
        lines += [Dummy(drivers.layers[name], 0) for name in distances]
    roads = None
    if lines:
        on_road = _touched_pixels(lines, state.valid, step)
        roads = on_road if on_road.sum() <= _MAX_ROAD_SHARE * count_cells(valid) else None
    return MapContext(grid, step, water, roads, zones, areas.names if areas else ())


def _touched_pixels(lines: list[Layer], valid: Array, step: int) -> np.ndarray:
    """On the host: the pixels, of `step` cells a side, in which some valid cell is on a line."""
    (height, width), backend = valid.shape, backend_of(valid)
    touched = np.zeros((-(-height // step), across := -(-width // step)), bool)

    def mark(rows: slice) -> tuple[int, np.ndarray]:
        xp, (top, offset), inside = backend.xp, divmod(rows.start, step), valid[rows]
        pixels = xp.zeros((-(-(offset + len(inside)) // step), across), bool)
        for layer in lines if inside.any() else ():
            cells = xp.flatnonzero(xp.logical_and(layer.read(rows), inside))
            pixels[(cells // width + offset) // step, cells % width // step] = True
        return top, backend.download_mask(pixels)

    for top, pixels in over_strips(mark, valid):
        touched[top : top + len(pixels)] |= pixels
    return touched
