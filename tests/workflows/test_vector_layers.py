import zipfile

import numpy as np
import pytest
from rasterio import warp

from gsvm_gpu.errors import InputError
from tests.study_files import CRS, SHAPE, centre, driver, land, landscape, save_raster, save_vector

shapely = pytest.importorskip("shapely")
pytest.importorskip("pyogrio")
ROWS, COLUMNS = np.indices(SHAPE)


def line(*cells):
    return shapely.LineString([centre(*cell) for cell in cells])


def block(top, left, bottom, right):
    return shapely.box(*centre(bottom - 0.5, left - 0.5), *centre(top - 0.5, right - 0.5))


@pytest.mark.parametrize(
    "name",
    ["a.gpkg", "a.shp", "a.geojson", "a.fgb", "a.zip", "公园 #1 é.gpkg", "公园 #1 é.geojson"],
)
def test_every_format_in_degrees_excludes_the_same_cells(tmp_path, name):
    shapes = shapely.transform(
        [block(0, 0, 10, 20), block(30, 0, 40, 20)],
        lambda xy: np.column_stack(warp.transform(CRS, "EPSG:4326", *xy.T)),
    )
    suffix = name.rpartition(".")[2].replace("zip", "shp")
    path = save_vector(tmp_path / f"a.{suffix}", shapes, "EPSG:4326", kind=["Park", "farm"])
    if name == "a.zip":
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for part in ("shp", "shx", "dbf", "prj"):
                archive.write(tmp_path / f"a.{part}", f"parks/a.{part}")
    else:
        path.rename(tmp_path / name)
    place = landscape(
        tmp_path, f'[exclude]\na = {{ path = "{name}", field = "KIND", values = ["park"] }}'
    )
    np.testing.assert_array_equal(place.excluded, (ROWS < 10) & (COLUMNS < 20))


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
def test_a_folder_may_have_any_name(tmp_path, name):
    (tmp_path / "plain").mkdir()
    save_vector(tmp_path / "plain" / name, [block(0, 0, 2, 3)], kind=["park"])
    folder = (tmp_path / "plain").rename(tmp_path / "new! a,b;c")
    more = f'[exclude]\na = {{ path = "{name}", field = "kind", values = "park" }}'
    assert landscape(folder, more).excluded.sum() == 6


def test_distances_count_features_beyond_the_edge(tmp_path):
    shapes = [line((50, 5), (50, 20)), line((-4, -30), (-4, 200))]
    save_vector(tmp_path / "a.gpkg", shapes)
    stack = landscape(tmp_path, '[drivers]\na = { path = "a.gpkg", derive = "distance" }').drivers(
        2000
    )
    expected = shapely.distance(shapely.points(*centre(ROWS, COLUMNS)), shapely.union_all(shapes))
    np.testing.assert_allclose(driver(stack, "a"), expected, atol=1)


def test_points_and_districts(tmp_path):
    points = shapely.points([centre(20, 20), centre(20, 20.2), centre(40, 60)])
    save_vector(tmp_path / "p.gpkg", points, jobs=[10, 30, 5])
    areas = [block(0, 0, 60, 30), block(0, 30, 60, 75)]
    save_vector(tmp_path / "d.gpkg", areas, name=["West", "East"], people=[100, 900])
    (tmp_path / "t.csv").write_text("Name,income\neast,3\nwest,4\n")
    stack = landscape(
        tmp_path,
        """[drivers]
        count = { path = "p.gpkg", derive = "density", radius = 60 }
        jobs = { path = "p.gpkg", field = "jobs", derive = "density", radius = 60 }
        wage = { path = "p.gpkg", field = "jobs", derive = "idw" }
        side = { path = "d.gpkg", field = "name", categorical = true }
        plain = { path = "d.gpkg", field = "people" }
        income = { path = "d.gpkg", field = "name", table = "t.csv" }
        people = { path = "d.gpkg", field = "people", derive = "dasymetric" }""",
    ).drivers(2000)
    sums = [driver(stack, name).sum() for name in ("count", "jobs", "people")]
    assert sums == pytest.approx([3, 45, 1000], 1e-5)
    assert driver(stack, "wage")[40, 60] == 5
    assert not driver(stack, "people")[land(2000) != 1].any()
    np.testing.assert_array_equal(driver(stack, "side_East"), COLUMNS >= 30)
    np.testing.assert_array_equal(driver(stack, "plain"), np.where(COLUMNS < 30, 100, 900))
    np.testing.assert_array_equal(driver(stack, "income"), np.where(COLUMNS < 30, 4, 3))
    np.testing.assert_array_equal(stack.gaps, np.flatnonzero(COLUMNS >= 75))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "has the layers near, far"),
        (', layer = "far"', "does not overlap"),
        (', layer = "near", field = "knd"', "no field .knd.. Did you mean .kind."),
        (', layer = "near", field = "kind"', "holds text"),
        (
            ', layer = "near", field = "kind", values = ["lake"]',
            "no feature has kind = .lake.. Valid here: park",
        ),
    ],
)
def test_faults_name_the_file_and_the_choices(tmp_path, options, message):
    save_vector(tmp_path / "a.gpkg", [block(0, 0, 9, 9)], layer="near", kind=["park"])
    save_vector(tmp_path / "a.gpkg", [block(500, 0, 509, 9)], layer="far")
    with pytest.raises(InputError, match=f"a.gpkg.*{message}"):
        landscape(tmp_path, f'[drivers]\na = {{ path = "a.gpkg"{options} }}').drivers(2000)


ROADS = """[roads]
maps = { 2000 = "r2000.gpkg", 2010 = "r2010.gpkg", 2015 = "later.gpkg" }
field = "kind"
main = ["trunk"]
first = ["primary"]
second = ["lane"]
"""


@pytest.fixture
def folder(tmp_path):
    for year, length in ((2000, 9), (2010, 29)):
        shapes = [line((10, 0), (10, length)), line((0, 5), (40, 5)), line((50, 0), (50, 9))]
        save_vector(tmp_path / f"r{year}.gpkg", shapes, kind=["trunk", "primary", "footpath"])
    (tmp_path / "later.gpkg").write_text("never read: it has seen the forecast's years")
    save_vector(tmp_path / "bypass.gpkg", [line((55, 0), (55, 79))])
    return tmp_path


def test_dated_and_planned_roads_drive_distance_and_travel_time(folder):
    planned = 'planned = [{ path = "bypass.gpkg", year = 2013, level = "second" }]'
    time = '[drivers]\ntime = { of = "roads", values = "main", derive = "cost_distance" }'
    place = landscape(folder, ROADS + planned)
    assert np.bincount(place.roads(2005).ravel()).tolist()[1:] == [0, 40, 10]
    assert np.bincount(place.roads(2019).ravel()).tolist()[1:] == [80, 40, 30]
    assert place.stages() == [(2010, 2013), (2013, 2020)]
    assert driver(place.drivers(2010), "distance_to_roads")[55, 5] == 450
    assert driver(place.drivers(2013, roads=place.roads(2013)), "distance_to_roads")[55, 5] == 0
    minutes = driver(landscape(folder, ROADS + time).drivers(2000), "time")
    assert minutes[40, 5] - minutes[20, 5] == pytest.approx(0.6 / 50 * 60, 1e-5)


@pytest.mark.parametrize(("rates", "added"), [("", 19), ("rates = { extend = 33 }", 11)])
def test_roads_grow_at_the_measured_or_given_rate(folder, rates, added):
    place = landscape(folder, f"{ROADS}grow = true\n{rates}")
    roads = start = place.roads(2010)
    assert place.stages() == [(2010, 2015), (2015, 2020)]
    for years in place.stages():
        roads = place.advance_roads(roads, years, np.full(SHAPE, 0.5))
    assert np.argwhere(roads != start).tolist() == [[10, 30 + step] for step in range(added)]


def test_road_rasters_take_levels_from_their_values(tmp_path):
    save_raster(tmp_path / "r.tif", np.choose(ROWS % 4, [0, 25, 50, 100]).astype(np.uint8))
    place = landscape(
        tmp_path, '[roads]\nmaps = { 2000 = "r.tif" }\nmain = 100\nfirst = 50\nsecond = 25'
    )
    np.testing.assert_array_equal(place.roads(2000), ROWS % 4)
