"""The suitability models of LGSVM-CA on the CPU, each beside its fastest peer."""

import numpy as np
import pytest
from sklearn.svm import SVC

from bench import floors
from bench.baselines import lgsvm as plain
from bench.inputs import BANDWIDTHS, FIVE_GAMMA, SEVEN_C, raster, samples
from bench.race import Peer
from gsvm_gpu import GlobalSVM, LocalSVM
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.protocol.svm import Accuracy
from gsvm_gpu.suitability.neighbourhoods import Neighbourhoods

CPU = Backend("cpu")
CITIES = ["generated", "plum_island", "wuhan"]


@pytest.fixture
def share(request):
    """The peers use one thread, so their time is divided as if they scaled perfectly."""
    return 1 / request.config.getoption("threads")


@pytest.mark.parametrize("city", CITIES)
def test_local_fits(race, share, city):
    X, y, coords = samples(city)
    around = Neighbourhoods(CPU, coords, 2.0 * y - 1, 40)
    ((_, nearest, weights),) = around.batches(40, np.float32, len(X))
    arguments = X.astype(np.float32), nearest, weights, np.array(SEVEN_C)
    problems = plain.neighbourhoods(X, y, coords, 40, every=1)
    race(
        f"Local fits, k = 40, 7 C, {city}",
        floor=floors.local_fits(len(X), [40], X.shape[1], 7),
        ours=lambda: CPU.svm.solve_local(*arguments, Accuracy(1e-3, 10**6, np.float32)),
        peers={"libsvm": Peer(lambda: plain.libsvm_fits(problems, SEVEN_C), 20, share)},
    )


@pytest.mark.parametrize("city", CITIES)
def test_bandwidth_search(race, share, city):
    X, y, coords = samples(city)
    problems = [
        each for k in BANDWIDTHS for each in plain.neighbourhoods(X, y, coords, k, every=50)
    ]
    loop = Peer(lambda: plain.scikit_learn_fits(problems, SEVEN_C), 100, 50 * share)
    race(
        f"Bandwidth search, 5 k x 7 C, {city}",
        floor=floors.local_fits(len(X), BANDWIDTHS, X.shape[1], 7),
        ours=lambda: LocalSVM(BANDWIDTHS, SEVEN_C, device="cpu").fit(X, y, coords),
        peers={"scikit-learn fits (1 sample in 50, scaled)": loop},
    )


@pytest.mark.parametrize("count", [4000, 8000])
@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_rbf_search(race, share, city, count):
    X, y, _ = samples(city, count)
    folds = list(plain.precomputed_fold(X, y, FIVE_GAMMA))
    fits = Peer(lambda: plain.precomputed_fits(folds, SEVEN_C), 8, 10 * share)
    race(
        f"RBF search and final fit, 7 C x 5 gamma x 10 folds, {count} samples, {city}",
        floor=floors.rbf_fits(*X.shape, 5, 70),
        ours=lambda: GlobalSVM(SEVEN_C, FIVE_GAMMA, device="cpu").fit(X, y),
        peers={"scikit-learn, precomputed (1 fold, scaled)": fits},
    )


@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_rbf_scores(race, share, city):
    (X, y, _), (cells, _) = samples(city), raster(city)
    model, svc = GlobalSVM(1, 8, device="cpu").fit(X, y), SVC(C=1, gamma=8).fit(X, y)
    vectors, weights = svc.support_vectors_, svc.dual_coef_[0]
    race(
        f"RBF scores, 1M cells x {len(vectors)} vectors x {X.shape[1]} drivers, {city}",
        floor=floors.scoring(len(cells), *vectors.shape),
        ours=lambda: model.decision_function(cells),
        peers={
            "float32 GEMM and exp": Peer(
                lambda: plain.gemm_margins(cells, vectors, weights, 8), 2.5
            ),
            "scikit-learn (1 cell in 50, scaled)": Peer(
                lambda: svc.decision_function(cells[::50]), 80, 50 * share
            ),
        },
    )


@pytest.mark.parametrize(("C", "gamma"), [(4, 0.5), (16, 2), (16, 32)])
@pytest.mark.parametrize("city", CITIES)
def test_shortened_rbf_sum(race, city, C, gamma):
    (X, y, _), (cells, _) = samples(city), raster(city)
    model = GlobalSVM(C, gamma, cv=2, device="cpu").fit(X, y)
    race(
        f"RBF probabilities, 1M cells, C = {C}, gamma = {gamma}, {city}",
        ours=lambda: model.growth_probability(CPU, cells, None),
        peers={"every support vector": Peer(lambda: model.decision_function(cells))},
    )


@pytest.mark.parametrize("bandwidth", [40, 320])
@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_local_prediction(race, share, city, bandwidth):
    (X, y, coords), (cells, places) = samples(city), raster(city)
    model = LocalSVM(bandwidth, 1, device="cpu").fit(X, y, coords)
    logits = np.column_stack([model.coef_, model.intercept_])
    part = slice(475_000, 525_000)
    peer = Peer(
        lambda: plain.local_probabilities(cells[part], places[part], coords, logits, bandwidth),
        10,
        20 * share,
    )
    race(
        f"Local prediction, 1M cells, k = {bandwidth}, {city}",
        floor=floors.scoring(len(cells), bandwidth, X.shape[1]),
        ours=lambda: model.predict_proba(cells, places),
        peers={"cKDTree and NumPy (1 row in 20, scaled)": peer},
    )
