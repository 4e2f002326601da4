"""Finding the cells that competing transitions take: the twin of `survey` in competition.cu.

Each vector of options keeps a peak, and is read only if that could reach its transition's band.
Only contested cells are scored in full.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.exchanges import NO_SCORE, Wholes
from gsvm_gpu.backends.cpu.simd import LANES, item, load, where
from gsvm_gpu.backends.protocol.competition import (
    FIRST_QUOTA,
    FIRST_TRANSITION,
    FORBIDDEN,
    START,
    STOP,
    TIE_BITS,
    TRANSITIONS,
    WINDOW_BITS,
    CompetitionWorld,
    Market,
)
from gsvm_gpu.backends.protocol.moore import NOISE_BITS

Words = NDArray[np.uint32]
Levels = NDArray[np.int16]
Marks = NDArray[np.uint8]

_BATCH = 2048
# The noise is bounded by its value at each of these draws. They crowd where it climbs most steeply.
_NOISE_STEPS = tuple(2**16 - 1 - (2**16 >> n) for n in (17, 10, 8, 6, 5, 4, 3, 2, 1))
# Counting references to the many arrays of a world would take longer than these loops' work.
borrowing = partial(compiled, _nrt=False)


class Workspace(NamedTuple):
    """The arrays of one run at a time. Most of each list is never touched."""

    planes: NDArray[np.uint64]
    is_free: Marks
    luck: NDArray[np.uint16]
    """By place. With parcels it serves a whole family of runs."""
    luck_key: Words
    peaks: Levels
    """For each vector of options, a bound on its levels less what their noise lacks of the most."""
    prices: Wholes
    """(steps, quotas): what suited the last run."""
    widths: Wholes
    """(steps, quotas): how far the next run's price may lie from that, or 0 if it is unknown."""
    places: Words
    """The cells that have a node, in this step."""
    nodes: NDArray[np.uint8]
    contested: Words
    """Where in `places` each contested cell is."""
    holders: NDArray[np.uint8]
    scores: Wholes


class Batch(NamedTuple):
    """Scratch for the cells in hand."""

    is_hopeful: Marks
    hopes: Wholes
    """For each cell, its best two of (how far an option passes its band's foot) << 8 | node."""
    lacks: Levels
    """For each of _NOISE_STEPS, a vector of how far its noise lies under the most."""
    doubts: Wholes
    """By node, the contested cells that hoped most of it."""
    vectors: NDArray[np.int32]
    listed: NDArray[np.int32]


@inlined
def _peak_of(world: CompetitionWorld, group: Wholes, node: int, place: int, zones: int) -> int:
    """The number of the vector that starts at an option. A group's last vector is its own."""
    transition, zone = group[FIRST_TRANSITION] + node, group[FIRST_QUOTA] // len(world.first_option)
    return (item(world.first_option, transition) + place) // LANES + transition * zones + zone


@borrowing
def find_peaks(world: CompetitionWorld, stage: int, zones: int, peaks: Levels) -> None:
    """The peaks before any draw is known, which all runs share."""
    levels = world.levels[stage]
    for number in range(len(world.groups)):
        group = world.groups[number]
        for node in range(group[TRANSITIONS]):
            first = world.first_option[group[FIRST_TRANSITION] + node]
            at = _peak_of(world, group, node, group[START], zones)
            for option in range(first + group[START], first + group[STOP], LANES):
                peaks[at], at = simd.largest(load(levels, option)), at + 1


@inlined
def _mix(word: Any, factor: int) -> np.uint32:
    word = np.uint32(word)
    return np.uint32(np.uint32(word ^ word >> np.uint32(16)) * np.uint32(factor))


@borrowing
def draw_luck(
    world: CompetitionWorld, key: Words, parcels: Words, luck: NDArray[np.uint16]
) -> None:
    """A random word for each place, which a parcel's cells share. These loops vectorise."""
    cells, columns, first, second = world.cells, np.uint32(world.columns), key[0], key[1]
    # Integer division has no vector form. With the half added, these products round exactly.
    per_row, per_side, above, left = 1 / columns, 1 / world.parcel, key[2] + 0.5, key[3] + 0.5
    for at in range(len(cells) if world.parcel > 1 else 0):
        row = np.int32((np.int32(cells[at] - np.uint32(2**31)) + (2**31 + 0.5)) * per_row)
        column = np.int32(cells[at] - np.uint32(row) * columns)
        down, along = np.int32((row + above) * per_side), np.int32((column + left) * per_side)
        parcels[at] = np.uint32(down) * columns + np.uint32(along)
    for at in range(len(cells)):
        parcel = parcels[at] if world.parcel > 1 else np.uint32(cells[at] + key[2] * columns)
        word = _mix(_mix(parcel ^ first, 0x7FEB352D), 0x846CA68B)
        luck[at] = _mix(word + second, 0x21F0AAAD) >> np.uint32(16)


@inlined
def _count_bits(word: np.uint64) -> np.uint64:
    """LLVM turns this into one instruction."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + (word >> np.uint64(2) & pairs)
    word = word + (word >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return word * np.uint64(0x0101010101010101) >> np.uint64(56)


@inlined
def _bonus(world: CompetitionWorld, work: Workspace, keys: Words, plane: int, place: int) -> int:
    """What neighbours and noise add to the level of an option."""
    window = np.int64(item(world.windows, place))
    word = item(work.planes, (window >> 4) * work.planes.shape[1] + plane)
    near = _count_bits(word >> np.uint64((window & 12) << 1 | window & 3) & np.uint64(WINDOW_BITS))
    draw = np.uint16(item(work.luck, place) * item(keys, 4 * plane) + item(keys, 4 * plane + 1))
    return item(world.weights, near) + item(world.noise, draw >> np.uint16(16 - NOISE_BITS))


@inlined
def _tie_bits(window: int, keys: Words, plane: int) -> np.int64:
    word = np.uint64(window) + np.uint64(item(keys, 4 * plane + 2))
    word = word + (np.uint64(item(keys, 4 * plane + 3)) << np.uint64(32))
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(word >> np.uint64(64 - TIE_BITS))


@inlined
def _list_marked(marks: NDArray[np.uint8], length: int, listed: NDArray[np.int32]) -> int:
    simd.store(marks, length, 0)
    count = 0
    for at in range(0, length, LANES):
        is_marked = load(marks, at) > 0
        simd.store_packed_loosely(listed, count, (simd.counting(at), is_marked))
        count += simd.count(is_marked)
    return count


@inlined
def _list_in_reach(
    world: CompetitionWorld,
    work: Workspace,
    stage: int,
    span: tuple[int, int, int, int],
    floor: int,
    keys: Words,
    plane: int,
    batch: Batch,
) -> int:
    """List the free cells whose level could reach `floor`, by steps that bound the noise.

    `span` is the first place, option and peak, and how many places there are.
    """
    (place, option, peak, length), levels = span, world.levels[stage]
    factor, term, vectors, count = keys[plane, 0], keys[plane, 1], 0, 0
    need = min(max(floor - world.weights[-1] - world.noise[-1], FORBIDDEN + 1), -FORBIDDEN - 1)
    for at in range(0, length, LANES * LANES):
        in_reach = load(work.peaks, peak + (at >> 4)) >= need
        in_reach &= simd.counting(at >> 4) * LANES < length
        simd.store_packed_loosely(batch.vectors, vectors, (simd.counting(at >> 4), in_reach))
        vectors += simd.count(in_reach)
    # Waiting for memory would take most of the time, so each stage asks ahead for what it reads.
    for number in range(vectors):
        simd.prefetch(levels, option + item(batch.vectors, number) * LANES + LANES - 1)
    for number in range(vectors):
        at = item(batch.vectors, number) * LANES
        simd.prefetch(levels, option + at + _BATCH)
        simd.prefetch(world.windows, place + at)
        draws = load(work.luck, place + at) * factor + term
        lack, own = load(batch.lacks, 0), load(levels, option + at)
        for step in range(1, len(_NOISE_STEPS)):
            lack = where(draws <= _NOISE_STEPS[step], load(batch.lacks, step * LANES), lack)
        # A subtraction that stops short of FORBIDDEN, and leaves that as it is.
        own = simd.minimum(own, simd.maximum(own, lack + (FORBIDDEN + 1)) - lack)
        own = where(load(work.is_free, place + at) > 0, own, FORBIDDEN)
        work.peaks[np.uint64(peak + (at >> 4))], in_reach = simd.largest(own), own >= need
        simd.store_packed_loosely(batch.listed, count, (simd.counting(at), in_reach))
        count += simd.count(in_reach)
    while count and item(batch.listed, count - 1) >= length:
        count -= 1
    for number in range(count):
        tile = item(world.windows, place + item(batch.listed, number)) >> 4
        simd.prefetch(work.planes, tile * work.planes.shape[1] + plane)
    return count


@borrowing
def survey(
    world: CompetitionWorld,
    work: Workspace,
    step: int,
    keys: Words,
    group: Wholes,
    market: Market,
    batch: Batch,
    stride: int,
    taken: int,
) -> tuple[int, int]:
    """List, from `taken` on, the cells that take a transition or are contested. Count both."""
    stage, stay, contested = world.stage_of_step[step], group[TRANSITIONS], 0
    levels, hopes, size = world.levels[stage], batch.hopes, _BATCH if stride == 1 else LANES
    zones = work.prices.shape[1] // len(world.first_option)
    for node in range(stay):
        batch.doubts[node] = 0
    for start in range(group[START], group[STOP], size * stride):
        length = min(size, group[STOP] - start)
        for node in range(stay):
            plane = world.target_plane[group[FIRST_TRANSITION] + node]
            first = world.first_option[group[FIRST_TRANSITION] + node] + start
            span = start, first, _peak_of(world, group, node, start, zones), length
            floor = market.lows[node] >> TIE_BITS
            for number in range(
                _list_in_reach(world, work, stage, span, floor, keys, plane, batch)
            ):
                at = np.uint32(item(batch.listed, number))
                level = item(levels, first + at) + _bonus(world, work, keys, plane, start + at)
                hope, best = level - floor + 1 << 8 | node, hopes[at, 0]
                hope = hope if level >= floor else 0
                hopes[at, 0], hopes[at, 1] = max(best, hope), max(hopes[at, 1], min(best, hope))
                batch.is_hopeful[at] |= level >= floor
        for number in range(_list_marked(batch.is_hopeful, length, batch.listed)):
            at = np.uint32(item(batch.listed, number))
            holder, lead = hopes[at, 0] & 255, (hopes[at, 0] >> 8) - (hopes[at, 1] >> 8)
            only = -1 if hopes[at, 1] else holder
            hopes[at, 0] = hopes[at, 1] = batch.is_hopeful[at] = 0
            if lead <= (item(market.highs, holder) - item(market.lows, holder) >> TIE_BITS) + 3:
                batch.doubts[holder] += 1
                row = work.scores[contested * (stay + 1) :]
                holder = _score_in_full(
                    world, work, levels, keys, group, market, start + at, only, row
                )
                work.contested[contested], work.holders[contested] = taken, holder
                contested += 1
            work.places[np.uint64(taken)], work.nodes[np.uint64(taken)] = start + at, holder
            market.excess[np.uint64(holder)] += 1
            taken += 1
    return taken, contested


@inlined
def _score_in_full(
    world: CompetitionWorld,
    work: Workspace,
    levels: Levels,
    keys: Words,
    group: Wholes,
    market: Market,
    place: int,
    only: int,
    scores: Wholes,
) -> int:
    """Write a cell's score for each node, and give the node that suits it best.

    If `only` is a node, no other is in reach.
    """
    holder, best = group[TRANSITIONS], 0
    scores[holder] = 0
    for node in range(group[TRANSITIONS]):
        scores[node] = NO_SCORE
    for node in range(max(only, 0), group[TRANSITIONS] if only < 0 else only + 1):
        plane = item(world.target_plane, group[FIRST_TRANSITION] + node)
        level = item(levels, item(world.first_option, group[FIRST_TRANSITION] + node) + place)
        score = level + _bonus(world, work, keys, plane, place) << TIE_BITS
        score += _tie_bits(item(world.windows, place), keys, plane)
        scores[node] = NO_SCORE if level == FORBIDDEN else score
        net = scores[node] - item(market.prices, node)
        holder, best = node if net > best else holder, max(net, best)
    return holder


@borrowing
def score_places(
    world: CompetitionWorld,
    work: Workspace,
    keys: Words,
    market: Market,
    places: Words,
    scores: Wholes,
) -> None:
    """Fill in a row of `scores` for each of some rising places. A changed cell can only stay."""
    number = 0
    for at in range(len(places)):
        while places[at] >= world.groups[number, STOP]:
            number += 1
        group, place = world.groups[number], np.int64(places[at])
        _score_in_full(world, work, world.levels[0], keys, group, market, place, -1, scores[at])
        for node in range(0 if work.is_free[place] else group[TRANSITIONS]):
            scores[at, node] = NO_SCORE


@compiled
def new_batch(world: CompetitionWorld) -> Batch:
    lists, hopes = np.empty((2, _BATCH + LANES), np.int32), np.zeros((_BATCH, 2), np.int64)
    lacks, marks = np.empty(len(_NOISE_STEPS) * LANES, np.int16), np.zeros(_BATCH + LANES, np.uint8)
    for number in range(len(_NOISE_STEPS)):
        lack = world.noise[-1] - world.noise[_NOISE_STEPS[number] >> 16 - NOISE_BITS]
        simd.store(lacks, number * LANES, min(lack, -FORBIDDEN - 1))
    return Batch(marks, hopes, lacks, np.empty(256, np.int64), lists[0], lists[1])
