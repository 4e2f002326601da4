import numpy as np
import pytest
from scipy import ndimage

from gsvm_gpu.grids.patches import Patches
from tests.tiling import tiled, tiles_of, untiled


def check_against_scipy(mask, grid):
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    patches, cells = Patches(grid), np.flatnonzero(mask)[::-1]
    assert (patches.count, patches.cells) == (count, len(cells))
    np.testing.assert_array_equal(patches.at(cells), labels.flat[cells] - 1)
    np.testing.assert_array_equal(untiled(patches.where(lambda n: n % 3 == 0)), labels % 3 == 1)


@pytest.mark.parametrize("share", [0, 0.1, 0.4, 0.6, 1])
@pytest.mark.parametrize(("shape", "cells"), [((13, 17), 1), ((23, 11), 35), ((9, 1), 2)])
def test_patches_are_numbered_as_scipy_does_in_any_tiles(shape, cells, share):
    mask = np.random.default_rng(cells).random(shape) < share
    check_against_scipy(mask, mask)
    with tiles_of(cells):
        check_against_scipy(mask, tiled(mask))


def test_patches_in_tiles_on_a_gpu(quick_cuda):
    mask = np.random.default_rng(0).random((14, 9)) < 0.4
    with tiles_of(40):
        check_against_scipy(mask, tiled(quick_cuda.asarray(mask)))
