import pickle

import numpy as np
import pytest

from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import ArrayLayer, Mapped
from gsvm_gpu.io import scratch

A, B = np.random.default_rng(0).random((2, 700, 900), np.float32)


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr("gsvm_gpu.backends.cpu.filters._RESIDENT_BYTES", 0)
    spilled = scratch.spill_to_disk(B)
    layers = {"a": A, "b": spilled, "c": Mapped(np.greater, ArrayLayer(A), spilled)}
    return DriverStack(A.shape, layers, {"a": np.array([1, 5]), "b": np.array([2, 5])})


def test_windows_and_cells_agree_from_any_thread(stack):
    whole = np.stack([A, B, A > B])
    with limit_threads(4):
        rows = map_threads(lambda top: stack.read(slice(top, top + 9)), range(0, 700, 9))
    np.testing.assert_array_equal(np.concatenate(rows, axis=1), whole)
    cells = np.random.default_rng(1).integers(A.size, size=500)
    np.testing.assert_array_equal(stack.at(cells), whole.reshape(3, -1)[:, cells].T)
    assert stack.at([]).shape == (0, 3)


def test_a_table_holds_the_scaled_cells_of_a_window(stack):
    window, cells = np.s_[30:90, 700:], np.random.default_rng(1).integers(60 * 200, size=500)
    low, factor = np.float32([[0.5, -2, 0.25], [3, 0.1, -7]])
    expected = np.stack([grid[window].ravel()[cells] for grid in (A, B, A > B)], axis=1)
    table = stack.table(window, cells, low, factor)
    assert table.flags.c_contiguous and table.dtype == np.float32
    np.testing.assert_array_equal(table, (expected - low) * factor)
    np.testing.assert_array_equal(stack.table(window, cells), expected)


def test_gaps_follow_the_layers(stack):
    assert stack.gaps.tolist() == [1, 2, 5]
    assert stack.select(["c", "b"]).gaps.tolist() == [2, 5]
    changed = stack.with_layers({"b": A, "d": B})
    assert (changed.names, changed.gaps.tolist()) == (("a", "b", "c", "d"), [1, 5])


def test_a_stack_can_be_sent_to_another_process(stack):
    copy = pickle.loads(pickle.dumps(stack))
    np.testing.assert_array_equal(copy.read(slice(3, 5)), stack.read(slice(3, 5)))


def test_wrong_names_cells_and_shapes_are_refused(stack):
    for call in (
        lambda: stack.select(["z"]),
        lambda: stack.at([-1]),
        lambda: stack.table(slice(0, 1), [0], low=[1, 2]),
        lambda: stack.read(slice(0, 9, 2)),
        lambda: stack.with_layers({"z": A.T}),
    ):
        with pytest.raises(InputError):
            call()
