"""The automaton in which transitions compete: the twin of kernels/competition.cu.

A run starts from the prices that suited earlier runs, and a thread's first run from those of a
sample of the cells.
"""

from queue import SimpleQueue

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.device import free_bytes
from gsvm_gpu.backends.cpu.exchanges import Wholes
from gsvm_gpu.backends.cpu.exchanges import settle as settle
from gsvm_gpu.backends.cpu.simd import LANES, item
from gsvm_gpu.backends.cpu.surveys import (
    Levels,
    Marks,
    Words,
    Workspace,
    borrowing,
    draw_luck,
    find_peaks,
    new_batch,
    score_places,
    survey,
)
from gsvm_gpu.backends.cpu.threads import map_threads, thread_count
from gsvm_gpu.backends.protocol.competition import (
    CONTESTED,
    FIRST_QUOTA,
    FIRST_TRANSITION,
    FORBIDDEN,
    LEVELS_PER_UNIT,
    PLACE,
    PRICE_LIMIT,
    SOURCE_PLANE,
    START,
    STOP,
    TIE_BITS,
    TILE,
    TRANSITION,
    TRANSITIONS,
    WINDOW,
    CompetitionWorld,
    Market,
)
from gsvm_gpu.backends.protocol.moore import Growth

_AHEAD = 24
_SAMPLE_STRIDE = 17
_SMALL_GROUP = 4096
_CELLS_PER_DOUBT = 300
_UNIT = LEVELS_PER_UNIT << TIE_BITS


def _workspace(world: CompetitionWorld, quotas: Wholes, peaks: Levels) -> Workspace:
    sizes = world.groups[:, STOP] - world.groups[:, START]
    places, most = len(world.cells) + LANES, sizes.max() + 1
    return Workspace(
        planes=np.empty_like(world.planes),
        is_free=np.empty(places, np.uint8),
        luck=np.empty(places, np.uint16),
        luck_key=np.full(4, 2**32 - 1, np.uint32),
        peaks=np.empty_like(peaks[0]),
        prices=np.zeros_like(quotas),
        widths=np.zeros_like(quotas),
        places=np.empty(places, np.uint32),
        nodes=np.empty(places, np.uint8),
        contested=np.empty(most, np.uint32),
        holders=np.empty(most, np.uint8),
        scores=np.empty(((sizes + 1) * (world.groups[:, TRANSITIONS] + 1)).max(), np.int64),
    )


def _peaks(world: CompetitionWorld, quotas: int) -> Levels:
    zones, vectors = quotas // len(world.first_option), world.levels.shape[1] // LANES + quotas
    peaks = np.full((len(world.levels), vectors + LANES), FORBIDDEN, np.int16)
    map_threads(lambda at: find_peaks(world, at, zones, peaks[at]), set(world.stage_of_step))
    return peaks


def _draw(world: CompetitionWorld, work: Workspace, key: Words) -> None:
    if not np.array_equal(work.luck_key, key):
        work.luck_key[:] = key
        draw_luck(world, key, work.places, work.luck)


def allocate(world: CompetitionWorld, quotas: Wholes, keys: Words) -> Growth:
    runs, most = len(keys), min(int(quotas.sum()), len(world.cells))
    growth = Growth(np.empty((runs, most), np.uint32), np.zeros((runs, len(quotas)), np.int64))
    if not most:
        return growth
    spare: SimpleQueue[Workspace] = SimpleQueue()
    run_bytes = world.planes.nbytes + 12 * len(world.cells)
    workers = min(runs, thread_count(), max(1, free_bytes() // 2 // run_bytes))
    stages, peaks = world.stage_of_step, _peaks(world, quotas.shape[1])
    for _ in range(workers):
        spare.put(_workspace(world, quotas, peaks))

    def simulate(run: int) -> None:
        work = spare.get()
        try:
            work.planes[:], work.is_free[:] = world.planes, 1
            owed, placed = np.zeros_like(quotas[0]), 0
            for step, quota in enumerate(quotas):
                owed += quota
                draws = keys[run, max(step - 1, 0) : step + 1, :, :2]
                if not step or stages[step] != stages[step - 1] or (draws[0] != draws[1]).any():
                    work.peaks[:] = peaks[stages[step]]
                _draw(world, work, keys[run, step, -1])
                picks = growth.cells[run, placed:]
                placed += _step(world, work, step, keys[run, step], owed, picks)
                growth.ends[run, step] = placed
        finally:
            spare.put(work)

    map_threads(simulate, range(runs), workers)
    return growth


class _Bidder:
    def __init__(self, world: CompetitionWorld, source_planes: Wholes) -> None:
        self._world, self._source_planes, transitions = world, source_planes, len(source_planes)
        quotas = (world.groups[:, FIRST_QUOTA].max() // transitions + 1) * transitions
        self._peaks = _peaks(world, quotas)
        self._work = _workspace(world, np.zeros((1, quotas), np.int64), self._peaks)
        self._market = Market(*np.zeros((5, world.groups[:, TRANSITIONS].max() + 1), np.int64))

    def enter(self, keys: Words, changes: Words) -> None:
        world, work, self._keys = self._world, self._work, keys
        work.planes[:], work.is_free[:], work.peaks[:] = world.planes, 1, self._peaks[0]
        _draw(world, work, keys[-1])
        _replay(world, work, self._source_planes, changes)

    def survey(self, lows: Wholes, highs: Wholes) -> tuple[Words, Marks]:
        count = _survey_all(self._world, self._work, self._keys, self._market, lows, highs)
        return self._work.places[:count], self._work.nodes[:count]

    def scores(self, places: Words) -> Wholes:
        scores = np.zeros((len(places), len(self._market.prices)), np.int64)
        score_places(self._world, self._work, self._keys, self._market, places, scores)
        return scores


bidder = _Bidder


@borrowing
def _replay(
    world: CompetitionWorld, work: Workspace, source_planes: Wholes, changes: Words
) -> None:
    for at in range(len(changes)):
        window, transition = np.int64(changes[at, WINDOW]), changes[at, TRANSITION]
        work.is_free[changes[at, PLACE]] = 0
        _flip(world, work, window, world.target_plane[transition])
        if source_planes[transition] >= 0:
            _flip(world, work, window, source_planes[transition])


@compiled
def _survey_all(
    world: CompetitionWorld,
    work: Workspace,
    keys: Words,
    market: Market,
    lows: Wholes,
    highs: Wholes,
) -> int:
    batch, taken, step, stride = new_batch(world), np.int64(0), np.int64(0), np.int64(1)
    for number in range(len(world.groups)):
        group, is_idle = world.groups[number], True
        for node in range(group[TRANSITIONS]):
            market.lows[node] = lows[group[FIRST_QUOTA] + node]
            market.highs[node] = highs[group[FIRST_QUOTA] + node]
            is_idle &= market.lows[node] == PRICE_LIMIT
        if not is_idle:
            taken, count = survey(world, work, step, keys, group, market, batch, stride, taken)
            for at in range(count):
                work.nodes[work.contested[at]] = CONTESTED
    return int(taken)


@inlined
def _open(market: Market, owed: Wholes, prices: Wholes, widths: Wholes, stride: int) -> None:
    """Set the bands, and the quotas of a sample of the cells. No cell can afford an idle node."""
    stay = len(owed)
    for node in range(stay):
        price = market.prices[node] = prices[node] if owed[node] else PRICE_LIMIT
        width = (widths[node] or 2 * PRICE_LIMIT) if owed[node] else 0
        market.lows[node] = max(price - width, -PRICE_LIMIT)
        market.highs[node] = min(price + width, PRICE_LIMIT)
        market.excess[node], market.spilled[node] = -owed[node] // stride, 0
    market.prices[stay] = market.lows[stay] = market.highs[stay] = market.spilled[stay] = 0


@inlined
def _learn(
    market: Market,
    owed: Wholes,
    guess: tuple[Wholes, Wholes],
    doubts: Wholes,
    size: int,
    stride: int,
) -> bool:
    """Keep the new prices and widths as the `guess`, and tell if the bands held.

    A band is as wide as prices move, or wider while its `doubts` are few for a group's `size`.
    """
    (prices, widths), few = guess, size // (_CELLS_PER_DOUBT * len(owed)) + 8
    has_held = stride == 1
    for node in range(len(owed)):
        price, width, spilled = market.prices[node], widths[node], market.spilled[node]
        if not owed[node]:
            continue
        if spilled > 0 or (spilled < 0 and price > -PRICE_LIMIT):
            has_held, width = False, 4 * width
        elif width:
            moved = price - prices[node]
            memory = 8 if doubts[node] < 16 * few else 4
            width += (5 * min(abs(moved), width) - width) // memory
            width = max(width, widths[node] // 8 * 9 * (doubts[node] < few), 8)
            # A mean over runs guesses better than the last run does, unless that was far out.
            price -= moved // 2 * (3 * abs(moved) < 2 * widths[node] and price > -PRICE_LIMIT)
        else:
            width = int(2 * _UNIT / np.sqrt(owed[node] // stride + 1))
        prices[node], widths[node] = price, min(width, PRICE_LIMIT)
    return has_held


@inlined
def _flip(world: CompetitionWorld, work: Workspace, window: int, plane: int) -> None:
    """Add a cell to a plane or take it out, in each of the four tiles that see it."""
    row, column = (window >> 2 & 3) + 2, (window & 3) + 2
    tile = (window >> 4) + (row >> 2) * world.tiles_across + (column >> 2)
    bit, planes, own = np.uint64(1 << (row & 3) * 8 + (column & 3)), work.planes, np.uint64(plane)
    planes[np.uint64(tile), own] ^= bit
    planes[np.uint64(tile - 1), own] ^= bit << np.uint64(TILE)
    planes[np.uint64(tile - world.tiles_across), own] ^= bit << np.uint64(8 * TILE)
    planes[np.uint64(tile - world.tiles_across - 1), own] ^= bit << np.uint64(9 * TILE)


@borrowing
def _commit(
    world: CompetitionWorld, work: Workspace, ends: Wholes, is_last: bool, picks: Words
) -> int:
    """Change the listed cells, write their options and count them. `ends` divides the list."""
    placed = 0
    for number in range(len(world.groups)):
        group = world.groups[number]
        for at in range(ends[number], ends[number + 1]):
            place, node = item(work.places, at), item(work.nodes, at)
            if node == group[TRANSITIONS]:
                continue
            transition = group[FIRST_TRANSITION] + node
            picks[np.uint64(placed)] = item(world.first_option, transition) + place
            placed, work.is_free[place] = placed + 1, 0
            if not is_last:
                coming = item(world.windows, item(work.places, min(at + _AHEAD, ends[-1] - 1))) >> 4
                for tile in (coming - world.tiles_across, coming + world.tiles_across):
                    simd.prefetch(work.planes, tile * work.planes.shape[1])
                window = np.int64(item(world.windows, place))
                _flip(world, work, window, item(world.target_plane, transition))
                if group[SOURCE_PLANE] >= 0:
                    _flip(world, work, window, group[SOURCE_PLANE])
    return placed


@compiled
def _step(
    world: CompetitionWorld, work: Workspace, step: int, keys: Words, owed: Wholes, picks: Words
) -> int:
    """Write and count the options that a step takes, and leave in `owed` what it cannot place."""
    batch = new_batch(world)
    ends, taken = np.zeros(len(world.groups) + 1, np.int64), np.int64(0)
    for number in range(len(world.groups)):
        group = world.groups[number]
        stay, first, size = group[TRANSITIONS], group[FIRST_QUOTA], group[STOP] - group[START]
        own, rows = owed[first : first + stay], np.empty((5, stay + 1), np.int64)
        prices, widths = work.prices[step, first : first + stay], work.widths[step, first:]
        market, is_done, stride = Market(rows[0], rows[1], rows[2], rows[3], rows[4]), True, 1
        for node in range(stay):
            is_done &= own[node] == 0
            if own[node] and not widths[node]:
                prices[node] = PRICE_LIMIT
                stride = _SAMPLE_STRIDE if size > _SMALL_GROUP else 1
        while not is_done:
            _open(market, own, prices, widths, stride)
            end, count = survey(world, work, step, keys, group, market, batch, stride, taken)
            market.excess[stay] = 0
            for node in range(stay):
                market.excess[stay] -= market.excess[node]
            settle(market, work.scores, work.holders[:count])
            is_done, stride = _learn(market, own, (prices, widths), batch.doubts, size, stride), 1
            if is_done:
                taken = end
                for at in range(count):
                    work.nodes[work.contested[at]] = work.holders[at]
                for node in range(stay):
                    own[node] = -market.spilled[node]
        ends[number + 1] = taken

    return _commit(world, work, ends, step + 1 == len(work.prices), picks)
