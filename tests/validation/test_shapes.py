import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gsvm_gpu.backends import to_host
from gsvm_gpu.grids.patches import label_patches
from gsvm_gpu.validation.shapes import growth_shapes
from tests.validation.known import with_fixtures


@with_fixtures
@given(st.sampled_from([(1, 20), (20, 1), (15, 2), (23, 31)]), st.integers(0, 999))
def test_patches_agree_with_scipy(call, shape, seed):
    rng = np.random.default_rng(seed)
    start, end, where = rng.random((3, *shape)) < np.reshape([0.1, rng.random(), 0.9], (3, 1, 1))
    new = end & ~start & where
    labels, count = ndimage.label(new, np.ones((3, 3)))
    sizes = np.bincount(labels.ravel())[1:]
    touching = np.unique(labels[new & ndimage.binary_dilation(start, np.ones((3, 3)))])
    outline = sum(np.diff(np.pad(new, 1), axis=axis).sum() for axis in (0, 1))
    found = call(growth_shapes, start=start, end=end, where=where)
    assert (found.patches, found.largest_patch) == (count, sizes.max(initial=0))
    found_labels = call(label_patches, np.flatnonzero(new), shape[1])[0]
    assert to_host(found_labels).tolist() == (labels[new] - 1).tolist()
    if count:
        cross = ndimage.generate_binary_structure(2, 1)
        beside = [ndimage.convolve(1 * m, 1 * cross, mode="constant") for m in (start, new)]
        shared, edges = (np.bincount(labels[new], m[new])[1:] for m in (beside[0], 5 - beside[1]))
        assert found.infill == pytest.approx(sizes[2 * shared > edges].sum() / new.sum())
        assert found.edge_density == pytest.approx(outline / where.sum())
        assert found.leapfrog == pytest.approx(1 - sizes[touching - 1].sum() / new.sum())


def test_the_three_kinds_of_growth(call):
    rows = ["###.....", "#+#+..++", "###+..++", "........"]
    picture = np.array([list(row) for row in rows])
    found = call(growth_shapes, start=picture == "#", end=picture != ".")
    assert (found.infill, found.edge, found.leapfrog) == pytest.approx((1 / 7, 2 / 7, 4 / 7))
    assert found.mean_patch_size == pytest.approx(7 / 3)


def test_no_growth_has_no_shares(call):
    found = call(growth_shapes, start=np.eye(3), end=np.eye(3))
    assert (found.patches, found.mean_patch_size, found.infill) == (0, None, None)
