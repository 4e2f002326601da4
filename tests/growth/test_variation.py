"""Runs that vary the fit and the demand, and the automaton that ranks by odds."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit

from gsvm_gpu.growth.ensemble import Reference
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule
from gsvm_gpu.growth.variation import SHIFTS_PER_UNIT, VariedRuns

SHAPE, QUOTAS = (60, 70), np.array([[150], [250]])
RULE = MooreRule(alpha=1, strength=0, reach=1, parcel=1, odds=True)
RANDOM = np.random.default_rng(0)
SURFACE = expit(RANDOM.normal(0, 2, SHAPE)).astype(np.float32)
SHIFTS = RANDOM.normal(0, 12, (2, *SHAPE)).astype(np.int8)
PLAIN = VariedRuns(QUOTAS, np.zeros(2, int), RULE, seed=3)


def automaton(device="cpu"):
    return MooreAutomaton(np.zeros(SHAPE, bool), np.ones(SHAPE, bool), device=device)


def test_shares_of_runs_have_the_odds_of_the_suitability_times_one_factor():
    def shares(offset):
        return expit(logit(SURFACE) + offset)

    expected = shares(brentq(lambda offset: shares(offset).sum() - QUOTAS.sum(), -20, 20))
    found = PLAIN.simulate(automaton(), [SURFACE], range(100)).probability()
    # Independent runs would miss by 0.02 on average.
    assert np.abs(found - expected).mean() < 0.008


def test_each_ten_runs_are_plain_runs_on_their_own_refit():
    saved = replace(PLAIN, keep=40).simulate(automaton(), [SURFACE, *SHIFTS], range(40)).saved_runs
    for run, shift in (9, 0), (10, SHIFTS[0]), (29, SHIFTS[1]), (30, 0):
        refit = expit(logit(SURFACE.astype(float)) + shift / SHIFTS_PER_UNIT)
        plain = automaton().simulate(refit, QUOTAS, RULE, runs=1, first_run=run, seed=3, keep=1)
        assert np.array_equal(saved[run].cells, plain.saved_runs[0].cells)


@pytest.mark.parametrize("cut", [1, 17, 30, 64])
def test_a_run_depends_on_its_number_alone(cut):
    varied, state = replace(PLAIN, demand_spread=0.5), automaton()
    truth = Reference(RANDOM.integers(0, 3, SHAPE).astype(np.uint8))
    parts = range(75), range(cut), range(cut, 75)
    whole, first, rest = (varied.simulate(state, [SURFACE, *SHIFTS], each, truth) for each in parts)
    for name, values in first.merge(rest).as_arrays().items():
        assert np.array_equal(values, whole.as_arrays()[name]), name


def test_demands_are_lognormal_about_the_estimate_which_the_forecast_still_meets():
    varied, truth = replace(PLAIN, demand_spread=0.4), Reference(np.zeros(SHAPE, np.uint8))
    ensemble = varied.simulate(automaton(), [SURFACE], range(100), truth)
    factors = ensemble.outcomes.sum(axis=1) / QUOTAS.sum()
    assert (factors[:10] == 1).all()
    assert factors.mean() == pytest.approx(1, abs=0.02)
    assert np.log(factors[10:]).std() == pytest.approx(0.4, abs=0.03)
    assert np.bincount(varied.consensus(ensemble, SURFACE, None).steps).tolist() == [150, 250]


def test_the_spread_goes_to_what_varies():
    def sources(surfaces, runs=100, **changes):
        return replace(PLAIN, **changes).sources_of_spread(automaton(), surfaces, runs)

    only_chance = {"chance": 1, "model": 0, "demand": 0}
    assert sources([SURFACE]) == sources([SURFACE, *SHIFTS], 10, demand_spread=0.5) == only_chance
    assert sources([SURFACE, *0 * SHIFTS]) == only_chance
    no_noise = replace(RULE, alpha=0)
    assert sources([SURFACE, *SHIFTS], rule=no_noise)["model"] == 1
    assert sources([SURFACE], rule=no_noise, demand_spread=0.3)["demand"] == 1
    small, large = (sources([SURFACE, *n * SHIFTS], demand_spread=0.3) for n in (1, 2))
    assert 0 < small["model"] < large["model"]
    assert sum(large.values()) == pytest.approx(1)


def test_cuda_makes_the_same_runs(cuda):
    varied, runs = replace(PLAIN, demand_spread=0.5), range(18, 22)
    expected = varied.simulate(automaton(), [SURFACE, *SHIFTS], runs).as_arrays()
    found = varied.simulate(automaton("cuda"), [*map(cuda.asarray, (SURFACE, *SHIFTS))], runs)
    for name, values in found.as_arrays().items():
        assert np.array_equal(values, expected[name]), name
