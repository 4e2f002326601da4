"""Scenarios and accounts, checked against the maps that are written beside them."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from gsvm_gpu import check, run
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.cli import main
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.ensemble import Ensemble
from gsvm_gpu.io.study import load_study
from gsvm_gpu.io.study.scenarios import load_scenarios
from gsvm_gpu.io.study.simulate import growth_of
from gsvm_gpu.pipeline import accounts
from gsvm_gpu.progress import Listener, listening
from tests.class_studies import class_study
from tests.small_city import contents, read, rewrite, small_city
from tests.sweeps import GRID_SEARCH

QUICK = {"model.samples": 100, "model.kind": "logistic", "simulate.runs": 12, "roads.grow": False}
WEST = np.indices((70, 90))[1] < 45
ZONES = np.uint8(1 + (np.indices((70, 90))[0] > 35)) * (np.indices((70, 90))[1] > 30)
SCENARIOS = {
    "same": {},
    "belt": {"title": "<b>Belt</b>", "exclude": {"belt": "west.tif"}},
    "late": {"exclude": {"belt": {"path": "west.tif", "from_year": 2019}}},
    "north": {"exclude.belt": {"path": "west.tif", "zones": [1]}},
    "boom": {"simulate": {"demand": "36 ha"}},
    "by_zone": {"simulate.demand": {"zones": {"1": "9 ha", "2": "2 x trend"}}},
    "compact": {"simulate.pattern": "compact"},
    "dispersed": {"simulate.pattern": "dispersed"},
    "town": {
        "incentives.town": {"path": "spot.tif", "buffer": 150, "factor": 1e4, "from_year": 2021}
    },
}


class Stages(Listener):
    def __init__(self):
        self.names = []

    def stage(self, name, total):
        self.names.append(name)
        return super().stage(name, total)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = small_city(tmp_path_factory.mktemp("city"))
    like, land = study.parent / "park.tif", read(study.parent / "land_2016.tif").data
    remote = ndimage.distance_transform_edt(land != 5) * (land == 4)
    grids = {"west": WEST, "zones": ZONES, "spot": remote == remote.max()}
    for name, grid in grids.items():
        rewrite(study.parent / f"{name}.tif", grid.astype(np.uint8), like, nodata=None)
    return study


def go(study, scenarios, out=None, more=(), **options):
    keys = QUICK | {"zones": {"path": "zones.tif", "nodata": 0}, "scenarios": scenarios}
    return run(study, out, overrides=keys | dict(more), threads=1, **options)


@pytest.fixture(scope="module")
def result(study, tmp_path_factory):
    more = {"accounts.=west": "west.tif", "simulate.save_runs": 12, "title": "Town & country"}
    with listening(stages := Stages()):
        found = go(study, SCENARIOS, tmp_path_factory.mktemp("out"), more)
    assert stages.names.count("Mapping suitability") == 1 == stages.names.count("Drawing samples")
    return found


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def new(result):
    return result.year.filled(0) > 0


def test_accounts_agree_with_the_maps_and_the_runs(study, result):
    start, end = (read(study.parent / f"land_{year}.tif").data for year in (2016, 2024))
    classes = {
        name: start == code for code, name in enumerate(["Water", "Forest", "Grass", "Crops"], 1)
    }
    places = {"all": True, "'=west": WEST, "(outside the zones)": ZONES == 0, **classes}
    places |= {"1": ZONES == 1, "2": ZONES == 2}
    rows = rows_of(result.out / "accounts.csv")
    assert list(rows[0]) == ["scenario", "by", "name", "year", "cells", "hectares", "low", "high"]
    assert list(dict.fromkeys(row["scenario"] for row in rows)) == ["base", *SCENARIOS]
    for name, each in {"base": result, "late": result.scenarios["late"]}.items():
        year = read(each.out / "year.tif").filled(0)
        runs = np.array([read(f).filled(0) == 1 for f in each.out.glob("runs/*.tif")]) & (
            start != 5
        )
        own = [row for row in rows if row["scenario"] == name]
        assert len(own) == 8 * len(places)
        for row in own:
            cells = ((year > 0) & (year <= int(row["year"])) & places[row["name"]]).sum()
            assert (int(row["cells"]), float(row["hectares"])) == (
                cells,
                pytest.approx(cells * 0.09),
            )
            if row["year"] == "2024":
                counts = (runs & places[row["name"]]).sum(axis=(1, 2))
                ends = [int(row["low"]), int(row["high"])]
                assert ends == pytest.approx(np.percentile(counts, [5, 95]), abs=0.501)
    for row in rows_of(result.out / "accounts_observed.csv"):
        assert int(row["observed"]) == ((start != 5) & (end == 5) & places[row["name"]]).sum()


def test_a_scenario_equals_the_study_with_its_keys(study, result):
    for name in "urban.tif", "probability.tif", "year.tif":
        assert (result.out / name).read_bytes() == (
            result.out / "scenarios/same" / name
        ).read_bytes()
    alone, belt = go(study, {}, more={"exclude.belt": "west.tif"}), result.scenarios["belt"]
    np.testing.assert_array_equal(alone.probability, belt.probability)
    for key in "figure_of_merit", "hits", "misses", "false_alarms", "placed":
        assert belt.metrics[key] == pytest.approx(alone.metrics[key])


def test_each_lever_does_what_it_says(study, result):
    of = result.scenarios
    assert (new(result) & WEST).sum() > 40 and not (new(of["belt"]) & WEST).any()
    assert 0 < of["late"].year[WEST].max() < 2019 and new(of["late"]).sum() == new(result).sum()
    until_2018 = {"simulate.period": [2016, 2018], "simulate.demand": result.accounts[1]["cells"]}
    years = of["late"].year.filled(0)
    np.testing.assert_array_equal(
        years * (years < 2019), go(study, {}, more=until_2018).year.filled(0)
    )
    north = new(of["north"]) & WEST
    assert north.any() and not (north & (ZONES == 1)).any()
    assert new(of["boom"]).sum() == 400
    trend = go(study, {}, more={"simulate.demand": "trend", "simulate.per_zone": True})
    by_zone = np.bincount(ZONES[new(of["by_zone"])])
    assert by_zone == pytest.approx([0, 100, 2 * (ZONES[new(trend)] == 2).sum()], abs=1)
    distance = ndimage.distance_transform_edt(result.year.filled(0) != -2)
    compact, usual, dispersed = (
        distance[new(each)].mean() for each in (of["compact"], result, of["dispersed"])
    )
    assert compact < usual < dispersed
    near = ndimage.distance_transform_edt(read(study.parent / "spot.tif").data == 0) <= 5
    assert new(of["town"])[near].sum() > 20 + new(result)[near].sum()
    assert np.median(of["town"].year[near & new(of["town"])].data) >= 2021


@pytest.mark.parametrize("classes", [{}, {"transitions": {}, "simulate.demand": "36 ha"}])
def test_an_incentive_draws_no_growth_before_its_year(study, classes):
    late = {"path": "west.tif", "factor": 1e3, "from_year": 2021}
    base = go(study, {"late": {"incentives.west": late}}, more=classes)
    usual, years = (each.year.filled(0) for each in (base, base.scenarios["late"]))
    assert WEST[years >= 2021].mean() > 0.9
    assert WEST[(years > 0) & (years < 2021)].mean() == pytest.approx(
        WEST[usual > 0].mean(), abs=0.1
    )


def test_the_page_has_every_scenario_as_text(result):
    page = (result.out / "scenarios.html").read_text("utf-8")
    assert "Town &amp; country" in page and "&lt;b&gt;Belt" in page and "<b>Belt" not in page
    only = (new(result.scenarios["belt"]) & ~new(result)).sum()
    assert f"{only} cells are built on only in this scenario" in page


def test_a_plan_changes_only_what_it_touches(study):
    centre = {"path": "park.tif", "derive": "distance"}
    plans = {
        "road": {"roads.planned": [{"path": "roads_2016.tif", "year": 2020}]},
        "known": {"drivers.centre.planned": [{"path": "park.tif", "year": 2020}]},
        "centre": {"drivers.centre.planned": [{"path": "spot.tif", "year": 2020}]},
    }
    result = go(study, plans, more={"drivers.centre": centre})
    for name, each in result.scenarios.items():
        assert each.record["chosen"] == result.record["chosen"]
        assert np.array_equal(each.probability, result.probability, True) == (name != "centre")


@pytest.mark.parametrize(
    ("scenarios", "said"),
    [
        ({"../up": {}}, "cannot be a folder's"),
        ({"C:\\up": {}}, "cannot be a folder's"),
        ({"..": {}}, "cannot be a folder's"),
        ({"NUL": {}}, "cannot be a folder's"),
        ({"Base": {}}, "the study itself"),
        ({"a": {}, "A": {}}, "share a folder"),
        ({"a": 3}, "scenarios.a: found 3; expected a table"),
        ({"a": {"exlude.x": "west.tif"}}, "scenarios.a.exlude: unknown key"),
        ({"a": {"exclude.x": "lost.tif"}}, r"scenarios.a.exclude.x: .* no file"),
        ({"a": {"simulate.demand": "9 hats"}}, r'scenarios.a.simulate.demand: .*"900 ha"'),
        ({"a": {"scenarios.b": {}}}, "scenarios.a.scenarios: a scenario cannot"),
        ({"a": {"exclude.x.zones": [7]}}, "Scenario a: exclude.x.zones: there is no zone 7"),
        ({"a": {"simulate.demand.zones.7": 5}}, "Scenario a: .* names the zone '7'"),
        (
            {"a": {"exclude.x": {"zones": [1], "from_year": 2020}, "simulate.automaton": "sleuth"}},
            "scenarios.a.exclude.x.from_year: SLEUTH",
        ),
    ],
)
def test_a_bad_scenario_is_refused_before_any_work(study, result, scenarios, said):
    before = contents(result.out)
    with listening(stages := Stages()), pytest.raises(InputError, match=said):
        go(study, scenarios, result.out)
    assert "Fitting the model" not in stages.names and contents(result.out) == before


def test_keys_merge_with_the_study(study):
    changes = {
        "a": {"exclude": {"park": {"buffer": 60}, "water": False}},
        "b": {"exclude.water": {"path": "west.tif"}, "simulate.demand": {"2024": 9}},
    }
    keys = {"scenarios": changes, "simulate.demand": {"2020": 1, "2024": 5}}
    a, b = load_scenarios(load_study(study, keys), keys).values()
    assert [(name, each.path.name, each.buffer) for name, each in a.exclude.items()] == [
        ("park", "park.tif", 60)
    ]
    assert b.exclude["water"].values is None and b.simulate.demand.table == {2024: 9}
    with pytest.raises(InputError, match="no scenario called 'c'"):
        load_scenarios(load_study(study, keys), keys, ["c"])


@pytest.mark.parametrize("text", ["1.5 x trend", "trend*1.5", "150% of trend", "1.5 \u00d7 Trend"])
def test_a_factor_on_the_trend(text):
    assert growth_of(text) == (1.5, "trend")


def test_an_area_is_never_misread():
    assert growth_of("1e3 ha") == (1000, "ha") and growth_of("2 sq km") == (2, "km2")
    for text in "1,200 ha", "-5 ha", "9 net ha":
        with pytest.raises(ValueError, match="900 ha"):
            growth_of(text)


def test_the_command_picks_scenarios_and_check_takes_settings(study, tmp_path, capsys):
    keys = [f"--set={key}={str(value).lower()}" for key, value in QUICK.items()]
    keys += ["--set=scenarios.a.simulate.demand=9 ha", "--set=scenarios.b.simulate.demand=1 km2"]
    for words in ["check"], ["run", "--out", str(tmp_path), "--scenario", "a"]:
        with pytest.raises(SystemExit) as stopped:
            main([*words, str(study), *keys])
        assert not stopped.value.code
    said = capsys.readouterr().out
    assert "1,111 cells from 2016 to 2024" in said and "Scenario a: placed 100 cells" in said
    assert [each.name for each in (tmp_path / "scenarios").iterdir()] == ["a"]
    go(study, {}, tmp_path)
    assert not (tmp_path / "scenarios").exists()
    with pytest.raises(InputError, match="Scenario a"):
        check(study, overrides={"scenarios.a.exclude.x.zones": [9], "zones": "zones.tif"})


def test_hectares_are_true_on_a_grid_in_degrees(tmp_path):
    study, side = small_city(tmp_path), 0.1
    for path in tmp_path.glob("*.tif"):
        rewrite(path, read(path).data, crs="EPSG:4326", transform=Affine(side, 0, 10, 0, -side, 62))
    result = run(study, overrides=QUICK, threads=1)
    latitude = np.radians(62 - side * (np.nonzero(new(result))[0] + 0.5))
    e2 = 0.00669438
    areas = (6378137 * np.radians(side)) ** 2 * (1 - e2) * np.cos(latitude)
    areas /= (1 - e2 * np.sin(latitude) ** 2) ** 2
    total = [row for row in result.accounts if row["by"] == "total"][-1]
    assert total["hectares"] == pytest.approx(areas.sum() / 1e4, rel=1e-4)


def test_sleuth_scenarios_share_one_calibration(study):
    plans = {name: SCENARIOS[name] for name in ("belt", "compact", "dispersed")}
    plans["west"] = {"incentives.west": {"path": "west.tif", "factor": 5}}
    more = GRID_SEARCH | {"sleuth.variant": "restricted"}
    result = go(study, plans, more=more)
    of, chosen = result.scenarios, result.record["chosen"]["sleuth"]
    assert all(
        e.record["chosen"]["sleuth"]["calibration"] == chosen["calibration"] for e in of.values()
    )
    assert not (new(of["belt"]) & WEST).any()
    assert (new(of["west"]) & WEST).sum() > (new(result) & WEST).sum()
    far = ndimage.distance_transform_edt(result.year.filled(0) != -2) > 5
    assert np.nansum(of["compact"].probability[far]) < np.nansum(of["dispersed"].probability[far])
    with pytest.raises(InputError, match=r"Scenario belt: .* unrestricted"):
        go(study, plans, more=more | {"sleuth.variant": "unrestricted"})


def test_scenarios_of_all_classes_are_alike_on_both_devices(tmp_path, quick_emulator):
    study = class_study(tmp_path)
    plans = {
        "late": {"exclude.east": {"path": "east.tif", "from_year": 2006}},
        "more": {"simulate.demand": "9 ha", "simulate.pattern": "compact"},
        "slow": {"simulate.demand": "0.5 x markov"},
    }
    keys = {"scenarios": plans, "land.urban": "Built", "accounts.east": "east.tif"}
    keys |= {"simulate.demand": "markov", "simulate.save_runs": 5, "simulate.runs": 5}
    result = run(study, tmp_path / "out", overrides=keys, device="cpu")
    start, east = read(tmp_path / "2004.tif").data, read(tmp_path / "east.tif").data == 1
    late, more, slow = result.scenarios.values()
    assert late.year[east].max() == 2005 and late.metrics["placed"] == result.metrics["placed"]
    assert (more.land == 3).sum() == (start == 3).sum() + 100
    assert slow.metrics["placed"] == pytest.approx(result.metrics["placed"] / 2, abs=4)
    row = [row for row in late.accounts if row["by"] == "layer"][-1]
    counts = [((read(f) == 3) & (start != 3) & east).sum() for f in late.out.glob("runs/*.tif")]
    assert row["cells"] == (new(late) & east).sum()
    assert [row["low"], row["high"]] == pytest.approx(np.percentile(counts, [5, 95]), abs=0.501)
    on_gpu = run(study, tmp_path / "gpu", overrides=keys, device="cuda", scenarios="late")
    assert [row["cells"] for row in on_gpu.scenarios["late"].accounts] == pytest.approx(
        [row["cells"] for row in late.accounts], abs=5
    )


def test_urban_scenarios_run_on_the_device(study, tmp_path, quick_emulator):
    plans = {"all": SCENARIOS["late"] | SCENARIOS["compact"] | SCENARIOS["town"]}
    result = go(study, plans, tmp_path, {"accounts.west": "west.tif"}, device="cuda").scenarios[
        "all"
    ]
    assert result.accounts[-1]["cells"] == (new(result) & WEST).sum() > 0
    assert result.year[WEST].max() < 2019


@pytest.mark.parametrize("runs", [1, 2, 21, 300])
def test_percentiles_match_numpy_although_only_the_tails_are_held(runs, monkeypatch):
    monkeypatch.setattr(accounts, "_COUNTS_AT_ONCE", 14)
    ends = np.random.default_rng(runs).integers(500, size=(runs, 2)).cumsum(axis=1)
    ranges = accounts.RunRanges([accounts.Grouping("total", ("all",))], runs)
    ranges.watcher()(Growth(np.zeros((runs, 1), np.uint32), ends))
    assert abs(ranges.percentiles()[0][:, 0] - np.percentile(ends, [5, 95], axis=0)).max() < 0.501


@pytest.mark.parametrize("seed", range(10))
def test_a_consensus_keeps_every_deadline_and_each_steps_demand(seed):
    rng = np.random.default_rng(seed)
    counts, zones = rng.integers(1, 10, 400, np.uint32), rng.integers(2, size=400)
    ensemble = Ensemble(
        (1, 400),
        9,
        np.arange(400, dtype=np.uint32),
        counts,
        counts * rng.integers(6, size=400, dtype=np.uint32),
    )
    closes, demand = rng.choice([1, 4, 6], 400, p=[0.4, 0.3, 0.3]), rng.integers(8, size=(6, 2))
    later = {step: np.float32(closes > step) for step in (1, 4)}
    votes = {step: np.where(closes > step, counts // 2, counts) for step in later if seed % 2}
    early = {step: np.array([each, each * (step - 1) // 2]) for step, each in votes.items()}
    early = {step: SimpleNamespace(within=lambda _, own=own: own) for step, own in early.items()}
    deadlines = {"later_surfaces": later, "early": early}
    cells, steps = ensemble.forecast(demand, rng.random(400), zones, **deadlines)
    assert (steps < closes[cells]).all()
    assert np.bincount(steps * 2 + zones[cells], minlength=12).tolist() == demand.ravel().tolist()
