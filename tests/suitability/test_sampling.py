import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from gsvm_gpu.suitability import sampling


def test_every_allowed_cell_is_as_likely():
    random = np.random.default_rng(0)
    allowed = random.random((6, 9)) < 0.4
    draws = [sampling.draw_cells(allowed, 5, random) for _ in range(2000)]
    assert all(len(set(cells)) == 5 for cells in draws)
    shares = np.bincount(np.ravel(draws), minlength=allowed.size) / 2000
    np.testing.assert_allclose(shares, allowed.ravel() * 5 / allowed.sum(), atol=0.04)
    assert sorted(sampling.draw_cells(allowed, 99, random)) == np.flatnonzero(allowed).tolist()


@given(st.integers(0, 100), st.floats(25, 300))
def test_spaced_cells_keep_their_distance_and_leave_no_space_for_another(seed, spacing):
    random = np.random.default_rng(seed)
    allowed = random.random((20, 30)) < 0.5
    cells = sampling.draw_spaced_cells(allowed, 600, random, spacing=spacing, cell_size=(20, 30))
    places = np.column_stack(np.divmod(cells, 30)) * (20, 30)
    assert allowed.flat[cells].all() and pdist(places).min() >= spacing * (1 - 1e-9)
    assert cdist(np.argwhere(allowed) * (20, 30), places).min(axis=1).max() < spacing


def shuffled(allowed, count, seed):
    cells = np.flatnonzero(allowed)
    return cells[np.random.default_rng(seed).choice(len(cells), min(count, len(cells)), False)]


def test_a_seed_picks_the_cells_that_numpy_would():
    allowed = np.random.default_rng(0).random((700, 900)) < 0.01  # Several strips.
    found = sampling.draw_cells(allowed, 3000, np.random.default_rng(5))
    np.testing.assert_array_equal(found, shuffled(allowed, 3000, 5))


@pytest.mark.parametrize("count", [0, 1, 12, 70, 900])
@pytest.mark.parametrize("spacing", [30, 50, 100, 333])  # Cells lie at exactly the first three.
def test_thinning_equals_brute_force(count, spacing):
    allowed, size = np.random.default_rng(count).random((40, 50)) < 0.6, (20, 30)
    kept = []
    for cell in shuffled(allowed, 50 * count, spacing):
        offsets = (np.column_stack(np.divmod(kept, 50)) - divmod(cell, 50)) * size
        if len(kept) < count and ((offsets**2).sum(axis=1) >= spacing**2).all():
            kept.append(cell)
    random = np.random.default_rng(spacing)
    found = sampling.draw_spaced_cells(allowed, count, random, spacing=spacing, cell_size=size)
    assert found.tolist() == kept
