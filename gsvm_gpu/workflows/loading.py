"""When the file that `model.load` names can stand for the model that a study asks for."""

from dataclasses import replace

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study import Study
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.settings.model import ADJUSTABLE
from gsvm_gpu.workflows.landscape import Landscape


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
    model, own = loaded.transition, dict(study.model)
    changed = {name for name, value in base.model if own[name] != value} - {"kind", *ADJUSTABLE}
    other_kind = model and "kind" in study.model.model_fields_set and own["kind"] != model.kind
    refitted = not model or changed or other_kind or land.settings.estimator is not None
    if land.settings.needs_model and refitted:
        return None
    if dict(study.sleuth) == dict(base.sleuth):
        return loaded
    return replace(loaded, coefficients=None) if land.settings.needs_model else None
