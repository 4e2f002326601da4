import json

import numpy as np
import pytest
from scipy import ndimage
from sklearn.neighbors import KNeighborsClassifier

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.growth.sleuth.settings import Rules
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
    """Stands for a model that was fitted to an earlier period."""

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

    def run(settings="", suitability=lambda year: SUITABLE.astype(np.float32), demand=""):
        (tmp_path / "study.toml").write_text(
            STUDY.replace("[sleuth]", f"{demand}\n[sleuth]") + settings
        )
        landscape = Landscape(load_study(tmp_path / "study.toml"))
        return make_forecast(landscape, FittedModels((1990, 2000), Guide(suitability)))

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


@pytest.mark.parametrize(("carry", "which"), [("", "steady"), ('carry = "original"', "carried")])
def test_which_self_modified_coefficients_are_carried(forecast, carry, which):
    summary = forecast(f"self_modification = {{ critical_low = 50 }}\n{carry}").sleuth
    coefficients = summary["coefficients"]
    assert coefficients == summary["calibration"][which] != summary["calibration"]["best"]
    rules = Rules(critical_low=50, critical_high=1.3) if carry else Rules()
    model = Sleuth(
        {2004: LAYERS["urban"][2004]},
        exists=~OUTSIDE,
        excluded=PARK,
        suitability=SUITABLE,
        rules=rules,
    )
    expected = model.simulate(list(coefficients.values()), stop=2007, runs=range(10), seed=3)
    assert summary["mean_growth"] == pytest.approx(expected.won.sum() / 10)


def test_the_calibration_is_not_guided_by_its_own_growth(tmp_path):
    """Growth falls at random, so only a guide that remembers it could place it."""
    random = np.random.default_rng(0)
    start, grew = (ROW % 3 == 0) & (COLUMN > 1), random.random(ROW.shape) < 0.15
    for year, urban in {2000: start, 2004: start | grew, 2007: start | grew}.items():
        save_tiff(tmp_path / f"{year}.tif", urban)
    save_tiff(tmp_path / "park.tif", PARK)
    save_tiff(tmp_path / "noise.tif", random.random(ROW.shape))
    more = 'search = "grid"\nranges = { diffusion = [1, 1, 1], breed = [1, 1, 1] }\n'
    more += '[drivers]\nnoise = "noise.tif"\n'
    (tmp_path / "study.toml").write_text(STUDY + more)
    study = load_study(tmp_path / "study.toml")
    result = make_forecast(Landscape(study, estimator=KNeighborsClassifier(1)))
    by_chance = 0.15 / (2 - 0.15)
    assert result.sleuth["calibration"]["leaders"][0]["scores"]["growth_fit"] < 2 * by_chance


def test_each_zone_is_topped_up_beside_the_city_on_open_land(forecast, tmp_path):
    closed, steep = ROW > 26, COLUMN == 12
    for name, grid in {"zones": 1 + (COLUMN >= 20), "closed": closed, "slope": steep * 30}.items():
        save_tiff(tmp_path / f"{name}.tif", grid)
    settings = GIVEN.replace("50", "1") + (
        'variant = "restricted"\nexclusion = "closed.tif"\nslope = "slope.tif"\n'
        '[zones]\npath = "zones.tif"'
    )
    start = LAYERS["urban"][2004] & ~OUTSIDE
    allowed = ~(start | OUTSIDE | PARK | closed | steep)
    result = forecast(settings, demand="demand = { zones = { 1 = 90, 2 = 3 } }")
    new, reached = result.urban() & ~start, result.ensemble.probability() > 0
    assert (new[:, :20].sum(), new[:, 20:].sum(), (new & ~allowed).sum()) == (90, 3, 0)
    assert np.unique(result.year()[new & (COLUMN < 20)], return_counts=True)[1].tolist() == [30] * 3
    distance = ndimage.distance_transform_edt(~(start | (new & reached)))
    assert distance[new & ~reached].max() <= distance[allowed & ~new & (COLUMN < 20)].min()
    result = forecast(settings, demand="demand = { zones = { 1 = 300, 2 = 3 } }")
    np.testing.assert_array_equal((result.urban() & ~start)[:, :20], allowed[:, :20])


def test_a_mask_closes_land_and_heights_are_no_slope(forecast, tmp_path):
    def run(key, grid, more=""):
        save_tiff(tmp_path / "layer.tif", grid)
        return forecast(f'{GIVEN}variant = "restricted"\n{key} = {{ path = "layer.tif"{more} }}')

    expected = run("exclusion", (ROW > 20) * 100).probability()
    np.testing.assert_array_equal(run("exclusion", ROW > 20).probability(), expected)
    np.testing.assert_array_equal(
        run("exclusion", ROW <= 20, ", values = 0").probability(), expected
    )
    with pytest.raises(InputError, match=r"sleuth\.exclusion .* 1 may mean open.*values"):
        run("exclusion", ROW <= 20)
    with pytest.raises(InputError, match=r"sleuth\.slope looks like heights.*slope_unit"):
        run("slope", 10 + COLUMN)
    assert run('slope_unit = "percent"\nslope', 10 + COLUMN).sleuth["mean_growth"] > 0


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
