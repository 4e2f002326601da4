import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse, spatial

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers.distance import buffer, distance_to, fill_gaps
from gsvm_gpu.drivers.travel import cost_distance
from gsvm_gpu.errors import InputError

sizes = st.sampled_from([(1.0, 1.0), (30.0, 30.0), (99.955, 99.921), (10.0, 37.0)])


@st.composite
def features(draw):
    shape = draw(st.tuples(st.integers(1, 70), st.integers(1, 70)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    cells = rng.random(shape) < draw(st.sampled_from([0, 0.01, 0.3, 0.95]))
    cells.flat[rng.integers(cells.size)] = True
    return cells


@given(features(), sizes)
def test_distances_equal_scipys(cells, size):
    expected = ndimage.distance_transform_edt(~cells, size)
    np.testing.assert_allclose(distance_to(cells, size), expected, rtol=1e-6)


def test_distances_cross_the_spans_of_threads():
    cells = np.random.default_rng(0).random((40, 3000)) < 0.0002
    with limit_threads(3):
        np.testing.assert_allclose(distance_to(cells), ndimage.distance_transform_edt(~cells), 1e-6)


def test_nothing_is_infinitely_far():
    assert np.isinf(distance_to(np.zeros((3, 4), bool))).all()


def test_a_buffer_includes_its_rim():
    cells = np.zeros((11, 11), bool)
    cells[5, 5] = True
    assert buffer(cells, 150, 30).sum() == 81  # Gauss's circle of radius 5.


@given(features(), sizes)
def test_gaps_take_the_nearest_value_with_ties_to_the_west_then_north(valid, size):
    valid = valid[:25, :50].copy()
    valid[-1, -1] = True
    values = np.arange(valid.size, dtype=np.float32).reshape(valid.shape)
    columns, rows = np.nonzero(valid.T)
    y, x = np.indices(valid.shape)[..., None]
    nearest = (((y - rows) * (size[0] / size[1])) ** 2 + (x - columns) ** 2).argmin(axis=-1)
    expected = values[rows[nearest], columns[nearest]]
    fill_gaps(values, valid, size)
    np.testing.assert_array_equal(values, expected)


def dijkstra(sources, friction, size=(1, 1)):
    cells = np.argwhere(np.ones(sources.shape))
    start, end = spatial.KDTree(cells).query_pairs(1.5, output_type="ndarray").T
    lengths = np.hypot(*((cells[start] - cells[end]) * size).T)
    costs = lengths * (friction.flat[start] + friction.flat[end]) / 2
    graph = sparse.csr_array((costs, (start, end)), (sources.size, sources.size))
    found = sparse.csgraph.dijkstra(graph, False, np.flatnonzero(sources), min_only=True)
    return found.reshape(sources.shape)


@given(features(), sizes)
def test_cost_distances_equal_scipys(cells, size):
    friction = np.random.default_rng(1).choice([0.25, 1, 8, np.inf], cells.shape)
    friction[cells] = 1
    expected = dijkstra(cells, friction, size)
    np.testing.assert_allclose(cost_distance(cells, friction, size), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: distance_to(np.ones(3)),
        lambda: distance_to(np.ones((3, 3)), 0),
        lambda: fill_gaps(np.ones((3, 3)), np.zeros((3, 3))),
        lambda: cost_distance(np.ones((3, 3)), -np.ones((3, 3))),
        lambda: cost_distance(np.ones((3, 3)), np.ones((3, 4))),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("seed", range(6))
def test_cost_distances_across_tiles_equal_scipys(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(60, 260, 2)
    friction = random.choice([0, 0.1, 1, 30, np.inf], shape, p=[0.02, 0.2, 0.2, 0.18, 0.4])
    sources = tuple(random.integers(shape, size=(3, 2)).T)
    cells, friction[sources] = np.zeros(shape, bool), 1
    cells[sources] = True
    expected = dijkstra(cells, friction)
    np.testing.assert_allclose(cost_distance(cells, friction), expected, rtol=1e-5)
