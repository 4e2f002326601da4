"""Densities skip the land that is far from any value, and the cells that are not asked for."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from gsvm_gpu.drivers.density import DensityLayer


@pytest.mark.parametrize("dtype", [bool, np.float32])
@pytest.mark.parametrize("sigma", [1, 2.5, 5])
def test_a_few_marked_cells_spread_as_in_scipy(sigma, dtype):
    random, values = np.random.default_rng(0), np.zeros((70, 790), dtype)
    values.flat[random.integers(values.size, size=6)] = 1
    values[[0, 69, 30, 45, 12], [0, 789, 247, 252, 512]] = 1
    layer, expected = (
        DensityLayer(values, sigma),
        gaussian_filter(values * 1.0, sigma, mode="constant"),
    )
    whole = layer.read(slice(None))
    np.testing.assert_allclose(whole, expected, atol=2e-6)
    window = np.s_[9:60, 200:600]
    for cells in np.flatnonzero(whole[window])[::97], random.integers(51 * 400, size=5000):
        np.testing.assert_array_equal(layer.take(window, cells), whole[window].take(cells))
