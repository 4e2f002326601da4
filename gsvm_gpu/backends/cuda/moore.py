"""Launchers for the Moore automaton."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.cuda.runtime import Defines, Program, blocks_for, launch
from gsvm_gpu.backends.protocol.moore import (
    CLOSED,
    FAMILY,
    GOLDEN_STEP,
    NOISE_BITS,
    PILOT_STRIDE,
    SEGMENT,
    Growth,
    MooreWorld,
    Turn,
)

_THREADS, _BINS = 256, 2048
_PROGRESS_WORDS = _BINS + 32
_DEFINES: Defines = {
    "THREADS": _THREADS,
    "BINS": _BINS,
    "PROGRESS_WORDS": _PROGRESS_WORDS,
    "SEGMENT": SEGMENT,
    "CLOSED": CLOSED,
    "NOISE_BITS": NOISE_BITS,
    "PILOT_STRIDE": PILOT_STRIDE,
    "FAMILY": FAMILY,
    "GOLDEN_STEP": f"{GOLDEN_STEP}u",
}
MOORE = Program(("philox.cuh", "moore.cu"), exact=True, examples=[_DEFINES])

# A step takes about this many launches. The host asks whether all runs are done only after a burst.
_LAUNCHES_PER_STEP = 9
_LONGEST_BURST = 1024


def _kernel(name: str) -> Any:
    return MOORE.kernel(name, **_DEFINES)


def _blocks_that_fill_the_gpu() -> int:
    """1024 threads for each multiprocessor, which is what its registers hold."""
    return runtime.multiprocessors() * 1024 // _THREADS


def grow(world: MooreWorld, quotas: NDArray[np.int64], numbers: NDArray[np.int64]) -> Growth:
    cp, (runs, steps, zones) = runtime.cupy(), quotas.shape
    most = min(int(quotas.sum(axis=(1, 2)).max(initial=0)), world.developable_cells)
    growth = Growth(cp.empty((runs, most), np.uint32), cp.empty((runs, steps), np.int64))
    if not growth.ends.size:
        return growth
    segments, weights = len(world.state) // SEGMENT, world.neighbourhood_weight
    peaks, blocks_a_grid = cp.empty(segments, np.float32), blocks_for(segments, _THREADS)
    start = world.surfaces, world.stage_of_step, world.state, weights, np.uint32(segments), peaks
    launch(_kernel("find_peaks"), blocks_a_grid, _THREADS, *start)

    # A team of blocks makes one run at a time, and the teams share the work evenly.
    team_bytes = segments * (SEGMENT + 4) + 8 * world.developable_cells + 4 * _PROGRESS_WORDS
    blocks = _blocks_that_fill_the_gpu()
    most_teams = max(1, min(blocks, device.free_bytes() // 2 // team_bytes))
    teams = blocks_for(runs, blocks_for(runs, most_teams))
    blocks = teams * min(blocks // teams, blocks_a_grid)
    teams_done = cp.zeros(1, np.uint32)
    sizes = world.rows, world.columns, segments, steps, zones, world.parcel, world.developable_cells
    arguments = (
        *map(np.uint32, sizes),
        *(np.uint64(world.seed), world.state, peaks, world.surfaces, weights, world.noise),
        *(world.stage_of_step, world.zone, world.zone_segments),
        *(device.receive(numbers), np.uint32(runs), np.uint32(teams)),
        cp.zeros((teams, _PROGRESS_WORDS), np.uint32),
        cp.empty((teams, len(world.state)), np.uint8),
        cp.empty((teams, segments), np.float32),
        cp.empty((teams, 2, world.developable_cells), np.uint32),
        *(device.receive(quotas), growth.cells, np.int64(most), growth.ends, teams_done),
    )
    advance, burst = _kernel("advance"), _LAUNCHES_PER_STEP * steps
    while True:
        for _ in range(burst := min(burst, _LONGEST_BURST)):
            launch(advance, blocks, _THREADS, *arguments)
        if int(teams_done[0]) == teams:
            return growth
        burst *= 2


def contenders(
    world: MooreWorld, turn: Turn, grown: Sequence[Array], floors: NDArray[np.float32]
) -> list[tuple[Array, Array, Array, Array]]:
    cp, length, found = runtime.cupy(), len(world.state), []
    scores = cp.empty(length, np.float32)
    sampled = cp.empty(blocks_for(length // SEGMENT, PILOT_STRIDE) * SEGMENT, np.float32)
    sizes = map(np.uint32, (world.top, world.columns, length, floors.shape[1], world.parcel))
    place = *sizes, np.uint64(world.seed)
    tables = world.surfaces, world.neighbourhood_weight, world.noise, world.zone
    for run, own, least in zip(turn.numbers, grown, device.receive(floors), strict=True):
        state, shape = world.state.copy(), map(np.uint32, (world.rows, world.columns))
        new = *shape, own, np.uint32(len(own)), state
        launch(_kernel("develop_cells"), blocks_for(len(own), _THREADS), _THREADS, *new)
        when = map(np.uint32, (run, turn.step, turn.attempt))
        arguments = *place, *when, state, *tables, least, scores, sampled
        launch(_kernel("score_cells"), blocks_for(length, _THREADS), _THREADS, *arguments)
        cells, places = cp.flatnonzero(scores), cp.flatnonzero(sampled)
        in_sample = places // SEGMENT * (SEGMENT * PILOT_STRIDE) + places % SEGMENT
        found.append((cells.astype("u4"), scores[cells], in_sample.astype("u4"), sampled[places]))
    return found


def tie_draws(cells: NDArray[np.int64], turn: Turn, seed: int) -> NDArray[np.uint32]:
    return Backend("cpu").moore.tie_draws(cells, turn, seed)


def _for_each_pick(name: str, growth: Growth, *arguments: Any) -> None:
    (runs, steps), most = growth.ends.shape, growth.cells.shape[1]
    if growth.ends.size:
        to_fill = blocks_for(_blocks_that_fill_the_gpu(), runs * steps)
        blocks = runs * steps * min(to_fill, blocks_for(most, _THREADS))
        picks = growth.cells, np.int64(most), growth.ends, np.uint32(runs), np.uint32(steps)
        launch(_kernel(name), blocks, _THREADS, *picks, *arguments)


def tally(growth: Growth, counts: Array, step_sum: Array) -> None:
    _for_each_pick("tally", growth, counts, step_sum)


def count_by_label(growth: Growth, labels: Array, label_count: int) -> Array:
    runs, steps = growth.ends.shape
    counts = runtime.cupy().zeros((runs, label_count, steps), np.uint32)
    sizes = np.uint32(labels.itemsize), np.uint32(label_count)
    _for_each_pick("count_by_label", growth, labels.view(np.uint8), *sizes, counts)
    return counts
