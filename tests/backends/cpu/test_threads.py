import gc
import multiprocessing
import signal
import threading
import time
import weakref

import numpy as np
import pytest
from affine import Affine

from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads, overlapped, together
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.progress import Record, listening, note


class Crowd:
    """Counts the most calls that were under way at once."""

    def __init__(self):
        self.most, self._now, self._lock = 0, 0, threading.Lock()

    def __call__(self, item):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(0.002)
        with self._lock:
            self._now -= 1
        return item


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_work_keeps_its_order_and_the_limit(threads):
    crowd, table = Crowd(), np.arange(60).reshape(3, 4, 5).tolist()
    with limit_threads(threads):
        found = map_threads(
            lambda rows: map_threads(lambda row: map_threads(crowd, row), rows), table
        )
    assert found == table and crowd.most <= threads


def test_nested_work_takes_the_threads_that_are_idle():
    meeting = threading.Barrier(3, timeout=30)
    with limit_threads(3):
        _, places = together(lambda: None, lambda: map_threads(lambda _: meeting.wait(), range(3)))
    assert sorted(places) == [0, 1, 2]


def test_the_first_items_error_is_raised_and_the_rest_is_dropped():
    started, second_failed = [], threading.Event()

    def fail(item):
        started.append(item)
        second_failed.set() if item else second_failed.wait(30)
        raise ValueError(item)

    with limit_threads(2), pytest.raises(ValueError, match=r"^0$"):
        map_threads(fail, range(100))
    assert sorted(started) == [0, 1]


def test_stages_on_large_grids_take_turns():
    crowd = Crowd()
    with limit_threads(4):
        assert overlapped(crowd, range(8), cells=10**8) == list(range(8))
    assert crowd.most == 1


def test_notes_come_in_the_order_of_the_jobs():
    record, second_spoke = Record(), threading.Event()
    with limit_threads(2), listening(record):
        together(
            lambda: (second_spoke.wait(30), note("first")),
            lambda: (note("second"), second_spoke.set()),
        )
    assert record.notes == ["first", "second"]


def test_the_pool_keeps_no_array_alive():
    def work(_):
        array = np.zeros(3)
        map_threads(lambda at: array[at], range(3))
        return weakref.ref(array)

    gc.disable()
    try:
        with limit_threads(2):
            assert [array() for array in map_threads(work, range(20))] == [None] * 20
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_threads_and_write_rasters(tmp_path):
    def work():
        with limit_threads(2):
            map_threads(abs, range(4))
            grid = Grid((1100, 1100), Affine.scale(30, -30))
            write_raster(tmp_path / "map.tif", np.ones(grid.shape, bool), grid, nodata=None)

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_ctrl_c_stops_nested_work(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    done = []

    def step(item):
        if item == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.005)
        done.append(item)

    with limit_threads(2), pytest.raises(KeyboardInterrupt):
        together(lambda: map_threads(step, range(4000)), lambda: None)
    assert len(done) < 2000
