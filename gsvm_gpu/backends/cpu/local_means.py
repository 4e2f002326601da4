"""The mean of the nearest local models: the twin of `average_models` in kernels/neighbours.cu."""

from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.shortlists import RUNS, Shortlists, advance, shortlists
from gsvm_gpu.backends.cpu.simd import LANES, Vector, fma, item, load, store, where
from gsvm_gpu.backends.cpu.tables import (
    Cells,
    Indices,
    Reals,
    add_planes,
    empty_cells,
    load_cells,
    store_four,
)
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.neighbours import (
    EAST,
    EAST_REST,
    FARTHEST_PLACE,
    LEAST_SQUARED,
    NORTH,
    NORTH_REST,
    OFFSET,
    SLOPES,
    LocalModels,
)

_SORTED_TOGETHER = 2**20
_MAX_POWER = 40


class _Scratch(NamedTuple):
    """For one vector of cells."""

    cells: Cells
    doubtful: Indices
    """The positions in the shortlist of the sites that only some of the cells may count."""
    places: Reals
    """float64 (2, LANES), as they were given."""
    squared: Reals
    """float64: from each cell to each doubtful site."""
    counts: Reals
    """For each site of the shortlist, 1 in the cells that count it and 0 in the others."""
    powers: Reals


def average_models(X: Reals, places: Reals, models: LocalModels) -> Reals:
    means = np.empty(len(X), np.float32)
    for start in range(0, len(X), _SORTED_TOGETHER):
        part = slice(start, start + _SORTED_TOGETHER)
        order = _in_bands(places[part])
        arguments = X[part], places[part], order, models, means[part]
        for_spans(_average_span, len(order), *arguments, grain=RUNS[0])
    return means


def _average_span(
    start: int,
    stop: int,
    X: Reals,
    places: Reals,
    order: Indices,
    models: LocalModels,
    means: Reals,
) -> None:
    order, table, room = order[start:stop], models.table, len(models.table) + LANES
    parts = _split_places(places, order, models.origin, models.scale)
    scratch = _Scratch(
        empty_cells(X, np.float32),
        np.empty(room, np.int32),
        simd.aligned_zeros((2, LANES), np.float64),
        simd.aligned_zeros((room, LANES), np.float64),
        *simd.aligned_zeros((2, room, LANES), np.float32),
    )
    scratch.counts.fill(1)
    has_rest = bool(table[:, EAST_REST:OFFSET].any() or parts[EAST_REST:].any())
    lists = shortlists(table[:, :EAST_REST])
    _average(X, places, order, parts, has_rest, models, lists, scratch, means)


def _in_bands(places: Reals) -> Indices:
    """An order that goes to and fro along bands, so that each vector of places is nearly square.

    It only saves time, so a sample sizes the bands. The last place is repeated to fill its vector.
    """
    some = places[:: 1 + len(places) // 1021]
    some = np.append(some, places[-1:], axis=0).clip(-1e100, 1e100)
    corner, (width, height) = some.min(axis=0), np.ptp(some, axis=0) + 1e-100
    bands = int(np.clip(np.rint(np.sqrt(len(places) / LANES * height / width)), 1, len(places)))
    steps = 1 + len(places) // (2 * bands)
    return _sort_by_band(places, *corner, steps, bands, steps / width, bands / height)


@compiled
def _sort_by_band(
    places: Reals, west: float, south: float, steps: int, bands: int, across: float, up: float
) -> Indices:
    keys, starts = np.empty(len(places), np.uint32), np.empty(steps * bands + 1, np.uint32)
    starts[:] = 0
    for at in range(len(places)):
        step = np.int32(min(max((item(places, 2 * at) - west) * across, 0.0), steps - 1.0))
        band = np.int32(min(max((item(places, 2 * at + 1) - south) * up, 0.0), bands - 1.0))
        keys[at] = band * steps + (steps - 1 - step if band & 1 else step)
    for key in keys:
        starts[key + np.uint32(1)] += 1
    total = 0
    for at in range(len(starts)):
        total += starts[at]
        starts[at] = total
    order = np.empty((len(places) + LANES - 1) // LANES * LANES, np.int32)
    for at, key in enumerate(keys):
        order[starts[key]] = at
        starts[key] += 1
    order[len(places) :] = order[len(places) - 1]
    return order


@compiled
def _split_places(places: Reals, order: Indices, origin: Reals, scale: float) -> Reals:
    """The places in order, with a row for each of the first four columns of a models' table."""
    parts = np.empty((OFFSET, len(order)), np.float32)
    given = np.empty((2, LANES))
    for start in range(0, len(order), LANES):
        _gather_places(places, order, start, given)
        for axis in range(2):
            value = (load(given, axis * LANES) - origin[axis]) * scale
            value = simd.minimum(simd.maximum(value, -FARTHEST_PLACE), FARTHEST_PLACE)
            rounded = simd.convert(value, parts)
            rest = simd.convert(value - simd.convert(rounded, given), parts)
            store(parts, axis * len(order) + start, rounded)
            store(parts, (EAST_REST + axis) * len(order) + start, rest)
    return parts


@inlined
def _gather_places(places: Reals, order: Indices, start: int, out: Reals) -> None:
    for lane in range(LANES):
        at = 2 * item(order, start + lane)
        out[0, lane], out[1, lane] = item(places, at), item(places, at + 1)


@inlined
def _squared_to_site(place: tuple[Vector, ...], has_rest: bool, table: Reals, row: int) -> Vector:
    across, up = place[EAST] - item(table, row + EAST), place[NORTH] - item(table, row + NORTH)
    if has_rest:
        across += place[EAST_REST] - item(table, row + EAST_REST)
        up += place[NORTH_REST] - item(table, row + NORTH_REST)
    return fma(across, across, fma(up, up, LEAST_SQUARED))


@inlined
def _kth_smallest(rows: Reals, length: int, k: int) -> tuple[Vector, Vector]:
    """In each lane: the kth smallest of the rows, and how many equal to it are in the first k."""
    low = high = load(rows, 0)
    for row in range(1, length):
        value = load(rows, row * LANES)
        low, high = simd.minimum(value, low), simd.maximum(value, high)
    none = simd.filled(rows, 0)
    while simd.bits(low < high):
        pivot = (low + high) * 0.5
        pivot = where(pivot < high, pivot, low)
        below, above, within = low, high, none
        for row in range(length):
            value = load(rows, row * LANES)
            inside = value <= pivot
            within += where(inside, 1, none)
            below = simd.maximum(where(inside, value, 0), below)
            above = simd.minimum(where(inside, high, value), above)
        low = where(within < k, above, where(within == k, below, low))
        high = where(within < k, high, below)
    ties = none + k
    for row in range(length):
        ties -= where(load(rows, row * LANES) < low, 1, none)
    return low, ties


@inlined
def _count_nearest(squared: Reals, doubtful: Indices, wanted: int, counts: Reals) -> None:
    limit, ties = _kth_smallest(squared, len(doubtful), wanted)
    for at in range(len(doubtful)):
        own = load(squared, at * LANES)
        is_counted = (own < limit) | ((own == limit) & (ties > 0))
        store(counts, item(doubtful, at) * LANES, where(is_counted, 1, simd.filled(counts, 0)))
        ties = where(own == limit, ties - 1, ties)


@inlined
def _choose_sites(
    models: LocalModels, sites: Indices, from_centre: Reals, surely_within: float, scratch: _Scratch
) -> int:
    """Set `scratch.counts` for the doubtful ones of a shortlist of `sites`, and count those."""
    in_doubt, x, y = 0, load(scratch.places, 0), load(scratch.places, LANES)
    for at in range(0, len(sites), LANES):
        doubtful = (load(from_centre, at) >= surely_within) & (simd.counting(at) < len(sites))
        simd.store_packed_loosely(scratch.doubtful, in_doubt, (simd.counting(at), doubtful))
        in_doubt += simd.count(doubtful)
    lost = simd.filled(scratch.squared, 0)
    for at in range(in_doubt):
        row = 2 * item(sites, item(scratch.doubtful, at))
        across, up = x - item(models.sites, row), y - item(models.sites, row + 1)
        squared = across * across + up * up
        rounded = simd.convert(squared, scratch.powers)
        lost = where(simd.convert(rounded, scratch.squared) == squared, lost, 1)
        store(scratch.squared, at * LANES, squared)
        store(scratch.powers, at * LANES, rounded)
    wanted = models.nearest - (len(sites) - in_doubt)
    if simd.bits(lost > 0):
        _count_nearest(scratch.squared, scratch.doubtful[:in_doubt], wanted, scratch.counts)
    else:  # As with square cells, float32 holds these distances exactly, and is twice as quick.
        _count_nearest(scratch.powers, scratch.doubtful[:in_doubt], wanted, scratch.counts)
    return in_doubt


@inlined
def _find_powers(table: Reals, sites: Indices, values: Reals, used: Indices, powers: Reals) -> None:
    """Each site's z. They go in fours, so up to three stale sites follow the list."""
    width = table.shape[1]
    for at in range(0, len(sites), 4):
        i, j = item(sites, at) * width, item(sites, at + 1) * width
        k, m = item(sites, at + 2) * width, item(sites, at + 3) * width
        offsets = (
            simd.filled(table, item(table, i + OFFSET)),
            simd.filled(table, item(table, j + OFFSET)),
            simd.filled(table, item(table, k + OFFSET)),
            simd.filled(table, item(table, m + OFFSET)),
        )
        slopes = i + SLOPES, j + SLOPES, k + SLOPES, m + SLOPES
        store_four(powers, at, add_planes(offsets, table, slopes, values, used))


@inlined
def _weighted_mean(
    place: tuple[Vector, ...], has_rest: bool, table: Reals, sites: Indices, scratch: _Scratch
) -> Vector:
    """sum(P / d^2) / sum(1 / d^2), with one division for each site."""
    # Short loops let the processor overlap their long chains of dependent steps.
    for at in range(0, len(sites) * LANES, LANES):
        store(scratch.powers, at, 1 + simd.exp2(simd.minimum(load(scratch.powers, at), _MAX_POWER)))
    total = total_weight = simd.filled(table, 0)
    for at in range(len(sites)):
        squared = _squared_to_site(place, has_rest, table, item(sites, at) * table.shape[1])
        inverse = load(scratch.powers, at * LANES)
        weighted = load(scratch.counts, at * LANES) / (squared * inverse)
        total, total_weight = total + weighted, fma(weighted, inverse, total_weight)
    return total / total_weight


@compiled
def _average(
    X: Reals,
    given_places: Reals,
    order: Indices,
    places: Reals,
    has_rest: bool,
    models: LocalModels,
    lists: Shortlists,
    scratch: _Scratch,
    means: Reals,
) -> None:
    levels, count, cells = len(RUNS) - 1, len(order), scratch.cells
    for start in range(0, count, LANES):
        surely_within = advance(lists, levels, places, start, models.nearest)
        sites = lists.site[levels, : lists.length[levels]]
        place = (
            load(places, start),
            load(places, count + start),
            load(places, 2 * count + start),
            load(places, 3 * count + start),
        )
        _gather_places(given_places, order, start, scratch.places)
        for lane in range(LANES):
            cells.starts[lane] = item(order, start + lane) * X.shape[1]
            ahead = item(order, min(start + LANES, count - LANES) + lane)
            simd.prefetch(X, (ahead + 1) * X.shape[1] - 1)
        used = cells.used[: load_cells(X, models.centre, 1.0, cells)]
        in_doubt = _choose_sites(models, sites, lists.squared, surely_within, scratch)
        _find_powers(models.table, sites, cells.values, used, scratch.powers)
        store(scratch.powers, 0, _weighted_mean(place, has_rest, models.table, sites, scratch))
        for lane in range(LANES):
            means[np.uint32(item(order, start + lane))] = item(scratch.powers, lane)
        for at in range(in_doubt):
            store(scratch.counts, item(scratch.doubtful, at) * LANES, 1)
