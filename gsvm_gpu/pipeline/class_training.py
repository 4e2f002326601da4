"""From two land maps to a suitability model for each transition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.patches import Patches
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.transitions import NO_CLASS, ClassMap, without
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.pipeline.class_model import MIN_OWN_CELLS, ClassModels, Transition
from gsvm_gpu.pipeline.class_scene import ClassScene
from gsvm_gpu.pipeline.estimators import LOGISTIC
from gsvm_gpu.pipeline.model import TransitionModel
from gsvm_gpu.pipeline.samples import Columns, Samples
from gsvm_gpu.pipeline.scene import driver_of_each_column
from gsvm_gpu.pipeline.settings.model import ModelSettings
from gsvm_gpu.pipeline.training import TrainingSet, first_rule, fit_model
from gsvm_gpu.progress import note, stage
from gsvm_gpu.suitability.kernel_logistic import KernelLogistic, fit_together
from gsvm_gpu.suitability.sampling import draw_spaced_cells
from gsvm_gpu.validation.change import transition_matrix

_MIN_POOLED_CELLS = 20
_STAYED_FOR_EACH_CHANGED, _STAYED_AT_LEAST = 10, 1000
_BATCHED_KIND = "kernel_logistic"
_DEFAULTS: dict[str, Any] = {"kind": _BATCHED_KIND, "landmarks": 32}
_BATCHED_SAMPLES, _KEPT_SAMPLES = 4000, 1000
_NO_RULE = MooreRule(odds=True)  # For a single model, since the rule belongs to the whole set.


@dataclass(frozen=True, eq=False)
class _Drawn:
    """The cells that one model learns from, on the host, and the odds of change among all."""

    changed: np.ndarray
    stayed: np.ndarray
    odds: float


@dataclass(frozen=True, eq=False)
class ClassSamples:
    """What each model learns from. Models of one target class share their scaling."""

    sets: dict[Transition, TrainingSet]
    offsets: dict[Transition, float]
    patch_area: float
    """The mean cells in a patch of change."""


def _with_class_defaults(settings: ModelSettings) -> ModelSettings:
    """The settings that suit many transitions, for the keys that the study leaves out."""
    unset = _DEFAULTS.keys() - settings.model_fields_set if settings.preset == "default" else ()
    return settings.model_copy(update={name: _DEFAULTS[name] for name in unset} | {"refits": 0})


def train_classes(
    scene: ClassScene,
    end: ClassMap,
    allowed: np.ndarray,
    settings: ModelSettings,
    seed: int,
    estimator: Any = None,
) -> ClassModels:
    """Fit a model to each `allowed` transition that is common enough, and to each class's gains."""
    data = class_samples(scene, end, allowed, settings, seed, estimator)
    store, backend, settings = scene.store, scene.backend, _with_class_defaults(settings)
    kind = settings.kind if estimator is None else type(estimator).__name__
    with stage("Fitting the models"):
        if kind == _BATCHED_KIND and not settings.select_drivers:
            models = store.call(_fit_batch, data, settings.landmarks, seed, backend)
        else:

            def fit(each: TrainingSet) -> TransitionModel:
                model = fit_model(store, backend, each, settings, seed, estimator)
                return replace(model, past_growth=0.0, rule=_NO_RULE)

            models = dict(
                zip(data.sets, backend.overlapped(fit, data.sets.values(), 0), strict=True)
            )
    rule, period = first_rule(settings, data.patch_area), (scene.land.year, end.year)
    for name in sorted(settings.model_fields_set & {"alpha", "strength"}):
        if len(getattr(settings, name)) > 1:
            note(
                f"With [transitions], model.{name} is not searched. The middle of its list, "
                f"{getattr(rule, name):g}, is used. To choose, give one value."
            )
    traits = data.offsets, scene.densities, settings.past_growth, rule
    return ClassModels(period, kind, models, *traits)


def _fit_batch(
    data: ClassSamples, landmarks: int, seed: int, backend: Backend
) -> dict[Transition, TransitionModel]:
    """Each model keeps only enough of its samples to explain itself, so that its file is small."""
    sets = data.sets.values()
    parts = [
        KernelLogistic(landmarks=landmarks, random_state=seed, device=backend.name) for _ in sets
    ]
    tables = [each.columns.scale(each.samples.values) for each in sets]
    fit_together(parts, tables, [each.samples.grew for each in sets])
    models = {}
    for (key, each), part in zip(data.sets.items(), parts, strict=True):
        count = len(each.samples.grew)
        few = each.samples[np.arange(0, count, math.ceil(count / _KEPT_SAMPLES))]
        traits = each.columns, few, False, 0.0, _NO_RULE, seed
        models[key] = TransitionModel(_BATCHED_KIND, {LOGISTIC: part}, None, *traits)
    return models


def class_samples(
    scene: ClassScene,
    end: ClassMap,
    allowed: np.ndarray,
    settings: ModelSettings,
    seed: int,
    estimator: Any = None,
) -> ClassSamples:
    """The first half of `train_classes`, which refuses all that it would. The store keeps it."""
    wanted = (settings.samples,) * 2
    if estimator is None and _with_class_defaults(settings).kind == _BATCHED_KIND:
        changed = settings.samples if "samples" in settings.model_fields_set else _BATCHED_SAMPLES
        wanted = changed, 3 * changed
    inputs = scene, end, allowed, wanted, settings.spacing, seed
    return scene.store.call(_draw_samples, *inputs, slot="class samples")


def _draw_samples(
    scene: ClassScene,
    end: ClassMap,
    allowed: np.ndarray,
    wanted: tuple[int, int],
    spacing: float,
    seed: int,
) -> ClassSamples:
    grid, codes, before = (
        scene.grid,
        scene.land.codes,
        without(scene.land.index, end.index == NO_CLASS),
    )
    patches = Patches((before != NO_CLASS) & (before != end.index))
    if not patches.count:
        raise InputError(
            f"No cell changes its class from {scene.land.year} to {end.year}, and a model needs "
            "change to learn from. Check each map's file and year, and calibrate.period."
        )
    before = kept(without(before, scene.drivers.gap_mask))
    found = ClassSamples({}, {}, patches.cells / patches.count)

    def add_sets(target: int, drawn: dict[int | None, _Drawn]) -> None:
        drivers = scene.drivers_toward(target)
        both = [part for each in drawn.values() for part in (each.changed, each.stayed)]
        distinct = np.unique(np.concatenate(both))
        values = to_host(drivers.at(distinct))
        scaling = values.min(axis=0), np.ptp(values, axis=0)
        columns = Columns(drivers.names, driver_of_each_column(drivers), *scaling)
        for source, each in drawn.items():
            key = Transition(None if source is None else codes[source], codes[target])
            own = patch_numbers[np.searchsorted(changed, each.changed)]
            cells = np.concatenate([each.changed, each.stayed])
            patch = np.r_[1 + own, -1 - np.arange(len(each.stayed))]
            table = values[np.searchsorted(distinct, cells)]
            samples = Samples(cells, table, patch > 0, grid.coordinates(cells), patch)
            found.sets[key] = TrainingSet(columns, samples, found.patch_area)
            found.offsets[key] = math.log(each.odds * len(each.stayed) / len(each.changed))

    with stage("Drawing samples", len(allowed)) as advance:
        sampler = _Sampler(scene, before, end.index, wanted, spacing, seed)
        toward = [dict(sampler.draw_toward(*each)) for each in enumerate(allowed.T)]
        parts = [each.changed for drawn in toward for each in drawn.values()]
        changed = np.unique(np.concatenate([np.empty(0, np.int64), *parts]))
        patch_numbers = patches.at(changed)
        for target, drawn in enumerate(toward):
            if drawn:
                add_sets(target, drawn)
            advance(1)
    return found


class _Sampler:
    """Draws cells that changed, and cells of the same classes that stayed as they were."""

    def __init__(
        self,
        scene: ClassScene,
        before: Array,
        after: Array,
        wanted: tuple[int, int],
        spacing: float,
        seed: int,
    ) -> None:
        self._before, self._after, self._scene = before, after, scene
        self._wanted, self._spacing, self._seed = wanted, spacing, seed
        table = transition_matrix(before=before, after=after, where=before != NO_CLASS)
        self._counts = np.zeros((len(scene.land.codes),) * 2, np.int64)
        self._counts[np.ix_(table.codes, table.codes)] = table.counts
        self._stayed = {
            number: self._draw((before == number) & (after == number), number, number)
            for number in np.flatnonzero(self._counts.diagonal()).tolist()
        }

    def draw_toward(self, target: int, sources: np.ndarray) -> Iterator[tuple[int | None, _Drawn]]:
        """The samples of each common transition from `sources`, and then of all gains together."""
        gains, stayed = self._counts[:, target].copy(), self._counts.diagonal()
        gains[target] = 0
        is_common = sources & (np.minimum(gains, stayed) >= MIN_OWN_CELLS)
        gained = (self._after == target) & (self._before != target) & (self._before != NO_CLASS)
        for source in np.flatnonzero(is_common).tolist():
            changed = self._draw(gained & (self._before == source), source, target)
            others = self._stayed[source][: self._stayed_for(changed)]
            yield source, _Drawn(changed, others, gains[source] / stayed[source])
        if not sources.any() or gains.sum() < _MIN_POOLED_CELLS:
            return
        changed = self._draw(gained, NO_CLASS, target)
        # In the mix of the gains, so that the model learns where they lie and not from what.
        shares = np.ceil(self._stayed_for(changed) * gains / gains.sum()).astype(int)
        others = np.concatenate([changed[:0], *(c[: shares[n]] for n, c in self._stayed.items())])
        if len(others) >= _MIN_POOLED_CELLS:
            yield None, _Drawn(changed, others, gains.sum() / stayed[gains > 0].sum())

    def _stayed_for(self, changed: np.ndarray) -> int:
        return min(self._wanted[1], max(_STAYED_FOR_EACH_CHANGED * len(changed), _STAYED_AT_LEAST))

    def _draw(self, cells: Array, source: int, target: int) -> np.ndarray:
        """Each transition has its own random numbers, so that no other affects its samples."""
        count = self._wanted[source == target]
        random, size = (
            np.random.default_rng([self._seed, source, target]),
            self._scene.grid.cell_size,
        )
        return draw_spaced_cells(cells, count, random, spacing=self._spacing, cell_size=size)
