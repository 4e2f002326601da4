import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers import decay, transforms
from gsvm_gpu.drivers.classes import count_classes, dummy_code, has_code, number_classes
from gsvm_gpu.drivers.density import DensityLayer, kernel_density
from gsvm_gpu.drivers.history import GrowthRate
from gsvm_gpu.drivers.interpolation import dasymetric, idw
from gsvm_gpu.drivers.leaks import LEAK_SEPARATION, separation
from gsvm_gpu.drivers.terrain import slope
from gsvm_gpu.errors import InputError

shapes = st.tuples(st.integers(1, 90), st.integers(1, 90))
sizes = st.sampled_from([(1.0, 1.0), (1.0, 1.6), (0.5, 1.0)])


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


@given(shapes, st.sampled_from([0.1, 1, 2.5, 3.5, 6, 32, 200]), sizes, st.booleans())
def test_density_equals_scipys_gaussian(shape, sigma, size, as_bool):
    values = noise(shape) < 0.4 if as_bool else noise(shape)
    expected = ndimage.gaussian_filter(values * 1.0, np.divide(sigma, size), mode="constant")
    np.testing.assert_allclose(kernel_density(values, sigma, size), expected, atol=2e-4)


@pytest.mark.parametrize("sigma", [2, 9])
def test_windows_and_single_cells_never_change_a_density(sigma):
    cells = noise((50, 600)) < 0.2
    layer, whole = DensityLayer(cells, sigma), kernel_density(cells, sigma)
    for window in (np.s_[13:31], np.s_[:4, 3:590], np.s_[40:, 595:]):
        np.testing.assert_array_equal(layer.read(window), whole[window])


@pytest.mark.parametrize("sigma", [1, 3, 4, 9])
@pytest.mark.parametrize("corner", range(90, 95))
def test_a_density_sees_nothing_beyond_its_halo(sigma, corner):
    outside = np.ones((200, 200), bool)
    halo = DensityLayer(outside, sigma).halo
    outside[corner - halo : corner + halo + 1, corner - halo : corner + halo + 1] = False
    assert halo < 8 * sigma and outside.any()
    assert DensityLayer(outside, sigma).read(slice(corner, corner + 1))[0, corner] == 0


def test_an_absurd_radius_is_refused():
    with pytest.raises(InputError, match="units"):
        kernel_density(noise((3, 3)), 1e12)


def test_growth_rates_are_ratios_of_scipys_gaussians():
    developable = noise((60, 70)) < np.linspace(-0.5, 1, 70)
    gained = developable & (noise((60, 70), 1) < 0.2)
    overall, expected = gained.sum() / developable.sum(), 0
    for sigma, share in ((1, 0.75), (5, 0.25)):
        built, available = (
            ndimage.gaussian_filter(grid * 1.0, sigma, mode="constant")
            for grid in (gained, developable)
        )
        expected += share * (built + 0.03 * overall) / (available + 0.03)
    rates = GrowthRate(developable, gained, {30: 3, 150: 1}, prior=0.03, cell_size=30)
    np.testing.assert_allclose(rates.read(slice(None)), expected, atol=2e-4)


@pytest.mark.parametrize("radius", [0.5, 2, 300])
@pytest.mark.parametrize("tile", [16, 1536])
def test_density_distance_is_the_sum_of_decays(monkeypatch, radius, tile):
    monkeypatch.setattr(decay, "_BLOCK_SIDE", tile)
    cells = noise((45, 70)) < 0.1
    kernel = np.exp(-np.hypot.outer(2 * np.arange(-44, 45), np.arange(-69, 70)) / radius)
    expected = signal.fftconvolve(cells * 1.0, kernel, "same")
    found = decay.density_distance(cells, radius, (2, 1))
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-5)


def test_density_distance_is_the_same_at_any_thread_count():
    cells = noise((333, 501)) < 0.1
    results = []
    for threads in (1, 3):
        with limit_threads(threads):
            results.append(decay.density_distance(cells, 4))
    np.testing.assert_array_equal(*results)


def test_slope_is_horns():
    heights = 40 * noise((300, 300))
    gradient = np.hypot(ndimage.sobel(heights, 0) / (8 * 20), ndimage.sobel(heights, 1) / (8 * 30))
    expected = np.degrees(np.arctan(gradient))[1:-1, 1:-1]
    np.testing.assert_allclose(slope(heights, (20, 30))[1:-1, 1:-1], expected, atol=1e-3)


def test_a_plane_keeps_its_slope_to_the_edge():
    np.testing.assert_allclose(slope(np.indices((5, 6))[1] * 30, 30), 45, rtol=1e-6)


@given(shapes, st.sampled_from([1, 5, 200]), st.sampled_from([1.0, 2.0]))
def test_idw_equals_brute_force(shape, count, power):
    points = np.floor(noise((count, 2)) * 110) - 10 + (np.arange(count) % 2)[:, None] / 2
    values = noise(count, 1)
    y, x = np.indices(shape)[..., None]
    squares = (2 * (y - points[:, 0])) ** 2 + (x - points[:, 1]) ** 2
    nearest = np.argsort(squares, axis=-1, kind="stable")[..., :12]
    weights = np.maximum(np.take_along_axis(squares, nearest, -1), 1e-40) ** (-power / 2)
    expected = (weights * values[nearest]).sum(-1) / weights.sum(-1)
    np.testing.assert_allclose(idw(points, values, shape, (2, 1), power=power), expected, 1e-5)


def test_dasymetric_keeps_totals_on_settled_cells():
    districts = np.repeat([0, 1, 2], 4).reshape(3, 4)
    settled = np.array([[1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
    spread = dasymetric(districts, [10, 7, 8], settled)
    np.testing.assert_array_equal(spread, [[5, 5, 0, 0], [0, 0, 0, 7], [2, 2, 2, 2]])


def test_transforms_keep_sign_and_zero():
    values = np.array([-32768, 0, 9], np.int16)
    np.testing.assert_allclose(transforms.log(values), [-np.log(32769), 0, np.log(10)], 1e-6)
    np.testing.assert_allclose(transforms.sqrt(values), [-(32768**0.5), 0, 3], 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_classes_are_counted_numbered_and_dummy_coded(dtype):
    values = np.array([[-5, 7, 7], [100, 7, -5]], dtype)
    assert count_classes(values, values != 100) == {-5: 2, 7: 3}
    assert has_code(values, [7.0, 251, 263, -5.5, np.nan]).tolist() == (values == 7).tolist()
    assert number_classes(values, {-5: 1, 7: 2}).tolist() == [[1, 2, 2], [0, 2, 1]]
    assert {code: grid.sum() for code, grid in dummy_code(values).items()} == {-5: 2, 7: 3, 100: 1}


def test_only_knowledge_beyond_nearness_counts_as_a_leak():
    rng = np.random.default_rng(0)
    distance = rng.uniform(0, 100, 20_000)
    grew = rng.random(20_000) < np.exp(-distance / 3)
    assert separation(distance + rng.normal(0, 1, 20_000), grew, distance) < 0.6
    assert separation(rng.normal(-4.0 * grew), grew, distance) > LEAK_SEPARATION
    end_map = np.where(grew, 4, rng.choice([1, 2, 6, 7], 20_000))
    assert separation(end_map, grew, distance) > LEAK_SEPARATION
    assert separation(distance, grew & False, distance) is None
