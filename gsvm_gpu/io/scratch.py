"""Keeping grids between uses without filling the memory."""

import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from gsvm_gpu.errors import OutputError
from gsvm_gpu.grids.layer import ArrayLayer, Layer

_HELD_BYTES = 16 << 20


def spill_to_disk(values: np.ndarray) -> Layer:
    """A layer of `values`: in memory if small, else in a temporary file that goes when it does."""
    return ArrayLayer(values) if values.nbytes <= _HELD_BYTES else _Spilled(values)


class _Spilled:
    """Raw rows on disk. They are read and not mapped, so the system's cache holds them, not we."""

    def __init__(self, values: np.ndarray) -> None:
        self._shape, self._dtype = values.shape, values.dtype
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile(prefix="gsvm-")  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot keep a {values.nbytes / 2**20:,.0f} MiB layer in {tempfile.gettempdir()}: "
                f"{error.strerror}. Free some space, or point TMPDIR at a larger disk."
            ) from error

    def read(self, rows: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(self._shape[0])
        values = np.empty((bottom - top, self._shape[1]), self._dtype)
        with self._lock:
            self._file.seek(int(top) * self._shape[1] * self._dtype.itemsize)
            self._file.readinto(values.data)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return spill_to_disk, (self.read(slice(None)),)


class Bits:
    """A bool grid in one bit a cell."""

    def __init__(self, values: np.ndarray) -> None:
        self._width = values.shape[1]
        self._packed = np.packbits(values, axis=1)

    def read(self, rows: slice = slice(None)) -> np.ndarray:
        return np.unpackbits(self._packed[rows], axis=1, count=self._width).view(bool)
