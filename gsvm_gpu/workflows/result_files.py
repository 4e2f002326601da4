"""A result's maps as files, for a region whose maps are not kept in memory."""

from pathlib import Path

import numpy as np
import rasterio

from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import gdal_errors


class MapFile:
    """The GeoTIFF `name`, which has been written in `staged` and will be moved to `out`."""

    def __init__(self, name: str, staged: Path, out: Path) -> None:
        self._path, self._stamp = out.absolute() / name, _stamp(staged / name)

    def _open(self, **options: int) -> rasterio.DatasetReader:
        if not self._path.is_file() or _stamp(self._path) != self._stamp:
            raise InputError(
                f"{self._path} has been moved or replaced since the run. A large region's maps are "
                "read from their files, so give each run whose result you keep its own folder."
            )
        return rasterio.open(self._path, **options)

    def read(self) -> np.ndarray:
        with gdal_errors(), self._open() as file:
            return file.read(None if self._path.stem == "class_probability" else 1)

    def thinned(self, step: int) -> np.ndarray:
        """At most every `step`-th row and column, from the coarsest overview that has them."""
        with gdal_errors():
            with self._open() as file:
                halvings = min(step.bit_length() - 1, len(file.overviews(1)))
            with self._open(**{"overview_level": halvings - 1} if halvings else {}) as file:
                rest = -(-step >> halvings)
                return file.read(1)[::rest, ::rest]


def _stamp(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_size, facts.st_mtime_ns
