"""Whole runs through the command line, beside the same procedure in scikit-learn and SciPy."""

import json
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
from sklearn.svm import SVC

from bench import floors
from bench.baselines import lgsvm as plain
from bench.conftest import best_seconds
from bench.inputs import BANDWIDTHS, FIVE_GAMMA, SEVEN_C, growth_problem, raster, samples
from bench.race import Peer
from gsvm_gpu.backends.cpu.threads import limit_threads
from tests.cities import study_file

OPEN_CELLS = 4_900_000 + 4_700_000  # Mapped at the start of each period.
STEPS = (11 + 5) * 10 * 5 + 100 * 3  # The searches for W and alpha, and the forecast.


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def plain_seconds(chosen):
    """Each stage on a part of its work, scaled up. Reading, scoring and the report are left out."""
    (X, y, coords), (cells, places) = samples("wuhan"), raster("wuhan")
    folds = list(plain.precomputed_fold(X, y, FIVE_GAMMA))
    local = [each for k in BANDWIDTHS for each in plain.neighbourhoods(X, y, coords, k, every=50)]
    svc, planes = SVC(C=chosen["C"], gamma=chosen["gamma"]).fit(X, y), np.ones((len(X), 10))
    some, (*grids, demand) = slice(490_000, 510_000), growth_problem()
    near = cells[some], places[some], coords, planes, chosen["bandwidth"]
    random = np.random.default_rng(0)
    stages = (
        (10, lambda: plain.precomputed_fits(folds, SEVEN_C)),
        (50, lambda: plain.scikit_learn_fits(local, SEVEN_C)),
        (OPEN_CELLS / 20_000, lambda: svc.decision_function(cells[some])),
        (OPEN_CELLS / 20_000, lambda: plain.local_probabilities(*near)),
        (STEPS / len(demand), lambda: plain.frontier_run(*grids, demand, 0.1, random)),
    )
    with limit_threads(1):
        return sum(scale * best_seconds(work) for scale, work in stages)


def test_wuhan(say, data, tmp_path):
    study, seconds = study_file("wuhan", data, tmp_path), {}
    for _, preset, threads in product(range(3), ("default", "paper"), (2, 1)):
        options = "--device", "cpu", "--threads", threads, "--set", f"model.preset={preset}"
        command = "-m", "gsvm_gpu", "run", study, "--out", tmp_path / "out", *options
        seconds[preset, threads] = min(
            best_seconds(partial(python, *command)), seconds.get((preset, threads), np.inf)
        )
    chosen = json.loads((tmp_path / "out/run.json").read_text())["chosen"]
    peer = plain_seconds(chosen)
    paper, default = seconds["paper", 1], seconds["default", 1]
    say(
        f"Wuhan, paper preset: {paper:.1f} s | plain: {peer:.0f} s | {peer / paper:.0f}x target 90x"
    )
    with np.load(tmp_path / "out/model.npz") as model, limit_threads(1):
        vectors, drivers = model["global.support_vectors_"].shape
        floor = floors.scoring(OPEN_CELLS, vectors + chosen["bandwidth"], drivers).seconds()
    say(f"Wuhan, paper preset: {paper / floor:.1f} times the floor of its maps alone")
    say(f"Wuhan, default: {default:.1f} s | {default / paper:.2f} of the paper's time, at most 2")
    for preset in ("paper", "default"):
        two = seconds[preset, 2]
        say(
            f"Wuhan, {preset}, 2 threads: {two:.1f} s | {seconds[preset, 1] / two:.2f}x target 1.6x"
        )


def test_help(race):
    race(
        "gsvm --help",
        ours=lambda: python("-m", "gsvm_gpu", "--help"),
        peers={"importing Typer": Peer(lambda: python("-c", "import typer"), 1 / 3)},
    )
