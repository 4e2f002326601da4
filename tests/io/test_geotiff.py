"""GeoTIFFs from tiled grids, read back by GDAL and by Pillow."""

import errno
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio.crs import CRS

from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import OutputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.tiles import blank, by_rows
from gsvm_gpu.grids.tiling import current_tiling
from gsvm_gpu.io import geotiff, tiff_blocks
from gsvm_gpu.io.geotiff import write_raster
from tests.tiling import tiled, tiles_of


def grid_of(shape):
    return Grid(shape, Affine(30, 0, 5e5, 0, -30, 4e6), CRS.from_epsg(32650))


def patchy(shape, dtype, seed=0):
    """Noise, with a constant stretch of rows and another of columns."""
    values = np.random.default_rng(seed).integers(0, 4, shape).astype(dtype)
    values[128:300], values[:, 128:256] = 1, 1
    return values


def assert_holds(path, bands):
    """Each level has every nth cell, in the order and the frames that the COG layout asks for."""
    raw, previous = path.read_bytes(), 0
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        levels = len(file.overviews(1))
    for level in range(levels, -1, -1):
        with rasterio.open(path, **{"overview_level": level - 1} if level else {}) as file:
            np.testing.assert_array_equal(file.read(), bands[:, :: 2**level, :: 2**level])
            for band in file.indexes:
                for (row, column), _ in file.block_windows():
                    start = int(file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band))
                    end = start + file.block_size(band, row, column)
                    assert start > previous
                    assert int.from_bytes(raw[start - 4 : start], "little") == end - start
                    assert raw[end - 4 : end] == raw[end : end + 4]
                    previous = end
    assert previous + 4 == len(raw)


@pytest.mark.parametrize(
    ("shape", "dtype", "cells"),
    [
        ((1, 1), "u1", 1),
        ((131, 7), "f8", 1),
        ((700, 257), "f4", 9999),
        ((200, 601), "i2", 7777),
        ((16400, 1), bool, 9001),  # Its coarsest overviews skip whole rows of blocks.
    ],
)
def test_a_tiled_grid_gives_the_bytes_of_its_array(tmp_path, shape, dtype, cells):
    values, valid = patchy(shape, dtype), patchy(shape, bool, seed=1)
    valid[400:660] = False
    nodata = np.nan if values.dtype.kind == "f" else 99
    expected = np.where(valid, values, np.array(nodata, "u1" if dtype is bool else dtype))
    with limit_threads(1):
        write_raster(tmp_path / "whole.tif", expected, grid_of(shape), nodata=nodata)
    with tiles_of(cells), limit_threads(2):
        path = tmp_path / "tiled.tif"
        write_raster(path, tiled(values), grid_of(shape), nodata=nodata, valid=tiled(valid))
        assert not list(current_tiling().scratch.iterdir())
    assert path.read_bytes() == (tmp_path / "whole.tif").read_bytes()
    assert_holds(path, expected[None])
    if dtype != "f8":
        with Image.open(path) as image:
            np.testing.assert_array_equal(np.asarray(image), expected)


def test_tiled_bands_on_a_gpu_give_the_same_file(tmp_path, quick_cuda):
    bands = np.stack([patchy((140, 9), "f4", seed) for seed in range(3)])
    options = {"grid": grid_of((140, 9)), "nodata": np.nan, "band_names": list("abc")}
    write_raster(tmp_path / "whole.tif", bands, **options)
    with tiles_of(500):
        write_raster(tmp_path / "a.tif", map(tiled, map(quick_cuda.asarray, bands)), **options)
    assert (tmp_path / "a.tif").read_bytes() == (tmp_path / "whole.tif").read_bytes()
    assert_holds(tmp_path / "a.tif", bands)


def test_a_file_too_long_for_a_classic_tiff_is_a_bigtiff(tmp_path, monkeypatch):
    path, values = tmp_path / "a.tif", patchy((100, 300), "u1")
    write_raster(path, values, grid_of(values.shape), nodata=None)
    length = path.stat().st_size
    for limit, magic in (length, b"II*"), (length - 1, b"II+"):
        monkeypatch.setattr(geotiff, "_MAX_CLASSIC_BYTES", limit)
        write_raster(path, values, grid_of(values.shape), nodata=None)
        assert path.read_bytes().startswith(magic)
        assert_holds(path, values[None])


def test_tiles_without_data_are_not_worked_out(tmp_path):
    valid, asked = np.zeros((40, 10), bool), []
    valid[25] = True

    def ones(rows):
        asked.append(rows)
        return np.ones((rows.stop - rows.start, 10), np.uint8)

    with tiles_of(100):
        inside = tiled(valid)
        values = by_rows(ones, blank(valid.shape, inside.backend), np.uint8)
        write_raster(tmp_path / "a.tif", values, grid_of(valid.shape), nodata=9, valid=inside)
    assert asked == [slice(20, 30)]
    assert_holds(tmp_path / "a.tif", np.where(valid, 1, 9)[None])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    path, values, opened = tmp_path / "a.tif", patchy((9, 9), "u1"), Path.open
    write_raster(path, values, grid_of(values.shape), nodata=None)
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "open", lambda own, mode: own.touch() or opened(Path("/dev/full"), mode)
        )
        with pytest.raises(OutputError, match=r"a\.tif.*No space left") as caught:
            write_raster(path, values + 1, grid_of(values.shape), nodata=None)
    assert caught.value.__cause__.errno == errno.ENOSPC
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(path, values[None])


def test_a_row_of_blocks_stays_small_on_a_wide_grid():
    sides = [tiff_blocks.block_side((9000, width)) for width in (8000, 47_000, 160_000)]
    assert sides == [512, 256, 128]
