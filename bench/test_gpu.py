"""Each stage of LGSVM-CA on a GPU, beside the CPU path. Arrays start and end on their device."""

import numpy as np
import pytest

from bench import floors
from bench.inputs import BANDWIDTHS, FIVE_GAMMA, SEVEN_C, growth_problem, raster, samples
from bench.race import Peer
from gsvm_gpu import GlobalSVM, LocalSVM
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.protocol.svm import Accuracy, kernel_scale
from gsvm_gpu.growth.moore import MooreAutomaton
from gsvm_gpu.suitability.estimator import assign_folds
from gsvm_gpu.suitability.global_svm import cross_validate
from gsvm_gpu.suitability.neighbourhoods import Neighbourhoods

pytestmark = pytest.mark.skipif(bool(runtime.obstacle()), reason="needs a GPU")
SINGLE = Accuracy(1e-3, 10**7, np.float32)


@pytest.fixture
def duel(race):
    """`prepare(backend)` gives the work to time on that back end."""

    def run(title, prepare, floor):
        on_gpu, on_cpu = prepare(Backend("cuda")), prepare(Backend("cpu"))
        on_cpu()
        finish = runtime.cupy().cuda.Device().synchronize
        return race(
            f"GPU: {title}",
            ours=lambda: (on_gpu(), finish()),
            peers={"CPU path": Peer(on_cpu, 10)},
            floor=floor,
            device="cuda",
        )

    return run


@pytest.mark.parametrize("count", [4000, 40_000])
def test_local_fits(duel, say, count):
    X, y, coords = samples("generated", count)

    def prepare(backend):
        around = Neighbourhoods(backend, coords, 2.0 * y - 1, 40)
        ((_, nearest, weights),) = around.batches(40, np.float32, count)
        arguments = backend.asarray(X, np.float32), nearest, weights, backend.asarray(SEVEN_C)
        return lambda: backend.svm.solve_local(*arguments, SINGLE)

    seconds = duel(
        f"Local fits, k = 40, 7 C, {count} samples", prepare, floors.local_fits(count, [40], 5, 7)
    )
    say(f"    {7 * count / seconds / 1e6:.0f} million fits a second (target 50)")


@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_bandwidth_search(duel, city):
    X, y, coords = samples(city)
    duel(
        f"Bandwidth search, 5 k x 7 C, {city}",
        lambda backend: (
            lambda: LocalSVM(BANDWIDTHS, SEVEN_C, device=backend.name).fit(X, y, coords)
        ),
        floors.local_fits(len(X), BANDWIDTHS, X.shape[1], 7),
    )


@pytest.mark.parametrize("count", [4000, 8000])
def test_rbf_search(duel, count):
    X, y, _ = samples("wuhan", count)
    signs = 2.0 * y - 1
    grid = assign_folds(signs, 10, 0), kernel_scale(FIVE_GAMMA)[:, None], np.array(SEVEN_C)
    duel(
        f"RBF search, 7 C x 5 gamma x 10 folds, {count} samples, wuhan",
        lambda backend: lambda: cross_validate(backend, X, signs, *grid, SINGLE),
        floors.rbf_fits(*X.shape, 5, 70),
    )


def predicting(model, *arrays):
    def prepare(backend):
        X, *coords = map(backend.asarray, arrays)
        return lambda: model.growth_probability(backend, X, *coords or [None])

    return prepare


def test_rbf_scores(duel, say):
    (X, y, _), (cells, _) = samples("generated"), raster("generated", 2000)
    model = GlobalSVM(1, 8, device="cpu").fit(X, y)
    seconds = duel(
        f"RBF scores, 4M cells x {len(model.support_)} vectors",
        predicting(model, cells),
        floors.scoring(len(cells), *model.support_vectors_.shape),
    )
    say(f"    {len(cells) * len(model.support_) / seconds:.3g} evaluations a second (target 2e12)")


@pytest.mark.parametrize("bandwidth", [40, 320])
def test_local_prediction(duel, bandwidth):
    model = LocalSVM(bandwidth, 1, device="cpu").fit(*samples("wuhan"))
    duel(
        f"Local prediction, 4M cells, k = {bandwidth}",
        predicting(model, *raster("wuhan", 2000)),
        floors.scoring(2000**2, bandwidth, model.n_features_in_),
    )


def test_automaton(duel):
    urban, allowed, suitability, demand = growth_problem()

    def prepare(backend):
        automaton = MooreAutomaton(urban, allowed, device=backend.name)
        surface = backend.asarray(suitability)
        return lambda: automaton.simulate(surface, demand)

    duel("Automaton, Wuhan, 100 runs", prepare, floors.automaton(100, demand.sum()))
