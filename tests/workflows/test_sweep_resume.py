import errno
import itertools
import multiprocessing
import os
import shutil
import signal

import numpy as np
import pytest

from gsvm_gpu import run
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.growth.sleuth.evaluation import Evaluator
from gsvm_gpu.io.folders import WORK_FOLDER
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.workflows import sweep
from gsvm_gpu.workflows.sweep import runner as workflow
from tests.small_city import QUICK, contents, read, rewrite, small_city
from tests.sweeps import GRID_SEARCH, quick_sweep

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL"),
    pytest.mark.filterwarnings("ignore:.*use of fork"),
]
VARY = {"simulate.demand": [60, 120]}
FIXED = {"model.kind": "logistic", "model.alpha": 2}
RUNS = 250


def go(study, out, **options):
    return quick_sweep(study, out, VARY, **{"runs": RUNS, "overrides": FIXED} | options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_city(tmp_path_factory.mktemp("city"))


@pytest.fixture(scope="module")
def whole(study, tmp_path_factory):
    return contents(go(study, tmp_path_factory.mktemp("whole")).out)


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    """Saves after every block, and lists the blocks that this process runs."""
    blocks, run_block = [], workflow.run_block

    def listed(recipe, runs, *rest):
        blocks.append(len(runs))
        return run_block(recipe, runs, *rest)

    monkeypatch.setattr(workflow, "run_block", listed)
    monkeypatch.setattr(workflow, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(workflow, "_MAX_TIME_SAVING", np.inf)
    return blocks


def interrupt(owner, name, call, action):
    original, calls = getattr(owner, name), itertools.count(1)

    def patched(*arguments, **options):
        if next(calls) == call:
            action()
        return original(*arguments, **options)

    setattr(owner, name, patched)


def child(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def kill_at(owner, name, call, work):
    def doomed():
        interrupt(owner, name, call, lambda: os.kill(os.getpid(), signal.SIGKILL))
        work()

    process = child(doomed)
    process.join(120)
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("owner", "name", "call", "runs_left"),
    [
        (os, "fsync", 1, 500),
        (os, "fsync", 3, 300),
        (workflow, "run_block", 5, 150),
        (sweep, "write_results", 1, 0),
        (os, "replace", 40, 0),  # Half of the results are in place.
        (shutil, "rmtree", 2, 0),
    ],
)
def test_a_killed_sweep_resumes_to_the_same_bytes(
    study, whole, tmp_path, simulated, owner, name, call, runs_left
):
    kill_at(owner, name, call, lambda: go(study, tmp_path))
    assert contents(go(study, tmp_path, threads=1).out) == whole
    assert sum(simulated) == runs_left and not (tmp_path / WORK_FOLDER).exists()


def test_a_resumed_sweep_stops_at_the_same_precision(study, tmp_path):
    options = {"runs": 2000, "precision": 0.012}
    kill_at(workflow, "run_block", 2, lambda: go(study, tmp_path / "killed", **options))
    results = [go(study, tmp_path / name, **options) for name in ("killed", "whole")]
    assert contents(results[0].out) == contents(results[1].out)
    assert all(100 < row["runs"] < 2000 for row in results[0].settings)


def test_a_sweep_killed_while_calibrating_goes_on_from_there(study, tmp_path, monkeypatch):
    options = {"runs": 5, "overrides": GRID_SEARCH | {"sleuth.variant": "restricted"}}
    monkeypatch.setattr(Evaluator, "sets_per_batch", lambda *_: 10)
    expected = contents(go(study, tmp_path / "whole", **options).out)
    kill_at(Evaluator, "_simulate", 3, lambda: go(study, tmp_path / "killed", **options))
    tried, simulate = [], Evaluator._simulate
    monkeypatch.setattr(Evaluator, "_simulate", lambda *a: tried.extend(a[1]) or simulate(*a))
    assert contents(go(study, tmp_path / "killed", **options).out) == expected
    assert len(tried) == 2**5 - 20 + 10


def test_damaged_work_is_done_again(study, whole, tmp_path, simulated):
    kill_at(sweep, "write_results", 1, lambda: go(study, tmp_path))
    first = next((tmp_path / WORK_FOLDER).glob("*.npz"))
    damaged = bytearray(first.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    first.write_bytes(damaged)
    assert contents(go(study, tmp_path).out) == whole and sum(simulated) == RUNS


@pytest.mark.parametrize("changed", ["seed", "setting", "raster", "sidecar"])
def test_stale_work_is_never_used(tmp_path, simulated, changed):
    study, options = small_city(tmp_path / "city"), {}
    kill_at(sweep, "write_results", 1, lambda: go(study, tmp_path / "out"))
    path = study.parent / "slope.tif"
    if changed == "raster":
        stamp = path.stat()
        rewrite(path, read(path).data[::-1])
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    elif changed == "sidecar":
        nodata = '<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>'
        path.with_name("slope.tif.aux.xml").write_text(f"<PAMDataset>{nodata}</PAMDataset>")
    else:
        options = {"seed": 5} if changed == "seed" else {"overrides": FIXED | {"model.reach": 2}}
    again = go(study, tmp_path / "out", **options)
    assert sum(simulated) == 2 * RUNS
    assert contents(again.out) == contents(go(study, tmp_path / "fresh", **options).out)


def test_an_input_that_changes_midway_stops_the_sweep(tmp_path):
    study = small_city(tmp_path / "city")
    path = study.parent / "slope.tif"
    interrupt(workflow, "run_block", 2, lambda: rewrite(path, read(path).data + 1))
    with pytest.raises(InputError, match=r"slope\.tif changed while"):
        go(study, tmp_path / "out")


@pytest.mark.parametrize(("failing", "runs_left"), [("checkpoint", 250), ("table", 0)])
def test_a_full_disk_loses_nothing(
    study, whole, tmp_path, simulated, monkeypatch, failing, runs_left
):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = contents(go(study, tmp_path, runs=3).out)
    owner, name, call = (DiskStore, "put", 4) if failing == "checkpoint" else (os, "replace", 30)
    monkeypatch.setattr(owner, name, getattr(owner, name))
    interrupt(owner, name, call, full)
    with pytest.raises(OutputError, match=r"No space left on device.*same command again"):
        go(study, tmp_path)
    assert earlier.items() <= contents(tmp_path).items()
    simulated.clear()
    assert contents(go(study, tmp_path).out) == whole and sum(simulated) == runs_left


@pytest.mark.parametrize("most_bytes", [0, 3000, 25_000])
def test_writes_that_the_system_cuts_short_are_reported(study, whole, tmp_path, most_bytes):
    import resource

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        with pytest.raises(OutputError, match="File too large"):
            go(study, tmp_path)
        os._exit(0)

    process = child(limited)
    process.join()
    assert process.exitcode == 0 and not (tmp_path / "sweep.csv").exists()
    assert contents(go(study, tmp_path).out) == whole


def test_a_second_process_is_refused_and_harms_nothing(study, whole, tmp_path):
    context = multiprocessing.get_context("fork")
    working, refused = context.Event(), context.Event()

    def first():
        interrupt(workflow, "run_block", 3, lambda: (working.set(), refused.wait(60)))
        go(study, tmp_path)

    process = child(first)
    try:
        assert working.wait(60)
        for options in ({}, {"seed": 9}):
            with pytest.raises(OutputError, match="Another gsvm process is working in"):
                go(study, tmp_path, **options)
    finally:
        refused.set()
        process.join()
    assert process.exitcode == 0 and contents(tmp_path) == whole


def test_a_run_killed_while_calibrating_goes_on_from_there(study, tmp_path, monkeypatch):
    def once(name):
        keys = QUICK | GRID_SEARCH | {"sleuth.variant": "restricted"}
        return run(study, tmp_path / name, device="cpu", overrides=keys)

    monkeypatch.setattr(Evaluator, "sets_per_batch", lambda *_: 10)
    whole = once("whole")
    kill_at(Evaluator, "_simulate", 3, lambda: once("killed"))
    tried, simulate = [], Evaluator._simulate
    monkeypatch.setattr(Evaluator, "_simulate", lambda *a: tried.extend(a[1]) or simulate(*a))
    resumed = once("killed")
    assert resumed.metrics == whole.metrics and len(tried) == 2**5 - 20 + 10
    assert contents(resumed.out).keys() == contents(whole.out).keys()
