"""When the file that `model.load` names can stand for the model that a study asks for."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study import Study
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.settings.model import ADJUSTABLE
from gsvm_gpu.workflows.landscape import Landscape

_SLEUTH_SEARCH = ("search", "score", "ranges", "calibration_runs", "carry")


def models_to_use(land: Landscape) -> FittedModels | None:
    """The models that a study loads. A file that is not of the kind that it needs is refused."""
    loaded, settings = land.loaded_models(), land.study.model
    if not loaded or not land.settings.needs_model:
        return loaded
    if not loaded.transition:
        raise InputError(
            f"{settings.load} holds only SLEUTH's coefficients; this study's automaton needs a "
            "suitability model. Remove model.load, or load another run's model."
        )
    if "kind" in settings.model_fields_set and settings.kind != loaded.transition.kind:
        raise InputError(
            f'{settings.load} holds a model of the kind "{loaded.transition.kind}", but model.kind '
            f'is "{settings.kind}". Remove model.kind to use the file, or model.load to fit anew.'
        )
    return loaded


def models_of_variant(land: Landscape, base: Study) -> FittedModels | None:
    """As much of the file that `base` loads as still holds for a variant of that study."""
    study, loaded = land.study, land.loaded_models()
    if not loaded or study.model.load != base.model.load:
        return models_to_use(land)
    model, own, changed = loaded.transition, study.model, _changes_to_the_fit(study, base)
    other_kind = model and "kind" in own.model_fields_set and own.kind != model.kind
    refitted = not model or changed or other_kind or land.settings.estimator is not None
    if land.settings.needs_model and refitted:
        return None
    if dict(study.sleuth) == dict(base.sleuth):
        return loaded
    return replace(loaded, coefficients=None) if land.settings.needs_model else None


def check_variation(lands: Iterable[Landscape]) -> None:
    """Refuse a sweep whose settings differ in how to fit what they load from one file."""
    first_with: dict[Path | None, Study] = {}
    for land in lands:
        study, loaded = land.study, land.loaded_models()
        first = first_with.setdefault(study.model.load, study)
        keys = _changes_to_the_fit(study, first) if loaded and loaded.transition else []
        if loaded and loaded.coefficients:
            own, others = dict(study.sleuth), dict(first.sleuth)
            keys += [f"sleuth.{name}" for name in _SLEUTH_SEARCH if own[name] != others[name]]
        if keys:
            raise InputError(
                f"{study.path}: [sweep] varies {keys[0]}, which has no effect on the fitted model "
                f"in {study.model.load}. Stop varying it, or remove model.load."
            )


def _changes_to_the_fit(study: Study, other: Study) -> list[str]:
    """The keys of [model] that differ and that only fitting reads, but for the kind."""
    own, later = dict(study.model), {"kind", *ADJUSTABLE}
    return [f"model.{name}" for name, v in other.model if name not in later and own[name] != v]
