import json

import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS
from sklearn import metrics

import gsvm_gpu
from gsvm_gpu.cli import main
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.workflows.scoring import score_forecast
from tests.validation.known import digits, known_answers

RNG = np.random.default_rng(0)
START = RNG.integers(1, 4, (30, 40)).astype(np.uint8)
OBSERVED, SIMULATED = np.where(RNG.random((2, 30, 40)) < 0.3, np.uint8(2), START)
OPEN = START != 2
MERIT = metrics.jaccard_score(OBSERVED[OPEN] == 2, SIMULATED[OPEN] == 2)


@pytest.fixture
def validate(tmp_path, capsys):
    """Runs the command on arrays, or (array, nodata), and gives its status, output and errors."""

    def run(*options, urban="2", **maps):
        arguments = ["validate", "--urban", urban, "--device", "cpu", *options]
        defaults = {"start": START, "observed": OBSERVED, "simulated": SIMULATED}
        for name, given in (defaults | maps).items():
            values, nodata = given if isinstance(given, tuple) else (given, None)
            grid = Grid(values.shape, Affine(30, 0, 5e5, 0, -30, 5e6), CRS.from_epsg(32633))
            write_raster(tmp_path / f"{name}.tif", values, grid, nodata=nodata)
            arguments += [f"--{name}", str(tmp_path / f"{name}.tif")]
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        out, errors = capsys.readouterr()
        code = ended.value.code
        return code, json.loads(out) if "--json" in options and not code else out, errors

    return run


def test_0_along_the_edge_of_a_worked_example_is_a_class(validate):
    rows, columns = np.indices((10, 10))
    start, observed, simulated = (
        np.digitize(rows - columns, [-1, town]).astype(np.uint8) for town in (7, 5, 6)
    )
    start[:, -1] = observed[:, -1] = simulated[:, -1] = 0
    _, found, _ = validate("--json", start=start, observed=observed, simulated=simulated)
    kappa = metrics.cohen_kappa_score(observed.ravel(), simulated.ravel())
    assert found["all_classes"]["kappa"] == pytest.approx(kappa)


def test_van_vliet_maps(validate, data, backend):
    case = known_answers(data)["van_vliet"]
    start, observed = (digits(case[name]).astype(np.uint8) for name in ("start", "observed"))
    for expected in case["simulated"].values():
        simulated = digits(expected.pop("map")).astype(np.uint8)
        _, found, _ = validate(
            "--json", "--device", backend.name, start=start, observed=observed, simulated=simulated
        )
        by_class = {key: found["all_classes"][key] for key in expected}
        assert by_class == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("simulated", "options"),
    [
        (SIMULATED, []),
        (SIMULATED.astype(np.float32), []),
        (SIMULATED == 2, []),
        ((SIMULATED == 2, 0), []),
        (((SIMULATED == 2) & OPEN), ["--simulated-urban", "1"]),
        (np.where(SIMULATED == 2, 1, 2).astype(np.uint8), ["--simulated-urban", "1"]),
    ],
    ids=["same codes", "floats", "0 and 1", "0 as nodata", "new land only", "its own codes"],
)
def test_every_coding_of_one_forecast_scores_the_same(validate, simulated, options):
    _, found, _ = validate("--json", *options, simulated=simulated)
    kappa = metrics.cohen_kappa_score(OBSERVED.ravel() == 2, SIMULATED.ravel() == 2)
    assert (found["figure_of_merit"], found["kappa_whole_map"]) == pytest.approx((MERIT, kappa))


def test_0_and_1_beside_land_maps_whose_urban_code_is_0(validate):
    land = {"start": START != 2, "observed": OBSERVED != 2}
    for simulated in SIMULATED == 2, SIMULATED != 2:
        _, found, _ = validate("--json", urban="0", simulated=simulated, **land)
        assert found["figure_of_merit"] == pytest.approx(MERIT)


def test_a_gap_in_the_simulated_map_hides_no_miss(validate):
    holed = np.where(SIMULATED != OBSERVED, np.uint8(255), SIMULATED)
    _, found, errors = validate("--json", simulated=(holed, 255))
    assert found["misses"] == ((OBSERVED == 2) & (SIMULATED != 2)).sum()
    assert "count as unchanged" in errors


def test_optional_maps_add_their_measures(validate, backend):
    chances = np.random.default_rng(1).random(START.shape, np.float32)
    inside = np.tri(30, 40, dtype=bool)
    earlier = np.where(chances < 0.3, np.uint8(1), START)
    extras = {"suitability": chances, "probability": chances, "mask": inside, "earlier": earlier}
    _, found, _ = validate("--json", "--device", backend.name, **extras)
    pair = OBSERVED[OPEN & inside] == 2, chances[OPEN & inside]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(*pair))
    assert found["calibration"]["brier"] == pytest.approx(metrics.brier_score_loss(*pair))
    assert list(found["baselines"]) == ["no_change", "nearest_urban", "past_growth"]
    assert "Brier score" in validate(**extras)[1]


def test_files_with_nodata_score_as_their_arrays_do(validate, backend):
    known = [np.tri(30, 40, k, dtype=bool) for k in (30, 25, 5)]
    first = np.where(np.indices(START.shape).sum(axis=0) % 3, START, np.uint8(1))
    land = zip(("earlier", "start", "observed"), (first, START, OBSERVED), known, strict=True)
    files = {name: (np.where(has, grid, np.uint8(255)), 255) for name, grid, has in land}
    _, found, _ = validate("--json", "--device", backend.name, **files)
    start = (START == 2) & known[1]
    expected = score_forecast(
        start_urban=start,
        observed=OBSERVED == 2,
        scored=known[2],
        forecast=SIMULATED == 2,
        earlier=EarlierPeriod(first == 2, start, known[1]),
    ).as_json()
    for key in "figure_of_merit", "ft", "baselines", "shapes":
        assert found[key] == json.loads(json.dumps(expected[key]))


def test_the_device_that_is_asked_for_does_the_work(validate, emulator):
    validate()
    assert not emulator.launches
    validate("--device", "cuda")
    assert "tie_draws" in {launch.name for launch in emulator.launches}


def test_the_table_leads_with_the_figure_of_merit(validate):
    code, out, _ = validate(urban="2, 9")
    assert code == 0
    assert out.splitlines()[1].split()[:4] == ["Figure", "of", "merit", f"{MERIT:.3f}"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"simulated": 3 - (SIMULATED == 2) * np.uint8(2)}, "simulated.tif has code 1 on nearly"),
        ({"simulated": (SIMULATED == 2) & OPEN}, "--simulated-urban"),
        ({"simulated": SIMULATED / np.float32(4)}, "Is it a map of classes?"),
        ({"observed": 1 + OBSERVED % 3}, "observed.tif has code 3"),
        ({"urban": "7"}, "start.tif has no urban cell"),
        ({"urban": "built"}, "expected whole numbers"),
        ({"start": (START == 2, 0), "observed": OBSERVED == 2, "urban": "1"}, "nodata value is 0"),
        ({"probability": START}, "expected probabilities"),
    ],
)
def test_what_could_be_misread_is_refused(validate, given, message):
    code, out, errors = validate(**given)
    assert (code, out) == (2, "")
    assert message in errors


def test_python_takes_names_of_files_and_gives_the_same(validate, tmp_path):
    printed = validate("--json")[1]
    maps = {name: str(tmp_path / f"{name}.tif") for name in ("start", "observed", "simulated")}
    assert (
        json.loads(json.dumps(gsvm_gpu.validate(**maps, urban=2, device="cpu").as_json()))
        == printed
    )


def test_maps_that_cannot_fit_in_memory_are_scored_by_tiles(validate, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.workflows.memory.room_for_grids", lambda where: 0)
    _, scores, errors = validate("--json", "--memory", "1GiB")
    assert scores["figure_of_merit"] == pytest.approx(MERIT) and "tiles" in errors


def test_a_doubtful_0_is_refused_until_nodata_says_what_it_is(validate):
    land = np.indices(START.shape)[1] < 30
    start = np.where(land, np.pad(START[:, :25], ((0, 0), (0, 15)), constant_values=1), 0)
    maps = {"start": start, "observed": OBSERVED * land}
    code, _, errors = validate(**maps)
    assert code == 2 and "--nodata" in errors
    declared = validate("--json", **{name: (values, 0) for name, values in maps.items()})[1]
    assert validate("--json", "--nodata", "0", **maps)[1] == declared
    assert validate("--json", "--nodata", "none", **maps)[1]["kappa"] != declared["kappa"]
    assert "expected a number" in validate("--nodata", "zero", **maps)[2]
