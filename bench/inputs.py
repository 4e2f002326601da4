"""What the benchmarks run on: a generated problem, or a real city from GSVM_DATA."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from gsvm_gpu.suitability.sampling import draw_cells
from tests.cities import study_file
from tests.samples import growth_samples

SEVEN_C = [0.25, 0.5, 1, 2, 4, 8, 16]
FIVE_GAMMA = [0.5, 2, 8, 32, 128]
BANDWIDTHS = [20, 40, 80, 160, 320]


@cache
def landscape(city):
    from tempfile import TemporaryDirectory

    from gsvm_gpu.io.study import load_study
    from gsvm_gpu.workflows.landscape import Landscape

    if not os.environ.get("GSVM_DATA"):
        pytest.skip("GSVM_DATA is not set")
    with TemporaryDirectory() as folder:
        study = load_study(study_file(city, Path(os.environ["GSVM_DATA"]).resolve(), Path(folder)))
    return Landscape(study)


@cache
def samples(city, count=4000):
    """Scaled drivers, labels and places of a balanced sample."""
    if city == "generated":
        return growth_samples(count, features=5)
    land, random = landscape(city), np.random.default_rng(0)
    first, second = land.study.calibrate.period
    is_open = land.state(first).developable & land.state(second).valid
    grew = land.urban(second)
    cells = np.concatenate(
        [draw_cells(is_open & each, count // 2, random) for each in (grew, ~grew)]
    )
    X = land.drivers(first).at(cells).astype(float)
    X = (X - X.min(axis=0)) / np.maximum(np.ptp(X, axis=0), 1e-30)
    return X, grew.flat[cells].astype(int), land.grid.coordinates(cells)


@cache
def raster(city, side=1000):
    """Drivers and places for a square of cells in the middle of the samples."""
    X, _, coords = samples(city)
    step = 1 if city != "generated" else np.ptp(coords[:, 0]) / side
    places = (np.indices((side, side))[::-1].reshape(2, -1).T - side // 2) * step
    drawn = np.random.default_rng(0).integers(len(X), size=side**2)
    return X[drawn].astype(np.float32), np.ascontiguousarray(places + coords.mean(axis=0).round())


@cache
def growth_problem():
    """Wuhan in 2010, a suitability that falls with distance and varies by cell, and its demand."""
    land = landscape("wuhan")
    distance = land.drivers(2010).select(["distance_to_urban"]).read(slice(None))[0]
    chance = np.random.default_rng(0).random(distance.shape, np.float32)
    suitability = (0.5 + 0.5 * chance) / (1 + distance / 500)
    return land.urban(2010), land.state(2010).valid, suitability, land.demand().yearly
