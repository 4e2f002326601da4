import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.protocol.moore import Turn
from gsvm_gpu.grids.tiles import tiles_of as rows_of_tiles
from gsvm_gpu.growth.deadlines import EarlyCounts
from gsvm_gpu.growth.moore import MooreLand, MooreRule, start_state
from gsvm_gpu.growth.tiled_moore import automaton_for
from gsvm_gpu.growth.variation import VariedRuns
from tests import references
from tests.tiling import tiled, tiles_of, untiled

RULES = [MooreRule(), MooreRule(alpha=0), MooreRule(1.1, 0.5, 2, parcel=3, odds=True)]


def made_up(seed, shape=(23, 31)):
    """A city, a sea and zones, all across the seams. Suitability has many ties."""
    random = np.random.default_rng(seed)
    urban, allowed = random.random(shape) < 0.02, random.random(shape) < 0.9
    allowed[4:9] = False
    surface = random.integers(0, 4 if seed % 2 else 1000, shape).astype(np.float32)
    zones = np.add.outer(np.arange(shape[0]) // 10, np.arange(shape[1]) // 17).astype(np.uint8)
    return urban, allowed, surface / surface.max(), zones


def steps_of(development, like):
    grid = np.full(like.shape, -1)
    for rows in rows_of_tiles(like):
        cells, steps = map(to_host, development.within(rows))
        grid[rows].reshape(-1)[cells] = steps
    return grid


def forecast_of(grids, backend, rule, quotas, seed):
    urban, allowed, surface, zones = grids
    late, zones = surface * (zones != 1), zones if quotas.shape[1] > 1 else None
    runs = VariedRuns(quotas, np.array([0, 0, 1]), rule, seed, 0.3, keep=2)
    early = EarlyCounts(backend, urban.size, [2])
    automaton = automaton_for(urban, allowed, zones, backend)
    ensemble = runs.simulate(automaton, [surface, late], range(8, 12), None, early.watch)
    new = runs.consensus(ensemble, surface, zones, later_surfaces={2: late}, early=early)
    maps = [steps_of(each, urban) for each in (new, *ensemble.saved_runs)]
    return [untiled(ensemble.probability()), *maps]


def check_tiles_change_nothing(backend, rows, rule, zones, seed):
    grids, quotas = made_up(seed), np.random.default_rng(seed).integers(0, 160 // zones, (3, zones))
    expected = forecast_of(grids, Backend("cpu"), rule, quotas, seed)
    with tiles_of(rows * 31):
        found = forecast_of([backend.asarray(tiled(g)) for g in grids], backend, rule, quotas, seed)
    np.testing.assert_array_equal(found, expected)


@settings(max_examples=6)
@given(
    st.sampled_from([3, 7, 12]),
    st.sampled_from(RULES),
    st.sampled_from([1, 4]),
    st.integers(0, 99),
)
@example(rows=1, rule=RULES[0], zones=4, seed=1)
def test_runs_and_their_consensus_do_not_depend_on_the_tiles(rows, rule, zones, seed):
    check_tiles_change_nothing(Backend("cpu"), rows, rule, zones, seed)


@pytest.mark.parametrize("rule", RULES[::2])
def test_the_kernels_make_the_same_runs_by_tile(cuda, rule):
    check_tiles_change_nothing(cuda, 12, rule, 4, 2)


def test_guessed_floors_change_nothing(cpu):
    """The grid is large enough for a sample to say something, and the demand leaps."""
    grids, quotas = made_up(4, (300, 400)), np.array([[50], [9000], [300]])
    expected = forecast_of(grids, cpu, RULES[2], quotas, 4)
    with tiles_of(50_000):
        found = forecast_of(list(map(tiled, grids)), cpu, RULES[2], quotas, 4)
    np.testing.assert_array_equal(found, expected)


def test_a_tile_past_two_billion_cells_draws_by_its_place_in_the_region(backend):
    (urban, allowed, surface, _), top, rule = made_up(2), 2**31 // 31 + 5, MooreRule(1, 0, 1)
    state = backend.asarray(start_state(urban, allowed & ~urban))
    land = MooreLand(state, None, 1, urban.size, top)
    world = land.world([backend.asarray(surface)], np.zeros(3, int), rule, 7)
    nothing, floors = backend.xp.zeros(0, np.uint32), np.full((1, 1), 1e-9, np.float32)
    ((cells, scores, *_),) = backend.moore.contenders(world, Turn([5], 2, 1), [nothing], floors)
    cells = to_host(cells)
    draws = references.philox(7, cells.astype(np.int64) + top * 31, 2, 5, 1)[0]
    assert np.array_equal(cells, np.flatnonzero(allowed & ~urban & (surface > 0)))
    assert np.array_equal(to_host(scores), surface.flat[cells] * rule.noise()[draws >> 20])
