"""Nearest sites in map space: the twin of kernels/neighbours.cu.

Places are taken along a Z-shaped curve, so that a run of them is compact. For a run within `spread`
of a centre whose kth site is r away, only sites within r + 2 spread of that centre can matter.
Shorter and shorter runs narrow that list. It stays in index order, which settles ties.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals
from gsvm_gpu.backends.cpu.simd import LANES, Vector, fma, item, load, store, where
from gsvm_gpu.backends.cpu.tables import Cells, empty_cells, load_cells
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads
from gsvm_gpu.backends.protocol.neighbours import (
    EAST,
    EAST_REST,
    FARTHEST_PLACE,
    LEAST_SQUARED,
    MAX_HALVINGS,
    NORTH,
    NORTH_REST,
    OFFSET,
    SLACK,
    SLOPES,
    LocalModels,
)

Indices = NDArray[np.int32]

_RUNS = (4096, 256, LANES, 1)
_SORTED_TOGETHER = 2**17
_MAX_POWER = 40


class _Shortlists(NamedTuple):
    """Row 0 lists every site; row n + 1, those that matter to the current run of _RUNS[n]."""

    x: Reals
    y: Reals
    site: Indices
    length: NDArray[np.int64]
    kth_distance: Reals
    """The least and the most that it can be, anywhere in the run."""
    squared: Reals
    """From the centre of the latest run to each of its sites."""
    rounding: float


def _shortlists(sites: Reals) -> _Shortlists:
    rows, room = len(_RUNS) + 1, simd.padded(len(sites)) + LANES
    x, y = simd.aligned_zeros((2, rows, room), sites.dtype)
    site = simd.aligned_zeros((rows, room), np.int32)
    x[0, : len(sites)], y[0, : len(sites)] = sites.T
    site[0] = np.arange(room)
    length, squared = np.full(rows, len(sites)), simd.aligned_zeros(room, sites.dtype)
    rounding = 4 * float(np.finfo(sites.dtype).eps)
    return _Shortlists(x, y, site, length, np.zeros((rows, 2)), squared, rounding)


def _along_curve(places: Reals) -> NDArray[np.uint32]:
    """An order that keeps near places together. It only saves time, so a sample sizes the curve."""
    some = places[:: 1 + len(places) // 1021]
    keys = _curve_keys(places, *some.min(axis=0), float(np.ptp(some, axis=0).max()))
    keys.sort()
    return keys.astype(np.uint32)


@inlined
def _every_other_bit(value: float) -> np.uint64:
    bits = np.uint64(np.int32(min(max(value, 0.0), 65535.0)))
    bits = (bits | bits << np.uint64(8)) & np.uint64(0x00FF00FF)
    bits = (bits | bits << np.uint64(4)) & np.uint64(0x0F0F0F0F)
    bits = (bits | bits << np.uint64(2)) & np.uint64(0x33333333)
    return (bits | bits << np.uint64(1)) & np.uint64(0x55555555)


@compiled
def _curve_keys(places: Reals, west: float, south: float, side: float) -> NDArray[np.uint64]:
    # With a power of two, the cells of a grid fall into whole squares. The margin takes in the
    # places that the sample missed.
    scale = 2 ** np.floor(np.log2(32768 / max(side, 1e-300)))
    keys = np.empty(len(places), np.uint64)
    for at in range(len(places)):
        across = _every_other_bit((item(places, 2 * at) - west) * scale + 16384)
        up = _every_other_bit((item(places, 2 * at + 1) - south) * scale + 16384)
        keys[at] = (across | up << np.uint64(1)) << np.uint64(32) | np.uint64(at)
    return keys


@inlined
def _middle_and_reach(values: Reals, start: int, stop: int) -> tuple[float, float]:
    if stop == start + 1:
        return values[start], 0.0
    low = high = load(values, start)
    for at in range(start + LANES, stop, LANES):
        low, high = simd.minimum(load(values, at), low), simd.maximum(load(values, at), high)
    least, most = simd.smallest(low), simd.largest(high)
    middle = (least + most) / 2
    return middle, max(most - middle, middle - least)


@inlined
def _narrow(lists: _Shortlists, level: int, places: Reals, start: int, count: int) -> float:
    """Make the next list. Sites whose `squared` is under the result are near to all."""
    stop = min(start + _RUNS[level], places.shape[1])
    x, half_width = _middle_and_reach(places[0], start, stop)
    y, half_height = _middle_and_reach(places[1], start, stop)
    spread = np.sqrt(half_width * half_width + half_height * half_height) * SLACK
    spread += lists.rounding * (abs(x) + abs(y) + 1e-7)
    length, source = lists.length[level], level * lists.x.shape[1]
    farthest = simd.filled(places, 0)
    for at in range(0, length, LANES):
        across, up = load(lists.x, source + at) - x, load(lists.y, source + at) - y
        squared, listed = across * across + up * up, simd.counting(at) < length
        store(lists.squared, at, where(listed, squared, np.inf))
        farthest = simd.maximum(where(listed, squared, 0), farthest)

    near, far = lists.kth_distance[level, 0], lists.kth_distance[level, 1]
    if level == 0:
        far = np.sqrt(simd.largest(farthest)) * SLACK
    for _ in range(MAX_HALVINGS):
        if far - near <= spread / 2:
            break
        middle, within = (near + far) / 2, 0
        for at in range(0, length, LANES):
            within += simd.count(load(lists.squared, at) <= middle * middle)
        near, far = (near, middle) if within >= count else (middle, far)
    near, far = max(0.0, near / SLACK - spread), far * SLACK + spread
    lists.kth_distance[level + 1, 0], lists.kth_distance[level + 1, 1] = near, far

    reach, target, kept = (far + spread) * SLACK, source + lists.x.shape[1], 0
    for at in range(0, length, LANES):
        squared = load(lists.squared, at)
        keep = (squared <= reach * reach) & (simd.counting(at) < length)
        simd.store_packed_loosely(lists.x, target + kept, (load(lists.x, source + at), keep))
        simd.store_packed_loosely(lists.y, target + kept, (load(lists.y, source + at), keep))
        simd.store_packed_loosely(lists.site, target + kept, (load(lists.site, source + at), keep))
        simd.store_packed_loosely(lists.squared, kept, (squared, keep))
        kept += simd.count(keep)
    lists.length[level + 1] = kept
    return max(0.0, near / SLACK - spread) ** 2


@inlined
def _advance(lists: _Shortlists, levels: int, places: Reals, start: int, count: int) -> float:
    """Narrow the list of every run that begins at `start`. `places` has a row for each axis."""
    surely_within = 0.0
    for level in range(levels):
        if start & (_RUNS[level] - 1) == 0:
            surely_within = _narrow(lists, level, places, start, count)
    return surely_within


def _whole_vectors(order: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.pad(order, (0, -len(order) % LANES), mode="edge")


def nearest_others(sites: Reals, count: int) -> tuple[Indices, Reals]:
    nearest, squared = np.empty((len(sites), count), np.int32), np.empty((len(sites), count))
    order = _along_curve(sites)

    def search(start: int, stop: int) -> None:
        places = np.ascontiguousarray(sites[_whole_vectors(order[start:stop])].T)
        _sort_nearest(_shortlists(sites), places, order[start:stop], nearest, squared)

    for_spans(search, len(sites), grain=_RUNS[1])
    return nearest, squared


@compiled
def _sort_nearest(
    lists: _Shortlists, places: Reals, asking: NDArray[np.uint32], nearest: Indices, squared: Reals
) -> None:
    count, levels = nearest.shape[1], len(_RUNS)
    starts = np.empty(lists.x.shape[1] + 1, np.int64)
    ranked = np.empty(lists.x.shape[1], np.int64)
    for place in range(len(asking)):
        _advance(lists, levels, places, place, count + 1)
        length, farthest = lists.length[levels], 1e-300
        for at in range(length):
            farthest = max(farthest, lists.squared[at])
            starts[at] = starts[at + 1] = 0
        # Squared distances in a plane are spread evenly, so buckets leave little to sort.
        scale = (length - 1) / farthest
        for at in range(length):
            starts[int(lists.squared[at] * scale) + 1] += 1
        for bucket in range(length):
            starts[bucket + 1] += starts[bucket]
        for at in range(length):
            bucket = int(lists.squared[at] * scale)
            ranked[starts[bucket]] = at
            starts[bucket] += 1
        for rank in range(1, length):
            at, slot = ranked[rank], rank
            while slot and item(lists.squared, ranked[slot - 1]) > item(lists.squared, at):
                ranked[slot] = ranked[slot - 1]
                slot -= 1
            ranked[slot] = at

        me, rank = asking[place], 0
        for slot in range(count):
            rank += lists.site[levels, ranked[rank]] == me
            nearest[me, slot] = lists.site[levels, ranked[rank]]
            squared[me, slot] = lists.squared[ranked[rank]]
            rank += 1


class _Scratch(NamedTuple):
    """For one vector of cells."""

    cells: Cells
    doubtful: Indices
    """The positions in the shortlist of the sites that only some of the cells may count."""
    places: Reals
    """float64 (2, LANES), as they were given."""
    squared: Reals
    """float64: from each cell to each doubtful site."""
    lanes: NDArray[np.uint16]
    """For each site of the shortlist, the cells that count it."""
    odds: Reals


def average_models(X: Reals, places: Reals, models: LocalModels) -> Reals:
    means, table = np.empty(len(X), np.float32), models.table
    sites_have_rest = bool(table[:, EAST_REST:OFFSET].any())

    def average(start: int) -> None:
        part = slice(start, start + _SORTED_TOGETHER)
        order = _whole_vectors(_along_curve(places[part]))
        parts = _split_places(places[part], order, models.origin, models.scale)
        scratch = _Scratch(
            empty_cells(X, np.float32),
            np.empty(len(table) + LANES, np.int32),
            simd.aligned_zeros((2, LANES), np.float64),
            simd.aligned_zeros((len(table), LANES), np.float64),
            np.empty(len(table) + LANES, np.uint16),
            simd.aligned_zeros((len(table) + 3, LANES), np.float32),
        )
        lists = _shortlists(table[:, :EAST_REST])
        has_rest = sites_have_rest or bool(parts[EAST_REST:].any())
        _average(X[part], places[part], order, parts, has_rest, models, lists, scratch, means[part])

    map_threads(average, range(0, len(X), _SORTED_TOGETHER))
    return means


@compiled
def _split_places(places: Reals, order: NDArray[np.uint32], origin: Reals, scale: float) -> Reals:
    """The places in order, with a row for each of the first four columns of a models' table."""
    parts = np.empty((OFFSET, len(order)), np.float32)
    for at in range(len(order)):
        for axis in range(2):
            value = (item(places, 2 * order[at] + axis) - origin[axis]) * scale
            value = min(max(value, -FARTHEST_PLACE), FARTHEST_PLACE)
            parts[axis, at], parts[EAST_REST + axis, at] = value, value - np.float32(value)
    return parts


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
    none = simd.counting(0) * 0
    while simd.bits(low < high):
        pivot = (low + high) * 0.5
        pivot = where(pivot < high, pivot, low)
        below, above, within = low, high, none
        for row in range(length):
            value = load(rows, row * LANES)
            inside = value <= pivot
            within = where(inside, within + 1, within)
            below = simd.maximum(where(inside, value, 0), below)
            above = simd.minimum(where(inside, high, value), above)
        low = where(within < k, above, where(within == k, below, low))
        high = where(within < k, high, below)
    ties = none + k
    for row in range(length):
        ties = where(load(rows, row * LANES) < low, ties - 1, ties)
    return low, ties


@inlined
def _choose_sites(
    models: LocalModels,
    sites: Indices,
    from_centre: Reals,
    surely_within: float,
    scratch: _Scratch,
) -> None:
    """Fill `scratch.lanes` for a shortlist of `sites`."""
    in_doubt, x, y = 0, load(scratch.places, 0), load(scratch.places, LANES)
    for at in range(0, len(sites), LANES):
        doubtful = (load(from_centre, at) >= surely_within) & (simd.counting(at) < len(sites))
        simd.store_packed_loosely(scratch.doubtful, in_doubt, (simd.counting(at), doubtful))
        in_doubt += simd.count(doubtful)
        store(scratch.lanes, at, 2**LANES - 1)
    for at in range(in_doubt):
        row = 2 * item(sites, item(scratch.doubtful, at))
        across, up = x - item(models.sites, row), y - item(models.sites, row + 1)
        store(scratch.squared, at * LANES, across * across + up * up)
    wanted = models.nearest - (len(sites) - in_doubt)
    limit, ties = _kth_smallest(scratch.squared, in_doubt, wanted)
    for at in range(in_doubt):
        squared = load(scratch.squared, at * LANES)
        counts = (squared < limit) | ((squared == limit) & (ties > 0))
        scratch.lanes[np.uint32(item(scratch.doubtful, at))] = simd.bits(counts)
        ties = where(squared == limit, ties - 1, ties)


@inlined
def _find_odds(table: Reals, sites: Indices, used: int, cells: Cells, odds: Reals) -> None:
    """1 / P of each site's model. They go in fours, so up to three stale sites follow the list."""
    width = table.shape[1]
    for at in range(0, len(sites), 4):
        i, j = item(sites, at) * width, item(sites, at + 1) * width
        k, m = item(sites, at + 2) * width, item(sites, at + 3) * width
        a = simd.filled(table, item(table, i + OFFSET))
        b = simd.filled(table, item(table, j + OFFSET))
        c = simd.filled(table, item(table, k + OFFSET))
        d = simd.filled(table, item(table, m + OFFSET))
        for slot in range(used):
            feature = item(cells.used, slot)
            x, slope = load(cells.values, feature * LANES), SLOPES + feature
            a, b = fma(x, item(table, i + slope), a), fma(x, item(table, j + slope), b)
            c, d = fma(x, item(table, k + slope), c), fma(x, item(table, m + slope), d)
        store(odds, at * LANES, simd.minimum(a, _MAX_POWER))
        store(odds, (at + 1) * LANES, simd.minimum(b, _MAX_POWER))
        store(odds, (at + 2) * LANES, simd.minimum(c, _MAX_POWER))
        store(odds, (at + 3) * LANES, simd.minimum(d, _MAX_POWER))
    # Short loops let the processor overlap their long chains of dependent steps.
    for at in range(0, len(sites) * LANES, LANES):
        store(odds, at, 1 + simd.exp2(load(odds, at)))


@inlined
def _weighted_mean(
    place: tuple[Vector, ...], has_rest: bool, table: Reals, sites: Indices, scratch: _Scratch
) -> Vector:
    """sum(P / d^2) / sum(1 / d^2), with one division for each site."""
    total = total_weight = simd.filled(table, 0)
    for at in range(len(sites)):
        squared = _squared_to_site(place, has_rest, table, item(sites, at) * table.shape[1])
        odds = load(scratch.odds, at * LANES)
        weighted = where(simd.mask_of(item(scratch.lanes, at)), 1 / (squared * odds), 0)
        total, total_weight = total + weighted, fma(weighted, odds, total_weight)
    return total / total_weight


@compiled
def _average(
    X: Reals,
    given_places: Reals,
    order: NDArray[np.uint32],
    places: Reals,
    has_rest: bool,
    models: LocalModels,
    lists: _Shortlists,
    scratch: _Scratch,
    means: Reals,
) -> None:
    levels, cells = len(_RUNS) - 1, len(order)
    for start in range(0, cells, LANES):
        surely_within = _advance(lists, levels, places, start, models.nearest)
        sites, rows = lists.site[levels, : lists.length[levels]], order[start : start + LANES]
        place = (
            load(places, start),
            load(places, cells + start),
            load(places, 2 * cells + start),
            load(places, 3 * cells + start),
        )
        for lane in range(LANES):
            for axis in range(2):
                scratch.places[axis, lane] = given_places[rows[lane], axis]
        _choose_sites(models, sites, lists.squared, surely_within, scratch)
        for lane in range(LANES):
            scratch.cells.starts[lane] = rows[lane] * X.shape[1]
        used = load_cells(X, models.centre, 1.0, scratch.cells)
        _find_odds(models.table, sites, used, scratch.cells, scratch.odds)
        mean = _weighted_mean(place, has_rest, models.table, sites, scratch)
        store(scratch.cells.values, 0, mean)
        for lane in range(LANES):
            means[rows[lane]] = scratch.cells.values[0, lane]
