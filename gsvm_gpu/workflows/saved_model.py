"""What model.npz holds, and how a model comes back from it.

SVMs and local models are stored as they were fitted. The other kinds keep their samples and chosen
settings, and are fitted again on loading, which is quick and needs no pickle.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gsvm_gpu import __version__
from gsvm_gpu.backends import Backend
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.io.model_file import damaged, read_model_file, write_model_file
from gsvm_gpu.io.study.model import ModelSettings
from gsvm_gpu.suitability.blend import LGSVM
from gsvm_gpu.suitability.global_svm import GlobalSVM
from gsvm_gpu.suitability.local_search import LocalClassifier
from gsvm_gpu.suitability.local_svm import LocalSVM
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import Columns, GrowthModel, Samples, chosen_settings, fit_estimator
from gsvm_gpu.workflows.training import make_estimator, middle

# Each array's shape: d columns, n samples and s support vectors.
_SHAPES: dict[str, tuple[str | int, ...]] = {
    "columns.low": ("d",),
    "columns.span": ("d",),
    "samples.cells": ("n",),
    "samples.values": ("n", "d"),
    "samples.grew": ("n",),
    "samples.coords": ("n", 2),
    "samples.patch": ("n",),
    "global.support_vectors_": ("s", "d"),
    "global.dual_coef_": (1, "s"),
    "global.intercept_": (1,),
    "global.sigmoid_": (2,),
    "local.coef_": ("n", "d"),
    "local.intercept_": ("n",),
    "local.sigmoid_": ("n", 2),
    "local.coords_": ("n", 2),
    "local.centre_": ("d",),
}


class _Suitability(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    settings: ModelSettings
    rule: MooreRule
    columns: Annotated[tuple[str, ...], Field(min_length=1)]
    drivers: tuple[str, ...]
    seed: Annotated[int, Field(ge=0, lt=2**63)]


class _Header(BaseModel):
    written_by: str
    period: tuple[int, int]
    shape: tuple[int, int]
    transform: tuple[float, float, float, float, float, float]
    suitability: _Suitability | None
    sleuth: dict[str, float] | None


def _parts(estimator: Any) -> dict[str, Any]:
    """The global SVM and the local models within an estimator, as far as it has them."""
    if isinstance(estimator, LGSVM):
        return {"global": estimator.global_, "local": estimator.local_}
    kinds = {"global": GlobalSVM, "local": LocalClassifier}
    return {name: estimator for name, kind in kinds.items() if isinstance(estimator, kind)}


def save_model(
    path: Path,
    land: Landscape,
    period: tuple[int, int],
    model: GrowthModel | None,
    sleuth: dict[str, float] | None,
) -> None:
    header: dict[str, Any] = {
        "written_by": f"gsvm-gpu {__version__}",
        "period": period,
        "shape": land.grid.shape,
        "transform": land.grid.transform[:6],
        "suitability": None,
        "sleuth": sleuth,
    }
    arrays = {}
    if model:
        parts = _parts(model.estimator)
        settings = chosen_settings(model.estimator) | {
            "kind": model.kind,
            "urban_density": model.urban_density,
            "past_growth": model.past_growth,
        }
        if model.kind in ("local_svm", "local_logistic") and "C" in settings:
            settings["local_C"] = settings.pop("C")
        if "local" in parts:
            settings["n_models"] = parts["local"].n_models_
        header["suitability"] = {
            "settings": settings,
            "rule": asdict(model.rule),
            "columns": model.columns.names,
            "drivers": model.columns.drivers,
            "seed": model.seed,
        }
        owners = {"columns": model.columns, "samples": model.samples} | parts
        for key in _SHAPES:
            owner, name = key.split(".")
            if hasattr(owners.get(owner), name):
                arrays[key] = getattr(owners[owner], name)
    write_model_file(path, header, arrays)


def load_model(
    path: Path, land: Landscape, backend: Backend
) -> tuple[tuple[int, int], GrowthModel | None, dict[str, float] | None]:
    """The period that was learnt from, the suitability model, and SLEUTH's coefficients.

    W, past growth and the automaton's rule are the file's, unless the study sets its own.
    """
    text, arrays = read_model_file(path)
    try:
        header = _Header.model_validate_json(text)
        stored = header.suitability
        model = _rebuild(stored, header.period, arrays, backend) if stored else None
    except (ValidationError, KeyError, ValueError) as error:
        raise damaged(path, " ".join(str(error).split())[:200]) from error
    same_grid = header.shape == land.grid.shape and np.allclose(
        header.transform, land.grid.transform[:6], rtol=1e-9, atol=0
    )
    if model and "local" in _parts(model.estimator) and not same_grid:
        raise InputError(
            f"{path} holds local models, placed on a grid of {header.shape} cells with the "
            f"transform {header.transform}; the study's grid is {land.grid.shape} with "
            f'{land.grid.transform[:6]}. Fit again, or use kind = "global_svm" across regions.'
        )
    return header.period, model and with_settings(model, land.study.model), header.sleuth


def with_settings(model: GrowthModel, settings: ModelSettings) -> GrowthModel:
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    given = {
        name: middle(each) if isinstance(each, tuple) else each for name, each in given.items()
    }
    if "weight" in given and isinstance(model.estimator, LGSVM):
        model.estimator.weight_ = given["weight"]
    rule = replace(
        model.rule, **{name: given[name] for name in asdict(model.rule) if name in given}
    )
    return replace(model, rule=rule, past_growth=given.get("past_growth", model.past_growth))


def _rebuild(
    stored: _Suitability, period: tuple[int, int], arrays: dict[str, np.ndarray], backend: Backend
) -> GrowthModel:
    sizes: dict[str | int, int] = {"d": len(stored.columns), 1: 1, 2: 2}
    for key, array in arrays.items():
        axes = zip(_SHAPES[key], array.shape, strict=True)
        if any(sizes.setdefault(axis, size) != size for axis, size in axes):
            raise ValueError(f"{key} has the shape {array.shape}")
    if len(stored.drivers) != sizes["d"] or not sizes["n"]:
        raise ValueError("its drivers or samples are missing")

    def of(owner: str) -> dict[str, Any]:
        unused = "local.sigmoid_" if stored.settings.kind == "local_logistic" else None
        keys = [key for key in _SHAPES if key.startswith(owner) and key != unused]
        return {key.split(".")[1]: arrays[key] for key in keys}

    columns, settings = Columns(stored.columns, stored.drivers, **of("columns")), stored.settings
    kinds = {"cells": np.int64, "values": np.float32, "grew": bool, "patch": np.int64}
    samples = Samples(**{key: each.astype(kinds.get(key)) for key, each in of("samples").items()})
    estimator = make_estimator(settings, backend.name, stored.seed)
    if isinstance(estimator, LGSVM):
        estimator.global_, estimator.local_ = GlobalSVM(), LocalSVM()
        (estimator.weight_,) = settings.weight
    for name, values in estimator.get_params().items():
        if isinstance(values, tuple) and len(values) == 1:
            setattr(estimator, f"{name}_", values[0])
    parts = _parts(estimator)
    for name, part in parts.items():
        vars(part).update(of(name), gamma_=settings.gamma[0], n_models_=settings.n_models or 1)
    if not parts:
        estimator = fit_estimator(estimator, columns, samples, by_patch=False)
    traits = settings.urban_density, settings.past_growth, stored.rule, stored.seed
    return GrowthModel(settings.kind, estimator, columns, samples, period, *traits)
