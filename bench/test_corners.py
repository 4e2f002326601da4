"""Inputs far from the usual ones, so that no shape of problem hides a slow path."""

import numpy as np
import pytest

from bench.baselines import lgsvm as plain
from bench.race import Peer
from gsvm_gpu import GlobalSVM, LocalSVM
from tests.samples import growth_samples

THREE = [0.25, 1, 4]
SIZES = [(200, 5), (20_000, 5), (4000, 1), (4000, 20)]


@pytest.mark.parametrize(("count", "drivers"), SIZES)
def test_global(race, count, drivers):
    X, y, _ = growth_samples(count, drivers)
    folds, model = list(plain.precomputed_fold(X, y, [2])), GlobalSVM(THREE, 2, device="cpu")
    race(
        f"Corner: RBF search and final fit, {count} samples, {drivers} drivers",
        ours=lambda: model.fit(X, y),
        peers={"scikit-learn": Peer(lambda: plain.precomputed_fits(folds, THREE), 2, 10)},
    )
    cells = np.random.default_rng(0).random((100_000, drivers), np.float32)
    vectors, weights = model.support_vectors_, model.dual_coef_[0]
    race(
        f"Corner: RBF scores, {count} samples, {drivers} drivers",
        ours=lambda: model.decision_function(cells),
        peers={"GEMM": Peer(lambda: plain.gemm_margins(cells, vectors, weights, 2), 2)},
    )


@pytest.mark.parametrize(
    ("count", "drivers", "bandwidth"),
    [(*size, 40) for size in SIZES] + [(4000, 5, 10), (4000, 5, 1000)],
)
def test_local(race, count, drivers, bandwidth):
    X, y, coords = growth_samples(count, drivers)
    every, model = count // 100, LocalSVM(bandwidth, THREE, device="cpu")
    problems = plain.neighbourhoods(X, y, coords, bandwidth, every)
    what = f"{count} samples, {drivers} drivers, k = {bandwidth}"
    race(
        f"Corner: whole local fit, {what}",
        ours=lambda: model.fit(X, y, coords),
        peers={"libsvm's fits alone": Peer(lambda: plain.libsvm_fits(problems, THREE), 2, every)},
    )
    cells, _, scattered = growth_samples(20_000, drivers, seed=1)
    planes = np.column_stack([model.coef_, model.intercept_])
    peer = Peer(lambda: plain.local_probabilities(cells, scattered, coords, planes, bandwidth), 2)
    race(
        f"Corner: prediction at scattered places, {what}",
        ours=lambda: model.predict_proba(cells, scattered),
        peers={"cKDTree": peer},
    )
