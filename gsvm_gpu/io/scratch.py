"""Keeping grids between uses without filling the memory."""

import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import OutputError
from gsvm_gpu.grids.layer import ArrayLayer, Layer, Window, strips, window_slices
from gsvm_gpu.grids.stored import set_aside
from gsvm_gpu.grids.tiles import is_tiled


def spill_to_disk(values: Array) -> Layer:
    """A layer of `values`, on their device.

    A grid that is small for that device stays in its memory. A larger one waits in a temporary
    file, which goes when the layer does.
    """
    if is_tiled(values):
        return set_aside(values)
    small = values.nbytes <= backend_of(values).filters.resident_bytes()
    return ArrayLayer(values) if small else _Spilled(values)


class _Spilled:
    """Raw rows on disk. They are read, not mapped, so they never count as this process's memory."""

    def __init__(self, values: Array) -> None:
        self._shape, self._dtype, self._backend = values.shape, values.dtype, backend_of(values)
        self._lock = threading.Lock()
        try:
            self._file = tempfile.TemporaryFile(prefix="gsvm-")  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)
            for rows in strips(values.shape, 1 << 23):
                self._file.write(np.ascontiguousarray(to_host(values[rows])).data)
            self._file.flush()
        except OSError as error:
            raise OutputError(
                f"Cannot keep a {values.nbytes / 2**20:,.0f} MiB layer in {tempfile.gettempdir()}: "
                f"{error.strerror}. Free some space, or point TMPDIR at a larger disk."
            ) from error

    def read(self, window: Window) -> Array:
        rows, columns = window_slices(window, self._shape)
        values = np.empty((rows.stop - rows.start, self._shape[1]), self._dtype)
        with self._lock:
            self._file.seek(rows.start * self._shape[1] * self._dtype.itemsize)
            self._file.readinto(values.data)
        return self._backend.asarray(values[:, columns])

    def __reduce__(self) -> tuple[Any, ...]:
        return spill_to_disk, (self.read(slice(None)),)
