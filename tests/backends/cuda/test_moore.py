"""The Moore automaton's kernels, through their launchers, against the CPU."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gsvm_gpu.backends import Backend, is_on_gpu, to_host
from gsvm_gpu.growth.ensemble import Reference
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule
from tests.emulator import SMALL_GPU, Gpu, emulated
from tests.samples import town

RULES = [MooreRule(), MooreRule(0, 0, 1), MooreRule(2, 0.05, 0.5, parcel=3), MooreRule(1, 1, 0, 40)]


def assert_same_growth(urban, allowed, *arguments, zones=None, runs=3, **options):
    ours, theirs = (
        MooreAutomaton(urban, allowed, zones=zones, device=device).simulate(
            *arguments, runs=runs, seed=2**40 + 7, keep=runs, **options
        )
        for device in ("cpu", "cuda")
    )
    np.testing.assert_equal(theirs.as_arrays(), ours.as_arrays())
    np.testing.assert_equal(theirs.saved_runs, ours.saved_runs)
    return ours


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 31), (33, 1), (31, 33)])
@pytest.mark.parametrize("rule", RULES[:2])
def test_awkward_grids_with_unmet_demand(cuda, shape, rule):
    urban, allowed, surface = town(shape, share=0.05)
    assert_same_growth(urban, allowed, surface.round(1), [5, 0, 700, 2000], rule)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.sampled_from(RULES), st.integers(1, 4), st.integers(1, 4))
def test_zones_stages_ties_and_a_demand_for_each_run(cuda, seed, rule, steps, zones):
    random = np.random.default_rng(seed)
    urban, allowed, surface = town(random.integers(2, 120, 2), seed, random.choice([0.001, 0.05]))
    surface = surface.round(random.choice([0, 1, 6]))
    zone = np.sort(random.integers(0, zones, urban.shape), axis=random.choice([0, 1]))
    quotas = random.integers(0, random.choice([3, 100, 3000]), (3, steps, zone.max() + 1))
    options = {"zones": zone, "stage_of_step": random.integers(0, 2, steps), "first_run": seed}
    assert_same_growth(urban, allowed, [surface, 1 - surface], quotas, rule, **options)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("levels", [1, 10**6])
def test_a_grid_that_many_blocks_share(cuda, rule, levels):
    urban, allowed, surface = town((257, 311))
    surface = np.ceil(surface * levels) / levels
    found = assert_same_growth(urban, allowed, surface, [6000, 1, 900], rule, runs=2)
    assert found.counts.sum() == 2 * 6901


def test_more_runs_than_blocks(cuda):
    urban, allowed, surface = town((9, 14), share=0.05)
    found = assert_same_growth(urban, allowed, surface, [4, 4], RULES[2], runs=19, first_run=95)
    assert len(found.cells) > 8


def test_a_misleading_pilot(cuda):
    urban, allowed, surface = town((30, 16 * 61))
    surface[:, :16] *= 100
    assert len(assert_same_growth(urban, allowed, surface, [900], runs=1).cells) == 900


def test_one_run_of_a_large_region_fills_the_gpu(emulator):
    urban, allowed, surface = town((700, 701))
    with emulated(Gpu(multiprocessors=20)) as machine:
        assert_same_growth(urban, allowed, surface, [12_000, 12_000], runs=1)
    assert {"advance", "tally"} < {launch.name for launch in machine.launches}
    assert all(launch.blocks * launch.threads >= 20 * 1024 for launch in machine.launches)


def test_the_host_does_not_wait_for_each_step(emulator):
    urban, allowed, surface = town((257, 311))
    automaton = MooreAutomaton(urban, allowed, device="cuda")
    downloads = []
    for steps in (2, 30):
        before = emulator.to_host
        list(automaton.grow(surface, [300] * steps, runs=2))
        downloads.append(emulator.to_host - before)
    assert downloads[0] == downloads[1] < 30


def test_a_long_run_is_cut_into_many_launches(emulator):
    """A line grows by two cells an attempt, so this is one step of 3,000 small phases."""
    urban = np.arange(2001)[None] == 0
    found = assert_same_growth(urban, ~urban, np.ones(urban.shape), [2000], runs=1)
    assert len(found.cells) == 2000
    assert sum(launch.name == "advance" for launch in emulator.launches) > 10


def test_runs_take_turns_when_memory_is_short(emulator):
    urban, allowed, surface = town((300, 401))
    with emulated(replace(SMALL_GPU, memory_bytes=4 * 2**20)):
        found = assert_same_growth(urban, allowed, surface, [500, 500], runs=7)
    assert found.counts.sum() == 7000


def test_grids_stay_on_the_device(emulator):
    urban, allowed, surface = town((300, 401))
    zones = np.add.outer(np.arange(300) // 200, np.arange(401) // 300)
    truth, quotas = (surface * 3).astype(np.uint8), np.array([[900, 50, 400], [700, 0, 300]])

    def study(device, urban, allowed, surface, zones, truth):
        automaton = MooreAutomaton(urban, allowed, zones=zones, device=device)
        reference = Reference(truth, zones + 1, 3)
        runs = automaton.simulate(surface, quotas, runs=4, keep=1, reference=reference)
        outcomes = automaton.outcomes(surface, quotas, runs=4, reference=reference)
        assert outcomes.tolist() == runs.outcomes.tolist() and runs.standard_error() > 0
        return runs.probability(), *runs.forecast(quotas, surface, zones), *runs.saved_runs[0]

    grids = [Backend("cuda").asarray(grid) for grid in (urban, allowed, surface, zones, truth)]
    uploaded = emulator.to_device
    found = study("cuda", *grids)
    assert emulator.to_host < 2000 and emulator.to_device - uploaded < 40_000
    assert all(map(is_on_gpu, found))
    for ours, theirs in zip(
        study("cpu", urban, allowed, surface, zones, truth), found, strict=True
    ):
        np.testing.assert_array_equal(to_host(theirs), ours)
