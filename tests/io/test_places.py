"""Where a raster lies and how large its cells are, however its file says so."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS as Crs
from scipy.io import netcdf_file

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.io.layers import read_areas
from gsvm_gpu.io.rasters import read_grid, read_raster, write_raster
from gsvm_gpu.io.study import LayerSpec
from tests.study_files import CRS, NORTH, SHAPE, TRANSFORM, WEST, save_raster

GRID = Grid(SHAPE, TRANSFORM, Crs.from_user_input(CRS))
VALUES = np.random.default_rng(0).random(SHAPE, np.float32)
DEGREES = Grid(SHAPE, Affine(0.01, 0, -75, 0, -0.01, 40), Crs.from_epsg(4326))


def read(path, grid=GRID, **options):
    return read_raster(LayerSpec(path=path, **options), grid, continuous=True)


def grid_at(longitude, latitude, crs, side):
    (x,), (y,) = warp.transform("EPSG:4326", crs, [longitude], [latitude])
    transform = Affine(side, 0, x - 40 * side, 0, -side, y + 30 * side)
    return Grid(SHAPE, transform, Crs.from_user_input(crs))


@pytest.mark.parametrize("place", [(114.3, 30.6), (151.2, -33.9), (-150, 61)])
@pytest.mark.parametrize("crs", ["ESRI:54009", "ESRI:54008", "EPSG:6933", "EPSG:8857"])
def test_an_equal_area_cell_has_its_nominal_area(crs, place):
    assert grid_at(*place, crs, 100).cell_area == 10_000


def test_other_cells_have_their_area_on_the_ground():
    assert grid_at(10, 60, "EPSG:3857", 100).cell_area == pytest.approx(50.04 * 50.13, 1e-2)
    feet = Crs.from_wkt('LOCAL_CS["site",UNIT["foot",0.3048]]')
    local = Grid(SHAPE, Affine.scale(100, -100), feet)
    assert (*local.cell_size, local.cell_area) == pytest.approx((30.48, 30.48, 30.48**2))


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.rst", "RST")])
def test_degrees_with_no_crs_are_degrees(tmp_path, name, driver):
    path = save_raster(tmp_path / name, VALUES, DEGREES.transform, None, driver)
    assert read_grid(LayerSpec(path=path)).cell_size == pytest.approx(DEGREES.cell_size)


@pytest.mark.parametrize("transform", [TRANSFORM, Affine(1, 0, 0, 0, -1, 60)])
def test_a_plane_grid_is_read_like_one_with_no_crs(tmp_path, transform):
    path = save_raster(tmp_path / "a.rst", VALUES, transform, None, "RST")
    np.testing.assert_array_equal(read(path).values, VALUES)


def test_a_layer_with_a_crs_fits_plane_land_maps(tmp_path):
    plane = read_grid(
        LayerSpec(path=save_raster(tmp_path / "a.rst", VALUES, crs=None, driver="RST"))
    )
    np.testing.assert_array_equal(
        read(save_raster(tmp_path / "b.tif", VALUES), plane).values, VALUES
    )


def save_netcdf(path, grid, names=("y", "x"), south_up=False, swapped=False, **variables):
    x = grid.locate(np.arange(SHAPE[1]) + 0.5, 0)[0] if grid else None
    y = grid.locate(0, np.arange(SHAPE[0]) + 0.5)[1][:: -1 if south_up else 1] if grid else None
    with netcdf_file(path, "w") as file:
        for name, size, centres in zip(names, SHAPE, (y, x), strict=True):
            file.createDimension(name, size)
            if grid:
                file.createVariable(name, "d", (name,))[:] = centres
        for name, values in variables.items():
            values = values[::-1] if south_up else values
            stored = file.createVariable(name, "f", names[::-1] if swapped else names)
            stored[:] = values.T if swapped else values
    return path


@pytest.mark.parametrize("south_up", [False, True])
@pytest.mark.parametrize(
    ("grid", "names", "swapped"),
    [
        (GRID, ("y", "x"), False),
        (GRID, ("y", "x"), True),
        (DEGREES, ("y", "x"), False),
        (DEGREES, ("lat", "lon"), False),
        (DEGREES, ("lat", "lon"), True),
    ],
)
def test_a_plain_netcdf_is_the_right_way_up(tmp_path, grid, names, south_up, swapped):
    path = save_netcdf(tmp_path / "a.nc", grid, names, south_up, swapped, height=VALUES)
    np.testing.assert_array_equal(read(path, grid).values, VALUES)
    assert read_grid(LayerSpec(path=path)).transform.almost_equals(grid.transform)


@pytest.mark.parametrize("grid", [None, Grid(SHAPE, Affine.translation(-0.5, -0.5))])
def test_a_netcdf_without_true_coordinates_starts_at_the_top(tmp_path, grid):
    path = save_netcdf(tmp_path / "a.nc", grid, height=VALUES)
    np.testing.assert_array_equal(read(path).values, VALUES)


def test_a_netcdf_variable_is_chosen_by_name(tmp_path):
    path = save_netcdf(tmp_path / "a b.nc", GRID, flags=0 * VALUES, height=VALUES)
    np.testing.assert_array_equal(read(path, variable="height").values, VALUES)
    with pytest.raises(InputError, match=r'variables flags, height.*variable = "flags"'):
        read(path)
    with pytest.raises(InputError, match=r"no variable 'heigth'.*\"height\".*flags, height"):
        read(path, variable="heigth")


@pytest.mark.parametrize(
    ("longitude", "crs", "side"),
    [
        (-75, "EPSG:32618", 30),
        (-75, "EPSG:4326", 0.01),
        (0, "EPSG:32630", 3000),
        (0, "EPSG:4326", 0.05),
        (180, "EPSG:32660", 3000),
    ],
)
@pytest.mark.parametrize("west", [0, -180])
def test_longitudes_may_start_anywhere(tmp_path, west, longitude, crs, side):
    waves = np.sin(np.radians(5 * (west + 0.5 + np.indices((180, 360))[1])))
    path = save_raster(tmp_path / "a.tif", waves, Affine(1, 0, west, 0, -1, 90), "EPSG:4326")
    grid = grid_at(longitude, 40, crs, side)
    rows, columns = np.indices(SHAPE).reshape(2, -1) + 0.5
    longitudes = warp.transform(crs, "EPSG:4326", *grid.locate(columns, rows))[0]
    expected = np.sin(np.radians(5 * np.reshape(longitudes, SHAPE)))
    np.testing.assert_allclose(read(path, grid).values, expected, atol=2e-3)


def test_a_region_east_of_180_lies_in_the_west(tmp_path):
    path = save_raster(tmp_path / "a.tif", VALUES, Affine(0.01, 0, 285, 0, -0.01, 40), "EPSG:4326")
    assert read_grid(LayerSpec(path=path)) == DEGREES
    np.testing.assert_array_equal(read(path, DEGREES).values, VALUES)


@pytest.mark.parametrize("side", [30, 10])
def test_only_the_studys_part_of_a_huge_file_is_read(tmp_path, side):
    parts, offset = 30 // side, 1_000_000
    save_raster(tmp_path / "part.tif", VALUES.repeat(parts, 0).repeat(parts, 1))
    size = f'xSize="{80 * parts}" ySize="{60 * parts}"'
    (tmp_path / "a.vrt").write_text(
        f'<VRTDataset rasterXSize="1300000" rasterYSize="1100000"><SRS>{CRS}</SRS><GeoTransform>'
        f"{WEST - side * offset},{side},0,{NORTH + side * offset},0,{-side}</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
        '<SourceFilename relativeToVRT="1">part.tif</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{offset}" yOff="{offset}" {size}/>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    np.testing.assert_allclose(read(tmp_path / "a.vrt").values, VALUES, 1e-6)


def test_zone_ids_stay_exact_when_resampled(tmp_path):
    ids = 2**60 + np.indices((30, 40))[1] // 20
    path = save_raster(tmp_path / "a.tif", ids, Affine(60, 0, WEST, 0, -60, NORTH))
    assert read_areas(LayerSpec(path=path), GRID).names == (str(2**60), str(2**60 + 1))
    assert read_areas(LayerSpec(path=path, values=[str(2**60 + 1)]), GRID).index.sum() == 2400


def test_a_crs_that_geotiff_cannot_hold_is_kept_beside_the_result(tmp_path):
    odd = Crs.from_user_input("+proj=eqearth +lon_0=33 +datum=WGS84")
    for crs, files in (odd, 2), (GRID.crs, 1):
        write_raster(tmp_path / "a.tif", VALUES, Grid(SHAPE, TRANSFORM, crs), nodata=None)
        with rasterio.open(tmp_path / "a.tif") as file:
            assert (file.crs, len(file.files)) == (crs, files)
