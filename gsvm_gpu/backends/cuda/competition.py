"""Launchers for the automaton in which transitions compete."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.backends.cuda import device, runtime
from gsvm_gpu.backends.cuda.runtime import Defines, Program, blocks_for, launch
from gsvm_gpu.backends.protocol.competition import (
    CONTESTED,
    FIRST_QUOTA,
    FORBIDDEN,
    LEVELS_PER_UNIT,
    PRICE_LIMIT,
    START,
    STOP,
    TIE_BITS,
    TILE,
    TRANSITIONS,
    WINDOW_BITS,
    CompetitionWorld,
    Market,
)
from gsvm_gpu.backends.protocol.moore import NOISE_BITS, Growth

_THREADS, _SPAN, _LARGE_GROUP = 256, 4096, 2**16
_NODE_WORDS, _PRICE, _WIDTH, _OWED = 5, 0, 1, 2
_CHANGED = 255
_DEFINES: Defines = {
    "THREADS": _THREADS,
    "SPAN": _SPAN,
    "SAMPLE_STRIDE": _SPAN // _THREADS,
    "LARGE_GROUP": _LARGE_GROUP,
    "NOISE_BITS": NOISE_BITS,
    "TIE_BITS": TIE_BITS,
    "UNIT": f"{LEVELS_PER_UNIT << TIE_BITS}ll",
    "PRICE_LIMIT": f"{PRICE_LIMIT}ll",
    "FORBIDDEN": f"({FORBIDDEN})",
    "TILE": TILE,
    "WINDOW_BITS": f"{WINDOW_BITS}ull",
}
COMPETITION = Program(("competition.cu",), examples=[_DEFINES])

_SAMPLED_PASSES, _FULL_PASSES = 10, 8
_PASSES_TO_SPARE = 16
"""Shared among the runs of a batch. With few runs, the GPU would idle while blocks settle."""
_FIRST_BUDGET = 2**20
"""Cells that a block may visit to settle a group: milliseconds of work. A retry doubles it."""


def _kernel(name: str) -> Any:
    return COMPETITION.kernel(name, **_DEFINES)


def allocate(
    world: CompetitionWorld, quotas: NDArray[np.int64], keys: NDArray[np.uint32]
) -> Growth:
    cp, runs, most = runtime.cupy(), len(keys), min(int(quotas.sum()), len(world.cells))
    growth = Growth(cp.empty((runs, most), np.uint32), cp.zeros((runs, len(quotas)), np.int64))
    if not most:
        return growth
    groups = to_host(world.groups)
    node_bytes = 8 * _NODE_WORDS * len(groups) * (int(groups[:, TRANSITIONS].max()) + 1)
    run_bytes = world.planes.nbytes + 5 * len(world.cells) + node_bytes
    size = max(1, device.free_bytes() // 2 // run_bytes)
    for first in range(0, runs, size):
        some = Growth(*(part[first : first + size] for part in growth))
        _allocate_batch(world, groups, quotas, keys[first : first + size], some)
    return growth


class _Batch:
    """The arrays of some runs, as the kernels take them."""

    def __init__(self, world: CompetitionWorld, groups: NDArray[np.int64], runs: int) -> None:
        cp, places, self.world = runtime.cupy(), len(world.cells), world
        starts = [np.arange(group[START], group[STOP], _SPAN) for group in groups]
        numbers = np.repeat(np.arange(len(groups)), list(map(len, starts)))
        self.spans = device.receive(np.stack([numbers, np.concatenate(starts)], axis=1))
        nodes, tasks = int(groups[:, TRANSITIONS].max()) + 1, runs * len(groups)
        self.planes = cp.empty((runs, *world.planes.shape), np.uint64)
        self.states = cp.zeros((runs, places), np.uint8)
        self.contested = cp.empty((runs, places), np.uint32)
        self.nodes = cp.zeros((tasks, nodes, _NODE_WORDS), np.int64)
        self.progress = cp.zeros((tasks, 3), np.uint32)
        self._sizes = (
            *map(np.uint32, (world.columns, world.tiles_across, world.parcel, *world.planes.shape)),
            *map(np.int64, (places, len(groups), nodes, runs)),
        )

    def arguments(self, stage: int, keys: Array) -> tuple[Any, ...]:
        """Those that every kernel takes first."""
        world = self.world
        lists = world.groups, world.cells, world.windows, world.first_option, world.target_plane
        tables = world.levels[stage], world.weights, world.noise, keys
        of_runs = self.planes, self.states, self.contested, self.nodes, self.progress
        return *self._sizes, *lists, *tables, *of_runs


def _allocate_batch(
    world: CompetitionWorld,
    groups: NDArray[np.int64],
    quotas: NDArray[np.int64],
    keys: NDArray[np.uint32],
    growth: Growth,
) -> None:
    cp, runs, batch = runtime.cupy(), len(keys), _Batch(world, groups, len(keys))
    spans, (tasks, nodes, _) = batch.spans, batch.nodes.shape
    batch.planes[...] = world.planes
    by_span, by_task = runs * len(spans), blocks_for(tasks, _THREADS)
    settlers = min(tasks, 4 * runtime.multiprocessors())
    scratch, placed = cp.empty((settlers, nodes, nodes), np.uint64), cp.zeros(runs, np.uint32)
    sampled = _SAMPLED_PASSES * bool((groups[:, STOP] - groups[:, START] > _LARGE_GROUP).any())
    by_step = to_host(world.stage_of_step).tolist(), device.receive(keys.swapaxes(0, 1))
    step_quotas = device.receive(quotas)

    for step, stage in enumerate(by_step[0]):
        shared = batch.arguments(stage, by_step[1][step])
        launch(_kernel("open_step"), by_task, _THREADS, *shared, step_quotas[step])
        for attempt in count():
            passes = [1] * sampled * (attempt == 0) + [0] * (
                _FULL_PASSES + _PASSES_TO_SPARE // runs
            )
            for is_sample in map(np.uint32, passes):
                launch(
                    _kernel("survey"), by_span, _THREADS, *shared, spans, is_sample, np.uint32(0)
                )
                launch(_kernel("adjust"), by_task, _THREADS, *shared, is_sample)
            unsettled, budget = cp.zeros(1, np.uint32), np.int64(_FIRST_BUDGET << min(attempt, 40))
            launch(_kernel("survey"), by_span, _THREADS, *shared, spans, np.uint32(0), np.uint32(1))
            launch(_kernel("settle"), settlers, _THREADS, *shared, budget, scratch, unsettled)
            if not int(unsettled[0]):
                break
        is_last, most = np.uint32(step + 1 == len(quotas)), np.int64(growth.cells.shape[1])
        picks = is_last, growth.cells, most, placed
        launch(_kernel("commit"), by_span, _THREADS, *shared, spans, *picks)
        growth.ends[:, step] = placed


class _Bidder(_Batch):
    def __init__(self, world: CompetitionWorld, source_planes: NDArray[np.int64]) -> None:
        groups = to_host(world.groups)
        super().__init__(world, groups, 1)
        self._source_planes, nodes = device.receive(source_planes), np.arange(self.nodes.shape[1])
        self._is_transition = nodes < groups[:, TRANSITIONS, None]
        self._quotas = (groups[:, FIRST_QUOTA, None] + nodes) * self._is_transition
        places = runtime.cupy().arange(len(world.cells))
        self._group = world.groups[:, STOP].copy().searchsorted(places, side="right")
        self._rank = places - world.groups[:, START][self._group]

    def enter(self, keys: NDArray[np.uint32], changes: NDArray[np.uint32]) -> None:
        self.planes[...], self.states[...] = self.world.planes, 0
        self._shared, blocks = self.arguments(0, device.receive(keys)), len(changes) // _THREADS + 1
        own = device.receive(changes), np.int64(len(changes)), self._source_planes
        launch(_kernel("replay"), blocks, _THREADS, *self._shared, *own)

    def survey(self, lows: NDArray[np.int64], highs: NDArray[np.int64]) -> tuple[Array, Array]:
        """The kernel's band reaches four widths to either side of the price."""
        low, high, nodes = lows[self._quotas], highs[self._quotas], np.zeros(self.nodes.shape, int)
        nodes[..., _PRICE], nodes[..., _WIDTH] = (low + high) // 2, (high - low) // 8 + 1
        nodes[..., _OWED] = self._is_transition & (low < PRICE_LIMIT)
        self.nodes[...], self.progress[...] = device.receive(nodes), 0
        own = self.spans, np.uint32(0), np.uint32(1)
        launch(_kernel("survey"), len(self.spans), _THREADS, *self._shared, *own)
        states = self.states[0].copy()
        states[self.contested[0][self._rank < self.progress[:, 0][self._group]]] = CONTESTED + 1
        places = runtime.cupy().flatnonzero((states != 0) & (self.states[0] != _CHANGED))
        return places.astype(np.uint32), states[places] - np.uint8(1)

    def scores(self, places: Array) -> Array:
        scores = runtime.cupy().zeros((len(places), self.nodes.shape[1]), np.int64)
        own = places, self._group[places], np.int64(len(places)), scores
        launch(_kernel("score_places"), len(places) // _THREADS + 1, _THREADS, *self._shared, *own)
        return scores


bidder = _Bidder


def settle(market: Market, scores: NDArray[np.int64], holders: NDArray[np.uint8]) -> None:
    """The doubts of all the tiles meet on the host, and are few."""
    Backend("cpu").competition.settle(market, scores, holders)
