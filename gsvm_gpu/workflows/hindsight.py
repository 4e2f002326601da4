"""Finding the layers of a study that know the growth which it is to predict."""

import filecmp
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.drivers.leaks import MIN_GAINS, separation
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import LandState, change_between, count_cells
from gsvm_gpu.grids.layer import ArrayLayer
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import at_cells, cellwise, over_tiles
from gsvm_gpu.grids.transitions import NO_CLASS, ClassMap
from gsvm_gpu.io.bands import same_cells
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.study import LayerSpec, Study
from gsvm_gpu.io.study.layers import layers_in
from gsvm_gpu.pipeline.class_scene import class_sizes
from gsvm_gpu.pipeline.scene import Scene, driver_of_each_column
from gsvm_gpu.pipeline.settings import DISTANCE_TO_URBAN
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.landscape.drivers import all_drivers

_GAINS_SAMPLED, _OTHERS_SAMPLED = 2000, 6000
_NEARLY_ALL = 0.8
_CLASSES_TRIED, _NOTABLE_GAIN = 3, 0.1
_CLASS_LEAK = 0.95  # Higher than for urban growth, since forest and water truly follow the terrain.


def layers_from_later_maps(study: Study, year: int) -> Iterator[tuple[str, LayerSpec, int]]:
    """Each layer in force in `year` that reads a later land map: its key, itself and that date.

    A copy of the map counts, and so does a VRT of it.
    """
    maps, built = study.land.maps, study.land.built
    later = {date: built or spec for date, spec in maps.items() if date > year}
    for key, spec in layers_in(study) if later else ():
        table, _, date = key.rpartition(".")
        is_dated_later = table.endswith(".maps") and date.isdigit() and int(date) > year
        if is_dated_later or key.startswith(("land.built", "accounts.")) or table == "land.maps":
            continue
        if dates := [date for date, land_map in later.items() if _reads(spec, land_map)]:
            if built:  # Years of building are known early if they are the only ones chosen.
                codes = spec.values or [""]
                is_known = all(not isinstance(n, str) and 1900 <= n <= year for n in codes)
            else:
                is_known = any(_reads(spec, maps[date]) for date in maps if date <= year)
            if not is_known:
                yield key, spec, dates[0]


def _reads(layer: LayerSpec, land_map: LayerSpec) -> bool:
    if ((layer.band or 1), layer.variable) != ((land_map.band or 1), land_map.variable):
        return False
    if isinstance(layer.path, InMemory) or isinstance(land_map.path, InMemory):
        return layer.path == land_map.path or (not layer.is_vector and same_cells(layer, land_map))
    if layer.path.suffix.lower() == ".vrt" and (layer.band or not land_map.band):
        return land_map.path in data_files([layer])
    return layer.path == land_map.path or filecmp.cmp(layer.path, land_map.path, shallow=False)


def separations(land: Landscape, scene: Scene, end: int) -> dict[str, float | None]:
    """The `separation` of the growth up to `end` by each column that is read from a file."""
    stack, specs = scene.drivers, all_drivers(land.study)
    names = [
        name
        for name, driver in zip(stack.names, driver_of_each_column(stack), strict=True)
        if driver in specs and specs[driver].of not in ("urban", "land")
    ]
    found: dict[str, float | None] = {}
    if names and land.urban_codes:
        found |= land.store.call(_separations, stack, names, scene.state, land.state(end))
    if names and land.settings.all_classes:
        maps = land.classes(scene.state.year), land.classes(end)
        found |= land.store.call(_giving_classes_away, stack, names, *maps, land.grid)
    return found


def _giving_classes_away(
    stack: DriverStack, names: list[str], start: ClassMap, end: ClassMap, grid: Grid
) -> dict[str, float]:
    """The columns that all but tell the gain of a class that gains much, with their separation."""
    changed = cellwise(np.where, end.index == start.index, NO_CLASS, end.index)
    gains, found = class_sizes(replace(end, index=changed)), dict[str, float]()
    for number in np.argsort(-gains, kind="stable")[:_CLASSES_TRIED].tolist():
        before, after = (
            LandState(m.year, "", ArrayLayer(m.index), m.index != NO_CLASS, m.index == number)
            for m in (start, end)
        )
        if gains[number] >= _NOTABLE_GAIN * gains.sum() > 0 and count_cells(before.urban):
            near = {DISTANCE_TO_URBAN: distance_to(before.urban, grid.relative_cell_size)}
            scores = _separations(stack.with_layers(near), names, before, after).items()
            found |= {name: score for name, score in scores if score and score >= _CLASS_LEAK}
    return found


def _separations(
    stack: DriverStack, names: list[str], start: LandState, end: LandState
) -> dict[str, float | None]:
    developable = kept(start.developable)
    gained = sample_cells(developable & end.urban, _GAINS_SAMPLED)
    stayed = sample_cells(developable & end.developable, _OTHERS_SAMPLED)
    cells = np.concatenate([gained, stayed])
    *columns, distance = to_host(stack.select([*names, DISTANCE_TO_URBAN]).at(cells)).T
    grew = np.arange(len(cells)) < len(gained)
    return {
        name: separation(values, grew, distance)
        for name, values in zip(names, columns, strict=True)
    }


def telling_constraints(land: Landscape) -> list[str]:
    """The tables of constraints that single out the simulated period's growth on the end map."""
    start, end = land.settings.period
    if end not in land.years:
        return []
    grids = {"[exclude]": land.excluded, "[incentives]": land.incentive}
    if land.settings.automaton == "sleuth":
        grids["sleuth.exclusion"] = land.graded_exclusion
    states = land.state(start), land.state(end)
    return [
        key
        for key, grid in grids.items()
        if grid is not None and land.store.call(_singles_out_growth, grid, *states)
    ]


def _singles_out_growth(grid: Array, start: LandState, end: LandState) -> bool:
    """Whether some value is held by nearly all the growth, and by little other open land.

    A plan that growth obeys holds it all too, but leaves much of its land unbuilt.
    """
    change = change_between(start, end)
    gains = to_host(at_cells(grid, sample_cells(change.gained, _GAINS_SAMPLED)))
    if len(gains) < MIN_GAINS:
        return False
    alike = (grid == np.sort(gains)[len(gains) // 2].item()) & change.developable
    shared = count_cells(alike & change.gained)
    return shared >= _NEARLY_ALL * count_cells(alike | change.gained)


def sample_cells(cells: Array, about: int) -> np.ndarray:
    """Flat indices of `about` so many true cells, spread over the grid, on the host."""
    step = math.ceil(count_cells(cells) / about) or 1
    while math.gcd(step, cells.shape[1]) > 1:  # Or else the same few columns would be hit.
        step += 1

    def within(rows: slice) -> np.ndarray:
        first = rows.start * cells.shape[1]
        hits = backend_of(cells).xp.flatnonzero(cells[rows].reshape(-1)[-first % step :: step])
        return to_host(hits) * step + (first + -first % step)

    return np.concatenate(list(over_tiles(within, cells)))
