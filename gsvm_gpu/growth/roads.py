"""A road network of three levels that is promoted and extended toward likely growth.

Lengths are counted in cells. Ties go to the cell that comes first in the grid.
Each piece of road depends on the one before, so the work is done on the host. Grids that lie on a
GPU are copied from it once for each call.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError

SECOND, FIRST, MAIN = 1, 2, 3
LEVELS = {"second": SECOND, "first": FIRST, "main": MAIN}

_RING = np.array([(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
_NEARBY = np.argwhere(np.ones((7, 7))) - 3
_LEG = 20  # Cells that one end advances before the others have their turn.
_EASY_GRADE = 0.05  # The gradient that doubles a step's cost.
_LEAST_COSINE = 0.5  # A leg ends within 60 degrees of the road's heading.


@dataclass(frozen=True)
class RoadWorks:
    """Cells of new main road, of first grade made main, and of second grade made first."""

    extend: float = 0
    to_main: float = 0
    to_first: float = 0


def measure_works(before: Array, after: Array) -> RoadWorks:
    """What was built between two maps. A road drawn one cell aside counts as the same road."""
    before, after = to_host(before), to_host(after)
    cells = np.argwhere(after >= FIRST)
    now = after[tuple(cells.T)]
    was = np.maximum(before[tuple(cells.T)], _around(before, cells, _RING).max(axis=1))
    return RoadWorks(
        extend=int(np.sum((now == MAIN) & (was == 0))),
        to_main=int(np.sum((now == MAIN) & (was > 0) & (was < MAIN))),
        to_first=int(np.sum((now == FIRST) & (was == SECOND))),
    )


def grow_roads(
    roads: Array,
    potential: Array,
    works: RoadWorks,
    *,
    blocked: Array | None = None,
    elevation: Array | None = None,
    cell_size: tuple[float, float] = (1.0, 1.0),
) -> tuple[Array, RoadWorks]:
    """Promote and extend roads for one stage. No road rises two levels in a stage.

    Parameters
    ----------
    roads : grid of 0, SECOND, FIRST or MAIN
    potential : grid from 0 to 1
        How likely each cell is to develop. NaN and negative values count as 0.
    works : RoadWorks
        The cells of road to build.
    blocked : boolean grid, optional
        Cells that no new road may enter.
    elevation : grid, optional
        Heights in the units of `cell_size`. A step to or from NaN counts as level.
    cell_size : pair of float
        A cell's height and width.

    Returns
    -------
    roads : uint8 grid
        The new network, on the device of the one given.
    done : RoadWorks
        The works for which there was space.
    """
    for name, grid in {"potential": potential, "blocked": blocked, "elevation": elevation}.items():
        if grid is not None and grid.shape != roads.shape:
            raise InputError(
                f"{name} has shape {grid.shape}; expected {roads.shape}, as roads has."
            )
    home = backend_of(roads)
    roads, potential = to_host(roads).astype(np.uint8), to_host(potential)
    to_main = _promote(roads, FIRST, potential, round(works.to_main))
    to_first = _promote(roads, SECOND, potential, round(works.to_first))
    blocked = np.zeros(roads.shape, bool) if blocked is None else to_host(blocked)
    elevation = np.zeros(roads.shape, bool) if elevation is None else to_host(elevation)
    terrain = _Terrain(potential, blocked, elevation, np.array(cell_size))
    extended = _extend(roads, terrain, round(works.extend))
    return home.asarray(roads), RoadWorks(extended, to_main, to_first)


def _around(grid: np.ndarray, cells: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The values at each offset from each (row, column), with 0 off the grid."""
    values = np.empty((len(cells), len(offsets)), grid.dtype)
    for index, offset in enumerate(offsets):
        places = cells + offset
        inside = np.clip(places, 0, np.subtract(grid.shape, 1))
        values[:, index] = np.where((places == inside).all(axis=1), grid[tuple(inside.T)], 0)
    return values


def _promise(potential: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The mean potential within three cells."""
    return np.fmax(_around(potential, cells, _NEARBY), 0).mean(axis=1)


def _promote(roads: np.ndarray, level: int, potential: np.ndarray, budget: int) -> int:
    """Raise unbroken stretches, each from the most promising cell that touches a higher road."""
    if budget <= 0:
        return 0
    cells = np.argwhere(roads == level)
    promise = dict(
        zip(map(tuple, cells.tolist()), _promise(potential, cells).tolist(), strict=True)
    )
    detached = (_around(roads, cells, _RING).max(axis=1) <= level).tolist()
    starts = [(apart, -promise[cell], cell) for apart, cell in zip(detached, promise, strict=True)]
    heapq.heapify(starts)
    ring, done = _RING.tolist(), 0
    while starts and done < budget:
        cell = heapq.heappop(starts)[2]
        while cell in promise and done < budget:
            del promise[cell]
            roads[cell] += 1
            done += 1
            beside = [(cell[0] + down, cell[1] + across) for down, across in ring]
            onward = [(False, -promise[near], near) for near in beside if near in promise]
            for start in onward:
                heapq.heappush(starts, start)
            cell = min(onward)[2] if onward else cell
    return done


@dataclass(frozen=True, eq=False)
class _Terrain:
    potential: np.ndarray
    blocked: np.ndarray
    elevation: np.ndarray
    cell_size: np.ndarray


def _extend(roads: np.ndarray, terrain: _Terrain, budget: int) -> int:
    """Give a leg to the end with the most promise, again and again, until the budget is spent."""
    if budget <= 0:
        return 0
    cells = _ends(roads)
    ends = list(zip(-_promise(terrain.potential, cells), map(tuple, cells.tolist()), strict=True))
    heapq.heapify(ends)
    done = 0
    while ends and done < budget:
        route, joined = _route(roads, terrain, np.array(heapq.heappop(ends)[1]))
        route = route[: budget - done]
        roads[tuple(route.T)] = MAIN
        done += len(route)
        if len(route) and not joined and not _on_border(route[-1:], roads.shape)[0]:
            heapq.heappush(ends, (-_promise(terrain.potential, route[-1:])[0], tuple(route[-1])))
    return done


def _on_border(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return ((cells == 0) | (cells == np.subtract(shape, 1))).any(axis=1)


def _ends(roads: np.ndarray) -> np.ndarray:
    """Main cells whose main neighbours lie together on one side. A road that leaves has no end."""
    cells = np.argwhere(roads == MAIN)
    ring = _around(roads, cells, _RING) == MAIN
    arcs = (ring & ~np.roll(ring, 1, axis=1)).sum(axis=1)
    cells = cells[(arcs == 1) & (ring.sum(axis=1) <= 3) & ~_on_border(cells, roads.shape)]
    # The corner of a thick road looks like an end too, but the road goes on to both its sides.
    main = _around(roads, cells, _NEARBY) == MAIN
    return cells[np.hypot(*(main @ _NEARBY).T) >= main.sum(axis=1)]


def _route(roads: np.ndarray, terrain: _Terrain, end: np.ndarray) -> tuple[np.ndarray, bool]:
    """The cells of the next leg from `end`, and whether it stops at another main road.

    A step costs length x (1 + (gradient / 5%)^2) x (2 - potential). The leg is the least-cost path
    to the cell, a leg's length ahead, that has the most nearby potential for its cost a metre.
    """
    corner = np.maximum(end - _LEG - 3, 0)
    window = np.s_[corner[0] : end[0] + _LEG + 4, corner[1] : end[1] + _LEG + 4]
    main, start = roads[window] == MAIN, tuple(end - corner)
    potential = np.clip(np.nan_to_num(terrain.potential[window].astype(np.float64)), 0, 1)
    offsets = np.moveaxis(np.indices(main.shape), 0, -1) - start
    steps = np.abs(offsets).max(axis=-1)
    offsets = offsets * terrain.cell_size
    heading = -offsets[main & (steps <= 4)].sum(axis=0)
    ahead, away = offsets @ heading, np.linalg.norm(offsets, axis=-1)
    walls, heights = terrain.blocked[window], terrain.elevation[window].astype(np.float64)
    free = (ahead > 0) & ~walls & ~(main & (steps <= 2))
    free[start] = True
    graph = _steps(free, walls, potential, heights, terrain.cell_size)
    origin = np.ravel_multi_index(start, main.shape)
    costs, previous = dijkstra(graph, directed=False, indices=origin, return_predecessors=True)
    costs = costs.reshape(main.shape)
    goals = np.isfinite(costs) & (steps > 0) & (steps <= _LEG)
    goals &= ahead >= _LEAST_COSINE * away * np.linalg.norm(heading)
    if not goals.any():
        return np.empty((0, 2), np.int64), False
    goals = np.flatnonzero(goals & (steps == steps[goals].max()))
    promise = ndimage.uniform_filter(potential, 7, mode="nearest").flat[goals] + 1e-3
    straight = 1 + 0.01 * ahead.flat[goals] / (away.flat[goals] * np.linalg.norm(heading))
    path = [goals[np.argmax(promise * straight * away.flat[goals] / costs.flat[goals])]]
    while previous[path[-1]] != origin:
        path.append(previous[path[-1]])
    route = np.column_stack(np.unravel_index(path[::-1], main.shape))
    # A diagonal road is met without sharing a cell, so look beside the route too.
    meets = (_around(main & (ahead > 0), route, _RING[::2]).any(axis=1)) | main[tuple(route.T)]
    if meets.any():
        route = route[: np.argmax(meets) + 1]
    return route[~main[tuple(route.T)]] + corner, bool(meets.any())


def _steps(
    free: np.ndarray,
    walls: np.ndarray,
    potential: np.ndarray,
    heights: np.ndarray,
    size: np.ndarray,
) -> sparse.csr_matrix:
    cells, (height, width) = np.argwhere(free), free.shape
    tails, heads, costs = [], [], []
    for step in _RING[:4]:
        here = cells[_around(free, cells, step[None])[:, 0]]
        there = here + step
        squeezed = walls[here[:, 0], there[:, 1]] & walls[there[:, 0], here[:, 1]] & step.all()
        here, there = here[~squeezed] @ (width, 1), there[~squeezed] @ (width, 1)
        length = np.hypot(*(step * size))
        grade = np.nan_to_num(heights.flat[here] - heights.flat[there]) / length
        pull = (potential.flat[here] + potential.flat[there]) / 2
        tails.append(here)
        heads.append(there)
        costs.append(length * (1 + (grade / _EASY_GRADE) ** 2) * (2 - pull))
    pairs = np.concatenate(tails), np.concatenate(heads)
    return sparse.csr_matrix((np.concatenate(costs), pairs), shape=(height * width,) * 2)
