"""Layers that are coded in other ways read as the clean ones, or are refused with a key."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.io.sleuth.layers import read_layers
from gsvm_gpu.io.sleuth.scenario import Scenario
from tests.growth.sleuth.scenarios import save_gif, save_tiff, write_scenario

ROW, COLUMN = np.indices((30, 40))
RADIUS = np.hypot(ROW - 15, COLUMN - 20)
TOWN = {2000: RADIUS < 4, 2002: RADIUS < 5, 2004: RADIUS < 7, 2007: RADIUS < 9}
ROAD, LANE, LAKE = ROW == 15, COLUMN == 20, COLUMN > 32
FRAME, CORNER, NOWHERE = RADIUS > 14, ROW + COLUMN < 12, ROW < 0


@pytest.fixture
def read(tmp_path):
    def run(urban=lambda town: town, suffix="tif", nodata=None, years=tuple(TOWN), **given):
        keys = {key: value for key, value in given.items() if key.isupper()}
        path = write_scenario(tmp_path, suffix, years, **keys)
        layers = {f"urban.{year}": urban(TOWN[year]) for year in years}
        layers["roads.2002"] = given.get("early_roads", given.get("roads", ROAD))
        layers["roads.2004"] = given.get("roads", ROAD)
        layers["slope"], layers["excluded"] = (
            given.get("slope", ROW // 9),
            given.get("closed", LAKE),
        )
        for name, grid in layers.items():
            file = tmp_path / "in put" / f"town.{name}.{suffix}"
            save_gif(file, grid) if suffix == "gif" else save_tiff(file, grid, nodata)
        return read_layers(Scenario(path))

    return run


def framed(grid, frame=FRAME, value=255):
    return np.where(frame, value, grid)


def blurred(town):
    return ndimage.uniform_filter(town * 255.0, 2).round()


@pytest.mark.parametrize(
    ("coding", "outside", "options"),
    [
        (lambda town: town * 255, NOWHERE, {"suffix": "gif"}),
        (lambda town: town * (1 + (RADIUS < 2)), NOWHERE, {}),
        (lambda town: town * (2000 + RADIUS.astype(int)), NOWHERE, {}),
        (lambda town: town * int(town.sum() // 2), NOWHERE, {}),
        (lambda town: town + 1, NOWHERE, {}),
        (lambda town: 2 - town, NOWHERE, {"suffix": "gif"}),
        (lambda town: framed(town, ~town), NOWHERE, {}),
        (lambda town: town + 1, NOWHERE, {"years": [2007], "URBAN_VALUES": 2}),
        (lambda town: ~town * 255, NOWHERE, {"URBAN_VALUES": 0}),
        (framed, FRAME, {}),
        (framed, FRAME, {"suffix": "gif", "years": [2007]}),
        (lambda town: framed(town, RADIUS == 12), RADIUS == 12, {}),
        (lambda town: framed(town * 100), FRAME, {"suffix": "gif"}),
        (lambda town: framed(town * 255), FRAME, {"suffix": "gif"}),
        (lambda town: framed(town * 255, RADIUS > 8), RADIUS > 8, {"slope": framed(1, RADIUS > 8)}),
        (lambda town: framed(town * 255, CORNER), CORNER, {}),
        (lambda town: framed(town, value=-9999), FRAME, {}),
        (lambda town: framed(town + 1), FRAME, {}),
        (lambda town: framed(town + 1, value=0), FRAME, {}),
        (lambda town: framed(town + 1, value=0), FRAME, {"nodata": 0, "URBAN_VALUES": 2}),
        (lambda town: framed(town, value=9), FRAME, {"URBAN_NODATA": "8-9, 20"}),
    ],
)
def test_urban_codes(read, coding, outside, options):
    layers = read(coding, **options)
    np.testing.assert_equal(layers.urban, {year: TOWN[year] & ~outside for year in layers.urban})
    np.testing.assert_array_equal(layers.valid, ~outside)
    np.testing.assert_array_equal(layers.excluded, (LAKE | outside) * 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"urban": blurred}, "blurred.*URBAN_VALUES=127.5-255"),
        ({"urban": lambda town: ndimage.gaussian_filter(town * 1.0, 1)}, "blurred.*URBAN_VALUES"),
        ({"urban": lambda town: town + 1, "years": [2007]}, "values 1, 2;.*URBAN_VALUES=2"),
        ({"urban": lambda town: framed(2 + ROW % 3, town, 1)}, "1, 2, 3, 4;.*URBAN_VALUES"),
        ({"urban": lambda town: framed(town, value=9)}, "values 1, 9;.*URBAN_NODATA"),
        ({"urban": lambda town: ~town}, "100% of its border.*URBAN_VALUES=0"),
        ({"urban": lambda town: framed(town * 255), "years": [2007]}, "255 may be a frame"),
        ({"urban": lambda town: ~town & (ROW > 3) & (COLUMN > 0)}, "URBAN_VALUES=0"),
        ({"closed": ~LAKE}, "1 may mean open.*EXCLUDED_VALUES"),
        ({"closed": ~LAKE * 255}, "255 may mean open.*EXCLUDED_VALUES"),
        ({"closed": framed(1, ~LAKE)}, "255 may mean open, or no data.*EXCLUDED_VALUES"),
        ({"urban": lambda town: town + (town is TOWN[2004])}, "2004.*other codes.*URBAN_VALUES"),
        ({"urban": lambda town: (town | FRAME & (town is TOWN[2007])) * 255}, "2007.*a frame"),
        ({"closed": LAKE + 1}, "from 1 to 2.*EXCLUDED_VALUES"),
        ({"slope": 1300 + ROW}, "heights.*SLOPE_UNIT"),
        ({"slope": framed(ROW // 9, RADIUS > 12, 150)}, "heights.*over 100.*SLOPE_UNIT"),
        ({"roads": ROAD + 1}, "100% of the cells roads.*ROAD_VALUES"),
    ],
)
def test_an_ambiguous_layer_is_refused_with_its_key(read, options, message):
    with pytest.raises(InputError, match=rf"line \d+: town\..*{message}"):
        read(**options)


@pytest.mark.parametrize("seed", range(4))
def test_a_map_that_was_resampled_is_never_read_as_a_larger_town(read, seed):
    random = np.random.default_rng(seed)
    method, size = int(random.integers(1, 6)), tuple(random.integers(45, 120, 2).tolist())

    def resampled(town):
        other = Image.fromarray(town * np.uint8(255)).resize(size, Image.Resampling.NEAREST)
        return np.asarray(other.resize((40, 30), method))

    with pytest.raises(InputError, match="blurred"):
        read(resampled, "gif")
    layers = read(resampled, "gif", URBAN_VALUES="128-255")
    np.testing.assert_equal(layers.urban, {y: resampled(town) > 127 for y, town in TOWN.items()})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"closed": LAKE, "suffix": "gif"}, LAKE * 100),
        ({"closed": LAKE, "nodata": 0}, LAKE * 100),
        ({"closed": LAKE * 0.5}, LAKE * 50),
        ({"closed": framed(LAKE)}, (LAKE | FRAME) * 100),
        ({"closed": ~LAKE, "EXCLUDED_VALUES": 0}, LAKE * 100),
        ({"closed": framed(1, LAKE, 100)}, framed(1, LAKE, 100)),
        ({"closed": ~NOWHERE}, ~NOWHERE),
        ({"closed": (LAKE | TOWN[2007]) * 255}, (LAKE | TOWN[2007]) * 100),
    ],
)
def test_exclusion_codes(read, options, expected):
    np.testing.assert_array_equal(read(**options).excluded, expected)


def test_a_slope_in_a_stated_unit(read):
    np.testing.assert_array_equal(read(slope=30 + ROW, SLOPE_UNIT="percent").slope, 30 + ROW)
    degrees = np.degrees(np.arctan(ROW / 100))
    np.testing.assert_allclose(read(slope=degrees, SLOPE_UNIT="Degrees").slope, ROW, atol=1e-4)


GRADED = np.maximum(ROAD * 100, LANE * 25)
STRAY, ON_ROAD = (ROW == 3) & (COLUMN == 3), ROAD & (COLUMN % 9 == 3)


@pytest.mark.parametrize(
    ("options", "clean"),
    [
        ({"roads": framed(ROAD, STRAY)}, ROAD),
        ({"roads": framed(GRADED, STRAY), "suffix": "gif"}, GRADED),
        ({"roads": framed(GRADED, ON_ROAD, 101)}, GRADED),
        ({"roads": framed(ROAD, CORNER | (ROW == 0))}, ROAD),
        ({"roads": framed(GRADED)}, GRADED * ~FRAME),
        ({"roads": framed(ROAD * 255, ROW < 4)}, ROAD),
        ({"roads": ROAD * 255, "early_roads": ROAD}, ROAD),
        ({"roads": ROAD + 1, "ROAD_VALUES": 2}, ROAD),
    ],
)
def test_road_codes(read, options, clean):
    def weights(roads):
        return Sleuth(TOWN, roads=roads, device="cpu").layers.roads

    np.testing.assert_equal(weights(read(**options).roads), weights({2002: clean, 2004: clean}))


def test_arrays_follow_the_same_rules():
    model = Sleuth(TOWN, excluded=LAKE.astype(int), device="cpu")
    np.testing.assert_array_equal(model.layers.excluded, LAKE * 100)
    with pytest.raises(InputError, match="from 1 to 2, so every cell would be urban"):
        Sleuth({2000: TOWN[2000] + 1}, device="cpu")


@pytest.mark.parametrize("name", ["scenario.demo200_calibrate", "wb100_calibrate"])
def test_the_originals_own_layers_are_read_as_they_are(data, name):
    scenario = Scenario(data / "sleuth/Scenarios" / name)
    layers = read_layers(scenario)

    def grey(line):
        with Image.open(scenario.file(line)) as image:
            return np.asarray(image.convert("L"))

    for key, grids in {"URBAN_DATA": layers.urban, "ROAD_DATA": layers.roads}.items():
        for year, line in scenario.dated(key).items():
            np.testing.assert_array_equal(grids[year], grey(line).astype(grids[year].dtype))
    np.testing.assert_array_equal(layers.slope, grey(scenario.line("SLOPE_DATA")))
    np.testing.assert_array_equal(layers.excluded, grey(scenario.line("EXCLUDED_DATA")))
