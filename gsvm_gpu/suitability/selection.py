"""Choosing drivers one at a time, by what each adds to an RBF SVM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.backends import Array, get_backend
from gsvm_gpu.backends.protocol.svm import kernel_scale
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import Choices, accuracy_for, assign_folds, choices
from gsvm_gpu.suitability.global_svm import GlobalSVM, cross_validate

_VALUES_PER_BATCH = 2**25


@dataclass(frozen=True)
class Selection:
    """Drivers by rank. `scores[i]` is the error of the first i + 1 together."""

    order: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def best(self) -> tuple[str, ...]:
        """The drivers with the least error together, by rank; the fewest, if errors tie."""
        return self.order[: int(np.argmin(self.scores)) + 1]


def select_forward(
    X: Array,
    y: Array,
    *,
    columns: Mapping[str, Sequence[int]],
    C: Choices = 1.0,
    gamma: Choices = 8.0,
    cv: int = 5,
    groups: Array | None = None,
    random_state: int | None = 0,
    device: str = "auto",
) -> Selection:
    """Rank all drivers, each time adding the one that leaves the least error.

    The error is the mean squared error of `GlobalSVM`'s out-of-fold probabilities, on the same
    folds throughout. Given lists of `C` or `gamma`, a subset is scored at its best pair.
    `columns` gives each driver's columns of `X`, which enter together. Ties go to the driver that
    it names first. Samples with one label in `groups` share a fold.
    """
    backend, svm = get_backend(device), GlobalSVM()
    X, signs = svm._samples(X, y)
    waiting = _masks(columns, X.shape[1])
    Cs, scales = choices("C", C), kernel_scale(choices("gamma", gamma))
    accuracy = accuracy_for(svm.tol, svm.max_iter, Cs[-1])
    fold = assign_folds(signs, cv, random_state, groups)
    per_batch = max(1, _VALUES_PER_BATCH // (len(X) * len(scales) * (X.shape[1] + len(Cs))))

    order, scores, chosen = [], [], np.zeros(X.shape[1], bool)
    while waiting:
        subsets, errors = chosen | np.array(list(waiting.values())), []
        for start in range(0, len(subsets), per_batch):
            batch = subsets[start : start + per_batch]
            # A scale of 0 hides a column from the kernel.
            kernels = (batch[:, None] * scales[:, None]).reshape(-1, X.shape[1])
            rss = cross_validate(backend, X, signs, fold, kernels, Cs, accuracy).rss
            errors += (rss.reshape(len(batch), -1).min(axis=1) / len(X)).tolist()
        order.append(list(waiting)[int(np.argmin(errors))])
        scores.append(min(errors))
        chosen |= waiting.pop(order[-1])
    return Selection(tuple(order), tuple(scores))


def _masks(columns: Mapping[str, Sequence[int]], features: int) -> dict[str, np.ndarray]:
    if not columns:
        raise InputError("columns is empty; expected each driver's name with its columns of X.")
    masks = {}
    for name, given in columns.items():
        places = np.asarray(given)
        whole = places.size and places.dtype.kind in "iu"
        if not whole or places.min() < 0 or places.max() >= features:
            raise InputError(
                f"Driver {name!r} has the columns {given!r}; expected one or more whole numbers "
                f"from 0 to {features - 1}."
            )
        masks[name] = np.isin(np.arange(features), places)
    return masks
