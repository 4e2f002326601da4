import os
import pickle
import signal
import socket
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from gsvm_gpu import hindcast, run
from gsvm_gpu.backends import Backend, cluster
from gsvm_gpu.backends.cluster import Shared, as_it_is, call, on_cluster, stream
from gsvm_gpu.cli import main
from gsvm_gpu.errors import DeviceError, InputError
from gsvm_gpu.growth import tiled_moore
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.pipeline import mapping
from gsvm_gpu.workflows.hindcast.periods import Contest
from tests.growth.sleuth.scenarios import write_scenario
from tests.hindcasts import untimed
from tests.small_city import QUICK, contents, small_city
from tests.sweeps import GRID_SEARCH, local_cluster, mark, quick_sweep
from tests.tiling import leave_no_room, results

dask = pytest.importorskip("dask")
VARY = {"simulate.demand": [100, 200], "model.weight": [0.2, 0.8]}


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_city(tmp_path_factory.mktemp("city"))


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_shared_input_is_made_once_a_worker_and_results_keep_their_order(client, request):
    client.amm.stop()  # Every two seconds, it drops the copies that no task is waiting for.
    request.addfinalizer(client.amm.start)
    shared = Shared(mark)
    with on_cluster(client, "cpu"):
        tasks = ((number, shared) for number in range(40))
        found = list(stream(lambda number, made, _: (number, made), tasks, Backend("cpu")))
    numbers, made = zip(*found, strict=True)
    assert numbers == tuple(range(40))
    assert len(set(made)) == len(dict(made)) and os.getpid() not in dict(made)


def test_a_shared_input_is_not_made_again_when_dask_spills_it(client):
    def spill(made, _):
        from distributed import get_worker

        data = get_worker().data
        for key in [key for key in data if isinstance(data[key], Shared)]:
            data[key] = pickle.loads(pickle.dumps(data[key]))
        return made

    with on_cluster(client, "cpu"):
        made = set(stream(spill, [(Shared(mark),)] * 12, Backend("cpu")))
    assert len(made) <= 4  # Once on each of two workers, and again if Dask drops an idle copy.


def test_device_arrays_travel_as_host_arrays(client, cuda):
    """The workers are not emulated, so they could not open a device array."""
    grid = cuda.xp.arange(60_000, dtype=np.int32).reshape(200, 300)
    shared = Shared(as_it_is, {"grid": grid, "view": grid[::2].T})
    with on_cluster(client, "cpu"):
        task = shared, grid[0]
        found = call(lambda made, row, _: made["grid"] + row, *task, backend=cuda)
        size = client.nbytes(summary=False)[shared.sent_to(client).key]
    assert np.array_equal(found, (grid + grid[0]).get())
    assert size == pytest.approx(1.5 * grid.nbytes, rel=0.01)


def test_results_on_a_workers_gpu_come_back_on_the_host(cuda):
    sent = cluster._gsvm(lambda backend: [backend.xp.arange(3)], cuda, pickle.dumps({}))
    (found,) = pickle.loads(sent)
    assert type(found) is np.ndarray and found.tolist() == [0, 1, 2]


def test_a_workers_cuda_error_arrives_explained(client):
    def fail(_):
        class OutOfMemoryError(MemoryError):
            __module__ = "cupy.absent"

        raise OutOfMemoryError("Out of memory allocating 8 bytes")

    with on_cluster(client, "cpu"), pytest.raises(DeviceError, match="worker: The GPU ran") as got:
        call(fail, backend=Backend("cpu"))
    assert got.value.__cause__ is got.value.__context__ is None


def test_blocks_scored_on_workers_give_the_same_run(client, study, tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_STRIP_CELLS", 500)
    run(study, tmp_path / "here", overrides=QUICK, device="cpu")
    before = tasks_run(client)
    run(study, tmp_path / "there", overrides=QUICK, device="cpu", scheduler=client)
    assert tasks_run(client) >= before + 7 and client.status == "running"
    for name in ("suitability.tif", "urban.tif", "metrics.json"):
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()


def test_a_calibration_on_workers_gives_the_same_logs(client, tmp_path):
    scenario = write_scenario(tmp_path)
    arguments = ["sleuth", "calibrate", str(scenario), "--device", "cpu", "--out"]
    before, address = tasks_run(client), client.scheduler.address
    for more in ([tmp_path / "here"], [tmp_path / "there", "--scheduler", address]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, *map(str, more)])
    assert contents(tmp_path / "here") == contents(tmp_path / "there")
    assert tasks_run(client) > before + 3


def test_sleuth_sweeps_on_workers_give_the_same_bytes(client, study, tmp_path):
    fixed, vary = GRID_SEARCH | {"sleuth.variant": "restricted"}, {"simulate.demand": [50, 90]}
    here = quick_sweep(study, tmp_path / "here", vary, 30, fixed)
    there = quick_sweep(study, tmp_path / "there", vary, 30, fixed, scheduler=client)
    assert contents(here.out) == contents(there.out)


@pytest.mark.parametrize("workers_see_the_files", [True, False])
def test_a_hindcast_sends_whole_periods(
    client, study, tmp_path, monkeypatch, workers_see_the_files
):
    class Local(LogisticRegression):
        """No worker could import this."""

    fits, fit = [], Contest.outcomes
    options = {"models": {"ours": "default", "local": Local()}, "device": "cpu", "overrides": QUICK}
    hindcast(study, tmp_path / "here", **options)
    monkeypatch.setattr(Contest, "outcomes", lambda *given: fits.append(1) or fit(*given))
    if not workers_see_the_files:
        monkeypatch.setattr("gsvm_gpu.workflows.hindcast.checksums", lambda _: {"gone.tif": ""})
    before = tasks_run(client)
    hindcast(study, tmp_path / "there", scheduler=client, **options)
    assert untimed(tmp_path / "here") == untimed(tmp_path / "there")
    assert len(fits) == (0 if workers_see_the_files else 2) and tasks_run(client) > before


def test_workers_make_all_the_tiles_and_a_lost_one_changes_no_byte(
    client, study, tmp_path, monkeypatch
):
    overrides = QUICK | {"simulate.period": [2024, 2025], "simulate.demand": 60}
    here = run(study, tmp_path / "here", overrides=overrides)
    client.wait_for_workers(2)
    victim, simulate = min(client.run(os.getpid).values()), tiled_moore._Runs._all_steps
    leave_no_room(monkeypatch, 4096)

    def kill_and_simulate(*arguments):
        os.kill(victim, signal.SIGKILL)
        return simulate(*arguments)

    monkeypatch.setattr(tiled_moore._Runs, "_all_steps", kill_and_simulate)
    monkeypatch.setattr("gsvm_gpu.grids.tiling.map_threads", None)  # So no tile is made here.
    there = run(study, tmp_path / "there", overrides=overrides, scheduler=client)
    assert results(there.out) == results(here.out) and victim not in client.run(os.getpid).values()


def test_workers_need_no_input_file(client, tmp_path, monkeypatch):
    """The workers can read no raster after this test."""
    study = small_city(tmp_path / "city")
    here = quick_sweep(study, tmp_path / "here", VARY, runs=900, precision=0.025)

    def forbid(folder=str(study.parent)):
        import rasterio

        def refuse(event, arguments):
            if event == "open" and folder in str(arguments[0]):
                raise PermissionError(arguments[0])

        sys.addaudithook(refuse)
        rasterio.Env = None

    client.run(forbid)
    there = quick_sweep(
        study, tmp_path / "there", VARY, 900, precision=0.025, scheduler=client.scheduler.address
    )
    assert contents(here.out) == contents(there.out)
    assert all(row["runs"] < 900 for row in there.settings)


def test_a_worker_killed_midway_changes_no_byte(client, study, tmp_path, monkeypatch):
    here = quick_sweep(study, tmp_path / "here", VARY, runs=330)
    workers, add, killed = client.run(os.getpid), Ensemble.merge, []

    def add_and_kill(sums, block):
        if not killed:
            busiest = max(workers, key=lambda each: len(client.has_what().get(each, ())))
            os.kill(workers[busiest], signal.SIGKILL)
            killed.append(busiest)
        return add(sums, block)

    monkeypatch.setattr(Ensemble, "merge", add_and_kill)
    there = quick_sweep(study, tmp_path / "there", VARY, runs=330, scheduler=client)
    assert contents(here.out) == contents(there.out) and killed[0] not in client.nthreads()


def test_a_worker_of_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "0.0.1")
    with pytest.raises(DeviceError, match=r"Install gsvm-gpu 0\.0\.1"), on_cluster(client, "cpu"):
        pass


def test_a_scheduler_that_does_not_answer_is_named():
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        silent.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*silent.getsockname())
        with pytest.raises(InputError, match=f"answers at {address}"), on_cluster(address):
            pass


def test_without_dask_the_extra_is_named(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(DeviceError, match="dask extra"), on_cluster(client.scheduler.address):
        pass


def test_compare_uses_the_workers_too(client, study, tmp_path):
    arguments = [
        "compare",
        "--model",
        "logistic",
        str(study),
        "--device",
        "cpu",
        "--runs",
        "4",
        "--out",
    ]
    before, address = tasks_run(client), client.scheduler.address
    for more in ([tmp_path / "here"], [tmp_path / "there", "--scheduler", address]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, *map(str, more)])
    assert contents(tmp_path / "here") == contents(tmp_path / "there")
    assert tasks_run(client) > before
