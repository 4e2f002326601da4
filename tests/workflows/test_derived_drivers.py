"""Densities, distances, slope and incentives, from sources with gaps, odd shapes or odd units."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from scipy import ndimage

from gsvm_gpu.errors import InputError
from tests.study_files import (
    CRS,
    SHAPE,
    TRANSFORM,
    centre,
    driver,
    land,
    landscape,
    save_raster,
    save_vector,
)

shapely = pytest.importorskip("shapely")
pytest.importorskip("pyogrio")
ROWS, COLUMNS = np.indices(SHAPE)
HOLE = (abs(ROWS - 45) < 4) & (abs(COLUMNS - 55) < 4)
DENSITY = 'derive = "density", radius = 60'


def made(folder, name, options):
    """A driver's grid, and the flat indices of its gaps."""
    stack = landscape(folder, f'[drivers]\na = {{ path = "{name}", {options} }}').drivers(2000)
    return driver(stack, "a"), stack.gaps


def blurred(amounts):
    return ndimage.gaussian_filter(amounts * 1.0, 2, mode="constant")


def point(row, column):
    return shapely.Point(centre(row, column))


def block(top, left, bottom, right):
    return shapely.box(*centre(bottom - 0.5, left - 0.5), *centre(top - 0.5, right - 0.5))


@pytest.mark.parametrize(
    "options",
    [DENSITY, 'derive = "density_distance", radius = 90', f"values = 9, {DENSITY}", "values = 9"],
)
def test_a_gap_in_a_source_is_not_zero(tmp_path, options):
    values = np.where(ROWS < 20, 4, 9).astype(np.int16)
    save_raster(tmp_path / "clean.tif", values)
    save_raster(tmp_path / "a.tif", np.where(HOLE, -1, values), nodata=-1)
    found, gaps = made(tmp_path, "a.tif", options)
    np.testing.assert_array_equal(found, made(tmp_path, "clean.tif", options)[0])
    np.testing.assert_array_equal(gaps, np.flatnonzero(HOLE))


@pytest.mark.parametrize("mark", [1, 7])
def test_gaps_are_zero_in_a_raster_that_only_marks(tmp_path, mark):
    save_raster(tmp_path / "a.tif", np.where(HOLE, mark, np.nan))
    found, gaps = made(tmp_path, "a.tif", DENSITY)
    np.testing.assert_allclose(found, blurred(mark * HOLE), atol=1e-5)
    assert not len(gaps)


def test_a_source_that_is_mostly_gaps_must_say_what_they_mean(tmp_path):
    save_raster(tmp_path / "a.tif", np.where(HOLE, ROWS, np.nan))
    with pytest.raises(InputError, match='gaps = "zero"'):
        made(tmp_path, "a.tif", DENSITY)
    found = made(tmp_path, "a.tif", f'{DENSITY}, gaps = "zero"')[0]
    np.testing.assert_allclose(found, blurred(ROWS * HOLE), atol=1e-4)
    assert made(tmp_path, "a.tif", f'{DENSITY}, gaps = "nearest"')[0][20, 20] == pytest.approx(42)


@pytest.mark.parametrize("blank", [np.nan, -9999])
def test_a_district_with_no_value_is_a_gap(tmp_path, blank):
    districts = [block(0, 0, 60, 30), block(0, 30, 60, 31), block(0, 31, 60, 80)]
    save_vector(tmp_path / "a.gpkg", districts, people=[5, blank, 5])
    found, gaps = made(tmp_path, "a.gpkg", f'field = "people", {DENSITY}')
    np.testing.assert_allclose(found, blurred(np.full(SHAPE, 5)), atol=1e-5)
    np.testing.assert_array_equal(gaps, np.flatnonzero(COLUMNS == 30))
    spread, town = (
        made(tmp_path, "a.gpkg", 'field = "people", derive = "dasymetric"')[0],
        land(2000),
    )
    np.testing.assert_allclose(spread[30, 29:32], 5 / (town[:, :30] == 1).sum(), 1e-6)
    assert not spread[town != 1].any()


def test_slope_runs_on_through_a_gap(tmp_path):
    save_raster(tmp_path / "a.tif", np.where(HOLE, np.nan, 100 + 30.0 * COLUMNS))
    found, gaps = made(tmp_path, "a.tif", 'derive = "slope"')
    np.testing.assert_allclose(found, 45, atol=1e-4)
    np.testing.assert_array_equal(gaps, np.flatnonzero(HOLE))


FEET_ACROSS = "+proj=utm +zone=33 +datum=WGS84 +units=ft"


@pytest.mark.parametrize(
    ("crs", "unit", "key", "metres"),
    [
        (CRS, "ft", "", 0.3048),
        (CRS, "Feet", "", 0.3048),
        (CRS, "US survey foot", "", 1200 / 3937),
        (CRS, "cm", "", 0.01),
        (CRS, "", ', height_unit = "ft"', 0.3048),
        (CRS, "ft", ', height_unit = "m"', 1),
        (f"{CRS}+6360", "", "", 1200 / 3937),
        (f"{CRS}+5703", "", "", 1),
        (FEET_ACROSS, "metre", "", 1),
        (FEET_ACROSS, "", "", None),
    ],
)
def test_heights_in_any_unit_give_one_slope(tmp_path, crs, unit, key, metres):
    transform = Affine.scale(1 / 0.3048) @ TRANSFORM if crs == FEET_ACROSS else TRANSFORM
    path = save_raster(tmp_path / "a.tif", (100 + 30.0 * COLUMNS) / (metres or 1), transform, crs)
    if unit:
        with rasterio.open(path, "r+") as dataset:
            dataset.units = [unit]
    if not metres:
        with pytest.raises(InputError, match="height_unit"):
            made(tmp_path, "a.tif", 'derive = "slope"')
    else:
        found = made(tmp_path, "a.tif", f'derive = "slope"{key}')[0]
        np.testing.assert_allclose(found, 45, atol=1e-3)


@pytest.mark.parametrize(
    ("shapes", "staff", "expected"),
    [
        ([point(9, 9), point(9, 9), block(20, 20, 23, 23)], None, {(9, 9): 2, (21, 21): 1}),
        ([point(9, 9), block(20, 20, 23, 23)], [4, 6], {(9, 9): 4, (21, 21): 6}),
        ([point(9, 9), block(20, 20, 21, 22)], None, {(9, 9): 1, (20, 20): 1, (20, 21): 1}),
        ([point(9, 9) | point(9, 30)], None, {(9, 9): 1, (9, 30): 1}),
        ([point(9, 9) | point(9, 30)], [10], {(9, 9): 5, (9, 30): 5}),
        ([point(9, 9)], ["12"], {(9, 9): 12}),
        ([block(9, 9, 9.4, 9.4), block(9.4, 9.4, 9.6, 9.6)], None, {(9, 9): 0.2}),
        ([block(9, 9, 9.4, 9.4)], [8], {(9, 9): 8}),
    ],
)
def test_what_a_density_counts(tmp_path, shapes, staff, expected):
    save_vector(tmp_path / "a.geojson", shapes, staff=staff or [1] * len(shapes))
    amounts = np.zeros(SHAPE)
    amounts[*np.transpose(list(expected))] = list(expected.values())
    found = made(tmp_path, "a.geojson", 'field = "staff", ' * bool(staff) + DENSITY)[0]
    np.testing.assert_allclose(found, blurred(amounts), atol=1e-6)


@pytest.mark.parametrize(
    "cells", [[(-1, 40)], np.random.default_rng(0).integers(-20, 100, (60, 2))]
)
def test_points_off_the_grid_count_in_densities(tmp_path, cells):
    save_vector(tmp_path / "a.gpkg", [point(*cell) for cell in cells])
    away = np.array([np.hypot(ROWS - row, COLUMNS - column) for row, column in cells])
    gaussian = np.exp(-(away**2) / 8).sum(axis=0) / (8 * np.pi)
    np.testing.assert_allclose(made(tmp_path, "a.gpkg", DENSITY)[0], gaussian, atol=1e-5)
    decayed = made(tmp_path, "a.gpkg", 'derive = "density_distance", radius = 300')[0]
    np.testing.assert_allclose(decayed, np.exp(-away / 10).sum(axis=0), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_polygons_between_the_centres_count_in_distances_and_buffers(tmp_path, seed):
    corners = np.random.default_rng(seed).uniform(0, 59, (8, 2))
    shapes = [block(*corner, *corner + 0.2) for corner in corners]
    shapes.append(block(0, 70, 10, 80) | block(0, 72.6, 60, 73.3))  # A lake, and its river.
    save_vector(tmp_path / "a.geojson", shapes)
    exact = shapely.distance(shapely.points(*centre(ROWS, COLUMNS)), shapely.union_all(shapes))
    found = made(tmp_path, "a.geojson", 'derive = "distance"')[0]
    np.testing.assert_allclose(found, exact, atol=30)
    excluded = landscape(tmp_path, '[exclude]\na = { path = "a.geojson", buffer = 90 }').excluded
    np.testing.assert_array_equal(excluded, found <= 90)


def test_wide_polygons_keep_to_their_centres(tmp_path):
    save_vector(tmp_path / "a.gpkg", [block(9.7, 9.7, 20.3, 20.3)])
    found = made(tmp_path, "a.gpkg", 'derive = "distance"')[0]
    np.testing.assert_array_equal(found == 0, (ROWS // 10 == 1) & (COLUMNS // 10 == 1))


def test_a_buffer_reaches_in_from_beyond_the_grid(tmp_path):
    save_vector(tmp_path / "a.gpkg", [block(-9, -5, -1, 90)])
    place = landscape(tmp_path, '[exclude]\na = { path = "a.gpkg", buffer = 100 }')
    np.testing.assert_array_equal(place.excluded, ROWS < 2)
    with pytest.raises(InputError, match="does not overlap"):
        _ = landscape(tmp_path, '[exclude]\na = "a.gpkg"').excluded


@pytest.mark.parametrize("side", [30, 20])
@pytest.mark.parametrize(
    "values", [HOLE, ~HOLE, ~HOLE * 1.5, HOLE * ROWS / 20, np.where(HOLE, 1, np.nan)]
)
def test_a_mask_is_not_taken_for_factors(tmp_path, values, side):
    save_raster(tmp_path / "a.tif", values, TRANSFORM @ Affine.scale(side / 30))
    with pytest.raises(InputError, match=r"incentives\.plan .*factor = 1\.5"):
        _ = landscape(tmp_path, '[incentives]\nplan = "a.tif"').incentive


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (HOLE, ", factor = 2", 1 + HOLE),
        (HOLE * 1.5, ", nodata = 0", 1 + HOLE / 2),
        (ROWS // 10 / 2, "", ROWS // 10 / 2),
    ],
)
def test_incentives_that_say_what_they_mean(tmp_path, values, options, expected):
    save_raster(tmp_path / "a.tif", values)
    place = landscape(tmp_path, f'[incentives]\na = {{ path = "a.tif"{options} }}')
    np.testing.assert_array_equal(place.incentive, expected)


def test_a_rasters_cells_beyond_the_edge_count(tmp_path):
    marks = np.zeros((100, 120), np.uint8)
    marks[[16, 40, 50], [50, 60, 103]] = 1
    save_raster(tmp_path / "a.tif", marks, TRANSFORM @ Affine.translation(-20, -20))
    own = np.s_[20:-20, 20:-20]
    metres = ndimage.distance_transform_edt(marks == 0, 30)[own]
    np.testing.assert_allclose(made(tmp_path, "a.tif", DENSITY)[0], blurred(marks)[own], atol=1e-6)
    np.testing.assert_allclose(made(tmp_path, "a.tif", 'derive = "distance"')[0], metres, 1e-6)
    region = landscape(tmp_path, '[exclude]\na = { path = "a.tif", buffer = 200 }')
    np.testing.assert_array_equal(region.excluded, metres <= 200)


def test_a_raster_that_is_matched_cell_by_cell_has_nothing_beyond_the_edge(tmp_path):
    for year in 2000, 2010:
        save_raster(tmp_path / f"{year}.tif", land(year), Affine(30, 0, 40, 0, -30, 1800), None)
    save_raster(tmp_path / "a.tif", HOLE, Affine.identity(), None)
    np.testing.assert_allclose(made(tmp_path, "a.tif", DENSITY)[0], blurred(HOLE), atol=1e-6)
