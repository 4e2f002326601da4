"""SimWeight maps, beside the neighbour libraries, and on a GPU beside the CPU path."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import ndimage

from bench import floors
from bench.baselines import simweight as plain
from bench.inputs import landscape
from bench.race import Peer
from bench.test_gpu import duel, predicting  # noqa: F401
from gsvm_gpu import SimWeight
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.suitability.sampling import draw_cells

NEIGHBOURS = 100
PEER_CELLS = 20_000


@cache
def wuhan(count=4000):
    """Samples, their labels, and every open cell in raster order."""
    land, random = landscape("wuhan"), np.random.default_rng(0)
    first, second = land.study.calibrate.period
    is_open = land.state(first).developable & land.state(second).valid
    grew, drivers = land.urban(second), land.drivers(first)
    cells = np.concatenate(
        [draw_cells(is_open & each, count // 2, random) for each in (grew, ~grew)]
    )
    return drivers.at(cells), grew.flat[cells], drivers.at(np.flatnonzero(is_open))


def generated(drivers, count, shuffled, side=500):
    """Smooth and independent drivers, each of which bears on change."""
    random = np.random.default_rng(0)
    fields = ndimage.gaussian_filter(random.normal(size=(side, side, drivers)), (4, 4, 0))
    cells = (fields / fields.std()).reshape(-1, drivers).astype(np.float32)
    central = np.argsort((cells**2).sum(axis=1))[: len(cells) // 5]
    drawn = [random.choice(among, count // 2, replace=False) for among in (len(cells), central)]
    changed = np.arange(count) >= count // 2
    return cells[np.concatenate(drawn)], changed, random.permutation(cells) if shuffled else cells


@pytest.fixture
def race_map(race, request):
    def run(title, X, changed, cells):
        model = SimWeight(NEIGHBOURS, device="cpu").fit(X, changed)
        used = model.relevance_ > 0
        scale = model.relevance_[used] / X[:, used].std(axis=0, dtype=float)
        # Runs of neighbouring cells from all over the map, so that the peers' caches are as warm.
        starts = np.linspace(0, len(cells) - 200, PEER_CELLS // 200).astype(int)
        part = cells[np.add.outer(starts, np.arange(200)).ravel()]
        points, scaled = X[:, used] * scale, part[:, used] * scale
        searches = {
            "cKDTree": plain.with_ckdtree(points, NEIGHBOURS),
            "scikit-learn, k-d tree": plain.with_scikit_learn(points, NEIGHBOURS, "kd_tree"),
            "scikit-learn, brute force": plain.with_scikit_learn(points, NEIGHBOURS, "brute"),
        }
        expected = plain.memberships(searches["cKDTree"], scaled, changed)
        # The libraries break ties in their own ways.
        assert np.median(abs(model.predict_proba(part)[:, 1] - expected)) < 1e-5
        factor = len(cells) / PEER_CELLS / request.config.getoption("threads")
        race(
            f"SimWeight, {len(cells):,} cells, {len(X):,} samples, "
            f"{used.sum()} of {len(used)} drivers relevant, {title}",
            floor=floors.scoring(len(cells), NEIGHBOURS, used.sum()),
            ours=lambda: model.growth_probability(Backend("cpu"), cells, None),
            peers={
                f"{name} ({PEER_CELLS:,} cells, scaled)": Peer(
                    partial(plain.memberships, search, scaled, changed), 5, factor
                )
                for name, search in searches.items()
            },
        )

    return run


@pytest.mark.parametrize("count", [4000, 20_000])
def test_wuhan_map(race_map, count):
    race_map("wuhan", *wuhan(count))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("drivers", "count"), [(1, 4000), (5, 4000), (20, 4000), (5, 20_000)])
def test_generated_map(race_map, drivers, count, shuffled):
    race_map("generated" + ", shuffled" * shuffled, *generated(drivers, count, shuffled))


@pytest.mark.skipif(bool(runtime.obstacle()), reason="needs a GPU")
@pytest.mark.parametrize("city", ["generated", "wuhan"])
def test_on_a_gpu(duel, city):  # noqa: F811
    X, changed, cells = wuhan() if city == "wuhan" else generated(11, 4000, False, side=1000)
    model = SimWeight(NEIGHBOURS, device="cpu").fit(X, changed)
    duel(
        f"SimWeight, {len(cells):,} cells, {city}",
        predicting(model, cells),
        floors.scoring(len(cells), NEIGHBOURS, np.count_nonzero(model.relevance_)),
    )
