import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import jaccard_score, roc_auc_score

from gsvm_gpu.errors import InputError
from gsvm_gpu.validation.bootstrap import auc_interval, figure_of_merit_interval
from gsvm_gpu.validation.roc import delong_test


def rivals(seed, blur=0, shape=(57, 68)):
    """A truth and two equally good scores of it."""
    fields = gaussian_filter(np.random.default_rng(seed).normal(size=(3, *shape)), (0, blur, blur))
    fields /= fields.std()
    return fields[0] > 0.5, fields[0] + fields[1], fields[0] + fields[2]


def plain_interval(metric, truth, first, second, where, side=10):
    rows, columns = np.nonzero(where)
    used, block = np.unique(rows // side * 100 + columns // side, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(used), np.full(len(used), 1 / len(used)), 40)
    gaps = [
        metric(truth[where], first[where], sample_weight=weights[block])
        - metric(truth[where], second[where], sample_weight=weights[block])
        for weights in draws
    ]
    return np.quantile(gaps, [0.025, 0.975])


@pytest.mark.parametrize(
    ("decimals", "side", "tolerance"), [(1, 10, 1e-12), (9, 10, 1e-4), (1, 1, 1e-12)]
)
def test_auc_interval_agrees_with_rescoring_each_draw(call, decimals, side, tolerance):
    truth, first, second = rivals(0)
    first, second, where = first.round(decimals), second.round(decimals), np.tri(57, 68, dtype=bool)
    found = call(
        auc_interval,
        first=first,
        second=second,
        truth=truth,
        where=where,
        block_side=side,
        resamples=40,
    )
    expected = plain_interval(roc_auc_score, truth, first, second, where, side)
    assert (found.low, found.high) == pytest.approx(expected, abs=tolerance)


def test_figure_of_merit_interval_agrees_with_rescoring_each_draw(call):
    truth, first, second = rivals(1)
    first, second, where = first > 1, second > 0.5, np.tri(57, 68, dtype=bool)
    found = call(
        figure_of_merit_interval,
        first=first,
        second=second,
        observed=truth,
        where=where,
        block_side=10,
        resamples=40,
    )
    expected = plain_interval(jaccard_score, truth, first, second, where)
    assert (found.low, found.high) == pytest.approx(expected)
    assert found.blocks == 21


def test_blocks_keep_their_coverage_on_clustered_maps_where_delong_does_not():
    covered = trusted = 0
    for seed in range(40):
        truth, first, second = rivals(seed, blur=2, shape=(160, 160))
        maps = {"first": first, "second": second, "truth": truth}
        found = auc_interval(**maps, block_side=20, resamples=200)
        covered += found.low < 0 < found.high
        trusted += delong_test(**maps).p_value > 0.05
    assert covered >= 34
    assert trusted <= 24


def test_no_growth_or_one_block_has_no_interval(call):
    truth, first, second = rivals(0)
    none = np.zeros_like(truth)
    assert call(auc_interval, first=first, second=second, truth=none).difference is None
    assert call(figure_of_merit_interval, first=none, second=none, observed=none).difference is None
    found = call(auc_interval, first=first, second=second, truth=truth, block_side=100)
    assert found.difference is not None
    assert found.low is None


def test_too_many_blocks_are_refused(call):
    truth, first, second = rivals(0, shape=(200, 200))
    with pytest.raises(InputError, match="expected 2 or more"):
        call(auc_interval, first=first, second=second, truth=truth, block_side=1)


def test_tall_blocks_are_counted_whole(call):
    truth, first, second = rivals(0, shape=(700, 3))
    truth[:600] = True
    first, second = truth | (first > 1), second > 0
    found = call(
        figure_of_merit_interval, first=first, second=second, observed=truth, block_side=600
    )
    merits = [jaccard_score(truth.ravel(), each.ravel()) for each in (first, second)]
    assert (found.difference, found.blocks) == (pytest.approx(merits[0] - merits[1]), 2)
