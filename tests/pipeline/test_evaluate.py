from dataclasses import asdict
from itertools import combinations, compress

import numpy as np
import pytest
from scipy import ndimage
from sklearn import metrics

from gsvm_gpu.backends import Backend
from gsvm_gpu.errors import InputError
from gsvm_gpu.pipeline.evaluate import Candidate, Observation, evaluate
from gsvm_gpu.validation.agreement import change_agreement
from gsvm_gpu.validation.bootstrap import auc_interval, figure_of_merit_interval
from gsvm_gpu.validation.roc import delong_test
from tests.validation.known import caller, moved
from tests.workflows.made_up_forecast import made_up_forecast


def study(size=(70, 90)):
    maps = made_up_forecast(size)
    maps["observed"][::3, ::5] &= ~maps["start_urban"][::3, ::5]  # Some of the city is lost.
    seen = Observation(maps["start_urban"], maps["observed"], maps["scored"], maps["earlier"])
    noisy = maps["suitability"] + np.random.default_rng(1).random(size)
    return seen, {
        "a": Candidate(maps["forecast"], maps["suitability"], maps["probability"], maps["runs"]),
        "b": Candidate(maps["runs"][0], noisy),
        "c": Candidate(maps["runs"][1]),
    }


def leaves(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return value.ravel().tolist() if isinstance(value, np.ndarray) else [value]


def test_each_candidate_agrees_with_scikit_learn(backend):
    seen, candidates = study()
    found = evaluate(*moved([seen, candidates], backend.asarray), count=33)
    lost = (seen.start_urban & ~seen.end_urban & seen.scored).sum()
    for name, each in candidates.items():
        on_open = seen.end_urban[seen.open_cells], each.urban[seen.open_cells]
        scores = found.maps[name]
        assert scores.figure_of_merit == pytest.approx(metrics.jaccard_score(*on_open))
        assert scores.whole_map.kappa == pytest.approx(
            metrics.cohen_kappa_score(seen.end_urban[seen.scored], each.urban[seen.scored])
        )
        assert scores.fits.fits[0] == np.mean((seen.end_urban == each.urban)[seen.scored])
        maps = {"observed": seen.end_urban, "simulated": each.urban, "where": seen.scored}
        alone = change_agreement(start=seen.start_urban, **maps)
        assert scores.kappa_simulation == alone.kappa_simulation
        beats = np.greater(scores.fits.fits, found.maps["no_change"].fits.fits)
        assert scores.null_resolution == next(compress(scores.fits.windows, beats), None)
    for rule in found.rules:
        wrong = found.maps[rule].change.misses + found.maps[rule].change.false_alarms + lost
        assert found.maps[rule].whole_map.accuracy == pytest.approx(1 - wrong / seen.scored.sum())
        assert found.maps[rule].change.hits + found.maps[rule].change.false_alarms == 33
    assert found.scores("c").lost_cells == lost > 0
    assert found.maps["c"].auc is found.leads["c", "past_growth"].auc is None


def test_the_shift_in_density_agrees_with_scipy(backend, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.pipeline.evaluate._COARSE_SIDE", 45)
    monkeypatch.setattr("gsvm_gpu.pipeline.evaluate._FIGURE_SIDE", 15)
    seen, candidates = study()
    found = evaluate(*moved([seen, candidates], backend.asarray)).scores("a")
    gains = seen.earlier.end_urban & ~seen.earlier.start_urban, seen.end_urban & seen.open_cells
    before, after = (
        ndimage.gaussian_filter(1.0 * (each & seen.scored), 8, mode="constant")[::2, ::2]
        for each in gains
    )
    where = seen.open_cells[::2, ::2]
    change = np.where(where, after / after[where].mean() - before / before[where].mean(), np.nan)
    assert found.density.moved_share == pytest.approx(np.nanmean(abs(change)) / 2, abs=1e-3)
    assert found.density_step == 6
    np.testing.assert_allclose(found.density_change, change[::3, ::3], atol=0.01)


def test_leads_are_those_of_each_pair_alone(backend):
    seen, candidates = study()
    found = caller(backend)(evaluate, seen, candidates, seed=3, pairwise=True)
    assert list(found.leads) == list(combinations([*candidates, *found.rules], 2))
    (a, b, _), lead, where = candidates.values(), found.leads["a", "b"], seen.open_cells
    ranked = {"first": a.suitability, "second": b.suitability, "truth": seen.end_urban}
    merit = figure_of_merit_interval(
        first=a.urban, second=b.urban, observed=seen.end_urban, where=where, seed=3
    )
    alone = merit, auc_interval(**ranked, where=where, seed=3), delong_test(**ranked, where=where)
    assert leaves(asdict(lead)) == pytest.approx(leaves([asdict(each) for each in alone]))


def test_both_devices_give_the_same_scores(cuda, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.validation._parts._CHUNK_CELLS", 50)
    on_cpu = evaluate(*study()).scores("a")
    on_gpu = evaluate(*moved(list(study()), cuda.asarray)).scores("a")
    found, expected = (np.array(leaves(asdict(each)), float) for each in (on_gpu, on_cpu))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_no_grid_crosses_to_or_from_the_gpu(quick_emulator):
    emulator = quick_emulator
    inputs = moved(list(study((260, 300))), Backend("cuda").asarray)
    sent = emulator.to_device
    scores = evaluate(inputs[0], {"a": inputs[1]["a"]}).scores("a")
    assert emulator.to_host - scores.density_change.nbytes < 260 * 300
    bootstrap_draws = 2 * 1001 * scores.leads["past_growth"].auc.blocks
    assert emulator.to_device - sent - bootstrap_draws < 260 * 300


def test_a_candidate_cannot_take_the_name_of_a_baseline():
    seen, candidates = study()
    with pytest.raises(InputError, match="'no_change' is the name of a baseline"):
        evaluate(seen, {"no_change": candidates["a"]})
