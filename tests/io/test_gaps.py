"""Every way of marking gaps gives the same layer, on every path of alignment."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS as Crs
from rasterio.enums import ColorInterp

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io import resampling
from gsvm_gpu.io.gaps import Meaning, without_gaps
from gsvm_gpu.io.rasters import read_marks, read_raster
from gsvm_gpu.io.study import LayerSpec
from tests.study_files import CRS, NORTH, SHAPE, TRANSFORM, WEST, save_raster

GRID = Grid(SHAPE, TRANSFORM, Crs.from_user_input(CRS))
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 30, COLUMNS - 40)
(LONGITUDE,), (LATITUDE,) = warp.transform(CRS, "EPSG:4326", [WEST], [NORTH])

PATHS = {
    "same": (SHAPE, TRANSFORM, CRS),
    "cut": ((66, 70), Affine(30, 0, WEST + 150, 0, -30, NORTH + 90), CRS),
    "flipped": (SHAPE, Affine(30, 0, WEST, 0, 30, NORTH - 1800), CRS),
    "coarser": ((40, 54), Affine(45, 0, WEST, 0, -45, NORTH), CRS),
    "finer": ((180, 240), Affine(10, 0, WEST, 0, -10, NORTH), CRS),
    "reprojected": ((54, 84), Affine(4e-4, 0, LONGITUDE, 0, -3e-4, LATITUDE), "EPSG:4326"),
}


def filled(dtype, fill, declared=None, **options):
    def save(path, values, gaps, *place):
        save_raster(path, np.where(gaps, fill, values).astype(dtype), *place, nodata=declared)
        return options

    return save


def masked(dtype):
    def save(path, values, gaps, *place):
        with rasterio.open(save_raster(path, values.astype(dtype), *place), "r+") as file:
            file.write_mask(~gaps)
        return {}

    return save


def with_alpha(dtype, count):
    def save(path, values, gaps, *place):
        bands = np.array([values] * (count - 1) + [255 * ~gaps], dtype)
        save_raster(path, bands, *place, **({"alpha": "yes"} if count == 2 else {}))
        with rasterio.open(path) as file:
            assert file.colorinterp[-1] == ColorInterp.alpha
        return {"band": 1}

    return save


def among_bands(path, values, gaps, *place):
    save_raster(path, np.array([values, np.where(gaps, 77, values)], "i2"), *place, nodata=77)
    return {"band": 2}


MARKINGS = {
    "declared": filled("i2", -5, -5),
    "stated": filled("i2", -5, nodata=-5),
    "NaN": filled("f4", np.nan),
    "NaN beside another nodata": filled("f4", np.nan, -1),
    "infinity": filled("f8", np.inf),
    "lowest float": filled("f4", -3.4e38),
    "lowest double": filled("f8", -1.797e308, -1),
    "NetCDF's fill": filled("f4", 9.96921e36),
    "-9999": filled("f4", -9999),
    "-9999 beside another nodata": filled("i4", -9999, -1),
    "-32768": filled("i2", -32768),
    "highest int32": filled("i4", 2**31 - 1),
    "-200": filled("f4", -200),
    "-1e10": filled("f4", -1e10),
    "-32766": filled("i2", -32766),
    "999999": filled("i4", 999999),
    "65535": filled("u2", 65535),
    "255": filled("u1", 255),
    "0": filled("u1", 0),
    "mask of bytes": masked("u1"),
    "mask of floats": masked("f4"),
    "alpha of floats": with_alpha("f4", 2),
    "alpha of four bytes": with_alpha("u1", 4),
    "one band of two": among_bands,
}


def terrain(shape, seed):
    """Heights of 100 to 160, and the gaps round a region with a void in it."""
    random = np.random.default_rng(seed)
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    heights = np.rint(100 + 30 * x + 28 * y + 2 * random.random(shape))
    void_x, void_y = random.uniform(0.35, 0.65, 2)
    return heights, (np.hypot(x - 0.5, y - 0.5) > 0.47) | (np.hypot(x - void_x, y - void_y) < 0.05)


def same(layer, expected):
    return (layer.valid == expected.valid).all() and np.allclose(layer.values, expected.values)


@pytest.mark.parametrize(("seed", "path"), list(enumerate(PATHS)))
def test_every_marking_gives_the_same_layer(tmp_path, seed, path):
    shape, *place = PATHS[path]
    heights, gaps = terrain(shape, seed)
    read = {}
    for name, save in MARKINGS.items():
        options = save(tmp_path / "a.tif", heights, gaps, *place)
        spec = LayerSpec(path=tmp_path / "a.tif", **options)
        layers = [read_raster(spec, GRID, continuous=continuous) for continuous in (True, False)]
        read[name] = *layers, read_marks(spec, GRID, lambda values: values != 0)
    numbers, classes, marks = read["declared"]
    assert 0.6 < numbers.valid.mean() < 0.8
    assert numbers.values[numbers.valid].min() >= 100 and numbers.values.max() <= 160
    assert [name for name, each in read.items() if not same(each[0], numbers)] == []
    assert [name for name, each in read.items() if not same(each[1], classes)] == ["0"]  # A class.
    assert [name for name, each in read.items() if (each[2] != marks).any()] == []


@pytest.mark.parametrize("path", ["finer", "reprojected"])
@pytest.mark.parametrize("marking", ["declared", "-9999", "255", "0"])
def test_a_window_too_large_to_hold_gives_the_same_layer(tmp_path, monkeypatch, path, marking):
    shape, *place = PATHS[path]
    MARKINGS[marking](tmp_path / "a.tif", *terrain(shape, 0), *place)
    whole = read_raster(LayerSpec(path=tmp_path / "a.tif"), GRID, continuous=True)
    monkeypatch.setattr(resampling, "_HELD_CELLS", np.prod(shape) // 3)
    monkeypatch.setattr(resampling, "_BLOCK_CELLS", 2500)
    tiled = read_raster(LayerSpec(path=tmp_path / "a.tif"), GRID, continuous=True)
    np.testing.assert_array_equal(tiled.valid, whole.valid)
    # GDAL places cells to within a hundredth of one, and heights differ by up to 3 a cell.
    np.testing.assert_allclose(tiled.values, whole.values, atol=0.03)


@pytest.mark.parametrize("high", [1, 255])
def test_the_fourth_year_of_a_stack_masks_nothing(tmp_path, high):
    years = np.array([high * (reach > RADIUS) for reach in (8, 12, 16, 20)], "u1")
    path = save_raster(tmp_path / "a.tif", years)
    for band, expected in enumerate(years, 1):
        layer = read_raster(LayerSpec(path=path, band=band), GRID)
        assert layer.valid.all() and (layer.values == expected).all()


def gaps_in(values, **meaning):
    valid = np.ones(SHAPE, bool)
    without_gaps(np.array(values, float), valid, Meaning(**meaning))
    return ~valid


@pytest.mark.parametrize(
    "values",
    [
        255 * (RADIUS < 9),
        np.choose(COLUMNS % 3, [0, 128, 255]),
        np.minimum(np.rint(8 * RADIUS), 255),
        np.maximum(COLUMNS - 20, 0) * (2 + ROWS / 30),
        np.where(RADIUS < 12, 500 + ROWS + COLUMNS, 0),
        np.where(COLUMNS < 20, 0, 100 * (1 + ROWS // 20)),
        -10_500 + 10 * ROWS + COLUMNS,
        np.where(RADIUS < 32, np.rint(5 + 58 * np.exp(-RADIUS / 12)), 0),
        np.where(RADIUS > 0, np.rint(120 * np.exp(-RADIUS / 4)), 255),
        np.choose(COLUMNS // 20, [-300, 20, 50, 100]),
        np.where(RADIUS > 28, -1, (7 * ROWS + COLUMNS) % 360),
        np.sign(COLUMNS // 27 - 1),
        np.maximum(3 - RADIUS // 11, 0),
    ],
    ids=[
        "mask",
        "greys",
        "capped",
        "shore",
        "town's people",
        "districts",
        "ocean floor",
        "night lights",
        "stretched peak",
        "change by district",
        "flat aspect",
        "sign",
        "rings",
    ],
)
def test_values_on_the_scale_are_data(values):
    assert not gaps_in(values, continuous=True).any()


def test_the_study_can_say_that_a_marker_is_data(tmp_path):
    path = save_raster(tmp_path / "a.tif", np.choose(COLUMNS % 3, [0, 1, 255]).astype("u1"))
    assert read_raster(LayerSpec(path=path), GRID).values.max() == 1
    for options in {"nodata": "none"}, {"nodata": 7}, {"values": [255]}:
        assert read_raster(LayerSpec(path=path, **options), GRID).valid.all()


def test_zeros_inside_a_frame_of_zeros_stay():
    heights = np.where(RADIUS > 29, 0, np.rint(3 * RADIUS))
    np.testing.assert_array_equal(gaps_in(heights, continuous=True), RADIUS > 29)


@pytest.mark.parametrize(
    ("values", "gaps"),
    [(100 + ROWS // 12, RADIUS > 28), (200 + ROWS + COLUMNS, RADIUS < 4)],
    ids=["round a plain", "a void"],
)
def test_0_far_below_the_heights_is_a_gap(values, gaps):
    np.testing.assert_array_equal(gaps_in(values * ~gaps, continuous=True), gaps)


def test_0_among_amounts_is_a_gap_only_if_it_runs_all_round():
    people, frame = 200 + ROWS + COLUMNS, RADIUS > 28
    assert (gaps_in(people * ~frame, continuous=True, amounts=True) == frame).all()
    for none in RADIUS < 4, COLUMNS > 60:
        assert not gaps_in(people * ~none, continuous=True, amounts=True).any()


@pytest.mark.parametrize(
    ("frame", "dtype", "codes"),
    [(-1, "i2", [0, 1]), (127, "i1", [0, 1]), (128, "u1", [0, 1]), (65535, "u2", [101, 40_001])],
)
def test_a_frame_round_a_mask_or_zones_is_no_code(tmp_path, frame, dtype, codes):
    values = np.where(RADIUS > 28, frame, np.choose(COLUMNS // 40, codes)).astype(dtype)
    layer = read_raster(LayerSpec(path=save_raster(tmp_path / "a.tif", values)), GRID)
    np.testing.assert_array_equal(layer.valid, RADIUS <= 28)


def test_a_zone_may_surround_the_others():
    assert not gaps_in(np.where(RADIUS > 28, 99, 1 + COLUMNS // 40)).any()


@pytest.mark.parametrize(("side", "south_up"), [(10, False), (15, True), (45, False), (60, True)])
@pytest.mark.parametrize("continuous", [False, True])
def test_resampling_along_parallel_axes_agrees_with_gdal(tmp_path, side, south_up, continuous):
    heights, gaps = terrain((1500 // side, 2100 // side), side)
    place = Affine(side, 0, WEST + 60, 0, -side, NORTH - 60)
    if south_up:
        place @= Affine(1, 0, 0, 0, -1, len(heights))
    values = np.where(gaps, np.nan, heights)
    spec = LayerSpec(path=save_raster(tmp_path / "a.tif", values, place))
    method = "nearest" if not continuous else "average" if side < 30 else "bilinear"
    for grid in GRID, GRID.part(slice(5, 45), slice(5, 65)):
        expected = np.empty(grid.shape)
        warp.reproject(
            values,
            expected,
            src_transform=place,
            src_crs=CRS,
            src_nodata=np.nan,
            dst_transform=grid.transform,
            dst_crs=CRS,
            dst_nodata=np.nan,
            resampling=warp.Resampling[method],
        )
        layer = read_raster(spec, grid, continuous=continuous)
        np.testing.assert_allclose(np.where(layer.valid, layer.values, np.nan), expected, 1e-6)


TOWN = np.where(RADIUS < 10, 1, 2 + ROWS // 5 % 2)


@pytest.mark.parametrize("frame", [0, 255, -9999])
@pytest.mark.parametrize("codes", [(1, 2, 3), (190, 10, 220)])
def test_a_land_maps_frame_is_no_class(frame, codes):
    classes = np.where(RADIUS > 28, frame, np.choose(TOWN - 1, codes))
    np.testing.assert_array_equal(gaps_in(classes, urban=codes[:1]), RADIUS > 28)


@pytest.mark.parametrize("frame", [-1, 15, 99, 127, 128])
def test_a_code_apart_from_the_legend_is_a_frame_only_all_round(frame):
    assert (gaps_in(np.where(RADIUS > 28, frame, TOWN), urban=[1]) == (RADIUS > 28)).all()
    assert not gaps_in(np.where(COLUMNS > 60, frame, TOWN), urban=[1]).any()


def test_a_frame_may_cut_through_the_city():
    outside = (RADIUS > 28) | (COLUMNS > 43)
    np.testing.assert_array_equal(gaps_in(TOWN * ~outside, urban=[1]), outside)


@pytest.mark.parametrize(
    ("classes", "urban"),
    [
        (TOWN == 1, 1),
        (np.where(TOWN == 1, 1, 255), 1),
        (np.where(TOWN == 1, 255, TOWN), 255),
        (TOWN % 3, 1),
        (np.where(COLUMNS > 70, 2, TOWN == 1), 1),
        (np.where(np.hypot(ROWS - 9, COLUMNS - 9) < 5, 0, TOWN), 1),
    ],
)
def test_0_and_255_can_be_classes(classes, urban):
    assert not gaps_in(classes, urban=[urban]).any()


@pytest.mark.parametrize(
    ("classes", "urban", "message"),
    [
        (np.where(COLUMNS > 60, 0, TOWN), 1, "value 0 lies along .* nodata = 0"),
        (np.where((RADIUS > 28) | (RADIUS < 3), 0, TOWN), 1, "in patches .* give a mask"),
        (np.where(RADIUS > 15, 0, TOWN.clip(1, 2)), 1, "value 0 lies along 100%"),
        (np.where(RADIUS > 28, 0, TOWN - 1), 0, "urban code 0 runs all round"),
    ],
)
def test_a_frame_that_may_be_a_class_is_refused_until_the_study_says(classes, urban, message):
    with pytest.raises(InputError, match=message):
        gaps_in(classes, urban=[urban])
    assert not gaps_in(classes, urban=[urban], nodata_stated=True).any()
    assert not gaps_in(classes, urban=[urban], masked=True).any()
