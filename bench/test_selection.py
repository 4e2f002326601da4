"""Forward selection, beside scikit-learn's SequentialFeatureSelector."""

from functools import partial

import numpy as np
import pytest
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.svm import SVC

from bench import floors
from bench.conftest import best_seconds
from bench.inputs import samples
from bench.race import Peer
from gsvm_gpu import GlobalSVM
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.suitability.selection import select_forward
from tests.samples import growth_samples

SAMPLES, DRIVERS, FOLDS = 8000, 11, 5


def eleven_drivers(city):
    """A city's own columns, filled out with noise."""
    if city == "generated":
        return growth_samples(SAMPLES, DRIVERS)[:2]
    X, y, _ = samples(city, SAMPLES)
    noise = np.random.default_rng(0).random((SAMPLES, DRIVERS))
    return np.column_stack([X, noise])[:, :DRIVERS], y


@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_forward_selection(race, request, city):
    X, y = eleven_drivers(city)
    columns = {f"driver {at}": [at] for at in range(DRIVERS)}
    held = np.arange(SAMPLES) % FOLDS == 0
    # The peer does less: it stops one driver short, and scores labels, not probabilities.
    peer = SequentialFeatureSelector(
        SVC(C=1, gamma=8, cache_size=1000),
        n_features_to_select=DRIVERS - 1,
        cv=[(np.flatnonzero(~held), np.flatnonzero(held))],
    )
    scale = FOLDS / request.config.getoption("threads")
    race(
        f"Forward selection, {SAMPLES} samples, {DRIVERS} drivers, {FOLDS} folds, {city}",
        floor=floors.rbf_fits(SAMPLES, DRIVERS / 3, DRIVERS * (DRIVERS + 1) / 2, FOLDS),
        ours=lambda: select_forward(
            X, y, columns=columns, C=1, gamma=8, cv=FOLDS, max_samples=None, device="cpu"
        ),
        peers={
            "SequentialFeatureSelector with SVC (1 fold, scaled)": Peer(
                lambda: peer.fit(X, y), 10, scale
            )
        },
    )


def test_growth_with_ten_times_the_samples(say):
    select = partial(select_forward, columns={str(at): [at] for at in range(5)}, device="cpu")
    jobs = {
        "select_forward": select,
        "select_forward, max_samples=None": partial(select, max_samples=None),
        "GlobalSVM.fit": GlobalSVM([0.25, 1, 4], [0.5, 2], device="cpu").fit,
    }
    sizes = [growth_samples(count, 5, seed=5)[:2] for count in (2000, 20_000)]
    for name, job in jobs.items():
        with limit_threads(1):
            job(*sizes[0])  # Compiles.
            few, many = (best_seconds(partial(job, *size)) for size in sizes)
        say(f"{name}, 2,000 to 20,000 samples: {few:.3g} s to {many:.3g} s, {many / few:.0f} times")
