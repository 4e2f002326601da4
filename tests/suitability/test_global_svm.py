import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from gsvm_gpu import GlobalSVM
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.protocol.svm import Accuracy, kernel_scale
from gsvm_gpu.suitability.estimator import SolverCapWarning, assign_folds
from tests import references
from tests.samples import growth_samples


def libsvm_out_of_fold(X, y, fold, weights, **settings):
    return cross_val_predict(
        SVC(tol=1e-8, **settings),
        X,
        y,
        cv=PredefinedSplit(fold),
        method="decision_function",
        params={"sample_weight": weights},
    )


@pytest.mark.parametrize("count", [33, 700])
@pytest.mark.parametrize(
    ("accuracy", "tolerance"),
    [(Accuracy(1e-3, 10**7, np.float32), 2e-2), (Accuracy(1e-8, 10**7, np.float64), 2e-4)],
)
def test_the_batched_solver_equals_libsvm(cpu, count, accuracy, tolerance):
    X, y, _ = growth_samples(count)
    X[:, 1], X[-10:] = 3, X[:10]
    weights, fold = np.linspace(0.2, 2, count), np.arange(count, dtype=np.int32) % 3
    C, gamma = np.array([0.1, 1, 30]), np.array([0.5, 40])
    points = (X.T * kernel_scale(gamma)[:, None, None]).astype(accuracy.real)
    signed = (weights * (2 * y - 1)).astype(accuracy.real)
    fits = cpu.svm.solve_folds(points, signed, fold, C, accuracy)
    assert (fits.steps < accuracy.max_iter).all()
    for (row, column), _ in np.ndenumerate(fits.margins[..., 0]):
        expected = libsvm_out_of_fold(X, y, fold, weights, C=C[column], gamma=gamma[row])
        np.testing.assert_allclose(fits.margins[row, column], expected, atol=tolerance)


@pytest.mark.parametrize("cells", [0, 1, 31, 33, 1000])
@pytest.mark.parametrize(("tol", "tolerance"), [(1e-3, 1e-4), (1e-7, 1e-10)])
@pytest.mark.parametrize("gamma", [8, 200])
def test_decision_values_equal_libsvm(cells, tol, tolerance, gamma):
    X, y, _ = growth_samples(300)
    weights = np.arange(300) % 3
    new = np.random.default_rng(1).random((1001, 4))
    model = GlobalSVM(C=8, gamma=gamma, tol=tol, device="cpu").fit(X, y, sample_weight=weights)
    libsvm = SVC(C=8, gamma=gamma, tol=tol).fit(X, y, sample_weight=weights)
    expected = libsvm.decision_function(new)[:cells]
    np.testing.assert_allclose(model.decision_function(new[:cells]), expected, atol=tolerance)


def kernel_sums(points, vectors, weights):
    return np.exp2(-cdist(points, vectors, "sqeuclidean")) @ weights


@given(st.integers(0, 999), st.integers(1, 2), st.sampled_from([1e-2, 1e-4]))
def test_a_shortened_sum_is_within_its_bound_everywhere(seed, features, error):
    random = np.random.default_rng(seed)
    vectors, weights = random.random((600, features)) * 2, random.uniform(-4, 4, 600)
    vectors[-50:] = vectors[:50]
    fewer, short = Backend("cpu").svm.shorten_rbf(vectors, weights, np.full(600, 1e-9), error)
    points = np.vstack([vectors, random.normal(1, 2, (2000, features))])
    moved = kernel_sums(points, fewer, short) - kernel_sums(points, vectors, weights)
    assert abs(moved).max() <= error and len(fewer) <= 400


@pytest.mark.parametrize("seed", [0, 1])
def test_moved_vectors_are_fewer_and_keep_the_bound(cpu, seed):
    random = np.random.default_rng(seed)
    vectors, weights = random.random((500, 7)) * 0.5, random.choice([-4.0, 4.0], 500)
    arguments = vectors, weights, np.full(500, 1e-7), 0.06
    moved, short = cpu.svm.shorten_rbf(*arguments, cells=10**8)
    both, difference = np.vstack([vectors, moved]), np.append(weights, -short)
    assert difference @ kernel_sums(both, both, difference) <= 0.06**2
    assert len(moved) < 0.7 * len(cpu.svm.shorten_rbf(*arguments)[0])


def test_a_sum_of_distant_vectors_is_not_shortened(cpu):
    vectors = np.random.default_rng(0).random((300, 3)) * 100
    assert cpu.svm.shorten_rbf(vectors, np.ones(300), np.full(300, 1e-7), 1e-3) is None


@pytest.mark.parametrize(("C", "gamma", "features"), [(1, 0.5, 5), (16, 2, 3), (4, 30, 2)])
def test_probabilities_from_the_shortened_sum_equal_libsvms(C, gamma, features):
    X, y, _ = growth_samples(900, features)
    model, libsvm = GlobalSVM(C, gamma, cv=2, device="cpu").fit(X, y), SVC(C=C, gamma=gamma)
    cells = np.random.default_rng(0).uniform(-0.5, 1.5, (3000, features))
    A, B = model.sigmoid_
    expected = expit(-A * libsvm.fit(X, y).decision_function(cells) - B)
    np.testing.assert_allclose(model.predict_proba(cells)[:, 1], expected, atol=2e-4)


def test_the_search_scores_out_of_fold_probabilities():
    X, y, _ = growth_samples(400)
    model = GlobalSVM(C=[4, 0.5], gamma=[1, 8, 300], cv=5, device="cpu").fit(X, y)
    fold, ones, expected = assign_folds(2.0 * y - 1, 5, 0), np.ones(400), []
    for settings in model.cv_results_["params"]:
        f = libsvm_out_of_fold(X, y, fold, ones, **settings)
        a, b = references.platt(f, y == 1, ones, ridge=1e-3)
        expected.append((((y - expit(-(a * f + b))) ** 2).sum(), a, b))
    rss, a, b = np.array(expected).T
    np.testing.assert_allclose(model.cv_results_["rss"], rss, rtol=2e-3)
    best = rss.argmin()
    assert model.cv_results_["params"][best] == {"C": model.C_, "gamma": model.gamma_}
    p = expit(-(a[best] * model.decision_function(X) + b[best]))
    np.testing.assert_allclose(model.predict_proba(X), np.column_stack([1 - p, p]), atol=1e-3)


def test_folds_keep_classes_even_and_groups_whole():
    signs = np.repeat([1.0, -1.0], [30, 70])
    fold = assign_folds(signs, 10, seed=0)
    assert np.bincount(fold[:30]).tolist() == [3] * 10
    assert np.bincount(fold[30:]).tolist() == [7] * 10
    fold = assign_folds(signs, 10, seed=0, groups=np.arange(100) // 5)
    assert not np.ptp(fold.reshape(20, 5), axis=1).any()
    assert np.bincount(fold).tolist() == [10] * 10


def test_two_samples_are_enough():
    model = GlobalSVM(device="cpu").fit([[0.0], [1.0]], ["no", "yes"])
    assert np.isfinite(model.predict_proba([[0.5]])).all()


def test_the_iteration_cap_is_reported():
    X, y, _ = growth_samples(200)
    with pytest.warns(SolverCapWarning, match="10 of 10 SVM fits"):
        GlobalSVM(C=1, gamma=1, max_iter=5, device="cpu").fit(X, y)


@parametrize_with_checks(
    [GlobalSVM(C=1, gamma=1, device="cpu")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated samples fall in other folds"
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("tol", "within"), [(1e-3, 3e-3), (1e-7, 1e-4)])
@pytest.mark.parametrize(("C", "gamma", "features"), [(1, 4, 4), (16, 32, 2), (0.01, 0.5, 20)])
def test_the_final_fit_of_many_samples_equals_libsvms(monkeypatch, C, gamma, features, tol, within):
    monkeypatch.setattr("gsvm_gpu.backends.cpu.svm._MAX_FOR_LIBSVM", 0)
    X, y, _ = growth_samples(901, features)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(X))
    ours = GlobalSVM(C, gamma, cv=2, tol=tol, device="cpu").fit(X, y, weights)
    theirs = SVC(C=C, gamma=gamma, tol=1e-8).fit(X, y, weights)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=within)
    assert abs(ours.dual_coef_.sum()) < 1e-9 and weights[ours.support_].all()
    assert (np.sign(ours.dual_coef_[0]) == 2 * y[ours.support_] - 1).all()
