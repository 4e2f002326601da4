"""Each stage on a GPU, beside the CPU path, and a whole run. Arrays start and end on their device.

All but the cases named for Wuhan are generated, and need no data.
"""

import json
from functools import cache

import numpy as np
import pytest

import gsvm_gpu
from bench import floors
from bench.inputs import BANDWIDTHS, FIVE_GAMMA, SEVEN_C, raster, samples
from bench.race import Peer
from bench.regions import CITIES
from gsvm_gpu import GlobalSVM, LocalSVM
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.protocol.svm import Accuracy, kernel_scale
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to
from gsvm_gpu.growth.moore import MooreAutomaton
from gsvm_gpu.pipeline.evaluate import Candidate, Observation, evaluate
from gsvm_gpu.suitability.estimator import assign_folds
from gsvm_gpu.suitability.global_svm import cross_validate
from gsvm_gpu.suitability.neighbourhoods import Neighbourhoods

pytestmark = pytest.mark.skipif(bool(runtime.obstacle()), reason="needs a GPU")
SINGLE = Accuracy(1e-3, 10**7, np.float32)
REGION = CITIES["wuhan-sized"]
SIDE = 2000


@pytest.fixture
def duel(race):
    """`prepare(backend)` gives the work to time on that back end."""

    def run(title, prepare, floor=None, target=10):
        on_gpu, on_cpu = prepare(Backend("cuda")), prepare(Backend("cpu"))
        on_cpu()
        finish = runtime.cupy().cuda.Device().synchronize
        return race(
            f"GPU: {title}",
            ours=lambda: (on_gpu(), finish()),
            peers={"CPU path": Peer(on_cpu, target)},
            floor=floor,
            device="cuda",
        )

    return run


@cache
def maps():
    """The region's urban land at its last two dates, and a suitability that falls with distance."""
    layers = REGION.arrays()
    start, end = layers["urban.2016"], layers["urban.2024"]
    chance = np.random.default_rng(0).random(start.shape, np.float32)
    return start, end, (0.5 + 0.5 * chance) / (1 + distance_to(start) / 15)


def test_whole_run(duel, say, tmp_path, request):
    REGION.write(tmp_path)
    threads = request.config.getoption("threads")

    def prepare(backend):
        study, out = tmp_path / "study.toml", tmp_path / backend.name
        return lambda: gsvm_gpu.run(study, out, device=backend.name, threads=threads)

    def read(name):
        return json.loads((tmp_path / name).read_text())

    seconds = duel(f"Whole run, {np.prod(REGION.shape):,} cells, with files", prepare, target=8)
    record = read("cuda/run.json")
    stages = record["stage_seconds"].items()
    merits = [read(f"{device}/metrics.json")["figure_of_merit"] for device in ("cuda", "cpu")]
    say(f"    {seconds:.2f} s (target 1.5) | bytes: {record['transfers']}")
    say("    stages | " + ", ".join(f"{name} {s:.3f} s" for name, s in stages))
    say("    figure of merit | GPU {:.4f}, CPU {:.4f}".format(*merits))
    assert merits[0] == pytest.approx(merits[1], abs=0.005)


@pytest.mark.parametrize("derive", [distance_to, lambda mask: kernel_density(mask, 20)])
def test_drivers(duel, derive):
    def prepare(backend):
        urban = backend.asarray(maps()[0])
        return lambda: derive(urban)

    name = "Distance" if derive is distance_to else "Density"
    duel(f"{name}, the region", prepare, floors.grids(maps()[0]))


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
@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_rbf_search(duel, city, count):
    X, y, _ = samples(city, count)
    signs = 2.0 * y - 1
    grid = assign_folds(signs, 10, 0), kernel_scale(FIVE_GAMMA)[:, None], np.array(SEVEN_C)
    duel(
        f"RBF search, 7 C x 5 gamma x 10 folds, {count} samples, {city}",
        lambda backend: lambda: cross_validate(backend, X, signs, *grid, SINGLE),
        floors.rbf_fits(*X.shape, 5, 70),
    )


def predicting(model, *arrays):
    def prepare(backend):
        X, *coords = map(backend.asarray, arrays)
        return lambda: model.growth_probability(backend, X, *coords or [None])

    return prepare


def test_rbf_scores(duel, say):
    (X, y, _), (cells, _) = samples("generated"), raster("generated", SIDE)
    model = GlobalSVM(1, 8, device="cpu").fit(X, y)
    seconds = duel(
        f"RBF scores, {len(cells):,} cells x {len(model.support_)} vectors",
        predicting(model, cells),
        floors.scoring(len(cells), *model.support_vectors_.shape),
    )
    say(f"    {len(cells) * len(model.support_) / seconds:.3g} evaluations a second (target 2e12)")


@pytest.mark.parametrize("bandwidth", [40, 320])
def test_local_prediction(duel, bandwidth):
    model = LocalSVM(bandwidth, 1, device="cpu").fit(*samples("generated"))
    duel(
        f"Local prediction, {SIDE**2:,} cells, k = {bandwidth}",
        predicting(model, *raster("generated", SIDE)),
        floors.scoring(SIDE**2, bandwidth, model.n_features_in_),
    )


@pytest.mark.parametrize("runs", [1, 100])
def test_automaton(duel, runs):
    start, end, suitability = maps()
    demand = np.full(8, np.count_nonzero(end & ~start) // 8)

    def prepare(backend):
        automaton = MooreAutomaton(start, ~start, device=backend.name)
        surface = backend.asarray(suitability)
        return lambda: automaton.simulate(surface, demand, runs=runs)

    duel(f"Automaton, the region, runs = {runs}", prepare, floors.automaton(runs, demand.sum()))


def test_measures(duel):
    def prepare(backend):
        start, end, suitability = map(backend.asarray, maps())
        observation = Observation(start, end, backend.xp.ones(start.shape, bool))
        forecast = Candidate(start | (suitability > 0.9), suitability, suitability)
        return lambda: evaluate(observation, {"forecast": forecast})

    duel("Every measure, the region", prepare, floors.grids(*maps()))
