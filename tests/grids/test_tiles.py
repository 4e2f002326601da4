import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gsvm_gpu.backends import backend_of, to_host
from gsvm_gpu.errors import OutputError
from gsvm_gpu.grids import ranks, stored, tiles
from gsvm_gpu.grids.agreement import agreed
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.tiling import current_tiling
from tests.tiling import tiled, tiles_of, untiled


@given(st.integers(1, 23), st.integers(1, 19), st.integers(1, 200), st.integers(0, 99))
def test_a_tiled_grid_reads_as_its_array(height, width, cells, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(height, width)).astype(np.float32)
    values[: height // 2] = np.nan if seed % 2 else 3
    marked, chosen = random.random(values.shape) < 0.3, random.integers(0, values.size, 9)
    with tiles_of(cells):
        grid, mask = tiled(values), tiled(marked)
        both = stored.kept((2 * grid > 1) & ~mask)
        expected = (2 * values > 1) & ~marked
        for window in np.s_[0:height], np.s_[2:9, 1:4], np.s_[::3, ::2], np.s_[1::5], np.s_[4:4]:
            np.testing.assert_array_equal(grid[window], values[window])
            np.testing.assert_array_equal(both[window], expected[window])
        np.testing.assert_array_equal(grid.at(chosen), values.ravel()[chosen])
        assert (count_cells(both), both.any()) == (expected.sum(), expected.any())


def test_the_sea_takes_almost_no_disk():
    values = np.random.default_rng(0).random((40, 2000)).astype(np.float32)
    values[:, 130:1500] = values[:20] = np.nan
    with tiles_of(20 * 2000):
        grid = tiled(values)
        np.testing.assert_array_equal(grid[13:31], values[13:31])
        files = current_tiling().scratch.glob("*/*")
        assert sum(file.stat().st_size for file in files) < values.nbytes / 3.5


def test_rows_arrive_on_the_grids_device(quick_cuda):
    values = np.arange(35).reshape(7, 5)
    with tiles_of(10):
        grid = stored.kept(quick_cuda.asarray(tiled(values)) > 12)
        assert backend_of(grid[1:4]) == quick_cuda
        np.testing.assert_array_equal(to_host(grid)[1:4], values[1:4] > 12)


def test_a_tiled_grid_never_becomes_an_array_by_accident():
    with tiles_of(4), pytest.raises(TypeError, match="too large"):
        np.asarray(tiled(np.zeros((3, 3))))


def test_files_go_with_their_grid_and_unread_tiles_are_never_made():
    with tiles_of(10):
        scratch, source = current_tiling().scratch, tiled(np.arange(40).reshape(8, 5))
        doubled = stored.kept_when_read(source * 2)
        assert doubled[2:3].tolist() == [[20, 22, 24, 26, 28]]
        assert len(list(scratch.glob("*/*.npy"))) == 4 + 1
        del source, doubled
        gc.collect()
        assert not list(scratch.iterdir())


def test_a_file_that_is_cut_short_is_an_error():
    with tiles_of(10):
        grid = tiled(np.arange(20).reshape(4, 5))
        (file,) = current_tiling().scratch.glob("*/1.npy")
        file.write_bytes(file.read_bytes()[:140])
        with pytest.raises(OutputError, match="cut short"):
            untiled(grid)


@pytest.mark.parametrize("seed", range(6))
def test_ranks_among_tiles_are_those_of_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(ranks, "_SORTED_AT_ONCE", 0)
    monkeypatch.setattr(ranks, "_LEAST_EDGES", 4)
    monkeypatch.setattr(ranks, "_EDGES_PER_CUT", 2)
    random = np.random.default_rng(seed)
    zone = random.integers(0, 3, (40, 50))
    score = random.integers(0, 10**seed, zone.shape).astype(np.uint64) << np.uint64(29)
    cuts = np.sort(random.integers(0, 800, (4, 2)), axis=1)

    def passed(rows, among):
        own = np.arange(zone[rows].size)
        keys = score[rows].ravel().__getitem__, lambda at: (at + rows.start * 50).astype(np.uint64)
        return [ranks.cuts_passed(own, zone[rows].ravel(), cuts, keys, among).reshape(-1, 50)]

    with tiles_of(350):
        like = tiled(zone)
        found = untiled(tiles.by_tiles(agreed(passed, like), like, np.int64)[0])
    for number in range(3):
        rank = np.argsort(np.argsort(score[zone == number], kind="stable"))
        assert (found[zone == number] == np.searchsorted(cuts[number], rank, "right")).all()
