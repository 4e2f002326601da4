import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from gsvm_gpu import LocalSVM
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability.estimator import SolverCapWarning
from tests import references
from tests.samples import growth_samples


def fit(X, y, coords, **settings):
    return LocalSVM(**{"bandwidth": 40, "C": 1, "device": "cpu"} | settings).fit(
        X, y, coords=coords
    )


def assert_equals_libsvm(model, X, y, coords, C, tolerance, every=7):
    nearest, weights = references.neighbourhoods(coords, model.bandwidth_)
    checked = 0
    for focal in range(0, len(X), every):
        near, weight = nearest[focal], weights[focal]
        if len(set(y[near][weight > 0])) < 2:
            continue
        libsvm = references.linear_svc(X[near], y[near], weight, C)
        coef, f = model.coef_[focal], X[near] @ model.coef_[focal] + model.intercept_[focal]
        # At the optimum, our primal objective meets libsvm's dual.
        primal = coef @ coef / 2 + C * weight @ np.maximum(0, 1 - (2 * y[near] - 1) * f)
        dual = np.abs(libsvm.dual_coef_).sum() - (libsvm.coef_**2).sum() / 2
        assert primal == pytest.approx(dual, rel=tolerance / 4, abs=tolerance * C / 10)
        np.testing.assert_allclose(f, libsvm.decision_function(X[near]), atol=tolerance)
        checked += 1
    assert checked > 5


@pytest.mark.parametrize("bandwidth", [7, 31, 33, 160])
@pytest.mark.parametrize("C", [0.1, 1, 30])
@pytest.mark.parametrize(("tol", "tolerance"), [(1e-3, 2e-2), (1e-8, 2e-4)])
def test_models_equal_libsvm(bandwidth, C, tol, tolerance):
    X, y, coords = growth_samples(200)
    model = fit(X, y, coords, bandwidth=bandwidth, C=C, tol=tol)
    assert_equals_libsvm(model, X, y, coords, C, tolerance)


def test_warm_starts_reach_the_same_models():
    X, y, coords = growth_samples(200)
    model = fit(X, y, coords, C=[0.01, 0.1, 8], tol=1e-7)
    assert model.C_ == 8
    assert_equals_libsvm(model, X, y, coords, 8, 2e-4)


def test_duplicates_and_constant_drivers():
    X, y, coords = growth_samples(200)
    X[:, 1] = 0.7
    X[100:], coords[150:] = X[:100], coords[:50]
    model = fit(X, y, coords, tol=1e-8)
    assert_equals_libsvm(model, X, y, coords, 1, 2e-4)
    assert not model.coef_[:, 1].any()


def test_features_far_from_zero_lose_nothing():
    X, y, coords = growth_samples(200)
    near, far = fit(X, y, coords), fit(X + 1e6, y, coords)
    np.testing.assert_allclose(
        far.predict_proba(X + 1e6, coords + 3), near.predict_proba(X, coords + 3), atol=5e-3
    )


def test_sigmoids_and_the_search_score_follow_their_definitions():
    X, y, coords = growth_samples(120)
    model = fit(X, y, coords, bandwidth=25, C=4, tol=1e-7)
    own = []
    for focal, (near, weight) in enumerate(
        zip(*references.neighbourhoods(coords, 25), strict=True)
    ):
        f = X @ model.coef_[focal] + model.intercept_[focal]
        a, b = references.platt(f[near], y[near] == 1, weight, ridge=1e-7)
        own.append(expit(-(a * f[focal] + b)))
    np.testing.assert_allclose(model.cv_probability_, own, atol=1e-4)
    assert model.cv_results_["rss"] == pytest.approx([((y - own) ** 2).sum()], rel=1e-4)


def test_a_neighbourhood_of_one_class_gives_its_smoothed_share():
    X, _, coords = growth_samples(100)
    coords[50:] += 1e5
    y = np.arange(100) // 50
    model = fit(X, y, coords, bandwidth=10)
    weight = references.neighbourhoods(coords, 10)[1].sum(axis=1)
    np.testing.assert_allclose(model.cv_probability_, (y * weight + 1) / (weight + 2), atol=1e-5)
    assert not model.coef_.any()
    np.testing.assert_array_equal(model.intercept_, 2 * y - 1)


@pytest.mark.parametrize("count", [2, 3, 12, 41])
def test_fewer_samples_than_the_bandwidth(count):
    X, y, coords = growth_samples(count)
    model = fit(X, y, coords)
    assert model.bandwidth_ == count - 1
    assert np.isfinite(model.predict_proba(X, coords + 1)).all()


def test_samples_all_in_one_place_weigh_the_same():
    X, y, coords = growth_samples(30)
    model = fit(X, y, coords * 0, bandwidth=10, tol=1e-8)
    libsvm = references.linear_svc(X[1:11], y[1:11], np.ones(10), 1)
    np.testing.assert_allclose(model.coef_[0], libsvm.coef_[0], atol=1e-5)
    assert np.isfinite(model.predict_proba(X, coords * 0)).all()


def test_the_search_takes_the_least_error():
    X, y, coords = growth_samples(300)
    model = fit(X, y, coords, bandwidth=[80, 10, 30], C=[4, 0.25])
    alone = [
        fit(X, y, coords, **each).cv_results_["rss"][0] for each in model.cv_results_["params"]
    ]
    np.testing.assert_allclose(model.cv_results_["rss"], alone, rtol=5e-3)
    best = model.cv_results_["params"][np.argmin(alone)]
    assert best == {"bandwidth": model.bandwidth_, "C": model.C_}


def test_one_C_per_model_takes_each_samples_best():
    X, y, coords = growth_samples(150)
    each = [fit(X, y, coords, C=C, tol=1e-7).cv_probability_ for C in (0.5, 8)]
    model = fit(X, y, coords, C=[0.5, 8], C_per_model=True, tol=1e-7)
    least = np.abs(y - np.array(each)).min(axis=0)
    np.testing.assert_allclose(np.abs(y - model.cv_probability_), least, atol=1e-3)
    assert set(model.C_) == {0.5, 8}


@given(st.integers(0, 1000), st.integers(1, 70), st.integers(0, 700), st.booleans())
def test_prediction_equals_brute_force(seed, n_models, cells, on_a_grid):
    X, y, coords = growth_samples(60, seed=seed)
    X_new, _, places = (each[:cells] for each in growth_samples(700, seed=seed + 1))
    if on_a_grid:  # Ties, and cells on top of one or more samples.
        coords, places = coords // 80, places // 80
    model = fit(X, y, coords, bandwidth=15, n_models=n_models)
    expected = references.local_probability(model, X_new, places, n_models)
    np.testing.assert_allclose(model.predict_proba(X_new, places)[:, 1], expected, atol=2e-5)


def test_near_ties_on_a_grid_of_fractional_cells_fall_as_in_float64():
    X, y, _ = growth_samples(1600)
    places = np.indices((40, 40)).reshape(2, -1).T * [99.92, 99.95] + [213_729.9, 954_550.3]
    sampled = np.random.default_rng(0).permutation(1600)[:500]
    model = fit(X[sampled], y[sampled], places[sampled], bandwidth=10)
    expected = references.local_probability(model, X, places, 10)
    np.testing.assert_allclose(model.predict_proba(X, places)[:, 1], expected, atol=2e-5)


def test_zigzagging_fits_end_within_a_thousand_steps():
    X, y, coords = growth_samples(2000, features=5)
    model = fit(X, y, coords, C=16, max_iter=1000)
    assert_equals_libsvm(model, X, y, coords, 16, 5e-2, every=97)


def test_a_raster_is_predicted_the_same_in_any_windows():
    X, y, coords = growth_samples(500)
    model = fit(X, y, (coords - coords.min(axis=0)) // 8)
    places = np.indices((130, 101)).reshape(2, -1).T
    cells = np.random.default_rng(0).random((len(places), 4))
    whole = model.predict_proba(cells, places)
    parts = [model.predict_proba(cells[at::3], places[at::3]) for at in range(3)]
    for at, part in enumerate(parts):
        np.testing.assert_array_equal(part, whole[at::3])
    expected = references.local_probability(model, cells[::5], places[::5], 40)
    np.testing.assert_allclose(whole[::5, 1], expected, atol=2e-5)


def test_the_iteration_cap_is_reported():
    with pytest.warns(SolverCapWarning, match="of 100 SVM fits stopped at max_iter=3"):
        fit(*growth_samples(100), max_iter=3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandwidth": 2.5}, "whole number"),
        ({"bandwidth": []}, "bandwidth"),
        ({"C": -1}, "C is -1"),
        ({"C": "big"}, "C is 'big'"),
        ({"n_models": 0}, "n_models"),
        ({"tol": 0}, "tol"),
        ({"device": "tpu"}, "tpu"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        fit(*growth_samples(20), **settings)


def test_bad_arrays_are_named():
    X, y, coords = growth_samples(20)
    with pytest.raises(InputError, match="coords="):
        fit(X, y, None)
    with pytest.raises(InputError, match=r"\(19, 2\); expected \(20, 2\)"):
        fit(X, y, coords[1:])
    with pytest.raises(InputError, match="1 class"):
        fit(X, y * 0, coords)
    with pytest.raises(InputError, match="NaN"):
        fit(X, y, coords).predict_proba(X, coords * np.nan)
    with pytest.raises(InputError, match="coords="):
        fit(X, y, coords).predict_proba(X)
