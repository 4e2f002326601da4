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
from gsvm_gpu.backends.cpu.simd import LANES, Vector, item, load, store, where
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads
from gsvm_gpu.backends.protocol.neighbours import MAX_HALVINGS, SLACK

Indices = NDArray[np.int32]

_RUNS = (4096, 256, LANES, 1)
_SORTED_TOGETHER = 2**17


class _Shortlists(NamedTuple):
    """Row 0 lists every site; row n + 1, those that matter to the current run of _RUNS[n]."""

    x: Reals
    y: Reals
    site: Indices
    length: NDArray[np.int64]
    squared: Reals


def _shortlists(sites: Reals) -> _Shortlists:
    shape = len(_RUNS) + 1, simd.padded(len(sites)) + LANES
    x, y = simd.aligned_zeros((2, *shape), np.float64)
    site = simd.aligned_zeros(shape, np.int32)
    x[0, : len(sites)], y[0, : len(sites)] = sites.T
    site[0] = np.arange(shape[1])
    squared = simd.aligned_zeros(shape[1], np.float64)
    return _Shortlists(x, y, site, np.full(shape[0], len(sites)), squared)


def _along_curve(places: Reals) -> tuple[NDArray[np.uint32], Reals]:
    """An order of the places, and their x and y in it, padded with the last."""
    keys = _curve_keys(places)
    keys.sort()
    order = keys.astype(np.uint32)
    return order, _columns_in_order(places, order)


@inlined
def _every_other_bit(value: float) -> np.uint64:
    bits = np.uint64(value)
    bits = (bits | bits << np.uint64(8)) & np.uint64(0x00FF00FF)
    bits = (bits | bits << np.uint64(4)) & np.uint64(0x0F0F0F0F)
    bits = (bits | bits << np.uint64(2)) & np.uint64(0x33333333)
    return (bits | bits << np.uint64(1)) & np.uint64(0x55555555)


@compiled
def _curve_keys(places: Reals) -> NDArray[np.uint64]:
    west = south = np.inf
    east = north = -np.inf
    for at in range(len(places)):
        west, east = min(west, places[at, 0]), max(east, places[at, 0])
        south, north = min(south, places[at, 1]), max(north, places[at, 1])
    scale = 65535 / max(east - west, north - south, 1e-300)
    keys = np.empty(len(places), np.uint64)
    for at in range(len(places)):
        across = _every_other_bit((places[at, 0] - west) * scale)
        up = _every_other_bit((places[at, 1] - south) * scale)
        keys[at] = (across | up << np.uint64(1)) << np.uint64(32) | np.uint64(at)
    return keys


@compiled
def _columns_in_order(places: Reals, order: NDArray[np.uint32]) -> Reals:
    columns = np.empty((2, len(order) + LANES))
    for at in range(columns.shape[1]):
        place = order[min(at, len(order) - 1)]
        columns[0, at], columns[1, at] = places[place, 0], places[place, 1]
    return columns


@inlined
def _squared(across: Vector, up: Vector) -> Vector:
    return across * across + up * up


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
    stop = min(start + _RUNS[level], places.shape[1] - LANES)
    x, half_width = _middle_and_reach(places[0], start, stop)
    y, half_height = _middle_and_reach(places[1], start, stop)
    spread = np.sqrt(half_width * half_width + half_height * half_height)
    length, source = lists.length[level], level * lists.x.shape[1]
    farthest = simd.filled(places, 0)
    for at in range(0, length, LANES):
        squared = _squared(load(lists.x, source + at) - x, load(lists.y, source + at) - y)
        listed = simd.counting(at) < length
        store(lists.squared, at, where(listed, squared, np.inf))
        farthest = simd.maximum(where(listed, squared, 0), farthest)

    near, far = 0.0, np.sqrt(simd.largest(farthest)) * SLACK
    for _ in range(MAX_HALVINGS):
        if far - near <= spread / 4:
            break
        middle, within = (near + far) / 2, 0
        for at in range(0, length, LANES):
            within += simd.count(load(lists.squared, at) <= middle * middle)
        near, far = (near, middle) if within >= count else (middle, far)

    reach, target, kept = (far + 2 * spread) * SLACK, source + lists.x.shape[1], 0
    for at in range(0, length, LANES):
        squared = load(lists.squared, at)
        keep = squared <= reach * reach
        if simd.bits(keep):
            simd.store_packed(lists.x, target + kept, (load(lists.x, source + at), keep))
            simd.store_packed(lists.y, target + kept, (load(lists.y, source + at), keep))
            simd.store_packed(lists.site, target + kept, (load(lists.site, source + at), keep))
            simd.store_packed(lists.squared, kept, (squared, keep))
            kept += simd.count(keep)
    lists.length[level + 1] = kept
    return max(0.0, near / SLACK - 2 * spread * SLACK) ** 2


@inlined
def _advance(lists: _Shortlists, levels: int, places: Reals, start: int, count: int) -> float:
    """Narrow the list of every run that begins at `start`."""
    surely_within = 0.0
    for level in range(levels):
        if start & (_RUNS[level] - 1) == 0:
            surely_within = _narrow(lists, level, places, start, count)
    return surely_within


def nearest_others(sites: Reals, count: int) -> tuple[Indices, Reals]:
    nearest, squared = np.empty((len(sites), count), np.int32), np.empty((len(sites), count))
    order = _along_curve(sites)[0]

    def search(start: int, stop: int) -> None:
        asking = order[start:stop]
        _sort_nearest(
            _shortlists(sites), _columns_in_order(sites, asking), asking, nearest, squared
        )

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


def average_models(
    X: Reals, places: Reals, sites: Reals, planes: Reals, centre: Reals, count: int
) -> Reals:
    means = np.empty(len(X), np.float32)

    def average(start: int) -> None:
        part = slice(start, start + _SORTED_TOGETHER)
        order, ordered = _along_curve(places[part])
        tile = simd.aligned_zeros((X.shape[1], LANES), np.float32)
        doubtful = simd.aligned_zeros((len(sites), LANES), np.float64)
        lists = _shortlists(sites)
        _average(X[part], order, ordered, lists, planes, centre, count, tile, doubtful, means[part])

    map_threads(average, range(0, len(X), _SORTED_TOGETHER))
    return means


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
            below = where(inside, simd.maximum(value, below), below)
            above = where(inside, above, simd.minimum(value, above))
        low = where(within < k, above, where(within == k, below, low))
        high = where(within < k, high, below)
    ties = none + k
    for row in range(length):
        ties = where(load(rows, row * LANES) < low, ties - 1, ties)
    return low, ties


@compiled
def _average(
    X: Reals,
    order: NDArray[np.uint32],
    places: Reals,
    lists: _Shortlists,
    planes: Reals,
    centre: Reals,
    count: int,
    tile: Reals,
    doubtful: Reals,
    means: Reals,
) -> None:
    features, levels = X.shape[1], len(_RUNS) - 1
    listed = levels * lists.x.shape[1]
    for start in range(0, len(order), LANES):
        surely_within = _advance(lists, levels, places, start, count)
        lanes, length = min(LANES, len(order) - start), lists.length[levels]
        for lane in range(lanes):
            for feature in range(features):
                tile[feature, lane] = X[order[start + lane], feature] - centre[feature]
        x, y = load(places[0], start), load(places[1], start)

        in_doubt = 0
        for at in range(length):
            squared = _squared(x - item(lists.x, listed + at), y - item(lists.y, listed + at))
            store(doubtful, in_doubt * LANES, squared)
            in_doubt += item(lists.squared, at) >= surely_within
        limit, ties = _kth_smallest(doubtful, in_doubt, count - (length - in_doubt))

        unit = simd.convert(1 / simd.maximum(limit, 1e-30), tile)
        total = total_weight = simd.filled(tile, 0)
        for at in range(length):
            squared = _squared(x - item(lists.x, listed + at), y - item(lists.y, listed + at))
            counts = (squared < limit) | ((squared == limit) & (ties > 0))
            ties = where(squared == limit, ties - 1, ties)
            plane = item(lists.site, listed + at) * (features + 1)
            power = simd.filled(tile, item(planes, plane + features))
            for feature in range(features):
                power = simd.fma(load(tile, feature * LANES), item(planes, plane + feature), power)
            odds = 1 + simd.exp2(simd.minimum(power, 40))
            # At d = 0 the weight is 1e18 times the farthest model's, and the others vanish.
            distance = simd.fma(simd.convert(squared, tile), unit, 1e-18)
            weighted = where(counts, 1 / (distance * odds), 0)
            total, total_weight = total + weighted, simd.fma(weighted, odds, total_weight)
        store(tile, 0, total / total_weight)
        for lane in range(lanes):
            means[order[start + lane]] = tile[0, lane]
