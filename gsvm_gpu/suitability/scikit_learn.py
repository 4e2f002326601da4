"""The probabilities of scikit-learn's fitted classifiers, on any device."""

from functools import partial
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.backends.protocol.forest import Trees


def classifier_probability(classifier: Any, backend: Backend, X: Array) -> Array:
    """P of the second class for each row of finite `X`. Both arrays are on the device.

    Forests and logistic regression are worked out there. Other classifiers get `X` on the host.
    """
    kind = type(classifier)  # Known by name, since the classes are slow to import.
    match kind.__module__.startswith("sklearn.") and kind.__name__:
        case "RandomForestClassifier" | "ExtraTreesClassifier":
            return _mean_vote(classifier, backend, X)
        case "LogisticRegression":
            # Not a matrix product, whose last bits would depend on the other rows.
            margins = backend.xp.full(len(X), classifier.intercept_[0], np.float64)
            for column, weight in enumerate(classifier.coef_[0].astype(np.float64)):
                margins += X[:, column].astype(np.float64) * weight
        case _ if hasattr(classifier, "predict_proba"):
            return backend.asarray(classifier.predict_proba(to_host(X))[:, 1])
        case _:
            margins = backend.asarray(classifier.decision_function(to_host(X)))
    return backend.scipy("special").expit(margins)


def _mean_vote(forest: Any, backend: Backend, X: Array) -> Array:
    trees = [each.tree_ for each in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    whole_vote = (2**32 - 1) // len(trees)  # Whole numbers add up the same in any order.
    links, limits = zip(*map(partial(_nodes, whole_vote), trees, roots), strict=True)
    tables = roots.astype(np.uint32), np.concatenate(links), np.concatenate(limits)
    nodes = Trees(*map(backend.asarray, tables))
    votes = backend.forest.sum_votes(backend.asarray(X, np.float32), nodes)
    return votes / (whole_vote * len(trees))


def _nodes(whole_vote: int, tree: Any, root: int) -> tuple[np.ndarray, np.ndarray]:
    links = np.column_stack([tree.feature, root + tree.children_left, root + tree.children_right])
    is_leaf, votes = tree.children_left < 0, np.rint(tree.value[:, 0, 1] * whole_vote)
    links = np.column_stack([links * ~is_leaf[:, None], votes * is_leaf]).astype(np.uint32)
    # Rounded down, a threshold parts float32 values just as it does in float64.
    limits = tree.threshold.astype(np.float32)
    return links, np.where(limits > tree.threshold, np.nextafter(limits, -np.inf), limits)
