import numpy as np
import pytest
from PIL import Image

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.sleuth.layers import read_layers, read_suitability
from gsvm_gpu.io.sleuth.scenario import Scenario
from gsvm_gpu.progress import Record, listening
from tests.growth.sleuth.regions import RESTLESS
from tests.growth.sleuth.scenarios import LAYERS, save_gif, save_tiff, write_scenario


def everything(path):
    scenario = Scenario(path)
    return (
        scenario.rules,
        scenario.runs,
        scenario.seed,
        scenario.ranges(stepped=True),
        scenario.best_fit,
        scenario.prediction_period,
        scenario.logs_coefficients,
        scenario.colour("SEED_COLOR"),
        scenario.probability_colours,
        read_layers(scenario).files[1:],
    )


def test_every_setting_is_read(tmp_path):
    assert everything(write_scenario(tmp_path))[:-1] == (
        RESTLESS,
        3,
        7,
        [range(0, 101, 60)] * 5,
        (30,) * 5,
        (2007, 2011),
        True,
        (249, 209, 110),
        [(50, 100, (255, 0, 51))],
    )


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"=", b"\t= ").replace(b"\n", b"\n\n  "),
        lambda text: text.lower(),
        lambda text: text.replace(b"(YES/NO)", b"").replace(b"../in put/", b'"..\\in put"'),
        lambda text: b"# r\xe9gion\n" + b"\n".join(reversed(text.splitlines())),
    ],
)
def test_other_ways_of_typing_it_read_the_same(tmp_path, retyped):
    path = write_scenario(tmp_path)
    expected = everything(path)
    path.write_bytes(retyped(path.read_bytes()))
    assert everything(path) == expected


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("CRITICAL_SLOP", 3, 'not a SLEUTH key.* Did you mean "CRITICAL_SLOPE"'),
        ("Colour", 3, "'Colour' is not a SLEUTH key.* with #. Valid here: INPUT_DIR, "),
        ("SLOPE_UNIT", "Feet", "'Feet'; expected percent or degrees"),
        ("URBAN_VALUES", "1 or 2", "'1 or 2'; expected values or ranges"),
        ("BUST", "0,09", "a point before any decimals"),
        ("BUST", "nan", "expected 0 to 1"),
        ("MONTE_CARLO_ITERATIONS", 0, "expected 1 to 100000"),
        ("MONTE_CARLO_ITERATIONS", 2.5, "a whole number"),
        ("CALIBRATION_ROAD_STEP", 0, "1 or more"),
        ("CALIBRATION_ROAD_STOP", 101, "0 to 100"),
        ("PREDICTION_START_DATE", 2008, "2007 or earlier"),
        ("PREDICTION_STOP_DATE", 2007, "2008 to"),
        ("WRITE_COEFF_FILE(YES/NO)", "perhaps", "yes or no"),
        ("SEED_COLOR", "300, 0, 0", "a colour"),
        ("PROBABILITY_COLOR", "red", "two percentages"),
        ("AUX_DIFFUSION_MULT", 0.001, "SLEUTH-3r"),
        ("INPUT_DIR", "elsewhere", "no folder"),
        ("SLOPE_DATA", "town.slop.gif", 'no file .* Did you mean "town.slope.gif"'),
        ("URBAN_DATA", "town.slope.gif", "one year"),
        ("URBAN_DATA", "town.urban.2000.gif", "line 2 gives URBAN_DATA for 2000 too"),
    ],
)
def test_a_fault_names_the_file_and_the_line(tmp_path, key, value, message):
    path = write_scenario(tmp_path, **{key: value})
    line = len(lines := path.read_text().splitlines()) - lines[::-1].index(f"{key}= {value} ")
    with pytest.raises(InputError, match=f"scenario.town, line {line}: .*{message}"):
        everything(path)


def test_a_missing_key_is_named(tmp_path):
    with pytest.raises(InputError, match=r"scenario\.town has no line for BOOM"):
        everything(write_scenario(tmp_path, BOOM=None))


@pytest.mark.parametrize(
    "content", [b"A title\n", "BOOM=1".encode("utf-16"), b"#" * 2**21], ids=len
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "odd").write_bytes(content)
    with pytest.raises(InputError, match="odd"):
        Scenario(tmp_path / "odd")


def test_folders_may_be_relative_to_the_working_folder(tmp_path, monkeypatch):
    scenario = Scenario(write_scenario(tmp_path, INPUT_DIR="in put/", OUTPUT_DIR="out/"))
    monkeypatch.chdir(tmp_path)
    assert list(read_layers(scenario).urban) == list(LAYERS["urban"])
    assert scenario.output_dir.resolve() == tmp_path / "out"


@pytest.mark.parametrize("suffix", ["gif", "tif"])
def test_layers_hold_their_values(tmp_path, suffix):
    layers = read_layers(Scenario(write_scenario(tmp_path, suffix)))
    np.testing.assert_equal({name: getattr(layers, name) for name in LAYERS}, LAYERS)
    assert layers.valid.all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: save_gif(path, np.ones((30, 41))), "41 x 30 cells; expected 40 x 30"),
        (lambda path: save_gif(path, np.zeros((30, 40))), "no urban cell"),
        (lambda path: Image.new("RGB", (40, 30), "red").save(path), "expected only greys"),
        (lambda path: path.write_bytes(path.read_bytes()[:850]), "Cannot read"),
        (lambda path: path.write_bytes(b""), "Cannot read"),
    ],
)
def test_a_bad_layer_names_its_file_and_line(tmp_path, spoil, message):
    scenario = Scenario(write_scenario(tmp_path))
    spoil(tmp_path / "in put" / "town.urban.2002.gif")
    with pytest.raises(InputError, match=message) as caught:
        read_layers(scenario)
    assert "line 3" in str(caught.value) and "town.urban.2002.gif" in str(caught.value)


def test_what_nodata_means(tmp_path):
    scenario, folder = Scenario(write_scenario(tmp_path, "tif")), tmp_path / "in put"
    urban, row = LAYERS["urban"], np.indices((30, 40))[0]
    save_tiff(folder / "town.urban.2000.tif", urban[2000], nodata=0)
    save_tiff(folder / "town.urban.2002.tif", np.where(urban[2002], 1, 255), nodata=255)
    save_tiff(folder / "town.urban.2004.tif", np.where(row == 0, 255, urban[2004]), nodata=255)
    save_tiff(folder / "town.slope.tif", np.where(row == 1, np.nan, 2.0))
    save_tiff(folder / "town.excluded.tif", np.where(row == 2, 70, -1), nodata=-1)
    layers = read_layers(scenario)
    np.testing.assert_array_equal(layers.valid, row > 0)
    np.testing.assert_array_equal(layers.urban[2002], urban[2002])
    np.testing.assert_array_equal(layers.excluded, np.select([row < 2, row == 2], [100, 70]))
    save_tiff(folder / "town.slope.tif", np.where(row == 1, -9999, 2))
    assert (read_layers(scenario).excluded[1] == 100).all()
    save_tiff(folder / "town.slope.tif", np.where(row == 1, -45, 2))
    with pytest.raises(InputError, match="-45; expected 0 or more"):
        read_layers(scenario)


@pytest.mark.parametrize("name", ["absent.gif", "small.gif", "empty.gif", ""])
def test_a_hillshade_is_not_needed(tmp_path, name):
    scenario = Scenario(write_scenario(tmp_path, BACKGROUND_DATA=name))
    save_gif(tmp_path / "in put/small.gif", np.ones((9, 9)))
    (tmp_path / "in put/empty.gif").touch()
    with listening(record := Record()):
        assert read_layers(scenario).background is None
    assert [name in each for each in record.notes] == [True] * bool(name)


def test_suitability_is_a_share_on_the_grid(tmp_path):
    grid, file = read_layers(Scenario(write_scenario(tmp_path))).grid, tmp_path / "p.tif"
    save_tiff(file, np.where(LAYERS["urban"][2000], np.nan, 0.25))
    assert (read_suitability(file, grid) == 0.25).all()
    for values, message in ((np.full((30, 40), 80.0), "0 to 1"), (np.zeros((9, 9)), "9 x 9")):
        save_tiff(file, values)
        with pytest.raises(InputError, match=message):
            read_suitability(file, grid)
