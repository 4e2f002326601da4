"""The Moore-24 automaton: the twin of kernels/moore.cu.

Each segment of the grid keeps a `peak`, an upper bound on the scores in it. A step guesses a
`floor` under the scores that it will take, and reads only segments whose peak reaches it. The guess
comes from an earlier run, or else from a pilot sample of segments. A guess that proves too high is
dropped and the step redone, so the guess changes the time and never the result.
"""

from collections.abc import Sequence
from itertools import groupby
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.device import free_bytes
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.cpu.simd import LANES, item, load, store, where
from gsvm_gpu.backends.cpu.tallies import Words, count_by_label, tally
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads, thread_count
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

__all__ = ["contenders", "count_by_label", "grow", "tally", "tie_draws"]

Floats = NDArray[np.float32]

_LEAST_SCORE = np.finfo(np.float32).tiny
_AHEAD = 24
_BATCH = 1024


class _Workspace(NamedTuple):
    """The arrays of one run at a time."""

    state: NDArray[np.uint8]
    peaks: Floats
    floors: Floats
    """(steps, zones): what suited an earlier run, or 0."""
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


class _Parcels(NamedTuple):
    """Parcels have heavy-tailed noise, so only a look at a cell's draw can rule the cell out."""

    tops: NDArray[np.uint16]
    """The upper half of each cell's draw in the first run of a family. Empty with no parcels."""
    ceilings: Floats
    """The most noise that a draw with n leading ones can give, allowing for a carry."""


def _workspace(world: MooreWorld, steps: int) -> _Workspace:
    scores, segments = (
        np.empty(world.developable_cells + LANES, np.float32),
        len(world.state) // SEGMENT,
    )
    return _Workspace(
        state=simd.aligned_zeros(len(world.state), np.uint8),
        peaks=simd.aligned_zeros(segments + LANES, np.float32),
        floors=np.zeros((steps, len(world.zone_segments)), np.float32),
        segments=np.empty(segments + LANES, np.uint32),
        cells=np.empty(len(scores), np.uint32),
        scores=scores,
        keys=scores.view(np.uint32),
        draws=np.empty(_BATCH, np.uint32),
    )


def grow(world: MooreWorld, quotas: NDArray[np.int64], numbers: NDArray[np.int64]) -> Growth:
    runs, steps, _ = quotas.shape
    most = min(int(quotas.sum(axis=(1, 2)).max(initial=0)), world.developable_cells)
    growth = Growth(np.empty((runs, most + LANES), np.uint32), np.empty((runs, steps), np.int64))
    if not growth.ends.size:
        return growth
    peaks = np.empty(len(world.state) // SEGMENT, np.float32)
    for_spans(_find_peaks, len(peaks), world, peaks)
    spare: SimpleQueue[_Workspace] = SimpleQueue()
    # A run's grids take up to 2 bytes a cell, which many cores could multiply past the memory.
    workers = min(runs, thread_count(), max(1, free_bytes() // 2 // (2 * len(world.state))))
    for _ in range(workers):
        spare.put(_workspace(world, steps))

    def simulate(row: int) -> None:
        work, run, own = spare.get(), int(numbers[row]), parcels[families[row]]
        try:
            work.state[:] = world.state
            _set_peaks(world, own, run, peaks, work.peaks)
            _run(world, work, own, run, quotas[row].copy(), growth.cells[row], growth.ends[row])
        finally:
            spare.put(work)

    # Enough families at once to keep the threads busy, but no more: each takes 2 bytes a cell.
    together, families = 1 + thread_count() // 4, (numbers // FAMILY).tolist()
    for _, group in groupby(range(runs), lambda row: world.parcel and families[row] // together):
        rows = list(group)
        parcels = {family: _parcels(world, family) for family in {families[row] for row in rows}}
        map_threads(simulate, rows, workers)
        parcels.clear()
    return growth


def contenders(
    world: MooreWorld, turn: Turn, grown: Sequence[Words], floors: Floats
) -> list[tuple[Words, Floats, Words, Floats]]:
    peaks, work = np.empty(len(world.state) // SEGMENT, np.float32), _workspace(world, 0)
    _find_peaks(0, len(peaks), world, peaks)
    cells, scores = np.empty_like(work.cells), np.empty_like(work.scores)
    found, family = [], None
    for run, own, least in zip(turn.numbers, grown, floors, strict=True):
        if family != run // FAMILY:
            parcels = _parcels(world, family := run // FAMILY)
        work.state[:] = world.state
        _set_peaks(world, parcels, run, peaks, work.peaks)
        _develop(world, work, own)
        lists: list[Any] = []
        for is_pilot, each in (False, least), (True, np.full_like(least, _LEAST_SCORE)):
            attempt = _Attempt(run, turn.step, 0, turn.attempt)
            listed = _list_zones(world, work, parcels, attempt, each, is_pilot, cells, scores)
            lists += cells[:listed].copy(), scores[:listed].copy()
        found.append(tuple(lists))
    return found


def tie_draws(cells: NDArray[np.int64], turn: Turn, seed: int) -> Words:
    return _tie_draws(
        cells, np.array(turn.numbers, np.int64), turn.step, turn.attempt, np.uint64(seed)
    )


@compiled
def _tie_draws(
    cells: NDArray[np.int64], runs: NDArray[np.int64], step: int, attempt: int, seed: np.uint64
) -> Words:
    draws = np.empty(len(cells), np.uint32)
    for at in range(len(cells)):
        draws[at] = philox(seed, np.uint32(cells[at]), step, runs[at], attempt)[1] | 1
    return draws


def _parcels(world: MooreWorld, family: int) -> _Parcels:
    tops = simd.aligned_zeros(len(world.state) if world.parcel else 0, np.uint16)
    if world.parcel:
        for_spans(_fill_tops, world.rows, world, family, tops)
    highest = np.minimum(2**16 - (2**15 >> np.arange(LANES)), 2**16 - 1)
    return _Parcels(tops, world.noise[highest >> 16 - NOISE_BITS])


@compiled
def _fill_tops(
    start: int, stop: int, world: MooreWorld, family: int, tops: NDArray[np.uint16]
) -> None:
    side, columns = world.parcel, world.columns
    parcel_of = ((np.arange(columns) + family // side % side) // side).astype(np.uint32)
    draws, line = np.empty(columns // side + 2, np.uint16), np.empty(columns, np.uint16)
    for row in range(start, stop):
        down, within = divmod(world.top + row + family % side, side)
        if row == start or not within:
            for across in range(len(draws)):
                draws[across] = philox(world.seed, down, across, family, 2**32 - 1)[0] >> 16
            for column in range(columns):
                line[column] = draws[parcel_of[column]]
        target = tops[row * columns : (row + 1) * columns]
        for column in range(columns):
            target[column] = line[column]


@inlined
def _shortfalls(parcels: _Parcels, run: int, first: int) -> simd.Vector:
    """How far the upper halves of a segment's draws lie under 2^16 - 1, or one more than that."""
    return ~(run % FAMILY * GOLDEN_STEP >> 16) - load(parcels.tops, first)


@inlined
def _bases(world: MooreWorld, state: NDArray[np.uint8], stage: int, first: int) -> simd.Vector:
    """The scores before noise in the segment that starts at cell `first`."""
    counts = simd.minimum(load(state, first), CLOSED - 1)
    few, many = load(world.neighbourhood_weight, 0), load(world.neighbourhood_weight, LANES)
    weights = where(counts < LANES, simd.look_up(few, counts), simd.look_up(many, counts))
    return load(world.surfaces, stage * len(state) + first) * weights


@compiled
def _find_peaks(start: int, stop: int, world: MooreWorld, peaks: Floats) -> None:
    """The peaks before noise, which all runs share."""
    for segment in range(start, stop):
        bases = _bases(world, world.state, world.stage_of_step[0], segment * SEGMENT)
        peaks[segment] = simd.largest(bases)


@compiled
def _set_peaks(
    world: MooreWorld, parcels: _Parcels, run: int, shared: Floats, peaks: Floats
) -> None:
    if not world.parcel:
        for segment in range(len(shared)):
            peaks[segment] = shared[segment] * world.noise[-1]
        return
    for segment in range(len(shared)):
        shortfall: Any = simd.smallest(_shortfalls(parcels, run, segment * SEGMENT))
        top = min(2**16 - shortfall, 2**16 - 1)
        peaks[segment] = shared[segment] * item(world.noise, top >> 16 - NOISE_BITS)


@inlined
def _list_segments(
    world: MooreWorld, work: _Workspace, zone: int, floor: np.float32, is_pilot: bool
) -> int:
    """List the zone's segments whose peak reaches `floor`, and count them."""
    start, stop, count = world.zone_segments[zone, 0], world.zone_segments[zone, 1], 0
    if is_pilot:
        for segment in range(start, stop, PILOT_STRIDE):
            work.segments[count] = segment
            count += work.peaks[segment] >= floor
        return count
    for group in range(start, stop, LANES):
        in_reach = load(work.peaks, group) >= floor
        simd.store_packed_loosely(work.segments, count, (simd.counting(group), in_reach))
        count += simd.count(in_reach)
    return count


@inlined
def _score(
    world: MooreWorld,
    work: _Workspace,
    parcels: _Parcels,
    attempt: _Attempt,
    floor: np.float32,
    segments: int,
) -> int:
    """List the zone's cells that score `floor` or more in the listed segments, and count them."""
    stage, zoned = world.stage_of_step[attempt.step], len(world.zone_segments) > 1
    most_noise, at, kept = simd.filled(world.noise, world.noise[-1]), 0, 0
    while at < segments:
        # In small batches, so that the lists stay in the cache and hold little but survivors.
        listed = kept
        while at < segments and listed - kept <= _BATCH - LANES:
            coming = item(work.segments, min(at + _AHEAD, segments - 1)) * SEGMENT
            simd.prefetch(work.state, coming)
            simd.prefetch(world.surfaces, stage * len(work.state) + coming)
            segment, at = item(work.segments, at), at + 1
            first, noise = segment * SEGMENT, most_noise
            if zoned and not simd.bits(load(world.zone, first) == attempt.zone):
                continue  # A zone's span of segments crosses the zones beside it.
            if world.parcel:
                simd.prefetch(parcels.tops, coming)
                ones = simd.leading_zeros(_shortfalls(parcels, attempt.run, first) | 1)
                noise = simd.look_up(load(parcels.ceilings, 0), ones)
            bases = _bases(world, work.state, stage, first)
            work.peaks[segment] = simd.largest(bases * noise)
            hopeful = bases * noise >= floor
            if zoned:
                hopeful &= load(world.zone, first) == attempt.zone
            simd.store_packed_loosely(work.cells, listed, (simd.counting(first), hopeful))
            simd.store_packed_loosely(work.scores, listed, (bases, hopeful))
            listed += simd.count(hopeful)
        kept = _apply_noise(world, work, attempt, floor, kept, listed)
    store(work.keys, kept, 0)
    return kept


@inlined
def _draw(world: MooreWorld, cells: Words, attempt: _Attempt, draws: Words) -> None:
    """Kept apart from the table look-ups, these loops vectorise."""
    side = world.parcel
    if not side:
        first = np.uint32(world.top * world.columns)
        for at in range(len(cells)):
            cell = np.uint32(first + cells[at])
            draws[at] = philox(world.seed, cell, attempt.step, attempt.run, attempt.number)[0]
        return
    family, member = divmod(attempt.run, FAMILY)
    # Integer division has no vector form. With the half added, these products round exactly.
    above, left = world.top + family % side + 0.5, family // side % side + 0.5
    per_row, per_side = 1 / world.columns, 1 / side
    for at in range(len(cells)):
        row = np.floor((cells[at] + 0.5) * per_row)
        column = cells[at] - row * world.columns
        down, across = np.uint32((row + above) * per_side), np.uint32((column + left) * per_side)
        draws[at] = philox(world.seed, down, across, family, 2**32 - 1)[0] + member * GOLDEN_STEP


@inlined
def _apply_noise(
    world: MooreWorld, work: _Workspace, attempt: _Attempt, floor: np.float32, start: int, stop: int
) -> int:
    """Multiply these scores by their noise, keep those that reach `floor`, and give their end."""
    _draw(world, work.cells[start:stop], attempt, work.draws)
    kept = start
    for at in range(start, stop):
        cell, draw = item(work.cells, at), item(work.draws, at - start)
        score = item(work.scores, at) * item(world.noise, draw >> 32 - NOISE_BITS)
        work.cells[np.uint64(kept)], work.scores[np.uint64(kept)] = cell, score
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
def _floor_at_rank(work: _Workspace, listed: int, rank: int, floor: np.float32) -> np.float32:
    """A score that `rank` of the listed cells reach, or `floor` if no more than that are listed."""
    if listed <= rank:
        return floor
    return max(np.uint32(_cut(work.keys, listed, rank)[0]).view(np.float32), floor)


@inlined
def _list_candidates(
    world: MooreWorld,
    work: _Workspace,
    parcels: _Parcels,
    attempt: _Attempt,
    wanted: int,
    placed: int,
) -> int:
    """List at least the best `wanted` cells, or all that score, and count them."""
    floor = work.floors[attempt.step, attempt.zone]
    is_pilot = had_pilot = floor == 0
    while True:
        floor = _LEAST_SCORE if is_pilot else floor
        segments = _list_segments(world, work, attempt.zone, floor, is_pilot)
        listed = _score(world, work, parcels, attempt, floor, segments)
        if is_pilot:
            share = wanted / PILOT_STRIDE
            floor = _floor_at_rank(work, listed, int(share + 12 * np.sqrt(share)) + 16, floor)
        elif listed >= wanted or floor == _LEAST_SCORE:
            break
        else:
            floor = _LEAST_SCORE
        is_pilot, had_pilot = not had_pilot, True
    if had_pilot and not attempt.number:
        # Runs differ by about the square root of their growth, counted in parcels.
        margin = 6 * max(world.parcel, 1) * np.sqrt(placed + wanted)
        floor = _floor_at_rank(work, listed, wanted + int(margin), floor)
        work.floors[attempt.step, attempt.zone] = floor
    return listed


@inlined
def _take_best(
    world: MooreWorld, work: _Workspace, attempt: _Attempt, listed: int, wanted: int, picks: Words
) -> int:
    """Write the best `wanted` of the listed cells, or all if they are fewer, and count them."""
    taken = 0
    for tie_rule in range(3):
        cut, clean = _cut(work.keys, listed, wanted - taken)
        for at in range(0, listed, LANES):
            chosen = load(work.keys, at) > cut - clean
            simd.store_packed_loosely(picks, taken, (load(work.cells, at), chosen))
            taken += simd.count(chosen)
        if clean:
            break
        tied = 0
        for at in range(listed):
            if work.keys[at] == cut:
                cell = work.cells[tied] = work.cells[at]
                draw = philox(world.seed, cell, attempt.step, attempt.run, attempt.number)[1]
                work.keys[tied] = cell + 1 if tie_rule else draw | 1
                tied += 1
        listed = tied
        store(work.keys, listed, 0)
    return taken


@inlined
def _add_to_row(work: _Workspace, first: int, counts: simd.Vector) -> None:
    """Add to the state of five cells in a row, and void their peaks."""
    store(work.state, first, load(work.state, first) + counts)
    work.peaks[np.uint64(first) // np.uint64(SEGMENT)] = np.inf
    work.peaks[np.uint64(first + 4) // np.uint64(SEGMENT)] = np.inf


@compiled
def _develop(world: MooreWorld, work: _Workspace, cells: Words) -> None:
    """Close new cells, and count them into their windows."""
    columns, lane, per_row = world.columns, simd.counting(0), 1 / world.columns
    none, one = simd.filled(work.state, 0), simd.filled(work.state, 1)
    for at in range(len(cells)):
        simd.prefetch(work.state, item(cells, min(at + 2 * _AHEAD, len(cells) - 1)) + 2 * columns)
        # Each 64 are shuffled, since a load would wait for the overlapping store of a neighbour.
        cell: Any = np.int64(item(cells, at & ~63 | at * 9 & 63 if at | 63 < len(cells) else at))
        row = int((cell + 0.5) * per_row)
        column = cell - row * columns
        if 2 <= row < world.rows - 2 and 2 <= column < columns - 2:
            for down in range(-2, 3):
                counts = where(lane < 5, one, none) + where(lane == 2, CLOSED * (down == 0), none)
                _add_to_row(work, cell + down * columns - 2, counts)
            continue
        left, stop = max(column - 2, 0), min(column + 3, columns)
        for near in range(max(row - 2, 0), min(row + 3, world.rows)):
            _add_to_row(work, near * columns + left, where(lane < stop - left, one, none))
        work.state[cell] += CLOSED


@compiled
def _list_zones(
    world: MooreWorld,
    work: _Workspace,
    parcels: _Parcels,
    turn: _Attempt,
    floors: Floats,
    is_pilot: bool,
    cells: Words,
    scores: Floats,
) -> int:
    """Write the cells that reach their zone's floor and their scores, and count them."""
    count = 0
    for zone, floor in enumerate(floors):
        if floor < np.inf:
            attempt = _Attempt(turn.run, turn.step, zone, turn.number)
            segments = _list_segments(world, work, zone, floor, is_pilot)
            listed = _score(world, work, parcels, attempt, floor, segments)
            for at in range(listed):
                cells[count], scores[count], count = work.cells[at], work.scores[at], count + 1
    return count


@compiled
def _run(
    world: MooreWorld,
    work: _Workspace,
    parcels: _Parcels,
    run: int,
    quotas: NDArray[np.int64],
    picks: Words,
    ends: NDArray[np.int64],
) -> None:
    steps, zones = quotas.shape
    placed = developed = 0
    grown = np.zeros(zones, np.int64)
    for step in range(steps):
        if step and world.stage_of_step[step] != world.stage_of_step[step - 1]:
            work.peaks[:-LANES] = np.inf
        owed, attempts = quotas[step], 0
        while owed.max() > 0:
            # Done only when the next choice needs it, so the last step is spared.
            _develop(world, work, picks[developed:placed])
            developed = placed
            for zone in range(zones):
                attempt, wanted = _Attempt(run, step, zone, attempts), owed[zone]
                if not wanted:
                    continue
                listed = _list_candidates(world, work, parcels, attempt, wanted, grown[zone])
                if not listed:
                    continue
                taken = _take_best(world, work, attempt, listed, wanted, picks[placed:])
                grown[zone] += taken
                owed[zone] -= taken
                placed += taken
            if placed == developed:
                break
            attempts += 1
        for zone in range(zones if step + 1 < steps else 0):
            quotas[step + 1, zone] += owed[zone]
        ends[step] = placed
