"""What keeps a command within its memory, and lets it find its tiles again."""

import weakref
from contextvars import copy_context
from functools import partial

import numpy as np
import pytest

from gsvm_gpu.backends.cpu.threads import thread_count
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.grids.tiling import Tiling, task_memory
from gsvm_gpu.io.gaps import _Lines
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.tile_folder import tile_folder
from gsvm_gpu.workflows.context import execution_context
from tests.tiling import tiled, tiles_of


def test_queued_work_holds_no_arrays_of_a_finished_tile():
    def work(rows):
        held = task_memory()["grid"] = np.zeros(3)
        return weakref.ref(held), copy_context()  # As the pool's queue keeps it.

    with tiles_of(4):
        found = list(over_tiles(work, tiled(np.zeros((2, 4)))))
    assert [held() for held, _ in found] == [None, None]


@pytest.mark.parametrize(
    ("memory", "asked", "used"), [("512MiB", 64, 2), ("512MiB", 1, 1), ("1GiB", 8, 8)]
)
def test_there_are_no_more_threads_than_fit(memory, asked, used):
    with execution_context("cpu", asked, memory=memory):
        assert thread_count() == used


def test_a_study_given_as_a_dict_finds_its_stopped_work(tmp_path):
    make = partial(Tiling, 4)
    with (
        pytest.raises(KeyboardInterrupt),
        tile_folder(tmp_path, [InMemory("study", {})], 0, make) as first,
    ):
        (first.scratch / "tile").touch()
        raise KeyboardInterrupt
    with tile_folder(tmp_path, [InMemory("study", {})], 0, make) as second:
        assert (second.scratch / "tile").exists()


def test_few_lines_of_a_very_wide_raster_are_sampled():
    values = np.zeros((63, 140_000), np.uint8)
    assert _Lines(values, values == 0).count == 8 + 64
