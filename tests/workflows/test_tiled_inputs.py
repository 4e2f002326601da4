"""A study's inputs in tiny tiles: the same grids, notes and errors as in memory."""

from contextlib import nullcontext
from dataclasses import asdict

import numpy as np
import pytest
import scipy
from affine import Affine
from rasterio.crs import CRS as Crs
from rasterio.features import rasterize

import gsvm_gpu
from gsvm_gpu.backends import Backend
from gsvm_gpu.drivers import decay, interpolation, slivers
from gsvm_gpu.drivers.distance import distance_to, fill_gaps
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.areas import cell_areas
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.tiles import is_tiled
from gsvm_gpu.io import bands, resampling
from gsvm_gpu.io.gaps import Meaning, frame_of, without_gaps
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.layers import read_features
from gsvm_gpu.io.rasters import read_marks, read_raster
from gsvm_gpu.io.study import LayerSpec, load_study
from gsvm_gpu.progress import Record, listening
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.review import examine, value_ranges
from tests.small_city import contents
from tests.study_files import (
    CRS,
    NORTH,
    RADII,
    SHAPE,
    TRANSFORM,
    WEST,
    centre,
    driver,
    land,
    landscape,
    save_raster,
    save_vector,
    write_study,
)
from tests.tiling import tiled, tiles_of, untiled

GRID = Grid(SHAPE, TRANSFORM, Crs.from_user_input(CRS))
ROWS, COLUMNS = np.indices(SHAPE)
OUTSIDE = np.hypot(ROWS - 30, (COLUMNS - 40) / 1.35) > 28


def heights(shape=SHAPE):
    rows, columns = np.indices(shape)
    return (500 + 40 * np.sin(rows / 7) + 30 * np.cos(columns / 5) + rows).astype(np.float32)


def assert_the_same_in_tiles(work, cells):
    """`work` gives a dict of grids and plain values, or raises InputError. Returns that."""
    outcomes = []
    for context in nullcontext(), tiles_of(cells):
        with context, listening(record := Record()):
            try:
                found = work()
            except InputError as error:
                found = {"error": str(error)}
            grids = {key: each for key, each in found.items() if getattr(each, "ndim", 0) == 2}
            assert all(is_tiled(grid) == bool(outcomes) for grid in grids.values())
            grids = {key: untiled(grid) for key, grid in grids.items()}
            bits = {key: (grid.dtype, grid.tobytes()) for key, grid in grids.items()}
            outcomes.append(found | bits | {"notes": record.notes})
    assert [key for key, each in outcomes[0].items() if each != outcomes[1][key]] == []
    return outcomes[1] | grids


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (TRANSFORM, CRS),
        (TRANSFORM @ Affine.translation(-7, 19), CRS),
        (TRANSFORM @ Affine(1, 0, 3, 0, -1, 55), CRS),
        (TRANSFORM @ Affine(0.7, 0, 5.2, 0, 0.7, 9.1), CRS),
        (Affine(0.0004, 0, 15.002, 0, -0.0003, 49.651), "EPSG:4326"),
    ],
)
def test_rasters_come_onto_the_grid_alike(tmp_path, monkeypatch, transform, crs):
    monkeypatch.setattr(resampling, "_BLOCK_CELLS", 2000)
    monkeypatch.setattr(resampling, "_HELD_CELLS", 1500)
    values = np.where(OUTSIDE, np.float32(0), heights())
    values[20:24, 30:50] = -9999
    blocks = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    spec = LayerSpec(path=save_raster(tmp_path / "a.tif", values, transform, crs, **blocks))

    def read():
        layer = read_raster(spec, GRID, continuous=True)
        return vars(layer) | {"marks": read_marks(spec, GRID, lambda values: values > 540)}

    found = assert_the_same_in_tiles(read, 560)
    assert found["values"][found["valid"]].min() > 400
    assert found["marks"].any()


def test_each_row_of_blocks_is_read_once(tmp_path, monkeypatch):
    path = save_raster(tmp_path / "a.tif", heights(), tiled=True, blockxsize=16, blockysize=16)
    read, stored = [], bands._FileBand._stored
    monkeypatch.setattr(
        bands._FileBand, "_stored", lambda *given: read.append(given[1].start) or stored(*given)
    )
    with tiles_of(3 * SHAPE[1]):
        values = read_raster(LayerSpec(path=path), GRID, continuous=True).values
        np.testing.assert_array_equal(untiled(values), heights())
    assert sorted(read) == [0, 16, 32, 48]


def test_a_mosaic_is_read_by_tiles(tmp_path):
    sources = ""
    for top in 0, 25:
        save_raster(tmp_path / f"{top}.tif", heights()[top : top + 25])
        sources += (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{top}.tif</SourceFilename>'
            '<SrcRect xOff="0" yOff="0" xSize="80" ySize="25"/>'
            f'<DstRect xOff="0" yOff="{top}" xSize="80" ySize="25"/></SimpleSource>'
        )
    (path := tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="80" rasterYSize="60"><VRTRasterBand dataType="Float32" band="1">'
        f"<NoDataValue>-1</NoDataValue>{sources}</VRTRasterBand></VRTDataset>"
    )
    spec = LayerSpec(path=path)
    found = assert_the_same_in_tiles(lambda: vars(read_raster(spec, GRID, continuous=True)), 160)
    np.testing.assert_array_equal(found["values"], heights() * (ROWS < 50))


def test_a_changed_file_is_read_anew(tmp_path):
    spec = LayerSpec(path=save_raster(tmp_path / "a.tif", land(2000)))
    with tiles_of(1000):
        before = read_raster(spec, GRID).values
        save_raster(spec.path, land(2020), compress="deflate")
        np.testing.assert_array_equal(untiled(read_raster(spec, GRID).values), land(2020))
        np.testing.assert_array_equal(untiled(before), land(2000))


def test_an_array_is_read_by_tiles_and_left_unchanged():
    values = np.where(OUTSIDE, np.float32(-9999), heights())
    spec = LayerSpec(path=InMemory("drivers.a", values))
    found = assert_the_same_in_tiles(lambda: vars(read_raster(spec, GRID, continuous=True)), 900)
    np.testing.assert_array_equal(found["valid"], ~OUTSIDE)
    assert values.min() == -9999


@pytest.mark.parametrize("seed", range(8))
def test_gaps_get_the_same_verdict(seed):
    random = np.random.default_rng(seed)
    meaning = [Meaning(continuous=True), Meaning(urban=(1,)), Meaning()][seed % 3]
    values = heights() if meaning.continuous else land(2020).astype(np.int16)
    values[OUTSIDE] = [0, 255, 99, -1][seed % 4]
    values[random.random(SHAPE) < 0.01] = random.choice([0, 255, 9999, -999])

    def judge():
        grids = values.copy(), np.ones(SHAPE, bool)
        *grids, gaps = without_gaps(*map(as_read.pop(0), grids), meaning)
        return dict(enumerate(grids)) | {"gaps": [(gap.value, gap.doubtful) for gap in gaps]}

    as_read = [np.asarray, tiled]
    assert_the_same_in_tiles(judge, 400 + 170 * seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_frame_winds_across_seams(seed):
    random = np.random.default_rng(seed)
    cells, valid = random.random((2, 17, 23)) < np.reshape([0.33, 0.95], (2, 1, 1))
    patches = scipy.ndimage.label(cells | ~valid, np.ones((3, 3)))[0]
    at_edge = np.isin(patches, np.r_[patches[[0, -1]].ravel(), patches[:, [0, -1]].ravel()])
    with tiles_of(23 * (seed + 1)):
        frame = untiled(frame_of(tiled(cells), tiled(valid)))
    np.testing.assert_array_equal(frame, cells & at_edge)


def test_cell_areas_are_the_same():
    grid = Grid((90, 70), Affine(0.1, 0, 10, 0, -0.1, 60), Crs.from_epsg(4326))
    assert_the_same_in_tiles(lambda: {"areas": cell_areas(grid, Backend("cpu"))}, 500)


@pytest.mark.parametrize("kind", ["points", "lines", "polygons"])
def test_shapes_are_burnt_in_bands_as_at_once(tmp_path, monkeypatch, kind):
    shapely = pytest.importorskip("shapely")
    features = pytest.importorskip("gsvm_gpu.io.vectors.features")
    random = np.random.default_rng(0)
    places = np.stack(centre(*random.uniform(-10, 85, (2, 12, 2))), axis=-1)
    shapes = shapely.points(places[:, 0]) if kind == "points" else shapely.linestrings(places)
    if kind == "polygons":
        shapes = shapely.buffer(shapes, random.choice([4, 70], 12))
    spec = LayerSpec(path=save_vector(tmp_path / "a.gpkg", shapes))

    def burn():
        layer = read_features(spec, GRID)
        thin, amounts = layer.covered(thin=True), layer.amounts(None, GRID)
        return {"numbers": layer.numbered(), "thin": thin, "amounts": amounts}

    at_once = burn()
    monkeypatch.setattr(features, "_BAND_CELLS", 7 * SHAPE[1])
    found = assert_the_same_in_tiles(burn, 900)
    for key, grid in at_once.items():
        np.testing.assert_array_equal(found[key], grid)
    expected = rasterize(zip(shapes, range(1, 13), strict=True), SHAPE, transform=TRANSFORM)
    np.testing.assert_array_equal(found["numbers"], expected)


RASTER_STUDY = """
mask = "mask.tif"
[drivers]
height = { path = "height.tif", transform = "log" }
slope = { path = "height.tif", derive = "slope" }
soil = { path = "zones.tif", categorical = true }
to_shops = { path = "wide.tif", values = [1], derive = "distance" }
near = { path = "wide.tif", values = [1], derive = "buffer", radius = 100 }
lights = { path = "lights.tif", derive = "density", radius = 50, gaps = "nearest" }
pull = { of = "urban", derive = "density_distance", radius = 15 }
lake = { of = "land", values = [3], derive = "distance" }
income = { path = "zones.tif", table = "values.csv" }
smooth = { path = "zones.tif", table = "values.csv", derive = "idw" }
people = { path = "zones.tif", table = "values.csv", derive = "dasymetric" }
level = { path = "mask.tif" }
[roads]
maps = { 2000 = "roads.tif" }
planned = [{ path = "planned.tif", year = 2015, level = "first" }]
[zones]
path = "zones.tif"
[exclude]
lake = { of = "land", values = [3], buffer = 60 }
later = { zones = [2], from_year = 2016 }
[incentives]
shops = { path = "wide.tif", values = [1], buffer = 90, factor = 2 }
graded = { path = "factors.tif", zones = [1, 3] }
"""
VECTOR_STUDY = """
[drivers]
line = { path = "line.gpkg", derive = "distance", planned = [{ path = "plan.gpkg", year = 2012 }] }
busy = { path = "line.gpkg", derive = "density", radius = 60 }
rent = { path = "areas.gpkg", field = "rent" }
rents = { path = "areas.gpkg", field = "rent", derive = "density", radius = 40 }
[roads]
maps = { 2000 = "line.gpkg" }
[zones]
path = "areas.gpkg"
field = "name"
[exclude]
park = { path = "plan.gpkg", buffer = 100 }
[incentives]
rent = { path = "areas.gpkg", field = "rent" }
"""
SIMULATE = 'period = [2010, 2020]\ndemand = "trend"\nper_zone = true\npattern = 1'


def everything_of(study, backend):
    region = Landscape(load_study(study), backend)
    start, found = region.state(2010), examine(region)
    stack = region.drivers(2016, start.urban | region.state(2020).urban)
    return {
        **{name: driver_of(stack, name) for name in stack.names},
        "valid": start.valid,
        "urban": start.urban,
        "gaps": stack.gap_mask,
        "excluded": region.excluded,
        "incentive": region.incentive,
        "late": region.late_factors(2020),
        "roads": region.roads(2020),
        "zones": region.zones.index,
        "ranges": value_ranges(stack, start.developable),
        "demand": found.demand.by_zone.tolist(),
        "findings": (found.periods, found.separations, found.constraints, found.warnings),
    }


def driver_of(stack, name):
    return stack.layers[name].read(slice(None))


@pytest.fixture
def raster_study(tmp_path, monkeypatch):
    monkeypatch.setattr(decay, "_BLOCK_SIDE", 37)
    monkeypatch.setattr(interpolation, "_BAND_CELLS", 100)
    around, corner = np.random.default_rng(0).random((80, 100)), Affine.translation(-10, -10)
    save_raster(tmp_path / "wide.tif", around < 0.003, TRANSFORM @ corner)
    lights = np.where(around < 0.1, np.nan, heights(around.shape))
    save_raster(tmp_path / "lights.tif", lights, TRANSFORM @ corner)
    layers = {
        "mask": ROWS + COLUMNS > 15,
        "height": np.where(abs(ROWS - 2 * COLUMNS) < 9, np.nan, heights()),
        "zones": (1 + (ROWS > 28) * 2 + (COLUMNS > ROWS)).astype(np.uint8),
        "roads": (ROWS == 31) | (COLUMNS == 9),
        "planned": ROWS == COLUMNS,
        "factors": heights() / 500,
    }
    for name, values in layers.items():
        save_raster(tmp_path / f"{name}.tif", values)
    (tmp_path / "values.csv").write_text("zone,value\n1,10\n2,25\n3,70\n")
    return write_study(tmp_path, RASTER_STUDY, SIMULATE)


def test_a_study_of_rasters_is_the_same(raster_study):
    found = assert_the_same_in_tiles(lambda: everything_of(raster_study, Backend("cpu")), 13 * 80)
    assert "level is 1 on all open land" in str(found["findings"])


def test_a_study_is_the_same_on_the_gpu(raster_study, quick_cuda):
    assert "error" not in assert_the_same_in_tiles(
        lambda: everything_of(raster_study, quick_cuda), 2500
    )


def test_a_study_of_vectors_is_the_same(tmp_path):
    shapely = pytest.importorskip("shapely")
    save_vector(tmp_path / "line.gpkg", [shapely.LineString([centre(-9, 3), centre(66, 90)])])
    save_vector(tmp_path / "plan.gpkg", [shapely.Point(centre(44, 11))])
    areas = [
        shapely.box(WEST + 700 * n, NORTH - 1500, WEST + 700 * n + 650, NORTH) for n in (0, 1, 2)
    ]
    save_vector(tmp_path / "areas.gpkg", areas, name=["a", "b", "c"], rent=[1.5, np.nan, 3])
    study = write_study(tmp_path, VECTOR_STUDY, SIMULATE)
    found = assert_the_same_in_tiles(lambda: everything_of(study, Backend("cpu")), 23 * 80)
    assert found["gaps"].any()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda classes, year: np.where(OUTSIDE, 0, classes), ""),
        (lambda classes, year: np.where(np.minimum(ROWS, COLUMNS) < year - 1995, 0, classes), ""),
        (lambda classes, year: classes + 0.5, "expected whole numbers"),
        (lambda classes, year: classes if year < 2010 else 3 - classes % 3, "another legend"),
    ],
)
def test_odd_land_maps_are_judged_alike(tmp_path, change, error):
    for year in RADII:
        save_raster(tmp_path / f"{year}.tif", change(land(year), year))

    def read():
        state = landscape(tmp_path).state(2010)
        return {"valid": state.valid, "classes": state.classes.read(slice(None))}

    found = assert_the_same_in_tiles(read, 1300)
    assert error in found["error"] if error else "error" not in found


def test_gaps_are_filled_if_either_start_map_has_land_there(tmp_path):
    save_raster(tmp_path / "2000.tif", np.where(ROWS < 5, 255, land(2000)), nodata=255)
    save_raster(tmp_path / "a.tif", np.where(ROWS < 5, np.nan, heights()))
    stack = landscape(tmp_path, '[drivers]\na = { path = "a.tif" }').drivers(2010)
    np.testing.assert_array_equal(driver(stack, "a")[0], heights()[5])


@pytest.mark.parametrize("cell_size", [(30, 30), (45, 30), (20, 30)])
def test_slivers_are_filled_as_any_gaps_are(monkeypatch, cell_size):
    monkeypatch.setattr(slivers, "_MOST_GAPS", 1)
    random = np.random.default_rng(0)
    values, valid = random.random((19, 23), np.float32), random.random((19, 23)) < 0.25
    needed, expected = distance_to(valid, cell_size) < 3 * min(cell_size), values.copy()
    fill_gaps(expected, valid, cell_size)
    with tiles_of(50):
        for as_read in np.copy, tiled:
            found = slivers.filled_nearby(*map(as_read, (values, valid, needed)), cell_size)
            np.testing.assert_array_equal(untiled(found)[needed], expected[needed])
            far = map(as_read, (values, valid & (ROWS[:19, :23] < 9), needed))
            assert slivers.filled_nearby(*far, cell_size) is None


def test_change_and_check_are_the_same(tmp_path):
    degrees = Affine(0.1, 0, 10, 0, -0.1, 60)
    for year, classes in zip(RADII, map(land, (2000, 2020, 2010)), strict=True):
        save_raster(tmp_path / f"{year}.tif", classes, degrees, "EPSG:4326", nodata=255)
    save_raster(tmp_path / "a.tif", np.where(OUTSIDE, np.nan, heights()), degrees, "EPSG:4326")
    study = write_study(tmp_path, '[drivers]\na = { path = "a.tif" }')

    def describe():
        changed = gsvm_gpu.change(study, tmp_path / "out", device="cpu")
        return {"change": changed.transitions, "files": contents(changed.out)} | asdict(
            gsvm_gpu.check(study)
        )

    found = assert_the_same_in_tiles(describe, 1700)
    assert sum(row["reversed_cells"] or 0 for row in found["change"]) == np.sum(
        land(2010) != land(2020)
    )
    assert found["drivers"][0]["filled"] == OUTSIDE.sum()
