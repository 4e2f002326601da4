import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import (
    ExtraTreesClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from gsvm_gpu.backends import to_host
from gsvm_gpu.suitability.scikit_learn import classifier_probability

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
        found = to_host(classifier_probability(forest, backend, backend.asarray(rows)))
        np.testing.assert_allclose(found, forest.predict_proba(rows)[:, 1], atol=1e-6)


class Contrary(LogisticRegression):
    def predict_proba(self, X):
        return 1 - super().predict_proba(X)


@pytest.mark.parametrize("kind", [LogisticRegression, Contrary, LinearSVC])
def test_other_classifiers_give_their_own_probabilities(backend, kind):
    X = np.random.default_rng(0).random((100, 3), np.float32)
    model = kind().fit(X, X[:, 0] > X[:, 1])
    margins = model.decision_function(X) * (-1 if kind is Contrary else 1)
    found = to_host(classifier_probability(model, backend, backend.asarray(X)))
    np.testing.assert_allclose(found, expit(margins), atol=1e-6)
