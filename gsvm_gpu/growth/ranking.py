"""Ranking cells within zones without sorting them fully, and with no loop over zones or steps."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of

type Key = Callable[[Array], Array]
"""Gives a uint64 for each of some items. Lower values rank first."""

_WORD_BITS, _WORD_MASK = np.uint64(32), np.uint64(2**32 - 1)
_SIGN_BIT = np.uint64(2**63)
_LEVELS = 64


def float_key(values: Array) -> Array:
    """uint64 that sort as `values` do, with NaN last."""
    xp = backend_of(values).xp
    values = values.astype(np.float64)
    bits = xp.where(xp.isnan(values), np.inf, xp.abs(values)).view(np.uint64)
    return xp.where(values < 0, _SIGN_BIT - bits, _SIGN_BIT + bits)


def shortlist(counts: Array, most: int, zone: Array, wanted: NDArray[np.int64]) -> Array:
    """Items among which lie each zone's `wanted` with the highest `counts`, from 0 to `most`.

    A coarse histogram finds them, so that the many rare items are never sorted.
    """
    backend = backend_of(counts)
    bins = zone.astype(np.int32) * _LEVELS
    bins += ((most - counts) // (most // _LEVELS + 1)).astype(np.int32)
    sizes = backend.xp.bincount(bins, minlength=len(wanted) * _LEVELS).reshape(-1, _LEVELS)
    is_needed = sizes.cumsum(axis=1) - sizes < backend.asarray(wanted)[:, None]
    return backend.xp.flatnonzero(is_needed.ravel()[bins])


def cuts_passed(items: Array, zone: Array, cuts: NDArray[np.int64], keys: Sequence[Key]) -> Array:
    """For each item, how many of its zone's `cuts` are at or below its rank, from 0, in that zone.

    `cuts` is (zones, any) on the host, and rises along each row. The last of `keys` must tell all
    items apart. A later key is found only for items that the earlier keys leave tied at a cut.
    """
    backend = backend_of(items)
    xp, zone = backend.xp, zone.astype(np.uint64)
    edges = xp.searchsorted(xp.sort(zone), xp.arange(len(cuts) + 1, dtype=np.uint64))[:, None]
    # As places in the order of all items, zone after zone.
    places = xp.minimum(edges[:-1] + backend.asarray(cuts), edges[1:]).ravel()
    places = places[places < len(items)]
    passed = xp.zeros(len(items), np.int64)
    tied, group = xp.arange(len(items)), zone
    # Half a key at a time, so that it fits in one integer beside the number of its group of ties.
    for key, shift in product(keys, (_WORD_BITS, np.uint64(0))) if len(places) else ():
        values = group << _WORD_BITS | (key(items[tied]) >> shift) & _WORD_MASK
        ordered = xp.sort(values)
        pivots = ordered[places]
        passed[tied] = reached = xp.searchsorted(pivots, values, side="right")
        within_tie = places - xp.searchsorted(ordered, pivots)
        if not within_tie.any():
            break
        at_cut = xp.flatnonzero(pivots[xp.maximum(reached - 1, 0)] == values)
        tied, group = tied[at_cut], reached[at_cut].astype(np.uint64)
        places = xp.searchsorted(xp.sort(values[at_cut]), pivots) + within_tie
    return passed - zone.astype(np.int64) * cuts.shape[1]
