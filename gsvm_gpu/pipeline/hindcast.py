"""The few scores that a hindcast keeps of each forecast. They equal those of `gsvm run`.

A hindcast makes hundreds of forecasts, so it leaves out the bootstrap, the moving windows and the
densities, and scores the simple rules once for all the models.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.pipeline.class_forecast import ClassForecast, coded_pairs
from gsvm_gpu.pipeline.class_rules import class_rules
from gsvm_gpu.pipeline.evaluate import Candidate, without_gaps
from gsvm_gpu.pipeline.evaluate_classes import observe_classes
from gsvm_gpu.pipeline.forecast import observe
from gsvm_gpu.pipeline.moore import RUNS_FOR_SHAPES
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.rules import best_cells, simple_rules
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.validation.agreement import change_agreement
from gsvm_gpu.validation.calibration import Calibration, calibration
from gsvm_gpu.validation.roc import auc
from gsvm_gpu.validation.shapes import growth_shapes

UNSCORED, UNCHANGED, URBAN, FALSE_ALARM, MISS, HIT, WRONG_HIT = range(7)
"""The codes of a thumbnail."""
_THUMBNAIL_SIDE = 480


@dataclass(frozen=True)
class Hindcast:
    """One model's forecast of one past period: a row of hindcast.csv.

    The fields that are named after rules hold their figures of merit: two for urban growth, and
    two for all classes. Patch sizes are in cells, and `run_` is a mean over single runs.
    """

    study: str
    model: str
    learnt_from: int
    start: int
    end: int
    seed: int
    observed_cells: int
    placed: int
    hits: int
    wrong_hits: int
    figure_of_merit: float
    ratio: float | None
    nearest_urban: float | None = None
    past_growth: float | None = None
    nearest_class: float | None = None
    past_change: float | None = None
    auc: float | None = None
    brier_skill: float | None = None
    calibration_error: float | None = None
    observed_patches: int | None = None
    run_patches: float | None = None
    observed_patch_size: float | None = None
    run_patch_size: float | None = None

    @property
    def nearest_rule(self) -> float:
        return self.nearest_urban or self.nearest_class or 0.0

    @property
    def past_rule(self) -> float:
        return self.past_growth or self.past_change or 0.0


class Judge:
    """Scores forecasts of one period. `rules` has the rules' figures of merit, by seed and name."""

    rules: dict[int, dict[str, float]]

    def __init__(self, start: Array, end: Array, scored: Array) -> None:
        self._start, self._end, self._scored = start, end, kept(scored)
        self.step = -(-max(scored.shape) // _THUMBNAIL_SIDE)

    def scores(self, land: Array) -> dict[str, Any]:
        """The fields of a `Hindcast` that tell how a map of the end year did."""
        maps = {"start": self._start, "observed": self._end, "simulated": land}
        found = change_agreement(**maps, where=self._scored)
        both = found.hits + found.wrong_hits
        return {
            "observed_cells": both + found.misses,
            "placed": both + found.false_alarms,
            "hits": found.hits,
            "wrong_hits": found.wrong_hits,
            "figure_of_merit": found.figure_of_merit or 0.0,
        }

    def thumbnail(self, land: Array) -> np.ndarray:
        """What became of every `step`-th cell, on the host."""
        grids = self._start, self._end, self._scored, land
        start, end, scored, land = (grid[:: self.step, :: self.step] for grid in grids)
        xp = backend_of(scored).xp
        if_changed = xp.where(land == start, MISS, xp.where(land == end, HIT, WRONG_HIT))
        codes = xp.where(end != start, if_changed, xp.where(land == start, UNCHANGED, FALSE_ALARM))
        return to_host(xp.where(scored, codes, UNSCORED).astype(np.uint8))


class ClassJudge(Judge):
    """Takes grids of class codes. The rules place the region's demand for each transition."""

    def __init__(self, region: Region, seeds: range) -> None:
        seen, demand = observe_classes(region), region.demand()
        super().__init__(seen.start.codes, seen.end.codes, seen.start.valid & seen.end.valid)
        assert demand
        pairs = coded_pairs(demand, region.class_codes)
        wanted = dict(zip(pairs, demand.by_transition.tolist(), strict=True))
        self.rules = {}
        for seed in seeds:
            maps = class_rules(seen.start, self._scored, wanted, seen.earlier, seen.cell_size, seed)
            self.rules[seed] = {n: self.scores(maps[n])["figure_of_merit"] for n in maps}


class UrbanJudge(Judge):
    """Takes bool grids of urban land, and scores only the land that was open at the start."""

    def __init__(self, region: Region, seeds: range) -> None:
        self._seen = seen = observe(region)
        super().__init__(seen.start_urban, seen.end_urban, seen.open_cells)
        self._shapes = growth_shapes(start=seen.start_urban, end=seen.end_urban, where=seen.scored)
        count, self.rules = self._shapes.cells, {seed: {} for seed in seeds}
        for name, rule in simple_rules(
            start_urban=seen.start_urban,
            scored=seen.scored,
            count=count,
            earlier=seen.earlier,
            cell_size=seen.cell_size,
        ).items():
            for seed in seeds:
                best = best_cells(rule.ranking, self._scored, count, seed=seed)
                self.rules[seed][name] = self.scores(best)["figure_of_merit"]

    def further_scores(self, candidate: Candidate) -> dict[str, Any]:
        """The fields of a `Hindcast` that tell of its ranking, its probabilities and its runs."""
        found: dict[str, Any] = {"observed_patches": self._shapes.patches}
        found["observed_patch_size"] = self._shapes.mean_patch_size
        outcome = {"truth": self._end, "where": self._scored}
        if candidate.suitability is not None:
            ranking = without_gaps(candidate.suitability, self._scored)
            found["auc"] = auc(scores=ranking, **outcome, exact=False)
        if (chances := candidate.probability) is not None:
            curve = calibration(probability=chances() if callable(chances) else chances, **outcome)
            found |= {"brier_skill": curve.brier_skill, "calibration_error": _error_of(curve)}
        runs = [
            growth_shapes(start=self._start, end=run, where=self._seen.scored)
            for run in candidate.runs
        ]
        if patches := sum(run.patches for run in runs):
            found["run_patches"] = patches / len(runs)
            found["run_patch_size"] = fmean(run.mean_patch_size or 0 for run in runs)
        return found

    def thumbnail(self, land: Array) -> np.ndarray:
        codes = super().thumbnail(land)
        codes[to_host(self._start[:: self.step, :: self.step].copy())] = URBAN
        return codes


def as_judged(forecast: Forecast | ClassForecast) -> Candidate | Array:
    """What a judge needs of a forecast. With all classes, that is just its grid of codes."""
    if isinstance(forecast, ClassForecast):
        return forecast.land()
    runs = map(forecast.urban, forecast.ensemble.saved_runs[:RUNS_FOR_SHAPES])
    return Candidate(forecast.urban(), forecast.suitability, forecast.probability, runs)


def _error_of(curve: Calibration) -> float | None:
    """The gap between probability and frequency, with each bin weighted by its sum of chances."""
    bins = zip(curve.cells, curve.mean_probability, curve.observed_share, strict=True)
    gaps = [(cells * mean, abs(mean - (share or 0))) for cells, mean, share in bins if mean]
    return fmean([gap for _, gap in gaps], [weight for weight, _ in gaps]) if gaps else None
