from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from gsvm_gpu import LocalLogistic
from gsvm_gpu.errors import InputError
from gsvm_gpu.suitability import local_logistic
from gsvm_gpu.suitability.estimator import SolverCapWarning
from tests import references
from tests.samples import growth_samples


def fit(X, y, coords, **settings):
    return LocalLogistic(**{"bandwidth": 30, "C": 1, "device": "cpu"} | settings).fit(X, y, coords)


@pytest.mark.parametrize(("bandwidth", "C"), [(12, 1000), (30, 0.1), (90, [0.01, 0.1, 8])])
def test_models_equal_scikit_learn(bandwidth, C):
    X, y, coords = growth_samples(200)
    model = fit(X, y, coords, bandwidth=bandwidth, C=C)
    nearest, weights = references.neighbourhoods(coords, bandwidth)
    mixed = np.flatnonzero(np.ptp(y[nearest], axis=1))[::9]
    assert len(mixed) > 10
    for at in mixed:
        theirs = LogisticRegression(alpha=1 / model.C_, solver="newton-cholesky", tol=1e-12)
        theirs.fit(X[nearest[at]], y[nearest[at]], sample_weight=weights[at])
        np.testing.assert_allclose(model.coef_[at], theirs.coef_[0], atol=1e-5)
        np.testing.assert_allclose(model.intercept_[at], theirs.intercept_[0], atol=1e-5)


@given(st.integers(0, 99), st.sampled_from([1e-3, 1, 1e4]), st.sampled_from([1e-3, 1, 1e4]))
def test_the_gradient_vanishes_with_raw_collinear_and_separable_features(seed, unit, C):
    X, y, coords = growth_samples(60, seed=seed)
    X[:, 1], X[:, 2] = X[:, 0], 5
    X = X**3 * unit
    model = fit(X + 1000 * unit, y, coords, bandwidth=10, C=C)
    nearest, weights = references.neighbourhoods(coords, 10)
    odds = np.einsum("skd,sd->sk", X[nearest] + 1000 * unit, model.coef_)
    residual = weights * (y[nearest] - expit(odds + model.intercept_[:, None]))
    gradient = np.einsum("sk,skd->sd", residual, (X - X.mean(axis=0))[nearest]) - model.coef_ / C
    mixed = np.ptp(y[nearest], axis=1) > 0
    np.testing.assert_allclose(gradient[mixed] / unit, 0, atol=1e-5)
    np.testing.assert_allclose(residual[mixed].sum(axis=1), 0, atol=1e-5)


def test_a_neighbourhood_of_one_class_gives_its_smoothed_share():
    X, _, coords = growth_samples(60)
    y = np.arange(60) % 2
    coords[y == 1] += 1e5
    model = fit(X, y, coords, bandwidth=8)
    weight = references.neighbourhoods(coords, 8)[1].sum(axis=1)
    assert not model.coef_.any()
    np.testing.assert_allclose(model.cv_probability_, (y * weight + 1) / (weight + 2))


def test_the_search_scores_each_sample_by_the_model_that_left_it_out():
    X, y, coords = growth_samples(150)
    model = fit(X, y, coords, bandwidth=[10, 60], C=[0.1, 10])
    errors = []
    for settings in model.cv_results_["params"]:
        alone = fit(X, y, coords, **settings)
        errors.append(((y - expit((alone.coef_ * X).sum(axis=1) + alone.intercept_)) ** 2).sum())
    np.testing.assert_allclose(model.cv_results_["rss"], errors, rtol=1e-6)
    best = model.cv_results_["params"][np.argmin(errors)]
    assert {"bandwidth": model.bandwidth_, "C": model.C_} == best


@pytest.mark.parametrize(("n_models", "count"), [(None, 30), (4, 4)])
def test_prediction_equals_brute_force(n_models, count):
    X, y, coords = growth_samples(200)
    model = fit(X[:120], y[:120], coords[:120], n_models=n_models)
    plain = SimpleNamespace(**vars(model), sigmoid_=np.tile([-1, 0], (120, 1)))
    expected = references.local_probability(plain, X, coords, count)
    np.testing.assert_allclose(model.predict_proba(X, coords)[:, 1], expected, atol=1e-5)


def test_batches_change_nothing(monkeypatch):
    X, y, coords = growth_samples(70)
    whole = fit(X, y, coords)
    monkeypatch.setattr(local_logistic, "_VALUES_PER_BATCH", 1000)
    np.testing.assert_allclose(fit(X, y, coords).coef_, whole.coef_, atol=1e-12)


def test_the_cap_on_steps_is_reported(monkeypatch):
    monkeypatch.setattr(local_logistic, "_MAX_STEPS", 1)
    with pytest.warns(SolverCapWarning, match="70 of 70 logistic fits"):
        fit(*growth_samples(70))


def test_two_samples_are_enough_and_places_are_needed():
    X, y, coords = growth_samples(2)
    assert fit(X, y, coords).bandwidth_ == 1
    with pytest.raises(InputError, match="needs locations"):
        fit(X, y, None)


def test_both_devices_agree(cuda):
    X, y, coords = growth_samples(70)
    settings = {"bandwidth": [6, 31], "C": [1, 100]}
    ours = fit(X, y, coords, **settings)
    theirs = fit(*map(cuda.asarray, (X, y, coords)), **settings, device="cuda")
    np.testing.assert_allclose(theirs.cv_results_["rss"], ours.cv_results_["rss"], rtol=1e-6)
    np.testing.assert_allclose(
        theirs.predict_proba(X, coords + 5), ours.predict_proba(X, coords + 5), atol=1e-5
    )
