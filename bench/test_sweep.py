"""A sweep against one run for each setting, and two workers against one."""

import os
from itertools import product
from time import perf_counter

import pytest

from bench import floors
from bench.race import Peer
from gsvm_gpu import run, sweep
from gsvm_gpu.workflows.demo_city import write_demo
from tests.sweeps import local_cluster

VARY = {"simulate.demand": [2000, 4000, 8000], "model.weight": [0, 0.25, 0.5, 1]}
FIXED = {"model.alpha": 2, "roads.grow": False}
WANTED_SPEED_UP = 1.7


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("city"), seed=0, size=(600, 600))


def test_twelve_settings(race, study, tmp_path):
    settings = [dict(zip(VARY, each, strict=True)) for each in product(*VARY.values())]
    race(
        "Sweep, 12 settings x 100 runs",
        floor=floors.automaton(100, sum(each["simulate.demand"] for each in settings)),
        ours=lambda: sweep(study, tmp_path / "sweep", vary=VARY, overrides=FIXED, device="cpu"),
        peers={
            "gsvm run for each setting": Peer(
                lambda: [
                    run(study, tmp_path / "run", overrides=FIXED | each, device="cpu")
                    for each in settings
                ],
                target=2,
            )
        },
    )


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_two_workers_against_one(study, tmp_path, say):
    pytest.importorskip("distributed")
    options = {"vary": {"simulate.demand": [4000, 8000]}, "overrides": FIXED, "device": "cpu"}
    seconds = {}
    for workers in (1, 2):
        with local_cluster(workers) as client:
            for runs in (200, 10_000):  # The first loads the compiled code on each worker.
                started = perf_counter()
                sweep(study, tmp_path / str(workers), runs=runs, scheduler=client, **options)
                seconds[workers] = perf_counter() - started
    assert (tmp_path / "1/sweep.csv").read_bytes() == (tmp_path / "2/sweep.csv").read_bytes()
    ratio = seconds[1] / seconds[2]
    say(
        f"Sweep of 20,000 runs, two one-thread workers: {seconds[2]:.4g} s | one: "
        f"{seconds[1]:.4g} s | {ratio:.2f}x target {WANTED_SPEED_UP}x "
        f"{'met' if ratio >= WANTED_SPEED_UP else 'MISSED'}"
    )
