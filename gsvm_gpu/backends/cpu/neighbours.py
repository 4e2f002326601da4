"""Nearest sites in map space: the twin of kernels/neighbours.cu."""

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.local_means import average_models
from gsvm_gpu.backends.cpu.shortlists import RUNS, Shortlists, advance, shortlists
from gsvm_gpu.backends.cpu.simd import LANES, item
from gsvm_gpu.backends.cpu.tables import Indices, Reals
from gsvm_gpu.backends.cpu.threads import for_spans

__all__ = ["average_models", "nearest_others"]


def _along_curve(places: Reals) -> NDArray[np.uint32]:
    """A Z-shaped order keeps near places together. It only saves time, so a sample sizes it."""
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


def _whole_vectors(order: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.pad(order, (0, -len(order) % LANES), mode="edge")


def nearest_others(sites: Reals, count: int) -> tuple[Indices, Reals]:
    nearest, squared = np.empty((len(sites), count), np.int32), np.empty((len(sites), count))
    order = _along_curve(sites)

    def search(start: int, stop: int) -> None:
        places = np.ascontiguousarray(sites[_whole_vectors(order[start:stop])].T)
        _sort_nearest(shortlists(sites), places, order[start:stop], nearest, squared)

    for_spans(search, len(sites), grain=RUNS[1])
    return nearest, squared


@compiled
def _sort_nearest(
    lists: Shortlists, places: Reals, asking: NDArray[np.uint32], nearest: Indices, squared: Reals
) -> None:
    count, levels = nearest.shape[1], len(RUNS)
    starts = np.empty(lists.x.shape[1] + 1, np.int64)
    ranked = np.empty(lists.x.shape[1], np.int64)
    for place in range(len(asking)):
        advance(lists, levels, places, place, count + 1)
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
