"""The four growth rules and self-modification: the twin of kernels/sleuth_rules.cuh."""

import math
from typing import Any, NamedTuple

import numpy as np

from gsvm_gpu.backends.cpu.compiling import inlined
from gsvm_gpu.backends.cpu.philox import philox
from gsvm_gpu.backends.cpu.sleuth_bits import (
    atomic_add,
    bit_at,
    count_bits,
    eastern,
    list_bits,
    lowest_bit,
    signed,
    unsigned,
    western,
)
from gsvm_gpu.backends.protocol.sleuth import (
    BAND_ITEMS,
    BAND_WORDS,
    CERTAIN,
    EDGE,
    GROUP_WORDS,
    NEW_CENTRE,
    RING_COLUMNS,
    RING_ROWS,
    SETTLING,
    SPONTANEOUS,
    TRIP,
    WALK,
    WORD,
    Output,
    World,
)

_ROW_STEP, _COLUMN_STEP = np.array(RING_ROWS), np.array(RING_COLUMNS)
_VECTOR = 8
_MAX_TRIPS = 101
_BAND_CELLS = BAND_WORDS * WORD
_POOL_SIZE = 2**21


class Year(NamedTuple):
    seed: int
    run: int
    number: int
    road_layer: int


class Scratch(NamedTuple):
    """One thread's working memory."""

    old: Any  # The map at the start of the year.
    now: Any  # That, with the cells won since.
    odds: Any
    ring: Any
    draws: Any
    firing: Any
    busy: Any
    sources: Any  # A band's, by position within it.
    pool: Any  # Lists of the edge draws that can fire, each as source << 32 | draw.
    pooled: Any  # By year and band: where its list starts, and the sources and spread it serves.
    pool_used: Any
    cells: Any
    won_before: Any
    trips: Any
    nodes: Any
    listed: Any  # The cells that this simulation has won. It is empty if they are not wanted.
    listed_count: Any

    @classmethod
    def of(cls, world: World, years: int, listed_cells: int) -> "Scratch":
        words, band = len(world.on_grid), _BAND_CELLS + 4 * _VECTOR
        return cls(
            old=np.empty(words, np.int64),
            now=np.empty(words, np.int64),
            odds=np.zeros(256, np.uint32),
            ring=_ROW_STEP * world.stride + _COLUMN_STEP,
            draws=np.empty(band, np.uint32),
            firing=np.empty(BAND_WORDS, np.int64),
            busy=np.empty(BAND_WORDS + 1, np.int64),
            sources=np.empty(band, np.uint16),
            pool=np.empty(_POOL_SIZE, np.int64),
            pooled=np.zeros((years, words // BAND_WORDS + 1, 3), np.int32),
            pool_used=np.zeros(1, np.int64),
            cells=np.empty(band, np.int32),
            won_before=np.empty(words // GROUP_WORDS + 1, np.int64),
            trips=np.empty(_MAX_TRIPS + 1, np.int64),
            nodes=np.empty(_MAX_TRIPS + 1, np.uint32),
            listed=np.empty(listed_cells, np.uint32),
            listed_count=np.zeros(1, np.int64),
        )


@inlined
def set_odds(world: World, scratch: Scratch, resistance: float) -> None:
    """(1 - s/K)^(L/50) in units of 100 / CERTAIN, by arithmetic that every device rounds alike."""
    for slope in range(len(world.slope_logs)):
        x = world.slope_logs[slope] * (resistance / 50.0) / 1024.0
        power = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0))))
        for _ in range(10):
            power *= power
        scratch.odds[slope] = int(power * (CERTAIN / 100.0) + 0.5)


@inlined
def _fill(draws: Any, year: Year, stream: int, first_item: int, items: int) -> None:
    for item in range((items + _VECTOR - 1) & -_VECTOR):
        a, b, c, d = philox(year.seed, first_item + item, stream, year.number, year.run)
        draws[unsigned(4 * item)], draws[unsigned(4 * item + 1)] = a, b
        draws[unsigned(4 * item + 2)], draws[unsigned(4 * item + 3)] = c, d


@inlined
def _uniform(draw: int, count: int) -> int:
    return signed(draw) * count >> 32


@inlined
def _chance(world: World, scratch: Scratch, position: int) -> int:
    ground = signed(world.ground[unsigned(position)])
    return signed(scratch.odds[ground & 255]) * (ground >> 8)


@inlined
def _tally(world: World, scratch: Scratch, output: Output, position: int, rule: int) -> None:
    cell = (position // world.stride - 1) * world.columns + position % world.stride
    atomic_add(output.by_rule, rule * world.rows * world.columns + cell, 1)
    scratch.listed[scratch.listed_count[0]] = cell
    scratch.listed_count[0] += 1


@inlined
def _attempt(
    world: World, scratch: Scratch, output: Output, position: int, draw: int, rule: int
) -> int:
    succeeds = signed(draw) >> 3 < _chance(world, scratch, position)
    won = signed(succeeds) & ~bit_at(scratch.now, position)
    scratch.now[unsigned(position >> 6)] |= won << (position & 63)
    if len(scratch.listed) and won:
        _tally(world, scratch, output, position, rule)
    return won


@inlined
def _neighbour(world: World, row: int, column: int, draw: int) -> tuple[int, int]:
    """The first cell on the grid, going round the ring from the drawn direction."""
    way = signed(draw) & 7
    while not (
        0 <= row + _ROW_STEP[way] < world.rows and 0 <= column + _COLUMN_STEP[way] < world.columns
    ):
        way = way + 1 & 7
    return row + _ROW_STEP[way], column + _COLUMN_STEP[way]


@inlined
def grow_spontaneously(
    world: World, scratch: Scratch, output: Output, year: Year, diffusion: float, breed: float
) -> tuple[int, int]:
    """Rules 1 and 2, and the cells that each wins."""
    diagonal = math.sqrt(world.rows * world.rows + world.columns * world.columns)
    turns = 1 + int(diffusion * 0.005 * diagonal)
    draws, centres, bred = scratch.draws, 0, 0
    for turn in range(turns):
        at = 4 * (turn & (BAND_ITEMS - 1))
        if at == 0:
            _fill(draws, year, SPONTANEOUS, turn, min(turns - turn, BAND_ITEMS))
        row, column = _uniform(draws[at], world.rows), _uniform(draws[at + 1], world.columns)
        if not (0 < row < world.rows - 1 and 0 < column < world.columns - 1):
            continue
        centre = (row + 1) * world.stride + column
        won = _attempt(world, scratch, output, centre, draws[at + 2], 0)
        centres += won
        if not won & (_uniform(draws[at + 3], 101) < int(breed)):
            continue
        wanted = 2
        for stream in range(NEW_CENTRE, NEW_CENTRE + 2):
            for draw in philox(year.seed, turn, stream, year.number, year.run):
                target = centre + scratch.ring[signed(draw) & 7]
                wanted -= _attempt(world, scratch, output, target, draw, 1)
                if not wanted:
                    break
            if not wanted:
                break
        bred += 2 - wanted
    return centres, bred


@inlined
def _find_sources(world: World, scratch: Scratch, first: int, words: int) -> int:
    """List the band's cells that have 2 to 7 urban neighbours, and count them."""
    old, firing, row_words = scratch.old, scratch.firing, world.stride >> 6
    anything = 0
    for offset in range(words):
        here = first + offset
        one, two, eight = 0, 0, -1
        for side in (
            western(old, here - row_words),
            old[unsigned(here - row_words)],
            eastern(old, here - row_words),
            western(old, here),
            eastern(old, here),
            western(old, here + row_words),
            old[unsigned(here + row_words)],
            eastern(old, here + row_words),
        ):
            one, two, eight = one | side, two | one & side, eight & side
        word = old[unsigned(here)] & world.sources[unsigned(here)] & two & ~eight
        firing[unsigned(offset)] = word
        anything |= word
    if not anything:
        return 0

    # Lists are written without branches, which would be guessed wrong half of the time.
    busy = 0
    for offset in range(words):
        scratch.busy[unsigned(busy)] = offset
        busy += firing[unsigned(offset)] != 0
    count = 0
    for index in range(busy):
        offset = scratch.busy[unsigned(index)]
        count = list_bits(firing[unsigned(offset)], offset * WORD, scratch.sources, count)
    return count


@inlined
def empty_pool(scratch: Scratch) -> None:
    """Forget the pooled draws, as before another run."""
    scratch.pool_used[0] = 0
    for year in range(scratch.pooled.shape[0]):
        for band in range(scratch.pooled.shape[1]):
            scratch.pooled[year, band, 1] = 0


@inlined
def _pooled_draws(scratch: Scratch, year: Year, band: int, sources: int, fire: int) -> int:
    """Where the band's list of draws starts in the pool. It ends with a source beyond all.

    Draws do not depend on the coefficients, so a list serves every set with a spread near its own.
    """
    pool, pooled, number = scratch.pool, scratch.pooled, year.number
    if sources <= pooled[number, band, 1] and 0 <= pooled[number, band, 2] - fire <= fire // 8 + 1:
        return signed(pooled[number, band, 0])
    if scratch.pool_used[0] + _BAND_CELLS >= len(pool):
        empty_pool(scratch)
    sources = min(sources + sources // 8 + 4 & -4, _BAND_CELLS)  # Other sets have a few more.
    _fill(scratch.draws, year, EDGE, band * BAND_ITEMS, sources >> 2)
    start = end = scratch.pool_used[0]
    limit = (CERTAIN * fire // 101 + 1) << 3
    for source in range(sources):
        draw = signed(scratch.draws[unsigned(source)])
        pool[unsigned(end)] = source << 32 | draw
        end += draw < limit
    pool[unsigned(end)], scratch.pool_used[0] = _BAND_CELLS << 32, end + 1
    pooled[number, band, 0], pooled[number, band, 1], pooled[number, band, 2] = start, sources, fire
    return start


@inlined
def grow_edges(world: World, scratch: Scratch, output: Output, year: Year, spread: float) -> int:
    """Rule 3. Returns the cells that it wins.

    One draw decides both that a source fires and that its attempt succeeds. Each test has its own
    loop with no branch, and the ground, which is slow to read, is read last.
    """
    row_words, fire = world.stride >> 6, math.ceil(spread)
    draws, cells, now, pool = scratch.draws, scratch.cells, scratch.now, scratch.pool
    begin, end, won = 2 * row_words, world.rows * row_words, 0
    for band in range((end - begin + BAND_WORDS - 1) // BAND_WORDS):
        first = begin + band * BAND_WORDS
        sources = _find_sources(world, scratch, first, min(BAND_WORDS, end - first))
        if not sources:
            continue
        at, vacant = _pooled_draws(scratch, year, band, sources, fire), 0
        while pool[unsigned(at)] >> 32 < sources:
            draw = pool[unsigned(at)]
            target = first * WORD + scratch.sources[unsigned(draw >> 32)] + scratch.ring[draw & 7]
            cells[unsigned(vacant)], draws[unsigned(vacant)] = target, draw
            vacant += 1 - bit_at(now, target)
            at += 1
        successes = 0
        for index in range(vacant):
            target, draw = signed(cells[unsigned(index)]), signed(draws[unsigned(index)])
            cells[unsigned(successes)] = target
            successes += (draw >> 3) * 101 < _chance(world, scratch, target) * fire
        for success in range(successes):
            target = signed(cells[unsigned(success)])
            is_new = 1 - bit_at(now, target)
            if len(scratch.listed) and is_new:
                _tally(world, scratch, output, target, 2)
            now[unsigned(target >> 6)] |= 1 << (target & 63)
            won += is_new
    return won


@inlined
def _count_won(scratch: Scratch) -> int:
    """The cells won so far this year, counted by group of words for `_nth_won`."""
    groups, total = len(scratch.old) // GROUP_WORDS, 0
    for group in range(groups):
        scratch.won_before[unsigned(group)] = total
        for offset in range(GROUP_WORDS):
            word = unsigned(group * GROUP_WORDS + offset)
            total += count_bits(scratch.now[word] ^ scratch.old[word])
    return total


@inlined
def _nth_won(scratch: Scratch, rank: int) -> int:
    group, span = 0, len(scratch.old) // GROUP_WORDS
    while span > 1:
        half = span >> 1
        group += half * (scratch.won_before[unsigned(group + half)] <= rank)
        span -= half
    rank -= scratch.won_before[unsigned(group)]
    index, passed, total = group * GROUP_WORDS, 0, 0
    for offset in range(GROUP_WORDS):
        at = unsigned(group * GROUP_WORDS + offset)
        cells = count_bits(scratch.now[at] ^ scratch.old[at])
        total += cells
        index += total <= rank
        passed += cells * (total <= rank)
    word = scratch.now[unsigned(index)] ^ scratch.old[unsigned(index)]
    for _ in range(rank - passed):
        word &= word - 1
    return index * WORD + lowest_bit(word)


@inlined
def _walk(world: World, scratch: Scratch, year: Year, trips: int, steps: int) -> None:
    """All trips take each step together, so that their table look-ups overlap."""
    draws, nodes = scratch.draws, scratch.nodes
    for first_step in range(0, steps, 10):
        word = first_step // 10 & 3
        if word == 0:
            for trip in range(trips):
                item, stream = scratch.trips[unsigned(trip)], WALK + first_step // 40
                a, b, c, d = philox(year.seed, item, stream, year.number, year.run)
                draws[unsigned(4 * trip)], draws[unsigned(4 * trip + 1)] = a, b
                draws[unsigned(4 * trip + 2)], draws[unsigned(4 * trip + 3)] = c, d
        moved = 0
        for step in range(min(10, steps - first_step)):
            moved = 0
            for trip in range(trips):
                way = signed(draws[unsigned(4 * trip + word)]) >> 3 * step & 7
                node = nodes[unsigned(trip)]
                nodes[unsigned(trip)] = world.road_steps[node, way]
                moved |= signed(node ^ nodes[unsigned(trip)])
        if not moved:
            break


@inlined
def grow_along_roads(
    world: World, scratch: Scratch, output: Output, year: Year, coefficients: Any
) -> int:
    """Rule 4. Returns the cells that it wins."""
    won = _count_won(scratch)
    rings = int(coefficients[4] / 100.0 * ((world.rows + world.columns) / 16.0))
    reach = max(4 * rings * (rings + 1), world.rows, world.columns)
    turns, trips = 1 + int(coefficients[1]), 0
    _fill(scratch.draws, year, TRIP, 0, turns)
    for turn in range(turns):
        row, column = divmod(
            _nth_won(scratch, _uniform(scratch.draws[4 * turn], won)), world.stride
        )
        cell = unsigned((row - 1) * world.columns + column)
        scratch.trips[trips], scratch.cells[trips] = turn, scratch.draws[4 * turn + 1]
        scratch.nodes[trips] = world.nearest_road[year.road_layer, cell, 1]
        trips += world.nearest_road[year.road_layer, cell, 0] < reach
    _walk(world, scratch, year, trips, 1 + int(coefficients[0]))

    settled = 0
    for trip in range(trips):
        end, draw = signed(world.road_cells[scratch.nodes[trip]]), np.uint32(scratch.cells[trip])
        row, column = _neighbour(world, end >> 16, end & 0xFFFF, draw)
        if not _attempt(world, scratch, output, (row + 1) * world.stride + column, draw, 3):
            continue
        settled += 1
        for draw in philox(year.seed, scratch.trips[trip], SETTLING, year.number, year.run)[:3]:
            next_row, next_column = _neighbour(world, row, column, draw)
            target = (next_row + 1) * world.stride + next_column
            settled += _attempt(world, scratch, output, target, draw, 3)
    return settled


@inlined
def _revived(coefficient: float) -> float:
    return 1.0 if coefficient <= 0.01 else coefficient


@inlined
def self_modify(world: World, year: Year, coefficients: Any, won: int, urban: int) -> None:
    feedback, terms = world.feedback, world.urban_share
    rate = 100.0 * won / max(urban, 1)
    share = 100.0 * (urban + terms[year.road_layer, 0]) / terms[year.road_layer, 1]
    if rate > feedback[1]:
        coefficients[3] = _revived(coefficients[3] - share * feedback[4])
        coefficients[4] = min(coefficients[4] + share * feedback[5], 100.0)
        if coefficients[0] < 100.0:
            for which in range(3):
                coefficients[which] = min(coefficients[which] * feedback[2], 100.0)
    if rate < feedback[0]:
        coefficients[3] = min(coefficients[3] + share * feedback[4], 100.0)
        coefficients[4] = _revived(coefficients[4] - share * feedback[5])
        for which in range(3):
            coefficients[which] = _revived(coefficients[which] * feedback[3])
