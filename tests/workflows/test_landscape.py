import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from scipy import ndimage

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study import load_study
from gsvm_gpu.progress import Record, listening
from gsvm_gpu.workflows.landscape import Landscape
from tests.study_files import CRS, RADII, SHAPE, TRANSFORM, driver, land, landscape, save_raster

ROWS, COLUMNS = np.indices(SHAPE)


def metres_to(cells):
    return ndimage.distance_transform_edt(~cells, 30)


def test_distance_and_cover_come_unasked(tmp_path):
    stack = landscape(tmp_path).drivers(2010)
    assert stack.names == ("distance_to_urban", "cover_2", "cover_3")
    np.testing.assert_allclose(driver(stack, "distance_to_urban"), metres_to(land(2010) == 1), 1e-6)
    np.testing.assert_array_equal(driver(stack, "cover_3"), land(2010) == 3)


def test_the_end_map_is_never_read_for_a_forecast(tmp_path):
    (tmp_path / "2020.tif").write_text("not a raster")
    more = '[drivers]\na = { maps = { 2000 = "2000.tif", 2015 = "2020.tif" } }'
    place = landscape(tmp_path, more, 'period = [2010, 2020]\ndemand = "trend"')
    grown = land(2020) == 1
    stack = place.drivers(2020, urban=grown)
    assert stack.names == place.drivers(2000).names
    np.testing.assert_allclose(driver(stack, "distance_to_urban"), metres_to(grown), 1e-6)
    assert place.demand().total == np.sum(land(2010) == 1) - np.sum(land(2000) == 1)
    assert place.stages() == [(2010, 2020)]


def test_dated_drivers_and_projections(tmp_path):
    for year in (1995, 2010, 2027):
        save_raster(tmp_path / f"p{year}.tif", np.full(SHAPE, year, np.int16))
    more = '[drivers.a.maps]\n1995 = "p1995.tif"\n2010 = "p2010.tif"\n2027 = "p2027.tif"'
    place = landscape(tmp_path, more, "period = [2020, 2032]\ndemand = 9\nupdate_every = 5")
    found = [driver(place.drivers(year), "a")[0, 0] for year in (2000, 2010, 2025, 2027)]
    assert found == [1995, 2010, 2010, 2027]
    assert place.stages() == [(2020, 2025), (2025, 2027), (2027, 2030), (2030, 2032)]
    assert tmp_path / "p2027.tif" in place.inputs


def test_gaps_are_filled_counted_and_make_no_holes(tmp_path):
    save_raster(tmp_path / "a.tif", np.where(COLUMNS < 3, np.nan, COLUMNS))
    save_raster(tmp_path / "mask.tif", ROWS < 50)
    with listening(record := Record()):
        place = landscape(tmp_path, 'mask = "mask.tif"\n[drivers]\na = "a.tif"')
        stack = place.drivers(2000)
    np.testing.assert_array_equal(place.state(2000).valid, ROWS < 50)
    np.testing.assert_array_equal(driver(stack, "a"), np.maximum(COLUMNS, 3))
    np.testing.assert_array_equal(stack.gaps, np.flatnonzero((COLUMNS < 3) & (ROWS < 50)))
    assert any("150 cells of 2000 have no value in a." in note for note in record.notes)


def test_any_whole_codes_and_a_class_at_one_date_only(tmp_path):
    for year in RADII:
        classes = np.choose(land(year), [0, 1, 70_000, -4]).astype(np.float32)
        classes[0, :2] = np.nan, 9 if year == 2010 else 70_000
        save_raster(tmp_path / f"{year}.tif", classes)
    place = landscape(tmp_path)
    assert place.drivers(2010).names == ("distance_to_urban", "cover_-4", "cover_70000")
    np.testing.assert_array_equal(driver(place.drivers(2010), "cover_-4"), land(2010) == 3)
    assert np.flatnonzero(~place.state(2010).valid).tolist() == [0]


@pytest.mark.parametrize(
    ("classes", "nodata", "message"),
    [
        (land(2000) == 1, 0, 'no open land.*nodata value is 0.*nodata = "none"'),
        (land(2000) + 10, None, "no urban cell.*11, 12, 13"),
        (land(2000) / 2, None, "found the value 1.5"),
    ],
)
def test_unusable_land_maps_name_the_cause(tmp_path, classes, nodata, message):
    save_raster(tmp_path / "2000.tif", classes, nodata=nodata)
    with pytest.raises(InputError, match=f"2000.tif.*{message}"):
        landscape(tmp_path).urban(2000)


def test_drivers_declared_on_rasters(tmp_path):
    save_raster(tmp_path / "dem.tif", (COLUMNS * 30).astype(np.int16))
    save_raster(tmp_path / "soil.tif", np.where(ROWS < 20, 11341, 300).astype(np.int32))
    (tmp_path / "t.csv").write_text("code;price\n300;2,5\n11341;7\n")
    stack = landscape(
        tmp_path,
        """[drivers]
        slope = { path = "dem.tif", derive = "slope" }
        root = { path = "dem.tif", transform = "sqrt" }
        soil = { path = "soil.tif", categorical = true }
        lake = { of = "land", values = 3, derive = "distance", transform = "log" }
        shore = { path = "2000.tif", values = [3], derive = "buffer", radius = 60 }
        town = { of = "urban", derive = "density", radius = 90 }
        pull = { of = "urban", derive = "density_distance", radius = 300 }
        price = { path = "soil.tif", table = "t.csv" }
        smooth = { path = "soil.tif", table = "t.csv", derive = "idw" }
        spread = { path = "soil.tif", table = "t.csv", derive = "dasymetric" }""",
    ).drivers(2000)
    town = land(2000) == 1
    north, south = (np.hypot(ROWS - row, COLUMNS - 39.5) ** -2 for row in (9.5, 39.5))
    expected = {
        "slope": 45,
        "root": np.sqrt(COLUMNS * 30),
        "soil_11341": ROWS < 20,
        "lake": np.log1p(metres_to(COLUMNS >= 70)),
        "shore": COLUMNS >= 68,
        "town": ndimage.gaussian_filter(town * 1.0, 3, mode="constant"),
        "price": np.where(ROWS < 20, 7, 2.5),
        "smooth": (7 * north + 2.5 * south) / (north + south),
        "spread": np.where(ROWS < 20, 7 / 1600, 2.5 * town / town.sum()),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(driver(stack, name), values, atol=1e-5, err_msg=name)
    pull = np.exp(-np.hypot(ROWS, COLUMNS)[town] / 10).sum()
    assert driver(stack, "pull")[0, 0] == pytest.approx(pull, 1e-4)


def test_thin_lines_of_a_finer_raster_survive(tmp_path):
    lines = np.zeros((180, 240), np.uint8)
    lines[30], lines[:, 62] = 7, 9  # Neither passes through the centre of a cell.
    save_raster(tmp_path / "r.tif", lines, Affine(10, 0, TRANSFORM.c, 0, -10, TRANSFORM.f))
    more = '[drivers]\na = { path = "r.tif", values = 7, derive = "distance" }\n'
    place = landscape(tmp_path, more + '[roads]\nmaps.2000 = "r.tif"\nmain = 9\nsecond = 7')
    np.testing.assert_array_equal(place.roads(2000), np.maximum(ROWS == 10, 3 * (COLUMNS == 20)))
    np.testing.assert_array_equal(driver(place.drivers(2000), "a"), 30 * np.abs(ROWS - 10))


def test_exclusions_and_incentives(tmp_path):
    save_raster(
        tmp_path / "free.tif", np.select([ROWS < 5, ROWS < 9], [0, 9], 1).astype(np.uint8), nodata=9
    )
    save_raster(tmp_path / "factor.tif", np.where(COLUMNS < 9, 0.5, np.nan))
    place = landscape(
        tmp_path,
        """[exclude]
        a = { path = "free.tif", values = [0] }
        b = { of = "land", values = [3], buffer = 30 }
        [incentives]
        a = "factor.tif"
        b = { path = "free.tif", values = [1], factor = 3 }""",
    )
    np.testing.assert_array_equal(place.excluded, (ROWS < 5) | (COLUMNS >= 69))
    np.testing.assert_array_equal(
        place.incentive, np.where(COLUMNS < 9, 0.5, 1) * np.where(ROWS < 9, 1, 3)
    )
    with pytest.raises(InputError, match=r"values = \[0\]"):
        _ = landscape(tmp_path, '[exclude]\na = "free.tif"').excluded


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_study_in_degrees_matches_its_projected_twin(tmp_path):
    (tmp_path / "degrees").mkdir()
    for year in RADII:
        bounds = rasterio.transform.array_bounds(*SHAPE, TRANSFORM)
        transform, width, height = warp.calculate_default_transform(
            CRS, "EPSG:4326", 240, 180, *bounds
        )
        classes = np.full((height, width), 255, np.uint8)
        warp.reproject(
            land(year),
            classes,
            TRANSFORM,
            src_crs=CRS,
            dst_transform=transform,
            dst_crs="EPSG:4326",
            dst_nodata=255,
        )
        save_raster(
            tmp_path / "degrees" / f"{year}.tif", classes, transform, "EPSG:4326", nodata=255
        )
    figures = []
    for folder in (tmp_path, tmp_path / "degrees"):
        place = landscape(
            folder, '[drivers]\na = { of = "urban", derive = "density", radius = 200 }'
        )
        stack, exists = place.drivers(2010), place.state(2010).valid
        distance = driver(stack, "distance_to_urban")[exists]
        area = place.demand().total * place.grid.cell_area
        figures.append([distance.mean(), distance.max(), driver(stack, "a").max(), area])
    np.testing.assert_allclose(*figures, rtol=0.025)


@pytest.mark.parametrize(
    ("name", "demand"),
    [("dongguan", 37_550), ("nakuru", 15_000), ("plum_island", 3247), ("valledupar", 1160)],
)
def test_real_studies(data, name, demand):
    path = data.parent / "studies" / f"{name}.toml"
    if not path.exists():
        pytest.skip("no study files beside the data")
    place = Landscape(load_study(path))
    assert place.demand().total == demand
    assert np.isfinite(place.drivers(place.years[0]).read(slice(None))).all()
