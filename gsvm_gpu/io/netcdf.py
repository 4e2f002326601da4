"""NetCDF files as xarray writes them: several variables, and coordinates with no attributes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader

from gsvm_gpu.errors import InputError, valid_choices
from gsvm_gpu.io.offline import open_part

_NORTHINGS = ("y", "Y", "northing")
_LATITUDES = ("lat", "latitude")


def choose_variable(dataset: DatasetReader, path: Path, wanted: str | None) -> str | None:
    """GDAL's name for the variable to open, or None if `dataset` is that variable."""
    parts: dict[str, str | None] = {
        part.rpartition(":")[2].strip("/"): part for part in dataset.subdatasets
    }
    if dataset.count:
        own = dataset.tags(1).get("NETCDF_VARNAME")
        parts = {own: None} if own else {}
    grids = [name for name in parts if not name.endswith(("_bnds", "_bounds"))]
    if wanted is None and len(grids) > 1:
        raise InputError(
            f"{path} has the variables {', '.join(grids)}; expected a choice among them such as "
            f'{{ path = "{path.name}", variable = "{grids[0]}" }}.'
        )
    if wanted is None:
        return parts[grids[0]] if grids else None
    if wanted not in parts:
        raise InputError(f"{path} has no variable {wanted!r}. {valid_choices(wanted, grids)}")
    return parts[wanted]


@contextmanager
def oriented(dataset: DatasetReader, path: Path) -> Iterator[tuple[DatasetReader, Affine, bool]]:
    """A variable the right way up, its transform, and whether its coordinates are degrees."""
    name, northings = _northings(path)
    a, _, c, _, e, f = (transform := dataset.transform)[:6]
    counts_rows = (a, e) == (1, -1) and c == -0.5 and f == dataset.height - 0.5
    if transform.is_identity or (counts_rows and name not in _LATITUDES):
        if len(northings) > 1 and not counts_rows:
            raise InputError(
                f"{path} has coordinates that are not evenly spaced; expected a regular grid. "
                "Resample it to a GeoTIFF."
            )
        # With no coordinates, GDAL takes the last row for the top, as it writes its own files.
        settings = {} if "NC_GLOBAL#GDAL" in dataset.tags() else {"GDAL_NETCDF_BOTTOMUP": "NO"}
        with open_part(path, dataset.name, **settings) as upright:
            yield upright, Affine.identity(), False
        return

    def follows(start: float, step: float, count: int) -> bool:
        centres = np.sort(start + step * (np.arange(count) + 0.5))
        return count == len(northings) and np.abs(centres - northings).max() < abs(step) / 2

    if follows(c, a, dataset.width) and not follows(f, e, dataset.height):
        transform = Affine(0, e, f, a, 0, c)  # Stored as (x, y), which GDAL takes for (y, x).
    yield dataset, transform, name in _LATITUDES


def _northings(path: Path) -> tuple[str, np.ndarray]:
    """The name and the sorted values of the coordinate that runs north, if there is one."""
    for name in *_NORTHINGS, *_LATITUDES:
        with suppress(InputError), open_part(path, f'NETCDF:"{path.absolute()}":{name}') as axis:
            return name, np.sort(axis.read(1), axis=None)
    return "", np.empty(0)
