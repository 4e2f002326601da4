"""A cell's score has the same bits whichever cells share its call, so tiles cannot show."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from gsvm_gpu.pipeline.estimators import growth_probability, log_odds
from gsvm_gpu.suitability.global_svm import GlobalSVM
from gsvm_gpu.suitability.kernel_logistic import KernelLogistic
from gsvm_gpu.suitability.local_logistic import LocalLogistic
from gsvm_gpu.suitability.local_search import LocalClassifier
from gsvm_gpu.suitability.local_svm import LocalSVM
from gsvm_gpu.suitability.simweight import SimWeight

PARTS = {
    "wide svm": GlobalSVM(4, 0.125, cv=2, device="cpu"),
    "narrow svm": GlobalSVM(4, 60, cv=2, device="cpu"),
    "local svm": LocalSVM(30, 1, n_models=12, device="cpu"),
    "local logistic": LocalLogistic(30, 1, device="cpu"),
    "kernel logistic": KernelLogistic(landmarks=18, refits=5, device="cpu"),
    "narrow kernel logistic": KernelLogistic(gamma=40, landmarks=18, refits=2, device="cpu"),
    "simweight": SimWeight(20, device="cpu"),
    "forest": RandomForestClassifier(5, random_state=0),
    "logistic": LogisticRegression(),
}


def region(aspect):
    """The table and places of 20 x 60 cells. Some drivers are 0 over whole districts."""
    random = np.random.default_rng(0)
    rows, columns = np.indices((20, 60)).reshape(2, -1)
    X = random.random((len(rows), 7), np.float32)
    X[:, 4] *= columns > 40
    X[:, 5] = rows < 5
    X[:, 6] *= random.random(len(X)) < 0.05
    grew = X[:, 0] + X[:, 4] + random.normal(0, 0.5, len(X)) > 0.7
    return X, grew, np.column_stack([columns, rows * aspect]).astype(float)


def scores(part, backend, X, places):
    found = [score(part, backend, X, places) for score in (growth_probability, log_odds)]
    if isinstance(part, KernelLogistic):
        found += list(part.log_odds(backend, X, refits=True))
        np.testing.assert_array_equal(found[1], found[2])
    return np.array(found)


@pytest.mark.parametrize(
    ("name", "aspect"), [*((name, 1) for name in PARTS), ("local svm", 1.0371)]
)
def test_a_score_does_not_depend_on_the_other_cells(cpu, name, aspect):
    (X, grew, places), random = region(aspect), np.random.default_rng(1)
    part, samples = PARTS[name], random.choice(len(X), 250, replace=False)
    where = [places[samples]] if isinstance(part, LocalClassifier) else []
    part.fit(X[samples], grew[samples], *where)
    together = scores(part, cpu, X, places)
    assert np.ptp(together, axis=1).all()
    for length in (1, 1, 2, 3, 7, 15, 16, 17, 33, 60, 257, 1199):
        start = random.integers(len(X) - length)
        for cells in (start + np.arange(length), random.integers(len(X), size=length)):
            apart = scores(part, cpu, X[cells], places[cells])
            np.testing.assert_array_equal(apart, together[:, cells])
