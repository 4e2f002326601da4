"""One RBF SVM for the whole region."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gsvm_gpu.backends import Array, Backend, get_backend, to_host
from gsvm_gpu.backends.protocol.svm import Accuracy, FoldFits, RbfModel, kernel_scale
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import (
    Choices,
    Floats,
    GrowthClassifier,
    accuracy_for,
    assign_folds,
    choices,
    logistic,
    on_device_of,
    search_results,
    sparse_centre,
    warn_if_capped,
)
from gsvm_gpu.suitability.prepared import prepared
from gsvm_gpu.wrong_types import naming_wrong_types

DEFAULT_C = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
DEFAULT_GAMMA = (0.5, 2.0, 8.0, 32.0, 128.0)
DEFAULT_MAX_ITER = 10_000_000
_MAX_EXPANDED_LENGTH = 40
_MAX_EXPANDED_TERM = 160
_MAX_PROBABILITY_ERROR = 1e-4
# The bound holds at any point at all. On real drivers the error is about a hundredth of it.
_MAX_LOG_ODDS_ERROR = 0.1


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
    fits = _solve_folds(backend, X, signed_weights, fold, scales, C, accuracy)
    warn_if_capped(int((fits.steps >= accuracy.max_iter).sum()), fits.steps.size, accuracy.max_iter)
    signed = backend.asarray(signed_weights, accuracy.real)
    margins = fits.margins.reshape(1, -1, len(X))
    sigmoids = backend.svm.fit_sigmoids(margins, signed[None], accuracy.tol)
    sigmoids = sigmoids.reshape(len(scales), len(C), 2)
    probabilities = logistic(backend, sigmoids[..., :1], sigmoids[..., 1:], fits.margins)
    rss = (abs(signed) * ((signed > 0) - probabilities) ** 2).sum(axis=2)
    return CrossValidation(to_host(rss), to_host(sigmoids), probabilities)


def _solve_folds(
    backend: Backend,
    X: Floats,
    signed_weights: Floats,
    fold: NDArray[np.int32],
    scales: Floats,
    C: Floats,
    accuracy: Accuracy,
) -> FoldFits:
    # Columns with a scale of 0 are left out, in fours so that a GPU compiles few kernels.
    scales = np.broadcast_to(scales, (len(scales), X.shape[1]))
    width = 4 * math.ceil(np.count_nonzero(scales, axis=1).max() / 4)
    columns = np.argsort(scales == 0, axis=1, kind="stable")[:, :width]
    points = backend.asarray((X - X.mean(axis=0)).T)[backend.asarray(columns)]
    points *= backend.asarray(np.take_along_axis(scales, columns, axis=1)[..., None])
    points, signed = (backend.asarray(each, accuracy.real) for each in (points, signed_weights))
    fold, C = backend.asarray(fold), backend.asarray(C)
    return backend.svm.solve_folds(points, signed, fold, C, accuracy)


@naming_wrong_types
class GlobalSVM(GrowthClassifier):
    """An SVM with the kernel exp(-gamma |x - x'|^2), and Platt's probabilities.

    Features are used as they are given; the default grids suit features from 0 to 1.
    On a CPU, probabilities come from fewer vectors than the support, if some are found that move
    none by more than 1e-4. `decision_function` always uses them all.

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
        """Fit to `X` (samples, features). Samples with one label in `groups` share a fold.

        Parameters
        ----------
        X : array (samples, features)
            Finite numbers, in NumPy or CuPy.
        y : array (samples,)
            Two classes. The one that sorts last is growth.
        sample_weight : array (samples,), optional
        groups : array (samples,), optional
            A label for each sample, such as its patch of growth.

        Returns
        -------
        self
        """
        backend = get_backend(self.device)
        X, signs = self._samples(X, y)
        C, gamma = choices("C", self.C), choices("gamma", self.gamma)
        weights = _check_weights(sample_weight, signs)
        accuracy = accuracy_for(self.tol, self.max_iter, C[-1] * weights.max())
        fold = assign_folds(signs, self.cv, self.random_state, groups)
        used = np.flatnonzero(weights)
        SVC = backend.svm.final_svc(len(used))
        scales = kernel_scale(gamma)[:, None]
        found = cross_validate(backend, X, signs * weights, fold, scales, C, accuracy)
        best = np.unravel_index(found.rss.argmin(), found.rss.shape)
        self.cv_results_ = search_results(found.rss, len(X), gamma=gamma, C=C)
        self.gamma_, self.C_ = float(gamma[best[0]]), float(C[best[1]])
        self.sigmoid_ = found.sigmoids[best]
        self.cv_probability_ = to_host(found.probabilities[best])

        support = self._fit_final(backend, SVC, X[used], (signs * weights)[used])
        self.support_ = used[support]
        self.support_vectors_ = X[self.support_]
        return self

    def _fit_final(self, backend: Backend, SVC: type | None, X: Floats, signed: Floats) -> Array:
        """Fit to all samples, with a library's `SVC` or our solver. Returns the support's rows."""
        if SVC:
            X, signs, weights = map(backend.asarray, (X, np.sign(signed), abs(signed)))
            final = SVC(C=self.C_, gamma=self.gamma_, tol=self.tol)
            final.fit(X, signs, sample_weight=weights)
            support = to_host(final.support_)
            found = final.dual_coef_, final.intercept_, final.n_iter_
        else:
            # One fit is cheap, so it goes well past `tol`, to stay within libsvm's own error.
            accuracy = Accuracy(self.tol / 10, 2**62, np.float64)
            fold, scales = np.full(len(X), -1, np.int32), kernel_scale([[self.gamma_]])
            fits = _solve_folds(backend, X, signed, fold, scales, np.array([self.C_]), accuracy)
            beta = to_host(fits.beta).ravel()
            support = np.concatenate([np.flatnonzero(beta < 0), np.flatnonzero(beta > 0)])
            found = self.C_ * beta[support], fits.intercepts, fits.steps
        coefficients, self.intercept_, self.n_iter_ = (to_host(each).ravel() for each in found)
        self.dual_coef_ = coefficients[None]
        return support

    def decision_function(self, X: Array) -> Array:
        """The SVM's decision values, positive for the second class."""
        backend = get_backend(self.device)
        model = prepared(self, _rbf_model, backend, *self._expansion())
        margins = backend.svm.rbf_margins(self._features(backend, X), model)
        return on_device_of(X, margins.astype(np.float64))

    def growth_probability(self, backend: Backend, X: Array, coords: Array | None) -> Array:
        model = prepared(self, _short_rbf_model, backend, self.sigmoid_, *self._expansion())
        margins = backend.svm.rbf_margins(X, model)
        A, B = self.sigmoid_.tolist()
        return logistic(backend, A, B, margins)

    def quick_probability(self, backend: Backend, X: Array, cells: int = 0) -> Array:
        """`growth_probability` from still fewer vectors, with log-odds that move by under 0.1.

        `cells` is the size of the whole region. A large one repays a longer search for vectors.
        """
        sources = self.sigmoid_, cells, *self._expansion()
        model = prepared(self, _shortest_rbf_model, backend, *sources)
        A, B = self.sigmoid_.tolist()
        return logistic(backend, A, B, backend.svm.rbf_margins(X, model))

    def _expansion(self) -> tuple[Floats, Floats, float, float, float]:
        check_is_fitted(self)
        return self.support_vectors_, self.dual_coef_[0], self.intercept_[0], self.gamma_, self.tol


def _short_rbf_model(backend: Backend, sigmoid: Floats, *expansion: Any) -> RbfModel:
    # A sigmoid's slope is at most |A| / 4.
    error = 4 * _MAX_PROBABILITY_ERROR / max(abs(sigmoid[0]), 1)
    return _rbf_model(backend, *expansion, error=error)


def _shortest_rbf_model(backend: Backend, sigmoid: Floats, cells: int, *expansion: Any) -> RbfModel:
    error = _MAX_LOG_ODDS_ERROR / max(abs(sigmoid[0]), 1)
    return _rbf_model(backend, *expansion, error=error, cells=cells)


def _rbf_model(
    backend: Backend,
    support: Floats,
    weights: Floats,
    intercept: float,
    gamma: float,
    tol: float,
    *,
    error: float = 0,
    cells: int = 0,
) -> RbfModel:
    """An SVM on the device. In float32 it may be shortened, with decision values within `error`."""
    real = accuracy_for(tol, 1, np.abs(weights).max(initial=0)).real
    centre, scale = sparse_centre(support), float(kernel_scale(gamma))
    # With the signs mixed, partial sums stay small and float32 keeps its digits.
    order = np.random.default_rng(0).permutation(len(weights))
    vectors, weights = (support[order] - centre) * scale, weights[order]
    # Expanding the squared distance is quicker, but loses digits as the vectors grow.
    lengths = (vectors**2).sum(axis=1)
    may_expand = bool((lengths <= _MAX_EXPANDED_LENGTH).all())
    expanded = may_expand and bool((lengths * np.abs(weights) <= _MAX_EXPANDED_TERM).all())
    if error and real is np.float32:
        rounding = np.finfo(real).eps * (1 + may_expand * lengths / 4)
        if short := backend.svm.shorten_rbf(vectors, weights, rounding, error, cells):
            vectors, weights = short
            lengths = (vectors**2).sum(axis=1)
            expanded = may_expand and bool((lengths <= _MAX_EXPANDED_LENGTH).all())
    if expanded:
        vectors, weights = 2 * vectors, weights * 2**-lengths
    on_device = backend.asarray(vectors, real), backend.asarray(weights, real)
    return RbfModel(*on_device, backend.asarray(centre), scale, float(intercept), expanded)


def _check_weights(sample_weight: Array | None, signs: Floats) -> Floats:
    if sample_weight is None:
        return np.ones(len(signs))
    weights = to_host(sample_weight).astype(np.float64)
    if weights.shape != signs.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"sample_weight must be {len(signs)} finite numbers, none negative.")
    if len(np.unique(signs[weights > 0])) < 2:
        raise InputError("sample_weight is zero for a whole class; both classes need weight.")
    return weights
