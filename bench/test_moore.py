"""The Moore automaton on the CPU, beside the same rule in NumPy and SciPy."""

from functools import partial

import numpy as np
import pytest

from bench import floors
from bench.baselines import lgsvm as plain
from bench.inputs import growth_problem
from bench.race import Peer
from gsvm_gpu.growth.ensemble import Reference
from gsvm_gpu.growth.moore import MooreAutomaton, MooreRule

ON_THE_FRONTIER = "separable convolution, on the frontier (1 run, scaled)"


@pytest.fixture
def peer(request):
    """One plain run, scaled to `runs`, and divided as if it scaled perfectly over the threads."""

    def make(run, problem, alpha, *, target=None, runs=100):
        work = partial(run, *problem, alpha, np.random.default_rng(0))
        return Peer(work, target, runs / request.config.getoption("threads"))

    return make


def forecast(urban, allowed, suitability, demand, rule):
    runs = MooreAutomaton(urban, allowed, device="cpu").simulate(suitability, demand, rule)
    return runs.forecast(demand, suitability)


@pytest.mark.parametrize("alpha", [0.1, 0.3])
def test_the_published_rule(race, peer, alpha):
    problem = growth_problem()
    race(
        f"Automaton and consensus, Wuhan, 100 runs, alpha = {alpha}",
        floor=floors.automaton(100, problem[-1].sum()),
        ours=partial(forecast, *problem, MooreRule(alpha)),
        peers={
            "dense convolution (1 run, scaled)": peer(plain.dense_run, problem, alpha, target=30),
            ON_THE_FRONTIER: peer(plain.frontier_run, problem, alpha, target=2),
        },
    )


def test_parcels(race, peer):
    """Any open cell can develop under this rule, so the peer is the dense one, with no parcels."""
    problem = growth_problem()
    race(
        "Automaton and consensus, Wuhan, 100 runs, parcels of 3 x 3 cells",
        floor=floors.automaton(100, problem[-1].sum()),
        ours=partial(forecast, *problem, MooreRule(2, 0.05, 0.5, parcel=3)),
        peers={"dense convolution (1 run, scaled)": peer(plain.dense_run, problem, 2)},
    )


def test_a_trial(race, peer):
    """The search for W and alpha makes 16 of these, so the cost of setting one up counts."""
    urban, allowed, suitability, demand = problem = growth_problem()
    automaton = MooreAutomaton(urban, allowed, device="cpu")
    reference = Reference(allowed.view(np.uint8))
    race(
        "Automaton, Wuhan, a trial of 10 runs",
        floor=floors.automaton(10, demand.sum()),
        ours=lambda: automaton.outcomes(suitability, demand, runs=10, reference=reference),
        peers={ON_THE_FRONTIER: peer(plain.frontier_run, problem, 0.1, target=2, runs=10)},
    )


@pytest.mark.parametrize(
    ("shape", "urban_share"),
    [
        ((60, 60), 0.05),
        ((4, 10**6), 0.05),
        ((10**6, 4), 0.05),
        ((2000, 2000), 1e-4),
        ((2000, 2000), 0.99),
    ],
)
def test_corners(race, peer, shape, urban_share):
    random = np.random.default_rng(0)
    urban, surface = random.random(shape) < urban_share, random.random(shape, np.float32)
    demand = [int(min(urban.sum(), (~urban).sum()) // 20)] * 5
    problem = urban, ~urban, surface, demand
    race(
        f"Corner: automaton, {shape}, {urban_share:.2%} urban",
        ours=partial(forecast, *problem, MooreRule()),
        peers={ON_THE_FRONTIER: peer(plain.frontier_run, problem, 0.1, target=2)},
    )
