"""The work of a hindcast: every model on one period of one place, here or on a worker."""

import inspect
import json
import pickle
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.errors import DeviceError, GsvmError, InputError
from gsvm_gpu.grids.tiling import current_tiling
from gsvm_gpu.io.study import Study, load_study
from gsvm_gpu.pipeline.forecast import make_forecast
from gsvm_gpu.pipeline.hindcast import ClassJudge, Hindcast, Judge, UrbanJudge, as_judged
from gsvm_gpu.pipeline.store import Store, fingerprint
from gsvm_gpu.progress import holding_notes
from gsvm_gpu.report.context import MapContext
from gsvm_gpu.workflows import memory
from gsvm_gpu.workflows.competitors import Competitor
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.page_facts import map_context
from gsvm_gpu.workflows.record import IN_MEMORY, checksums
from gsvm_gpu.workflows.review import review

type Years = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Period:
    """One forecast to be made of one place. `checksums` are those of every file that it reads."""

    place: str
    path: Path
    learnt: Years
    years: Years
    options: Mapping[str, Any]
    seeds: int
    checksums: Mapping[str, str] = field(default_factory=dict)

    @property
    def changes(self) -> dict[str, Any]:
        own = {"calibrate.period": self.learnt, "simulate.period": self.years}
        own_last = {key: value for key, value in self.options.items() if key not in own} | own
        return own_last | {"simulate.demand": "observed"}

    def key(self, model: Competitor) -> str:
        """Changes with anything that the model's result depends on."""
        settings = repr((self.changes, model.keys, model.maps))
        return fingerprint([self.place, self.seeds, self.checksums, settings, _identity(model)])


@dataclass
class Outcome:
    """What one model made of one period: a forecast for each seed, or else an `error`."""

    forecasts: list[Hindcast] = field(default_factory=list)
    error: str = ""
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    context: MapContext | None = None
    thumbnail: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint8))

    def as_arrays(self) -> dict[str, Any]:
        plain = asdict(replace(self, context=None))
        arrays = {"thumbnail": plain.pop("thumbnail"), "rest": json.dumps(plain)}
        return arrays | (self.context.as_arrays() if self.context else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        plain = json.loads(arrays["rest"].item())
        forecasts = [Hindcast(**each) for each in plain.pop("forecasts")]
        plain["context"] = MapContext.from_arrays(arrays) if "context" in arrays else None
        return cls(forecasts, **plain, thumbnail=arrays["thumbnail"])


def periods_of(study: Study, own_periods: bool) -> list[tuple[Years, Years]]:
    """The years to learn from and to forecast. A study that has none is refused."""
    years, own = list(study.land.maps), (study.calibrate.period, study.simulate.period)
    if len(years) < 3 or study.model.load:
        found = "loads a fitted model" if study.model.load else f"has {len(years)} land maps"
        raise InputError(
            f"{study.path} {found}; a hindcast fits its own models, and needs three maps or more."
        )
    if not own_periods:
        return [((a, b), (b, c)) for a, b, c in zip(years, years[1:], years[2:], strict=False)]
    (_, learnt_to), (start, end) = own
    if end not in years or learnt_to > start:
        found = f"learns from years after {start}" if end in years else f"has no map of {end}"
        raise InputError(
            f"{study.path} {found}, so its own period is no forecast that can be scored. Change "
            "simulate.period, or leave out --own-periods."
        )
    return [own]


def on_worker(
    models: Sequence[Competitor], period: Period, backend: Backend
) -> list[Outcome] | None:
    """All the outcomes of a period, or None if this machine does not see the same files."""
    files = {name: each for name, each in period.checksums.items() if IN_MEMORY not in name}
    try:
        if checksums(map(Path, files)) != files:
            return None
    except OSError:
        return None
    return list(Contest(period, backend, Store()).outcomes(models))


class Contest:
    """One period's forecasts. The models share the `store`, the checks and the rules' scores."""

    def __init__(
        self, period: Period, backend: Backend, store: Store, out: Path | None = None
    ) -> None:
        self._period, self._backend, self._store, self._out = period, backend, store, out
        self._tiles = ExitStack()

    @cached_property
    def _land(self) -> Landscape:
        study = load_study(self._period.path, self._period.changes)
        return Landscape(study, self._backend, self._store)

    @cached_property
    def _judge(self) -> Judge:
        first = self._land.settings.seed
        kind = ClassJudge if self._land.settings.all_classes else UrbanJudge
        return kind(self._land, range(first, first + self._period.seeds))

    def outcomes(self, models: Sequence[Competitor]) -> Iterator[Outcome]:
        with self._tiles:
            yield from map(self._outcome, models)

    def _outcome(self, model: Competitor) -> Outcome:
        outcome = Outcome()
        try:
            with holding_notes(outcome.notes):
                self._enter(model, outcome)
        except Exception as error:
            # A user's classifier may raise anything. Any other error stops the hindcast.
            may_fail = isinstance(error, InputError) or model.estimator is not None
            if not may_fail or isinstance(error, DeviceError | MemoryError):
                raise
            said = str(error) if isinstance(error, GsvmError) else repr(error)
            outcome = Outcome(error=" ".join(said.split()))
        return outcome

    def _fit_in_memory(self, land: Landscape) -> None:
        """Tiles, once a model needs them, serve the later models too, if those can use them."""
        if memory.untileable(land.study):
            self._tiles.close()
        before, files = current_tiling(), map(Path, self._period.checksums)
        fitted = memory.fitted_in_memory([land], self._out, also_read=files)
        spare = self._tiles.enter_context(fitted)
        if current_tiling() is not before:
            self._forget()
            self._tiles.callback(self._forget)
        memory.allow_sharing(land, spare)

    def _forget(self) -> None:
        self._store.clear()
        for name in "_land", "_judge":
            vars(self).pop(name, None)

    def _enter(self, model: Competitor, outcome: Outcome) -> None:
        period, own = self._period, model.study(self._period.path, self._period.changes)
        for number in range(period.seeds):
            simulate = own.simulate.model_copy(update={"seed": own.simulate.seed + number})
            study = own.model_copy(update={"simulate": simulate})
            land = model.landscape(study, self._backend, self._store)
            with self._store.timing() as stopwatch:
                if not number:
                    self._fit_in_memory(land)
                    _check(model, land)
                maps = model.maps
                made: Any = (
                    maps.read(land, period.place) if maps else as_judged(make_forecast(land))
                )
            outcome.seconds += stopwatch.seconds
            judge, scores = self._judge, dict[str, Any]()
            if isinstance(judge, UrbanJudge):
                made, scores = made.urban, judge.further_scores(made)
            rules = judge.rules[self._land.settings.seed + number]
            scores |= judge.scores(made) | rules
            best = max(rules.values())
            scores["ratio"] = scores["figure_of_merit"] / best if best else None
            names = period.place, model.name, period.learnt[0], *period.years, simulate.seed
            outcome.forecasts.append(Hindcast(*names, **scores))
            if not number:
                outcome.thumbnail = judge.thumbnail(made)
                outcome.context = map_context(self._land, max(outcome.thumbnail.shape))
            del made


def _check(model: Competitor, land: Landscape) -> None:
    if not (demand := land.demand()) or not demand.total:
        what = "change" if land.settings.all_classes else "growth"
        raise InputError(f"{land.name} shows no {what} in it.")
    if not model.maps:
        review(land)


def _identity(model: Competitor) -> list[str]:
    """A classifier that cannot be told from an edited one is never taken for an earlier one."""
    if model.estimator is None:
        return [model.name]
    try:
        settings = sha256(pickle.dumps(model.estimator)).hexdigest()
        return [model.name, settings, inspect.getsource(type(model.estimator))]
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return [uuid.uuid4().hex]
