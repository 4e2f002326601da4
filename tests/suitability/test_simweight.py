import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gsvm_gpu import SimWeight
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.simweight import arrange_samples
from tests.samples import growth_samples


def brute_force(points, changed, cells, count, leave_out=False):
    distance = np.sqrt(((cells[:, None] - points) ** 2).sum(axis=2))
    if leave_out:
        np.fill_diagonal(distance, np.inf)
    nearest = np.argsort(distance, axis=1, kind="stable")[:, :count]
    with np.errstate(divide="ignore"):
        similarity = expit(1 / np.take_along_axis(distance, nearest, axis=1))
    return (similarity * changed[nearest]).mean(axis=1)


def relevance(X, y):
    return np.maximum(0, 1 - X[y == 1].std(axis=0) / X.std(axis=0))


def membership(X, y, cells, count):
    return SimWeight(count, device="cpu").fit(X, y).predict_proba(cells)[:, 1]


def test_the_worked_example(cpu):
    leaves = arrange_samples(np.array([[0.5], [-2], [1], [9]]), np.array([1, 1, -1, 1]), np.ones(1))
    found = cpu.simweight.memberships(np.zeros((1, 1)), leaves, 3, False)
    assert found[0] == pytest.approx(0.501085, abs=5e-7)


@pytest.mark.parametrize(
    ("samples", "features", "count"), [(33, 1, 1), (300, 5, 100), (1100, 20, 37), (2500, 2, 700)]
)
def test_memberships_equal_brute_force(samples, features, count):
    X, y, _ = growth_samples(samples + 150, features)
    X = X * np.geomspace(0.01, 1000, features) + 3e6
    X, y, cells = X[:samples], y[:samples], X[samples - 20 :]
    model = SimWeight(count, device="cpu").fit(X, y)
    np.testing.assert_allclose(model.relevance_, relevance(X, y))
    assert model.relevance_.any()
    scale = relevance(X, y) / X.std(axis=0)
    expected = brute_force(X * scale, y, cells * scale, count)
    np.testing.assert_allclose(model.predict_proba(cells)[:, 1], expected, atol=2e-6)


@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 127), st.booleans())
def test_ties_go_to_the_earlier_sample(seed, levels, count, leave_out):
    random = np.random.default_rng(seed)
    X, y = random.integers(levels, size=(128, 3)).astype(float), random.integers(2, size=128)
    cells = X if leave_out else random.integers(-2, 6, (50, 3)).astype(float)
    leaves = arrange_samples(X, 2.0 * y - 1, np.ones(3))
    found = Backend("cpu").simweight.memberships(cells, leaves, count, leave_out)
    np.testing.assert_allclose(found, brute_force(X, y, cells, count, leave_out), atol=1e-6)


def test_samples_a_step_above_and_below_a_cell_tie():
    random = np.random.default_rng(0)
    X, cells = 2.0 * random.integers(300, size=(400, 1)), np.arange(600.0)[:, None]
    y = (random.random(400) < 0.6 * (abs(X[:, 0] - 300) < 200)).astype(int)
    step = (relevance(X, y) / X.std())[0]
    nearest = np.argsort(abs(cells - X.T), axis=1, kind="stable")[:, :7]
    expected = expit(1 / (step * abs(cells - X[nearest, 0]) + 1e-30)) * y[nearest]
    np.testing.assert_allclose(membership(X, y, cells, 7), expected.mean(axis=1), atol=1e-6)


def test_a_cell_does_not_depend_on_the_others_or_on_threads():
    X, y, _ = growth_samples(2000)
    model = SimWeight(50, device="cpu").fit(X[:700], y[:700])
    with limit_threads(1):
        together = model.predict_proba(X)
    order = np.random.default_rng(0).permutation(len(X))
    with limit_threads(3):
        np.testing.assert_array_equal(model.predict_proba(X[order]), together[order])
    np.testing.assert_array_equal(model.predict_proba(X[900:901]), together[900:901])
    assert model.predict_proba(X[:0]).shape == (0, 2)


def test_repeated_cells_and_cells_that_differ_in_one_driver_equal_brute_force():
    X, y, _ = growth_samples(300)
    cells = np.random.default_rng(0).integers(0, 6, (3000, 4)) / 5
    found = SimWeight(10, device="cpu").fit(X, y).predict_proba(cells)[:, 1]
    np.testing.assert_allclose(found, membership(X, y, cells, 10), atol=1e-5)


def test_the_search_takes_the_best_area_with_each_sample_left_out():
    X, y, _ = growth_samples(300)
    model = SimWeight([200, 1, 25], device="cpu").fit(X, y)
    points = X * relevance(X, y) / X.std(axis=0)
    left_out = {k: brute_force(points, y, points, k, leave_out=True) for k in (1, 25, 200)}
    areas = [roc_auc_score(y, each) for each in left_out.values()]
    scores = model.cv_results_["mean_test_score"]
    # Near neighbours count 1 in float32, which ties memberships that float64 tells apart.
    np.testing.assert_allclose(scores, areas, atol=3e-3)
    assert scores[1] == pytest.approx(roc_auc_score(y, model.cv_probability_), abs=1e-12)
    assert model.n_neighbors_ == list(left_out)[np.argmax(areas)] == 25
    assert model.cv_results_["rank_test_score"][1] == 1
    np.testing.assert_allclose(model.cv_probability_, left_out[25], atol=2e-6)
    np.testing.assert_array_equal(model.predict_proba(X)[:, 1], membership(X, y, X, 25))


def test_constant_drivers_change_nothing():
    X, y, _ = growth_samples(200)
    wider = np.column_stack([X, np.full(200, 0.1), X[:, 0] * 1e-200])
    model = SimWeight(9, device="cpu").fit(wider, y)
    assert not model.relevance_[4:].any()
    wider[:, 4] = 7
    np.testing.assert_array_equal(model.predict_proba(wider)[:, 1], membership(X, y, X, 9))


def test_drivers_weigh_the_same_if_none_is_relevant():
    X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 50]
    y = (abs(X / [1, 50]).min(axis=1) > 0.6).astype(int)
    model = SimWeight(9, device="cpu").fit(X, y)
    assert not model.relevance_.any()
    points = X / X.std(axis=0)
    expected = brute_force(points, y, points, 9)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected, atol=2e-6)


def test_fewer_samples_than_neighbours_and_nothing_to_tell_them_apart():
    model = SimWeight(device="cpu").fit(np.ones((4, 2)), [0, 1, 1, 1])
    assert model.n_neighbors_ == 4
    assert model.predict_proba([[1, 1], [5, -5]])[:, 1].tolist() == [0.75, 0.75]


def test_a_changed_sample_far_away_counts_half():
    found = membership([[0], [1], [1.1]], [0, 1, 1], [[1e6], [-1e300]], 3)
    np.testing.assert_allclose(found, 1 / 3, atol=1e-6)


def test_bad_input_is_named():
    X, y, _ = growth_samples(20)
    for count in (0, 2.5, [], "many"):
        with pytest.raises(InputError, match="n_neighbors is"):
            SimWeight(count).fit(X, y)
    X[3, 1] = -1.7e308
    with pytest.raises(InputError, match="missing data"):
        SimWeight().fit(X, y)


@parametrize_with_checks([SimWeight(5, device="cpu")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
