"""Whole studies with a [transitions] table."""

import csv
from collections import Counter

import numpy as np
import pytest
import rasterio

from gsvm_gpu import check, run, sweep
from gsvm_gpu.backends.cpu import device
from gsvm_gpu.cli import main
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study import load_study
from gsvm_gpu.pipeline.forecast import make_forecast
from gsvm_gpu.workflows.landscape import Landscape
from tests.class_studies import NAMES, class_maps, class_study
from tests.small_city import read
from tests.study_files import save_raster

FOREST, FARM, BUILT, WATER = 1, 2, 3, 4
EAST = np.s_[:, 60:]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return class_study(tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="module")
def result(study):
    keys = {"land.urban": "Built", "simulate.save_runs": 2}
    return run(study, study.parent / "out", device="cpu", overrides=keys)


def changes(before, after):
    moved = (before != after).filled(False)
    return Counter(zip(before.data[moved].tolist(), after.data[moved].tolist(), strict=True))


def given(study, year):
    return read(study.parent / f"{year}.tif")


def forecast(study, **keys):
    land = Landscape(load_study(study, {key.replace("__", "."): v for key, v in keys.items()}))
    return make_forecast(land, land.loaded_models())


def mapped(found):
    return np.ma.array(found.land(), mask=~found.state.valid)


def test_the_forecast_and_each_run_make_the_observed_transitions(study, result):
    start, observed = given(study, 2004), changes(given(study, 2004), given(study, 2008))
    for name in "land", "runs/run_001", "runs/run_002":
        land = read(result.out / f"{name}.tif")
        assert changes(start, land) == observed
        assert (land.mask == start.mask).all()
    with (result.out / "transitions.csv").open() as file:
        rows = list(csv.DictReader(file))
    for column in "demand", "placed", "observed":
        assert {(int(r["from"]), int(r["to"])): int(r[column]) for r in rows} == observed
    assert result.metrics["placed"] == result.metrics["demand"] == observed.total()


def test_the_scores_are_those_of_the_map_and_beat_the_rules(study, result):
    start, end, land = given(study, 2004), given(study, 2008), read(result.out / "land.tif")
    hits, either = ((end != start) & (land == end)).sum(), ((end != start) | (land != start)).sum()
    scores = result.metrics["land_change"]
    assert scores["hits"] == hits and scores["figure_of_merit"] == pytest.approx(hits / either)
    assert hits / either > max(rule["figure_of_merit"] for rule in scores["baselines"].values())


def test_the_probabilities_add_up_and_the_urban_maps_agree(study, result):
    with rasterio.open(result.out / "class_probability.tif") as file:
        bands, names = file.read(masked=True), file.descriptions
    start, land = given(study, 2004), read(result.out / "land.tif")
    assert names == NAMES and (bands.mask == start.mask).all()
    np.testing.assert_allclose(bands.sum(axis=0).compressed(), 1, atol=1e-6)
    assert (read(result.out / "urban.tif") == (land == BUILT)).all()
    assert ((start == BUILT) & (land != BUILT)).any()
    assert abs(read(result.out / "probability.tif") - bands[BUILT - 1]).max() < 1e-6
    assert ((read(result.out / "year.tif") > 0) == ((land == BUILT) & (start != BUILT))).all()
    assert (read(result.out / "suitability.tif").mask == (start == BUILT).filled(True)).all()


@pytest.mark.parametrize("demand", ["observed", "markov"])
def test_other_codes_in_another_order_change_nothing(study, tmp_path, demand):
    codes = 300, 0, -7, 41
    keys = {"simulate__demand": demand, "transitions__forbid": [["Water", "Forest"]]}
    plain, other = forecast(study, **keys), forecast(class_study(tmp_path, codes), **keys)
    valid = plain.state.valid
    assert (np.array([0, *codes])[plain.land()] == other.land())[valid].all()
    for number, code in enumerate(codes, 1):
        assert (plain.probability(number) == other.probability(code)).all()


def test_the_end_map_reaches_no_forecast(study, tmp_path):
    maps, pull = class_maps()
    maps[2] = np.where(np.eye(*pull.shape, dtype=bool), 4, maps[1][::-1].clip(0))
    other = class_study(tmp_path, (1, 2, 3, 4, 5), maps=(maps, pull))
    first, second = (forecast(each, simulate__demand="markov") for each in (study, other))
    assert (first.land() == second.land()).all()


def test_forbidden_and_allowed_pairs(study):
    start, observed = given(study, 2004), changes(given(study, 2004), given(study, 2008))
    found = forecast(study, transitions={"forbid": [[["Forest", "Farm"], "Built"]]})
    kept = {pair: n for pair, n in observed.items() if pair not in [(1, 3), (2, 3)]}
    assert changes(start, mapped(found)) == kept != observed
    found = forecast(study, transitions={"allow": [["forest", 2]]}, simulate__demand="markov")
    assert list(changes(start, mapped(found))) == [(FOREST, FARM)]


@pytest.mark.parametrize(
    ("scope", "is_barred"),
    [
        ({}, lambda before, after: True),
        ({"to": "Built"}, lambda before, after: after == BUILT),
        ({"from": ["Forest"]}, lambda before, after: before == FOREST),
        ({"from": "Farm", "to": "Water"}, lambda *pair: pair == (FARM, WATER)),
    ],
)
def test_an_exclusion_bars_just_its_transitions(study, scope, is_barred):
    start, free = given(study, 2004), mapped(forecast(study))
    land = mapped(forecast(study, exclude__east={"path": "east.tif"} | scope))
    usual = changes(start[EAST], free[EAST])
    assert any(is_barred(*pair) for pair in usual)
    assert set(changes(start[EAST], land[EAST])) == {p for p in usual if not is_barred(*p)}
    assert changes(start, land) == changes(start, free)


def test_an_incentive_draws_its_transitions(study):
    def built_in_the_east(**keys):
        return ((mapped(forecast(study, **keys)) == BUILT) & (given(study, 2004) != BUILT))[EAST]

    pull = {"path": "east.tif", "factor": 1000}
    drawn = built_in_the_east(incentives__east=pull | {"to": "Built"})
    assert drawn.sum() > 1.5 * built_in_the_east().sum()
    urban = {"land__urban": "Built"}  # An incentive is then for urban growth, unless it says more.
    said, unsaid = (
        built_in_the_east(incentives__east=pull | to, **urban) for to in ({"to": 3}, {})
    )
    assert (said == unsaid).all()


def test_each_zone_makes_its_own_demand_in_every_stage(study):
    start, end = given(study, 2004), given(study, 2008)
    keys = {"zones": "zones.tif", "simulate__per_zone": True}
    once, staged = (mapped(forecast(study, simulate__update_every=n, **keys)) for n in (4, 2))
    for land in once, staged:
        assert changes(start, land) == changes(start, end)
        assert changes(start[EAST], land[EAST]) == changes(start[EAST], end[EAST])
    assert (once != staged).any()


def test_a_shortfall_and_pooled_transitions_are_reported_by_name(study, tmp_path):
    keys = {"exclude.lakes": {"of": "land", "values": "Water"}}
    result = run(study, tmp_path, device="cpu", overrides=keys)
    observed = changes(given(study, 2004), given(study, 2008))
    assert result.metrics["shortfall"] == sum(n for (a, _), n in observed.items() if a == WATER)
    assert any("fall short" in n and "Water to Forest" in n for n in result.record["notes"])
    assert not (tmp_path / "urban.tif").exists()


def test_rare_and_unseen_transitions_are_placed_and_named(tmp_path):
    maps, pull = class_maps()
    maps[2][(maps[1] == 1) & (pull > 0) & (pull < 0.1)] = 0  # The past never turned Farm to Forest.
    maps[2][40, :6] = 4
    study = class_study(tmp_path, (1, 2, 3, 4, 9), maps=(maps, pull))
    models = {(each.source, each.target): each.model for each in check(study).transitions}
    assert (models["Forest", "Farm"], models["Farm", "Forest"]) == ("own", "pooled")
    assert {model for (_, target), model in models.items() if target == "Class 9"} == {"none"}
    result = run(study, tmp_path / "out", device="cpu")
    start = given(study, 2004)
    assert changes(start, read(result.out / "land.tif")) == changes(start, given(study, 2008))
    assert any("pooled" in said and "Farm to Forest" in said for said in result.record["notes"])
    assert any("nearest" in said and "to Class 9" in said for said in result.record["notes"])


@pytest.mark.parametrize("kind", [None, "lgsvm", "simweight"])
def test_saved_models_give_the_same_forecast(study, tmp_path, kind):
    few = {"model.samples": 40, "model.folds": 2, "model.C": 1, "model.bandwidth": 20}
    keys = {"model.kind": kind, **few} if kind else {}
    first = run(study, tmp_path, device="cpu", overrides=keys)
    again = forecast(study, model__load=str(tmp_path / "model.npz"))
    assert (mapped(again) == read(tmp_path / "land.tif")).all()
    assert first.metrics["land_change"]["figure_of_merit"] > 0.1


def test_models_of_all_classes_and_of_urban_growth_are_not_mixed_up(study, result, tmp_path):
    urban = study.with_name("urban.toml")
    urban.write_text(study.read_text().replace("[transitions]", ""))
    keys = {"land.urban": 3, "model.load": str(result.out / "model.npz")}
    with pytest.raises(InputError, match=r"all classes, but this study has no \[transitions\]"):
        run(urban, tmp_path, overrides=keys)
    with pytest.raises(InputError, match=r"land.urban: missing; add it, or a \[transitions\]"):
        load_study(urban)
    with pytest.raises(InputError, match=r"from and to need a \[transitions\]"):
        load_study(urban, {"land.urban": 3, "exclude.east": {"path": "east.tif", "to": 3}})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"transitions.forbid": ["Water", "Built"]}, "expected pairs of classes"),
        ({"transitions.forbid": [["Water", "Buildt"]]}, 'no class is called "Buildt"'),
        ({"transitions.forbid": [[4, 4]]}, "on both sides"),
        ({"transitions.allow": [[1, 7]]}, "transitions.allow names the class 7"),
        ({"exclude.east": {"path": "east.tif", "to": 7}}, "exclude.east names the class 7"),
        ({"exclude.east": {"path": "east.tif", "form": 1}}, r"\bfrom\b"),
        ({"simulate.automaton": "sleuth"}, r"takes no \[transitions\]"),
        ({"drivers.town": {"of": "urban", "derive": "distance"}}, "needs land.urban"),
        ({"land.maps.2004": {"path": "2000.tif", "band": 1}}, "No cell changes"),
    ],
)
def test_faults_are_named(study, tmp_path, keys, said):
    with pytest.raises(InputError, match=said):
        run(study, tmp_path, overrides=keys)


def test_too_many_classes_or_too_little_memory_is_refused(study, tmp_path, monkeypatch):
    many = class_study(tmp_path, range(1, 130), maps=class_maps((200, 400), 129))
    with pytest.raises(InputError, match=r"129 classes; \[transitions\] takes up to 128"):
        check(many)
    monkeypatch.setattr("gsvm_gpu.workflows.memory._EACH_OPTION", device.free_bytes())
    with pytest.raises(InputError, match="merge classes"):
        sweep(study, vary={"simulate.seed": [1, 2]})


def test_a_study_needs_no_driver_and_no_change_to_come(study, tmp_path):
    maps, pull = class_maps()
    bare = class_study(tmp_path, maps=([*maps[:2], maps[1]], pull))
    bare.write_text(bare.read_text().replace('pull = "pull.tif"', ""))
    assert check(bare).drivers == []
    result = run(bare, tmp_path / "out", device="cpu")
    assert (read(result.out / "land.tif") == given(study, 2004)).all()
    assert (result.out / "transitions.csv").read_text().startswith("from,to,demand,placed,observed")


def test_a_driver_made_from_the_end_map_is_suspect(study, tmp_path):
    gained = (given(study, 2008) == FARM) & (given(study, 2004) != FARM)
    keys = {"drivers.plan": str(save_raster(tmp_path / "plan.tif", gained.filled(False)))}
    assert run(study, tmp_path / "out", overrides=keys).metrics["suspect_drivers"] == ["plan"]


def test_the_commands_print_the_transitions_and_the_score(study, tmp_path, capsys):
    for command in ["check", str(study)], ["run", str(study), "--out", str(tmp_path)]:
        with pytest.raises(SystemExit) as stopped:
            main(command)
        assert stopped.value.code == 0
    said = capsys.readouterr().out
    assert "Calibration cells" in said and "All classes: figure of merit 0." in said


def test_a_run_keeps_to_strict_device_arrays(study, tmp_path, quick_cuda):
    keys = {
        "land.urban": "Built",
        "zones": "zones.tif",
        "simulate.per_zone": True,
        "simulate.update_every": 2,
        "simulate.save_runs": 1,
        "exclude.east": {"path": "east.tif", "from": "Water"},
        "incentives.east": {"path": "east.tif", "factor": 2},
    }
    ours, theirs = (run(study, tmp_path / on, device=on, overrides=keys) for on in ("cpu", "cuda"))
    assert (read(ours.out / "land.tif") == read(theirs.out / "land.tif")).mean() > 0.99
    assert theirs.metrics["placed"] == ours.metrics["placed"]
    assert theirs.record["transfers"]["to_host"] > 0
