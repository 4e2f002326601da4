import numpy as np
import pytest
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)

from gsvm_gpu.backends import to_host
from gsvm_gpu.suitability.forest import forest_probability, is_forest

FORESTS = [
    RandomForestClassifier(7, random_state=0),
    RandomForestClassifier(3, max_leaf_nodes=9, class_weight={0: 1, 1: 5}, random_state=0),
    RandomForestClassifier(2, min_samples_leaf=1000),
    ExtraTreesClassifier(5, random_state=0),
]


@pytest.mark.parametrize("forest", FORESTS, ids=["deep", "best first", "stumps", "extra"])
def test_a_forest_gives_scikit_learns_probabilities(backend, forest):
    random = np.random.default_rng(0)
    X = random.random((300, 4), np.float32)
    X[:, 3] = X[:, 3] > 0.5
    forest.fit(X, X[:, 0] + X[:, 3] * X[:, 1] + random.normal(0, 0.2, 300) > 0.8)
    thresholds = forest.estimators_[0].tree_.threshold.astype(np.float32)
    on_the_splits = random.choice(thresholds, (500, 4))
    smooth = np.linspace(0, 1, 4 * 200, dtype=np.float32).reshape(-1, 4)
    for rows in (X, X[:1], X[:17], on_the_splits, smooth):
        found = to_host(forest_probability(forest, backend, backend.asarray(rows)))
        np.testing.assert_allclose(found, forest.predict_proba(rows)[:, 1], atol=1e-6)


def test_only_the_plain_forests_are_taken_over():
    class Own(RandomForestClassifier):
        pass

    assert all(map(is_forest, FORESTS))
    assert not is_forest(Own()) and not is_forest(GradientBoostingClassifier())
