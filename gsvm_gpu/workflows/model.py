"""A fitted suitability model, and the maps that it gives."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.backends.cluster import Shared, as_it_is, call, map_calls
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import Layer
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.io.study.study import COVER
from gsvm_gpu.progress import note, stage
from gsvm_gpu.suitability.estimator import GrowthClassifier
from gsvm_gpu.workflows.features import model_drivers, momentum_at
from gsvm_gpu.workflows.landscape import Landscape

_STRIP_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Samples:
    cells: np.ndarray
    """Flat indices."""
    values: np.ndarray
    """(samples, columns), not scaled."""
    grew: np.ndarray
    coords: np.ndarray
    patch: np.ndarray
    """The number, from 1, of a sample's growth patch, or else a negative number of its own."""

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        return Samples(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Columns:
    """The model's inputs, each scaled so that its samples run from 0 to 1."""

    names: tuple[str, ...]
    drivers: tuple[str, ...]
    """The driver that each belongs to: a column's own name, unless it is a dummy."""
    low: np.ndarray
    span: np.ndarray

    def scale(self, values: np.ndarray) -> np.ndarray:
        # A driver that was constant taught the model nothing, so it stays at 0 wherever it varies.
        factor = np.divide(1, self.span, out=np.zeros(len(self.span)), where=self.span > 0)
        return (values - self.low.astype(np.float32)) * factor.astype(np.float32)

    def by_driver(self) -> dict[str, list[int]]:
        return {
            driver: [at for at, each in enumerate(self.drivers) if each == driver]
            for driver in self.drivers
        }


@dataclass(frozen=True, eq=False)
class GrowthModel:
    kind: str
    estimator: Any
    columns: Columns
    samples: Samples
    period: tuple[int, int]
    urban_density: bool
    past_growth: float
    rule: MooreRule
    seed: int

    def refit(self, samples: Samples) -> "GrowthModel":
        """The model fitted to other samples, with each searched setting held at its choice."""
        estimator = clone(self.estimator).set_params(**chosen_settings(self.estimator))
        estimator = fit_estimator(estimator, self.columns, samples, by_patch=True)
        return replace(self, estimator=estimator, samples=samples)

    def drivers(
        self,
        land: Landscape,
        year: int,
        urban: np.ndarray | None = None,
        roads: np.ndarray | None = None,
    ) -> DriverStack:
        """The model's columns at a date, matched by name. An absent class is 0 everywhere."""
        stack = model_drivers(
            land, year, urban_density=self.urban_density, urban=urban, roads=roads
        )
        wanted = dict(zip(self.columns.names, self.columns.drivers, strict=True))
        absent = {name: driver for name, driver in wanted.items() if name not in stack.names}
        given = {COVER, *land.study.drivers}
        if lacking := {each for name, each in absent.items() if each == name or each not in given}:
            raise InputError(
                f"{land.study.path}: the model needs the driver {', '.join(sorted(lacking))}; "
                f"the study has {', '.join(stack.names)}. Add it under that name."
            )
        if absent:
            note(f"The study lacks {', '.join(absent)}, which the model knows; each is taken as 0.")
        nothing = np.broadcast_to(np.float32(0), stack.shape)
        return stack.with_layers(dict.fromkeys(absent, nothing)).select(wanted)

    def suitability(self, land: Landscape, year: int, backend: Backend) -> np.ndarray:
        """P times the past-growth factor on the open land of `year`; NaN elsewhere."""
        momentum = momentum_at(land, year, self.past_growth)
        return self.maps(land, self.drivers(land, year), land.open(year), backend, momentum)[0]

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
        """A grid of P x `factor` from each of `estimators`, or from the model's own."""
        estimators = estimators or [self.estimator]
        grids = [np.empty(where.shape, dtype) for _ in estimators]
        shared = Shared(as_it_is, estimators)

        def score(rows: slice) -> None:
            inside = np.flatnonzero(where[rows])
            for grid in grids:
                grid[rows] = np.nan
            if len(inside):
                values = drivers.read(rows).reshape(len(drivers.names), -1).take(inside, axis=1)
                X = self.columns.scale(values.T)
                coords = land.grid.coordinates(inside + rows.start * where.shape[1])
                found = call(_probabilities, shared, X, coords, backend=backend)
                scale = factor.read(rows).take(inside) if factor else 1
                for grid, each in zip(grids, found, strict=True):
                    grid[rows].reshape(-1)[inside] = each * scale
            advance(rows.stop - rows.start)

        with stage("Mapping suitability", where.shape[0]) as advance:
            map_calls(score, land.grid.strips(_STRIP_CELLS))
        return grids

    def at(
        self, values: np.ndarray, coords: np.ndarray, backend: Backend, estimator: Any = None
    ) -> np.ndarray:
        """P at some places, from `estimator` or from the model's own."""
        X, coords = map(backend.asarray, (self.columns.scale(values), coords))
        return probability(self.estimator if estimator is None else estimator, backend, X, coords)


def fit_estimator(estimator: Any, columns: Columns, samples: Samples, *, by_patch: bool) -> Any:
    """Fit a copy, passing locations and patches to an estimator that takes them."""
    offered = {"coords": samples.coords, "groups": samples.patch if by_patch else None}
    taken = inspect.signature(estimator.fit).parameters
    extras = {name: value for name, value in offered.items() if name in taken and value is not None}
    return clone(estimator).fit(columns.scale(samples.values), samples.grew, **extras)


def chosen_settings(fitted: Any) -> dict[str, float]:
    """Each searched setting's value: `C_` for `C`, and so on."""
    chosen = {name: getattr(fitted, f"{name}_", None) for name in fitted.get_params(deep=False)}
    return {name: value for name, value in chosen.items() if isinstance(value, int | float)}


def _probabilities(
    estimators: Sequence[Any], X: Array, coords: Array, backend: Backend
) -> list[np.ndarray]:
    X, coords = backend.asarray(X), backend.asarray(coords)
    return [probability(each, backend, X, coords) for each in estimators]


def probability(estimator: Any, backend: Backend, X: Array, coords: Array) -> np.ndarray:
    """P of growth from one of our estimators, or from any scikit-learn classifier."""
    if isinstance(estimator, GrowthClassifier):
        return to_host(estimator.growth_probability(backend, X, coords))
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(to_host(X))[:, 1]
    return 0.5 + 0.5 * np.tanh(estimator.decision_function(to_host(X)) / 2)
