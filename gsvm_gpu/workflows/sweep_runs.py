"""One block of a sweep's runs, boiled down to counts. It needs no file, so any worker can do it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.threads import for_spans
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule, reached
from gsvm_gpu.growth.sleuth.settings import Coefficients
from gsvm_gpu.io.scratch import Bits

UNSCORED, STAYED, GREW = range(3)
COUNT_BITS = 32
_RUNS_HELD = 100
_MAX_SLEUTH_BYTES = 2**28


class Ground(NamedTuple):
    """What runs are counted against, as flat grids."""

    truth: np.ndarray
    """uint8: what the end map says of each open cell."""
    zone: np.ndarray
    """uint16, from 1; empty if the study has no zones."""
    zones: int


class Block(NamedTuple):
    """Whole numbers only, so blocks of any size add up to the same."""

    cells: np.ndarray
    times: np.ndarray
    step_sum: np.ndarray
    outcomes: np.ndarray
    """(runs, 3): each run's new cells that are UNSCORED, STAYED open and GREW."""
    amounts: np.ndarray
    """Distinct values of (zone * steps + step) << COUNT_BITS | the cells new by then."""
    amount_runs: np.ndarray
    """In how many runs each occurs. Zone 0 is the whole region."""


class Recipe(Protocol):
    """The small part of a setting. The large parts are shared, and come as `inputs`."""

    def grow(self, runs: range, *inputs: Any) -> Iterator[Growth]: ...


@dataclass(frozen=True, eq=False)
class MooreRecipe:
    quotas: np.ndarray
    rule: MooreRule
    seed: int
    stage_of_step: np.ndarray

    def grow(self, runs: range, *inputs: Any) -> Iterator[Growth]:
        automaton, *surfaces = inputs
        return automaton.grow(
            surfaces,
            self.quotas,
            self.rule,
            runs=len(runs),
            seed=self.seed,
            first_run=runs.start,
            stage_of_step=self.stage_of_step,
        )


@dataclass(frozen=True, eq=False)
class SleuthRecipe:
    coefficients: Coefficients
    period: tuple[int, int]
    seed: int

    def grow(self, runs: range, *inputs: Any) -> Iterator[Growth]:
        (model,), (start, stop) = inputs, self.period
        job = model._job(self.coefficients, start, stop, runs, self.seed)
        return model._grow(job, model.backend.xp.zeros((4, model.layers.slope.size), np.uint32))


def make_automaton(
    urban: Bits, can_develop: Bits, zones: np.ndarray | None, backend: Backend
) -> MooreAutomaton:
    return MooreAutomaton(urban.read(), can_develop.read(), zones=zones, device=backend.name)


def put_on_device(grid: np.ndarray, backend: Backend) -> Any:
    return backend.asarray(grid)


def run_block(recipe: Recipe, runs: range, ground: Ground, *inputs_and_backend: Any) -> Block:
    *inputs, backend = inputs_and_backend
    times, step_sum = (backend.xp.zeros(len(ground.truth), np.uint32) for _ in range(2))
    outcomes, amounts = [], []
    parts = (runs[at : at + _RUNS_HELD] for at in range(0, len(runs), _RUNS_HELD))
    for growth in chain.from_iterable(recipe.grow(part, *inputs) for part in parts):
        backend.moore.tally(growth, times, step_sum)
        cells, ends = map(to_host, growth)
        outcomes.append(np.zeros((len(ends), 3), np.int64))
        by_zone = np.zeros((len(ends), ground.zones + 1, ends.shape[1]), np.int64)
        for_spans(_count, len(ends), cells, ends, ground.truth, ground.zone, outcomes[-1], by_zone)
        np.cumsum(by_zone, axis=2, out=by_zone)
        by_zone[:, 0] = ends
        amounts.append(by_zone.reshape(len(ends), -1) | np.arange(by_zone[0].size) << COUNT_BITS)
    return Block(
        *reached(backend, times, step_sum),
        np.concatenate(outcomes),
        *np.unique(np.concatenate(amounts), return_counts=True),
    )


@compiled
def _count(
    start: int,
    stop: int,
    cells: np.ndarray,
    ends: np.ndarray,
    truth: np.ndarray,
    zone: np.ndarray,
    outcomes: np.ndarray,
    by_zone: np.ndarray,
) -> None:
    for run in range(start, stop):
        first = stayed = grew = 0
        for step, end in enumerate(ends[run]):
            for cell in cells[run, first:end]:
                stayed += truth[cell] == STAYED
                grew += truth[cell] == GREW
                if len(zone):
                    by_zone[run, zone[cell], step] += 1
            first = end
        outcomes[run, UNSCORED] = first - stayed - grew
        outcomes[run, STAYED], outcomes[run, GREW] = stayed, grew
