"""Choosing the settings that only a trial can judge: W, the Moore strength and alpha.

The paper simulates the period that it fitted. By default a trial is held out: a model of the
period before forecasts the calibration period, or, with no earlier map, a model of half the growth
patches forecasts the other half.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.protocol.moore import FAMILY
from gsvm_gpu.grids.demand import spread
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule, window_counts
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.content import SearchCurve
from gsvm_gpu.suitability.blend import LGSVM, blend
from gsvm_gpu.validation.agreement import agreement_from_counts
from gsvm_gpu.validation.roc import auc
from gsvm_gpu.workflows.features import Change, Momentum, change_between, momentum_at
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel
from gsvm_gpu.workflows.training import draw_samples, earlier_period, train

Judge = Callable[..., dict[str, Any]]

_TRIAL_CELLS, _TRIAL_BLOCK = 1_000_000, 64
_ON_THE_FIT = "a fit to the calibration period"


@dataclass(frozen=True, eq=False)
class Trial:
    """A past period, or a part of its growth, as something to simulate."""

    land: Landscape
    period: tuple[int, int]
    target: Change
    backend: Backend
    consensus: bool = False
    """Judge the map that a family of runs agrees on, and not the runs themselves."""

    @cached_property
    def _automaton(self) -> MooreAutomaton:
        urban = self.land.urban(self.period[0])
        allowed = self.target.could_gain > self.land.excluded
        return MooreAutomaton(urban, allowed, device=self.backend.name)

    @cached_property
    def _gained(self) -> int:
        return int(np.count_nonzero(self.target.gained))

    def _totals(self, surface: np.ndarray, rule: MooreRule) -> tuple[np.ndarray, np.ndarray]:
        """For the cells that some run develops: in what share of runs, and whether they grew."""
        study = self.land.study
        demand = spread(self._gained, self.period)
        runs = FAMILY if self.consensus and rule.parcel else study.model.search_runs
        result = self._automaton.simulate(
            surface, demand, rule, runs=runs, seed=study.simulate.seed
        )
        cells = result.forecast(demand, surface).cells if self.consensus else result.cells
        share = np.ones(len(cells)) if self.consensus else result.counts / runs
        return share, self.target.gained.reshape(-1)[cells]

    def kappa(self, surface: np.ndarray, rule: MooreRule) -> float:
        """The runs' mean kappa on open land. At a fixed quantity it is linear in their hits."""
        share, grew = self._totals(surface, rule)
        runs = self.land.study.model.search_runs
        hits, placed = round(share[grew].sum() * runs), round(share.sum() * runs)
        misses, cells = self._gained * runs - hits, np.count_nonzero(self.target.could_gain) * runs
        counts = [[cells - placed - misses, placed - hits], [misses, hits]]
        return agreement_from_counts(counts).kappa or 0.0

    def kappa_and_auc(self, surface: np.ndarray, rule: MooreRule) -> dict[str, float | None]:
        ranking = auc(scores=surface, truth=self.target.gained, where=self.target.could_gain)
        return {"Kappa": self.kappa(surface, rule), "AUC": ranking}

    def brier_skill(self, surface: np.ndarray, rule: MooreRule) -> float:
        """1 - the Brier score of the runs' shares over that of the mean rate, on open land."""
        share, grew = self._totals(surface, rule)
        error = ((share - grew) ** 2).sum() + self._gained - grew.sum()
        return 1 - error / (self._gained * (1 - self._gained / self.target.could_gain.sum()))


def learn(
    land: Landscape, backend: Backend, estimator: Any = None
) -> tuple[GrowthModel, list[SearchCurve]]:
    """The study's model, or `estimator`, fitted and with every setting chosen."""
    model, curves = train(land, backend, estimator)
    model, more = tune(land, model, backend, own=estimator is None)
    return model, curves + more


def tune(
    land: Landscape, model: GrowthModel, backend: Backend, *, own: bool = True
) -> tuple[GrowthModel, list[SearchCurve]]:
    """A trained model with its rule chosen and, if it is the study's `own` blend, its W."""
    own_blend = own and isinstance(model.estimator, LGSVM)
    weights = land.study.model.weight if own_blend and len(land.study.model.weight) > 1 else ()
    by_trial = _tune_held_out if land.study.model.held_out else _tune_on_the_fit
    return by_trial(land, model, weights, backend)


def _searches_rule(land: Landscape) -> bool:
    settings = land.study.model
    return land.study.simulate.automaton == "moore" and len(settings.alpha + settings.strength) > 2


def _tune_on_the_fit(
    land: Landscape, model: GrowthModel, weights: Sequence[float], backend: Backend
) -> tuple[GrowthModel, list[SearchCurve]]:
    if not weights and not _searches_rule(land):
        return model, []
    trial = Trial(land, model.period, change_between(land, *model.period), backend)
    start, fitted, curves = model.period[0], model.estimator, []
    parts = model.maps(
        land,
        model.drivers(land, start),
        trial.target.could_gain,
        backend,
        momentum_at(land, start, model.past_growth),
        [fitted.local_, fitted.global_] if weights else [],
    )
    if weights:
        fitted.weight_, curve = _search(
            trial,
            "W",
            weights,
            lambda w: trial.kappa_and_auc(blend(w, *parts), model.rule),
            _ON_THE_FIT,
        )
        curves.append(curve)
        parts = [blend(fitted.weight_, *parts)]
    rule, more = _search_rule(
        trial,
        model.rule,
        lambda rule: {"Kappa": trial.kappa(parts[0], rule)},
        _ON_THE_FIT,
    )
    return replace(model, rule=rule), curves + more


def _tune_held_out(
    land: Landscape, model: GrowthModel, weights: Sequence[float], backend: Backend
) -> tuple[GrowthModel, list[SearchCurve]]:
    earlier, start = earlier_period(land), model.period[0]
    if not _searches_rule(land) and not (earlier and weights):
        return model, []
    with stage("Preparing a held-out trial"):
        target = change_between(land, *model.period)
        if earlier:
            known, judged_on = (
                change_between(land, *earlier),
                "forecast from {}-{}".format(*earlier),
            )
            samples = draw_samples(land, known, model.drivers(land, earlier[0]), model.seed)[0]
        else:
            known, target, held = _hold_out_patches(target, model)
            samples, judged_on = model.samples[~held], "held-out growth patches"
        target = _thinned(target, model.seed)
        if len(set(samples.grew)) < 2 or not 0 < target.gained.sum() < target.could_gain.sum():
            note("There is too little growth to hold some out, so no trial tunes the automaton.")
            return model, []
        blind = model.refit(samples)
    if earlier and weights:
        parts = blind.estimator.local_, blind.estimator.global_
        own = model.samples
        local, global_ = (blind.at(own.values, own.coords, backend, part) for part in parts)
        model.estimator.choose_weight(weights, local, global_, own.grew, own.patch)
        blind.estimator.weight_ = model.estimator.weight_
    if not _searches_rule(land):
        return model, []
    momentum = Momentum(land, known, model.past_growth) if model.past_growth else None
    (surface,) = blind.maps(land, model.drivers(land, start), target.could_gain, backend, momentum)
    del momentum, known
    trial = Trial(land, model.period, target, backend)
    rule, curves = _search_rule(
        trial, model.rule, lambda rule: {"Brier skill": trial.brier_skill(surface, rule)}, judged_on
    )
    return replace(model, rule=rule), curves


def _thinned(target: Change, seed: int) -> Change:
    """Random blocks of a large region. A million open cells tell settings apart well enough."""
    share = _TRIAL_CELLS / (np.count_nonzero(target.could_gain) or 1)
    if share >= 1:
        return target
    rows, columns = (np.arange(length) // _TRIAL_BLOCK for length in target.gained.shape)
    kept = np.random.default_rng(seed).random((rows[-1] + 1, columns[-1] + 1)) < share
    kept = kept[:, columns][rows]
    return Change(target.could_gain & kept, target.gained & kept)


def _hold_out_patches(change: Change, model: GrowthModel) -> tuple[Change, Change, np.ndarray]:
    """The growth that stays known, the growth to forecast, and the samples that must be dropped."""
    cells, patches, count = change.patches()
    is_held = np.append(False, np.random.default_rng(model.seed).permutation(count) % 2 == 1)
    held = np.zeros_like(change.gained)
    held.reshape(-1)[cells] = is_held[1 + patches]
    known = change.gained > held
    # Beside a known patch nothing else grew, or it would be part of it. That would mislead.
    in_play = change.could_gain > (window_counts(known, 1) > 0)
    patch = model.samples.patch
    dropped = np.where(patch > 0, is_held[patch.clip(0)], patch % 2 == 0)
    return Change(change.could_gain, known), Change(in_play, held), dropped


def _search_rule(
    trial: Trial, rule: MooreRule, judge: Judge, judged_on: str
) -> tuple[MooreRule, list[SearchCurve]]:
    land, curves = trial.land, []
    for name in ("strength", "alpha") if _searches_rule(land) else ():
        values = getattr(land.study.model, name)
        if len(values) > 1:
            rules = {value: replace(rule, **{name: value}) for value in values}
            best, curve = _search(
                trial, name, values, lambda value, of=rules: judge(of[value]), judged_on
            )
            rule = rules[best]
            curves.append(curve)
    return rule, curves


def _search(
    trial: Trial, name: str, values: Sequence[float], judge: Judge, judged_on: str
) -> tuple[float, SearchCurve]:
    """The value whose first score is highest; the lowest such value on a tie."""

    def score(value: float) -> dict[str, Any]:
        found = judge(value)
        advance(1)
        return found

    with stage(f"Searching {name}", len(values)) as advance:
        scores = trial.backend.overlapped(score, values, trial.land.grid.size)
    series = {label: [each[label] for each in scores] for label in scores[0]}
    best = values[int(np.argmax(next(iter(series.values()))))]
    title, y_label = f"{name}: {judged_on}", " and ".join(series)
    return best, SearchCurve(
        title=title, x_label=name, y_label=y_label, x=values, series=series, chosen=best
    )
