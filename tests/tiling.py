"""Tiny tiles for tests."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from gsvm_gpu.backends import backend_of, to_host
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import blank, by_rows, whole
from gsvm_gpu.grids.tiling import Tiling, tiled_by


@contextmanager
def tiles_of(cells):
    """Within the block, files are read in tiles of so many cells, and commands work on those."""
    with tempfile.TemporaryDirectory() as folder, tiled_by(Tiling(cells, Path(folder))):
        yield


def tiled(array):
    """An array as a tiled grid on its device. Use it within `tiles_of`."""
    return kept(by_rows(array.__getitem__, blank(array.shape, backend_of(array)), array.dtype))


def untiled(grid):
    """Any grid as an array on the host."""
    return to_host(whole(grid))


def leave_no_room(monkeypatch, cells):
    """Make commands find that no region fits, and cut it into tiles of `cells`, a power of 2."""
    monkeypatch.setattr("gsvm_gpu.workflows.memory.room_for_grids", lambda where: 0)
    monkeypatch.setattr("gsvm_gpu.workflows.memory.STRIP_CELLS", cells)
    monkeypatch.setattr("gsvm_gpu.workflows.memory._MOST_TILE_CELLS", cells)


def results(folder):
    """Each file's bytes, but for those that hold times."""
    timed = "run.json", ".gsvm-results.json"
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in timed)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
