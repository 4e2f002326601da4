"""The CUDA sources, through the real launchers, against the CPU path."""

import numpy as np
import pytest

from gsvm_gpu import LGSVM, GlobalSVM, SimWeight
from gsvm_gpu.backends import is_on_gpu, to_host
from gsvm_gpu.backends.cuda import neighbours
from gsvm_gpu.backends.protocol.neighbours import LocalModels
from gsvm_gpu.backends.protocol.svm import Accuracy, RbfModel
from gsvm_gpu.suitability.neighbourhoods import models_on
from tests import references
from tests.samples import growth_samples

SINGLE, DOUBLE = Accuracy(1e-3, 10**6, np.float32), Accuracy(1e-8, 10**6, np.float64)


def on_both(cpu, cuda, topic, name, *arguments):
    """What a primitive gives on the CPU and on CUDA, as lists of host arrays."""

    def move(backend, value):
        if isinstance(value, RbfModel | LocalModels):
            return type(value)(*(move(backend, part) for part in value))
        return backend.asarray(value) if isinstance(value, np.ndarray) else value

    for backend in (cpu, cuda):
        found = getattr(getattr(backend, topic), name)(*(move(backend, a) for a in arguments))
        yield [to_host(part) for part in (found if isinstance(found, tuple) else [found])]


@pytest.mark.parametrize(
    ("problems", "count", "accuracy"),
    [(0, 5, SINGLE), (3, 1, SINGLE), (9, 31, SINGLE), (9, 33, DOUBLE), (3, 161, SINGLE)],
)
def test_solve_local(cpu, cuda, problems, count, accuracy):
    X, y, coords = growth_samples(200)
    X[:, 1], X[100:] = 5, X[:100]
    nearest, weights = (each[:problems] for each in references.neighbourhoods(coords, count))
    signed = weights * (2 * y[nearest] - 1)
    signed[:1] = weights[:1]
    arguments = X.astype(accuracy.real), nearest.astype(np.int32), signed.astype(accuracy.real)
    ours, theirs = on_both(
        cpu, cuda, "svm", "solve_local", *arguments, np.array([0.5, 8]), accuracy
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(other, one, atol=20 * accuracy.tol)


@pytest.mark.parametrize(("count", "accuracy"), [(2, SINGLE), (33, DOUBLE), (531, SINGLE)])
def test_solve_folds(cpu, cuda, count, accuracy):
    X, y, _ = growth_samples(count)
    points = np.array([X.T * 2, X.T * 5][: 1 + (count < 100)], accuracy.real)
    signed = ((2 * y - 1) * np.linspace(0.5, 1, count)).astype(accuracy.real)
    fold = np.arange(count, dtype=np.int32) % 2
    ours, theirs = on_both(
        cpu, cuda, "svm", "solve_folds", points, signed, fold, np.array([0.5, 2]), accuracy
    )
    np.testing.assert_allclose(theirs[0], ours[0], atol=20 * accuracy.tol)
    np.testing.assert_allclose(theirs[1], ours[1], atol=20 * accuracy.tol)
    assert (theirs[2] < accuracy.max_iter).all()


def test_very_many_features(cuda):
    X, y, coords = growth_samples(40, features=256)
    settings = {"C": 1, "gamma": 0.05, "bandwidth": 20, "local_C": 1, "weight": 0.5, "tol": 1e-6}
    ours, theirs = (LGSVM(**settings, cv=2, device=on).fit(X, y, coords) for on in ("cpu", "cuda"))
    np.testing.assert_allclose(*(m.predict_proba(X, coords) for m in (theirs, ours)), atol=1e-3)


def test_both_solvers_report_their_cap(cuda):
    X, y, coords = growth_samples(33)
    with pytest.warns(UserWarning, match="max_iter=2") as caught:
        model = LGSVM(1, 1, 20, local_C=1, weight=0.5, cv=2, device="cuda").fit(X, y, coords)
        model.local_.set_params(max_iter=2).fit(X, y, coords)
        model.global_.set_params(max_iter=2).fit(X, y)
    assert [str(each.message)[:6] for each in caught] == ["33 of ", "2 of 2"]


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize(("problems", "count"), [(0, 4), (2, 1), (5, 31), (5, 33), (1, 1100)])
def test_fit_sigmoids(cpu, cuda, problems, count, real):
    random = np.random.default_rng(0)
    signed = random.uniform(-0.3, 1, (problems, count))
    margins = signed[:, None] * [[0], [1], [30]] + random.normal(size=(problems, 3, count))
    ours, theirs = on_both(
        cpu, cuda, "svm", "fit_sigmoids", margins.astype(real), signed.astype(real), 1e-3
    )
    np.testing.assert_allclose(theirs[0], ours[0], atol=1e-3 if real is np.float32 else 1e-9)


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize(("cells", "vectors"), [(0, 3), (1, 0), (31, 1), (33, 129), (1025, 33)])
def test_rbf_margins(cpu, cuda, cells, vectors, real):
    random = np.random.default_rng(0)
    support, weights = random.normal(size=(vectors, 4)), random.normal(size=vectors)
    model = RbfModel(support.astype(real), weights.astype(real), np.full(4, 0.5), 3.0, -0.25)
    X = random.random((cells, 4)).astype(real)
    X[2:3] = 1e30
    for each in (model, model._replace(expanded=True)):
        ours, theirs = on_both(cpu, cuda, "svm", "rbf_margins", X, each)
        np.testing.assert_allclose(theirs[0], ours[0], atol=300 * np.finfo(real).eps)
        assert np.isfinite(ours[0]).all()


@pytest.mark.parametrize("cell_size", [1e-9, 200])
@pytest.mark.parametrize(("sites", "count"), [(2, 1), (31, 30), (33, 7), (150, 70)])
def test_nearest_others(cpu, cuda, sites, count, cell_size):
    coords = growth_samples(sites)[2] // cell_size
    for found in on_both(cpu, cuda, "neighbours", "nearest_others", coords, count):
        np.testing.assert_array_equal(found, references.nearest_others(coords, count))


@pytest.mark.parametrize("cell_size", [1e-3, 60])
@pytest.mark.parametrize(
    ("cells", "sites", "count"), [(0, 5, 2), (1, 1, 1), (31, 33, 33), (33, 31, 1), (1100, 150, 12)]
)
def test_average_models(cpu, cuda, cells, sites, count, cell_size):
    X, _, places = growth_samples(1300)
    places = places // cell_size
    logits = np.random.default_rng(0).normal(0, 2, (sites, 5))
    models = models_on(cpu, places[-sites:], logits, X.mean(axis=0), count)
    arguments = X[:cells], places[:cells], models
    ours, theirs = on_both(cpu, cuda, "neighbours", "average_models", *arguments)
    np.testing.assert_allclose(theirs[0], ours[0], atol=2e-6)


def test_places_follow_the_z_curve(cuda):
    places = np.random.default_rng(0).permutation(np.indices((4, 4)).reshape(2, -1).T) * 1.0
    order = neighbours.along_curve(cuda.asarray(places), neighbours.NEIGHBOURS.examples[0])
    x, y = places[to_host(order)].astype(int).T
    assert (x % 2 + 2 * (y % 2) + 4 * (x // 2) + 8 * (y // 2)).tolist() == list(range(16))


def test_estimators_agree_and_keep_device_arrays(cuda):
    X, y, coords = growth_samples(70)
    settings = {"C": [1, 4], "gamma": 4, "bandwidth": [12, 31], "local_C": 4, "cv": 2}
    ours = LGSVM(**settings, device="cpu").fit(X, y, coords)
    theirs = LGSVM(**settings, device="cuda").fit(*map(cuda.asarray, (X, y, coords)))
    assert (theirs.C_, theirs.bandwidth_, theirs.weight_) == (
        ours.C_,
        ours.bandwidth_,
        ours.weight_,
    )
    found = theirs.predict_proba(cuda.asarray(X), cuda.asarray(coords + 5))
    assert is_on_gpu(found) and not is_on_gpu(theirs.predict_proba(X, coords))
    np.testing.assert_allclose(to_host(found), ours.predict_proba(X, coords + 5), atol=1e-2)


def test_work_cut_into_many_launches_gives_the_same_models(emulator, monkeypatch):
    X, y, coords = growth_samples(50)

    def probabilities():
        model = LGSVM(1, 4, 20, local_C=[1, 30], weight=0.5, cv=2, tol=1e-5, device="cuda")
        similar = SimWeight([3, 9], device="cuda").fit(X, y)
        found = model.fit(X, y, coords).predict_proba(X, coords + 5), similar.predict_proba(X)
        return np.column_stack([*found, similar.cv_probability_]), len(emulator.launches)

    whole, launches = probabilities()
    monkeypatch.setattr("gsvm_gpu.backends.cuda.runtime._OPERATIONS_PER_MULTIPROCESSOR", 1)
    monkeypatch.setattr("gsvm_gpu.backends.cuda.svm._LOCAL_LAUNCH_STEPS", 20)
    in_parts, all_launches = probabilities()
    np.testing.assert_allclose(in_parts, whole, atol=1e-3)
    assert all_launches - 2 * launches > 5 * 24


@pytest.mark.parametrize("features", [24, 70])
def test_the_rbf_search_fits_a_small_gpu(small_cuda, features):
    X, y, _ = growth_samples(600, features)
    ours, theirs = (GlobalSVM(1, 0.1, cv=2, device=on).fit(X, y) for on in ("cpu", "cuda"))
    np.testing.assert_allclose(theirs.predict_proba(X), ours.predict_proba(X), atol=3e-3)
