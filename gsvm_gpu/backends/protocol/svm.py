"""Solving SVM duals, fitting Platt sigmoids and scoring with an RBF model.

Every dual is: maximise sum(a) - 1/2 sum(a_i a_j y_i y_j K_ij), with 0 <= a_i <= w_i C and
sum(a_i y_i) = 0. A sample's label and weight travel together, as the signed weight y_i w_i.
Values of C must rise, because each solution is the start of the next.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gsvm_gpu.backends.protocol import Array

MAX_NEIGHBOURS = 4096
MAX_NEWTON_STEPS = 60
# Scaled features are held to this, so that their squares stay finite.
FARTHEST_POINT = 1e15
# A working set is solved until its violation is this share of the whole problem's.
WORKING_SET_PROGRESS = 0.1
# So often, the solver goes on along its net move, by at most so many times that move.
STEPS_PER_EXTRAPOLATION = 16
MAX_EXTRAPOLATION = 100


def kernel_scale(gamma: Array) -> Array:
    """The factor on features that turns exp(-gamma d^2) into 2^-d^2."""
    return np.sqrt(np.asarray(gamma) * math.log2(math.e))


class Accuracy(NamedTuple):
    """Stop where libsvm would with this `tol`, or after `max_iter` steps, working in `real`."""

    tol: float
    max_iter: int
    real: type[np.floating]


class LocalFits(NamedTuple):
    planes: Array
    """float64 (problems, Cs, features + 1): the coefficients, then the intercept."""
    margins: Array
    """real (problems, Cs, neighbours): each model's decision values on its own samples."""
    capped: Array
    """bool (problems, Cs): stopped by `max_iter`."""


class FoldFits(NamedTuple):
    margins: Array
    """real (kernels, Cs, samples): each sample's decision value when its fold is held out."""
    intercepts: Array
    """float64 (kernels, folds, Cs)."""
    steps: Array
    """int64 (kernels, folds, Cs): `max_iter` or more if that stopped the fit."""
    beta: Array
    """real (kernels, folds, samples): y a / C, at the last C."""


class RbfModel(NamedTuple):
    """f(x) = intercept + sum(weights_s 2^-|u - vectors_s|^2), where u = (x - centre) scale.

    If `expanded`, the power is u . vectors_s - |u|^2 instead, which takes half the arithmetic.
    """

    vectors: Array
    """real (support vectors, features)."""
    weights: Array
    """real (support vectors,)."""
    centre: Array
    """float64 (features,)."""
    scale: float
    intercept: float
    expanded: bool = False


class SvmPrimitives(Protocol):
    def solve_local(
        self, X: Array, neighbours: Array, signed_weights: Array, C: Array, accuracy: Accuracy
    ) -> LocalFits:
        """One linear SVM for each row of int32 `neighbours` and each float64 `C`.

        `X` (samples, features) and `signed_weights` (as `neighbours`) are `accuracy.real`.
        Samples of one class give zero coefficients and that class's sign as the intercept.
        """

    def solve_folds(
        self, points: Array, signed_weights: Array, fold: Array, C: Array, accuracy: Accuracy
    ) -> FoldFits:
        """One SVM for each kernel, held-out fold and float64 `C`.

        `points` (kernels, features, samples) are scaled so that K = 2^-|x - x'|^2. They and
        `signed_weights` (samples,) are `accuracy.real`; `fold` (samples,) is int32, from 0.
        Samples in fold -1 are never held out, and get no margin.
        """

    def fit_sigmoids(self, margins: Array, signed_weights: Array, ridge: float) -> Array:
        """float64 (problems, models, 2): A and B of P = 1 / (1 + exp(A f + B)).

        `margins` is (problems, models, samples) and `signed_weights` (problems, samples), of one
        type. Minimises the weighted log loss against Platt's smoothed targets + ridge A^2 / 2.
        """

    def rbf_margins(self, X: Array, model: RbfModel) -> Array:
        """Decision values, in the model's type, of float32 or float64 `X` (cells, features)."""

    def shorten_rbf(
        self, vectors: Array, weights: Array, rounding: Array, error: float, cells: int = 0
    ) -> tuple[Array, Array] | None:
        """Fewer vectors, and weights with which they give nearly the same sums.

        All arrays are float64, and on the host. At any point, sum(weights 2^-|u - vectors|^2) moves
        by at most e, where e^2 + |rounding x new weights|^2 / 2 <= error^2. None means that no
        short sum was found, or that this device maps a region sooner than it would find one.
        The more `cells` the region has, the longer the search may take.
        """

    def final_svc(self, samples: int) -> type | None:
        """A library's SVC for a final fit to so many samples, or None to use `solve_folds`."""

    def check_final_fit(self) -> str | None:
        """Try the library that makes final fits, once. If it is unusable, say what replaces it."""
