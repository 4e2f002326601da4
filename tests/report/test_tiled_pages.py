"""Pages from tiled grids."""

from dataclasses import replace

import numpy as np
import pytest

from gsvm_gpu.report import pixels
from gsvm_gpu.report.canvas import Canvas
from gsvm_gpu.report.content import ReportContent
from gsvm_gpu.report.page import write_report
from tests.tiling import tiled, tiles_of


@pytest.mark.parametrize("seed", range(6))
def test_pixels_join_their_cells_across_bands_and_tiles(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(pixels, "_BAND_CELLS", int(random.integers(1, 500)))
    shape = tuple(random.integers(20, 50, 2).tolist())
    valid, values = np.zeros(shape, bool), random.random(shape, np.float32)
    valid[3:-2, 5:] = True
    with tiles_of(int(random.integers(1, 300))):
        canvas, grid = Canvas(tiled(valid), None, max_pixels=7), tiled(values)
        counts, largest = canvas.count(grid > 0.5), canvas.largest(grid)
        firsts = canvas.measure(lambda band: {"first": band.sample(grid)})["first"]
    inside, step = values[3:-2, 5:], canvas.step
    for row, column in np.ndindex(canvas.shape):
        cells = inside[row * step :, column * step :][:step, :step]
        expected = (cells > 0.5).sum(), cells.max(), cells[0, 0]
        assert (counts[row, column], largest[row, column], firsts[row, column]) == expected


def test_a_report_from_tiled_grids_has_the_same_bytes(tmp_path, monkeypatch):
    random, shape = np.random.default_rng(0), (23, 2100)
    masks = "exists", "start_urban", "excluded", "observed", "scored"
    grids = {name: random.random(shape) < 0.6 for name in masks}
    grids |= {name: random.random(shape, np.float32) for name in ("probability", "suitability")}
    grids["year"] = random.choice(np.array([-2, 0, 2011, 2013], np.int16), shape)
    grids["exists"][:2] = grids["exists"][9:14] = False
    content = ReportContent(
        title="", cell_size=30, simulation_period=(2010, 2013), placed=1, **grids
    )
    write_report(tmp_path / "whole.html", content)
    monkeypatch.setattr(pixels, "_BAND_CELLS", 4200)
    with tiles_of(11_000):
        in_tiles = {name: tiled(grid) for name, grid in grids.items()}
        write_report(tmp_path / "tiled.html", replace(content, **in_tiles))
    assert (tmp_path / "tiled.html").read_bytes() == (tmp_path / "whole.html").read_bytes()
