"""Three ways to look for the best coefficients. None keeps more than a batch and its leaders."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.evaluation import Evaluation, Evaluator
from gsvm_gpu.growth.sleuth.scores import PRODUCTS
from gsvm_gpu.growth.sleuth.settings import Coefficients, Ranges, starting_sets
from gsvm_gpu.progress import stage

LEADERS = 10
_STAGES = ("coarse", "fine", "final")
_STAGE_VALUES = 5
_STAGE_LEADERS = 3
_RACE_ENTRANTS = (1024, 256, 256, 256)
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
            only = None if self._on_batch else self._score
            for batch in self._evaluator.batches(sets, self._runs, only):
                self._rank(batch)
                advance(len(batch.sets))

    def stages(self, ranges: Ranges) -> None:
        """Three grids of five values a coefficient, each around the three best sets so far."""
        limits = spans = [(each[0], each[-1]) for each in ranges]
        for name in _STAGES:
            self.grid([_spread(*span) for span in spans], f"Calibrating ({name})")
            best = np.array([leader.coefficients for leader in self.leaders[:_STAGE_LEADERS]])
            spans = list(map(_narrowed, spans, limits, best.T))

    def race(self, ranges: Ranges) -> None:
        """Sets get a sixteenth of the runs; the best quarter get four times that, and so on.

        The first round's sets are spread over the ranges, and later ones lie ever closer to the
        leaders. Both are drawn as square roots, since a step matters most in a small coefficient.
        """
        random = np.random.default_rng(self._seed)
        low, high = np.sqrt(np.maximum([(each[0], each[-1]) for each in ranges], 1)).T
        tried: set[tuple[float, ...]] = set()
        with stage("Calibrating", sum(_RACE_ENTRANTS)) as advance:
            for size, radius in zip(_RACE_ENTRANTS, (0, *_RACE_RADII), strict=True):
                if radius:
                    parents = np.sqrt([leader.coefficients for leader in self.leaders])
                    roots = random.normal(np.resize(parents, (size, 5)), radius * (high - low))
                else:
                    strata = random.permuted(np.tile(np.arange(size), (5, 1)), axis=1).T
                    roots = low + (high - low) * (strata + 0.5) / size
                drawn = dict.fromkeys(map(tuple, np.rint(np.clip(roots, low, high) ** 2)))
                untried = [each for each in drawn if each not in tried]
                tried.update(untried)
                if untried:
                    self._heats(np.array(untried))
                advance(size)

    def final_leaders(self) -> list[Leader]:
        """The leaders with all their scores, of which the search may have needed only one."""
        if self._on_batch or self._score in PRODUCTS:
            return self.leaders
        sets = np.array([leader.coefficients for leader in self.leaders])
        result = self._evaluator.evaluate(sets, self._runs)
        return [_leader(result, index) for index in range(len(sets))]

    def _heats(self, sets: NDArray[np.float64]) -> None:
        evaluator, measured = self._evaluator, list[NDArray[np.float64]]()

        def after(runs: int) -> Evaluation:
            """The runs of earlier heats count again, so only the others are made."""
            if more := range(sum(each.shape[1] for each in measured), runs):
                measured.append(evaluator.measure(sets, more, self._score))
            return evaluator.from_fields(sets, np.concatenate(measured, axis=1))

        for share in _RACE_SHARES:
            heat = after(-(-self._runs // share))
            self.simulations += len(sets) * heat.runs
            order = np.argsort(-heat.scores[self._score], kind="stable")
            kept = order[: max(len(sets) // _RACE_THINNING, LEADERS)]
            sets, measured = sets[kept], [each[kept] for each in measured]
        for batch in evaluator.batches(sets, self._runs) if self._on_batch else [after(self._runs)]:
            self._rank(batch)

    def _rank(self, batch: Evaluation) -> None:
        """Take in sets that have had the full number of runs."""
        self.simulations += len(batch.sets) * batch.runs
        if self._on_batch:
            self._on_batch(batch)
        known = {leader.coefficients: leader for leader in self.leaders}
        _, distinct = np.unique(batch.sets, axis=0, return_index=True)
        order = np.lexsort((distinct, -batch.scores[self._score][distinct]))
        for leader in (_leader(batch, index) for index in distinct[order[:LEADERS]]):
            known.setdefault(leader.coefficients, leader)
        ranked = sorted(known.values(), key=lambda leader: -leader.scores[self._score])
        self.leaders = ranked[:LEADERS]


def _leader(batch: Evaluation, index: int) -> Leader:
    scores = {name: float(values[index]) for name, values in batch.scores.items()}
    return Leader(Coefficients(*batch.sets[index].tolist()), scores)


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
