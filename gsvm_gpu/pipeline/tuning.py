"""Choosing the settings that only a trial can judge: W, the Moore strength and alpha.

The paper simulates the period that it fitted. By default a trial is held out: a model of the
period before forecasts the calibration period, or, with no earlier map, a model of half the growth
patches forecasts the other half.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.grids.land import Change, count_cells
from gsvm_gpu.grids.patches import Patches
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import by_rows
from gsvm_gpu.growth.moore import MooreRule, window_counts
from gsvm_gpu.pipeline.estimators import GLOBAL, LOCAL
from gsvm_gpu.pipeline.explanation import SearchCurve, search_curve
from gsvm_gpu.pipeline.mapping import select_columns
from gsvm_gpu.pipeline.model import TransitionModel
from gsvm_gpu.pipeline.samples import Columns, Samples, draw_samples
from gsvm_gpu.pipeline.settings.model import ModelSettings
from gsvm_gpu.pipeline.training import PastPeriod
from gsvm_gpu.pipeline.trials import Trial
from gsvm_gpu.progress import note, stage
from gsvm_gpu.suitability.blend import LGSVM

_TRIAL_CELLS, _TRIAL_BLOCK = 1_000_000, 64
_MAX_DRAWS = 1 << 20  # With more patches than this, their draws repeat.


@dataclass(frozen=True, eq=False)
class Search:
    """The values to try, and the trial's other inputs. An empty list is not searched."""

    weights: tuple[float, ...]
    rule: Mapping[str, tuple[float, ...]]
    """By field of `MooreRule`, in the order in which they are searched."""
    excluded: Array | None
    runs: int
    seed: int


def tune_on_the_fit(model: TransitionModel, period: PastPeriod, search: Search) -> TransitionModel:
    """Choose by kappa in the period that the model was fitted to, as the paper does."""
    scene, judged_on = period.scene, "a fit to the calibration period"
    trial = _trial(period, period.change, search)
    if search.weights:
        surface_at = model.suitability_by_weight(scene)

        def judge(weight: float) -> dict[str, Any]:
            surface = surface_at(weight)
            return {"Kappa": trial.kappa(surface, model.rule), "AUC": trial.auc(surface)}

        weight, curve = _best(period, "W", search.weights, judge, judged_on)
        model = replace(model, weight=weight, searches=(*model.searches, curve))
    if not search.rule:
        return model
    surface = model.suitability(scene)
    return _with_best_rule(
        model, period, search, lambda rule: {"Kappa": trial.kappa(surface, rule)}, judged_on
    )


def tune_held_out(
    model: TransitionModel,
    period: PastPeriod,
    search: Search,
    earlier: PastPeriod | None,
    settings: ModelSettings,
) -> TransitionModel:
    """Choose with a copy of the model that has not seen the growth that it is judged on."""
    scene, store = period.scene, period.scene.store
    with stage("Preparing a held-out trial"):
        if earlier:
            drawing = model.columns, settings.samples, settings.spacing, model.seed
            samples = store.call(_earlier_samples, earlier, *drawing)
            known, target = earlier.change, period.change
            judged_on = "forecast from {}-{}".format(*earlier.years)
        else:
            known, target, is_held = store.call(_hold_out_patches, period.change, model.seed)
            patch = model.samples.patch
            is_held = is_held[(patch.clip(1) - 1) % _MAX_DRAWS]
            samples = model.samples[~np.where(patch > 0, is_held, patch % 2 == 0)]
            judged_on = "held-out growth patches"
        target = store.call(random_blocks, target, _TRIAL_CELLS, model.seed)
        if len(set(samples.grew)) < 2 or not 0 < count_cells(target.gained) < count_cells(
            target.developable
        ):
            note(
                "There is too little growth to hold some out for testing, so the automaton's "
                "settings are not searched. Give each a single value, or use a longer "
                "calibrate.period."
            )
            return model
        blind = model.refit(scene, samples)
    if search.weights:
        model = _with_best_weight(model, blind, search.weights, scene.backend)
    if not search.rule:
        return model
    surface = replace(blind, weight=model.weight).suitability(scene, target, known)
    trial = _trial(period, target, search)

    def judge(rule: MooreRule) -> dict[str, Any]:
        return {"Brier skill": trial.brier_skill(surface, rule)}

    return _with_best_rule(model, period, search, judge, judged_on)


def random_blocks(target: Change, cells: int, seed: int) -> Change:
    """Random blocks of a large region, with about this many developable `cells` in all."""
    share, backend = cells / (count_cells(target.developable) or 1), backend_of(target.gained)
    if share >= 1:
        return target
    width = target.gained.shape[1]
    across = -(-width // _TRIAL_BLOCK)

    def is_drawn(rows: slice) -> Array:
        block = np.arange(rows.start, rows.stop) // _TRIAL_BLOCK
        random = np.random.Generator(np.random.PCG64(seed).advance(int(block[0]) * across))
        drawn = backend.asarray(random.random((block[-1] - block[0] + 1, across)) < share)
        return drawn.repeat(_TRIAL_BLOCK, axis=1)[:, :width][backend.asarray(block - block[0])]

    blocks = by_rows(is_drawn, target.gained, bool)
    return Change(*kept_together([target.developable & blocks, target.gained & blocks]))


def _trial(period: PastPeriod, target: Change, search: Search) -> Trial:
    inputs = period.scene.state, period.end.year, target, search.excluded, search.runs, search.seed
    return period.scene.store.call(Trial, *inputs)


def _earlier_samples(
    earlier: PastPeriod, columns: Columns, wanted: int, spacing: float, seed: int
) -> Samples:
    drivers = select_columns(earlier.scene.drivers, columns)
    return draw_samples(earlier.change, drivers, earlier.scene.grid, wanted, spacing, seed)[0]


def _hold_out_patches(change: Change, seed: int) -> tuple[Change, Change, np.ndarray]:
    """The growth that stays known, the growth to forecast, and which patches are that."""
    patches = Patches(change.gained)
    is_held = np.random.default_rng(seed).permutation(min(patches.count, _MAX_DRAWS)) % 2 == 1
    held = kept(patches.where(lambda numbers: is_held[numbers % _MAX_DRAWS]))
    known = change.gained & ~held
    # Beside a known patch nothing else grew, or it would be part of it. That would mislead.
    in_play = kept(change.developable & (window_counts(known, 1) == 0))
    return Change(change.developable, known), Change(in_play, held), is_held


def _with_best_weight(
    model: TransitionModel, blind: TransitionModel, weights: Sequence[float], backend: Backend
) -> TransitionModel:
    """W by the blind model's error on the samples of the calibration period."""
    own, blend = model.samples, LGSVM()
    local, global_ = (
        to_host(blind.at(backend, own.values, own.coords, role)) for role in (LOCAL, GLOBAL)
    )
    blend.choose_weight(weights, local, global_, own.grew, own.patch)
    return replace(model, weight=blend.weight_, searches=(*model.searches, *search_curve(blend)))


def _with_best_rule(
    model: TransitionModel,
    period: PastPeriod,
    search: Search,
    judge: Callable[[MooreRule], dict[str, Any]],
    judged_on: str,
) -> TransitionModel:
    for name, values in search.rule.items():
        rules = {value: replace(model.rule, **{name: value}) for value in values}  # type: ignore[arg-type]
        best, curve = _best(period, name, values, lambda v, of=rules: judge(of[v]), judged_on)
        model = replace(model, rule=rules[best], searches=(*model.searches, curve))
    return model


def _best(
    period: PastPeriod,
    name: str,
    values: Sequence[float],
    judge: Callable[..., dict[str, Any]],
    judged_on: str,
) -> tuple[float, SearchCurve]:
    """The value whose first score is highest; the lowest such value on a tie."""

    def score(value: float) -> dict[str, Any]:
        found = judge(value)
        advance(1)
        return found

    with stage(f"Searching {name}", len(values)) as advance:
        scores = period.scene.backend.overlapped(score, values, period.scene.grid.size)
    series = {label: [each[label] for each in scores] for label in scores[0]}
    best = values[int(np.argmax(next(iter(series.values()))))]
    title, y_label = f"{name}: {judged_on}", " and ".join(series)
    return best, SearchCurve(
        title=title, x_label=name, y_label=y_label, x=values, series=series, chosen=best
    )
