"""SimWeight's memberships: the twin of kernels/simweight.cu."""

import math

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.dual import Reals
from gsvm_gpu.backends.cpu.simd import LANES, Vector, item, load, store, where
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.simweight import FARTHEST, HEADROOM, LEAF, LEAST_REACH, Leaves

_REMEMBERED = 2**15
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_HUGE = np.float32(3e38)
_LOG2_E = math.log2(math.e)


def memberships(X: Reals, leaves: Leaves, count: int, leave_out: bool) -> Reals:
    found = np.empty(len(X), np.float32)
    for_spans(_memberships, len(X), X, leaves, count, leave_out, found, grain=256)
    return found


@inlined
def _magnitude(values: Vector) -> Vector:
    return simd.maximum(values, 0 - values)


@inlined
def _measure_boxes(x: Reals, stretch: Reals, boxes: Reals, bounds: Reals) -> None:
    """Rounded just as samples' distances are, so a bound cannot exceed any in its box."""
    for group in range(len(boxes)):
        first = second = simd.filled(x, 0)
        for driver in range(len(x)):
            at, here = (group * len(x) + driver) * 2 * LEAF, simd.filled(x, item(x, driver))
            gap = here - simd.minimum(simd.maximum(here, load(boxes, at)), load(boxes, at + LEAF))
            gap *= item(stretch, driver)
            first, at = simd.fma(gap, gap, first), at + LANES
            gap = here - simd.minimum(simd.maximum(here, load(boxes, at)), load(boxes, at + LEAF))
            gap *= item(stretch, driver)
            second = simd.fma(gap, gap, second)
        store(bounds, group * LEAF, first)
        store(bounds, group * LEAF + LANES, second)


@inlined
def _gather(
    x: Reals, leaves: Leaves, touched: Reals, reach: float, own: int, squared: Reals, tags: Reals
) -> int:
    """List the samples within `reach`, in the order of the leaves, and count them."""
    length = 0
    for leaf in touched:
        first = second = simd.filled(x, 0)
        for driver in range(len(x)):
            at, stretch = (leaf * len(x) + driver) * LEAF, item(leaves.stretch, driver)
            gap = (item(x, driver) - load(leaves.points, at)) * stretch
            first = simd.fma(gap, gap, first)
            gap = (item(x, driver) - load(leaves.points, at + LANES)) * stretch
            second = simd.fma(gap, gap, second)
        for half in range(2):
            distance, tag = second if half else first, load(leaves.tags, leaf * LEAF + half * LANES)
            if own:
                distance = where(_magnitude(tag) == own, np.inf, distance)
            keep = distance <= reach
            simd.store_packed_loosely(squared, length, (distance, keep))
            simd.store_packed_loosely(tags, length, (tag, keep))
            length += simd.count(keep)
    store(squared, length, np.inf)
    return length


@inlined
def _kth_smallest(values: Reals, length: int, k: int, high: float) -> tuple[float, int]:
    """The kth smallest of values from 0 to `high`, and how many are no larger than it."""
    low, under, within = np.float32(0), 0, length
    while low < high:
        share = min(max((k - under) / (within - under), 0.1), 0.9)
        guess = np.float32(low + (high - low) * share)
        pivot = high if within == k else guess if guess < high else low
        below, above, inside = simd.filled(values, low), simd.filled(values, high), 0
        for at in range(0, length, LANES):
            value = load(values, at)
            near = value <= pivot
            below = simd.maximum(where(near, value, 0), below)
            above = simd.minimum(where(near, high, value), above)
            inside += simd.count(near)
        if inside < k:
            low, under = simd.smallest(above), inside
        else:
            high, within = simd.largest(below), inside
        if inside == k:
            break
    return high, within


@inlined
def _drop_late_ties(
    squared: Reals, tags: Reals, length: int, limit: float, excess: int, tied: Reals
) -> None:
    """Put the `excess` samples at `limit` with the highest indices out of reach."""
    ties = 0
    for at in range(0, length, LANES):
        equal = load(squared, at) == limit
        simd.store_packed_loosely(tied, ties, (_magnitude(load(tags, at)), equal))
        ties += simd.count(equal)
    store(tied, ties, np.inf)
    last = _kth_smallest(tied, ties, ties - excess, np.float32(len(tied)))[0]
    for at in range(0, length, LANES):
        late = (load(squared, at) == limit) & (_magnitude(load(tags, at)) > last)
        store(squared, at, where(late, np.inf, load(squared, at)))


@inlined
def _sum_of_changed(squared: Reals, tags: Reals, length: int, limit: float, room: Reals) -> float:
    # Packed first, so that the reach cannot show in the order of the sum.
    changed = 0
    for at in range(0, length, LANES):
        counts = (load(squared, at) <= limit) & (load(tags, at) > 0)
        simd.store_packed_loosely(room, changed, (load(squared, at), counts))
        changed += simd.count(counts)
    store(room, changed, 1)
    total = simd.filled(room, 0)
    for at in range(0, changed, LANES):
        similarity = 1 / (1 + simd.exp2(-_LOG2_E / simd.sqrt(load(room, at))))
        total += where(simd.counting(at) < changed, similarity, 0)
    return simd.total(total)


@inlined
def _hash(x: Reals) -> np.uint64:
    """32 bits."""
    mixed = np.uint64(0)
    for value in x:
        mixed = (mixed ^ np.uint64(np.float32(value).view(np.uint32))) * _GOLDEN_RATIO
    return mixed >> np.uint64(32)


@inlined
def _starts_with(entry: Reals, x: Reals) -> bool:
    same = True
    for driver in range(len(x)):
        same &= entry[driver] == x[driver]
    return same


@compiled
def _memberships(
    start: int, stop: int, X: Reals, leaves: Leaves, count: int, leave_out: bool, found: Reals
) -> None:
    x = np.empty(len(leaves.columns), np.float32)
    bounds = np.empty(len(leaves.boxes) * LEAF, np.float32)
    touched = np.empty(len(bounds) + LANES, np.int32)
    lists = np.empty((3, leaves.tags.size + LANES), np.float32)
    squared, tags, room = lists[0], lists[1], lists[2]
    # Drivers such as classes and grid distances repeat, so the results are remembered by hash.
    known = np.full((min(stop - start, _REMEMBERED), len(x) + 1), np.nan, np.float32)
    limit = np.float32(1)
    for cell in range(start, stop):
        for driver in range(len(x)):
            z = (X[cell, leaves.columns[driver]] - leaves.centre[driver]) * leaves.scale[driver]
            x[driver] = z if abs(z) < FARTHEST else FARTHEST
        entry = known[_hash(x) * np.uint64(len(known)) >> np.uint64(32)]
        if not leave_out and _starts_with(entry, x):
            found[cell] = entry[-1]
            continue
        _measure_boxes(x, leaves.stretch, leaves.boxes, bounds)
        reach, growth = np.float32(np.maximum(limit * HEADROOM, LEAST_REACH)), 1.5
        while True:
            visits = 0
            for at in range(0, len(bounds), LANES):
                near = load(bounds, at) <= reach
                simd.store_packed_loosely(touched, visits, (simd.counting(at), near))
                visits += simd.count(near)
            if visits * LEAF >= count:
                own = (cell + 1) * leave_out
                length = _gather(x, leaves, touched[:visits], reach, own, squared, tags)
                if length >= count:
                    break
            reach, growth = np.float32(np.minimum(reach * growth, _HUGE)), growth * 2
        limit, within = _kth_smallest(squared, length, count, reach)
        if within > count:
            _drop_late_ties(squared, tags, length, limit, within - count, room)
        found[cell] = _sum_of_changed(squared, tags, length, limit, room) / count
        for driver in range(len(x)):
            entry[driver] = x[driver]
        entry[-1] = found[cell]
