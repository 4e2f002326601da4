import gc
import hashlib

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from gsvm_gpu import check, hindcast, run
from gsvm_gpu.errors import DeviceError, InputError, OutputError
from gsvm_gpu.io.folders import lock_directory
from gsvm_gpu.pipeline import mapping
from gsvm_gpu.pipeline.settings.model import Kind
from gsvm_gpu.workflows import memory
from gsvm_gpu.workflows import run as run_module
from gsvm_gpu.workflows.demo_landscape import Cover
from gsvm_gpu.workflows.landscape import Landscape
from tests.cities import study_file
from tests.small_city import QUICK, contents, read, read_json, rewrite, small_city
from tests.sweeps import GRID_SEARCH, SLEUTH

MAPS = ("urban.tif", "probability.tif", "year.tif", "suitability.tif")
PAPER = {"model.preset": "paper"}


@pytest.fixture
def study(tmp_path):
    return small_city(tmp_path / "my city é")


def go(study, name="out", overrides=None, device="cpu", **options):
    out = study.parent.parent / name
    return run(study, out, device=device, overrides=QUICK | (overrides or {}), **options)


def urban(study, year):
    return read(study.parent / f"land_{year}.tif").data == Cover.URBAN


def same_maps(first, second, names=MAPS):
    return all((first.out / n).read_bytes() == (second.out / n).read_bytes() for n in names)


@pytest.mark.parametrize("preset", [{}, PAPER, {"roads.grow": True}])
def test_the_files_agree_with_each_other_and_with_scikit_learn(study, preset):
    result = go(study, overrides=preset | {"simulate.save_runs": 8})
    forecast, probability, year, suitability = (read(result.out / name).data for name in MAPS)
    start, end, metrics = urban(study, 2016), urban(study, 2024), result.metrics
    new, grew = (forecast == 1) & ~start, end & ~start
    assert new.sum() == grew.sum() == metrics["demand"] == metrics["placed"]
    assert (forecast[start] == 1).all() and not read(study.parent / "park.tif").data[new].any()
    assert np.array_equal(year > 0, new)
    assert np.ptp(np.bincount(year[new] - 2017, minlength=8)) <= 1
    assert probability[new].min() >= probability[forecast == 0].max()
    runs = [read(path).data for path in sorted(result.out.glob("runs/*.tif"))]
    np.testing.assert_array_equal(probability, np.mean(runs, axis=0))

    assert metrics["figure_of_merit"] == pytest.approx((new & grew).sum() / (new | grew).sum())
    assert metrics["auc"] == pytest.approx(roc_auc_score(end[~start], suitability[~start]))
    assert metrics["kappa"] == pytest.approx(cohen_kappa_score(end[~start], new[~start]))
    whole = cohen_kappa_score(end.ravel(), forecast.ravel())
    assert metrics["kappa_whole_map"] == pytest.approx(whole)
    assert metrics["auc"] > 0.8 and metrics["is_forecast"]
    assert read_json(result.out / "metrics.json")["figure_of_merit"] == metrics["figure_of_merit"]
    with (
        rasterio.open(result.out / "year.tif") as ours,
        rasterio.open(study.parent / "slope.tif") as given,
    ):
        assert (ours.crs, ours.transform) == (given.crs, given.transform)
        assert ours.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def test_run_json_says_how_to_repeat_the_run(study):
    record = read_json(go(study, overrides=PAPER, seed=7).out / "run.json")
    assert (record["seed"], record["device"]) == (7, "cpu")
    assert record["settings"]["model"]["C_per_model"] and record["chosen"]["strength"] == 1
    assert record["chosen"]["alpha"] in record["settings"]["model"]["alpha"]
    assert {"distance_to_urban", f"cover_{Cover.WATER}"} <= set(record["chosen"]["drivers"])
    assert record["inputs_sha256"][str(study)] == hashlib.sha256(study.read_bytes()).hexdigest()
    assert {"Fitting the model", "Simulating"} <= set(record["stage_seconds"])


@pytest.mark.parametrize("preset", [{}, PAPER, {"roads.grow": True}])
@pytest.mark.parametrize("demand", ["observed", 300])
def test_nothing_of_the_end_map_but_its_gain_and_outline_reaches_the_forecast(
    study, preset, demand
):
    path, is_open = study.parent / "land_2024.tif", ~urban(study, 2016)
    land, preset = read(path).data, preset | {"simulate.demand": demand}
    if demand == "observed":  # Only this demand may know the outline, so it is there both times.
        land[:9] = 200
        rewrite(path, land, nodata=200)
    before = go(study, "before", preset)
    land[:9], is_open[:9] = 200, False
    land[is_open] = np.random.default_rng(0).permutation(land[is_open])
    land[-9:][land[-9:] != Cover.URBAN] = 77
    rewrite(path, land, nodata=200)
    rewrite(study.parent / "roads_2024.tif", read(study.parent / "roads_2024.tif").data[::-1])
    after = go(study, "after", preset)
    assert same_maps(before, after)
    assert after.metrics["figure_of_merit"] < before.metrics["figure_of_merit"] / 2


def test_threads_and_windows_change_nothing_but_the_seed_does(study, monkeypatch):
    first = go(study, "first", threads=1)
    monkeypatch.setattr(mapping, "_STRIP_CELLS", 500)
    assert same_maps(first, go(study, "second", threads=3), [*MAPS, "metrics.json"])
    assert not same_maps(first, go(study, "third", seed=1), ["urban.tif"])


@pytest.mark.parametrize(
    "setting",
    [
        {"model.samples": 60},
        {"model.spacing": 150},
        {"model.sample_seed": 5},
        {"model.urban_density": False},
        {"model.select_drivers": True},
        {"model.held_out": False},
        {"model.C": 30},
        {"model.gamma": 30},
        {"model.bandwidth": 7},
        {"model.local_C": 50},
        {"model.C_per_model": True, "model.local_C": [0.25, 4]},
        {"model.landmarks": 8},
        {"model.logistic_weight": 0.2},
        {"model.odds": False},
        {"model.n_models": 2},
        {"model.weight": 1},
        {"model.past_growth": 0},
        {"model.alpha": 0.2},
        {"model.strength": [1, 2]},
        {"model.reach": 0},
        {"model.parcel": 9},
        {"simulate.update_every": 2},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_every_setting_changes_the_result(study, setting):
    plain, changed = go(study, "plain"), go(study, "changed", setting)
    assert not same_maps(plain, changed, ["probability.tif"])
    assert changed.metrics["placed"] == plain.metrics["placed"]


@pytest.mark.parametrize("kind", Kind.__args__)
def test_a_saved_model_repeats_its_forecast(study, kind):
    fitted = go(study, "fitted", {"model.kind": kind})
    loaded = go(study, "loaded", {"model.load": str(fitted.out / "model.npz")})
    assert same_maps(fitted, loaded)
    assert (
        fitted.metrics["auc"] > 0.75 and "Fitting the model" not in loaded.record["stage_seconds"]
    )
    again = go(study, "again", {"model.load": str(loaded.out / "model.npz")})
    assert same_maps(fitted, again)


def test_a_saved_model_matches_drivers_by_name(study):
    fitted = go(study, "fitted", {"drivers": {"a": "slope.tif", "b": "elevation.tif"}})
    load = {"model.load": str(fitted.out / "model.npz")}
    reordered = {"drivers": {"extra": "park.tif", "b": "elevation.tif", "a": "slope.tif"}}
    assert same_maps(fitted, go(study, "reordered", load | reordered))
    with pytest.raises(InputError, match="needs the driver b"):
        go(study, "lacking", load | {"drivers": {"a": "slope.tif"}})
    later = {"simulate.period": [2024, 2030], "simulate.demand": 50, "model.weight": 0}
    result = go(study, "later", load | reordered | later)
    assert result.metrics["placed"] == 50 and result.record["chosen"]["weight"] == 0
    assert "figure_of_merit" not in result.metrics


def test_a_saved_model_is_not_run_under_the_name_of_another_kind(study):
    saved = str(go(study, "fitted", {"model.kind": "logistic"}).out / "model.npz")
    with pytest.raises(InputError, match=r'kind "logistic", but model.kind is "forest"'):
        go(study, "loaded", {"model.load": saved, "model.kind": "forest"})


def test_sleuth_calibrated_on_the_simulated_years_is_no_forecast_under_a_loaded_guide(study):
    saved = str(go(study, "fitted", {"model.kind": "logistic"}).out / "model.npz")
    late = {"model.load": saved, "calibrate.period": [2016, 2024]}
    assert go(study, "moore", late).metrics["is_forecast"]
    assert not go(study, "sleuth", late | GRID_SEARCH).metrics["is_forecast"]


def test_a_damaged_model_is_refused(study):
    saved = go(study).out / "model.npz"
    arrays, broken = dict(np.load(saved)), study.parent / "broken.npz"
    for change, message in (
        ({"format_version": 2}, "format version 2"),
        ({"local.coef_": arrays["local.coef_"][1:]}, "has the shape"),
        ({"global.sigmoid_": [np.nan, 0]}, "NaN"),
        ({"header": "{}"}, "not a whole model"),
        ({"columns.low": np.array([None])}, "not a whole model"),
    ):
        np.savez(broken, **arrays | change)
        with pytest.raises(InputError, match=message):
            go(study, "next", {"model.load": str(broken)})
    broken.write_bytes(saved.read_bytes()[:5000])
    with pytest.raises(InputError, match="not a whole model"):
        go(study, "next", {"model.load": str(broken)})


def test_a_fit_is_not_called_a_forecast(study):
    result = go(study, overrides={"calibrate.period": [2016, 2024]})
    assert not result.metrics["is_forecast"]
    assert "A fit, not a forecast" in result.report.read_text(encoding="utf-8")


def test_with_no_earlier_map_patches_are_held_out(study):
    search = {"model.alpha": [0.5, 1], "model.weight": [0.2, 0.6]}
    years = search | {"calibrate.period": [2000, 2008], "simulate.period": [2008, 2016]}
    assert "held-out growth patches" in go(study, "a", years).report.read_text(encoding="utf-8")
    assert "forecast from 2000-2008" in go(study, "b", search).report.read_text(encoding="utf-8")


@pytest.mark.parametrize(("demand", "is_estimated"), [("trend", True), (300, False)])
def test_runs_vary_the_fit_and_only_an_estimated_demand(study, demand, is_estimated):
    settings = {"simulate.runs": 30, "simulate.demand": demand}
    varied, fixed = go(study, "a", settings), go(study, "b", settings | {"model.refits": 0})
    assert varied.metrics["sources_of_spread"]["model"] > 0
    assert fixed.metrics["sources_of_spread"]["model"] == 0
    assert (varied.metrics["sources_of_spread"]["demand"] > 0) == is_estimated
    assert varied.metrics["placed"] == varied.metrics["demand"]
    assert same_maps(varied, fixed, ["suitability.tif"])
    assert not same_maps(varied, fixed, ["probability.tif"])
    assert same_maps(
        varied, go(study, "c", settings | {"model.load": str(varied.out / "model.npz")})
    )


@pytest.mark.parametrize("demand", [0, 10**9])
def test_a_demand_of_nothing_or_of_more_than_there_is(study, demand):
    result = go(study, overrides={"simulate.demand": demand})
    free = ~urban(study, 2016) & (read(study.parent / "land_2016.tif").data != Cover.WATER)
    placed = min(demand, (free & (read(study.parent / "park.tif").data == 0)).sum())
    assert (result.metrics["placed"], result.metrics["shortfall"]) == (placed, demand - placed)
    assert any("Land ran out" in note for note in result.record["notes"]) == bool(demand)


@pytest.mark.parametrize("automaton", ["moore", "sleuth"])
def test_zones_get_their_own_demand(study, automaton):
    zones = np.repeat([[0, 5, 9]], 70, axis=0).repeat(30, axis=1).astype(np.uint8)
    path = rewrite(study.parent / "zones.tif", zones, study.parent / "park.tif", nodata=0)
    demand = {"zones": path, "simulate.demand": {"zones": {"5": 30, "9": 12}}}
    result = go(study, overrides=demand | {"simulate.automaton": automaton})
    assert np.bincount(zones[read(result.out / "year.tif").data > 0]).tolist()[::-1][:5:4] == [
        12,
        30,
    ]
    assert result.metrics["placed"] == 42


@pytest.mark.parametrize("automaton", ["moore", "sleuth"])
def test_an_incentive_of_zero_stops_growth(study, automaton):
    factor = np.ones((70, 90), np.float32)
    factor[:, :45] = 0
    path = rewrite(study.parent / "factor.tif", factor, study.parent / "slope.tif")
    west = {"path": path, "values": [0], "factor": 0}
    result = go(study, overrides={"incentives.west": west, "simulate.automaton": automaton})
    new = read(result.out / "year.tif").data > 0
    assert new[:, 45:].any() and not new[:, :45].any()


@pytest.mark.parametrize("automaton", ["moore", "sleuth"])
def test_roads_grow_and_are_written(study, automaton):
    growing = {"roads.grow": True, "roads.rates.extend": 200, "simulate.automaton": automaton}
    result = go(study, "growing", growing)
    before, after = read(study.parent / "roads_2016.tif"), read(result.out / "predicted_roads.tif")
    assert after[before > 0].all() and np.count_nonzero(after) > np.count_nonzero(before)
    still = go(study, "still", growing | {"roads.grow": False})
    assert not same_maps(result, still, ["probability.tif"])


@pytest.mark.parametrize("variant", ["unrestricted", "restricted", "guided"])
def test_sleuth_meets_a_demand_and_is_saved(study, variant):
    sleuth = {"simulate.automaton": "sleuth", "sleuth.variant": variant, "simulate.demand": 2500}
    fitted = go(study, "fitted", sleuth)
    year = read(fitted.out / "year.tif").data
    assert np.bincount(year[year > 0] - 2017).tolist() == [313, 312] * 4
    loaded = go(study, "loaded", sleuth | {"model.load": str(fitted.out / "model.npz")})
    assert same_maps(fitted, loaded) and loaded.record["chosen"]["sleuth"]["calibration"] is None


def test_sleuth_says_that_it_has_no_stages(study):
    keys = SLEUTH | {"sleuth.variant": "restricted", "simulate.update_every": 2}
    assert "update_every only sets" in " ".join(go(study, overrides=keys).record["notes"])


def test_sleuth_with_no_demand_uses_its_cut_off(study):
    study.write_text(study.read_text().replace('demand = "observed"', 'automaton = "sleuth"'))
    result = go(study)
    forecast, probability = (read(result.out / name).data for name in MAPS[:2])
    assert np.array_equal(forecast == 1, probability >= 0.33) and result.metrics["demand"] is None


def test_no_growth_is_explained(study):
    rewrite(study.parent / "land_2016.tif", read(study.parent / "land_2008.tif").data)
    with pytest.raises(InputError, match=r"None of .* land_2016|None of .*land_2016"):
        go(study)
    assert not (study.parent.parent / "out").exists()


def test_a_failed_run_leaves_everything_as_it_was(study, monkeypatch):
    root = go(study, overrides={"simulate.save_runs": 2}).out.parent
    before = contents(root)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(run_module, "write_json", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        go(study, seed=5)
    assert contents(root) == before


def test_a_new_run_clears_old_results_and_keeps_other_files(study):
    out = go(study, overrides={"simulate.save_runs": 2}).out
    (out / "notes.txt").write_text("mine")
    go(study)
    assert (out / "notes.txt").read_text() == "mine" and not list(out.glob("runs/*"))


def test_an_input_is_never_replaced(study):
    (study.parent / "slope.tif").rename(study.parent / "suitability.tif")
    before = contents(study.parent)
    with pytest.raises(OutputError, match=r"suitability.tif is an input"):
        run(study, study.parent, overrides={"drivers.slope": "suitability.tif"})
    assert contents(study.parent) == before


def test_a_job_that_cannot_fit_is_refused_with_its_size(study, monkeypatch):
    monkeypatch.setitem(memory._RUNNING, "cpu", 2**40)
    with pytest.raises(InputError, match=r"6,300 cells need about 6,451,200\.4 GiB"):
        go(study, overrides={"roads.grow": True})


def test_asking_for_a_missing_gpu(study, monkeypatch):
    monkeypatch.setattr("gsvm_gpu.backends.cuda.runtime.obstacle", lambda: "There is none.")
    with pytest.raises(DeviceError, match="There is none"):
        go(study, device="cuda")
    assert go(study, device="auto").record["device"] == "cpu"


@pytest.mark.parametrize("city", ["plum_island", "valledupar"])
def test_real_cities_are_forecast_better_than_by_the_simple_rules(data, tmp_path, city):
    """Over three seeds, as in docs/skill.md. In Valledupar a single seed can lose."""
    result = hindcast(study_file(city, data, tmp_path), seeds=3, device="cpu")
    assert result.ratio > 1
    assert all(each.brier_skill > 0 and each.calibration_error < 0.12 for each in result.forecasts)


def test_the_record_covers_files_that_the_study_does_not_name(study):
    source = study.parent / "slope.tif"
    rasterio.shutil.copy(source, study.parent / "slope.vrt", driver="VRT")
    sums = go(study, overrides={"drivers.slope": "slope.vrt"}).record["inputs_sha256"]
    assert sums[str(source)] == hashlib.sha256(source.read_bytes()).hexdigest()


def test_a_folder_in_use_is_refused(study, tmp_path):
    with lock_directory(tmp_path / "out"), pytest.raises(OutputError, match="Another gsvm process"):
        go(study)


def test_a_finished_run_frees_its_grids_at_once(study):
    gc.collect()
    gc.disable()
    try:
        go(study, overrides={"roads.grow": True})
        held = [each for each in gc.get_objects() if type(each) is Landscape]
    finally:
        gc.enable()
    assert not [land for land in held if land.study.path == study]


def test_the_report_is_the_same_with_any_threads(study):
    pages = [go(study, str(threads), threads=threads).report.read_text() for threads in (1, 4)]
    assert pages[0].replace("(1 thread)", "(4 threads)") == pages[1]


def test_a_class_that_shrinks_is_doubted_and_cover_is_no_leak(study):
    swapped = read(study.parent / "land_2016.tif").data
    swapped[swapped == Cover.GRASS] = Cover.CROPS  # Some gain, which cover alone gives away.
    swapped[: len(swapped) // 2][swapped[: len(swapped) // 2] == Cover.CROPS] = Cover.FOREST
    rewrite(study.parent / "land_2016.tif", swapped)
    study.write_text(study.read_text().replace('urban = "Urban"', f"urban = [{Cover.CROPS}]"))
    facts = check(study)
    assert any("check land.urban" in each for each in facts.warnings)
    assert not any(each.leaks for each in facts.drivers if each.name.startswith("cover"))
    assert any("check land.urban" in each for each in go(study).record["notes"])
