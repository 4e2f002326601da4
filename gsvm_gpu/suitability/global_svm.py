"""One RBF SVM for the whole region."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, get_backend, to_host
from gsvm_gpu.backends.protocol.svm import Accuracy, RbfModel, kernel_scale
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import (
    Choices,
    Floats,
    GrowthClassifier,
    accuracy_for,
    assign_folds,
    choices,
    like,
    logistic,
    search_results,
    warn_if_capped,
)

DEFAULT_C = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
DEFAULT_GAMMA = (0.5, 2.0, 8.0, 32.0, 128.0)
DEFAULT_MAX_ITER = 10_000_000
_MAX_EXPANDED = 160


class CrossValidation(NamedTuple):
    """Each array has an axis of kernels, then one of C values."""

    rss: Floats
    sigmoids: Floats
    probabilities: Array


def cross_validate(
    backend: Backend,
    X: Floats,
    signed_weights: Floats,
    fold: NDArray[np.int32],
    scales: Floats,
    C: Floats,
    accuracy: Accuracy,
) -> CrossValidation:
    """Score every row of `scales` (kernels, features) at every C, in one batch.

    A Platt sigmoid is fitted to the out-of-fold decision values, and the score is the weighted
    residual sum of squares of its probabilities.
    """
    points = backend.asarray((X - X.mean(axis=0)).T * scales[..., None], accuracy.real)
    signed = backend.asarray(signed_weights, accuracy.real)
    fits = backend.svm.solve_folds(
        points, signed, backend.asarray(fold), backend.asarray(C), accuracy
    )
    warn_if_capped(int(fits.capped.sum()), fits.capped.size, accuracy.max_iter)
    margins = fits.margins.reshape(1, -1, len(X))
    sigmoids = backend.svm.fit_sigmoids(margins, signed[None], accuracy.tol)
    sigmoids = sigmoids.reshape(len(scales), len(C), 2)
    probabilities = logistic(backend, sigmoids[:, :, None], fits.margins)
    rss = (abs(signed) * ((signed > 0) - probabilities) ** 2).sum(axis=2)
    return CrossValidation(to_host(rss), to_host(sigmoids), probabilities)


class GlobalSVM(GrowthClassifier):
    """An SVM with the kernel exp(-gamma |x - x'|^2), and Platt's probabilities.

    Features are used as they are given; the default grids suit features from 0 to 1.

    Parameters
    ----------
    C, gamma : float or list of float
        Lists are searched for the least squared error of out-of-fold probabilities.
        Ties go to the lower gamma, then the lower C.
    cv : int
        Folds, for the search and for the sigmoid.
    tol, max_iter :
        libsvm's stopping rule, and a cap on the steps of each fit of the search.
    random_state : int
        Seeds the folds.
    device : "auto", "cpu" or "cuda"

    Attributes
    ----------
    C_, gamma_, cv_results_ : the search's choice and scores.
    support_, support_vectors_, dual_coef_, intercept_, n_iter_ : as in scikit-learn's SVC.
    sigmoid_ : A and B of P = 1 / (1 + exp(A f + B)).
    cv_probability_ : each sample's P from the fit that left it out.
    """

    def __init__(
        self,
        C: Choices = DEFAULT_C,
        gamma: Choices = DEFAULT_GAMMA,
        *,
        cv: int = 10,
        tol: float = 1e-3,
        max_iter: int = DEFAULT_MAX_ITER,
        random_state: int | None = 0,
        device: str = "auto",
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.cv = cv
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(
        self, X: Array, y: Array, sample_weight: Array | None = None, *, groups: Array | None = None
    ) -> Self:
        """Fit to `X` (samples, features). Samples with one label in `groups` share a fold."""
        backend = get_backend(self.device)
        X, signs = self._samples(X, y)
        C, gamma = choices("C", self.C), choices("gamma", self.gamma)
        weights = _check_weights(sample_weight, signs)
        accuracy = accuracy_for(self.tol, self.max_iter, C[-1] * weights.max())
        fold = assign_folds(signs, self.cv, self.random_state, groups)
        scales = kernel_scale(gamma)[:, None]
        found = cross_validate(backend, X, signs * weights, fold, scales, C, accuracy)
        best = np.unravel_index(found.rss.argmin(), found.rss.shape)
        self.cv_results_ = search_results(found.rss, len(X), gamma=gamma, C=C)
        self.gamma_, self.C_ = float(gamma[best[0]]), float(C[best[1]])
        self.sigmoid_ = found.sigmoids[best]
        self.cv_probability_ = to_host(found.probabilities[best])

        # scikit-learn numbers the support vectors among the samples that have weight.
        used = np.flatnonzero(weights)
        final = backend.svm.final_svc(len(used))(C=self.C_, gamma=self.gamma_, tol=self.tol)
        final.fit(X[used], signs[used], sample_weight=weights[used])
        self.support_ = used[to_host(final.support_)]
        self.support_vectors_ = X[self.support_]
        self.dual_coef_ = to_host(final.dual_coef_).reshape(1, -1)
        self.intercept_ = to_host(final.intercept_).reshape(1)
        self.n_iter_ = final.n_iter_
        return self

    def decision_function(self, X: Array) -> Array:
        """The SVM's decision values, positive for the second class."""
        backend = get_backend(self.device)
        margins = self._margins(backend, self._features(backend, X))
        return like(X, margins.astype(np.float64))

    def growth_probability(self, backend: Backend, X: Array, coords: Array | None) -> Array:
        margins = self._margins(backend, X)
        return logistic(backend, backend.asarray(self.sigmoid_, margins.dtype), margins)

    def _margins(self, backend: Backend, X: Array) -> Array:
        weights = self.dual_coef_[0]
        real = accuracy_for(self.tol, 1, np.abs(weights).max(initial=0)).real
        # With the signs mixed, partial sums stay small and float32 keeps its digits.
        order = np.random.default_rng(0).permutation(len(weights))
        centre = self.support_vectors_.sum(axis=0) / max(1, len(weights))
        scale = float(kernel_scale(self.gamma_))
        vectors, weights = (self.support_vectors_[order] - centre) * scale, weights[order]
        # Expanding the squared distance is quicker, but loses digits as the vectors grow.
        lengths = (vectors**2).sum(axis=1)
        expanded = bool((lengths * np.maximum(np.abs(weights), 4) <= _MAX_EXPANDED).all())
        if expanded:
            vectors, weights = 2 * vectors, weights * 2**-lengths
        model = RbfModel(
            backend.asarray(vectors, real),
            backend.asarray(weights, real),
            backend.asarray(centre),
            scale,
            float(self.intercept_[0]),
            expanded,
        )
        return backend.svm.rbf_margins(X, model)


def _check_weights(sample_weight: Array | None, signs: Floats) -> Floats:
    if sample_weight is None:
        return np.ones(len(signs))
    weights = to_host(sample_weight).astype(np.float64)
    if weights.shape != signs.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must be {len(signs)} finite numbers, none negative.")
    if len(np.unique(signs[weights > 0])) < 2:
        raise InputError("sample_weight is zero for a whole class; both classes need weight.")
    return weights
