"""Simulating a past period with the Moore automaton, to judge a surface or a rule."""

from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.grids.demand import spread
from gsvm_gpu.grids.land import Change, LandState, count_cells
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.growth.ensemble import GREW, STAYED, Reference
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.growth.tiled_moore import automaton_for
from gsvm_gpu.pipeline.accounts import Grouping, running_totals
from gsvm_gpu.validation.agreement import count_scores
from gsvm_gpu.validation.roc import auc

_RUNS_WITH_PARCELS = 34  # Their noise is heavy, so fewer runs would not agree.


def truth_of(change: Change) -> Array:
    """The `truth` of a `Reference`: what happened to each cell that could develop."""
    return change.developable.view(np.uint8) + change.gained.view(np.uint8)


class Trial:
    """Places as many cells as `target` gained by `end_year`, on the land where it could gain."""

    def __init__(
        self,
        start: LandState,
        end_year: int,
        target: Change,
        excluded: Array | None,
        runs: int,
        seed: int,
    ) -> None:
        self.backend, self._target = backend_of(start.urban), target
        allowed = target.developable if excluded is None else target.developable & ~excluded
        self._automaton = automaton_for(start.urban, allowed, None, self.backend)
        self._reference = Reference(truth_of(target))
        self._grew, self._runs, self._seed = count_cells(target.gained), runs, seed
        self._stayed = count_cells(target.developable) - self._grew
        self._demand = spread(self._grew, (start.year, end_year))

    def auc(self, surface: Array) -> float | None:
        return auc(
            scores=surface, truth=self._target.gained, where=self._target.developable, exact=False
        )

    def kappa(self, surface: Array, rule: MooreRule) -> float:
        """The runs' mean kappa on open land. At a fixed quantity it is linear in their hits."""
        options: dict[str, Any] = {"runs": self._runs, "seed": self._seed}
        outcomes = self._automaton.outcomes(
            surface, self._demand, rule, **options, reference=self._reference
        ).sum(axis=0)
        return self._kappa(int(outcomes[GREW]), int(outcomes[STAYED]), self._runs)

    def consensus_kappa(self, surface: Array, rule: MooreRule) -> float:
        """Kappa on open land of the map that the runs agree on."""
        runs = _RUNS_WITH_PARCELS if rule.parcel else self._runs
        ensemble = self._automaton.simulate(surface, self._demand, rule, runs=runs, seed=self._seed)
        new = ensemble.forecast(self._demand, surface, by_step=not rule.odds)
        outcomes = Grouping("outcome", (None,) * 3, self._reference.truth)
        cells = running_totals(outcomes, new, len(self._demand))[:, -1].tolist()
        return self._kappa(cells[GREW], sum(cells) - cells[GREW], 1)

    def brier_skill(self, surface: Array, rule: MooreRule) -> float:
        """1 - the Brier score of the runs' shares over that of the mean rate, on open land."""
        ensemble = self._automaton.simulate(
            surface, self._demand, rule, runs=self._runs, seed=self._seed
        )
        truth = self._reference.truth

        def beyond_no_change(rows: slice) -> int:
            """In units of 1 / runs^2, so that the sum is exact."""
            own = ensemble.within(rows)
            counts, grew = own.counts.astype(np.int64), truth[rows].reshape(-1)[own.cells] == GREW
            return int((counts * (counts - 2 * own.runs * grew)).sum())

        error = self._grew + sum(over_tiles(beyond_no_change, truth)) / self._runs**2
        return 1 - error * (self._grew + self._stayed) / (self._grew * self._stayed)

    def _kappa(self, hits: int, false_alarms: int, runs: int) -> float:
        scores = count_scores(hits, false_alarms, self._grew * runs, self._stayed * runs)
        return scores["kappa"] or 0.0
