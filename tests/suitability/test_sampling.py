import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from gsvm_gpu.suitability import sampling


def test_every_allowed_cell_is_as_likely(monkeypatch):
    random = np.random.default_rng(0)
    allowed = random.random((6, 9)) < 0.4
    draws = [sampling.draw_cells(allowed, 5, random) for _ in range(2000)]
    assert all(len(set(cells)) == 5 for cells in draws)
    shares = np.bincount(np.ravel(draws), minlength=allowed.size) / 2000
    np.testing.assert_allclose(shares, allowed.ravel() * 5 / allowed.sum(), atol=0.04)
    assert sorted(sampling.draw_cells(allowed, 99, random)) == np.flatnonzero(allowed).tolist()


@given(st.integers(0, 100), st.floats(25, 300))
def test_spaced_cells_keep_their_distance_and_fill_the_room(seed, spacing):
    random = np.random.default_rng(seed)
    allowed = random.random((20, 30)) < 0.5
    cells = sampling.draw_spaced_cells(allowed, 600, random, spacing=spacing, cell_size=(20, 30))
    places = np.column_stack(np.divmod(cells, 30)) * (20, 30)
    assert allowed.flat[cells].all() and pdist(places).min() >= spacing * (1 - 1e-9)
    assert cdist(np.argwhere(allowed) * (20, 30), places).min(axis=1).max() < spacing
