import json

import numpy as np
import pytest
import rasterio
from scipy import ndimage
from sklearn import metrics

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.pipeline.rules import past_growth_rate, simple_rules
from gsvm_gpu.workflows.scoring import (
    Earlier,
    best_cells,
    score_forecast,
)
from tests.workflows.made_up_forecast import made_up_forecast


@pytest.fixture(scope="module")
def maps():
    return made_up_forecast()


def test_top_level_measures_agree_with_scikit_learn(maps):
    found = json.loads(json.dumps(score_forecast(**maps).as_json(), allow_nan=False))
    scored, open_cells = maps["scored"], maps["scored"] & ~maps["start_urban"]
    truth, placed = maps["observed"][open_cells], maps["forecast"][open_cells]
    expected = {
        "figure_of_merit": metrics.jaccard_score(truth, placed),
        "auc": metrics.roc_auc_score(truth, maps["suitability"][open_cells]),
        "kappa": metrics.cohen_kappa_score(truth, placed),
        "kappa_whole_map": metrics.cohen_kappa_score(
            maps["observed"][scored], maps["forecast"][scored]
        ),
        "observed_cells": truth.sum(),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    brier = metrics.brier_score_loss(truth, maps["probability"][open_cells])
    assert found["calibration"]["brier"] == pytest.approx(brier)
    density = ndimage.gaussian_filter(1.0 * (maps["observed"] & open_cells), 8, mode="constant")
    r = np.corrcoef(density[open_cells], maps["suitability"][open_cells])[0, 1]
    assert found["density"]["correlation"]["suitability"] == pytest.approx(r, abs=1e-3)
    assert found["baselines"]["no_change"]["figure_of_merit"] == 0
    for name in "nearest_urban", "past_growth":
        rule, lead = found["baselines"][name], found["lead_over"][name]
        assert rule["hits"] + rule["false_alarms"] == placed.sum()
        for measure in "figure_of_merit", "auc":
            assert lead[measure]["difference"] == pytest.approx(found[measure] - rule[measure])


def test_scores_do_not_depend_on_threads(maps):
    found = []
    for threads in 1, 3:
        with limit_threads(threads):
            found.append(score_forecast(**maps).as_json())
    assert found[0] == found[1]


def test_open_cells_without_a_suitability_rank_last(maps):
    open_cells = maps["scored"] & ~maps["start_urban"]
    gaps = np.random.default_rng(0).random(open_cells.shape) < 0.3
    found = score_forecast(**maps | {"suitability": np.where(gaps, np.nan, maps["suitability"])})
    ranked = np.where(gaps, -1, maps["suitability"])[open_cells]
    assert found.forecast.auc == pytest.approx(
        metrics.roc_auc_score(maps["observed"][open_cells], ranked)
    )


def test_a_period_without_growth_is_undefined(maps):
    start = maps["start_urban"]
    still = {"observed": start, "forecast": start, "earlier": Earlier(start, start)}
    found = score_forecast(**maps | still).as_json()
    assert (found["figure_of_merit"], found["auc"], found["kappa"]) == (None, None, None)
    json.dumps(found, allow_nan=False)


def test_past_growth_rate_agrees_with_scipy(maps):
    could_gain, gained = maps["earlier"].open_and_gained(maps["scored"])
    prior = 1e-3 * gained.sum() / could_gain.sum()
    expected = np.mean(
        [
            (ndimage.gaussian_filter(1.0 * gained, sigma, mode="constant") + prior)
            / (ndimage.gaussian_filter(1.0 * could_gain, sigma, mode="constant") + 1e-3)
            for sigma in (1, 2, 4, 8, 16, 32)
        ],
        axis=0,
    )
    np.testing.assert_allclose(past_growth_rate(could_gain, gained), expected, atol=1e-3)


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
        start_urban=start, scored=~land[0].mask, count=gained.sum(), earlier=Earlier(first, start)
    )
    merit = {n: metrics.jaccard_score(gained.ravel(), r.placed.ravel()) for n, r in rules.items()}
    assert merit["past_growth"] == pytest.approx(0.059, abs=0.001)
    assert merit["nearest_urban"] == pytest.approx(0.035, abs=0.005)  # Mostly ties.
