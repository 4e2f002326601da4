"""The inner loops of the validation measures on a GPU, nearly all from CuPy's own operations."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.runtime import Program, blocks_for, launch
from gsvm_gpu.backends.protocol.measures import EDGE_MARGIN, TIE_STREAM, LevelTally

MEASURES = Program(("philox.cuh", "measures.cu"))
_THREADS = 256
_STRIP_CELLS = 1 << 24


def _launch(name: str, items: int, *arguments: Array) -> None:
    blocks = min(blocks_for(items, _THREADS), 8 * runtime.multiprocessors())
    launch(MEASURES.kernel(name), blocks, _THREADS, *arguments)


def _block_of(cells: Array, width: int, side: int) -> Array:
    return cells // width // side * blocks_for(width, side) + cells % width // side


def add_counts(counts: Array, keys: Array) -> None:
    _launch("add_counts", keys.size, counts, keys, np.int64(keys.size))


def index_classes(values: Array, keep: Array, codes: Array, known: int, out: Array) -> int:
    cp, values = runtime.cupy(), values[keep]
    found = cp.unique(values)[: codes.size + 1]
    new = found[(found[:, None] != codes[:known]).all(axis=1)]
    total = known + new.size
    if total <= codes.size:
        codes[known:total] = new
        order = codes[:total].argsort()
        out[keep] = order[codes[order].searchsorted(values)].astype(np.uint8)
    return total


def block_tables(start: Array, observed: Array, simulated: Array, keep: Array, side: int) -> Array:
    cp, (height, width) = runtime.cupy(), keep.shape
    tables = cp.zeros((blocks_for(height, side) * blocks_for(width, side), 2, 2, 2), np.int64)
    for first in range(0, keep.size, _STRIP_CELLS):
        cells = first + cp.flatnonzero(keep.reshape(-1)[first : first + _STRIP_CELLS])
        keys = _block_of(cells, width, side).astype(np.uint32)
        for grid in start, observed, simulated:
            keys = 2 * keys + grid.reshape(-1)[cells]
        add_counts(tables, keys)
    return tables


def window_sums(
    band: Array, top: int, bottom: int, height: int, sides: Sequence[int], sliding: bool
) -> Array:
    cp, width = runtime.cupy(), band.shape[1]
    # A summed-area table. It may wrap around, since its differences still come out right.
    table = cp.zeros((len(band) + 1, width + 1), np.int32)
    table[1:, 1:] = band.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)
    sums = cp.zeros(len(sides), np.int64)
    for index, side in enumerate(sides):
        if sliding:
            rows, columns = min(side, height), min(side, width)
            down = (table[rows:] - table[:-rows])[: bottom - top]
            totals = down[:, columns:] - down[:, :-columns]
        else:
            starts, lefts = cp.arange(bottom - top)[-top % side :: side], cp.arange(0, width, side)
            down = table[cp.minimum(starts + side, len(band))] - table[starts]
            totals = down[:, cp.minimum(lefts + side, width)] - down[:, lefts]
        sums[index] = cp.abs(totals).sum(dtype=np.int64)
    return sums


def level_table(distinct: Array) -> Array:
    return distinct


def find_levels(table: Array, scores: Array, cells: Array) -> Array:
    values = scores[cells]
    return (table.searchsorted(values) + table.searchsorted(values, "right")).astype(np.uint32)


def tally_levels(tally: LevelTally, levels: Array, cells: Array) -> Array:
    keys = _block_of(cells, tally.width, tally.side) * tally.by_block.shape[1] + tally.bins[levels]
    add_counts(tally.by_block, keys.astype(np.uint32))
    add_counts(tally.counts, levels)
    return tally.ranks[levels]


def squared_distance(first: Array, second: Array) -> Array:
    return runtime.cupy().square(first.astype(np.float64) - second).sum()


def label_patches(cells: Array, width: int) -> tuple[Array, int]:
    if not cells.size:
        return cells, 0
    grid = runtime.cupy().zeros((int(cells[-1]) // width + 1, width), bool)
    grid.reshape(-1)[cells] = True
    labels, patches = runtime.scipy("ndimage").label(grid, np.ones((3, 3)))
    return labels.reshape(-1)[cells].astype(np.int64) - 1, int(patches)


def patch_sums(cells: Array, labels: Array, patches: int, new: Array, old: Array) -> Array:
    cp, width = runtime.cupy(), new.shape[1]
    new, old = cp.pad(new, 1).reshape(-1), cp.pad(old, 1).reshape(-1)
    cells = cells + 2 * (cells // width) + width + 3
    _, outline, shared, touching = amounts = cp.zeros((4, cells.size), np.int64)
    amounts[0] = 1
    for down, right in product((-1, 0, 1), repeat=2):
        neighbours = cells + (down * (width + 2) + right)
        touching += old[neighbours]
        if (down == 0) != (right == 0):
            outline += ~new[neighbours]
            shared += old[neighbours]
    # Sums of whole numbers are exact in float64, in whatever order they are made.
    sums = [cp.bincount(labels, each.astype(np.float64), patches) for each in amounts]
    return cp.stack(sums, axis=1).astype(np.int64)


def moments(first: Array, second: Array, keep: Array, x0: float, y0: float) -> Array:
    cp = runtime.cupy()
    x = cp.where(keep, first.astype(np.float64) - x0, 0.0)
    y = cp.where(keep, second.astype(np.float64) - y0, 0.0)
    return cp.stack([x.sum(), y.sum(), (x * x).sum(), (y * y).sum(), (x * y).sum()])


def reliability_sums(chances: Array, events: Array, keep: Array, bins: int) -> Array:
    cp = runtime.cupy()
    cells = cp.flatnonzero(keep & (chances >= 0) & (chances <= 1))
    chances, events = chances[cells].astype(np.float64), events[cells].astype(np.float64)
    rows = cp.minimum(((chances + EDGE_MARGIN) * bins).astype(np.int64), bins - 1)
    amounts = cp.stack([cp.ones_like(chances), chances, events, cp.square(chances - events)])
    # Unlike bincount's atomic additions, these sums have a fixed order, so they repeat exactly.
    return cp.stack([amounts @ (rows == row).astype(np.float64) for row in range(bins)])


def tie_draws(cells: Array, seed: int) -> Array:
    draws = runtime.cupy().empty(cells.size, np.uint64)
    key, stream = np.uint64(seed % 2**64), np.uint32(TIE_STREAM)
    _launch("tie_draws", cells.size, cells, np.int64(cells.size), key, stream, draws)
    return draws
