"""The CUDA forms against the CPU's, which the other files check against outside answers."""

import pickle

import numpy as np
import pytest

from gsvm_gpu.backends import Backend, is_on_gpu, to_host
from gsvm_gpu.backends.cuda import filters
from gsvm_gpu.drivers import decay, transforms
from gsvm_gpu.drivers.classes import count_classes, dummy_code, has_code, number_classes
from gsvm_gpu.drivers.density import DensityLayer, kernel_density
from gsvm_gpu.drivers.distance import buffer, distance_to, fill_gaps
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.interpolation import dasymetric, idw
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.drivers.terrain import slope
from gsvm_gpu.drivers.travel import cost_distance
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import ArrayLayer, Dummy, Mapped
from gsvm_gpu.io.scratch import spill_to_disk
from gsvm_gpu.suitability.sampling import draw_spaced_cells
from tests.emulator import machine

SHAPES = [(1, 1), (1, 33), (31, 1), (32, 64), (33, 65), (301, 16), (5, 2100)]
SIZES = [(30.0, 30.0), (99.955, 99.921)]


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def assert_same(found, expected, **tolerance):
    assert is_on_gpu(found) and (found.dtype, found.shape) == (expected.dtype, expected.shape)
    compare = np.testing.assert_allclose if tolerance else np.testing.assert_array_equal
    compare(to_host(found), expected, **tolerance)


def check(cuda, function, *arguments, **tolerance):
    """`function` gives on the device what it gives on the host, and changes no argument."""
    sent = [cuda.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
    assert_same(function(*sent), function(*arguments), **tolerance)
    for copy, original in zip(sent, arguments, strict=True):
        if is_on_gpu(copy):
            assert_same(copy, original)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), *SHAPES])
@pytest.mark.parametrize("share", [0, 0.002, 0.4])
def test_distances(cuda, shape, share):
    for size in SIZES:
        check(cuda, distance_to, noise(shape) < share, size)


def test_buffers_around_numbers(cuda):
    values = np.random.default_rng(0).choice([0, np.nan, 2], (20, 41), p=[0.9, 0.08, 0.02])
    check(cuda, buffer, values, 90, 30)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_gap_filling_with_many_ties(cuda, shape, dtype):
    rows, columns = np.indices(shape)
    lattice = (rows % 6 == 0) & (columns % 8 == 0) & (noise(shape) < 0.5)
    for valid, size in zip((noise(shape) < 0.01, lattice), SIZES, strict=True):
        valid[-1, -1] = True
        values = (255 * noise(shape, 1)).astype(dtype)
        sent = cuda.asarray(values)
        fill_gaps(sent, cuda.asarray(valid), size)
        fill_gaps(values, valid, size)
        assert_same(sent, values)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (32, 32), (67, 97)])
def test_cost_distances(cuda, shape):
    random = np.random.default_rng(0)
    friction = random.choice([0, 1, 30, np.inf, np.nan], shape, p=[0.05, 0.4, 0.25, 0.2, 0.1])
    sources = np.zeros(shape, bool)
    sources[-1, -1], friction[-3:, -3:], friction[-1, :40] = True, 1, 2
    check(cuda, cost_distance, sources, friction, (2, 3), rtol=1e-6)


def test_a_route_may_cross_between_tiles_at_their_corners_only(cuda):
    friction = np.where(np.eye(70), 1, np.inf)
    sources = np.zeros(friction.shape, bool)
    sources[-1, -1] = True
    check(cuda, cost_distance, sources, friction, rtol=1e-6)


def test_a_maze_within_one_tile_takes_several_launches(cuda):
    friction = np.ones((15, 30))
    friction[1::4, 1:] = friction[3::4, :-1] = np.inf
    sources = np.zeros(friction.shape, bool)
    sources[0, -1] = True
    check(cuda, cost_distance, sources, friction, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sigma", [0.1, 2, 4, 40])
def test_densities(cuda, shape, sigma):
    check(cuda, kernel_density, noise(shape) < 0.3, sigma)
    check(cuda, kernel_density, noise(shape) - 0.5, sigma, (1, 0.7))


@pytest.mark.parametrize("window", [np.s_[7:30], np.s_[3:9, 11:40], np.s_[-5:, 60:99], np.s_[4:4]])
def test_windows_of_growth_rates(cuda, window):
    def read(developable, gained):
        return GrowthRate(developable, gained, {1: 1, 3: 0.6, 8: 0.3}, prior=0.03).read(window)

    check(cuda, read, noise((33, 65)) < 0.7, noise((33, 65)) < 0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 33), (45, 70)])
def test_surfaces(cuda, shape, monkeypatch):
    monkeypatch.setattr(decay, "_BLOCK_SIDE", 16)
    values = 40 * noise(shape) - 10
    check(cuda, decay.density_distance, values > 20, 1.5, (2, 1), atol=1e-4)
    check(cuda, slope, values, (20, 30), atol=1e-4)
    check(cuda, transforms.log, values, rtol=1e-6)
    check(cuda, transforms.sqrt, values.astype(np.int16), rtol=1e-6)
    districts = (4 * noise(shape, 1)).astype(np.uint8)
    check(cuda, dasymetric, districts, [3, 0, 7, 1], (values > 20) & (districts < 3), rtol=1e-6)


@pytest.mark.parametrize(("count", "power"), [(1, 2), (9, 1), (200, 2)])
def test_idw(cuda, count, power, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.drivers.interpolation._TILES_AT_ONCE", 0)
    arguments = np.floor(60 * noise((count, 2))) - 5, noise(count, 1), (35, 49), (2, 1)
    assert_same(
        idw(*arguments, power=power, device="cuda"), idw(*arguments, power=power), rtol=1e-6
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.float32])
def test_classes(cuda, dtype):
    values = np.random.default_rng(0).choice([-1, 0, 7, 100], (17, 33)).astype(dtype)
    where = noise(values.shape) < 0.5
    assert count_classes(cuda.asarray(values), where) == count_classes(values, where)
    check(cuda, has_code, values, [7.0, 100, 263, -300, 0.5])
    check(cuda, number_classes, values, {0: 2, 100: 300})
    check(cuda, number_classes, values, {7: 1})
    check(cuda, lambda grid: dummy_code(grid)[7], values)


def test_bad_device_grids_are_refused(cuda):
    ones = cuda.xp.ones((3, 3))
    for call in (
        lambda: distance_to(ones[0]),
        lambda: fill_gaps(ones, 0 * ones),
        lambda: cost_distance(ones, -ones),
        lambda: count_classes(ones / 2, ones),
    ):
        with pytest.raises(InputError):
            call()


@pytest.mark.parametrize("spacing", [0, 4])
@pytest.mark.parametrize("share", [0, 0.3])
def test_samples(cuda, spacing, share):
    allowed = noise((33, 65)) < share
    found, expected = (
        draw_spaced_cells(grid, 40, np.random.default_rng(1), spacing=spacing)
        for grid in (cuda.asarray(allowed), allowed)
    )
    assert isinstance(found, np.ndarray) and found.tolist() == expected.tolist()


def stack_on(backend, shape):
    values = backend.asarray(noise(shape), np.float32)
    urban, classes = values < 0.1, ArrayLayer((5 * values).astype(np.uint8))
    layers = {
        "host": noise(shape, 1),
        "distance": spill_to_disk(distance_to(urban)),
        "near": Mapped(backend.xp.sqrt, DensityLayer(urban, 2)),
        "far": DensityLayer(urban, 9),
        "rate": GrowthRate(~urban, values > 0.9, {2: 1}, prior=0.1),
        "cover_1": Dummy(classes, 1),
        "cover_300": Dummy(classes, 300),
    }
    filled = {"host": np.array([1, 5]), "far": backend.asarray(np.array([2, 5]))}
    return DriverStack(shape, layers, filled, backend=backend)


@pytest.mark.parametrize("resident_bytes", [0, 2**30])
def test_stacks(cuda, cpu, resident_bytes, monkeypatch):
    monkeypatch.setattr(filters, "resident_bytes", lambda: resident_bytes)
    ours, theirs = (stack_on(backend, (33, 65)) for backend in (cuda, cpu))
    assert isinstance(ours.layers["distance"], ArrayLayer) == bool(resident_bytes)
    ours = pickle.loads(pickle.dumps(ours.select(ours.names[:2]))).with_layers(ours.layers)
    window, cells = np.s_[3:20, 9:50], np.random.default_rng(0).integers(17 * 41, size=99)
    low, factor = noise((2, 7))
    assert_same(ours.read(window), theirs.read(window))
    assert_same(ours.at(cells), theirs.at(cells))
    assert_same(ours.at(cuda.asarray(cells[:0])), theirs.at([]))
    assert_same(ours.table(window, cells, low, factor), theirs.table(window, cells, low, factor))
    assert_same(stack_on(cuda, (2, 3)).gaps, theirs.gaps)


def test_no_grid_crosses_to_the_host(emulator):
    cuda, shape = Backend("cuda"), (90, 130)
    stack = stack_on(cuda, shape)
    values = stack.read(slice(None))[0]
    chosen = values > 0.5
    stack.at(draw_spaced_cells(chosen, 10, np.random.default_rng(0), spacing=0))
    draw_spaced_cells(chosen, 10, np.random.default_rng(0), spacing=2)
    stack.table(slice(None), stack.gaps)
    count_classes(chosen, chosen)
    cost_distance(chosen, values)
    dasymetric(chosen.astype(np.uint8), [1, 2], values)
    decay.density_distance(transforms.log(slope(values)), 3)
    idw([[1, 2]], [3], shape, device="cuda")
    fill_gaps(values, chosen)
    assert emulator.to_host < 256 * 8 + 1000  # The counts of classes, and a few numbers.


@pytest.mark.parametrize("shape", [(16, 2048), (2048, 16)])
def test_thin_grids_are_spread_over_many_threads(emulator, shape):
    features = Backend("cuda").asarray(noise(shape) < 0.01)
    distance_to(features)
    kernel_density(features, 2)
    assert min(blocks * threads for _, blocks, threads, *_ in emulator.launches) >= 1024


def test_long_work_is_split_into_short_launches(small_cuda, monkeypatch):
    monkeypatch.setattr(filters, "_THREADS_PER_LAUNCH", 1024)
    values = noise((70, 300)).astype(np.float32)
    features = values < 0.01

    def filled(values, valid):
        values = values.copy()
        fill_gaps(values, valid)
        return values

    check(small_cuda, distance_to, features)
    check(small_cuda, filled, values, features)
    check(small_cuda, cost_distance, features[:9], values[:9], rtol=1e-6)
    for sigma in (2, 9):
        check(small_cuda, kernel_density, values, sigma)
    points = 70 * noise((30, 2)), noise(30), (70, 40)
    assert_same(idw(*points, device="cuda"), idw(*points), rtol=1e-6)
    assert max(each.blocks * each.threads for each in machine.current.launches) == 1024


def test_a_distance_needs_under_ten_bytes_a_cell(emulator):
    features = Backend("cuda").asarray(noise((200, 300)) < 0.01)
    distance_to(features)
    assert 5 < emulator.peak_bytes / features.size < 10
