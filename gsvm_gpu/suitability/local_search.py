"""The search for a bandwidth and a C, which every geographically weighted model makes alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.suitability.estimator import (
    Choices,
    Floats,
    GrowthClassifier,
    check_coords,
    choices,
    logistic,
    lower_medians,
    search_results,
)
from gsvm_gpu.suitability.neighbourhoods import Neighbourhoods, models_on
from gsvm_gpu.suitability.prepared import prepared


class Models(NamedTuple):
    """Axes: samples, then C values. P = 1 / (1 + exp(A f + B)), with f = plane . (x, 1)."""

    planes: Array
    sigmoids: Array
    capped: Array


class Solver(NamedTuple):
    """`solve(X, nearest, signed_weights, C)` fits a batch of neighbourhoods, working in `real`."""

    solve: Callable[[Array, Array, Array, Array], Models]
    real: type
    pairs_per_batch: int


class LocalClassifier(GrowthClassifier):
    """A linear model around every sample, scored on that sample, which it was not fitted to."""

    bandwidth: Choices
    n_models: int | None

    def _search(
        self,
        backend: Backend,
        samples: tuple[Floats, Floats, Array | None],
        C: Floats,
        solver: Solver,
        *,
        C_per_model: bool = False,
    ) -> tuple[Floats, int, int]:
        """Set the fitted attributes from features, signs and places.

        Returns the chosen models' sigmoids, the fits that were capped, and the fits made.
        """
        X, signs, coords = samples
        if self.n_models is not None:
            choices("n_models", self.n_models, whole=True)
        near = Neighbourhoods(backend, coords, signs, self.bandwidth)
        self.coords_, self.centre_ = np.array(to_host(near.sites)), lower_medians(X)
        on_device = backend.asarray(X - self.centre_, solver.real), backend.asarray(C)
        grew, each = backend.asarray(signs > 0), backend.xp.arange(len(X))

        scores, capped, least = [], 0, np.inf
        for bandwidth in near.bandwidths.tolist():
            *fits, stopped = _fit_all(backend, *on_device, near, bandwidth, solver)
            errors = (grew[:, None] - fits[0]) ** 2
            rss = errors.min(axis=1, keepdims=True) if C_per_model else errors
            scores.append(to_host(rss.sum(axis=0)))
            capped += stopped.sum()
            if scores[-1].min() < least:
                least, self.bandwidth_, best = scores[-1].min(), bandwidth, fits
                which = errors.argmin(axis=1) if C_per_model else int(scores[-1].argmin())

        axes: dict[str, Any] = {"bandwidth": near.bandwidths} | ({} if C_per_model else {"C": C})
        self.cv_results_ = search_results(np.array(scores), len(X), **axes)
        self.C_ = C[to_host(which)] if C_per_model else float(C[which])
        self.cv_probability_, planes, sigmoids = (to_host(of[each, which]) for of in best)
        self.coef_ = planes[:, :-1]
        self.intercept_ = planes[:, -1] - self.coef_ @ self.centre_
        self.n_models_ = int(self.n_models or self.bandwidth_)
        return sigmoids, int(capped), len(X) * len(C) * len(scores)

    def _logits(self) -> Floats:
        """(samples, features + 1): each model's log odds of growth, as a plane."""
        return np.column_stack([self.coef_, self.intercept_])

    def growth_probability(self, backend: Backend, X: Array, coords: Array | None) -> Array:
        if coords is None:
            check_coords(backend, coords, len(X))
        fitted = self.coords_, self._logits(), self.centre_, self.n_models_
        return backend.neighbours.average_models(
            X, coords, prepared(self, models_on, backend, *fitted)
        )


def _fit_all(
    backend: Backend,
    X: Array,
    C: Array,
    near: Neighbourhoods,
    bandwidth: int,
    solver: Solver,
) -> list[Array]:
    """Each model's probability for its own sample, then the fields of `Models`."""
    batches = []
    size = max(1, solver.pairs_per_batch // bandwidth)
    for rows, nearest, weights in near.batches(bandwidth, solver.real, size):
        models = solver.solve(X, nearest, weights, C)
        own = (models.planes[..., :-1] * X[rows, None]).sum(axis=2) + models.planes[..., -1]
        batches.append(
            (logistic(backend, models.sigmoids[..., 0], models.sigmoids[..., 1], own), *models)
        )
    return [backend.xp.concatenate(parts) for parts in zip(*batches, strict=True)]
