"""A fitted suitability model, and the maps that it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from gsvm_gpu.backends import Array, Backend
from gsvm_gpu.backends.cluster import Shared, as_it_is, call, cluster_backend, map_calls
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.land import Change, LandState
from gsvm_gpu.grids.layer import map_strips
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.pipeline.estimators import (
    GLOBAL,
    LOCAL,
    chosen_settings,
    fit_parts,
    growth_probability,
)
from gsvm_gpu.pipeline.explanation import SearchCurve
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.pipeline.samples import Columns, Samples
from gsvm_gpu.pipeline.scene import Scene, driver_of_each_column, scene_at
from gsvm_gpu.pipeline.settings import COVER
from gsvm_gpu.pipeline.settings.model import ADJUSTABLE, ModelSettings, middle
from gsvm_gpu.progress import note, stage

_STRIP_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class TransitionModel:
    """Gives the probability P that a cell turns urban, and the automaton's rule that suits it."""

    kind: str
    parts: dict[str, Any]
    """Fitted estimators by role: LOCAL and GLOBAL for a blend, and else just one."""
    weight: float | None
    """W, the share of the local part in a blend. None for any other model."""
    columns: Columns
    samples: Samples
    urban_density: bool
    past_growth: float
    rule: MooreRule
    seed: int
    searches: tuple[SearchCurve, ...] = ()
    """How the drivers, W and the rule were chosen."""

    @property
    def shares(self) -> dict[str, float]:
        """Each part's share of P. A part with no share is left out."""
        if self.weight is None:
            return dict.fromkeys(self.parts, 1.0)
        shares = {LOCAL: self.weight, GLOBAL: 1 - self.weight}
        return {role: share for role, share in shares.items() if share}

    def chosen_settings(self) -> dict[str, float]:
        """What the searches chose, under the names of the estimator's parameters."""
        chosen = {role: chosen_settings(part) for role, part in self.parts.items()}
        if self.weight is None:
            return chosen.popitem()[1]
        local = {"local_C" if name == "C" else name: value for name, value in chosen[LOCAL].items()}
        return chosen[GLOBAL] | local | {"weight": self.weight}

    def adjusted(self, settings: ModelSettings) -> TransitionModel:
        """The same fit under those `ADJUSTABLE` settings that were given explicitly."""
        given = {
            name: getattr(settings, name) for name in settings.model_fields_set & {*ADJUSTABLE}
        }
        given = {name: middle(v) if isinstance(v, tuple) else v for name, v in given.items()}
        rule = {name: given[name] for name in asdict(self.rule) if given.get(name) is not None}
        return replace(
            self,
            weight=None if self.weight is None else given.get("weight", self.weight),
            past_growth=given.get("past_growth", self.past_growth),
            rule=replace(self.rule, **rule),
        )

    def refit(self, scene: Scene, samples: Samples) -> TransitionModel:
        """The model fitted to other samples, with each searched setting held at its choice."""
        parts = {
            role: clone(part).set_params(**chosen_settings(part))
            for role, part in self.parts.items()
        }
        parts = fit_parts(scene.store, scene.backend, parts, self.columns, samples, by_patch=True)
        return replace(self, parts=parts, samples=samples)

    def scene(self, region: Region, year: int) -> Scene:
        """All that this model reads of the region in that year."""
        return scene_at(
            region, year, urban_density=self.urban_density, past_growth=bool(self.past_growth)
        )

    def probability(self, scene: Scene) -> Array:
        """P on the scene's developable land, and NaN elsewhere, as a float32 grid."""
        return self._blend(scene, scene.state, None)

    def suitability(
        self, scene: Scene, where: Change | None = None, past: Change | None = None
    ) -> Array:
        """`probability` times the factor for past growth.

        A trial can limit the cells to those developable in `where`, and the growth to `past`.
        """
        factor = scene.past_growth_factor(self.past_growth, past)
        return self._blend(scene, where or scene.state, factor)

    def part_maps(self, scene: Scene, where: LandState | Change, *roles: str) -> list[Array]:
        """P from each of these parts, on the cells that are developable in `where`."""
        parts = [self.parts[role] for role in roles]
        inputs = self.columns, scene.drivers, scene.grid, where
        return scene.store.call_together(_map_probabilities, parts, *inputs)

    def suitability_by_weight(self, scene: Scene) -> Callable[[float], Array]:
        """Gives a blend's `suitability` at any W. Its parts are mapped once, and no sum is kept."""
        maps = self.part_maps(scene, scene.state, LOCAL, GLOBAL)
        factor = scene.past_growth_factor(self.past_growth)
        return lambda weight: weighted_sum(scene.backend, maps, (weight, 1 - weight), factor)

    def at(self, backend: Backend, values: Array, coords: Array, role: str | None = None) -> Array:
        """P, or one part's, for rows of driver `values` that are not yet scaled."""
        X, coords = self.columns.scale(backend.asarray(values)), backend.asarray(coords)
        return sum(
            share * growth_probability(self.parts[each], backend, X, coords)
            for each, share in ({role: 1.0} if role else self.shares).items()
        )

    def _blend(self, scene: Scene, where: LandState | Change, factor: Array | None) -> Array:
        maps, shares = self.part_maps(scene, where, *self.shares), list(self.shares.values())
        if len(maps) == 1 and factor is None:
            return maps[0]
        return scene.store.call(weighted_sum, scene.backend, maps, shares, factor)


@dataclass(frozen=True, eq=False)
class FittedModels:
    """What calibration gives, and what model.npz holds."""

    period: tuple[int, int]
    """The years that were learnt from."""
    transition: TransitionModel | None
    coefficients: dict[str, float] | None = None
    """SLEUTH's."""


def select_columns(drivers: DriverStack, columns: Columns) -> DriverStack:
    """A model's columns, matched by name. A class that is absent is 0 everywhere."""
    wanted = dict(zip(columns.names, columns.drivers, strict=True))
    absent = {name: driver for name, driver in wanted.items() if name not in drivers.names}
    given = {COVER, *driver_of_each_column(drivers)}
    if lacking := {each for name, each in absent.items() if each == name or each not in given}:
        raise InputError(
            f"The model needs the driver {', '.join(sorted(lacking))}; the study has "
            f"{', '.join(drivers.names)}. Add it under that name."
        )
    if absent:
        note(f"The study lacks {', '.join(absent)}, which the model knows; each is taken as 0.")
    zeros = drivers.backend.xp.broadcast_to(drivers.backend.xp.zeros(1, bool), drivers.shape)
    return drivers.with_layers(dict.fromkeys(absent, zeros)).select(wanted)


def weighted_sum(
    backend: Backend, maps: Sequence[Array], shares: Sequence[float], factor: Array | None
) -> Array:
    """The sum of each map times its share, and then times any `factor`, in float32."""
    total = backend.xp.empty_like(maps[0])

    def fill(rows: slice) -> None:
        strip = backend.xp.multiply(maps[0][rows], np.float32(shares[0]), out=total[rows])
        for grid, share in zip(maps[1:], shares[1:], strict=True):
            strip += grid[rows] * np.float32(share)
        if factor is not None:
            strip *= factor[rows]

    map_strips(backend, fill, total.shape, 1 << 16)
    return total


def _map_probabilities(
    parts: Sequence[Any],
    columns: Columns,
    drivers: DriverStack,
    grid: Grid,
    where: LandState | Change,
) -> list[Array]:
    """A grid of P from each part. They share the table of each window, as workers may too."""
    backend, developable = drivers.backend, where.developable
    drivers, shared = select_columns(drivers, columns), Shared(as_it_is, parts)
    low, factor = (backend.asarray(each, np.float32) for each in (columns.low, columns.factor))
    maps = [backend.xp.full(grid.shape, np.nan, np.float32) for _ in parts]

    def score(rows: slice) -> None:
        cells = backend.xp.flatnonzero(developable[rows])
        if len(cells):
            X = drivers.table(rows, cells, low, factor)
            coords = grid.coordinates(cells + rows.start * grid.shape[1])
            found = call(_score_table, shared, X, coords, backend=backend)
            for each, values in zip(maps, found, strict=True):
                each[rows].reshape(-1)[cells] = backend.asarray(values, np.float32)
        advance(rows.stop - rows.start)

    with stage("Mapping suitability", grid.shape[0]) as advance:
        if cluster_backend():
            map_calls(score, grid.strips(_STRIP_CELLS))
        else:
            map_strips(backend, score, grid.shape, _STRIP_CELLS)
    return maps


def _score_table(parts: Sequence[Any], X: Array, coords: Array, backend: Backend) -> list[Array]:
    X, coords = backend.asarray(X), backend.asarray(coords)
    return [growth_probability(part, backend, X, coords) for part in parts]
