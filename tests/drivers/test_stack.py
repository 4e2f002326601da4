import pickle

import numpy as np
import pytest

from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.drivers.density import DensityLayer, NearbyShare
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.layer import ArrayLayer, Mapped
from gsvm_gpu.io import scratch
from tests.tiling import tiled, tiles_of, untiled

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


@pytest.mark.parametrize(("drivers", "cells"), [(4, 16), (5, 33), (18, 15), (19, 100)])
def test_wide_tables_are_scaled_as_numpy_scales_them(drivers, cells):
    values, (low, factor) = A[:drivers, :cells], B[:2, :drivers]
    stack = DriverStack((1, cells), {str(at): row[None] for at, row in enumerate(values)})
    table = stack.table(slice(0, 1), np.arange(cells), low, factor)
    np.testing.assert_array_equal(table, (values.T - low) * factor)


def test_gaps_follow_the_layers(stack):
    assert stack.gaps.tolist() == [1, 2, 5]
    assert stack.select(["c", "b"]).gaps.tolist() == [2, 5]
    changed = stack.with_layers({"b": A, "d": B})
    assert (changed.names, changed.gaps.tolist()) == (("a", "b", "c", "d"), [1, 5])


def varied_stack(values, as_grid):
    marked = as_grid(values > 0.7)
    layers = {
        "root": Mapped(np.sqrt, DensityLayer(marked, 1.5)),
        "wide": DensityLayer(marked, 5),
        "nearby": NearbyShare(ArrayLayer(marked), values.shape, 1),
        "plain": as_grid(values),
    }
    return DriverStack(values.shape, layers, {"root": marked, "plain": as_grid(values < 0.1)})


@pytest.mark.parametrize(("tile", "count"), [(1, 3), (250, 40), (900, 2000)])
def test_scattered_cells_are_the_same_in_tiles(monkeypatch, tile, count):
    monkeypatch.setattr("gsvm_gpu.drivers.stack._WINDOW_CELLS", 600)
    monkeypatch.setattr("gsvm_gpu.drivers.stack._GAP_CELLS", 200)
    values = A[:23, :101].copy()
    cells = np.append(np.random.default_rng(tile).integers(values.size, size=count), [2322, 0])
    whole = varied_stack(values, np.asarray)
    expected = whole.read(slice(None)).reshape(4, -1)[:, cells].T
    np.testing.assert_array_equal(whole.at(cells), expected)
    with tiles_of(tile):
        stack = varied_stack(values, tiled)
        assert whole.like is None and stack.select(["nearby"]).like is not None
        np.testing.assert_array_equal(stack.at(cells), expected)
        np.testing.assert_array_equal(untiled(stack.gap_mask), (values > 0.7) | (values < 0.1))
        assert stack.select(["wide"]).gap_mask is None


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
