"""The CUDA automaton of all classes equals the Numba one, bit for bit."""

import numpy as np
import pytest

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.grids.land import Areas
from gsvm_gpu.growth.competition import ClassAutomaton
from gsvm_gpu.growth.moore import MooreRule
from tests.class_worlds import random_world
from tests.growth.test_tiled_competition import assert_tiles_agree

PARCELS = MooreRule(alpha=2, strength=0.3, reach=0.5, parcel=3)
TIES = MooreRule(alpha=0, strength=0, reach=1)


def results(backend, world, rule, runs):
    start, surfaces, zone, demand = world
    automaton = ClassAutomaton(start, [surfaces], zones=zone, device=backend.name)
    areas = Areas(backend.asarray(zone, np.uint16), ("north", "south"))
    reference = automaton.reference(backend.asarray(start[::-1]), areas)
    options = {"runs": runs, "first_run": 33, "seed": 2**63 + 5, "keep": 1, "reference": reference}
    ensemble = automaton.simulate(demand, rule, **options)
    forecast, gains = automaton.forecast(ensemble, demand), automaton.gains(ensemble, [1])
    maps = automaton.land(forecast), automaton.probability(ensemble, 0), gains.probability()
    arrays = *ensemble.as_arrays().values(), *forecast, *maps, *gains.saved_runs[0]
    return [*map(to_host, arrays), automaton.placed(forecast)]


def assert_equal(cpu, cuda, world, rule, runs=2):
    pairs = zip(results(cpu, world, rule, runs), results(cuda, world, rule, runs), strict=True)
    for expected, found in pairs:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"shape": (1, 1)}, MooreRule()),
        ({"shape": (31, 1), "classes": 2, "steps": 2}, MooreRule()),
        ({"shape": (9, 33), "steps": 2, "zones": 2}, PARCELS),
        ({"shape": (7, 9), "steps": 2, "share": 0.8, "forbidden": 0.6}, PARCELS),
        ({"shape": (95, 97), "classes": 2, "steps": 2}, PARCELS),
    ],
)
def test_runs_and_consensus_are_equal(cpu, cuda, options, rule):
    assert_equal(cpu, cuda, random_world(5, **options), rule)


def test_tiles_bid_alike(cuda):
    assert_tiles_agree(cuda, random_world(5, (21, 17), steps=2, zones=2), PARCELS, 187, runs=1)


def test_ties_fall_alike(cpu, cuda):
    world = random_world(1, (12, 13))
    world[1].scores[:] = map(np.zeros_like, world[1].scores)
    assert_equal(cpu, cuda, world, TIES)


@pytest.mark.kernels
@pytest.mark.parametrize("rule", [MooreRule(), PARCELS, TIES])
@pytest.mark.parametrize(
    "options",
    [
        {"shape": (700, 701), "classes": 4, "steps": 3},
        {"shape": (300, 301), "classes": 40, "steps": 2, "zones": 3},
        {"shape": (200, 201), "classes": 5, "steps": 2, "share": 0.9, "forbidden": 0.5},
    ],
)
def test_large_maps_are_equal_on_a_gpu(cpu, options, rule):
    if runtime.obstacle():
        pytest.skip("needs a GPU")
    assert_equal(cpu, Backend("cuda"), random_world(2, **options), rule, runs=5)
