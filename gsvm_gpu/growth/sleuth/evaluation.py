"""Running coefficient sets through the observed period, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.protocol.sleuth import COEFFICIENTS, RULES, Field
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.engine import Engine, Measures, over_runs
from gsvm_gpu.growth.sleuth.scores import score_sets
from gsvm_gpu.growth.sleuth.settings import check_job
from gsvm_gpu.validation.resolution import WINDOWS

_MAX_HISTORY_ROWS = 2**18


@dataclass(frozen=True)
class Evaluation:
    """`mean` and `std` are (sets, years), and `scores` have one value a set.

    `history`, if it was asked for, is (sets, runs, every simulated year, 9): the cells won by each
    rule, then the coefficients after that year's self-modification.
    """

    sets: NDArray[np.float64]
    runs: int
    years: tuple[int, ...]
    mean: Measures
    std: Measures
    scores: Measures
    history: NDArray[np.float64] | None


class Journal(Protocol):
    """Keeps each set's results in the order in which a search asks for them."""

    def replay(self, keys: NDArray[np.float64], width: int) -> NDArray[np.float64]:
        """The next stored rows of `width` values, for as long as they begin with `keys`."""

    def record(self, rows: NDArray[np.float64]) -> None: ...


class Evaluator:
    def __init__(
        self, engine: Engine, *, seed: int, ft: bool, history: bool, journal: Journal | None = None
    ) -> None:
        self._first, *control = engine.layers.urban
        if not control:
            raise InputError("There is one urban map; calibration needs two dates or more.")
        self._engine, self._seed, self._journal = engine, seed, journal
        self._ft, self._history = ft, history
        self._control = tuple(control)
        self._years = range(self._first + 1, control[-1] + 1)
        self._observed = engine.observe(self._first, control)
        self._flat = bool(np.ptp(engine.layers.slope) == 0)
        blank = np.zeros((Field.MISMATCH + ft * len(WINDOWS), len(control), 0))
        self._names = list(self._measures(blank))

    def sets_per_batch(self, runs: int) -> int:
        check_job(runs, len(self._years), self._seed)
        simulations = self._engine.batch_size
        if self._history:
            simulations = min(simulations, _MAX_HISTORY_ROWS // len(self._years))
        return max(simulations // runs, 1)

    def batches(self, sets: NDArray[np.float64], runs: int) -> Iterator[Evaluation]:
        size = self.sets_per_batch(runs)
        return (self.evaluate(sets[at : at + size], runs) for at in range(0, len(sets), size))

    def evaluate(self, sets: NDArray[np.float64], runs: int) -> Evaluation:
        size = self.sets_per_batch(runs)
        keys = np.column_stack([sets, np.full(len(sets), runs)])
        summary_end = keys.shape[1] + 2 * len(self._names) * len(self._control)
        width = summary_end + self._history * runs * len(self._years) * (RULES + COEFFICIENTS)
        rows = [self._journal.replay(keys, width) if self._journal else np.empty((0, width))]
        for first in range(len(rows[0]), len(sets), size):
            batch = slice(first, first + size)
            rows.append(np.hstack([keys[batch], *self._simulate(sets[batch], runs)]))
            if self._journal:
                self._journal.record(rows[-1])

        _, summary, history = np.split(np.vstack(rows), [keys.shape[1], summary_end], axis=1)
        tables = summary.reshape(len(sets), 2, len(self._names), -1).transpose(1, 2, 0, 3)
        mean, std = (dict(zip(self._names, table, strict=True)) for table in tables)
        return Evaluation(
            sets=sets,
            runs=runs,
            years=self._control,
            mean=mean,
            std=std,
            scores=score_sets(self._observed, mean, flat=self._flat),
            history=history.reshape(len(sets), runs, len(self._years), -1)
            if self._history
            else None,
        )

    def _simulate(self, sets: NDArray[np.float64], runs: int) -> list[NDArray[np.float64]]:
        output = self._engine.simulate(
            sets,
            seed_year=self._first,
            years=self._years,
            runs=runs,
            seed=self._seed,
            measured=self._control,
            compare=True,
            ft=self._ft,
            history=self._history,
        )
        mean, std = over_runs(self._measures(output.measures), runs)
        return [*mean.values(), *std.values(), output.history.reshape(len(sets), -1)]

    def _measures(self, fields: NDArray[np.float64]) -> Measures:
        agreement = self._engine.agreement(fields, self._first, self._control)
        return self._engine.describe(fields, self._control) | agreement
