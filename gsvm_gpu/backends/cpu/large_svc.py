"""The final fit of a global SVM that has too many samples for libsvm to be quick."""

from typing import Self

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.dual import Reals
from gsvm_gpu.backends.cpu.fold_fits import solve_fold
from gsvm_gpu.backends.protocol.svm import Accuracy, kernel_scale


class LargeSVC:
    """The search's own solver, behind what is used of scikit-learn's SVC. Labels are -1 and 1."""

    def __init__(self, C: float, gamma: float, tol: float) -> None:
        # One fit is cheap, so it goes well past `tol`, to stay within libsvm's own error.
        self._C, self._gamma, self._accuracy = C, gamma, Accuracy(tol / 10, 2**62, np.float64)

    def fit(self, X: Reals, signs: Reals, sample_weight: Reals) -> Self:
        points = simd.aligned_zeros((X.shape[1], simd.padded(len(X))), np.float64)
        points[:, : len(X)] = (X - X.mean(axis=0)).T * kernel_scale(self._gamma)
        unused = np.empty((1, len(X))), np.empty(1, bool)
        beta, intercept, steps = solve_fold(
            points,
            signs * sample_weight,
            np.zeros(len(X), bool),
            np.array([self._C]),
            self._accuracy,
            *unused,
        )
        self.support_ = np.concatenate([np.flatnonzero(beta < 0), np.flatnonzero(beta > 0)])
        self.dual_coef_ = self._C * beta[None, self.support_]
        self.intercept_, self.n_iter_ = np.array([intercept]), np.array([steps])
        return self
