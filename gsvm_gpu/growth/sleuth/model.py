"""SLEUTH on arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gsvm_gpu.backends import Backend, get_backend
from gsvm_gpu.backends.protocol.sleuth import RULES
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.engine import by_rule, over_runs
from gsvm_gpu.growth.sleuth.evaluation import Evaluation, Evaluator, Journal
from gsvm_gpu.growth.sleuth.forecast import Forecast, leading_rule
from gsvm_gpu.growth.sleuth.scores import choose_score
from gsvm_gpu.growth.sleuth.search import SEARCHES, Leader, Search, check_search
from gsvm_gpu.growth.sleuth.settings import (
    COARSE,
    Coefficients,
    Ranges,
    Rules,
    check_job,
    starting_sets,
)
from gsvm_gpu.growth.sleuth.spread import SpreadEngine
from gsvm_gpu.growth.sleuth.world import Layers
from gsvm_gpu.progress import note, stage

_MAX_FRAME_CELLS = 2**27


@dataclass(frozen=True)
class Calibration:
    search: str
    score: str
    runs: int
    simulations: int
    leaders: list[Leader]
    carried: Coefficients
    """The best set as self-modification leaves it, averaged over the runs. Predict with these."""

    @property
    def best(self) -> Coefficients:
        return self.leaders[0].coefficients

    @property
    def best_score(self) -> float:
        return self.leaders[0].scores[self.score]

    def summary(self) -> dict[str, Any]:
        """For JSON, with None for an undefined score."""
        return {
            "search": self.search,
            "score": self.score,
            "runs": self.runs,
            "simulations": self.simulations,
            "best": self.best._asdict(),
            "carried": self.carried._asdict(),
            "leaders": [
                {
                    "coefficients": leader.coefficients._asdict(),
                    "scores": {k: None if math.isnan(v) else v for k, v in leader.scores.items()},
                }
                for leader in self.leaders
            ],
        }


class Sleuth:
    """The SLEUTH urban growth model (Clarke, Hoppen and Gaydos 1997) of one region.

    Parameters
    ----------
    urban
        Maps by year. Any value but 0 is urban.
    roads
        Weights by year, or one map for all years. Only the heaviest roads are walked along.
    slope
        In percent; rounded, and held to 255.
    excluded
        From 0 (open) to 100 (closed), or True where closed.
    suitability
        P from 0 to 1, from any model. It raises the exclusion to 100 (1 - P).
    exists
        False outside the region. Those cells are never urban.

    One seed gives the same results on every device, with any number of threads.

    Examples
    --------
    >>> model = Sleuth({1990: earlier, 2010: later}, roads=roads, slope=slope)
    >>> model.predict(model.calibrate().carried, stop=2030).probability
    """

    def __init__(
        self,
        urban: Mapping[int, ArrayLike],
        *,
        roads: Mapping[int, ArrayLike] | ArrayLike | None = None,
        slope: ArrayLike | None = None,
        excluded: ArrayLike | None = None,
        suitability: ArrayLike | None = None,
        exists: ArrayLike | None = None,
        rules: Rules | None = None,
        device: str | Backend = "auto",
    ) -> None:
        self.rules = rules or Rules()
        self.layers = Layers.checked(urban, roads, slope, excluded, suitability, exists)
        backend = get_backend(device) if isinstance(device, str) else device
        self._engine = SpreadEngine(self.layers, self.rules, backend)

    def evaluate(
        self,
        sets: ArrayLike,
        *,
        runs: int = 16,
        seed: int = 0,
        ft: bool = False,
        history: bool = False,
    ) -> Evaluation:
        """Grow the first map to the last one's year with each set, and score it."""
        evaluator = Evaluator(self._engine, seed=seed, ft=ft, history=history)
        return evaluator.evaluate(starting_sets(sets), runs)

    def calibrate(
        self,
        *,
        search: str = "race",
        score: str = "auto",
        ranges: Ranges = COARSE,
        runs: int = 16,
        seed: int = 0,
        history: bool = False,
        on_batch: Callable[[Evaluation], None] | None = None,
        journal: Journal | None = None,
    ) -> Calibration:
        """Find the coefficients that best grow the first map into the later ones.

        `search` is "grid" (every combination of `ranges`), "stages" or "race" (both between the
        ends of `ranges`). `score` is "osm", "product", "growth_fit", "lee_sallee",
        "figure_of_merit" or "ft"; "auto" is "osm" with four maps or more, and else "growth_fit".
        """
        check_search(search, ranges)
        evaluator = Evaluator(
            self._engine, seed=seed, ft=score == "ft", history=history, journal=journal
        )
        first, *control = self.layers.urban
        check_job(runs, control[-1] - first, seed)
        score = choose_score(score, len(control))
        searcher = Search(evaluator, score=score, runs=runs, seed=seed, on_batch=on_batch)
        SEARCHES[search](searcher, ranges)
        best = searcher.leaders[0]
        if best.scores[score] == 0:
            note(f"Every set has {score} 0, so the first is taken. Try another score.")
        carried = self.carry(best.coefficients, runs=runs, seed=seed)
        return Calibration(search, score, runs, searcher.simulations, searcher.leaders, carried)

    def carry(self, coefficients: Sequence[float], *, runs: int, seed: int = 0) -> Coefficients:
        """The mean coefficients after self-modification from the first map's year to the last's."""
        first, last = min(self.layers.urban), max(self.layers.urban)
        output = self._engine.simulate(
            _one_set(coefficients),
            seed_year=first,
            years=range(first + 1, last + 1),
            runs=runs,
            seed=seed,
            history=True,
        )
        return Coefficients(*output.history[:, -1, RULES:].mean(axis=0).tolist())

    def predict(
        self,
        coefficients: Sequence[float],
        *,
        stop: int,
        start: int | None = None,
        runs: int = 100,
        seed: int = 0,
        measure: bool = True,
        on_year: Callable[[int, NDArray[np.uint32]], None] | None = None,
    ) -> Forecast:
        """Simulate the years after `start` (the last map's year by default), through `stop`.

        Growth begins from the first map dated `start` or later. Without `measure`, `yearly` has
        only the cells won by each rule, which is much quicker. `on_year` is given each year, and
        the number of runs in which a cell has developed by then.
        """
        sets, (seed_year, years) = _one_set(coefficients), self._period(start, stop)
        check_job(runs, len(years), seed)
        shape = self.layers.shape
        # Runs repeat exactly, so years that do not fit in memory at once are simulated again.
        at_once = max(_MAX_FRAME_CELLS // self.layers.slope.size, 1) if on_year else len(years)
        for first in range(0, len(years), at_once):
            through = years[: first + at_once]
            with stage("Simulating"):
                output = self._engine.simulate(
                    sets,
                    seed_year=seed_year,
                    years=through,
                    runs=runs,
                    seed=seed,
                    measured=years if measure and through == years else (),
                    history=True,
                    frames=[max(at - first, 0) if on_year else 0 for at in range(len(through))],
                )
            frames = output.by_frame.reshape(-1, *shape)
            for year, times in zip(through[first:], accumulate(frames), strict=False):
                if on_year:
                    on_year(year, times)
        won = output.history[..., :RULES].T
        measures = self._engine.describe(output.measures, years) if measure else by_rule(won)
        mean, std = over_runs(measures, runs)
        return Forecast(
            start=self.layers.urban[seed_year],
            counts=times,
            step_sum=output.year_sum.reshape(shape),
            rule=leading_rule(output.by_rule).reshape(shape),
            yearly=Evaluation(sets, runs, tuple(years), mean, std, {}, output.history[None]),
        )

    def seed_year(self, start: int) -> int:
        """The date of the map from which growth after `start` begins."""
        return min(year for year in self.layers.urban if year >= start)

    def _period(self, start: int | None, stop: int) -> tuple[int, range]:
        dates = list(self.layers.urban)
        start = dates[-1] if start is None else start
        if start > dates[-1] or stop <= start:
            raise InputError(
                f"The period is {start} to {stop}; expected a start no later than the last urban "
                f"map ({dates[-1]}), and a stop after the start."
            )
        seed_year = self.seed_year(start)
        if seed_year != start:
            note(f"No urban map is dated {start}, so growth begins from the map of {seed_year}.")
        return seed_year, range(start + 1, stop + 1)


def _one_set(coefficients: Sequence[float]) -> NDArray[np.float64]:
    return starting_sets([coefficients])
