import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS as Crs

from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.errors import InputError, OutputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io import tiff_blocks
from gsvm_gpu.io.rasters import read_grid, read_raster, write_raster
from gsvm_gpu.io.study import LayerSpec
from tests.study_files import CRS, NORTH, SHAPE, TRANSFORM, WEST, save_raster

GRID = Grid(SHAPE, TRANSFORM, Crs.from_user_input(CRS))
VALUES = np.random.default_rng(0).random(SHAPE, np.float32)


def placed(west=0, north=0, side=30):
    return Affine(side, 0, WEST + west, 0, -side, NORTH + north)


def read(path, continuous=True, **options):
    return read_raster(LayerSpec(path=path, **options), GRID, continuous=continuous)


@pytest.mark.parametrize(
    ("values", "transform", "crs", "said"),
    [
        (np.pad(VALUES, 3), placed(-90, 90), CRS, "another extent"),
        (VALUES[::-1], Affine(30, 0, WEST, 0, 30, NORTH - 1800), CRS, "flipped"),
        (VALUES[:, ::-1], Affine(-30, 0, WEST + 2400, 0, -30, NORTH), CRS, "flipped"),
        (VALUES.T, Affine(0, 30, WEST, -30, 0, NORTH), CRS, "nearest"),
        (VALUES, placed(0, 10), CRS, "10 m off"),
        (VALUES, placed(0, 10), "+proj=utm +zone=33 +ellps=GRS80", "10 m off"),
        (VALUES, placed(14, -14), None, "no CRS"),
        (VALUES, Affine.identity(), None, "cell by cell"),
    ],
)
def test_values_are_kept_exactly(tmp_path, values, transform, crs, said):
    layer = read(save_raster(tmp_path / "a.tif", values, transform, crs))
    np.testing.assert_array_equal(layer.values, VALUES)
    assert layer.valid.all()
    assert said in layer.alignment


def test_cells_beyond_a_smaller_layer_are_not_valid(tmp_path):
    layer = read(save_raster(tmp_path / "a.tif", VALUES[5:20, 7:], placed(210, -150)))
    np.testing.assert_array_equal(layer.values[layer.valid], VALUES[5:20, 7:].ravel())
    assert layer.valid[5:20, 7:].all() and not layer.values[~layer.valid].any()


@pytest.mark.parametrize("continuous", [False, True])
def test_whole_numbers_are_0_where_they_are_nodata(tmp_path, continuous):
    codes = np.where(VALUES > 0.5, 2**31, 1000 * VALUES).astype(np.uint32)
    layer = read(save_raster(tmp_path / "a.tif", codes, nodata=2**31), continuous)
    np.testing.assert_array_equal(layer.valid, VALUES <= 0.5)
    np.testing.assert_array_equal(layer.values, codes % 2**31)


def test_coarse_classes_repeat_and_fine_numbers_average(tmp_path):
    classes = np.arange(1200, dtype=np.int32).reshape(30, 40) + 2**30
    layer = read(save_raster(tmp_path / "a.tif", classes, placed(side=60)), continuous=False)
    np.testing.assert_array_equal(layer.values, classes.repeat(2, 0).repeat(2, 1))
    fine = np.random.default_rng(1).random((180, 240))
    layer = read(save_raster(tmp_path / "b.tif", fine, placed(side=10)))
    np.testing.assert_allclose(layer.values, fine.reshape(60, 3, 80, 3).mean((1, 3)), 1e-5)


def test_a_layer_of_the_whole_world_is_reprojected(tmp_path):
    latitudes = (89.5 - np.indices((180, 360))[0]).astype(np.float32)
    layer = read(
        save_raster(tmp_path / "a.tif", latitudes, Affine(1, 0, -180, 0, -1, 90), "EPSG:4326")
    )
    expected = warp.transform(CRS, "EPSG:4326", [WEST + 15], [NORTH - 15])[1][0]
    assert layer.values[0, 0] == pytest.approx(expected, abs=1e-4)
    assert "bilinear" in layer.alignment


@pytest.mark.parametrize(
    ("driver", "name"),
    [("AAIGrid", "a.asc"), ("HFA", "a.img"), ("RST", "a.rst"), ("GTiff", "武汉 #1 (é)!.tif")],
)
def test_other_formats_and_names(tmp_path, driver, name):
    path = save_raster(tmp_path / f"a{name[-4:]}", VALUES, driver=driver).rename(tmp_path / name)
    np.testing.assert_allclose(read(path).values, VALUES)


def test_every_kind_of_nodata(tmp_path):
    values = VALUES.copy()
    values[0, :5] = np.nan, np.inf, -3.4028231e38, -9999.9, -1
    path = save_raster(tmp_path / "a.tif", values, nodata=-9999.9)
    assert np.flatnonzero(~read(path).valid).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(~read(path, nodata=-1).valid).tolist() == [0, 1, 2, 4]


def test_masks_and_scales_are_honoured(tmp_path):
    with rasterio.open(save_raster(tmp_path / "a.tif", np.full(SHAPE, 7, np.int16)), "r+") as file:
        file.scales, file.offsets = [0.5], [1]
        file.write_mask(VALUES > 0.5)
    np.testing.assert_array_equal(read(tmp_path / "a.tif").values, 4.5 * (VALUES > 0.5))


@pytest.mark.parametrize(
    ("values", "transform", "crs", "message"),
    [
        (VALUES, placed(9000), CRS, r"a.tif does not overlap.*509000 to 511400.*500000 to 502400"),
        (VALUES, TRANSFORM, "EPSG:32634", "does not overlap"),
        (VALUES, TRANSFORM, "EPSG:4326", "does not overlap"),
        (VALUES, placed(16), None, "Cannot place .*a.tif: it has no CRS"),
        (VALUES, placed(side=31), None, "Cannot place"),
        (np.stack([VALUES] * 2), TRANSFORM, CRS, "2 bands"),
    ],
)
def test_doubtful_layers_are_refused(tmp_path, values, transform, crs, message):
    with pytest.raises(InputError, match=message):
        read(save_raster(tmp_path / "a.tif", values, transform, crs))


def test_a_stated_crs_and_band_settle_the_doubt(tmp_path):
    path = save_raster(tmp_path / "a.tif", np.stack([VALUES * 0, VALUES]), placed(30), None)
    np.testing.assert_array_equal(read(path, crs=CRS, band=2).values[:, 1:], VALUES[:, :-1])


@pytest.mark.parametrize("kept", [0, 10, 9000])
def test_a_cut_file_is_named(tmp_path, kept):
    path = save_raster(tmp_path / "a.tif", VALUES)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read .*a.tif"):
        read(path)


def test_an_absurd_header_is_refused(tmp_path):
    path = tmp_path / "a.vrt"
    path.write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000">'
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(InputError, match="limit is 68,719,476,736"):
        read_grid(LayerSpec(path=path))


def test_written_rasters_are_cogs_with_the_same_bytes_from_any_thread(tmp_path):
    grid = Grid((700, 1100), TRANSFORM, GRID.crs)
    values = np.random.default_rng(0).choice(np.array([0, 9, 255], np.uint8), grid.shape)
    with limit_threads(3):
        write_raster(tmp_path / "0.tif", values, grid, nodata=255)
        map_threads(lambda n: write_raster(tmp_path / f"{n}.tif", values, grid, nodata=255), [1, 2])
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    with rasterio.open(tmp_path / "0.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.transform, file.crs, file.nodata) == (TRANSFORM, GRID.crs, 255)
        np.testing.assert_array_equal(file.read(1), values)
        assert set(np.unique(file.read(1, out_shape=(350, 550)))) == {0, 9, 255}


@pytest.mark.parametrize(
    ("shape", "overviews"),
    [((1, 1), 0), ((512, 300), 0), ((513, 300), 1), ((1025, 1024), 2), ((1, 2500), 5)],
)
def test_overviews_halve_down_to_one_tile_and_hold_the_maps_own_cells(tmp_path, shape, overviews):
    cells = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    write_raster(tmp_path / "a.tif", cells, Grid(shape, TRANSFORM, GRID.crs), nodata=np.nan)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert len(file.overviews(1)) == overviews
    for level in range(overviews):
        with rasterio.open(tmp_path / "a.tif", overview_level=level) as file:
            small = file.read(1)
        source = np.array(np.divmod(small, shape[1]))
        scale = np.divide(shape, small.shape)[:, None, None]
        assert not (small % 1).any()
        assert (np.abs(source - scale * np.indices(small.shape)) <= scale).all()


def test_a_device_array_gives_the_same_file(tmp_path, cuda):
    for values in VALUES, VALUES > 0.5:
        write_raster(tmp_path / "host.tif", values, GRID, nodata=None)
        write_raster(tmp_path / "device.tif", cuda.asarray(values), GRID, nodata=None)
        assert (tmp_path / "host.tif").read_bytes() == (tmp_path / "device.tif").read_bytes()


def test_gdals_own_errors_become_ours(tmp_path, monkeypatch):
    off_the_earth = Grid(SHAPE, placed(1e9), GRID.crs)
    assert np.isnan(off_the_earth.ground_size(0)).all()
    monkeypatch.setitem(tiff_blocks._FORMAT, "compress", "jpeg")  # which cannot hold float32
    with limit_threads(1), pytest.raises(OutputError, match=r"Cannot write .*a\.tif"):
        write_raster(tmp_path / "a.tif", VALUES, GRID, nodata=None)


@pytest.mark.parametrize(
    ("crs", "transform", "size"),
    [
        (CRS, TRANSFORM, (30, 30)),
        ("EPSG:2263", Affine(100, 0, 1e6, 0, -100, 2e5), (30.48, 30.48)),
        ("EPSG:4326", Affine(0.001, 0, 10, 0, -0.001, 60.03), (111.412, 55.8)),
        ("EPSG:3857", Affine(100, 0, 0, 0, -100, 8_402_738), (50.04, 50.13)),
    ],
)
def test_cell_sizes_are_metres_on_the_ground(crs, transform, size):
    assert Grid(SHAPE, transform, Crs.from_user_input(crs)).cell_size == pytest.approx(size, 1e-3)


def test_coordinates_and_strips():
    assert GRID.coordinates(np.array([0, 163])).tolist() == [[0, 0], [3, 2]]
    assert Grid(SHAPE, Affine.scale(10, -25)).coordinates(np.array([163])).tolist() == [[3, 5]]
    assert [(rows.start, rows.stop) for rows in GRID.strips(2000)] == [(0, 25), (25, 50), (50, 60)]
