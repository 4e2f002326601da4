import json

import numpy as np
import pytest
from scipy import ndimage
from sklearn import metrics

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.workflows.scoring import score_forecast
from tests.validation.known import caller
from tests.workflows.made_up_forecast import made_up_forecast


@pytest.fixture(scope="module")
def maps():
    return made_up_forecast()


def test_top_level_measures_agree_with_scikit_learn(backend, maps):
    found = caller(backend)(score_forecast, **maps).as_json()
    found = json.loads(json.dumps(found, allow_nan=False))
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


@pytest.mark.parametrize("masked", [False, True])
def test_cells_without_a_value_rank_last_and_have_no_chance(backend, maps, masked):
    open_cells = maps["scored"] & ~maps["start_urban"]
    gaps = np.random.default_rng(0).random(open_cells.shape) < 0.3
    holed = {name: np.ma.array(maps[name], mask=gaps) for name in ("suitability", "probability")}
    holed = {name: each if masked else each.filled(np.nan) for name, each in holed.items()}
    found = caller(backend)(score_forecast, **maps | holed)
    errors = np.where(gaps, 0, maps["probability"]) - maps["observed"]
    assert found.calibration.brier == pytest.approx(np.mean(errors[open_cells] ** 2))
    ranked = np.where(gaps, -1, maps["suitability"])[open_cells]
    assert found.forecast.auc == pytest.approx(
        metrics.roc_auc_score(maps["observed"][open_cells], ranked)
    )


def test_a_period_without_growth_is_undefined(backend, maps):
    start = maps["start_urban"]
    still = {"observed": start, "forecast": start, "earlier": EarlierPeriod(start, start)}
    found = caller(backend)(score_forecast, **maps | still).as_json()
    assert (found["figure_of_merit"], found["auc"], found["kappa"]) == (None, None, None)
    json.dumps(found, allow_nan=False)


def test_nothing_scored_is_undefined(backend, maps):
    found = caller(backend)(score_forecast, **maps | {"scored": np.zeros_like(maps["scored"])})
    assert (found.forecast.auc, found.forecast.ft, found.calibration.brier) == (None, None, None)


def test_what_lies_on_unscored_cells_changes_nothing(maps):
    outside, changed = ~maps["scored"], {}
    for name in "observed", "forecast", "suitability", "probability":
        changed[name] = np.where(outside, 7, maps[name]).astype(maps[name].dtype)
    assert score_forecast(**maps | changed).as_json() == score_forecast(**maps).as_json()


@pytest.mark.parametrize("name", ["observed", "forecast", "suitability", "probability"])
def test_a_grid_of_another_shape_is_named(maps, name):
    with pytest.raises(InputError, match=rf"{name} has shape \(69, 90\)"):
        score_forecast(**maps | {name: maps[name][1:]})
