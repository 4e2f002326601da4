"""The files on request, the pages and the Python result of a run in tiles."""

import pickle

import numpy as np
import pytest
from affine import Affine
from rasterio import features

import gsvm_gpu
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.io import polygons
from gsvm_gpu.io.geotiff import write_raster
from gsvm_gpu.workflows.coefficient_maps import _nearest_samples
from gsvm_gpu.workflows.result_files import MapFile
from tests.small_city import QUICK, small_city
from tests.tiling import tiled, tiles_of, untiled

pyogrio, shapely = map(pytest.importorskip, ("pyogrio", "shapely"))

ASKED = QUICK | {"output": {"animation": True, "polygons": True, "years": [2020]}}
ASKED |= {"simulate.runs": 1, "simulate.save_runs": 1, "model.kind": "logistic"}
ASKED |= {"simulate.period": [2016, 2020], "simulate.demand": 90, "calibrate.period": [2008, 2016]}
KINDS = {
    "urban": {"scenarios": {"less": {"simulate": {"demand": 60}}}},
    "classes": {"transitions": {}, "simulate.period": [2016, 2024], "simulate.demand": "observed"},
}


@pytest.fixture(scope="module", params=KINDS)
def results(request, tmp_path_factory):
    """In memory and in tiles. The scratch folder is gone by the time that they are used."""
    study = small_city(tmp_path_factory.mktemp("city"))
    options = {"overrides": ASKED | KINDS[request.param], "device": "cpu", "threads": 1}
    whole = gsvm_gpu.run(study, study.parent / "whole", **options)
    with tiles_of(3333):
        return whole, gsvm_gpu.run(study, study.parent / "tiled", **options)


def test_every_map_and_page_has_the_same_bytes(results):
    whole, other = (each.out for each in results)
    kinds = ".tif", ".qml", ".xml", ".gif", ".html"
    names = [path.relative_to(whole) for path in whole.rglob("*") if path.suffix in kinds]
    assert len(names) > 20
    assert not [n for n in names if (whole / n).read_bytes() != (other / n).read_bytes()]
    expected, found = (pyogrio.raw.read(out / "polygons.gpkg")[2:] for out in (whole, other))
    np.testing.assert_equal(found, expected)


def test_a_tiled_result_reads_its_maps_from_their_files(results):
    whole, other = results
    packed = pickle.dumps(other.maps)
    assert len(packed) < 5000
    for maps in other.maps, pickle.loads(packed):
        assert list(maps) == list(whole.maps)
        for name, expected in whole.maps.items():
            assert (type(maps[name]), maps[name].dtype) == (type(expected), expected.dtype)
            np.testing.assert_array_equal(np.ma.filled(maps[name]), np.ma.filled(expected))
        np.testing.assert_array_equal(*(m.picture("urban", 40)[0] for m in (maps, whole.maps)))


def test_a_map_is_thinned_from_an_overview_and_never_read_from_a_later_run(tmp_path):
    values = np.arange(3000, dtype=np.int16).reshape(5, 600)
    grid = Grid(values.shape, Affine.scale(30, -30))
    write_raster(tmp_path / "year.tif", values, grid, nodata=-1)
    file = MapFile("year.tif", tmp_path, tmp_path)
    for step, taken in (1, 1), (2, 2), (3, 4), (4, 4), (20, 24):
        np.testing.assert_array_equal(file.thinned(step), values[::taken, ::taken])
    write_raster(tmp_path / "year.tif", values // 9, grid, nodata=-1)
    with pytest.raises(InputError, match=r"year\.tif has been moved or replaced"):
        file.read()


def test_the_nearest_sample_may_lie_many_tiles_away():
    cells, like = np.array([400, 7, 95, 96, 650]), np.ones((31, 23), bool)
    places = np.stack(np.divmod(np.arange(like.size), 23), axis=1) * (1.5, 1)
    distances = np.linalg.norm(places[:, None] - places[cells], axis=2)
    with tiles_of(50):
        found = untiled(_nearest_samples(cells, tiled(like), (1.5, 1)))
    np.testing.assert_array_equal(found, _nearest_samples(cells, like, (1.5, 1)))
    np.testing.assert_allclose(distances[range(like.size), found.ravel()], distances.min(axis=1))


@pytest.mark.parametrize("seed", range(4))
def test_polygons_that_cross_bands_are_whole(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(polygons, "_POLYGONS_AT_ONCE", 20)
    kinds = np.random.default_rng(seed).choice(np.uint8([0, 1, 1, 1, 2]), (19, 17))
    grid = Grid(kinds.shape, Affine(30, 0, 500, 0, -20, 900))
    bands = (
        (rows, {"cell": cells + rows.start * 17, "kind": kinds[rows].take(cells)})
        for rows in strips(kinds.shape, 17 * (seed + 1))
        for cells in [np.flatnonzero(kinds[rows])]
    )
    path = tmp_path / "a.gpkg"
    polygons.write_polygons(path, bands, lambda _, patches: {"cells": np.bincount(patches)}, grid)
    _, _, outlines, (sizes,) = pyogrio.raw.read(path)
    found = shapely.from_wkb(outlines)
    traced = features.shapes(kinds, kinds > 0, transform=grid.transform)
    expected = [shapely.geometry.shape(shape) for shape, _ in traced]
    assert sorted(e.normalize().wkt for e in found) == sorted(e.normalize().wkt for e in expected)
    np.testing.assert_array_equal(shapely.area(found), sizes * 600)
