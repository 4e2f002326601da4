"""Exact Euclidean distances to the nearest feature."""

from collections.abc import Callable

import numpy as np

from gsvm_gpu.backends import Array, backend_of
from gsvm_gpu.backends.protocol.filters import NO_ROW, Beyond
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.checks import CellSize, as_cell_size, as_grid, as_mask
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.scratch import Shelf
from gsvm_gpu.grids.stored import kept, kept_when_read, shelved
from gsvm_gpu.grids.tiles import by_tiles, is_tiled, tile_at, tiles_of
from gsvm_gpu.wrong_types import naming_wrong_types


@naming_wrong_types
def distance_to(features: Array, cell_size: CellSize = 1.0) -> Array:
    """The distance from each cell's centre to the centre of the nearest feature.

    Parameters
    ----------
    features : NumPy or CuPy grid
        A feature is a cell that is neither 0 nor NaN.
    cell_size : float or (height, width)
        Sets the units of the result.

    Returns
    -------
    float32 grid, on the device of `features`
        With no feature, every distance is infinite.
    """
    height, width = as_cell_size(cell_size)
    features = as_mask(features, "features")
    backend, beyond = backend_of(features), _beyond_tiles(features, features)

    def measure(rows: slice) -> list[Array]:
        return [backend.filters.distances(features[rows], height / width, width, beyond(rows))]

    return kept_when_read(*by_tiles(measure, features, np.float32))


@naming_wrong_types
def buffer(features: Array, radius: float, cell_size: CellSize = 1.0) -> Array:
    """The cells that lie no farther than `radius` from a feature, centre to centre.

    Parameters
    ----------
    features, cell_size
        As for `distance_to`.
    radius : float
        In the units of `cell_size`.

    Returns
    -------
    bool grid, on the device of `features`
    """
    return distance_to(features, cell_size) <= np.float32(radius)


@naming_wrong_types
def fill_gaps(values: Array, valid: Array, cell_size: CellSize = 1.0) -> None:
    """Give each cell that is not valid the value of the nearest valid cell, in place.

    Ties go to the western cell, then to the northern.

    Parameters
    ----------
    values : NumPy or CuPy grid
        Must be C-contiguous.
    valid : grid
        0 or NaN in the gaps. At least one cell must be valid.
    cell_size : float or (height, width)
    """
    if not as_grid(values, "values").flags.c_contiguous:
        raise InputError("values is not C-contiguous, so it cannot be filled in place. Copy it.")
    filled(values, valid, cell_size)


def filled(values: Array, valid: Array, cell_size: CellSize = 1.0) -> Array:
    """`values` after `fill_gaps`. An array is filled in place, and a tiled grid is not."""
    height, width = as_cell_size(cell_size)
    backend = backend_of(values)
    valid = backend.asarray(as_mask(valid, "valid", values.shape))
    valid_cells = count_cells(valid)
    if not valid_cells:
        raise InputError(
            "No cell is valid, so there is no value to fill the gaps with. Check the mask `valid`."
        )
    if valid_cells == valid.size:
        return values
    bits = values.view(f"u{values.itemsize}")  # One compiled loop serves all types of a size.
    beyond, dtype, is_shared = _beyond_tiles(valid, bits), values.dtype, is_tiled(values)

    def fill(rows: slice) -> list[Array]:
        own = bits[rows].copy() if is_shared else bits
        backend.filters.fill_gaps(own, valid[rows], height / width, beyond(rows))
        return [own.view(dtype)]

    return kept(*by_tiles(fill, values, dtype))


def _beyond_tiles(features: Array, values: Array) -> Callable[[slice], Beyond]:
    """Gives what lies beyond a tile, from one pass over the tiles and two sweeps along columns."""
    backend, width, tiles = backend_of(features), features.shape[1], tiles_of(features)
    nothing = Beyond(
        np.full((2, width), [[-NO_ROW], [NO_ROW]], "i4"), np.zeros((2, width), values.dtype)
    )
    if len(tiles) == 1:
        return lambda _: Beyond(*map(backend.asarray, nothing))

    def outermost(rows: slice) -> tuple[Array, Array]:
        """The last and the first feature of each column, as the tiles below and above see them."""
        xp, own = backend.xp, features[rows]
        numbers = xp.arange(1, len(own) + 1, dtype=np.min_scalar_type(len(own)))[:, None]
        last, first = ((own * each).max(axis=0).astype("i4") for each in (numbers, numbers[::-1]))
        within = xp.stack([last - 1, len(own) - first]) % len(own)
        found = xp.where(last > 0, within + rows.start, backend.asarray(nothing.rows))
        return found, values[rows][within, xp.arange(width)]

    ends, sides = shelved(outermost, features), []
    for side, order in enumerate([range(len(tiles)), range(len(tiles))[::-1]]):
        sides.append(Shelf.of((ends, side), features.tiling.scratch))
        carried = [each[side] for each in nothing]
        for tile in order:
            sides[side].put(tile, carried)
            own = [each[side] for each in ends.get(tile, 2)]
            carried = [
                np.where(abs(own[0]) == NO_ROW, *pair) for pair in zip(carried, own, strict=True)
            ]

    def beyond(rows: slice) -> Beyond:
        found, outer = map(
            np.stack, zip(*(s.get(tile_at(features, rows.start), 2) for s in sides), strict=True)
        )
        found -= np.int32(rows.start) * (abs(found) != NO_ROW)
        return Beyond(backend.asarray(found), backend.asarray(outer))

    return beyond
