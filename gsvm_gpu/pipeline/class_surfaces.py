"""What is done to the surfaces of transitions between their models and the automaton."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.tiles import by_tiles
from gsvm_gpu.grids.transitions import (
    AnySurfaces,
    ClassMap,
    Steering,
    Surfaces,
    surfaces_by_tile,
    without,
)


def changeable_cells(
    start: ClassMap,
    pairs: np.ndarray,
    excluded: Array | None,
    within: Array | None,
    backend: Backend,
) -> AnySurfaces:
    """With no scores: the cells of each source class that are not `excluded` and lie `within`."""
    index = without(without(start.index, excluded), None if within is None else ~within)

    def listed(rows: slice) -> Surfaces:
        own, sources = index[rows], np.unique(pairs[:, 0]).tolist()
        cells = {each: backend.xp.flatnonzero(own == each).astype(np.uint32) for each in sources}
        return Surfaces(pairs, cells, [])

    return surfaces_by_tile(listed, pairs, index)


def steer(surfaces: AnySurfaces, steering: Sequence[Steering], backend: Backend) -> AnySurfaces:
    """The surfaces under one or more exclusions and incentives."""
    sources, targets = surfaces.pairs.T

    def steered(rows: slice) -> Surfaces:
        own = surfaces.within(rows)
        scores = list(own.scores)
        for each in steering:
            applies, grid = each.applies[sources, targets], each.grid[rows].reshape(-1)
            for source in np.unique(sources[applies]).tolist():
                values = grid[own.cells[source]]
                factors = (~values).astype(np.float32) if values.dtype == bool else values
                if (factors != 1).any():
                    with np.errstate(divide="ignore"):
                        added = backend.xp.log(factors)
                    for number in np.flatnonzero(applies & (sources == source)):
                        scores[number] = scores[number] + added
        return replace(own, scores=scores)

    return surfaces_by_tile(steered, surfaces.pairs, steering[0].grid)


def carried_over(old: AnySurfaces, new: AnySurfaces, land: Array) -> AnySurfaces:
    """`new`, but `old` where `land` has changed, since a run may not yet have done that."""

    def merged(rows: slice) -> Surfaces:
        earlier = old.within(rows).scores  # First, so that a chain of stages holds only two.
        own, index, xp = new.within(rows), land[rows].reshape(-1), backend_of(land).xp
        changed = {number: index[cells] != number for number, cells in own.cells.items()}
        both = zip(own.pairs[:, 0], earlier, own.scores, strict=True)
        return replace(own, scores=[xp.where(changed[n], was, now) for n, was, now in both])

    return surfaces_by_tile(merged, new.pairs, land)


def best_chance(surfaces: AnySurfaces, is_counted: np.ndarray, where: Array) -> Array:
    """A float32 grid of the chance of the likeliest of some transitions, or NaN outside `where`."""
    backend = backend_of(where)

    def likeliest(rows: slice) -> list[Array]:
        xp, own, inside = backend.xp, surfaces.within(rows), where[rows]
        best = xp.zeros(inside.size, np.float32)
        for number in np.flatnonzero(is_counted):
            cells = own.cells[own.pairs[number, 0]]
            best[cells] = xp.maximum(
                best[cells], backend.scipy("special").expit(own.scores[number])
            )
        return [xp.where(inside, best.reshape(inside.shape), np.float32(np.nan))]

    return kept(*by_tiles(likeliest, where, np.float32))
