"""The search of geographically weighted logistic regression, beside a loop over scikit-learn."""

from functools import partial

import pytest

from bench import floors
from bench.baselines.lgsvm import neighbourhoods
from bench.baselines.local_logistic import scikit_learn_fits
from bench.inputs import BANDWIDTHS, SEVEN_C, samples
from bench.race import Peer
from gsvm_gpu import LocalLogistic


@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_bandwidth_search(race, request, city):
    X, y, coords = samples(city)
    problems = [each for k in BANDWIDTHS for each in neighbourhoods(X, y, coords, k, every=50)]
    scale = 50 / request.config.getoption("threads")
    race(
        f"Local logistic search, 5 k x 7 C, {city}",
        floor=floors.newton_fits(len(X), BANDWIDTHS, X.shape[1], 7),
        ours=lambda: LocalLogistic(BANDWIDTHS, SEVEN_C, device="cpu").fit(X, y, coords),
        peers={
            f"scikit-learn, {solver}, warm starts (1 sample in 50, scaled)": Peer(
                partial(scikit_learn_fits, problems, SEVEN_C, solver), 2, scale
            )
            for solver in ("lbfgs", "newton-cholesky")
        },
    )
