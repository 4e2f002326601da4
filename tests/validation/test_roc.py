import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.validation.roc import RocCurve, auc, compare_rankings, delong_test, roc_curve
from tests.validation.known import with_fixtures


def test_tied_cells_enter_together(call):
    curve = call(
        roc_curve,
        scores=np.array([0.9, 0.8, 0.8, 0.6, 0.5, 0.5, 0.3, 0.1]),
        truth=[1, 1, 0, 1, 0, 0, 1, 0],
    )
    assert curve.auc == 0.71875
    assert curve.taken.tolist() == [0, 1, 3, 4, 6, 7, 8]
    assert curve.hits.tolist() == [0, 1, 2, 3, 3, 4, 4]


@with_fixtures
@given(st.integers(0, 999), st.sampled_from(["float32", "float64", "int16"]), st.integers(0, 6))
def test_auc_and_corners_agree_with_scikit_learn(call, seed, dtype, decimals):
    rng = np.random.default_rng(seed)
    truth = rng.random(5000) < 0.4
    scores = ((rng.normal(size=5000) + truth) ** 3).round(decimals).astype(dtype)
    curve = call(roc_curve, scores=scores, truth=truth)
    assert curve.auc == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-12)
    x, y, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert call(auc, scores=scores, truth=truth) == curve.auc
    assert np.trapezoid(curve.hit_rate, curve.false_alarm_rate) == pytest.approx(curve.auc)
    corners = set(zip(curve.false_alarm_rate, curve.hit_rate, strict=True))
    assert corners <= set(zip(x, y, strict=True))
    thin = call(RocCurve.thinned, curve, 100)
    assert len(thin.hits) <= 101
    assert np.trapezoid(thin.hit_rate, thin.false_alarm_rate) == pytest.approx(curve.auc, abs=5e-3)


def test_extreme_scores_keep_their_order(call):
    scores = np.array([-np.inf, -1e308, -1e-320, -0.0, 0.0, 1e-320, 1e308, np.inf] * 2)
    ranks = np.unique(scores, return_inverse=True)[1]
    for seed in range(20):
        truth = np.random.default_rng(seed).permutation(16) < 6
        assert call(auc, scores=scores, truth=truth) == pytest.approx(
            metrics.roc_auc_score(truth, ranks)
        )


def test_pairs_past_32_bits_on_any_number_of_threads(call):
    rng = np.random.default_rng(0)
    truth = rng.random((1100, 1001)) < 0.1
    scores = rng.random(truth.shape, np.float32) + np.float32(0.2) * truth
    found = []
    for threads in (1, 3):
        with limit_threads(threads):
            found.append(call(auc, scores=scores, truth=truth))
    assert found[0] == found[1]
    assert found[0] == pytest.approx(metrics.roc_auc_score(truth.ravel(), scores.ravel()))


@with_fixtures
@given(st.integers(0, 999))
def test_delong_agrees_with_the_pairwise_definition(call, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(150) < 40
    first, second = (rng.normal(size=(2, 150)) + truth * [[1], [0.5]]).round(1)
    wins = [(np.sign(s[truth, None] - s[~truth]) + 1) / 2 for s in (first, second)]
    covariance = np.cov([w.mean(1) for w in wins]) / 40 + np.cov([w.mean(0) for w in wins]) / 110
    z = (wins[0].mean() - wins[1].mean()) / np.sqrt([1, -1] @ covariance @ [1, -1])
    test = call(delong_test, first=first, second=second, truth=truth)
    assert (test.z, test.p_value) == pytest.approx((z, 2 * norm.sf(abs(z))))
    both = call(compare_rankings, scores={"a": first, "b": second}, truth=truth)
    assert both.tests["b", "a"].z == -test.z


def test_one_class_and_equal_rankings_are_undefined(call):
    scores = np.arange(6.0)
    assert call(auc, scores=scores, truth=np.zeros(6)) is None
    assert call(auc, scores=scores, truth=np.ones(6)) is None
    assert call(auc, scores=np.empty(0), truth=[]) is None
    test = call(delong_test, first=scores, second=2 * scores, truth=[0, 1, 0, 1, 1, 0])
    assert (test.difference, test.standard_error, test.z, test.p_value) == (0, 0, None, None)


def test_cells_outside_where_and_nan_are_left_out(call):
    assert (
        call(auc, scores=np.array([1, 2, 3, np.nan]), truth=[0, 1, 0, 0], where=[1, 1, 0, 1]) == 1
    )


def test_class_codes_are_not_taken_for_truth(call):
    with pytest.raises(InputError, match="truth holds 4"):
        call(auc, scores=np.arange(3), truth=[0, 1, 4])
