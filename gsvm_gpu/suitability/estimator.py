"""What the estimators share: checking arrays and settings, and reporting a search."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from gsvm_gpu.backends import Array, Backend, get_backend, is_on_gpu, to_host
from gsvm_gpu.backends.protocol.svm import Accuracy
from gsvm_gpu.errors import GsvmWarning, InputError
from gsvm_gpu.progress import note

Floats = NDArray[np.float64]
Choices = float | Sequence[float]

MAX_SAMPLES = 200_000
MAX_FEATURES = 256


class SolverCapWarning(GsvmWarning, ConvergenceWarning):
    """A solver stopped at `max_iter` before it reached `tol`."""


class GrowthClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of two classes, of which the second is growth.

    Results are CuPy arrays when `X` is one, and NumPy arrays otherwise.
    """

    device: str
    classes_: NDArray[Any]
    n_features_in_: int

    def growth_probability(self, backend: Backend, X: Array, coords: Array | None) -> Array:
        """P of the second class, without checks or copies: the quick way to map many windows.

        Parameters
        ----------
        backend : Backend
            Where the arrays lie. The model's tables are kept there after the first call.
        X : float32 or float64 array (cells, features)
            Finite and C-contiguous.
        coords : float64 array (cells, 2) or None
            C-contiguous, in the unit of the fit. Only local models read them.

        Returns
        -------
        array (cells,)
            On the same device. A cell's value does not depend on the other cells.
        """
        raise NotImplementedError

    def predict_proba(self, X: Array, coords: Array | None = None) -> Array:
        """The probability of each of `classes_`.

        Parameters
        ----------
        X : array (cells, features)
            NaN and infinity are refused, so leave out the cells that have no data.
        coords : array (cells, 2), optional
            Each cell's x and y, in the unit of the fit. Local models need them.

        Returns
        -------
        float64 array (cells, 2)
        """
        backend = get_backend(self.device)
        features = self._features(backend, X)
        if coords is not None:
            coords = check_coords(backend, coords, len(features))
        both = backend.xp.empty((len(features), 2))
        both[:, 1] = self.growth_probability(backend, features, coords)
        both[:, 0] = 1 - both[:, 1]
        return on_device_of(X, both)

    def predict(self, X: Array, coords: Array | None = None) -> Array:
        """The more probable class."""
        second = to_host(self.predict_proba(X, coords)[:, 1] > 0.5)
        return on_device_of(X, self.classes_[second.astype(np.intp)])

    def score(
        self, X: Array, y: Array, sample_weight: Array | None = None, coords: Array | None = None
    ) -> float:
        """The share of `y` that `predict` gets right."""
        right = to_host(self.predict(X, coords)) == to_host(y)
        return float(np.average(right, weights=_off_gpu(sample_weight)))

    def _samples(self, X: Array, y: Array) -> tuple[Floats, Floats]:
        """Training features, and labels as -1 and 1, on the host."""
        X, y = validate_data(self, _off_gpu(X), _off_gpu(y), dtype=np.float64)
        if type_of_target(y, input_name="y", raise_unknown=True) not in ("binary", "multiclass"):
            raise InputError("Unknown label type: y holds measurements; expected two classes.")
        self.classes_, second = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported. y holds {len(self.classes_)} "
                f"class{'es' * (len(self.classes_) > 1)}; expected growth and no growth."
            )
        if len(X) > MAX_SAMPLES or X.shape[1] > MAX_FEATURES:
            raise InputError(
                f"X has {len(X):,} samples of {X.shape[1]:,} features; the limit is "
                f"{MAX_SAMPLES:,} of {MAX_FEATURES}. Draw fewer."
            )
        return X, 2.0 * second - 1

    def _features(self, backend: Backend, X: Array) -> Array:
        check_is_fitted(self)
        if not is_on_gpu(X):
            kinds = [np.float64, np.float32]
            X = validate_data(self, X, reset=False, dtype=kinds, ensure_min_samples=0)
            return backend.asarray(X)
        X = backend.asarray(X, np.float32 if X.dtype == np.float32 else np.float64)
        return _finite_table(backend, "X", X, (len(X), self.n_features_in_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _off_gpu(array: Array) -> Array:
    """As `to_host`, but a data frame keeps its column names."""
    return to_host(array) if is_on_gpu(array) else array


def on_device_of(given: Array, result: Array) -> Array:
    return Backend("cuda").asarray(result) if is_on_gpu(given) else to_host(result)


def _finite_table(backend: Backend, name: str, table: Array, shape: tuple[int, int]) -> Array:
    if table.shape != shape:
        raise InputError(f"{name} has the shape {table.shape}; expected {shape}.")
    if not backend.xp.isfinite(table).all():
        raise InputError(f"{name} holds NaN or infinity; expected finite numbers.")
    return table


def check_coords(backend: Backend, coords: Array | None, rows: int) -> Array:
    if coords is None:
        raise InputError("A local model needs locations. Pass coords=, an x and a y for each row.")
    return _finite_table(backend, "coords", backend.asarray(coords, np.float64), (rows, 2))


def choices(name: str, values: Choices, *, whole: bool = False) -> Floats:
    """A setting or a list of them, as distinct rising numbers above 0."""
    try:
        found = np.unique(np.asarray(values, np.float64))
    except (TypeError, ValueError):
        found = np.empty(0)
    valid = np.isfinite(found) & (found > 0) & ((found == np.floor(found)) | (not whole))
    if not found.size or not valid.all():
        kind = "whole number" if whole else "number"
        raise InputError(f"{name} is {values!r}; expected a {kind} above 0, or a list of them.")
    return found


def accuracy_for(tol: float, max_iter: int, scale: float) -> Accuracy:
    """float32, unless its rounding could pass `tol`. `scale` is the largest C times K."""
    choices("tol", tol)
    choices("max_iter", max_iter, whole=True)
    single = tol >= 16 * np.finfo(np.float32).eps * max(scale, 32)
    return Accuracy(float(tol), int(max_iter), np.float32 if single else np.float64)


def logistic(backend: Backend, A: Array, B: Array, margins: Array) -> Array:
    """Platt's probability 1 / (1 + exp(A f + B)) of the decision values f."""
    return 1 / (1 + backend.xp.exp(backend.xp.minimum(A * margins + B, 80)))


def lower_medians(table: Floats) -> Floats:
    """Centred on these, whole numbers stay whole and most dummies are 0."""
    return np.quantile(table, 0.5, axis=0, method="lower") if len(table) else table.sum(axis=0)


def sparse_centre(table: Floats) -> Floats:
    """0 for the columns that often are, since scoring skips zeros, and else `lower_medians`."""
    often_zero = 10 * (abs(table) < 1e-12).sum(axis=0) > len(table)
    return np.where(often_zero, 0, lower_medians(table))


def warn_if_capped(capped: int, fits: int, max_iter: int) -> None:
    if capped:
        message = (
            f"{capped:,} of {fits:,} SVM fits stopped at max_iter={max_iter:,} before converging. "
            "Scale the features to 0..1, lower C, or raise max_iter."
        )
        note(message)
        warnings.warn(message, SolverCapWarning, stacklevel=3)


def search_results(rss: Floats, samples: int, **axes: NDArray[Any]) -> dict[str, Any]:
    """scikit-learn's `cv_results_` for a grid with one axis a setting, from squared errors."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    columns = {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "params": [dict(zip(axes, row, strict=True)) for row in rows],
        **{f"param_{name}": column for name, column in columns.items()},
        "rss": rss.ravel(),
        "mean_test_score": -rss.ravel() / samples,
        "rank_test_score": 1 + np.searchsorted(np.sort(rss.ravel()), rss.ravel()),
    }


def assign_folds(
    signs: Floats, folds: int, seed: int | None, groups: Array | None = None
) -> NDArray[np.int32]:
    """Shuffled folds with equal shares of each class, or folds that keep each group whole."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise InputError(f"cv is {folds!r}; expected 2 or more folds.")
    random = np.random.default_rng(seed)
    if groups is None:
        group, rank = np.arange(len(signs)), signs
    else:
        _, group, sizes = np.unique(to_host(groups), return_inverse=True, return_counts=True)
        if group.shape != signs.shape or len(sizes) < 2:
            raise InputError("groups must hold one label for each sample, and two labels at least.")
        rank = np.sign(np.bincount(group, signs)) * sizes
    # Dealt like cards, in order of class and size, so that the folds come out alike.
    fold_of_group = np.empty(len(rank), np.int32)
    fold_of_group[np.lexsort((random.random(len(rank)), rank))] = np.arange(len(rank)) % folds
    return fold_of_group[group]
