"""A fitted model that remembers its work, for the settings of a sweep that share the fit."""

import hashlib
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.io.study.model import ModelSettings
from gsvm_gpu.suitability.blend import LGSVM, blend
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel, Samples
from gsvm_gpu.workflows.saved_model import with_settings


@dataclass(frozen=True, eq=False)
class RememberingModel(GrowthModel):
    """Gives what a `GrowthModel` gives, bit for bit. Its copies and refits share one memory.

    The local and the global surface are kept apart, so that each W costs only their blend.
    """

    memory: dict[Any, Any] = field(default_factory=dict)

    def under(self, settings: ModelSettings) -> GrowthModel:
        """What training would give under settings that differ only in what a fit ignores."""
        is_blend = isinstance(self.estimator, LGSVM)  # Tuning and `with_settings` change its W.
        own = replace(self, estimator=copy(self.estimator)) if is_blend else self
        model = with_settings(own, settings)
        if is_blend and len(settings.weight) > 1:  # The fit may have chosen it.
            model.estimator.weight_ = self.estimator.weight_
        return model

    def refit(self, samples: Samples) -> GrowthModel:
        key = "refit", _digest(samples.cells), _digest(samples.values)
        if key not in self.memory:
            self.memory[key] = super().refit(samples).estimator
        estimator = self.memory[key]
        if isinstance(estimator, LGSVM):
            estimator = copy(estimator)
            estimator.weight_ = self.estimator.weight_
        return replace(self, estimator=estimator, samples=samples)

    def drivers(
        self,
        land: Landscape,
        year: int,
        urban: np.ndarray | None = None,
        roads: np.ndarray | None = None,
    ) -> DriverStack:
        if urban is not None or roads is not None:
            return super().drivers(land, year, urban, roads)
        observed = self.memory.setdefault("drivers", {})
        if year not in observed:
            observed[year] = super().drivers(land, year)
        return observed[year]

    def maps(
        self,
        land: Landscape,
        drivers: DriverStack,
        where: np.ndarray,
        backend: Backend,
        factor: Layer | None = None,
        estimators: Sequence[Any] = (),
        dtype: Any = np.float32,
    ) -> list[np.ndarray]:
        if drivers not in self.memory.get("drivers", {}).values():
            return super().maps(land, drivers, where, backend, factor, estimators, dtype)
        estimators, place = estimators or [self.estimator], (drivers, _digest(np.packbits(where)))
        parts = [part for each in estimators for part in _parts(each)]
        if missing := [part for part in parts if (id(part), place) not in self.memory]:
            # Each is kept in its own precision, so that the blend rounds as it does in a run.
            one = self.samples.values[:1], self.samples.coords[:1]
            kinds = [self.at(*one, backend, part).dtype for part in missing]
            found = super().maps(
                land, drivers, where, backend, None, missing, np.result_type(*kinds)
            )
            for part, kind, grid in zip(missing, kinds, found, strict=True):
                self.memory[id(part), place] = part, grid.astype(kind, copy=False)
        grids = [np.empty(where.shape, dtype) for _ in estimators]

        def combine(rows: slice) -> None:
            scale = factor.read(rows) if factor else 1
            for grid, each in zip(grids, estimators, strict=True):
                own = [self.memory[id(part), place][1][rows] for part in _parts(each)]
                grid[rows] = (blend(each.weight_, *own) if len(own) == 2 else own[0]) * scale

        map_threads(combine, land.grid.strips(2**18))
        return grids


def _parts(estimator: Any) -> list[Any]:
    return [estimator.local_, estimator.global_] if isinstance(estimator, LGSVM) else [estimator]


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()
