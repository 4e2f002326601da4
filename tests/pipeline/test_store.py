import gc
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.io.resume import resuming
from gsvm_gpu.pipeline import store as module
from gsvm_gpu.pipeline.store import Store, fingerprint

MIB = 1 << 20
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@dataclass
class Holder:
    grid: np.ndarray


def grid(number):
    return Holder(np.full(2 * MIB, number, np.uint8))


CALLS = []


def scaled(items, factor):
    CALLS.append(items)
    return [item * factor for item in items]


@given(VALUES, VALUES)
def test_plain_values_share_a_fingerprint_only_if_they_read_the_same(first, second):
    assert (fingerprint(first) == fingerprint(second)) == (repr(first) == repr(second))


def test_arrays_count_by_type_shape_and_content_and_large_ones_by_identity():
    small = np.arange(6)
    others = small[::-1], small.reshape(2, 3), small.view(np.float64), [[0, 1], 2], [0, [1, 2]]
    assert fingerprint(small) == fingerprint(small.copy())
    assert len({fingerprint(each) for each in (small, *others)}) == 6
    large = grid(1)
    assert fingerprint(large) == fingerprint(Holder(large.grid))
    assert len({fingerprint(grid(number)) for number in range(20)}) == 20  # Addresses recur.


def test_two_closures_are_not_one_stage():
    def adding(amount):
        return lambda number: number + amount

    store = Store()
    assert [store.call(adding(amount), 1) for amount in (1, 2)] == [2, 3]


def test_the_least_recently_used_goes_but_a_slot_stays_until_it_is_taken(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_BUDGET", 0)
    store = Store(5 * MIB)
    held = {"slot": weakref.ref(store.call(grid, 9, slot="land"))}
    for number in (1, 2, 1, 3):
        held[number] = weakref.ref(store.call(grid, number))
    gc.collect()
    assert {name for name, each in held.items() if each()} == {"slot", 1, 3}
    assert store.call(grid, 8, slot="land").grid[0] == 8 and held["slot"]() is None


def test_a_result_that_is_computed_again_keeps_its_fingerprint(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_BUDGET", 0)
    store = Store()
    first = store.call(grid, 1)
    assert store.call(grid, 1) is first  # Past the budget, but still in use.
    name, first = fingerprint(first), weakref.ref(first)
    assert first() is None and fingerprint(store.call(grid, 1)) == name


def test_a_stage_of_several_items_is_given_only_the_missing_ones():
    store = Store()
    CALLS.clear()
    assert store.call_together(scaled, [1, 2], 10) == [10, 20]
    assert store.call_together(scaled, [3, 2, 1], 10) == [30, 20, 10]
    assert store.call_together(scaled, [2], 7) == [14] == store.call_together(scaled, [2], 7)
    assert CALLS == [[1, 2], [3], [2]]


def test_threads_that_ask_at_once_compute_once():
    store, started, calls = Store(), threading.Barrier(2), []

    def ask(_):
        started.wait(10)
        return store.get_or_compute("key", lambda: calls.append(sum(range(10**6))) or len(calls))

    with limit_threads(2):
        assert map_threads(ask, range(2)) == [1, 1]


def test_work_on_disk_outlasts_a_failure_but_not_another_job_or_a_success(tmp_path):
    def attempt(job, value, fails=True):
        with resuming(tmp_path, job) as store:
            found = store.get_or_compute(("sets", np.arange(3)), lambda: {"value": value})["value"]
            if fails:
                raise KeyError(int(found))
        return found

    for job, value, expected in (("a", 1, "1"), ("a", 2, "1"), ("b", 3, "3")):
        with pytest.raises(KeyError, match=expected):
            attempt(job, value)
    assert attempt("a", 4, fails=False) == 1 and not list(tmp_path.iterdir())
