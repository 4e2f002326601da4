"""Three ways to look for the best coefficients. None keeps more than a batch and its leaders."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.evaluation import Evaluation, Evaluator, Sets
from gsvm_gpu.growth.sleuth.settings import Coefficients, Ranges, starting_sets
from gsvm_gpu.progress import Advance, stage

LEADERS = 10
_STAGES = ("coarse", "fine", "final")
_STAGE_VALUES = 5
_STAGE_LEADERS = 3
_RACE_FIELDS = (1024, 256, 256, 256)
_RACE_RADII = (0.16, 0.08, 0.04)
_RACE_SHARES = (16, 4)
_RACE_THINNING = 4


@dataclass(frozen=True)
class Leader:
    coefficients: Coefficients
    scores: dict[str, float]


@dataclass(frozen=True)
class _Combinations:
    """Every combination of five lists of values, made only when it is asked for."""

    values: list[NDArray[np.int64]]

    def __len__(self) -> int:
        return math.prod(map(len, self.values))

    def __getitem__(self, part: slice) -> NDArray[np.float64]:
        numbers = np.arange(*part.indices(len(self)))
        indices = np.unravel_index(numbers, tuple(map(len, self.values)))
        return starting_sets(np.column_stack(list(map(np.take, self.values, indices))))


class Search:
    """Ranks sets by `score`; a tie goes to the set that was tried first.

    `on_batch` hears of every set that gets the full number of runs.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        *,
        score: str,
        runs: int,
        seed: int,
        on_batch: Callable[[Evaluation], None] | None,
    ) -> None:
        self._evaluator, self._score, self._runs, self._seed = evaluator, score, runs, seed
        self._on_batch = on_batch
        self.leaders: list[Leader] = []
        self.simulations = 0

    def grid(self, ranges: Ranges, name: str = "Calibrating") -> None:
        """Every combination, with diffusion outermost."""
        sets = _Combinations([np.array(each) for each in ranges])
        with stage(name, len(sets)) as advance:
            self._run_in_full(sets, advance)

    def stages(self, ranges: Ranges) -> None:
        """Three grids of five values a coefficient, each around the three best sets so far."""
        limits = spans = [(each[0], each[-1]) for each in ranges]
        for name in _STAGES:
            self.grid([_spread(*span) for span in spans], f"Calibrating ({name})")
            best = np.array([leader.coefficients for leader in self.leaders[:_STAGE_LEADERS]])
            spans = list(map(_narrowed, spans, limits, best.T))

    def race(self, ranges: Ranges) -> None:
        """Sets get a sixteenth of the runs; the best quarter get four times that, and so on.

        The first field is spread over the ranges and the later ones lie ever closer to the leaders.
        Both work on square roots, since a step matters most where a coefficient is small.
        """
        random = np.random.default_rng(self._seed)
        low, high = np.sqrt(np.maximum([(each[0], each[-1]) for each in ranges], 1)).T
        tried: set[tuple[float, ...]] = set()
        with stage("Calibrating", sum(_RACE_FIELDS)) as advance:
            for size, radius in zip(_RACE_FIELDS, (0, *_RACE_RADII), strict=True):
                if radius:
                    parents = np.sqrt([leader.coefficients for leader in self.leaders])
                    roots = random.normal(np.resize(parents, (size, 5)), radius * (high - low))
                else:
                    strata = random.permuted(np.tile(np.arange(size), (5, 1)), axis=1).T
                    roots = low + (high - low) * (strata + 0.5) / size
                drawn = dict.fromkeys(map(tuple, np.rint(np.clip(roots, low, high) ** 2)))
                field = [each for each in drawn if each not in tried]
                tried.update(field)
                if field:
                    self._heats(np.array(field))
                advance(size)

    def _heats(self, sets: NDArray[np.float64]) -> None:
        for share in _RACE_SHARES:
            runs = -(-self._runs // share)
            batches = self._evaluator.batches(sets, runs)
            scores = np.concatenate([batch.scores[self._score] for batch in batches])
            self.simulations += len(sets) * runs
            kept = max(len(sets) // _RACE_THINNING, LEADERS)
            sets = sets[np.argsort(-scores, kind="stable")[:kept]]
        self._run_in_full(sets)

    def _run_in_full(self, sets: Sets, advance: Advance = lambda done: None) -> None:
        for batch in self._evaluator.batches(sets, self._runs):
            self.simulations += len(batch.sets) * batch.runs
            if self._on_batch:
                self._on_batch(batch)
            known = {leader.coefficients: leader for leader in self.leaders}
            _, distinct = np.unique(batch.sets, axis=0, return_index=True)
            order = np.lexsort((distinct, -batch.scores[self._score][distinct]))
            for index in distinct[order[:LEADERS]]:
                coefficients = Coefficients(*batch.sets[index].tolist())
                scores = {name: float(values[index]) for name, values in batch.scores.items()}
                known.setdefault(coefficients, Leader(coefficients, scores))
            ranked = sorted(known.values(), key=lambda leader: -leader.scores[self._score])
            self.leaders = ranked[:LEADERS]
            advance(len(batch.sets))


SEARCHES: dict[str, Callable[[Search, Ranges], None]] = {
    "grid": Search.grid,
    "stages": Search.stages,
    "race": Search.race,
}


def check_search(search: str, ranges: Ranges) -> None:
    if search not in SEARCHES:
        raise InputError(f"search is {search!r}; expected {', '.join(SEARCHES)}.")
    if len(ranges) != 5 or not all(
        len(each) and 0 <= each[0] <= each[-1] <= 100 for each in ranges
    ):
        raise InputError(f"ranges is {ranges}; expected five rising ranges within 0 to 100.")


def _spread(low: int, high: int) -> Any:
    values = np.rint(np.linspace(low, high, _STAGE_VALUES))
    return np.unique(np.maximum(values, 1))


def _narrowed(
    span: tuple[int, int], limits: tuple[int, int], best: NDArray[np.float64]
) -> tuple[int, int]:
    """Half a step beyond the best values, but at most a step from the very best."""
    step = (span[1] - span[0]) / (_STAGE_VALUES - 1)
    low = max(best.min() - step / 2, best[0] - step, limits[0])
    high = min(best.max() + step / 2, best[0] + step, limits[1])
    return math.floor(low), math.ceil(high)
