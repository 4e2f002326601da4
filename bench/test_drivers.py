"""The driver toolbox on Wuhan's 8.6 million cells."""

import numpy as np
import pytest
import rasterio
from scipy import ndimage, signal
from scipy.spatial import KDTree

from bench import floors
from bench.race import Peer
from gsvm_gpu.drivers.decay import density_distance
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to, fill_gaps
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.interpolation import idw
from gsvm_gpu.drivers.terrain import slope
from gsvm_gpu.drivers.travel import cost_distance
from gsvm_gpu.grids.layer import strips

CROP = np.s_[1000:2000, 1000:2000]


@pytest.fixture(scope="module")
def urban(data):
    with rasterio.open(data / "wuhan/wh2010_refy.tif") as file:
        return file.read(1) == 4


@pytest.fixture(scope="module")
def elevation(data):
    with rasterio.open(data / "wuhan/wh_df_dem.tif") as file:
        return file.read(1)


def test_distance(race, urban):
    peer = Peer(lambda: ndimage.distance_transform_edt(~urban, 30), target=2)
    race(
        "Distance to urban land",
        floor=floors.grids(urban),
        ours=lambda: distance_to(urban, 30),
        peers={"SciPy": peer},
    )


def test_gap_filling(race, elevation):
    valid = elevation != -9999

    def with_scipy():
        nearest = ndimage.distance_transform_edt(
            ~valid, return_distances=False, return_indices=True
        )
        return elevation[tuple(nearest)]

    peers = {"SciPy": Peer(with_scipy, target=2)}
    race(
        "Gap filling",
        floor=floors.grids(elevation, valid),
        ours=lambda: fill_gaps(elevation.copy(), valid),
        peers=peers,
    )


@pytest.mark.parametrize("sigma", [1, 4, 32])
def test_kernel_density(race, urban, sigma):
    values = urban.astype(np.float32)
    bell = signal.windows.gaussian(8 * sigma + 1, sigma).astype(np.float32)
    peers = {
        "SciPy filter": Peer(lambda: ndimage.gaussian_filter(values, sigma, mode="constant"), 2),
        "SciPy FFT": Peer(lambda: signal.fftconvolve(values, np.outer(bell, bell), "same"), 2),
    }
    race(
        f"Kernel density, sigma {sigma}",
        floor=floors.grids(urban),
        ours=lambda: kernel_density(urban, sigma),
        peers=peers,
    )


def test_growth_rate(race, data, urban):
    with rasterio.open(data / "wuhan/wh2005_refy.tif") as file:
        developable = (file.read_masks(1) > 0) & (file.read(1) != 4)
    gained, sigmas = developable & urban, (1, 2, 4, 8, 16, 32)

    def ours():
        rates = GrowthRate(developable, gained, dict.fromkeys(sigmas, 1), prior=0.03)
        return [rates.read(rows) for rows in strips(urban.shape, 1 << 18)]

    def with_scipy():
        def blur(grid, sigma):
            return ndimage.gaussian_filter(grid, sigma, output=np.float32, mode="constant")

        prior = 0.03 * float(gained.sum() / developable.sum())
        return sum((blur(gained, s) + prior) / (blur(developable, s) + 0.03) for s in sigmas) / 6

    peers = {"SciPy": Peer(with_scipy, target=2)}
    race("Growth rate, six scales", floor=floors.grids(developable, gained), ours=ours, peers=peers)


def test_density_distance(race, urban):
    offsets = np.arange(-200, 201, dtype=np.float32)
    kernel = np.exp(-np.hypot.outer(offsets, offsets) / 20)
    peer = Peer(lambda: signal.fftconvolve(urban.astype(np.float32), kernel, "same"), target=2)
    race(
        "Density-distance",
        floor=floors.grids(urban),
        ours=lambda: density_distance(urban, 20),
        peers={"SciPy FFT": peer},
    )


def test_slope(race, elevation):
    def with_scipy():
        down, across = (ndimage.sobel(elevation, axis, np.float32) for axis in (0, 1))
        return np.degrees(np.arctan(np.hypot(down, across) / 240))

    race(
        "Slope",
        floor=floors.grids(elevation),
        ours=lambda: slope(elevation, 30),
        peers={"SciPy": Peer(with_scipy, target=2)},
    )


def test_cost_distance(race, urban):
    search = pytest.importorskip("skimage.graph").MCP_Geometric
    friction = np.where(urban[CROP], 1, 8).astype(np.float32)
    centre = np.zeros(friction.shape, bool)
    centre[500, 500] = True
    peers = {"scikit-image": Peer(lambda: search(friction).find_costs([(500, 500)]), 2)}
    race(
        "Cost distance, 1M cells",
        floor=floors.grids(centre, friction),
        ours=lambda: cost_distance(centre, friction),
        peers=peers,
    )


def test_idw(race):
    rng = np.random.default_rng(0)
    points, values = rng.uniform(0, 1000, (300, 2)), rng.random(300)

    def with_scipy():
        distances, nearest = KDTree(points).query(np.argwhere(np.ones((1000, 1000))), 12)
        weights = 1 / distances**2
        return (weights * values[nearest]).sum(axis=1) / weights.sum(axis=1)

    peers = {"SciPy KDTree": Peer(with_scipy, target=2)}
    race(
        "IDW, 1M cells",
        floor=floors.Floor(10**6 * 12 * 4),
        ours=lambda: idw(points, values, (1000, 1000)),
        peers=peers,
    )
