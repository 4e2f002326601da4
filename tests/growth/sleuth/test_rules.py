import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gsvm_gpu.backends.cpu import sleuth_rules
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.growth.sleuth import model as model_module
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.validation.resolution import window_fits
from tests.growth.sleuth.by_the_book import Run
from tests.growth.sleuth.regions import RESTLESS, region

coefficient_sets = st.tuples(*[st.sampled_from([0, 1, 7.5, 39, 40, 80, 100])] * 5)


def assert_follows_the_book(shape, coefficients, seed):
    layers = region(shape, seed)
    model = Sleuth(**layers, rules=RESTLESS, device="cpu")
    forecast = model.predict(coefficients, start=2000, stop=2006, runs=2, seed=seed)
    times, step_sum = np.zeros((2, *shape), int)
    by_rule = np.zeros((5, *shape), int)
    for number in range(2):
        run = Run(layers, RESTLESS, coefficients, seed, number)
        history = [run.year(year) for year in range(6)]
        np.testing.assert_allclose(forecast.yearly.history[0, number], history, rtol=1e-12)
        for cell, (year, rule) in run.won.items():
            times[cell] += 1
            step_sum[cell] += year
            by_rule[rule][cell] += 1
    np.testing.assert_array_equal(forecast.counts, times)
    np.testing.assert_array_equal(forecast.ensemble.step_sum, step_sum[times > 0])
    np.testing.assert_array_equal(forecast.rule, by_rule.argmax(axis=0))


@given(st.integers(3, 30), st.integers(3, 70), coefficient_sets, st.integers(0, 2**63 - 1))
def test_runs_equal_a_plain_reading_of_the_rules(rows, columns, coefficients, seed):
    assert_follows_the_book((rows, columns), coefficients, seed)


@pytest.mark.parametrize("shape", [(150, 64), (20, 513)])
def test_so_do_runs_over_several_bands(shape):
    assert_follows_the_book(shape, (90, 100, 60, 30, 100), seed=5)


@given(st.integers(3, 40), st.sampled_from([3, 31, 63, 64, 65, 129, 200]), coefficient_sets)
def test_measures_equal_those_of_the_map(rows, columns, coefficients):
    layers = region((rows, columns), years=(2000, 2005))
    exists = np.random.default_rng(1).random((rows, columns)) < 0.95
    model = Sleuth(**layers, exists=exists, device="cpu")
    urban = model.predict(coefficients, start=2000, stop=2005, runs=1).urban()
    start, observed = (layers["urban"][year] & exists for year in (2000, 2005))
    inside = urban[1:-1, 1:-1]
    clusters = ndimage.label(inside)[1]
    fits = window_fits(observed=observed, simulated=urban, where=exists, sliding=False)
    expected = {
        "urban": urban.sum(),
        "edges": np.sum(urban & ~ndimage.binary_erosion(urban, border_value=1)),
        "clusters": clusters,
        "cluster_size": inside.sum() // max(clusters, 1),
        "xmean": np.nonzero(urban)[1].mean(),
        "ymean": np.nonzero(urban)[0].mean(),
        "slope": layers["slope"][urban].mean(),
        "lee_sallee": np.sum(urban & observed) / np.sum(urban | observed),
        "figure_of_merit": np.sum(urban & observed & ~start) / np.sum((urban | observed) & ~start),
        "ft": fits.ft(),
    }
    mean = model.evaluate(coefficients, runs=1, ft=True).mean
    assert {name: mean[name][0, 0] for name in expected} == pytest.approx(expected)
    assert not urban[~exists].any()


def test_results_depend_on_neither_threads_nor_company():
    model = Sleuth(**region((40, 50)), rules=RESTLESS, device="cpu")
    sets = np.random.default_rng(0).integers(0, 101, (9, 5))
    with limit_threads(1):
        alone = model.evaluate(sets[4], runs=11)
        serial = model.predict(sets[4], stop=2015, runs=40)
    with limit_threads(3):
        together = model.evaluate(sets, runs=11)
        threaded = model.predict(sets[4], stop=2015, runs=40)
    for name, score in alone.scores.items():
        assert score[0] == together.scores[name][4]
    np.testing.assert_array_equal(serial.counts, threaded.counts)
    assert (model.predict(sets[4], stop=2015, runs=40, seed=1).counts != serial.counts).any()


@pytest.mark.parametrize("pool_size", [8300, 2**21])
def test_sets_that_share_their_draws_grow_as_they_do_alone(monkeypatch, pool_size):
    monkeypatch.setattr(sleuth_rules, "_POOL_SIZE", pool_size)
    model = Sleuth(**region((150, 130)), rules=RESTLESS, device="cpu")
    sets = np.random.default_rng(0).integers([0, 0, 30, 0, 0], [101, 101, 45, 101, 101], (20, 5))
    with limit_threads(1):
        together = model.evaluate(sets, runs=2, history=True).history
    alone = [model.evaluate(each, runs=2, history=True).history[0] for each in sets]
    np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("frames_at_once", [1, 3, 100])
def test_each_yearly_map_is_the_forecast_to_that_year(monkeypatch, frames_at_once):
    monkeypatch.setattr(model_module, "_MAX_FRAME_CELLS", frames_at_once * 600)
    model = Sleuth(**region((20, 30)), device="cpu")
    yearly = dict(model.yearly_counts([20] * 5, start=2007, stop=2014, runs=5))
    assert list(yearly) == list(range(2008, 2015))
    for year, times in yearly.items():
        np.testing.assert_array_equal(times, model.predict([20] * 5, stop=year, runs=5).counts)


def test_blank_roads_are_no_roads():
    layers = region((30, 30)) | {"roads": {2000: np.zeros((30, 30))}}
    forecast = Sleuth(**layers, device="cpu").predict([50] * 5, stop=2012, runs=3)
    assert set(np.unique(forecast.rule)) == {0, 1, 2, 3}


def test_a_planned_road_acts_from_its_year():
    layers = region((30, 30))
    layers["roads"] = {2000: np.zeros((30, 30)), 2010: layers["roads"][2004]}
    forecast = Sleuth(**layers, device="cpu").predict([50] * 5, stop=2011, runs=3)
    assert (forecast.yearly.mean["road"][0] > 0).tolist() == [False, False, True, True]
