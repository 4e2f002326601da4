"""A sweep's table of zones, and the files that it watches."""

import re
import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.amounts import Amounts
from gsvm_gpu.io.study.sweep import plan_sweep
from gsvm_gpu.workflows.record import SweepInputs
from gsvm_gpu.workflows.sweep import growth
from tests.small_city import read, small_city
from tests.sweeps import quick_sweep, rows, three_zones


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return small_city(tmp_path_factory.mktemp("city"))


def test_the_zone_tables_count_each_settings_own_map(study, tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "_ROWS_AT_ONCE", 5)
    zones = three_zones(study)
    fixed = {"zones": "zones.tif", "model.kind": "logistic", "model.alpha": 3}
    result = quick_sweep(study, tmp_path, {"simulate.demand": [40, 90]}, overrides=fixed)
    years = {number: read(tmp_path / f"setting_00{number}/year.tif").data for number in "12"}

    def on_map(setting, zone, year):
        inside = zone == "(all)" or zones == int(zone)
        return int((inside & (years[setting] > 0) & (years[setting] <= int(year))).sum())

    table = rows(tmp_path / "growth.csv")
    assert len(table) == 3 * 4 * 8
    for row in table:
        place = row["setting"], row["zone"], row["year"]
        assert row["placed"] == ("" if row["setting"] == "all" else str(on_map(*place)))
    shown = " ".join(re.sub("<[^>]*>", " ", result.report.read_text(encoding="utf-8")).split())
    for zone in "(all)", "1", "2", "3":
        least, most = sorted(on_map(setting, zone, 2024) for setting in years)
        assert f" {zone} {least} {most} " in shown


@pytest.mark.parametrize("seed", range(5))
def test_totals_of_zero_may_be_left_out(seed):
    totals = np.random.default_rng(seed).poisson([9, 0.01, 0, 0.05, 0.7, 4, 0], (40, 7))
    amounts, keys = Amounts(), totals | np.arange(7) << 32
    amounts.add(*np.unique(keys[(totals > 0) | (np.arange(7) == 0)], return_counts=True))
    found = amounts.summary(range(1, 7))
    points = np.quantile(totals[:, 1:], [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    np.testing.assert_array_equal([found["low"], found["median"], found["high"]], points)
    np.testing.assert_allclose(found["mean"], totals[:, 1:].mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(found["sd"], totals[:, 1:].std(axis=0), atol=1e-4)


def test_rows_of_many_zones_are_not_held_at_once(study, monkeypatch):
    monkeypatch.setattr(growth, "_ROWS_AT_ONCE", 100)
    (setting,) = plan_sweep(study, {}).settings
    stored = {"keys": np.arange(8) << 32, "runs": np.ones(8), "placed": np.zeros((2001, 8), int)}
    summaries = {setting: {"zones": list(map(str, range(2000))), "runs": 1}}
    table = growth.GrowthTable(summaries, lambda *_: stored, is_pooled=True)
    tracemalloc.start()
    count, page = sum(1 for _ in table.rows()), table.for_page()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2001 * 8 and len(page) == 8 + 199 and peak < 30 * count


@pytest.fixture
def gis(study):
    """A connection that holds belt.gpkg open, and saves its edits to the log."""
    pyogrio, shapely = map(pytest.importorskip, ("pyogrio", "shapely"))
    path, shapes = study.parent / "belt.gpkg", shapely.to_wkb([shapely.box(0, 0, 1, 1)] * 2)
    pyogrio.raw.write(str(path), shapes, [], [], crs="EPSG:32633", geometry_type="Polygon")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        yield connection


def test_an_edit_in_a_geopackages_log_is_seen(study, gis):
    plan = plan_sweep(study, {"exclude.belt": "belt.gpkg"})
    before = SweepInputs(plan)
    gis.execute("SELECT * FROM belt").fetchall()
    before.check_unchanged()
    gis.executescript("DELETE FROM belt WHERE fid = 2")
    with pytest.raises(InputError, match=r"belt\.gpkg-wal changed"):
        before.check_unchanged()
    assert SweepInputs(plan).digest != before.digest


def test_a_log_copied_with_its_geopackage_is_no_change(study, gis):
    gis.executescript("DELETE FROM belt WHERE fid = 2")
    for ending in "", "-wal":
        shutil.copy(study.parent / f"belt.gpkg{ending}", study.parent / f"copy.gpkg{ending}")
    plan = plan_sweep(study, {"exclude.belt": "copy.gpkg"})
    inputs = SweepInputs(plan)
    assert len(pytest.importorskip("pyogrio").raw.read(study.parent / "copy.gpkg")[2]) == 1
    inputs.check_unchanged()
    assert SweepInputs(plan).digest == inputs.digest
