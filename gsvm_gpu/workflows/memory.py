"""Fitting a command into memory: whole if it can be, by tiles if not, or else not at all.

Sizes are in bytes a cell, as bench/large.py measures them.
"""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Semaphore
from typing import TYPE_CHECKING

import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import cluster_backend, slots
from gsvm_gpu.backends.cpu.threads import thread_count
from gsvm_gpu.backends.memory_limit import PROGRAM_BYTES, memory_limit
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.tiling import STRIP_CELLS, Tiling, current_tiling, tiled_by
from gsvm_gpu.growth.tiled_moore import LASTING_BYTES
from gsvm_gpu.growth.variation import PLAIN_RUNS
from gsvm_gpu.io.memory import HOST, LEAST_MEMORY, THREAD_BYTES, check_memory, room_for_grids
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.tile_folder import check_space, clear_abandoned, is_seen_by_workers, tile_folder
from gsvm_gpu.pipeline.class_scene import class_sizes
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.progress import announce

if TYPE_CHECKING:
    from gsvm_gpu.workflows.landscape import Landscape

PREPARING, VALIDATING = 12, 33
SWEEPING, COMPARING, EACH_MODEL = 8, 15, 5  # Beyond what a run takes.
_RUNNING, _SLEUTH = {"cpu": 32, "cuda": 46}, 22
_OUTPUT_MAPS = 16  # All that the host holds when a GPU does the work.
_EACH_STAGE = 8  # A further stage holds its surface twice, or a table of its roads.
_SHARED_WORK = 96
# With all classes. An option is a cell and a transition that it may take.
_EACH_OPTION, _EACH_OPTION_AND_STAGE, _EACH_CLASS = 10, 6, 6

_USUAL_SHARE = 0.85  # Of the free memory, if the user sets no limit.
_IN_A_TILE = 128  # Twice what the work on a tile holds, which leaves room for all else.
_EACH_COLUMN = 3000  # Halos and a file's blocks take so many rows, however low the tile.
_MOST_TILE_CELLS = 1 << 22  # On the CPU. Larger tiles are no quicker.
# On disk.
_SCRATCH, _EACH_MAP, _EACH_DRIVER, _EACH_SURFACE = 16, 1.25, 3, 4


def untileable(study: Study) -> str:
    """What a study does that needs whole grids, if anything."""
    if study.simulate.automaton == "sleuth":
        return "SLEUTH"
    if study.roads and study.roads.grow:
        return "The growth of roads (roads.grow)"
    costly = (name for name, spec in study.drivers.items() if spec.derive == "cost_distance")
    return next((f"The cost distance of drivers.{name}" for name in costly), "")


def _stages(region: Region) -> int:
    is_sleuth = region.settings.automaton == "sleuth"
    return len(region.phases()) if not is_sleuth or region.road_years() else 1


def _refits(region: Region) -> int:
    settings = region.settings
    return settings.model.refits * (settings.runs > PLAIN_RUNS and settings.automaton != "sleuth")


def _needs(region: Region, more: int, device: Backend) -> Iterator[tuple[Backend, int]]:
    """What whole grids take on each device. The maps are read only after the first two."""
    stages, is_sleuth = _stages(region), region.settings.automaton == "sleuth"
    needed = _RUNNING[device.name] + more + _refits(region)
    needed += _EACH_STAGE * (stages - 1) + _SLEUTH * is_sleuth
    yield from [(HOST, _OUTPUT_MAPS), (device, needed)]
    if region.settings.all_classes:
        options, _, classes = _options(region)
        needed += math.ceil(options * (_EACH_OPTION + _EACH_OPTION_AND_STAGE * stages))
        bands = _EACH_CLASS * classes
        yield from [(HOST, _OUTPUT_MAPS + bands), (device, needed + bands * (device == HOST))]


def check_run_memory(
    region: Region, more: int = 0, device: Backend | None = None, whole_because: str = ""
) -> int:
    """Refuse whole grids that, with `more` bytes a cell, cannot fit. Returns the bytes left.

    They must fit on `device`, which by default is the region's. Tiles need no check.
    """
    if current_tiling():
        return 0
    device, stages = device or region.backend, _stages(region)
    remedies = [
        f"raise simulate.update_every, which now splits the forecast into {stages} stages"
    ] * (stages > 1)
    if region.settings.all_classes:
        remedies += ["merge classes with a recode in land.maps", "forbid some transitions"]
    needs = _needs(region, more, device)
    if device == HOST:  # So that a refusal names all that is needed.
        next(needs)
    check = partial(check_memory, region.name, region.grid, whole_because=whole_because)
    return [check(needed, where, remedies) for where, needed in needs][-1]


@contextmanager
def fitted_in_memory(
    lands: Sequence["Landscape"],
    out: Path | None,
    more: int = 0,
    *,
    whole_because: str = "",
    also_read: Iterable[Path] = (),
) -> Iterator[int]:
    """Within the block, these studies of one grid fit in memory. Gives the bytes to spare.

    Whole grids take `more` bytes a cell than in a run. `whole_because` names anything of the
    command's own that cannot work by tiles. `also_read` has any files that no study names.
    """
    reasons = [whole_because or untileable(land.study) for land in lands]
    grid, backend = lands[0].grid, lands[0].backend
    inputs = list(dict.fromkeys(chain(*(land.inputs for land in lands), also_read)))
    needs = (need for land in lands if not any(reasons) for need in _needs(land, more, backend))
    scratch = max(map(_scratch_bytes, lands)) + _EACH_SURFACE * (len(lands) - 1)
    with ExitStack() as stack:
        if stack.enter_context(tiles_if_needed(grid, backend, needs, scratch, inputs, out)):
            stack.enter_context(_tiles_for_classes(lands, scratch))
        why = next(filter(None, reasons), "")
        yield min(check_run_memory(land, more, whole_because=why) for land in lands)


def _options(region: Region) -> tuple[float, int, int]:
    """With all classes: the mean and the most options of a cell, and the number of classes."""
    demand, start = region.demand(), region.classes(region.settings.period[0])
    assert demand
    assert demand.pairs is not None
    sources = demand.pairs[:, 0]
    mean = class_sizes(start)[sources].sum() / region.grid.size
    return mean, int(np.bincount(sources).max(initial=0)), len(start.codes)


def _tiles_for_classes(
    lands: Sequence["Landscape"], scratch: float
) -> AbstractContextManager[None]:
    """Many transitions take more disk and smaller tiles, which only the maps can tell."""
    tiling = current_tiling()
    assert tiling
    working, on_disk = _IN_A_TILE, scratch
    for land in lands:
        land.forget()  # Any grids that it holds are whole.
    for land in (each for each in lands if each.settings.all_classes):
        (mean, most, classes), stages = _options(land), _stages(land)
        working = max(working, 2 * (40 + most * (6 + 4 * stages)))
        on_disk = max(on_disk, scratch + 20 + classes / 2 + 6 * mean * stages)
    if on_disk > scratch:
        check_space(tiling.scratch, math.ceil(on_disk * lands[0].grid.size))
    if working == _IN_A_TILE:
        return nullcontext()
    for land in lands:
        land.forget()
    return tiled_by(
        _tiling(lands[0].grid, lands[0].backend, tiling.on_workers, tiling.scratch, working)
    )


def _scratch_bytes(land: "Landscape") -> float:
    drivers = sum(1 + spec.changes for spec in land.study.drivers.values())
    runs = LASTING_BYTES * min(1, land.settings.runs / 50)
    inputs = _EACH_MAP * len(land.years) + _EACH_DRIVER * drivers
    return _SCRATCH + inputs + _EACH_SURFACE * _stages(land) + _refits(land) + runs


@contextmanager
def tiles_if_needed(
    grid: Grid,
    backend: Backend,
    needs: Iterable[tuple[Backend, int]],
    scratch: float,
    inputs: list[Path],
    out: Path | None,
) -> Iterator[bool]:
    """Work by tiles if whole grids would not fit, or if a cluster can share the tiles out.

    `needs` has what whole grids take on each device, and is empty if there can be no tiles.
    `scratch` is what the tiles take on disk. Gives whether tiles begin here.
    """
    share, is_wanted = 1 if memory_limit() else _USUAL_SHARE, False
    is_shared = cluster_backend() in (backend, Backend("cuda")) and grid.size > _MOST_TILE_CELLS
    is_shared = is_shared and is_seen_by_workers(inputs, out)
    for where, needed in () if current_tiling() else needs:
        taken = grid.size * needed + THREAD_BYTES * (thread_count() - 1) * (where == HOST)
        if is_wanted := is_shared or taken > share * room_for_grids(where):
            break
    if not is_wanted:
        clear_abandoned(out)
        yield False
        return
    _check_width(grid)
    needed = math.ceil(scratch * grid.size)
    with (
        tile_folder(out, inputs, needed, partial(_tiling, grid, backend, is_shared)) as tiling,
        tiled_by(tiling),
        # rasterio's own filters for this cross in threads.
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        height = tiling.rows(grid.shape[1])
        announce(
            f"Working in {-(-grid.shape[0] // height):,} tiles of {height:,} rows"
            f"{', on the workers' * is_shared}, with about {needed / 2**30:,.1f} GiB of scratch "
            f"space in {tiling.scratch.parent}."
        )
        if cluster_backend() and not is_shared:
            announce(
                "The cluster stays idle. To make tiles, every worker must see the inputs and the "
                "scratch folder at the same paths, and have a GPU if this command uses one."
            )
        yield True


def _check_width(grid: Grid) -> None:
    needed = PROGRAM_BYTES + _EACH_COLUMN * grid.shape[1]
    if needed > max(PROGRAM_BYTES + room_for_grids(HOST), LEAST_MEMORY):
        raise InputError(
            f"The region is {grid.shape[1]:,} cells wide, so even by tiles it needs about "
            f"{math.ceil(needed / 2**20):,}MiB of memory. Raise --memory, or free some."
        )


def _tiling(
    grid: Grid, backend: Backend, on_workers: bool, folder: Path, working: int = _IN_A_TILE
) -> Tiling:
    """A tile's size is a power of 2, so that a resumed command most likely finds the same."""
    at_once = min(thread_count(), backend.streams or thread_count())
    room = min(room_for_grids(where) for where in {HOST, backend}) // working
    most = _MOST_TILE_CELLS * backend.strip_factor
    cells = max(STRIP_CELLS, min(most, room // at_once, grid.size // (4 * slots())))
    cells = 1 << cells.bit_length() - 1
    turns = max(1, room // max(cells, _EACH_COLUMN * grid.shape[1] // working))
    return Tiling(cells, folder, on_workers, Semaphore(turns))


def allow_sharing(region: Region, spare_bytes: int) -> None:
    """Let the store keep the surfaces that settings share, within half of the spare memory."""
    region.store.budget = min(_SHARED_WORK * region.grid.size, spare_bytes // 2)
