import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gsvm_gpu.backends import is_on_gpu, to_host
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth import ensemble as module
from gsvm_gpu.growth.amounts import Amounts
from gsvm_gpu.growth.ensemble import Ensemble, Reference, entropy, tally

SHAPE, STEPS, ZONES = (23, 31), 4, 5


@pytest.fixture(params=[0, 1])
def backend(request, cpu, cuda):
    return (cpu, cuda)[request.param]


def made_up_runs(runs):
    """For each run and cell, the step in which it develops, or -1."""
    random = np.random.default_rng(runs)
    steps = random.choice([0, 1, 3], (runs, np.prod(SHAPE)))
    return np.where(random.random(steps.shape) < random.random(steps.shape[1]) - 0.3, steps, -1)


def as_growth(backend, steps):
    cells = np.argsort(np.where(steps < 0, STEPS, steps), axis=1)
    ends = np.stack([((steps >= 0) & (steps <= step)).sum(axis=1) for step in range(STEPS)], 1)
    return Growth(backend.asarray(cells, np.uint32), backend.asarray(ends, np.int64))


def made_up_reference():
    random = np.random.default_rng(1)
    return Reference(random.integers(0, 3, SHAPE), random.integers(0, ZONES + 1, SHAPE), ZONES)


def tally_of(backend, *batches, keep=0):
    growth = (as_growth(backend, steps) for steps in batches)
    return tally(backend, SHAPE, growth, keep=keep, reference=made_up_reference())


def test_a_tally_equals_plain_counting(backend, monkeypatch):
    monkeypatch.setattr(module, "_TOTALS_AT_ONCE", 3 * STEPS * (ZONES + 1))
    steps, (truth, zone, _) = made_up_runs(11), made_up_reference()
    found, grew = tally_of(backend, steps[:2], steps[2:9], steps[9:], keep=3), steps >= 0

    assert found.backend == backend and found.runs == 11 and len(found.saved_runs) == 3
    share = to_host(found.probability()).ravel()
    np.testing.assert_array_equal(share, grew.mean(axis=0).astype(np.float32))
    np.testing.assert_array_equal(to_host(found.cells), np.flatnonzero(share))
    np.testing.assert_array_equal(to_host(found.step_sum), steps.clip(0).sum(axis=0)[share > 0])
    for run, saved in zip(steps, found.saved_runs, strict=False):
        np.testing.assert_array_equal(to_host(saved.cells), np.flatnonzero(run >= 0))
        np.testing.assert_array_equal(to_host(saved.steps), run[run >= 0])
    assert found.outcomes.tolist() == [np.bincount(truth.ravel()[run]).tolist() for run in grew]

    regions = [True, *(zone.ravel() == each for each in range(1, ZONES + 1))]
    totals = np.array(
        [(grew & inside & (steps <= k)).sum(axis=1) for inside in regions for k in range(STEPS)]
    )
    summary = found.amounts.summary()
    np.testing.assert_allclose(summary["mean"], totals.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(summary["sd"], totals.std(axis=1), atol=1e-4)
    for name, level in {"low": 0.025, "median": 0.5, "high": 0.975}.items():
        expected = np.quantile(totals, level, axis=1, method="inverted_cdf")
        np.testing.assert_array_equal(summary[name], expected)


def test_stored_and_merged_parts_equal_the_whole(cpu, backend):
    steps = made_up_runs(9)
    stored = Ensemble.from_arrays(tally_of(backend, steps[:2]).as_arrays())
    merged = stored.on(backend).merge(tally_of(cpu, steps[2:3])).merge(tally_of(backend, steps[3:]))
    assert merged.backend == backend and merged.shape == SHAPE
    np.testing.assert_equal(merged.as_arrays(), tally_of(cpu, steps).as_arrays())
    with pytest.raises(InputError, match="share a grid"):
        merged.merge(replace(merged, shape=SHAPE[::-1]))


def test_pooled_amounts_weigh_each_setting_the_same():
    pooled = Amounts()
    pooled.add(np.array([10]), np.array([1.0]))
    pooled.add(np.array([10, 40]), np.array([0.25, 0.75]))
    assert pooled.summary()["mean"].tolist() == [(10 + 32.5) / 2]


def test_memory_does_not_grow_with_zones_times_steps_times_runs(cpu):
    zones, steps, runs = 2000, 50, 100
    growth = Growth(
        np.tile(np.arange(steps, dtype=np.uint32), (runs, 1)),
        np.tile(np.arange(1, steps + 1), (runs, 1)),
    )
    reference = Reference(np.zeros(zones), np.arange(1, zones + 1), zones)
    tally(cpu, (1, zones), [Growth(*(part[:1] for part in growth))], reference=reference)
    tracemalloc.start()
    tally(cpu, (1, zones), [growth], reference=reference)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * zones * steps * runs / 2


def test_uncertainty_equals_the_sample_statistics(backend):
    steps = made_up_runs(7)
    found, grew = tally_of(backend, steps), (steps >= 0)[:, (steps >= 0).any(axis=0)]
    errors = grew.std(axis=0, ddof=1) / np.sqrt(7)
    np.testing.assert_allclose(to_host(found.standard_errors()), errors, atol=1e-12)
    typical = np.sqrt(np.average(errors**2, weights=grew.sum(axis=0)))
    assert found.standard_error() == pytest.approx(typical)
    assert tally_of(backend, steps[:1]).standard_error() is None
    bits = to_host(entropy(backend.asarray([0, 0.25, 0.5, 1])))
    np.testing.assert_allclose(bits, [0, 0.811278, 1, 0], atol=1e-6)


def test_cells_above_a_share_take_their_mean_step(backend):
    sums = (backend.asarray(each, np.uint32) for each in ([2, 5, 7], [1, 2, 3], [3, 6, 2]))
    found = Ensemble((3, 3), 4, *sums).above(0.5)
    assert [to_host(each).tolist() for each in found] == [[5, 7], [3, 1]]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 6), st.sampled_from([2, 10, 60]))
def test_the_forecast_equals_a_plain_sort(backend, seed, steps, zones, most):
    random = np.random.default_rng(seed)
    cells = np.flatnonzero(random.random(120) < random.choice([0, 0.1, 0.6, 1]))
    runs = random.choice([3, 200])
    counts = random.choice([1, runs - 1, runs], len(cells))
    step_sum = random.integers(0, 6, len(cells))
    suitability = random.choice([np.nan, -1, -0.0, 0, 0.3, 0.3 + 1e-12], (10, 12))
    zone, demand = random.integers(0, zones, (10, 12)), random.integers(0, most, (steps, zones))
    sums = (backend.asarray(each, np.uint32) for each in (cells, counts, step_sum))
    found = Ensemble((10, 12), int(runs), *sums).forecast(
        demand, backend.asarray(suitability), backend.asarray(zone) if zones > 1 else None
    )

    unsuitable = np.nan_to_num(-suitability.flat[cells], nan=9)
    scramble = [cell * 0x9E3779B97F4A7C15 % 2**64 for cell in cells.tolist()]
    facts = list(zip(-counts, step_sum / counts, unsuitable, scramble, cells, strict=True))
    expected = {}
    for each, quota in enumerate(demand.T):
        chosen = sorted(fact for fact in facts if zone.flat[fact[4]] == each)[: quota.sum()]
        chosen.sort(key=lambda fact: fact[1])
        expected |= zip([f[4] for f in chosen], np.repeat(np.arange(steps), quota), strict=False)
    assert is_on_gpu(found.cells) == is_on_gpu(found.steps) == (backend.name == "cuda")
    assert list(zip(*map(to_host, found), strict=True)) == sorted(expected.items())


def test_full_ties_do_not_follow_raster_order():
    ones = np.ones(1000, np.uint32)
    found = Ensemble((10, 100), 1, np.arange(1000), ones, ones).forecast(np.array([100]), ones)
    assert np.bincount(found.cells // 100, minlength=10).min() >= 7


def test_bad_input_is_named(cpu):
    found = tally_of(cpu, made_up_runs(2))
    with pytest.raises(InputError, match="zones reaches 2, but demand has 2 zones"):
        found.forecast([[1, 1]], np.ones(SHAPE), np.full(SHAPE, 2))
    with pytest.raises(InputError, match=r"truth has the shape \(31, 23\)"):
        tally(cpu, SHAPE, [], reference=Reference(np.zeros(SHAPE[::-1])))
