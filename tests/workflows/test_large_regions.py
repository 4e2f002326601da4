"""Whole commands by tiles, on a small city that is made to seem too large."""

import errno
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from gsvm_gpu import run, sweep
from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.memory_limit import limit_memory
from gsvm_gpu.cli import main
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.growth import tiled_moore
from gsvm_gpu.io import tile_folder
from gsvm_gpu.io.memory import parse_memory
from tests.small_city import QUICK, read, rewrite, small_city
from tests.tiling import leave_no_room, results, tiles_of


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_city(tmp_path_factory.mktemp("city"))


@pytest.fixture(scope="module")
def expected(study, tmp_path_factory):
    return results(run(study, tmp_path_factory.mktemp("whole"), overrides=QUICK).out)


def hidden(folder):
    return list(folder.glob(".gsvm-tiles-*"))


def differing(found, expected):
    return [name for name in found | expected if found.get(name) != expected.get(name)]


def test_zones_stages_refits_and_late_policies_give_the_same_files(study, tmp_path):
    like = study.parent / "park.tif"
    zones = np.add.outer(np.arange(70) // 33, np.arange(90) // 47 * 3).astype(np.uint8) + 1
    overrides = QUICK | {
        "zones": rewrite(tmp_path / "zones.tif", zones, like, nodata=None),
        "simulate": {"period": [2016, 2019], "update_every": 2, "runs": 22, "save_runs": 1},
        "simulate.demand": {"zones": {"1": 40, "2": 25, "4": 30, "5": 9}},
        "exclude.belt": {"zones": ["4"], "from_year": 2019},
    }
    del overrides["simulate.runs"]
    run(study, tmp_path / "whole", overrides=overrides)
    with tiles_of(90 * 29):
        run(study, tmp_path / "tiled", overrides=overrides)
    assert not differing(results(tmp_path / "tiled"), results(tmp_path / "whole"))


def test_a_gpu_with_too_little_memory_takes_tiles(study, quick_cuda, tmp_path, monkeypatch, caplog):
    options = {"overrides": QUICK | {"simulate.period": [2016, 2018], "simulate.demand": 70}}
    run(study, tmp_path / "whole", device="cuda", **options)
    monkeypatch.setattr("gsvm_gpu.backends.cuda.device.free_bytes", lambda: 250_000)
    monkeypatch.setattr("gsvm_gpu.workflows.memory.STRIP_CELLS", 2048)
    with caplog.at_level("INFO", "gsvm_gpu"):
        run(study, tmp_path / "tiled", device="cuda", **options)
    assert "Working in 4 tiles" in caplog.text
    assert not differing(results(tmp_path / "tiled"), results(tmp_path / "whole"))


def test_a_stopped_run_resumes_with_the_same_bytes(study, expected, tmp_path, monkeypatch):
    leave_no_room(monkeypatch, 2048)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gsvm_gpu.workflows.run.write_results", press_ctrl_c)
        run(study, tmp_path, overrides=QUICK)
    gc.collect()
    assert len(hidden(tmp_path)) == 1
    monkeypatch.setattr(tiled_moore._Runs, "_all_steps", None)
    monkeypatch.setattr(DriverStack, "table", None)
    result = run(study, tmp_path, overrides=QUICK)
    assert not differing(results(tmp_path), expected) and not hidden(tmp_path)
    assert np.array_equal(result.urban, read(tmp_path / "urban.tif"))


def press_ctrl_c(*_):
    raise KeyboardInterrupt


def test_any_later_run_clears_what_a_killed_one_left(study, tmp_path):
    abandoned, own = tmp_path / "fast/.gsvm-tiles-0123", tmp_path / "fast/notes.txt"
    (abandoned / "grid").mkdir(parents=True)
    for file in abandoned / "lock", abandoned / "grid/0.npy", own:
        file.touch()
    run(study, tmp_path / "out", overrides=QUICK, scratch=tmp_path / "fast")
    assert list(own.parent.iterdir()) == [own]


def test_a_full_disk_is_explained_and_costs_no_results(study, tmp_path, monkeypatch):
    run(study, tmp_path, overrides=QUICK)
    before, room = results(tmp_path), iter(range(60))
    leave_no_room(monkeypatch, 2048)
    header = np.lib.format.write_array_header_1_0

    def write_while_there_is_room(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        header(*arguments)

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", write_while_there_is_room)
    with pytest.raises(OutputError, match=r"No space left on device.*--scratch"):
        run(study, tmp_path, overrides=QUICK, seed=5)
    assert results(tmp_path) == before


def test_too_little_scratch_space_is_refused_first(study, tmp_path, monkeypatch):
    leave_no_room(monkeypatch, 2048)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(tile_folder.shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(Shelf, "put", None)
    with pytest.raises(OutputError, match=r"need about .* GiB of scratch space"):
        run(study, tmp_path / "out", overrides=QUICK, scratch=tmp_path / "new/place")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["simulate.automaton=sleuth"], "SLEUTH"),
        ([], "roads.grow"),
        (["roads.grow=false", 'drivers.trip={of="urban", derive="cost_distance"}'], "drivers.trip"),
    ],
)
def test_what_cannot_be_tiled_is_refused_with_its_memory(
    study, tmp_path, monkeypatch, capsys, settings, cause
):
    monkeypatch.setattr("gsvm_gpu.workflows.memory._RUNNING", {"cpu": 2**20})
    options = [word for each in settings for word in ("--set", each)]
    with pytest.raises(SystemExit, match="2"):
        main(["run", str(study), "--out", str(tmp_path / "out"), "--memory", "1GiB", *options])
    said = capsys.readouterr().err
    assert cause in said and "6.5 GiB of memory on the cpu, and 1.0 GiB are allowed" in said
    assert not Path(tmp_path, "out").exists()


def test_a_region_too_wide_for_the_limit_is_refused(study, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.workflows.memory._RUNNING", {"cpu": 2**20})
    monkeypatch.setattr("gsvm_gpu.workflows.memory._EACH_COLUMN", 10 << 20)
    with pytest.raises(InputError, match=r"90 cells wide.*1,300MiB"):
        run(study, overrides=QUICK, memory="1GiB")


def test_a_sweep_that_does_not_fit_says_why(study, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.workflows.memory._RUNNING", {"cpu": 2**20})
    with pytest.raises(InputError, match="A sweep cannot work by tiles"):
        sweep(study, vary={"model.weight": [0.2, 0.8]}, overrides=QUICK, memory="1GiB")


@pytest.mark.parametrize(
    ("size", "count"),
    [("2GiB", 2**31), (" 1.5 gb", 15 * 10**8), ("800M", 800 << 20), ("1t", 2**40), (2**30, 2**30)],
)
def test_sizes_are_read_as_people_type_them(size, count):
    assert parse_memory(size) == count


@pytest.mark.parametrize("size", ["", "lots", "-1GiB", "1,5GiB", "2 GiB each", "4", "100MiB", 0])
def test_a_size_that_is_unclear_or_too_small_is_refused(size):
    with pytest.raises(InputError, match="such as 2GiB"):
        parse_memory(size)


def test_batches_are_sized_within_the_limit():
    with limit_memory(600 << 20):
        assert 0 < Backend("cpu").free_bytes() <= 600 << 20
