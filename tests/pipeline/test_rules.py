import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics

from gsvm_gpu.backends import to_host
from gsvm_gpu.pipeline.rules import EarlierPeriod, best_cells, past_growth_rate, simple_rules
from tests.validation.known import caller, with_fixtures
from tests.workflows.made_up_forecast import made_up_forecast


def test_past_growth_rate_agrees_with_scipy(backend, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.pipeline.rules._STRIP_CELLS", 30)
    maps = made_up_forecast()
    developable, gained = maps["earlier"].open_and_gained(maps["scored"])
    prior = 1e-3 * gained.sum() / developable.sum()
    expected = np.mean(
        [
            (ndimage.gaussian_filter(1.0 * gained, sigma, mode="constant") + prior)
            / (ndimage.gaussian_filter(1.0 * developable, sigma, mode="constant") + 1e-3)
            for sigma in (1, 2, 4, 8, 16, 32)
        ],
        axis=0,
    )
    wanted = np.tri(*gained.shape, -12, dtype=bool)[:, ::-1]
    found = caller(backend)(past_growth_rate, developable, gained, wanted)
    np.testing.assert_allclose(found[wanted], expected[wanted], atol=1e-3)


def test_nearness_follows_the_shape_of_a_cell(backend):
    start, scored = np.zeros((2, 9, 9), bool)
    start[4, 4], scored[:, 5:] = True, True  # Urban land counts even where it is not scored.
    start, scored = map(backend.asarray, (start, scored))
    (rule,) = simple_rules(start_urban=start, scored=scored, count=2, cell_size=(30, 10)).values()
    assert np.argwhere(to_host(rule.placed)).tolist() == [[4, 5], [4, 6]]


@with_fixtures
@given(st.integers(0, 999), st.integers(0, 900), st.integers(0, 3))
def test_the_best_cells_are_those_that_sorting_finds(backend, monkeypatch, seed, count, decimals):
    monkeypatch.setattr("gsvm_gpu.pipeline.rules._STRIP_CELLS", 2)
    rng = np.random.default_rng(seed)
    ranking, allowed = rng.normal(size=(41, 23)).round(decimals), rng.random((41, 23)) < 0.8
    ranking[ranking < -1] = -np.inf
    placed = caller(backend)(best_cells, ranking, allowed, count, seed=seed)
    assert not (placed & ~allowed).any()
    assert sorted(ranking[placed])[::-1] == sorted(ranking[allowed])[::-1][:count]
    assert np.array_equal(placed, best_cells(ranking, allowed, count, seed=seed))


def test_ties_fall_by_seed_and_not_by_raster_order():
    ranking, allowed = np.zeros((40, 40), np.float32), np.ones((40, 40), bool)
    ranking[-1, -1], allowed[:, 0] = 1, False
    first, again, other = (best_cells(ranking, allowed, 400, seed=seed) for seed in (1, 1, 2))
    assert (first.sum(), first[-1, -1], first[:, 0].any()) == (400, True, False)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert 160 < first[:20].sum() < 240
    assert np.array_equal(best_cells(ranking, allowed, 9999, seed=0), allowed)


def test_the_rules_on_plum_island(data):
    land = []
    for year in 1985, 1991, 1999:
        with rasterio.open(data / "plum_island" / f"lu_pie_{year}.tif") as file:
            land.append(file.read(1, masked=True))
    first, start, end = ((each == 2).filled(False) for each in land)
    gained = end & ~start
    rules = simple_rules(
        start_urban=start,
        scored=~land[0].mask,
        count=gained.sum(),
        earlier=EarlierPeriod(first, start),
    )
    merit = {n: metrics.jaccard_score(gained.ravel(), r.placed.ravel()) for n, r in rules.items()}
    assert merit["past_growth"] == pytest.approx(0.059, abs=0.001)
    assert merit["nearest_urban"] == pytest.approx(0.035, abs=0.005)  # Mostly ties.
