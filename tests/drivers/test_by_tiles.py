import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers.density import kernel_density
from gsvm_gpu.drivers.distance import distance_to, filled
from gsvm_gpu.growth.moore import window_counts
from tests.tiling import tiled, tiles_of, untiled


def check_across_seams(backend, shape, rows, share, seed):
    random = np.random.default_rng(seed)
    marked, values = random.random(shape) < share, random.integers(0, 999, shape).astype(np.int16)
    marked[tuple(random.integers(shape))] = True
    size = (1, 1) if seed % 2 else (3, 2)
    stages = [
        lambda marked, _: distance_to(marked, size),
        lambda marked, values: filled(values.copy(), marked, size),
        lambda marked, _: window_counts(marked, 2),
        lambda marked, _: kernel_density(marked, 2.5, size),
        lambda _, values: kernel_density(values, 12, size),
    ]
    with tiles_of(rows * shape[1]):
        grids = [backend.asarray(tiled(each)) for each in (marked, values)]
        for stage in stages:
            np.testing.assert_array_equal(untiled(stage(*grids)), stage(marked, values))


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.integers(1, 13),
    st.sampled_from([0, 0.01, 0.5]),
    st.integers(0, 99),
)
def test_distances_gaps_and_densities_are_exact_across_seams(shape, rows, share, seed):
    check_across_seams(Backend("cpu"), shape, rows, share, seed)


@pytest.mark.parametrize("share", [0, 0.01])
def test_the_kernels_see_beyond_a_tile(cuda, share):
    check_across_seams(cuda, (150, 37), 67, share, 1)
