import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import apportion_within, spread
from tests.study_files import RADII, SHAPE, land, landscape, save_raster

URBAN = {year: int(np.sum(land(year) == 1)) for year in RADII}
ZONES = '[zones]\npath = "zones.tif"'
WEST = np.indices(SHAPE)[1] < 25


def demand(folder, setting, table="", more=""):
    (folder / "t.csv").write_text(table)
    save_raster(folder / "zones.tif", np.where(WEST, 4, 7).astype(np.uint8))
    return landscape(folder, more, f"period = [2020, 2024]\ndemand = {setting}").demand()


def test_two_milestones_may_slow_down_sharply(tmp_path):
    assert demand(tmp_path, "{ 2022 = 80, 2024 = 90 }").yearly.tolist() == [40, 40, 5, 5]


@given(st.integers(0, 10**10), st.integers(1, 250))
def test_a_total_is_spread_evenly_and_whole(total, years):
    yearly = spread(total, (2000, 2000 + years))
    assert (yearly.sum(), len(yearly)) == (total, years)
    assert np.ptp(yearly) <= 1


@pytest.mark.parametrize(
    ("setting", "table"),
    [
        ("{ 2022 = 20, 2024 = 80 }", ""),
        ('"t.csv"', "year,cells\n2024,80\n2022,20\n"),
        ('"t.csv"', "year,urban\n2018,980\n2022,1020\n2026,1140\n"),
        ('{ table = "t.csv", cumulative = false }', "year,cells\n2022,20\n2024,60\n"),
        ('{ table = "t.csv", unit = "ha" }', "year;ha\n2022;1,8\n2024;7,2\n"),
        ('"t.csv"', "year,area_ha\n2022,1.8\n2024,7.2\n"),
        ('"t.csv"', "Demand (m²)\nyear,area\n2022,18000\n2024,72000\n"),
        ('"t.csv"', "year,cells per year\n2022,10\n2024,30\n"),
        ('"t.csv"', "year,annual_ha\n2020,5\n2021,0.9\n2022,0.9\n2023,2.7\n2024,2.7\n"),
        ('"t.csv"', "Jahr,Fläche (hm²)\n2022,1.8\n2024,7.2\n* Provisional\n"),
        ('"t.csv"', "target_year,ha/a\n2022,0.9\n2024,2.7\n"),
        ('"t.csv"', "region,2022,2024\nWhole town,20,80\n"),
        (
            '{ population = "t.csv", people_per_hectare = 100 }',
            "year,population (thousands)\n2020,7.125\n2022,7.305\n2024,7.845\n",
        ),
        (
            '{ population = "t.csv", people_per_hectare = 100, unit = "thousands" }',
            "year,n\n2020,7\n2022,7.18\n2024,7.72\n",
        ),
        ("{ population = { 2020 = 0, 2022 = 18, 2024 = 72 }, people_per_hectare = 10 }", ""),
    ],
)
def test_forms_of_one_demand(tmp_path, setting, table):
    assert demand(tmp_path, setting, table).yearly.tolist() == [10, 10, 30, 30]


def test_the_trend_is_the_least_squares_slope(tmp_path):
    assert demand(tmp_path, '"trend"').total == round(
        4 * np.polyfit(*zip(*URBAN.items(), strict=True), 1)[0]
    )


def test_a_cloud_on_one_map_is_not_growth(tmp_path):
    save_raster(tmp_path / "2000.tif", np.where(WEST, 255, land(2000)), nodata=255)
    totals = [np.sum((land(year) == 1) & ~WEST) for year in RADII]
    assert demand(tmp_path, '"trend"').total == round(4 * np.polyfit(list(RADII), totals, 1)[0])


def test_new_people_take_land_as_past_ones_did_and_a_recovery_takes_none(tmp_path):
    people = {year: 1000 + 5 * cells for year, cells in URBAN.items()}
    people |= {2021 + n: people[2020] + more for n, more in enumerate([50, 0, 50, 150])}
    table = "year,people\n" + "".join(f"{year},{count}\n" for year, count in people.items())
    for setting in '{ population = "t.csv" }', '"t.csv"':
        assert demand(tmp_path, setting, table).yearly.tolist() == [10, 0, 0, 20]


def test_a_zone_with_no_people_yet_takes_the_rate_of_the_rest(tmp_path):
    table = "zone,year,people\n4,2000,0\n4,2020,0\n4,2024,40\n"
    table += "".join(f"7,{year},{5 * cells}\n" for year, cells in URBAN.items())
    table += f"7,2024,{5 * URBAN[2020]}\n"
    found = demand(tmp_path, '{ population = "t.csv" }', table, ZONES)
    assert found.by_zone.tolist() == [[2] * 4, [0] * 4]


@pytest.mark.parametrize(
    ("setting", "table", "message"),
    [
        ('"t.csv"', "year,cells\n2021,50\n2022,55\n2023,61\n2024,66\n", "cumulative = false"),
        ('"t.csv"', "year,cells\n2020,45\n2022,55\n2024,66\n", "cumulative = false"),
        ("{ 2021 = 30, 2022 = 30, 2023 = 50, 2024 = 50 }", "", "cumulative = false"),
        ('"t.csv"', "year,added\n2022,20\n2024,40\n", "cumulative = false"),
        ('"t.csv"', "year,urban\n2022,820\n2024,850\n", "add a row for 2020"),
        ('"t.csv"', "year,total_urban_cells\n2024,880\n", "add a row for 2020"),
        ('"t.csv"', "year,built-up ha\n2023,80\n2024,99\n", "add a row for 2020"),
        ('"t.csv"', "año,superficie\n2024,5\n", "'superficie' names no unit"),
        ('{ population = "t.csv" }', "year,% urban\n2020,51\n2024,59\n", "whole population"),
        ('{ population = "t.csv" }', "year,pop_change\n2020,5\n2024,9\n", "whole population"),
        ('"t.csv"', "year,area\n2024,5\n", "'area' names no unit"),
        ('"t.csv"', "year,new residents\n2020,5\n2024,9\n", "whole population"),
        (
            '{ population = "t.csv", people_per_hectare = 99 }',
            "year,n\n2020,7\n2024,8",
            "thousands",
        ),
    ],
)
def test_tables_with_two_readings_are_refused(tmp_path, setting, table, message):
    with pytest.raises(InputError, match=message):
        demand(tmp_path, setting, table)


def test_cumulative_settles_rows_that_rise_slowly(tmp_path):
    setting = "{ table = { 2021 = 50, 2022 = 55, 2024 = 67 }, cumulative = %s }"
    assert demand(tmp_path, setting % "true").yearly.tolist() == [50, 5, 6, 6]
    assert demand(tmp_path, setting % "false").total == 172


def test_shares_keep_within_their_limits_while_any_has_room():
    rng = np.random.default_rng(0)
    for total in range(200):
        weights, limits = rng.integers(0, 9, (2, 5)) * [[1], [7]] + [[1, 0, 0, 0, 0]]
        shares = apportion_within(total, weights, limits)
        assert shares.sum() == total
        assert (shares <= limits).all() if total <= limits.sum() else (shares >= limits).all()


def test_demand_by_zone(tmp_path):
    table = "zone,year,cells\n7,2024,40\n4,2022,2\n4,2024,8\n"
    found = demand(tmp_path, '"t.csv"', table, ZONES)
    assert (found.zones, found.by_zone.tolist()) == (("4", "7"), [[1, 1, 3, 3], [10] * 4])
    assert found.yearly.tolist() == [11, 11, 13, 13]
    assert demand(tmp_path, "{ zones = { 7 = 8 } }", more=ZONES).by_zone.tolist() == [
        [0] * 4,
        [2] * 4,
    ]


def test_a_number_is_divided_only_when_asked_and_as_past_growth_was(tmp_path):
    assert demand(tmp_path, "50", more=ZONES).zones == ()
    gained = (land(2020) == 1) & (land(2010) != 1)
    found = demand(tmp_path, f"{gained.sum()}\nper_zone = true", more=ZONES)
    assert found.by_zone.sum(axis=1).tolist() == [gained[WEST].sum(), gained[~WEST].sum()]
    np.testing.assert_array_equal(found.yearly, spread(gained.sum(), (2020, 2024)))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{ 2022 = 20 }", "expected years up to 2024"),
        ("{ 2022 = 20, 2024 = 10 }", "falls.*cumulative = false"),
        ("{ 2022 = 20, 2024 = 20 }", "never rises"),
        ("{ population = { 2022 = 1, 2024 = 2 } }", "2020 to 2024"),
        ("{ zones = { 5 = 1 } }", "zones on the grid are 4, 7"),
    ],
)
def test_doubtful_demands_are_refused(tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        demand(tmp_path, setting, more=ZONES)
