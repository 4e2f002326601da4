import json

import numpy as np
import pytest

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.io.study import load_study
from gsvm_gpu.pipeline.forecast import make_forecast
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.workflows.landscape import Landscape
from tests.growth.sleuth.scenarios import LAYERS, save_tiff

ROW, COLUMN = np.indices((30, 40))
OUTSIDE, PARK, SUITABLE = ROW < 3, COLUMN < 8, ROW < 20
GIVEN = (
    "coefficients = { diffusion = 50, breed = 50, spread = 50, slope_resistance = 50, "
    "road_gravity = 50 }\n"
)
STUDY = """
[land]
urban = [1]
maps = { 2000 = "2000.tif", 2004 = "2004.tif", 2007 = "2007.tif" }
[exclude]
park = "park.tif"
[calibrate]
period = [2000, 2004]
[simulate]
period = [2004, 2007]
automaton = "sleuth"
seed = 3
runs = 10
[sleuth]
calibration_runs = 2
"""


class Guide:
    """Stands for a fitted model."""

    urban_density = False

    def __init__(self, surface_of_year):
        self.probability = lambda scene: surface_of_year(scene.state.year)

    def adjusted(self, settings):
        return self


@pytest.fixture
def forecast(tmp_path):
    for year, urban in LAYERS["urban"].items():
        save_tiff(tmp_path / f"{year}.tif", np.where(OUTSIDE, 9, urban), nodata=9)
    save_tiff(tmp_path / "park.tif", PARK)

    def run(settings="", suitability=lambda year: SUITABLE.astype(np.float32)):
        (tmp_path / "study.toml").write_text(STUDY + settings)
        landscape = Landscape(load_study(tmp_path / "study.toml"))
        return make_forecast(landscape, FittedModels((2000, 2004), Guide(suitability)))

    return run


def direct(**layers):
    model = Sleuth({2004: LAYERS["urban"][2004]}, exists=~OUTSIDE, excluded=PARK, **layers)
    return model.predict([50] * 5, stop=2007, runs=10, seed=3)


@pytest.mark.parametrize(
    ("variant", "in_park", "on_unsuitable_land", "asked"),
    [
        ("unrestricted", True, True, []),
        ("restricted", False, True, []),
        ("guided", False, False, [2000, 2004]),
    ],
)
def test_the_three_variants(forecast, variant, in_park, on_unsuitable_land, asked):
    years = []
    result = forecast(
        f'variant = "{variant}"', lambda year: years.append(year) or SUITABLE.astype(np.float32)
    )
    grown = result.ensemble.probability() > 0
    assert (grown[PARK].any(), grown[~SUITABLE].any(), years) == (
        in_park,
        on_unsuitable_land,
        asked,
    )
    assert grown.any() and not grown[OUTSIDE | LAYERS["urban"][2004]].any()
    assert json.loads(json.dumps(result.sleuth, allow_nan=False))["variant"] == variant


def test_the_map_being_forecast_changes_nothing(forecast, tmp_path):
    before = forecast()
    save_tiff(tmp_path / "2007.tif", np.where(COLUMN > 30, 9, ROW % 2), nodata=9)
    after = forecast()
    assert after.sleuth == before.sleuth
    np.testing.assert_array_equal(after.probability(), before.probability())


def test_self_modified_coefficients_are_carried(forecast):
    summary = forecast("self_modification = {}").sleuth
    assert summary["coefficients"] == summary["calibration"]["carried"]
    assert summary["coefficients"] != summary["calibration"]["best"]


def test_slope_in_degrees(forecast, tmp_path):
    save_tiff(tmp_path / "slope.tif", np.degrees(np.arctan(COLUMN / 100)))
    result = forecast(GIVEN + 'variant = "restricted"\nslope = "slope.tif"\nslope_unit = "degrees"')
    np.testing.assert_array_equal(result.probability(), direct(slope=COLUMN).probability)


def test_planned_roads_count_and_later_road_maps_do_not(forecast, tmp_path):
    for name, road in {"old": ROW == 9, "later": ROW == 15, "plan": COLUMN == 25}.items():
        save_tiff(tmp_path / f"{name}.tif", road)
    result = forecast(
        f'{GIVEN}variant = "restricted"\n[roads]\n'
        'maps = { 1999 = "old.tif", 2005 = "later.tif" }\n'
        'planned = [{ path = "plan.tif", year = 2006 }]'
    )
    expected = direct(roads={2004: ROW == 9, 2006: (ROW == 9) | (COLUMN == 25)})
    np.testing.assert_array_equal(result.probability(), expected.probability)
    np.testing.assert_array_equal(result.ensemble.step_sum, expected.ensemble.step_sum)


def test_r_squared_is_refused_before_any_model_is_fitted(forecast):
    with pytest.raises(InputError, match=r"study\.toml.*4 urban maps"):
        forecast('score = "osm"', suitability=None)
