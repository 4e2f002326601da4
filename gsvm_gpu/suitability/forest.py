"""A fitted random forest of scikit-learn's, mapped on our own devices."""

from functools import partial
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.protocol.forest import Trees

_FORESTS = ("RandomForestClassifier", "ExtraTreesClassifier")


def is_forest(estimator: Any) -> bool:
    """By name, since the classes are slow to import. A subclass may predict in its own way."""
    kind = type(estimator)
    return kind.__module__.startswith("sklearn.") and kind.__name__ in _FORESTS


def forest_probability(forest: Any, backend: Backend, X: Array) -> Array:
    """`forest.predict_proba(X)[:, 1]` to about 1e-7, for finite `X` on the device."""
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
