"""Whatever a store has already computed, each study gets the forecast that it would get alone."""

import weakref

import numpy as np
import pytest

from gsvm_gpu.backends import Backend
from gsvm_gpu.io.study import load_study
from gsvm_gpu.pipeline.forecast import make_forecast
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.workflows.landscape import Landscape
from tests.small_city import QUICK, small_city
from tests.sweeps import COEFFICIENTS, GRID_SEARCH, three_zones

BASE = QUICK | {"model.samples": 60, "model.folds": 3, "model.bandwidth": 20, "model.gamma": 1}
SLEUTH_SEARCH = GRID_SEARCH | {"model.kind": "logistic"}
SLEUTH_SEARCH["sleuth.ranges"] = {name: [40, 80, 40] for name in COEFFICIENTS}
BAND = {"path": "zones.tif", "values": [2]}
OF_THE_INPUTS = [
    {"land.mask": BAND},
    {"land.urban": [4, 5]},
    {"drivers.slope": "elevation.tif"},
    {"drivers.slope": {"path": "slope.tif", "transform": "log"}},
    {"exclude.band": BAND},
    {"incentives.band": BAND | {"factor": 3}},
    {"zones": "zones.tif", "simulate.per_zone": True},
    {"roads.maps.2016": "roads_2000.tif"},
    {"roads.grow": True},
    {"calibrate.period": [2000, 2016]},
    {"simulate.period": [2008, 2024]},
    {"simulate.demand": 99},
    {"simulate.seed": 1},
]
OF_THE_MODEL = [
    {"model.samples": 50},
    {"model.spacing": 150},
    {"model.sample_seed": 4},
    {"model.urban_density": False},
    {"model.select_drivers": True},
    {"model.held_out": False},
    {"model.C": 30},
    {"model.bandwidth": 9},
    {"model.weight": 0.9},
    {"model.past_growth": 1},
    {"model.alpha": [0.1, 0.2]},
    {"model.parcel": 7},
    {"model.kind": "global_svm"},
]
OF_SLEUTH = [
    {"sleuth.variant": "restricted"},
    {"sleuth.variant": "unrestricted"},
    {"sleuth.slope": "slope.tif"},
    {"sleuth.self_modification": {}},
    {"sleuth.ranges.spread": [70, 90, 20]},
    {"model.samples": 50},
]


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        (BASE, OF_THE_INPUTS + OF_THE_MODEL),
        (BASE | SLEUTH_SEARCH, OF_THE_INPUTS + OF_SLEUTH),
    ],
    ids=["moore", "sleuth"],
)
def test_no_change_of_a_study_meets_stale_work(tmp_path, base, changes):
    study, shared = small_city(tmp_path), Store()
    three_zones(study)

    def maps(keys, store):
        forecast = make_forecast(Landscape(load_study(study, base | keys), Backend("cpu"), store))
        return np.array([forecast.probability(), forecast.year(), forecast.suitability])

    plain = maps({}, shared)
    for keys in changes:
        alone = maps(keys, Store())
        np.testing.assert_array_equal(maps(keys, shared), alone, err_msg=str(keys))
        assert not np.array_equal(alone, plain, equal_nan=True), f"{keys} changes nothing"
    np.testing.assert_array_equal(maps({}, shared), plain)


def test_a_store_does_not_gather_every_file_that_a_driver_has_had(tmp_path):
    study, shared = small_city(tmp_path), Store()

    def layer_from(path):
        land = Landscape(load_study(study, {"drivers.extra": path}), store=shared)
        return weakref.ref(land.drivers(2016).layers["extra"])

    first, second = layer_from("slope.tif"), layer_from("elevation.tif")
    assert first() is None and second() is not None
