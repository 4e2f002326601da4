import numpy as np
import pytest
from scipy.special import expit
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from gsvm_gpu import GlobalSVM
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability import selection
from gsvm_gpu.suitability.estimator import assign_folds
from gsvm_gpu.suitability.selection import select_forward
from tests import references

COLUMNS = {"noise": [0], "soil": [3, 4], "road": [1], "slope": [2]}


def drivers(count):
    random = np.random.default_rng(0)
    X = np.column_stack([random.random((count, 3)), np.eye(3)[random.integers(3, size=count), :2]])
    logit = 10 * (X[:, 1] - 0.5) + 6 * (X[:, 2] - 0.5) + 2.5 * (X[:, 3] - X[:, 4])
    return X, (random.random(count) < expit(logit)).astype(int)


def select(X, y, **settings):
    return select_forward(X, y, **{"columns": COLUMNS, "gamma": 4, "device": "cpu"} | settings)


def test_ranks_and_curve_equal_a_loop_over_scikit_learn():
    X, y = drivers(400)
    folds = PredefinedSplit(assign_folds(2.0 * y - 1, 5, 0))

    def error(names):
        part = X[:, [column for name in names for column in COLUMNS[name]]]
        f = cross_val_predict(SVC(gamma=4), part, y, cv=folds, method="decision_function")
        A, B = references.platt(f, y == 1, np.ones(len(y)))
        return np.mean((y - expit(-A * f - B)) ** 2)

    order, scores = (), []
    for _ in COLUMNS:
        score, name = min((error([*order, name]), name) for name in COLUMNS if name not in order)
        order, scores = (*order, name), [*scores, score]
    found = select(X, y)
    assert found.order == order
    np.testing.assert_allclose(found.scores, scores, atol=2e-4)
    assert set(found.best) == {"road", "slope", "soil"}


def test_lists_groups_and_seed_score_as_the_global_svm_does(monkeypatch):
    X, y = drivers(150)
    settings = {"C": [0.5, 4], "gamma": [1, 9], "cv": 3, "random_state": 5}
    groups = np.arange(150) // 4
    found = select(X, y, groups=groups, **settings)
    svm = GlobalSVM(**settings, device="cpu").fit(X, y, groups=groups)
    assert found.scores[-1] == pytest.approx(-svm.cv_results_["mean_test_score"].max(), abs=1e-6)
    monkeypatch.setattr(selection, "_VALUES_PER_BATCH", 1)
    assert select(X, y, groups=groups, **settings) == found


def test_many_samples_are_scored_in_parts_that_keep_groups_whole():
    X, y = drivers(600)
    groups = np.arange(600) // 3
    fold, part = np.divmod(assign_folds(2.0 * y - 1, 15, 0, groups), 3)
    errors = []
    for rows in (part == each for each in range(3)):
        folds = PredefinedSplit(fold[rows])
        f = cross_val_predict(SVC(gamma=4), X[rows], y[rows], cv=folds, method="decision_function")
        A, B = references.platt(f, y[rows] == 1, np.ones(len(f)))
        errors.extend((y[rows] - expit(-A * f - B)) ** 2)
    found, whole = (select(X, y, groups=groups, max_samples=most) for most in (250, None))
    assert found.scores[-1] == pytest.approx(np.mean(errors), abs=2e-4)
    assert found.order == whole.order and found.scores != whole.scores


def test_a_rare_class_is_not_spread_too_thinly():
    X, _ = drivers(100)
    y = np.arange(100) < 7
    assert select(X, y, max_samples=10) == select(X, y, max_samples=None)
    with pytest.raises(InputError, match="max_samples is 0"):
        select(X, y, max_samples=0)


def test_ties_go_to_the_first_driver_and_the_smaller_subset():
    X, y = drivers(100)
    X[:, [0, 2]] = 3
    found = select(X, y, columns={"flat": [2], "also flat": [0], "road": [1]})
    assert found.order == ("road", "flat", "also flat")
    assert found.best == ("road",)


@pytest.mark.parametrize("columns", [{}, {"a": []}, {"a": [5]}, {"a": [-1]}, {"a": ["road"]}])
def test_bad_columns_are_named(columns):
    with pytest.raises(InputError, match="columns"):
        select(*drivers(30), columns=columns)


def test_both_devices_agree(cuda):
    X, y = drivers(40)
    settings = {"columns": {"noise": [0], "road": [1]}, "cv": 2}
    ours, theirs = select(X, y, **settings), select(X, y, **settings, device="cuda")
    assert theirs.order == ours.order
    np.testing.assert_allclose(theirs.scores, ours.scores, atol=1e-3)
