"""What keeps a command with several threads within its memory."""

import weakref
from contextvars import copy_context

import numpy as np
import pytest

from gsvm_gpu.backends.cpu.threads import thread_count
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.grids.tiling import task_memory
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
