"""The Moore-24 automaton: the twin of kernels/moore.cu.

Each segment of the grid keeps a `peak`, an upper bound on the scores in it. A step guesses the
score that it will take, and reads only segments whose peak could reach it. A guess that proves too
high is dropped and the step redone, so the guess changes the time and never the result.
"""

from itertools import groupby, pairwise
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.device import free_bytes
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.cpu.simd import LANES, item, load, store, where
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads, thread_count
from gsvm_gpu.backends.protocol.moore import (
    CLOSED,
    FAMILY,
    GOLDEN_STEP,
    LEAST_SCORE,
    NOISE_BITS,
    PILOT_STRIDE,
    SEGMENT,
    Growth,
    MooreWorld,
)

Words = NDArray[np.uint32]
Floats = NDArray[np.float32]

_AHEAD = 24
_BATCH = 1024


class _Run(NamedTuple):
    state: NDArray[np.uint8]
    peaks: Floats
    segments: Words
    cells: Words
    """The candidates of the current attempt."""
    scores: Floats
    keys: Words
    """The bits of `scores`, which sort as they do. A vector of zeros ends them."""
    draws: Words


class _Attempt(NamedTuple):
    run: int
    step: int
    zone: int
    number: int


class _Luck(NamedTuple):
    """Parcels have heavy-tailed noise, so only a glimpse of a cell's draw can rule the cell out."""

    tops: NDArray[np.uint16]
    """The upper half of each cell's draw in the first run of a family. Empty with no parcels."""
    ceilings: Floats
    """The most noise that a draw with n leading ones can give, allowing for a carry."""


def _empty_run(world: MooreWorld) -> _Run:
    scores = np.empty(world.open_cells + LANES, np.float32)
    return _Run(
        simd.aligned_zeros(len(world.state), np.uint8),
        simd.aligned_zeros(len(world.state) // SEGMENT + LANES, np.float32),
        np.empty(len(world.state) // SEGMENT + LANES, np.uint32),
        np.empty(len(scores), np.uint32),
        scores,
        scores.view(np.uint32),
        np.empty(_BATCH, np.uint32),
    )


def grow(world: MooreWorld, quotas: NDArray[np.int64], first_run: int) -> Growth:
    runs, steps, _ = quotas.shape
    most = min(int(quotas.sum(axis=(1, 2)).max(initial=0)), world.open_cells)
    growth = Growth(np.empty((runs, most + LANES), np.uint32), np.empty((runs, steps), np.int64))
    if not growth.ends.size:
        return growth
    first = _empty_run(world)
    _find_peaks(world, first.peaks)
    peaks = first.peaks.copy()
    spare: SimpleQueue[_Run] = SimpleQueue()
    # A run's grids take up to 2 bytes a cell, which many cores could multiply past the memory.
    workers = min(runs, thread_count(), max(1, free_bytes() // 2 // (2 * len(world.state))))
    for worker in range(workers):
        spare.put(_empty_run(world) if worker else first)

    def simulate(number: int) -> None:
        run, which = spare.get(), number - first_run
        try:
            run.state[:], run.peaks[:] = world.state, peaks
            picks, ends = growth.cells[which], growth.ends[which]
            _simulate(world, run, luck[number // FAMILY], number, quotas[which].copy(), picks, ends)
        finally:
            spare.put(run)

    # Enough families at once to keep the threads busy, but no more: each takes 2 bytes a cell.
    together = FAMILY * (1 + thread_count() // 4) if world.parcel else first_run + runs
    for _, group in groupby(range(first_run, first_run + runs), lambda run: run // together):
        numbers = list(group)
        luck = {family: _luck(world, family) for family in {run // FAMILY for run in numbers}}
        map_threads(simulate, numbers, workers)
        luck.clear()
    return growth


def _luck(world: MooreWorld, family: int) -> _Luck:
    tops = np.empty(len(world.state) if world.parcel else 0, np.uint16)
    for_spans(_fill_tops, len(tops), world, _Attempt(family * FAMILY, 0, 0, 0), tops)
    highest = np.minimum(2**16 - (2**15 >> np.arange(LANES)), 2**16 - 1)
    return _Luck(tops, world.noise[highest >> 16 - NOISE_BITS])


@compiled
def _fill_tops(
    start: int, stop: int, world: MooreWorld, attempt: _Attempt, tops: NDArray[np.uint16]
) -> None:
    cells, draws = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.uint32)
    for first in range(start, stop, _BATCH):
        for at in range(_BATCH):
            cells[at] = first + at
        _draw(world, cells, attempt, draws)
        part = tops[first : min(first + _BATCH, stop)]
        for at in range(len(part)):
            part[at] = draws[at] >> 16


@inlined
def _bases(world: MooreWorld, state: NDArray[np.uint8], stage: int, first: int) -> simd.Vector:
    """P x neighbourhood_weight over the segment that starts at cell `first`."""
    counts = load(state, first)
    few, many = load(world.neighbourhood_weight, 0), load(world.neighbourhood_weight, LANES)
    weight = where(counts < LANES, simd.look_up(few, counts), simd.look_up(many, counts))
    return where(counts < CLOSED, load(world.surfaces, stage * len(state) + first) * weight, 0)


@compiled
def _find_peaks(world: MooreWorld, peaks: Floats) -> None:
    for segment in range(len(world.state) // SEGMENT):
        bases = _bases(world, world.state, 0, segment * SEGMENT)
        peaks[segment] = simd.largest(bases) * world.noise[-1]


@inlined
def _score(
    world: MooreWorld, run: _Run, luck: _Luck, attempt: _Attempt, floor: np.float32, stride: int
) -> int:
    """List the zone's cells that score `floor` or more, in every `stride`th segment."""
    start, stop = world.zone_segments[attempt.zone, 0], world.zone_segments[attempt.zone, 1]
    stage, shift = world.stage_of_step[attempt.step], attempt.run % FAMILY * GOLDEN_STEP >> 16
    lanes, zoned = 1 if stride > 1 else LANES, len(world.zone_segments) > 1
    live = listed = kept = 0
    for group in range(start, stop, max(stride, LANES)):
        in_reach = load(run.peaks, group) >= floor
        in_reach &= simd.counting(0) < min(lanes, stop - group)
        simd.store_packed_loosely(run.segments, live, (simd.counting(group), in_reach))
        live += simd.count(in_reach)
    for at in range(live):
        coming = item(run.segments, min(at + _AHEAD, live - 1)) * SEGMENT
        simd.prefetch(run.state, coming)
        simd.prefetch(world.surfaces, stage * len(run.state) + coming)
        segment = item(run.segments, at)
        first = segment * SEGMENT
        bases = _bases(world, run.state, stage, first)
        noise = simd.filled(world.noise, world.noise[-1])
        if world.parcel:
            simd.prefetch(luck.tops, coming)
            ones = simd.leading_zeros((~shift - load(luck.tops, first)) | 1)
            noise = simd.look_up(load(luck.ceilings, 0), ones)
        run.peaks[segment] = simd.largest(bases * noise)
        hopeful = bases * noise >= floor
        if zoned:
            hopeful &= load(world.zone, first) == attempt.zone
        simd.store_packed_loosely(run.cells, listed, (simd.counting(first), hopeful))
        simd.store_packed_loosely(run.scores, listed, (bases, hopeful))
        listed += simd.count(hopeful)
        # In small batches, so that the lists stay in the cache and hold little but survivors.
        if listed - kept > _BATCH - LANES or at == live - 1:
            listed = kept = _disturb(world, run, attempt, floor, kept, listed)
    store(run.keys, kept, 0)
    return kept


@inlined
def _draw(world: MooreWorld, cells: Words, attempt: _Attempt, draws: Words) -> None:
    """Kept apart from the table look-ups, these loops vectorise."""
    side = world.parcel
    if not side:
        for at in range(len(cells)):
            draws[at] = philox(world.seed, cells[at], attempt.step, attempt.run, attempt.number)[0]
        return
    family, member = divmod(attempt.run, FAMILY)
    # Integer division has no vector form. With the half added, these products round exactly.
    above, left = family % side + 0.5, family // side % side + 0.5
    per_row, per_side = 1 / world.columns, 1 / side
    for at in range(len(cells)):
        row = np.floor((cells[at] + 0.5) * per_row)
        column = cells[at] - row * world.columns
        down, across = np.uint32((row + above) * per_side), np.uint32((column + left) * per_side)
        draws[at] = philox(world.seed, down, across, family, 2**32 - 1)[0] + member * GOLDEN_STEP


@inlined
def _disturb(
    world: MooreWorld, run: _Run, attempt: _Attempt, floor: np.float32, start: int, stop: int
) -> int:
    """Multiply these scores by their noise, keep those that reach `floor`, and give their end."""
    _draw(world, run.cells[start:stop], attempt, run.draws)
    kept = start
    for at in range(start, stop):
        cell, draw = item(run.cells, at), item(run.draws, at - start)
        score = item(run.scores, at) * item(world.noise, draw >> 32 - NOISE_BITS)
        run.cells[np.uint64(kept)], run.scores[np.uint64(kept)] = cell, score
        kept += score >= floor
    return kept


@inlined
def _at_least(keys: Words, length: int, bound: int) -> int:
    count = 0
    for at in range(0, length, LANES):
        count += simd.count(load(keys, at) >= bound)
    return count


@inlined
def _cut(keys: Words, length: int, wanted: int) -> tuple[int, bool]:
    """A key that `wanted` reach, and whether no more do; else the highest that more reach."""
    low, high = 1, 2**32
    while high - low > 1:
        middle = (low + high) // 2
        count = _at_least(keys, length, middle)
        if count == wanted:
            return middle, True
        low, high = (middle, high) if count > wanted else (low, middle)
    return low, _at_least(keys, length, low) <= wanted


@inlined
def _pick(
    world: MooreWorld, run: _Run, luck: _Luck, attempt: _Attempt, wanted: int, picks: Words
) -> int:
    """Write the best `wanted` cells, or all that score if they are fewer, and count them."""
    floor = np.float32(LEAST_SCORE)
    share = wanted / PILOT_STRIDE
    rank = int(share + 12 * np.sqrt(share)) + 16
    sampled = _score(world, run, luck, attempt, floor, PILOT_STRIDE)
    listed = 0
    if sampled > rank:
        run.keys[0] = _cut(run.keys, sampled, rank)[0]
        listed = _score(world, run, luck, attempt, max(run.scores[0], floor), 1)
    if listed < wanted:
        listed = _score(world, run, luck, attempt, floor, 1)

    taken = 0
    for tie_rule in range(3):
        cut, clean = _cut(run.keys, listed, wanted - taken)
        for at in range(0, listed, LANES):
            chosen = load(run.keys, at) > cut - clean
            simd.store_packed_loosely(picks, taken, (load(run.cells, at), chosen))
            taken += simd.count(chosen)
        if clean:
            break
        tied = 0
        for at in range(listed):
            if run.keys[at] == cut:
                cell = run.cells[tied] = run.cells[at]
                draw = philox(world.seed, cell, attempt.step, attempt.run, attempt.number)[1]
                run.keys[tied] = cell + 1 if tie_rule else draw | 1
                tied += 1
        listed = tied
        store(run.keys, listed, 0)
    return taken


@inlined
def _develop(world: MooreWorld, run: _Run, cells: Words) -> None:
    """Count new cells into their windows, and void the peaks there."""
    columns, at = world.columns, 0
    none, one = simd.filled(run.state, 0), simd.filled(run.state, 1)
    while at < len(cells):
        simd.prefetch(run.state, item(cells, min(at + _AHEAD, len(cells) - 1)) + 2 * columns)
        row: Any = np.int64(item(cells, at) // np.uint32(columns))
        left = max(item(cells, at) - row * columns - 2, 0)
        corner, width = row * columns + left, min(LANES, columns - left)
        # Cells come mostly in raster order, so one vector often holds the windows of several.
        windows = closing = none
        place = item(cells, at) - corner
        first_place, last_place = place, min(LANES - 3, width - 1)
        while first_place <= place <= last_place:
            lane = simd.counting(-place)
            windows += where((lane >= -2) & (lane <= 2), one, none)
            closing += where(lane == 0, CLOSED, none)
            reach, at = min(place + 2, width - 1), at + 1
            first_place = place
            place = item(cells, at) - corner if at < len(cells) else -1
        windows = where(simd.counting(0) < width, windows, none)
        for near in range(max(-2, -row), min(3, world.rows - row)):
            first = np.uint64(corner + near * columns)
            store(run.state, first, load(run.state, first) + windows + (none if near else closing))
            run.peaks[first // np.uint64(SEGMENT)] = np.inf
            run.peaks[(first + np.uint64(reach)) // np.uint64(SEGMENT)] = np.inf


@compiled
def _simulate(
    world: MooreWorld,
    run: _Run,
    luck: _Luck,
    number: int,
    quotas: NDArray[np.int64],
    picks: Words,
    ends: NDArray[np.int64],
) -> None:
    steps, zones = quotas.shape
    placed = developed = 0
    for step in range(steps):
        if step and world.stage_of_step[step] != world.stage_of_step[step - 1]:
            run.peaks[:] = np.inf
        for zone in range(zones):
            wanted, attempts = quotas[step, zone], 0
            while wanted:
                # Done only when the next choice needs it, so the last step is spared.
                _develop(world, run, picks[developed:placed])
                developed = placed
                attempt = _Attempt(number, step, zone, attempts)
                taken = _pick(world, run, luck, attempt, wanted, picks[placed:])
                if not taken:
                    break
                placed, wanted, attempts = placed + taken, wanted - taken, attempts + 1
            if step + 1 < steps:
                quotas[step + 1, zone] += wanted
        ends[step] = placed


def tally(growth: Growth, times: Words, step_sum: Words) -> None:
    # Each thread owns a band of the grid, placed where one run's cells divide evenly.
    sample = np.sort(growth.cells[0, : growth.ends[0].max(initial=0) : 64])
    bands = np.array_split(sample, thread_count())[1:]
    edges = [0, *(int(band[0]) for band in bands if len(band)), len(times)]
    map_threads(lambda band: _tally(*growth, *band, times, step_sum), pairwise(edges))


@compiled
def _tally(
    cells: Words, ends: NDArray[np.int64], start: int, stop: int, times: Words, step_sum: Words
) -> None:
    for run in range(len(ends)):
        for step in range(ends.shape[1]):
            picks = cells[run, ends[run, step - 1] if step else 0 : ends[run, step]]
            _tally_step(picks, step, start, stop, times, step_sum)


@inlined
def _tally_step(picks: Words, step: int, start: int, stop: int, times: Words, sums: Words) -> None:
    whole = len(picks) - len(picks) % LANES
    for first in range(0, len(picks), LANES):
        if first < whole:  # Most vectors lie wholly in other threads' bands.
            some = load(picks, first)
            if not simd.bits((some >= start) & (some < stop)):
                continue
        for at in range(first, min(first + LANES, len(picks))):
            cell = item(picks, at)
            if start <= cell < stop:
                times[cell] += 1
                sums[cell] += step


def count_by_label(growth: Growth, labels: NDArray[np.unsignedinteger], label_count: int) -> Words:
    runs, steps = growth.ends.shape
    counts = np.zeros((runs, label_count, steps), np.uint32)
    for_spans(_count_by_label, runs, growth, labels, counts)
    return counts


@compiled
def _count_by_label(
    start: int, stop: int, growth: Growth, labels: NDArray[np.unsignedinteger], counts: Words
) -> None:
    for run in range(start, stop):
        cells, first = growth.cells[run], 0
        for step, end in enumerate(growth.ends[run]):
            for at in range(first, end):
                label = item(labels, item(cells, at))
                if label < counts.shape[1]:
                    counts[run, label, step] += 1
            first = end
