"""Where tiles wait: a folder for each grid or set of records, with a NumPy file for each tile.

A folder is named by a digest of all that its content depends on, and a file appears whole or not at
all. So any process may make any tile, twice if need be, and a stopped command finds its work again.
"""

import hashlib
import math
import shutil
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, ClassVar

import numpy as np

from gsvm_gpu.errors import OutputError

_CUT_SHORT = "A file there is cut short"


def digest(recipe: Any) -> str:
    """Equal only for equal work. A function counts by its code and by all that it refers to."""
    from cloudpickle import Pickler

    class SteadyPickler(Pickler):
        def persistent_id(self, value: Any) -> str | None:
            """The order of a set of strings differs between processes."""
            is_words = isinstance(value, set | frozenset) and all(type(v) is str for v in value)
            return repr(sorted(value)) if is_words else None

    found = hashlib.sha256()
    SteadyPickler(SimpleNamespace(write=found.update), protocol=5).dump(recipe)
    return found.hexdigest()[:24]


class Shelf:
    """Some arrays for each tile. They go when the shelf does, unless it is `lasting`.

    A copy that was sent to a worker deletes nothing.
    """

    _open: ClassVar = weakref.WeakValueDictionary[Path, "Shelf"]()
    _lock = threading.RLock()

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, recipe: Any, scratch: Path, *, lasting: bool = False) -> "Shelf":
        """The shelf for what `recipe` makes, with any tiles that were made before."""
        folder = scratch / digest(recipe)
        with cls._lock, _explained(scratch):
            folder.mkdir(exist_ok=True)
            if (shelf := cls._open.get(folder)) is None:
                shelf = cls._open[folder] = cls(folder)
                if not lasting:
                    weakref.finalize(shelf, cls._remove, folder).atexit = False
        return shelf

    @classmethod
    def _remove(cls, folder: Path) -> None:
        with cls._lock:
            if folder not in cls._open:
                shutil.rmtree(folder, ignore_errors=True)

    def _file(self, tile: int) -> Path:
        return self.folder / f"{tile}.npy"

    def has(self, tile: int) -> bool:
        """An empty file is what a power cut leaves."""
        return (file := self._file(tile)).exists() and file.stat().st_size > 0

    def put(self, tile: int, arrays: Iterable[np.ndarray]) -> None:
        partial = self.folder / uuid.uuid4().hex
        with _explained(self.folder.parent):
            with partial.open("wb") as file:
                for array in map(np.ascontiguousarray, arrays):
                    about = np.lib.format.header_data_from_array_1_0(array)
                    np.lib.format.write_array_header_1_0(file, about)
                    file.write(array.data)  # Unlike `np.save`, this says why it fails.
            partial.replace(self._file(tile))

    def take_over(self, other: "Shelf", tiles: Iterable[int]) -> None:
        """Move these tiles here from a shelf that is no longer needed."""
        with _explained(self.folder.parent):
            for tile in tiles:
                other._file(tile).replace(self._file(tile))

    def get(self, tile: int, count: int, skip: int = 0) -> list[np.ndarray]:
        """The first `count` arrays of a tile, but for the first `skip` of them."""
        with _explained(self.folder.parent), self._file(tile).open("rb") as file:
            return [_read(file, slice(0 if at < skip else None)) for at in range(count)][skip:]

    def rows(self, tile: int, rows: slice) -> np.ndarray:
        """Some rows of a tile's first array."""
        with _explained(self.folder.parent), self._file(tile).open("rb") as file:
            return _read(file, rows)


@lru_cache(maxsize=256)
def _parse_header(header: bytes) -> tuple[Any, ...]:
    """NumPy takes longer over this than over reading a strip."""
    try:
        return np.lib.format.read_array_header_1_0(BytesIO(header))
    except ValueError as error:
        raise OSError(0, _CUT_SHORT) from error


def _read(file: BinaryIO, rows: slice) -> np.ndarray:
    """Read, not mapped, so that it counts as this process's memory only while it is in use."""
    length = file.read(np.lib.format.MAGIC_LEN + 2)[-2:]
    shape, _, dtype = _parse_header(length + file.read(int.from_bytes(length, "little")))
    wanted = range(shape[0])[rows]
    values = np.empty((len(wanted), *shape[1:]), dtype)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    file.seek(wanted.start * row_bytes, 1)
    if values.size and file.readinto(values.data) != values.nbytes:  # type: ignore[attr-defined]
        raise OSError(0, _CUT_SHORT)
    file.seek((shape[0] - wanted.stop) * row_bytes, 1)
    return values


@contextmanager
def _explained(scratch: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot keep tiles in {scratch.parent}: {error.strerror}. Free some space there, or "
            "name another folder with --scratch."
        ) from error
