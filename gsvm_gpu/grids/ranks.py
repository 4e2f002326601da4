"""Ranking cells within zones without sorting them fully, and with no loop over zones or steps."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.agreement import ALONE, Among

type Key = Callable[[Array], Array]
"""Gives a uint64 for each of some items. Lower values rank first."""

_WORD_BITS, _WORD_MASK = np.uint64(32), np.uint64(2**32 - 1)
_SIGN_BIT = np.uint64(2**63)
_LEVELS = 64
_SORTED_AT_ONCE = 1 << 20
_LEAST_EDGES, _EDGES_PER_CUT = 1024, 8


def float_key(values: Array) -> Array:
    """uint64 that sort as `values` do, with NaN last."""
    xp = backend_of(values).xp
    values = values.astype(np.float64)
    bits = xp.where(xp.isnan(values), np.inf, xp.abs(values)).view(np.uint64)
    return xp.where(values < 0, _SIGN_BIT - bits, _SIGN_BIT + bits)


def shortlist(
    counts: Array, most: int, zone: Array, wanted: NDArray[np.int64], among: Among = ALONE
) -> Array:
    """Items among which lie each zone's `wanted` with the highest `counts`, from 0 to `most`.

    A coarse histogram finds them, so that the many rare items are never sorted.
    """
    backend = backend_of(counts)
    bins = zone.astype(np.int32) * _LEVELS
    bins += ((most - counts) // (most // _LEVELS + 1)).astype(np.int32)
    sizes = among.total(lambda: count_bins(bins, len(wanted) * _LEVELS)).reshape(-1, _LEVELS)
    is_needed = sizes.cumsum(axis=1) - sizes < wanted[:, None]
    return backend.xp.flatnonzero(backend.asarray(is_needed.ravel())[bins])


def count_bins(bins: Array, length: int) -> NDArray[np.int64]:
    """How often each number under `length` occurs, on the host."""
    if not len(bins):  # CuPy's bincount refuses an empty array.
        return np.zeros(length, np.int64)
    return to_host(backend_of(bins).xp.bincount(bins, minlength=length))


def cuts_passed(
    items: Array, zone: Array, cuts: NDArray[np.int64], keys: Sequence[Key], among: Among = ALONE
) -> Array:
    """For each item, how many of its zone's `cuts` are at or below its rank, from 0, in that zone.

    `cuts` is (zones, any) on the host, and rises along each row. The last of `keys` must tell all
    items apart. A later key is found only for items that the earlier keys leave tied at a cut.
    Ranks count the items of all the tiles that these are `among`.
    """
    backend = backend_of(items)
    if among.tiles > 1:
        columns = [lambda at: zone[at].astype(np.uint64)]
        columns += [lambda at, key=key: key(items[at]) for key in keys]
        pivots = _items_at_cuts(columns, zone, cuts, among)
        return _edges_passed(pivots, columns, zone) - zone.astype(np.int64) * cuts.shape[1]
    xp, zone = backend.xp, zone.astype(np.uint64)
    if not len(items):
        return xp.zeros(0, np.int64)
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


type Rows = NDArray[np.uint64]
"""Some items on the host, with a column for the zone and then one for each key."""


class _Spans(NamedTuple):
    """Sorted `edges` divide all items into spans. Those that hold a cut are open."""

    edges: Rows
    sizes: NDArray[np.int64]
    is_open: NDArray[np.bool_]


def _items_at_cuts(
    columns: Sequence[Key], zone: Array, cuts: NDArray[np.int64], among: Among
) -> Rows:
    """Samples narrow the spans round the cuts, until their items are few enough to sort."""
    backend = backend_of(zone)
    wanted = max(_LEAST_EDGES, _EDGES_PER_CUT * cuts.size)

    def sample(spans: _Spans, most: int | None) -> tuple[Rows, int]:
        """Evenly spread items of the open spans, and how many items each stands for."""
        is_open = backend.asarray(spans.is_open)[_edges_passed(spans.edges, columns, zone)]
        at = backend.xp.flatnonzero(is_open)
        step = len(at) // most + 1 if most else 1
        return np.column_stack([to_host(column(at[::step])) for column in columns]), step

    def count(edges: Rows) -> NDArray[np.int64]:
        return count_bins(_edges_passed(edges, columns, zone), len(edges) + 1)

    in_zone = among.total(lambda: count_bins(zone.astype(np.int64), len(cuts)))
    ends = in_zone.cumsum()[:, None]
    places = np.minimum(ends - in_zone[:, None] + cuts, ends).ravel()
    places = places[places < ends[-1]]
    spans = _Spans(np.empty((0, len(columns)), np.uint64), ends[-1], np.ones(1, bool))
    if not len(places):
        return spans.edges
    while spans.sizes @ spans.is_open > max(_SORTED_AT_ONCE, 2 * wanted):
        own = partial(sample, spans, 4 * wanted // among.tiles + 64)
        edges = among.agree(own, partial(_finer_edges, spans.edges, wanted))
        spans = _spans_with(places, edges, among.total(partial(count, edges)))
    return among.agree(partial(sample, spans, None), partial(_at_places, places, spans))


def _order(rows: Rows) -> NDArray[np.intp]:
    return np.lexsort(rows.T[::-1])


def _finer_edges(edges: Rows, wanted: int, samples: Iterable[tuple[Rows, int]]) -> Rows:
    parts, steps = zip(*samples, strict=True)
    rows, weights = np.concatenate(parts), np.repeat(steps, list(map(len, parts)))
    order = _order(rows)
    passed = weights[order].cumsum()
    chosen = np.unique(np.searchsorted(passed, np.linspace(0, passed[-1], wanted)))
    edges = np.concatenate([edges, rows[order[chosen]]])
    return edges[_order(edges)]


def _spans_with(places: NDArray[np.int64], edges: Rows, sizes: NDArray[np.int64]) -> _Spans:
    """Closed spans that adjoin become one."""
    is_open = np.zeros(len(sizes), bool)
    is_open[np.searchsorted(sizes.cumsum(), places, side="right")] = True
    needed = np.flatnonzero(is_open[:-1] | is_open[1:])
    firsts = np.append(0, needed + 1)
    return _Spans(edges[needed], np.add.reduceat(sizes, firsts), is_open[firsts])


def _at_places(places: NDArray[np.int64], spans: _Spans, parts: Iterable[tuple[Rows, int]]) -> Rows:
    rows = np.concatenate([part for part, _ in parts])
    left_out = (spans.sizes * ~spans.is_open).cumsum()
    span = np.searchsorted(spans.sizes.cumsum(), places, side="right")
    return rows[_order(rows)[places - left_out[span]]]


def _edges_passed(edges: Rows, columns: Sequence[Key], zone: Array) -> Array:
    """How many of the sorted `edges` are at or below each item."""
    backend = backend_of(zone)
    xp, edge_group = backend.xp, np.zeros(len(edges), np.uint64)
    passed, tied = xp.zeros(len(zone), np.int64), xp.arange(len(zone) if len(edges) else 0)
    group = xp.zeros(len(tied), np.uint64)
    halves = product(range(len(columns)), (_WORD_BITS, np.uint64(0)))
    for at, shift in list(halves)[1:]:  # A zone has no upper half.
        if not len(tied):
            break
        own = edge_group << _WORD_BITS | (edges[:, at] >> shift) & _WORD_MASK
        values = group << _WORD_BITS | (columns[at](tied) >> shift) & _WORD_MASK
        pivots = backend.asarray(own)
        passed[tied] = reached = xp.searchsorted(pivots, values, side="right")
        at_edge = xp.flatnonzero(pivots[xp.maximum(reached - 1, 0)] == values)
        tied, group = tied[at_edge], reached[at_edge].astype(np.uint64)
        edge_group = np.searchsorted(own, own, side="right").astype(np.uint64)
    return passed
