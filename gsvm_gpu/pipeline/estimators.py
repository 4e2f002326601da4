"""Making, fitting and asking the classifiers: our own, and any of scikit-learn's."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import clone

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.pipeline.samples import Columns, Samples
from gsvm_gpu.pipeline.settings.model import ModelSettings
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.suitability.blend import LGSVM
from gsvm_gpu.suitability.estimator import GrowthClassifier
from gsvm_gpu.suitability.global_svm import GlobalSVM
from gsvm_gpu.suitability.kernel_logistic import KernelLogistic
from gsvm_gpu.suitability.local_logistic import LocalLogistic
from gsvm_gpu.suitability.local_search import LocalClassifier
from gsvm_gpu.suitability.local_svm import LocalSVM
from gsvm_gpu.suitability.scikit_learn import classifier_probability
from gsvm_gpu.suitability.simweight import SimWeight

LOCAL, GLOBAL, LOGISTIC, OTHER = "local", "global", "logistic", "other"
# Forests and local models can say 0 or 1, whose log-odds would outvote all else.
_LEAST_PROBABILITY = 1e-3


def make_estimator(settings: ModelSettings, device: str, seed: int) -> Any:
    """The unfitted estimator that `settings.kind` names."""
    searched: dict[str, Any] = {"cv": settings.folds, "random_state": seed, "device": device}
    around: dict[str, Any] = {"bandwidth": settings.bandwidth, "n_models": settings.n_models}
    match settings.kind:
        case "lgsvm":
            return LGSVM(
                settings.C,
                settings.gamma,
                local_C=settings.local_C,
                C_per_model=settings.C_per_model,
                weight=settings.weight,
                **around,
                **searched,
            )
        case "global_svm":
            return GlobalSVM(settings.C, settings.gamma, **searched)
        case "local_svm":
            return LocalSVM(
                C=settings.local_C, C_per_model=settings.C_per_model, device=device, **around
            )
        case "kernel_logistic":
            sizes = {"landmarks": settings.landmarks, "refits": settings.refits}
            return KernelLogistic(**sizes, random_state=seed, device=device)
        case "local_logistic":
            return LocalLogistic(C=settings.local_C, device=device, **around)
        case "simweight":
            return SimWeight(settings.n_neighbors, device=device)
        case "logistic":
            from sklearn.linear_model import LogisticRegression

            return LogisticRegression(max_iter=1000)
        case "forest":
            from sklearn.ensemble import RandomForestClassifier

            return RandomForestClassifier(min_samples_leaf=5, random_state=seed % 2**32)


def make_parts(settings: ModelSettings, device: str, seed: int) -> dict[str, Any]:
    """The unfitted parts of the model that `settings` describe, by role."""
    kinds = [settings.kind]
    if settings.kind == "lgsvm" and settings.logistic_weight:
        kinds.append("kernel_logistic")
    made = (make_estimator(settings.model_copy(update={"kind": k}), device, seed) for k in kinds)
    return {role: part for each in made for role, part in parts_of(each).items()}


def parts_of(estimator: Any) -> dict[str, Any]:
    """An unfitted estimator's parts by role. A blend has two, and any other is its own one part."""
    if type(estimator) is LGSVM:
        return dict(zip((LOCAL, GLOBAL), estimator.unfitted_parts(), strict=True))
    roles = {LocalClassifier: LOCAL, GlobalSVM: GLOBAL, KernelLogistic: LOGISTIC}
    return {next((roles[kind] for kind in roles if isinstance(estimator, kind)), OTHER): estimator}


def fit_parts(
    store: Store,
    backend: Backend,
    parts: dict[str, Any],
    columns: Columns,
    samples: Samples,
    *,
    by_patch: bool,
) -> dict[str, Any]:
    """A fitted copy of each part. With `by_patch`, a growth patch's samples stay in one fold."""

    def fit(part: Any) -> Any:
        offered = {"coords": samples.coords} | ({"groups": samples.patch} if by_patch else {})
        taken = inspect.signature(part.fit).parameters
        extras = {name: value for name, value in offered.items() if name in taken}
        return store.get_or_compute(
            (type(part), part.get_params(deep=False), columns, samples, list(extras)),
            lambda: clone(part).fit(columns.scale(samples.values), samples.grew, **extras),
        )

    return dict(zip(parts, backend.overlapped(fit, parts.values(), 0), strict=True))


def chosen_settings(fitted: Any) -> dict[str, float]:
    """What the searches of one of our estimators chose: `C_` for `C`, and so on."""
    names = fitted.get_params(deep=False) if isinstance(fitted, GrowthClassifier) else ()
    chosen = {name: getattr(fitted, f"{name}_", None) for name in names}
    return {name: value for name, value in chosen.items() if isinstance(value, int | float)}


def growth_probability(fitted: Any, backend: Backend, X: Array, coords: Array) -> Array:
    """P of growth for each row of `X`. All three arrays are on the device."""
    if isinstance(fitted, GrowthClassifier):
        return fitted.growth_probability(backend, X, coords)
    return classifier_probability(fitted, backend, X)


def log_odds(fitted: Any, backend: Backend, X: Array, coords: Array, cells: int = 0) -> Array:
    """The log-odds of `growth_probability`, in float32. `cells` is the whole region's size."""
    if isinstance(fitted, KernelLogistic):
        return fitted.log_odds(backend, X)
    if isinstance(fitted, GlobalSVM):
        grows = fitted.quick_probability(backend, X, cells)
    else:
        grows = growth_probability(fitted, backend, X, coords)
    grows = grows.astype(np.float32, copy=False)
    return backend.xp.log((grows + _LEAST_PROBABILITY) / (1 + _LEAST_PROBABILITY - grows))
