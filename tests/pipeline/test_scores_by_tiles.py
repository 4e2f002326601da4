"""Samples and scores are the same, bit for bit, whatever the tiles."""

from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics

from gsvm_gpu.grids.land import Change
from gsvm_gpu.pipeline.evaluate import evaluate
from gsvm_gpu.pipeline.rules import best_cells
from gsvm_gpu.pipeline.tuning import _hold_out_patches, random_blocks
from gsvm_gpu.suitability.sampling import draw_spaced_cells
from gsvm_gpu.validation._levels import area_under
from gsvm_gpu.validation.agreement import tabulate
from gsvm_gpu.validation.roc import auc
from gsvm_gpu.validation.shapes import growth_shapes
from tests.pipeline.test_evaluate import leaves, study
from tests.tiling import tiled, tiles_of, untiled
from tests.validation.known import moved


@pytest.fixture
def small_parts(monkeypatch):
    for name, value in {
        "_parts._CHUNK_CELLS": 400,
        "_parts._SHARE_CELLS": 500,
        "_parts._CELLS_PER_ENTRY": 0,
        "blocks._BAND_CELLS": 350,
        "shapes._BAND_CELLS": 200,
    }.items():
        monkeypatch.setattr(f"gsvm_gpu.validation.{name}", value)


def all_scores(seen, candidates):
    found = evaluate(seen, {"a": candidates["a"]}).scores("a")
    return np.array(leaves(asdict(found)), float)


def study_with_gaps(size=(37, 45)):
    seen, candidates = study(size)
    seen.scored[8:21] = False
    candidates["a"].suitability[3, ::4] = candidates["a"].probability[30, ::4] = np.nan
    return [seen, candidates]


@pytest.mark.usefixtures("small_parts")
def test_every_score_is_the_same_in_tiles_with_sampled_levels(monkeypatch):
    monkeypatch.setattr("gsvm_gpu.validation._levels.EXACT_EVENTS", 10)
    monkeypatch.setattr("gsvm_gpu.validation._levels.SAMPLED_EVENTS", 8)
    monkeypatch.setattr("gsvm_gpu.validation._levels._SAMPLED_CELLS", 8)
    monkeypatch.setattr("gsvm_gpu.pipeline.evaluate._COARSE_SIDE", 12)
    inputs = study_with_gaps()
    with tiles_of(333):
        found = all_scores(*moved(inputs, tiled))
    np.testing.assert_array_equal(found, all_scores(*inputs))


def test_scores_do_not_depend_on_the_size_of_the_parts(request):
    expected = all_scores(*study_with_gaps())
    request.getfixturevalue("small_parts")
    np.testing.assert_allclose(all_scores(*study_with_gaps()), expected, rtol=1e-9)


def test_every_score_is_the_same_in_tiles_on_a_gpu(quick_cuda):
    inputs = moved(study_with_gaps(), quick_cuda.asarray)
    with tiles_of(900):
        found = all_scores(*moved(inputs, tiled))
    np.testing.assert_array_equal(found, all_scores(*inputs))


def test_the_auc_is_right_with_more_pairs_than_64_bits_count():
    others, events = np.array([3, 1, 0]) * 10**10, np.array([0, 1, 1]) * 10**10
    assert area_under(others, events) == (3.5 + 4) / 8


@pytest.mark.parametrize("decimals", [1, 9])
def test_a_sample_of_the_levels_hardly_changes_the_auc(decimals, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.validation._levels.EXACT_EVENTS", 5000)
    monkeypatch.setattr("gsvm_gpu.validation._levels.SAMPLED_EVENTS", 2000)
    rng = np.random.default_rng(0)
    truth = rng.random(60_000) < 0.2
    scores = (rng.normal(size=truth.shape) + 2 * truth).round(decimals)
    expected = metrics.roc_auc_score(truth, scores)
    assert auc(scores=scores, truth=truth) == pytest.approx(expected, abs=1e-14)
    assert auc(scores=scores, truth=truth, exact=False) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("share", [0.15, 0.4, 0.7])
def test_shapes_are_joined_across_bands_of_one_row(share, monkeypatch):
    start, end, inside = np.random.default_rng(0).random((3, 19, 23))
    maps = {"start": start < 0.1, "end": end < share, "where": inside < 0.95}
    expected = growth_shapes(**maps)
    monkeypatch.setattr("gsvm_gpu.validation.shapes._BAND_CELLS", 1)
    assert growth_shapes(**maps) == expected


@pytest.mark.parametrize("count", [0, 1, 57, 200, 999])
def test_the_best_cells_are_the_same_in_tiles_and_with_a_misleading_sample(count, monkeypatch):
    rng = np.random.default_rng(count)
    ranking, allowed = rng.normal(size=(21, 17)).round(count % 2), rng.random((21, 17)) < 0.8
    ranking[::2, ::2] += rng.choice([-9, 9])
    expected = best_cells(ranking, allowed, count, seed=1)
    monkeypatch.setattr("gsvm_gpu.pipeline.rules._SAMPLED_CELLS", 200)
    with tiles_of(70):
        found = untiled(best_cells(tiled(ranking), tiled(allowed), count, seed=1))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("codes", [(0, 3, 7), (-5, 1000, 70_000)])
def test_weighted_tables_are_the_same_in_tiles(codes):
    rng = np.random.default_rng(0)
    before, after = rng.choice(codes, (2, 41, 29))
    inputs = [{"before": before, "after": after}, before != after, rng.random((41, 29))]
    with tiles_of(100):
        found = tabulate(*moved(inputs, tiled))
    assert leaves(asdict(found)) == leaves(asdict(tabulate(*inputs)))


@pytest.mark.parametrize("spacing", [0, 2.5, 9])
def test_the_same_cells_are_drawn_from_tiles(spacing):
    allowed = np.random.default_rng(0).random((31, 27)) < 0.4
    allowed[5:19] = False
    with tiles_of(60):
        found, expected = (
            draw_spaced_cells(each, 20, np.random.default_rng(1), spacing=spacing)
            for each in (tiled(allowed), allowed)
        )
    np.testing.assert_array_equal(found, expected)


def test_the_same_growth_is_held_out_in_tiles():
    def held_out(developable, gained):
        known, target, _ = _hold_out_patches(Change(developable, gained), 3)
        blocks = random_blocks(target, 3000, 3)
        return [untiled(each) for each in (known.gained, blocks.developable, blocks.gained)]

    chance = np.random.default_rng(0).random((150, 140))
    grids = chance < 0.9, chance < 0.1
    with tiles_of(5000):
        found = held_out(*map(tiled, grids))
    np.testing.assert_array_equal(found, held_out(*grids))
