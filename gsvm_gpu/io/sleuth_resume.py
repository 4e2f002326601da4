"""Keeps a calibration's finished sets on disk, so that a stopped one goes on where it was."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.growth.sleuth.model import Sleuth
from gsvm_gpu.progress import announce

# The layout, and the last release that changed what a simulation gives.
_FORMAT = 1, "0.1.0"
_VALUE = np.dtype("<f8")


class FileJournal:
    """Rows of float64, one a set, each followed by a check value. A damaged row ends the replay."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.rewind()

    def rewind(self) -> None:
        self._file.seek(0)
        self._replaying = True

    def replay(self, keys: NDArray[np.float64], width: int) -> NDArray[np.float64]:
        if not self._replaying:
            return np.empty((0, width))
        begin, row_bytes = self._file.tell(), (width + 1) * _VALUE.itemsize
        stored = self._file.read(len(keys) * row_bytes)
        table = np.frombuffer(stored, _VALUE, len(stored) // row_bytes * (width + 1))
        table = table.reshape(-1, width + 1)
        rows = table[:, :-1]
        sound = (rows[:, : keys.shape[1]] == keys[: len(rows)]).all(axis=1)
        count = int(np.cumprod(sound & (_check_values(rows) == table[:, -1])).sum())
        if count < len(keys):
            self._replaying = False
            self._file.seek(self._file.truncate(begin + count * row_bytes))
        return rows[:count]

    def record(self, rows: NDArray[np.float64]) -> None:
        self._file.write(np.column_stack([rows, _check_values(rows)]).astype(_VALUE).tobytes())
        self._file.flush()


def _check_values(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return (rows.view(np.uint64).sum(axis=1) % np.uint64(2**53 - 1)).astype(np.float64)


def journal_path(folder: Path, model: Sleuth, settings: dict[str, Any]) -> Path:
    """The file of this very job: another layer or setting gives another name."""
    layers = model.layers
    job = *_FORMAT, settings, model.rules, layers.shape, layers.cells
    digest = hashlib.sha256(repr((job, list(layers.urban), list(layers.roads))).encode())
    for grid in (*layers.urban.values(), *layers.roads.values(), layers.slope, layers.excluded):
        digest.update(np.ascontiguousarray(grid).data)
    return folder / f"calibration-{digest.hexdigest()[:16]}.resume"


@contextmanager
def journal_at(path: Path) -> Iterator[FileJournal]:
    """The caller holds the folder for its sole use, and deletes the file when its work is done."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("a+b") as file:
            if file.tell():
                announce("Resuming the calibration that was stopped.")
            yield FileJournal(file)
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()
