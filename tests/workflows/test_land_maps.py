"""Land maps whose frames or legends differ, and rasters of the year each cell was built."""

import numpy as np
import pytest
from affine import Affine

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study import load_study
from gsvm_gpu.workflows.landscape import Landscape
from tests.study_files import RADII, SHAPE, driver, land, save_raster, write_study

ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(ROWS - 30, COLUMNS - 30)
OUTSIDE = np.hypot((ROWS - 30) / 30, (COLUMNS - 40) / 40) > 0.97


def with_maps(folder, maps, overrides=None, **options):
    for year, classes in maps.items():
        save_raster(folder / f"{year}.tif", classes, **options)
    return Landscape(load_study(write_study(folder), overrides))


def test_a_frame_of_0_is_not_land(tmp_path):
    region = with_maps(tmp_path, {year: land(year) * ~OUTSIDE for year in RADII})
    for year in RADII:
        np.testing.assert_array_equal(region.state(year).valid, ~OUTSIDE)


def test_one_key_says_what_a_doubtful_0_is_on_every_map(tmp_path):
    maps = {year: land(year) % 3 + land(year) // 2 * (ROWS % 2) * (COLUMNS < 70) for year in RADII}
    with pytest.raises(InputError, match=r"2000.tif: the value 0 .* nodata = 0 under \[land\]"):
        with_maps(tmp_path, maps).state(2000)
    assert (with_maps(tmp_path, {}, {"land.nodata": 0}).state(2010).valid == (COLUMNS < 70)).all()
    assert with_maps(tmp_path, {}, {"land.nodata": "none"}).state(2010).valid.all()
    sea = {"exclude.sea": {"of": "land", "values": [0]}}
    assert (with_maps(tmp_path, {}, sea).excluded == (COLUMNS >= 70)).all()


def test_open_land_where_the_earlier_map_has_its_frame_is_refused(tmp_path):
    maps = {2000: np.where(OUTSIDE, 255, land(2000) == 1).astype("u1"), 2010: land(2010) == 1}
    with pytest.raises(InputError, match=r"2010.tif has 0 wherever .*land\.mask"):
        with_maps(tmp_path, maps).state(2010)


def test_maps_of_0_and_1_that_end_where_a_driver_does_are_refused(tmp_path):
    save_raster(tmp_path / "dem.tif", np.where(OUTSIDE, np.nan, 100.0 + ROWS))
    save_raster(tmp_path / "outside.tif", OUTSIDE)
    dem, villages = {"drivers.dem": "dem.tif"}, (ROWS % 3 == 0) & (COLUMNS % 3 == 0)
    towns = {year: land(year) == 1 for year in RADII}
    clipped = {year: town | (villages & ~OUTSIDE) for year, town in towns.items()}
    with pytest.raises(InputError, match=r"2010.tif has 0 wherever the driver dem .*land\.mask"):
        with_maps(tmp_path, clipped, dem).drivers(2010)
    for maps, answer in (
        (clipped, {"land.nodata": "none"}),
        (clipped, {"exclude.sea": "outside.tif"}),
        (towns, {}),
        ({year: town | villages for year, town in towns.items()}, {}),
    ):
        assert len(with_maps(tmp_path, maps, dem | answer).drivers(2010).gaps) == OUTSIDE.sum()


@pytest.mark.parametrize("year", [2000, 2010])
def test_0_on_one_map_alone_may_be_clouds(tmp_path, year):
    clouds = np.hypot(ROWS - 10, COLUMNS - 55) < 5
    with pytest.raises(InputError, match=rf"{year}.tif has 0 on 1.4% .* nodata = 0"):
        with_maps(tmp_path, {year: land(year) * ~clouds}).state(2010)
    assert (with_maps(tmp_path, {}, {"land.nodata": 0}).state(year).valid == ~clouds).all()


def test_a_doubtful_frame_round_a_driver_or_incentive_is_refused_only_on_land(tmp_path):
    steps = np.where(OUTSIDE, 0, 1.0 + ROWS // 20)
    save_raster(tmp_path / "steps.tif", steps)
    layers = {"drivers.price": "steps.tif", "incentives.plan": "steps.tif"}
    with pytest.raises(InputError, match=r"frame of 0 that covers 2\d% .* drivers\.price"):
        with_maps(tmp_path, {}, layers).drivers(2010)
    with pytest.raises(InputError, match=r"steps.tif is 0 in 2\d% .* nodata = 0"):
        _ = with_maps(tmp_path, {}, layers).incentive
    region = with_maps(tmp_path, {year: land(year) * ~OUTSIDE for year in RADII}, layers)
    for read in driver(region.drivers(2010), "price"), region.incentive:
        np.testing.assert_array_equal(read[~OUTSIDE], steps[~OUTSIDE])


def test_classes_a_rounding_from_whole_are_whole_and_others_are_shown_exactly(tmp_path):
    region = with_maps(tmp_path, {2000: land(2000) * np.float32(1.0000001)})
    np.testing.assert_array_equal(region.state(2000).classes.read(slice(None)), land(2000))
    with pytest.raises(InputError, match=r"value 2\.000008;"):
        with_maps(tmp_path, {2000: land(2000) * np.float32(1.000004)}).state(2000)


def test_cells_too_small_for_metres_need_a_crs(tmp_path):
    with pytest.raises(InputError, match=r"cells 0\.001 wide.*crs ="):
        with_maps(tmp_path, {2000: land(2000)}, transform=Affine.scale(1e-3, -1e-3), crs=None)


@pytest.mark.parametrize("codes", [(2, 1, 3), (1, 3, 2), (1, 20, 30), (1, 2, 7), (1, 2, 1)])
def test_another_legend_is_refused_until_it_is_recoded(tmp_path, codes):
    recoded = np.array([0, *codes], np.uint8)[land(2010)]
    with pytest.raises(InputError, match=r"2010.tif seems to have another legend.*recode"):
        with_maps(tmp_path, {2010: recoded}).state(2010)
    recode = {str(new): old for old, new in enumerate(codes, 1)} if len(set(codes)) == 3 else {}
    state = with_maps(tmp_path, {}, {"land.maps.2010.recode": recode}).state(2010)
    np.testing.assert_array_equal(
        state.classes.read(slice(None)), land(2010) if recode else recoded
    )


def test_noise_and_an_end_map_of_urban_land_alone_are_no_other_legend(tmp_path):
    random = np.random.default_rng(0)
    noisy = np.where(random.random(SHAPE) < 0.5, random.integers(1, 4, SHAPE, "u1"), land(2010))
    region = with_maps(tmp_path, {2010: noisy, 2020: land(2020) == 1})
    assert (region.urban(2010) == (noisy == 1)).all()
    assert (region.urban(2020) == (land(2020) == 1)).all()


BUILT = np.where(RADIUS < 15, np.clip(1975 + 3 * RADIUS, 1985, 2015), 0).astype("i2")


def from_years(folder, values, built, end=2015, demand='"observed"', nodata=None):
    save_raster(folder / "built.tif", values, nodata=nodata)
    (folder / "study.toml").write_text(
        f'land.built = {{ path = "built.tif", {built} }}\ncalibrate.period = [1990, 2005]\n'
        f"simulate = {{ period = [2005, {end}], demand = {demand} }}"
    )
    return Landscape(load_study(folder / "study.toml"))


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize(
    ("codes", "built"),
    [
        (BUILT, 'coding = "year"'),
        (BUILT, 'coding = "wsf"'),
        (34 - (BUILT - 1985), 'coding = "gaia"'),
        (38 - (BUILT - 1985), 'coding = "gaia", last_year = 2022'),
        (np.where(RADIUS < 2, 1, 3 + (BUILT - 1985)), 'coding = "gisa"'),
    ],
)
def test_a_raster_of_years_gives_a_map_for_each_year(tmp_path, codes, built, nodata):
    region = from_years(tmp_path, codes * (BUILT > 0), built, nodata=nodata)
    assert region.years == (1990, 2005, 2015)
    for year in region.years:
        assert region.state(year).valid.all()
        np.testing.assert_array_equal(region.urban(year), (BUILT > 0) & (year >= BUILT))


def test_a_raster_of_years_keeps_its_frame_apart_from_land_never_built_on(tmp_path):
    region = from_years(tmp_path, np.where(OUTSIDE, -9999, BUILT), 'coding = "wsf"', nodata=0)
    np.testing.assert_array_equal(region.state(2005).valid, ~OUTSIDE)


@pytest.mark.parametrize("built", ["years = [1995]", 'coding = "wsf", years = [1995]'])
def test_a_raster_of_years_has_no_map_of_the_future(tmp_path, built):
    assert from_years(tmp_path, BUILT, built, 2030, 100).years == (1990, 1995, 2005)
    with pytest.raises(InputError, match=r"after 2015|covers 1985 to 2015"):
        from_years(tmp_path, BUILT, built, 2030).state(2030)


def test_a_raster_of_years_in_the_wrong_coding_or_under_maps_is_explained(tmp_path):
    with pytest.raises(InputError, match=r'value 38, which with coding = "gaia".*last_year'):
        from_years(tmp_path, (2023 - BUILT) * (BUILT > 0), 'coding = "gaia"').state(1990)
    with pytest.raises(InputError, match=r"same raster, built\.tif.*built = "):
        with_maps(tmp_path, {}, {"land.maps.2000": "built.tif", "land.maps.2010": "built.tif"})
