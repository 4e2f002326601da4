"""Forward selection, beside scikit-learn's SequentialFeatureSelector."""

import numpy as np
import pytest
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.svm import SVC

from bench import floors
from bench.inputs import samples
from bench.race import Peer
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
        ours=lambda: select_forward(X, y, columns=columns, C=1, gamma=8, cv=FOLDS, device="cpu"),
        peers={
            "SequentialFeatureSelector with SVC (1 fold, scaled)": Peer(
                lambda: peer.fit(X, y), 10, scale
            )
        },
    )
