import numpy as np
import pytest

from gsvm_gpu.validation.density import correlation, density_change


def test_correlation_agrees_with_numpy_far_from_zero(call):
    first, noise, chance = np.random.default_rng(0).random((3, 400, 400))
    second, where = 1e9 - first + noise, chance < 0.5
    expected = np.corrcoef(first[where], second[where])[0, 1]
    assert call(correlation, first=first, second=second, where=where) == pytest.approx(expected)


def test_a_flat_or_infinite_surface_has_no_correlation(call):
    assert call(correlation, first=np.full(9, 0.1), second=np.arange(9)) is None
    assert call(correlation, first=np.array([1, -np.inf, 2]), second=np.arange(3)) is None


def test_change_follows_the_pattern_and_not_the_amount(call):
    earlier = np.array([1.0, 1, 0, 0, 5])
    assert call(density_change, earlier=earlier, later=3 * earlier).moved_share == pytest.approx(0)
    found = call(density_change, earlier=earlier, later=[0, 4, 4, 0, np.nan])
    assert found.moved_share == 0.5
    np.testing.assert_array_equal(found.change, [-2, 0, 2, 0, np.nan])
    assert call(density_change, earlier=earlier, later=0 * earlier).change is None
