"""The fitted models of all transitions, and the surfaces that they give."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, Backend, to_host
from gsvm_gpu.drivers.stack import DriverStack
from gsvm_gpu.grids.grid import Grid
from gsvm_gpu.grids.layer import Layer, map_strips, strips
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.tile_lists import TileLists
from gsvm_gpu.grids.transitions import AnySurfaces, ClassMap, Surfaces, surfaces_by_tile
from gsvm_gpu.growth.moore import MooreRule
from gsvm_gpu.pipeline.class_scene import DISTANCE_TO_TARGET, ClassScene, history_toward
from gsvm_gpu.pipeline.estimators import LOGISTIC, log_odds
from gsvm_gpu.pipeline.mapping import select_columns
from gsvm_gpu.pipeline.model import PERSISTENCE, FittedModels, TransitionModel
from gsvm_gpu.pipeline.settings.model import ModelSettings, middle
from gsvm_gpu.pipeline.store import fingerprint
from gsvm_gpu.progress import stage

MIN_OWN_CELLS = 100
"""A transition with fewer changed cells, or fewer that stayed, shares its target's model."""
_NAMED = 10
_STRIP_CELLS = 2**17


class Transition(NamedTuple):
    """By class codes. With no `source`, it pools all gains of the `target`."""

    source: int | None
    target: int


@dataclass(frozen=True, eq=False)
class ClassModels:
    """What calibration gives in a study of all classes, and what its model.npz holds."""

    period: tuple[int, int]
    """The years that were learnt from."""
    kind: str
    models: dict[Transition, TransitionModel]
    offsets: dict[Transition, float]
    """What turns the log-odds among a model's samples into those among all cells."""
    densities: bool
    past_growth: float
    rule: MooreRule

    def serving(self, source: int, target: int) -> Transition | None:
        return serving(self.models, source, target)

    def check_drivers(self, scene: ClassScene) -> None:
        """Refuse a scene that lacks a driver of any model."""
        drivers = scene.drivers_toward(0)
        for columns in {m.columns.names: m.columns for m in self.models.values()}.values():
            select_columns(drivers, columns)

    def adjusted(self, settings: ModelSettings) -> ClassModels:
        """The same fits under those `ADJUSTABLE` settings that were given explicitly."""
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        given = {name: middle(v) if isinstance(v, tuple) else v for name, v in given.items()}
        rule = {name: given[name] for name in asdict(self.rule) if given.get(name) is not None}
        blend = {name: given[name] for name in ("weight", "logistic_weight") if name in given}
        models = self.models.items()
        return replace(
            self,
            models={key: m if m.weight is None else replace(m, **blend) for key, m in models},
            past_growth=given.get("past_growth", self.past_growth),
            rule=replace(self.rule, **rule),
        )


type Fitted = FittedModels | ClassModels


def serving(modelled: Container[Transition], source: int, target: int) -> Transition | None:
    """Whose model a transition uses: its own, or else its target's, if that class gained."""
    choices = Transition(source, target), Transition(None, target)
    return next((each for each in choices if each in modelled), None)


def describe_pooling(
    fitted: ClassModels, pairs: Iterable[tuple[int, int]], legend: Legend
) -> Iterator[str]:
    """Sentences on those of `pairs`, in codes, that have no model of their own."""
    pooled, unseen, period = list[str](), list[str](), "{}-{}".format(*fitted.period)
    for source, target in sorted(pairs):
        if not (key := fitted.serving(source, target)) or key.source is None:
            (pooled if key else unseen).append(f"{legend.name(source)} to {legend.name(target)}")
    causes = (
        f"Rare transitions are pooled by their new class. These had under {MIN_OWN_CELLS} cells "
        f"that changed in {period}, or that stayed, so each uses a shared model of all change to "
        "its new class",
        f"These transitions lead to a class that gained too little in {period} to learn from, so "
        "they take the cells nearest to it",
    )
    for cause, names in zip(causes, (pooled, unseen), strict=True):
        if names:
            more = f", and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
            yield f"{cause}: {', '.join(names[:_NAMED])}{more}."


class _Table(NamedTuple):
    """Some drivers, and the models that read them, by their transitions' rows in the pairs."""

    drivers: DriverStack
    scaling: list[Array]
    models: dict[int, TransitionModel | None]


def map_transitions(
    fitted: ClassModels,
    scene: ClassScene,
    history: tuple[ClassMap, ClassMap] | None,
    changeable: AnySurfaces,
) -> AnySurfaces:
    """The log-odds of each of the pairs of `changeable`, on its cells.

    `history` is the last two land maps. The drivers of a target class are made once, for all the
    transitions to it, and then dropped.
    """
    pairs, codes, like = changeable.pairs, scene.land.codes, scene.land.index
    found: dict[int, tuple[TileLists, int]] = {}

    def map_toward(target: int) -> None:
        drivers, past = scene.drivers_toward(target), None
        if history and fitted.past_growth:
            past = history_toward(target, *history, fitted.past_growth, scene.grid)
        sharing_a_table: dict[str, dict[int, TransitionModel | None]] = {}
        offsets = {}
        for number in np.flatnonzero(pairs[:, 1] == target).tolist():
            key = fitted.serving(codes[pairs[number, 0]], codes[target])
            model = fitted.models[key] if key else None
            sharing_a_table.setdefault(fingerprint(model and model.columns), {})[number] = model
            offsets[number] = PERSISTENCE * fitted.offsets[key] if key else 0
        tables = [_table_for(drivers, models) for models in sharing_a_table.values()]
        work = partial(_score_tile, changeable, offsets, tables, past, scene.grid)
        lists = TileLists(work, like, lasting=True)
        found.update({number: (lists, at) for at, number in enumerate(offsets)})
        advance(len(offsets))

    with stage("Mapping suitability", len(pairs)) as advance:
        for target in np.unique(pairs[:, 1]).tolist():
            map_toward(target)

    def within(rows: slice) -> Surfaces:
        scores = [lists.get(rows, at) for lists, at in map(found.__getitem__, range(len(pairs)))]
        return replace(changeable.within(rows), scores=scores)

    return surfaces_by_tile(within, pairs, like)


def _table_for(drivers: DriverStack, models: dict[int, TransitionModel | None]) -> _Table:
    """`models` have the same columns."""
    if not (first := next(iter(models.values()))):
        return _Table(drivers.select([DISTANCE_TO_TARGET]), [], models)
    scaling = [drivers.backend.asarray(v, "f4") for v in (first.columns.low, first.columns.factor)]
    return _Table(select_columns(drivers, first.columns), scaling, models)


def _score_tile(
    changeable: AnySurfaces,
    offsets: dict[int, float],
    tables: list[_Table],
    past: Layer | None,
    grid: Grid,
    tile: slice,
) -> list[Array]:
    """The scores of the transitions in `offsets`, which the `tables` share out."""
    backend, width = tables[0].drivers.backend, grid.shape[1]
    xp, shape, listed = backend.xp, (tile.stop - tile.start, width), changeable.within(tile).cells
    sources = {number: int(changeable.pairs[number, 0]) for number in offsets}
    scores = {n: xp.full(len(listed[sources[n]]), offset, "f4") for n, offset in offsets.items()}
    history = DriverStack(grid.shape, {"history": past}, backend=backend) if past else None
    tops = [rows.start for rows in strips(shape, backend.window_cells(_STRIP_CELLS))] + [shape[0]]
    edges = backend.asarray(np.array(tops) * width, np.uint32)
    above = {
        number: dict(zip(tops, to_host(listed[source].searchsorted(edges)).tolist(), strict=True))
        for number, source in sources.items()
    }

    def score(table: _Table, strip: slice) -> None:
        spans = {n: slice(above[n][strip.start], above[n][strip.stop]) for n in table.models}
        parts = [listed[sources[number]][span] for number, span in spans.items()]
        within = xp.concatenate(parts).astype(np.int64) - strip.start * width
        if not len(within):
            return
        rows = slice(tile.start + strip.start, tile.start + strip.stop)
        X, done = table.drivers.table(rows, within, *table.scaling), 0
        added = history.table(rows, within)[:, 0] if history else None
        for (number, model), part in zip(table.models.items(), parts, strict=True):
            own, done = slice(done, done + len(part)), done + len(part)
            if len(part):
                odds = _log_odds(model, backend, X[own], within[own] + rows.start * width, grid)
                scores[number][spans[number]] += odds if added is None else odds + added[own]

    for table in tables:
        map_strips(backend, partial(score, table), shape, _STRIP_CELLS)
    return list(scores.values())


def _log_odds(
    model: TransitionModel | None, backend: Backend, X: Array, cells: Array, grid: Grid
) -> Array:
    """For a scaled table. With no model, its one column is the log of the distance to the class."""
    if not model:
        return -X[:, 0]
    coords = None if [*model.parts] == [LOGISTIC] else grid.coordinates(cells)
    return sum(
        np.float32(share * PERSISTENCE) * log_odds(model.parts[role], backend, X, coords)
        for role, share in model.shares.items()
    )
