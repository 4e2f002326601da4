"""Logistic regression on the features and on an RBF kernel around a few landmarks."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gsvm_gpu.backends import Array, Backend, get_backend, to_host
from gsvm_gpu.backends.protocol.landmarks import MAX_LANDMARKS, MAX_REFITS, LandmarkModels
from gsvm_gpu.backends.protocol.svm import kernel_scale
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import (
    Floats,
    GrowthClassifier,
    choices,
    logistic,
    on_device_of,
    sparse_centre,
)
from gsvm_gpu.suitability.prepared import prepared
from gsvm_gpu.wrong_types import naming_wrong_types

# Directions of the kernel with less than this share of the largest variance are lost in float32.
_LEAST_VARIANCE = 1e-6
_LINEAR_PENALTY = 4.0
_MAX_STEPS, _LEAST_GAIN = 40, 1e-7
_STEP_LENGTHS = (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64)


@naming_wrong_types
class KernelLogistic(GrowthClassifier):
    """Log-odds that are a plane plus a smooth surface, with a ridge on both.

    Unlike an SVM's hinge loss, the logistic loss goes on ranking the cells that are surely of one
    class. Far from the samples the plane alone is left. Features keep their relative sizes, so
    scale them alike, such as from 0 to 1.

    Parameters
    ----------
    C : float
        The inverse of the ridge on the surface. The plane's ridge is four times as strong, on
        features whose mean variance is 1.
    gamma : float
        The kernel is exp(-gamma d^2 / v), where v is the sum of the features' variances.
    landmarks : int, up to 1,024
        Samples that carry the kernel, half from each class. At 0 the model is a plane.
    refits : int, up to 16
        Further fits, each with random weights on the samples (a Bayesian bootstrap).
    random_state : int
        Seeds the landmarks and those weights.
    device : "auto", "cpu" or "cuda"

    Attributes
    ----------
    landmarks_ (landmarks, features), centre_ (features,), scale_ : the kernel is
        2^-|u - landmark|^2, where u = (x - centre_) scale_.
    coef_ (1 + refits, landmarks + features + 1) : each fit's weights on the kernels, on u and on 1.
    """

    def __init__(
        self,
        C: float = 2.0,
        gamma: float = 0.3,
        *,
        landmarks: int = 96,
        refits: int = 0,
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.landmarks = landmarks
        self.refits = refits
        self.random_state = random_state
        self.device = device

    def fit(self, X: Array, y: Array, *, groups: Array | None = None) -> Self:
        """Fit to `X` (samples, features). In a refit, samples of one of `groups` weigh alike.

        Parameters
        ----------
        X : array (samples, features)
            Finite numbers, in NumPy or CuPy.
        y : array (samples,)
            Two classes. The one that sorts last is growth.
        groups : array (samples,), optional
            A label for each sample, such as its patch of growth.

        Returns
        -------
        self
        """
        fit_together([self], [X], [y], [groups])
        return self

    def log_odds(self, backend: Backend, X: Array, *, refits: bool = False) -> Array:
        """float32 (cells,), or with `refits` (1 + refits, cells). As `growth_probability` does."""
        check_is_fitted(self)
        fitted = self.landmarks_, self.coef_, self.centre_, self.scale_
        models = prepared(self, _models_on, backend, *fitted)
        if refits:
            return backend.landmarks.scores(X, models)
        return backend.landmarks.scores(X, models._replace(weights=models.weights[:1]))[0]

    def decision_function(self, X: Array) -> Array:
        """The log-odds of the second class."""
        backend = get_backend(self.device)
        return on_device_of(X, self.log_odds(backend, self._features(backend, X)).astype(float))

    def growth_probability(self, backend: Backend, X: Array, coords: Array | None) -> Array:
        return logistic(backend, -1, 0, self.log_odds(backend, X))

    def _problem(self, X: Array, y: Array, groups: Array | None) -> "_Problem":
        """Check the inputs, set all but `coef_`, and state what is left to solve."""
        X, signs = self._samples(X, y)
        (C,), (gamma,) = choices("C", self.C), choices("gamma", self.gamma)
        for name, most in (("landmarks", MAX_LANDMARKS), ("refits", MAX_REFITS)):
            if getattr(self, name) not in range(most + 1):
                raise InputError(f"{name} is {getattr(self, name)!r}; expected 0 to {most:,}.")
        group = np.arange(len(X)) if groups is None else np.unique_inverse(to_host(groups))[1]
        if group.shape != signs.shape:
            raise InputError("groups must hold one label for each sample.")
        random, variances = np.random.default_rng(self.random_state), X.var(axis=0)
        self.centre_, self.scale_ = X.mean(axis=0), kernel_scale(gamma / (variances.sum() or 1))
        points = (X - self.centre_) * self.scale_
        halves = {1: (self.landmarks + 1) // 2, -1: self.landmarks // 2}
        drawn = [random.permutation(np.flatnonzero(signs == s))[:n] for s, n in halves.items()]
        self.landmarks_ = points[np.concatenate(drawn)]

        # In this basis, one plain ridge gives the penalties on the kernel and on the plane.
        count, terms = len(self.landmarks_), len(self.landmarks_) + X.shape[1] + 1
        spreads, axes = np.linalg.eigh(_kernels(np, self.landmarks_, self.landmarks_))
        kept = spreads > _LEAST_VARIANCE * spreads.max(initial=0)
        basis = np.eye(terms)
        basis[:count, :count] = axes * kept / np.sqrt(np.where(kept, spreads, 1))
        whitening = np.sqrt(np.count_nonzero(variances) / _LINEAR_PENALTY) / kernel_scale(gamma)
        basis[count:-1] *= whitening
        weights = np.ones((1 + self.refits, len(X)))
        weights[1:] = random.exponential(size=(self.refits, group.max() + 1))[:, group]
        return _Problem(points, self.landmarks_, basis, signs > 0, weights * C)


class _Problem(NamedTuple):
    points: Floats
    landmarks: Floats
    basis: Floats
    """Turns coefficients under a ridge of 1 into a row of `coef_`."""
    grew: Array
    weights: Floats
    """(fits, samples)."""


def fit_together(
    models: Sequence[KernelLogistic],
    tables: Sequence[Array],
    labels: Sequence[Array],
    groups: Sequence[Array | None] | None = None,
) -> None:
    """Fit each model to its own samples, in batches. They must share a device and `refits`."""
    if not models:
        return
    backend = get_backend(models[0].device)
    given = zip(models, tables, labels, groups or [None] * len(models), strict=True)
    problems = [(model, model._problem(*samples)) for model, *samples in given]
    largest = max(each.weights.size * len(each.basis) for _, each in problems)

    def fit(batch: Sequence[tuple[KernelLogistic, _Problem]]) -> None:
        found = _solve(backend, [problem for _, problem in batch])
        for (model, problem), fits in zip(batch, found, strict=True):
            size = len(problem.basis)
            model.coef_ = np.column_stack([fits[:, : size - 1], fits[:, -1]]) @ problem.basis.T

    size = max(1, backend.window_cells(1 << 19) // largest)
    backend.overlapped(fit, batched(problems, size), largest)


def _kernels(xp: Array, points: Array, landmarks: Array) -> Array:
    lengths = (points * points).sum(axis=1)[:, None] + (landmarks * landmarks).sum(axis=1)
    return xp.exp2(2 * points @ landmarks.T - lengths)


def _solve(backend: Backend, problems: Sequence[_Problem]) -> Floats:
    """(problems, fits, terms), by Newton's method. Problems are padded with zeros to one size."""
    xp, fits = backend.xp, len(problems[0].weights)
    samples, terms = (max(sizes) for sizes in zip(*((len(p.grew), len(p.basis)) for p in problems)))  # noqa: B905
    design = xp.zeros((len(problems), 1, samples, terms))
    weights, signs = np.zeros((len(problems), fits, samples)), np.ones((len(problems), 1, samples))
    for at, problem in enumerate(problems):
        points, landmarks, basis = map(backend.asarray, problem[:3])
        columns = xp.concatenate([_kernels(xp, points, landmarks), points], axis=1)
        design[at, 0, : len(points), : len(basis) - 1] = columns @ basis[:-1, :-1]
        weights[at, :, : len(points)], signs[at, 0, : len(points)] = problem.weights, problem.grew
    design[..., -1] = 1
    design *= backend.asarray(2 * signs[..., None] - 1)
    ridge = backend.asarray(np.append(np.ones(terms - 1), 1e-9))
    weights = backend.asarray(weights)
    start = _newton(backend, design, weights[:, :1], ridge, xp.zeros((len(problems), 1, terms)))
    if fits == 1:
        return to_host(start)
    refits = _newton(backend, design, weights[:, 1:], ridge, start.repeat(fits - 1, axis=1))
    return to_host(xp.concatenate([start, refits], axis=1))


def _newton(backend: Backend, design: Array, weights: Array, ridge: Array, coef: Array) -> Array:
    """Minimise sum(weights log(1 + exp(-design coef))) + sum(ridge coef^2) / 2, from `coef`."""
    xp, lengths = backend.xp, backend.asarray(_STEP_LENGTHS, float)
    rows, rounded = design[:, 0], design.astype(np.float32)
    margins = coef @ rows.transpose(0, 2, 1)
    for _ in range(_MAX_STEPS):
        wrong = logistic(backend, 1, 0, margins)
        descent = (weights * wrong) @ rows - ridge * coef
        # The curvature only steers, so float32 is enough for it.
        roots = rounded * xp.sqrt(weights * wrong * (1 - wrong)).astype(np.float32)[..., None]
        curvature = roots.transpose(0, 1, 3, 2) @ roots + xp.diag(ridge + 1e-6)
        step = xp.linalg.solve(curvature, descent[..., None])[..., 0]
        change, gain = step @ rows.transpose(0, 2, 1), (step * descent).sum(axis=2, keepdims=True)
        most = float(gain.max())
        if most > 1:  # Far from the least loss, a whole step can overshoot.
            tried = lengths[:, None, None, None]
            losses = (weights * xp.logaddexp(0, -margins - tried * change)).sum(axis=3)
            losses += (ridge * (coef + tried * step) ** 2).sum(axis=3) / 2
            best = lengths[losses.argmin(axis=0)][..., None]
            step, change = best * step, best * change
        coef, margins = coef + step, margins + change
        if most < _LEAST_GAIN**0.5:  # The step just taken squared it.
            break
    return coef


def _models_on(
    backend: Backend, landmarks: Floats, coef: Floats, centre: Floats, scale: float
) -> LandmarkModels:
    count, padding = len(landmarks), -len(landmarks) % 4
    new_centre = sparse_centre(landmarks / scale + centre) if count else centre
    shift = (new_centre - centre) * scale
    landmarks = np.pad(landmarks - shift, ((0, padding), (0, 0))).T
    weights = np.insert(coef, [count] * padding, 0, axis=1)
    weights[:, -1] += (coef[:, count:-1] * shift).sum(axis=1)
    landmarks, weights = (backend.asarray(each, np.float32) for each in (landmarks, weights))
    return LandmarkModels(landmarks, weights, backend.asarray(new_centre), float(scale))
