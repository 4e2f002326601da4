"""Bringing shapes from a file's CRS into the grid's."""

import math
from functools import lru_cache

import numpy as np
import shapely
from rasterio import warp
from rasterio.crs import CRS
from rasterio.errors import RasterioError

from gsvm_gpu.grids.grid import WGS84, Grid, move_points

type Bounds = tuple[float, float, float, float]

_GLOBE = shapely.box(-180, -90, 180, 90)
_INSETS = (1e-6, 1e-4, 1e-3, 1e-2)  # degrees
_WORLD_MAP_AREA = 2e14  # Square metres; the Earth has 5e14.
_PIECES = 256  # Edges are cut this finely, across the surroundings, so that they can bend.
_SEAM = 10 / 360  # Of a full turn: the largest shape that is taken to straddle a map's edge.


def surroundings(grid: Grid) -> Bounds:
    """All that lies within a grid's length of the grid."""
    west, south, east, north = grid.bounds
    margin = max(east - west, north - south)
    return west - margin, south - margin, east + margin, north + margin


def windows(bounds: Bounds, grid: Grid, crs: CRS | None) -> list[tuple[float, shapely.Polygon]]:
    """Where `bounds` on the grid lie in `crs`: boxes, each with its shift to the east.

    In degrees there are three, a turn apart: longitudes may run from -180, or from 0 to 360.
    A projected map of the world has two where the date line parts them.
    """
    west, south, east, north = bounds
    if pole := _full_turn(grid.crs) / 4:
        south, north = max(south, -pole), min(north, pole)
    turn = _full_turn(crs)
    if crs != grid.crs:
        left, low, right, high = warp.transform_bounds(grid.crs, WGS84, west, south, east, north)
        right += 360 * (right < left)
        may_reach_rim = max(-left, right) + 3 * (high - low) > 180
        if not turn and may_reach_rim and (earth := _earth(crs)):
            sides = (shapely.box(left + each, low, right + each, high) for each in (0, 360, -360))
            parts = [part for side in sides if (part := side & _GLOBE).area]
            return [(0, _projected(part, crs).envelope & earth) for part in parts]
        west, south, east, north = warp.transform_bounds(grid.crs, crs, west, south, east, north)
    east += turn * (east < west)
    shifts = (0, turn, -turn) if turn else (0,)
    return [(shift, shapely.box(west + shift, south, east + shift, north)) for shift in shifts]


@lru_cache(8)
def _earth(crs: CRS | None) -> shapely.Polygon | None:
    """The outline of a map of the world, beyond which nothing has a place. None for a local map."""
    for inset in _INSETS:  # On the very rim, some projections have no inverse.
        earth = _projected(shapely.box(inset - 180, -89.9, 180 - inset, 89.9), crs)
        if not (earth.is_valid and earth.area > _WORLD_MAP_AREA):
            break
        x, y = shapely.get_coordinates(earth).T
        if np.isfinite(move_points(x, y, crs, WGS84)).all():
            return earth
    return None


def _projected(box: shapely.Polygon, crs: CRS | None) -> shapely.Polygon:
    """A box of degrees in `crs`. Empty if part of it has no place there."""
    longitudes, latitudes = shapely.get_coordinates(shapely.segmentize(box, 0.02)).T
    xy = move_points(longitudes, latitudes, WGS84, crs).T
    return shapely.Polygon(xy if np.isfinite(xy).all() else None)


def place(shapes: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    """Each shape in the grid's CRS, or None if it lies beyond the `surroundings`.

    A local projection garbles what lies far away, so shapes are cut to the surroundings first.
    """
    around, turn = windows(surroundings(grid), grid, crs), _full_turn(crs)
    if crs == grid.crs and not turn:
        return np.where(
            shapely.intersects(shapely.envelope(shapes), around[0][1]), shapes, np.array(None)
        )
    if turn:
        shapes = _mend_seam(shapes, turn)
    placed, (west, south, east, north) = np.full(len(shapes), None), shapely.bounds(shapes).T
    for shift, window in around:
        left, bottom, right, top = window.bounds
        near = (west <= right) & (east >= left) & (south <= top) & (north >= bottom)
        leaving = ((west < left) | (east > right) | (south < bottom) | (north > top))[near]
        parts = shapes[near]
        leaving |= not window.equals(window.envelope)
        leaving &= shapely.get_dimensions(parts) > 0
        parts[leaving] = shapely.intersection(_valid(parts[leaving]), window)
        if shift:
            parts = shapely.transform(parts, lambda xy, shift=shift: xy - (shift, 0))
        seen = ~shapely.is_missing(placed[near])  # On both sides of the map's edge.
        parts[seen] = shapely.union(_valid(parts[seen]), _valid(placed[near][seen]))
        placed[near] = parts
    placed[shapely.is_empty(placed)] = None
    if crs == grid.crs or shapely.is_missing(placed).all():
        return placed
    step = max(window.length for _, window in around) / 4 / _PIECES
    long = shapely.length(placed) > step
    placed[long] = shapely.segmentize(placed[long], step)

    def reproject(xy: np.ndarray) -> np.ndarray:
        x, y = np.array(warp.transform(crs, grid.crs, *xy.T))
        if not np.isfinite(x + y).all():
            raise RasterioError("part of it lies off the Earth, or outside that projection")
        if turn := _full_turn(grid.crs):
            x -= turn * np.round((x - np.mean(grid.bounds[::2])) / turn)
        return np.column_stack([x, y])

    return shapely.transform(placed, reproject)


def _valid(shapes: np.ndarray) -> np.ndarray:
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
    return shapes


def _mend_seam(shapes: np.ndarray, turn: float) -> np.ndarray:
    """A road from 359.9 to 0.1 degrees is short, and does not go round the world."""
    west, south, east, north = shapely.bounds(shapes).T
    gap, shapes = turn - (east - west), shapes.copy()
    for index in np.flatnonzero((gap > 0) & (np.maximum(gap, north - south) < _SEAM * turn)):
        xy = shapely.get_coordinates(shapes[index])
        xy[xy[:, 0] > west[index] + turn / 2, 0] -= turn
        if np.ptp(xy[:, 0]) < _SEAM * turn:
            shapes[index] = shapely.transform(shapes[index], lambda _, xy=xy: xy)
    return shapes


def _full_turn(crs: CRS | None) -> float:
    """360 for a CRS in degrees, and 0 for one that is not geographic."""
    return round(math.tau / crs.units_factor[1], 6) if crs and crs.is_geographic else 0
