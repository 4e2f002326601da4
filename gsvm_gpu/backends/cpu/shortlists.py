"""Shortlists of the sites that can be among the nearest to a run of places.

Places come in an order that makes a run of them compact. For a run within `spread` of a centre
whose kth site is r away, only sites within r + 2 spread of that centre can matter. Shorter and
shorter runs narrow that list. It stays in index order, which settles ties.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import inlined
from gsvm_gpu.backends.cpu.simd import LANES, load, store, where
from gsvm_gpu.backends.cpu.tables import Indices, Reals
from gsvm_gpu.backends.protocol.neighbours import MAX_HALVINGS, SLACK

RUNS = (4096, 256, LANES, 1)


class Shortlists(NamedTuple):
    """Row 0 lists every site; row n + 1, those that matter to the current run of RUNS[n]."""

    x: Reals
    y: Reals
    site: Indices
    length: NDArray[np.int64]
    kth_distance: Reals
    """The least and the most that it can be, anywhere in the run."""
    squared: Reals
    """From the centre of the latest run to each of its sites."""
    rounding: float


def shortlists(sites: Reals) -> Shortlists:
    rows, room = len(RUNS) + 1, simd.padded(len(sites)) + LANES
    x, y = simd.aligned_zeros((2, rows, room), sites.dtype)
    site = simd.aligned_zeros((rows, room), np.int32)
    x[0, : len(sites)], y[0, : len(sites)] = sites.T
    site[0] = np.arange(room)
    length, squared = np.full(rows, len(sites)), simd.aligned_zeros(room, sites.dtype)
    rounding = 4 * float(np.finfo(sites.dtype).eps)
    return Shortlists(x, y, site, length, np.zeros((rows, 2)), squared, rounding)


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
def _narrow(lists: Shortlists, level: int, places: Reals, start: int, count: int) -> float:
    """Make the next list. Sites whose `squared` is under the result are near to all."""
    stop = min(start + RUNS[level], places.shape[1])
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
def advance(lists: Shortlists, levels: int, places: Reals, start: int, count: int) -> float:
    """Narrow the list of every run that begins at `start`. `places` has a row for each axis."""
    surely_within = 0.0
    for level in range(levels):
        if start & (RUNS[level] - 1) == 0:
            surely_within = _narrow(lists, level, places, start, count)
    return surely_within
