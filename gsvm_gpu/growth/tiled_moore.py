"""The Moore automaton on a region that is larger than memory.

A batch of runs goes through the tiles together, once for each attempt of each step. A tile lists
the cells that reach a guessed floor. Their histogram shows the bin in which each zone's demand is
met, and only that bin is ranked exactly. Between passes, a run is just the list of its new cells.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.protocol.moore import CLOSED, PILOT_STRIDE, Growth, Turn
from gsvm_gpu.grids.agreement import Among, agreed
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.ranks import cuts_passed
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.stored import kept, shelved
from gsvm_gpu.grids.tiles import Tiled, is_tiled, tile_at, tiles_of, with_halo
from gsvm_gpu.growth.amounts import add_by_key
from gsvm_gpu.growth.batches import TiledGrowth
from gsvm_gpu.growth.moore import RADIUS, MooreAutomaton, MooreLand, MooreRule, start_state

RUNS_AT_ONCE = 20
LASTING_BYTES = 8
"""For each cell of the region: how much of a simulation's runs stays on disk, to resume from."""
_LEAST_SCORE = np.finfo(np.float32).tiny
_HIGHEST_BITS = 2**31 - 1
_MOST_BINS = 1 << 24  # Of all runs and zones together. Few of them are ever filled.
_BOLDNESS = 4  # By which a guess that failed asks for more.

type ByRunAndZone = NDArray[np.int64]


def automaton_for(
    urban: Array, can_develop: Array, zones: Array | None, backend: Backend
) -> MooreAutomaton:
    kind = TiledMoore if is_tiled(urban) else MooreAutomaton
    return kind(backend.asarray(urban), can_develop, zones=zones, device=backend.name)


class TiledMoore(MooreAutomaton):
    """It makes the same runs as its parent, in batches of `TiledGrowth`."""

    def _prepare(self, urban: Array, developable: Array, zones: Array | None) -> None:
        self._state, self._zones = kept(start_state(urban, developable)), zones
        self._lasting_bytes = LASTING_BYTES * urban.size

    def _batches(
        self,
        grids: Sequence[Array],
        stages: NDArray[np.integer],
        rule: MooreRule,
        seed: int,
        quotas: NDArray[np.int64],
        numbers: NDArray[np.int64],
    ) -> Iterator[TiledGrowth]:
        for some in np.array_split(np.arange(len(numbers)), -(-len(numbers) // RUNS_AT_ONCE)):
            runs = _Runs(self._state, self._zones, self._zone_count, rule, seed, numbers[some])
            self._lasting_bytes -= 4 * int(quotas[some].sum())
            yield runs.simulate(
                [grids[stage] for stage in stages], quotas[some], self._lasting_bytes > 0
            )


@dataclass(frozen=True, eq=False)
class _Histogram:
    """Cells by slot. A slot is a run and zone, and then a bin of scores from the highest down."""

    slots: NDArray[np.uint32]
    counts: NDArray[np.int64]
    bin_bits: int

    def reaching(self, ranks: ByRunAndZone) -> tuple[ByRunAndZone, ByRunAndZone, NDArray[np.bool_]]:
        """The slot of the cell of each rank, from 1; the cells above it; and whether it exists."""
        starts = np.arange(ranks.size + 1) << self.bin_bits
        passed = np.append(0, self.counts.cumsum())
        before = passed[np.searchsorted(self.slots, starts)]
        exists = ranks.ravel() <= np.diff(before)
        at = np.searchsorted(passed, before[:-1] + ranks.ravel()) - 1
        slots = np.where(exists, np.append(self.slots, 0).take(at, mode="clip"), starts[1:])
        above = np.where(exists, passed.take(at, mode="clip"), before[1:]) - before[:-1]
        return slots.reshape(ranks.shape), above.reshape(ranks.shape), exists.reshape(ranks.shape)

    def floors(self, wanted: ByRunAndZone) -> NDArray[np.float32]:
        """From a sample, a score that `wanted` cells very likely reach."""
        share = wanted / PILOT_STRIDE
        slots, _, exists = self.reaching((share + 12 * np.sqrt(share)).astype(np.int64) + 16)
        bins = slots % (1 << self.bin_bits) + 1
        lowest = (2**31 - (bins << 31 - self.bin_bits)).astype(np.uint32).view(np.float32)
        return np.maximum(np.where(exists, lowest, 0), _LEAST_SCORE)


@dataclass(frozen=True, eq=False)
class _Runs:
    """A batch of runs at one point of their way."""

    state: Tiled
    zones: Tiled | None
    zone_count: int
    rule: MooreRule
    seed: int
    numbers: NDArray[np.int64]
    picks: Shelf | None = None
    """By tile: a `Growth`; and its cells near the seams, as flat indices and their runs."""

    @property
    def _bin_bits(self) -> int:
        return int(np.clip(np.log2(_MOST_BINS / (len(self.numbers) * self.zone_count)), 10, 15))

    def simulate(
        self, surfaces: Sequence[Tiled], quotas: NDArray[np.int64], lasting: bool
    ) -> TiledGrowth:
        """`surfaces` has one for each step."""
        scratch, tiles = self.state.tiling.scratch, range(len(tiles_of(self.state)))
        shelf = Shelf.of((self, surfaces, quotas), scratch, lasting=lasting)
        if not shelf.has(len(tiles)):  # The totals come last, so they mark the batch as whole.
            picks, ends = self._all_steps(surfaces, quotas)
            shelf.take_over(picks, tiles)
            shelf.put(len(tiles), [ends])
        return TiledGrowth(shelf, self.state, self.state.backend.asarray(*shelf.get(len(tiles), 1)))

    def _all_steps(
        self, surfaces: Sequence[Tiled], quotas: NDArray[np.int64]
    ) -> tuple[Shelf, NDArray[np.int64]]:
        placed, owed = np.zeros(quotas.shape[:2], np.int64), np.zeros_like(quotas.sum(axis=1))
        runs = replace(self, picks=shelved(partial(_no_picks, placed.shape), self.state))
        sample, passed = None, owed
        for step, surface in enumerate(surfaces):
            sample = sample if surface is surfaces[step - 1] else None
            wanted = owed = owed + quotas[:, step]
            for attempt in count():
                if not wanted.any():
                    break
                turn = Turn(self.numbers.tolist(), step, attempt)
                guess = sample and sample.floors(wanted + passed)
                listing, listed, sample = runs._contenders(surface, turn, wanted, guess)
                runs, passed = runs._after_taking(listing, listed, turn, wanted)
                placed[:, step] += passed.sum(axis=1)
                owed = owed - passed
                wanted = owed * passed.any(axis=1, keepdims=True)
        assert runs.picks
        return runs.picks, placed.cumsum(axis=1)

    def _contenders(
        self, surface: Tiled, turn: Turn, wanted: ByRunAndZone, guess: NDArray[np.float32] | None
    ) -> tuple[Shelf, _Histogram, _Histogram]:
        """At least the `wanted` best cells, or all that score; their histogram, and a sample's."""
        floors = np.where(wanted > 0, np.inf if guess is None else guess, np.inf).astype("f4")
        asked = wanted
        while True:
            listing = shelved(partial(self._list_tile, surface, turn, floors), self.state)
            listed, sample = (self._histogram(listing, place) for place in (0, 2))
            is_short = (wanted > 0) & ~listed.reaching(wanted)[2] & (floors > _LEAST_SCORE)
            if not is_short.any():
                return listing, listed, sample
            floors, asked = np.where(is_short, sample.floors(asked), floors), asked * _BOLDNESS

    def _histogram(self, listing: Shelf, place: int) -> _Histogram:
        parts = (listing.get(tile, place + 2, place) for tile in range(len(tiles_of(self.state))))
        slots, counts = reduce(add_by_key, parts)
        return _Histogram(slots, counts, self._bin_bits)

    def _list_tile(
        self, surface: Tiled, turn: Turn, floors: NDArray[np.float32], rows: slice
    ) -> list[Array]:
        """Two histograms, each as slots and counts. Then each contender's slot, cell and score."""
        backend, (height, width) = self.state.backend, self.state.shape
        xp, (wider, own) = backend.xp, with_halo(rows, RADIUS, height)
        state, grown = self.state[wider].copy(), self._grown(rows, wider)
        state[: own.start] = state[own.stop :] = CLOSED
        is_open = state < CLOSED
        if not self.rule.neighbourhood_weight()[0] and not any(map(len, grown)):
            is_open &= state > 0
        if not (open_cells := count_cells(is_open)):
            return [np.empty(0, kind) for kind in ("u4", "i8", "u4", "i8", "u4", "u4", "f4")]
        zones = None if self.zones is None else self.zones[wider]
        land = MooreLand(state, zones, self.zone_count, open_cells, wider.start)
        world = land.world([surface[wider]], np.zeros(turn.step + 1, int), self.rule, self.seed)
        by_run = backend.moore.contenders(world, turn, grown, floors)

        def slots_of(run: int, cells: Array, scores: Array) -> Array:
            group = run * self.zone_count + (0 if zones is None else world.zone[cells].astype("u4"))
            bins = (np.uint32(_HIGHEST_BITS) - scores.view(np.uint32)) >> 31 - self._bin_bits
            return bins + (group << self._bin_bits)

        slots, sampled = (
            xp.concatenate([slots_of(run, *each[at : at + 2]) for run, each in enumerate(by_run)])
            for at in (0, 2)
        )
        cells, scores = (xp.concatenate([each[at] for each in by_run]) for at in (0, 1))
        cells -= np.uint32(own.start * width)
        return [*_counted(slots), *_counted(sampled), slots, cells, scores]

    def _grown(self, rows: slice, wider: slice) -> list[Array]:
        """Each run's new cells in a tile and its halo, as flat indices from the halo's start."""
        assert self.picks
        width, tile = self.state.shape[1], tile_at(self.state, rows.start)
        cells, ends = self.picks.get(tile, 2)
        near = range(tile_at(self.state, wider.start), tile_at(self.state, wider.stop - 1) + 1)
        rims = [self.picks.get(other, 3, skip=2)[0] for other in near if other != tile]
        rim, run_of = np.hstack([np.empty((2, 0), np.int64), *rims])
        rim -= wider.start * width
        run_of[(rim < 0) | (rim >= (wider.stop - wider.start) * width)] = -1
        shift = (rows.start - wider.start) * width
        grown = (
            np.append(own[:end] + np.uint32(shift), rim[run_of == run].astype(np.uint32))
            for run, (own, end) in enumerate(zip(cells, ends.max(axis=1), strict=True))
        )
        return list(map(self.state.backend.asarray, grown))

    def _after_taking(
        self, listing: Shelf, listed: _Histogram, turn: Turn, wanted: ByRunAndZone
    ) -> tuple["_Runs", ByRunAndZone]:
        """The runs with the best of these contenders, and how many that is."""
        cuts, above, exists = listed.reaching(wanted)
        cuts, left = cuts * (wanted > 0), (wanted - above) * exists * (wanted > 0)
        take = partial(self._take_tile, listing, turn, cuts.ravel(), left.reshape(-1, 1))
        taken = np.where(exists, wanted, above)
        if not taken.any():
            return self, taken
        return replace(self, picks=shelved(agreed(take, self.state), self.state)), taken

    def _take_tile(
        self,
        listing: Shelf,
        turn: Turn,
        cuts: NDArray[np.int64],
        left: NDArray[np.int64],
        rows: slice,
        among: Among,
    ) -> list[np.ndarray]:
        """Slots before a run and zone's cut develop, and then the best `left` cells of the cut."""
        assert self.picks
        tile, first = tile_at(self.state, rows.start), rows.start * self.state.shape[1]
        slots, cells, scores = listing.get(tile, 7, skip=4)
        groups = slots >> self._bin_bits
        cut = cuts.astype(np.uint32).take(groups)
        runs_of = groups // self.zone_count

        def second_draw(at: Array) -> Array:
            own = turn._replace(numbers=self.numbers[runs_of[at]].tolist())
            return ~Backend("cpu").moore.tie_draws(cells[at] + np.int64(first), own, self.seed)

        keys = (
            lambda at: (~scores[at].view(np.uint32)).astype(np.uint64) << 32 | second_draw(at),
            lambda at: ~(cells[at] + np.uint64(first)),
        )
        tied = np.flatnonzero(slots == cut)
        is_best = cuts_passed(tied, groups[tied], left, keys, among) == 0
        is_taken = slots < cut
        is_taken[tied[is_best]] = True
        old_cells, ends, rim = self.picks.get(tile, 3)
        cells, runs_of = cells[is_taken], runs_of[is_taken]
        growth = _extended(Growth(old_cells, ends), turn.step, cells, runs_of)
        margin, size = (count * self.state.shape[1] for count in (RADIUS, rows.stop - rows.start))
        is_rim = (cells < margin) | (cells >= max(size - margin, 0))
        return [*growth, np.hstack([rim, [cells[is_rim] + np.int64(first), runs_of[is_rim]]])]


def _no_picks(shape: tuple[int, ...], _: slice) -> list[np.ndarray]:
    return [np.empty((shape[0], 0), "u4"), np.zeros(shape, np.int64), np.empty((2, 0), np.int64)]


def _counted(slots: Array) -> tuple[Array, Array]:
    found, counts = backend_of(slots).xp.unique(slots, return_counts=True)
    return found, to_host(counts).astype(np.int64)


def _extended(growth: Growth, step: int, cells: np.ndarray, runs_of: np.ndarray) -> Growth:
    """With more `cells` in this step, which come run after run."""
    starts = np.searchsorted(runs_of, np.arange(len(growth.ends) + 1))
    before, ends = growth.ends[:, -1], growth.ends.copy()
    ends[:, step:] += np.diff(starts)[:, None]
    longer = np.zeros((len(ends), ends.max()), np.uint32)
    for run, (old, new) in enumerate(zip(before, ends[:, -1], strict=True)):
        longer[run, :old] = growth.cells[run, :old]
        longer[run, old:new] = cells[starts[run] : starts[run + 1]]
    return Growth(longer, ends)
