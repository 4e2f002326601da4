"""Patches of cells as polygons in a GeoPackage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
from rasterio import features
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gsvm_gpu.errors import OutputError, import_extra
from gsvm_gpu.grids.grid import Grid

_NO_CRS = 'LOCAL_CS["Undefined Cartesian SRS"]'  # A GeoPackage's own way to say so.
_POLYGONS_AT_ONCE = 200_000

type Cells = Mapping[str, np.ndarray]
"""Columns with an item for each of some cells: their rising flat index "cell", and their "kind"."""


def check_polygon_libraries() -> None:
    for library in "shapely", "pyogrio":
        import_extra(library, "vector", "output.polygons")


def number_patches(cells: np.ndarray, kinds: np.ndarray, width: int) -> np.ndarray:
    """The patch, from 0, of each of the rising flat `cells`. Those of a kind join side to side."""
    cells, firsts, seconds = cells.astype(np.int64), [], []
    for stride, has_next in (1, cells % width < width - 1), (width, True):
        found = cells.searchsorted(cells + stride).clip(max=len(cells) - 1)
        joined = has_next & (cells[found] == cells + stride) & (kinds[found] == kinds)
        firsts.append(np.flatnonzero(joined))
        seconds.append(found[joined])
    pairs = np.concatenate(firsts), np.concatenate(seconds)
    links = coo_array((np.ones(len(pairs[0]), bool), pairs), (len(cells),) * 2)
    return connected_components(links, directed=False)[1]


def write_polygons(
    path: Path,
    bands: Iterable[tuple[slice, Cells]],
    describe: Callable[[Cells, np.ndarray], Mapping[str, np.ndarray]],
    grid: Grid,
) -> None:
    """Write the outline of each patch of the cells, which come a band of rows at a time.

    `describe` gives the fields of some patches, from their cells and their `number_patches`.
    """
    waiting: list[list[np.ndarray]] = []
    is_started, names = False, list[str]()
    for cells, patches in _whole_patches(bands, grid.shape):
        if sum(len(each[0]) for each in waiting) >= _POLYGONS_AT_ONCE:
            _store(path, waiting, names, grid, append=is_started)
            waiting, is_started = [], True
        outlines, order = _outlines(cells["cell"], patches, grid)
        fields = describe(cells, patches)
        names = list(fields)
        waiting.append([outlines, *(values[order] for values in fields.values())])
    _store(path, waiting, names, grid, append=is_started)


def _whole_patches(
    bands: Iterable[tuple[slice, Cells]], shape: tuple[int, int]
) -> Iterator[tuple[Cells, np.ndarray]]:
    """Groups of patches, numbered from 0. One that reaches a band's last row waits for the next.

    A tall patch is a group by itself, so that no group spans both many rows and many columns.
    """
    (height, width), waiting = shape, dict[str, np.ndarray]()
    for rows, own in bands:
        cells = {key: np.concatenate([waiting.get(key, own[key][:0]), own[key]]) for key in own}
        patches, row = number_patches(cells["cell"], cells["kind"], width), cells["cell"] // width
        is_open = np.isin(patches, patches[row == rows.stop - 1]) & (rows.stop < height)
        tall = np.unique(patches[~is_open & (row < 2 * rows.start - rows.stop)])
        groups = (patches == each for each in tall)
        for group in chain(groups, [~is_open & ~np.isin(patches, tall)]):
            numbers = np.unique(patches[group], return_inverse=True)[1]
            yield {key: column[group] for key, column in cells.items()}, numbers
        waiting = {key: column[is_open] for key, column in cells.items()}


def _outlines(cells: np.ndarray, patches: np.ndarray, grid: Grid) -> tuple[np.ndarray, list[int]]:
    """Polygons as WKB, and the patch of each."""
    import shapely

    if not len(cells):
        return np.empty(0, object), []
    rows, columns = np.divmod(cells, grid.shape[1])
    top, left = rows[0], columns.min()
    numbers = np.zeros((rows[-1] - top + 1, columns.max() - left + 1), np.int32)
    numbers[rows - top, columns - left] = patches + 1
    order, corners, ring_ends, polygon_ends = [], [], [0], [0]
    for shape, number in features.shapes(numbers, numbers != 0):
        order.append(int(number) - 1)
        for ring in shape["coordinates"]:
            corners += ring
            ring_ends.append(len(corners))
        polygon_ends.append(len(ring_ends) - 1)
    outlines = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON,
        np.column_stack(grid.locate(*(np.array(corners) + np.array([left, top])).T)),
        (np.array(ring_ends), np.array(polygon_ends)),
    )
    return shapely.to_wkb(outlines), order


def _store(
    path: Path, groups: list[list[np.ndarray]], names: list[str], grid: Grid, *, append: bool
) -> None:
    """Each group has its outlines, and then its fields of these `names`."""
    import pyogrio

    outlines, *fields = map(np.concatenate, zip(*groups, strict=True))
    try:
        pyogrio.raw.write(
            str(path),
            outlines,
            fields,
            names,
            append=append,
            geometry_type="Polygon",
            crs=grid.crs.to_wkt(version="WKT2_2019") if grid.crs else _NO_CRS,
            dataset_options={"VERSION": "1.2"},  # Older programs warn of a later one.
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OutputError(f"Cannot write {path.name}: {error}.") from error
