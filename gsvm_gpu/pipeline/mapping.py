"""Mapping a model's parts over a region, and blending their maps."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cluster import Shared, as_it_is, call, cluster_backend, map_calls
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change, LandState
from gsvm_gpu.grids.layer import map_strips, strips
from gsvm_gpu.grids.stored import kept_together
from gsvm_gpu.grids.tiles import blank, by_rows, by_tiles, is_tiled
from gsvm_gpu.grids.tiling import workers_device
from gsvm_gpu.growth.variation import SHIFTS_PER_UNIT
from gsvm_gpu.pipeline.estimators import growth_probability, log_odds
from gsvm_gpu.pipeline.samples import Columns
from gsvm_gpu.pipeline.scene import driver_of_each_column
from gsvm_gpu.pipeline.settings import COVER, DISTANCE_TO_URBAN
from gsvm_gpu.progress import note, stage

# Local models score squares of cells together, and densities read the rows around a strip.
_STRIP_CELLS, _LEAST_ROWS = 1 << 17, 4
# A suitability in float32 cannot tell greater odds apart.
_MAX_LOG_ODDS = 12


@dataclass(frozen=True, eq=False)
class Output:
    """What to map of a fitted part: its "probability", its "log_odds" or a "refit_shift".

    The first two are float32 grids, with NaN where no cell was scored. The last is an int8 grid:
    `scale` times the change that a `refit` makes to the log-odds, as `growth.variation` counts it.
    """

    part: Any
    name: str
    scale: float = 1.0
    refit: int = 0

    @property
    def unscored(self) -> np.generic:
        return np.int8(0) if self.refit else np.float32(np.nan)


def select_columns(drivers: DriverStack, columns: Columns) -> DriverStack:
    """A model's columns, matched by name. A class that is absent is 0 everywhere."""
    wanted = dict(zip(columns.names, columns.drivers, strict=True))
    absent = {name: driver for name, driver in wanted.items() if name not in drivers.names}
    given = {COVER, *driver_of_each_column(drivers)}
    if lacking := {each for name, each in absent.items() if each == name or each not in given}:
        remedy = "Set land.urban" if lacking == {DISTANCE_TO_URBAN} else "Add it under that name"
        raise InputError(
            f"The model needs the driver {', '.join(sorted(lacking))}; the study has "
            f"{', '.join(drivers.names)}. {remedy}."
        )
    if absent:
        note(
            f"The study lacks {', '.join(absent)}, which the model knows; each is taken as 0. If "
            "that land exists here, give it the class codes that the model was fitted with."
        )
    zeros = blank(drivers.shape, drivers.backend, drivers.like)
    return drivers.with_layers(dict.fromkeys(absent, zeros)).select(wanted)


def map_outputs(
    outputs: Sequence[Output],
    columns: Columns,
    drivers: DriverStack,
    grid: Grid,
    where: LandState | Change,
) -> list[Array]:
    """Each output on the developable cells. They share each window's table, as workers may too."""
    backend, developable, width = drivers.backend, where.developable, grid.shape[1]
    drivers = select_columns(drivers, columns)
    low, factor = (backend.asarray(each, np.float32) for each in (columns.low, columns.factor))
    size = max(_STRIP_CELLS, _LEAST_ROWS * width // backend.window_cells(1))

    def map_tile(tile: slice) -> list[Array]:
        wanted, shared = developable[tile], Shared(as_it_is, outputs)
        device = workers_device() or backend
        maps = [backend.xp.full(wanted.shape, o.unscored, o.unscored.dtype) for o in outputs]

        def score(own: slice) -> None:
            cells, top = backend.xp.flatnonzero(wanted[own]), tile.start + own.start
            if len(cells):
                X = drivers.table(slice(top, tile.start + own.stop), cells, low, factor)
                places = grid.coordinates(cells + top * width)
                found = call(_score_table, shared, X, places, grid.size, backend=device)
                for mapped, values in zip(maps, found, strict=True):
                    mapped[own].reshape(-1)[cells] = backend.asarray(values, mapped.dtype)
            advance(own.stop - own.start)

        with stage("Mapping suitability", len(wanted)) as advance:
            if cluster_backend():
                map_calls(score, strips(wanted.shape, 2 * size))
            else:
                map_strips(backend, score, wanted.shape, size)
        return maps

    return by_tiles(map_tile, developable, *(each.unscored.dtype for each in outputs))


def worked_out(*maps: Array, lasting: bool = True) -> list[Array]:
    """Tiled maps are scored only now, on their way to disk. A killed run resumes from them."""
    with stage("Mapping suitability") if is_tiled(maps[0]) else nullcontext():
        return kept_together(maps, lasting=lasting)


def _score_table(
    outputs: Sequence[Output], X: Array, coords: Array, region_cells: int, backend: Backend
) -> list[Array]:
    X, coords = backend.asarray(X), backend.asarray(coords)
    # Refits come with their model's own log-odds.
    refitted = {each.part for each in outputs if each.refit}
    fits = {part: part.log_odds(backend, X, refits=True) for part in refitted}

    def score(output: Output) -> Array:
        if output.name == "probability":
            return growth_probability(output.part, backend, X, coords)
        if output.part not in fits:
            return log_odds(output.part, backend, X, coords, region_cells)
        own, refit = fits[output.part][0], fits[output.part][output.refit]
        if not output.refit:
            return own
        shifts = (refit - own) * np.float32(output.scale * SHIFTS_PER_UNIT)
        return backend.xp.rint(shifts.clip(-127, 127)).astype(np.int8)

    return [score(each) for each in outputs]


def blend_probabilities(
    backend: Backend, maps: Sequence[Array], shares: Sequence[float], _: float, factor: Array | None
) -> Array:
    """The sum of each map times its share, and then times any `factor`."""

    def finish(strip: Array, rows: slice) -> None:
        if factor is not None:
            strip *= factor[rows]

    return _weighted_sum(backend, maps, shares, finish)


def blend_log_odds(
    backend: Backend,
    maps: Sequence[Array],
    shares: Sequence[float],
    kept: float,
    term: Array | None,
) -> Array:
    """The probability whose log-odds are `kept` times the maps' weighted sum, plus any `term`."""

    def finish(strip: Array, rows: slice) -> None:
        xp = backend.xp
        if term is not None:
            strip -= term[rows]
        xp.exp(xp.clip(strip, -_MAX_LOG_ODDS, 3 * _MAX_LOG_ODDS, out=strip), out=strip)
        strip += 1
        xp.reciprocal(strip, out=strip)

    return _weighted_sum(backend, maps, [-kept * share for share in shares], finish)


def _weighted_sum(
    backend: Backend,
    maps: Sequence[Array],
    shares: Sequence[float],
    finish: Callable[[Array, slice], None],
) -> Array:
    def total(rows: slice) -> Array:
        strip = maps[0][rows] * np.float32(shares[0])
        for grid, share in zip(maps[1:], shares[1:], strict=True):
            strip += grid[rows] * np.float32(share)
        if not backend.xp.isnan(strip).all():
            finish(strip, rows)
        return strip

    return by_rows(total, maps[0], np.float32, 1 << 16)
