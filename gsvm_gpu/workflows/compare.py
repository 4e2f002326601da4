"""`gsvm compare`: several suitability models and automata on one study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.io.results import write_csv, write_json
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study import load_study
from gsvm_gpu.io.study.model import Kind
from gsvm_gpu.progress import stage
from gsvm_gpu.report.comparison import Comparison, write_comparison
from gsvm_gpu.report.wording import RIVALS
from gsvm_gpu.suitability.blend import DEFAULT_WEIGHT, LGSVM, blend
from gsvm_gpu.validation.blocks import block_side_for
from gsvm_gpu.validation.bootstrap import auc_intervals, figure_of_merit_intervals
from gsvm_gpu.validation.roc import compare_rankings
from gsvm_gpu.validation.scores import NO_CHANGE
from gsvm_gpu.workflows import room
from gsvm_gpu.workflows.features import change_between, momentum_at
from gsvm_gpu.workflows.forecast import (
    Forecast,
    calibrate,
    earlier_growth,
    evidence,
    simulate,
)
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.model import GrowthModel
from gsvm_gpu.workflows.record import asked_for, working
from gsvm_gpu.workflows.scoring import density_scores, score_maps, simple_rules
from gsvm_gpu.workflows.tuning import Trial

_MOORE = {"simulate.automaton": "moore"}
NAMED: dict[str, dict[str, Any]] = {
    **{kind: _MOORE | {"model.kind": kind} for kind in get_args(Kind)},
    "paper": _MOORE | {"model": {"preset": "paper"}},
    **{
        f"sleuth_{variant}": {"simulate.automaton": "sleuth", "sleuth.variant": variant}
        for variant in ("unrestricted", "restricted", "guided")
    },
}
_OWN_QUANTITY = "{}, own quantity"
_MAY_DIFFER = ("model", "sleuth", "simulate.automaton", "simulate.runs", "simulate.seed")


@dataclass(frozen=True)
class CompareResult:
    """`scores` has a row for each model and rule, as compare.csv does; `tables` is compare.json."""

    out: Path
    scores: list[dict[str, Any]]
    tables: dict[str, Any]

    @property
    def report(self) -> Path:
        return self.out / "compare.html"


@dataclass
class _Results:
    """What is kept of each entry, by name."""

    maps: dict[str, np.ndarray] = field(default_factory=dict)
    surfaces: dict[str, np.ndarray] = field(default_factory=dict)
    by_period: dict[str, dict[str, Any]] = field(default_factory=dict)
    by_weight: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    is_forecast: bool = True


def compare(
    study: str | Path,
    out: str | Path,
    models: Sequence[str] | Mapping[str, Any] = (),
    *,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> CompareResult:
    """Run `models` on one study, and write compare.html, compare.csv and compare.json into `out`.

    `models` lists names from `NAMED` (all of them by default), which + can join, as in
    "forest+sleuth_guided". As a mapping, it takes your own names to such a name, to a dict of
    dotted study keys, or to an unfitted scikit-learn classifier.
    """
    asked = asked_for(seed, runs, overrides)
    base = load_study(study, asked)
    if base.simulate.period[1] not in base.land.maps:
        raise InputError(
            f"{base.path} has no land map of {base.simulate.period[1]}, so there is nothing to "
            "score against. Set simulate.period to two years that have maps."
        )
    if base.simulate.demand is None:
        asked["simulate.demand"] = "observed"
    wanted = models if isinstance(models, Mapping) else {name: name for name in models or NAMED}
    entries = {name: _entry(name, what) for name, what in wanted.items()}
    studies = {name: load_study(study, asked | keys) for name, (keys, _) in entries.items()}

    with working(device, threads, scheduler) as (backend, heard):
        land, results = Landscape(load_study(study, asked)), _Results()
        for each in studies.values():
            land.under(each).require_room(backend, room.COMPARING + room.EACH_MODEL * len(studies))
        with staged(Path(out), inputs=land.inputs) as folder:
            demand = land.demand()
            with stage("Comparing", len(entries)) as advance:
                for name, (_, estimator) in entries.items():
                    own = land.under(studies[name])
                    forecast = simulate(own, calibrate(own, backend, estimator), demand, backend)
                    _keep(results, name, forecast, backend)
                    advance(1)
            with stage("Scoring"):
                found = _score(land, demand, results, heard.notes)
            tables = found.as_json()
            write_comparison(folder / "compare.html", found)
            write_csv(folder / "compare.csv", found.rows())
            write_json(folder / "compare.json", tables)
    return CompareResult(Path(out), found.rows(), tables)


def _entry(name: str, what: Any) -> tuple[dict[str, Any], Any]:
    """The study keys that an entry changes, and its own estimator if it brings one."""
    if name in (NO_CHANGE, *RIVALS):
        raise InputError(f"{name!r} is the name of a rule that is always scored. Choose another.")
    if hasattr(what, "fit"):
        return dict(_MOORE), what
    keys = dict(what) if isinstance(what, Mapping) else {}
    for part in [] if isinstance(what, Mapping) else str(what).split("+"):
        if part not in NAMED:
            raise InputError(f"No model is called {part!r}; expected one of {', '.join(NAMED)}.")
        more = NAMED[part]
        keys = more | keys if part == "paper" else keys | more
    if foreign := [key for key in keys if not key.startswith(_MAY_DIFFER)]:
        raise InputError(
            f"{name} sets {foreign[0]}; models share their inputs, and may differ only in "
            f"{', '.join(_MAY_DIFFER)}."
        )
    # A whole [model] table must be set before any key within it.
    return dict(sorted(keys.items())), None


def _keep(results: _Results, name: str, forecast: Forecast, backend: Backend) -> None:
    results.maps[name], results.surfaces[name] = forecast.urban(), forecast.suitability
    results.is_forecast &= forecast.is_forecast
    land, model = forecast.land, forecast.learnt.model
    if forecast.sleuth:
        own = forecast.ensemble.above(forecast.sleuth["cutoff"])
        results.maps[_OWN_QUANTITY.format(name)] = forecast.urban(own)
    elif model:
        periods = {"calibration": land.study.calibrate.period, "validation": forecast.period}
        known = {"calibration": None, "validation": forecast.suitability}
        tried = {key: _trials(land, model, periods[key], known[key], backend) for key in periods}
        results.by_period[name] = {
            f"{measure}_{key}": value
            for key, (own_scores, _) in tried.items()
            for measure, value in own_scores.items()
        }
        if isinstance(model.estimator, LGSVM):
            results.by_weight[name] = [
                {"W": weight}
                | {f"{m}_{key}": v for key, (_, each) in tried.items() for m, v in each[at].items()}
                for at, weight in enumerate(DEFAULT_WEIGHT)
            ]


def _trials(
    land: Landscape,
    model: GrowthModel,
    period: tuple[int, int],
    surface: np.ndarray | None,
    backend: Backend,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """AUC and kappa in a period: for the model, and for each W if it is a blend."""
    trial = Trial(land, period, change_between(land, *period), backend, consensus=True)
    fitted = model.estimator
    if not isinstance(fitted, LGSVM):
        surface = model.suitability(land, period[0], backend) if surface is None else surface
        return trial.kappa_and_auc(surface, model.rule), []
    parts = model.maps(
        land,
        model.drivers(land, period[0]),
        trial.target.could_gain,
        backend,
        momentum_at(land, period[0], model.past_growth),
        [fitted.local_, fitted.global_],
    )
    weights = list(dict.fromkeys([*DEFAULT_WEIGHT, fitted.weight_]))
    found = backend.overlapped(
        lambda w: trial.kappa_and_auc(blend(w, *parts), model.rule), weights, land.grid.size
    )
    return found[weights.index(fitted.weight_)], found[: len(DEFAULT_WEIGHT)]


def _score(land: Landscape, demand: Demand, results: _Results, notes: list[str]) -> Comparison:
    seen, seed = evidence(land), land.study.simulate.seed
    earlier = earlier_growth(land, seen["start_urban"])
    start, observed, is_open = (
        seen["start_urban"],
        seen["observed"],
        seen["scored"] > seen["start_urban"],
    )
    side = block_side_for(is_open)
    rules = simple_rules(
        start_urban=start,
        scored=seen["scored"],
        count=demand.total,
        earlier=earlier,
        cell_size=land.grid.cell_size,
        seed=seed,
    )
    maps = results.maps | {name: rule.placed | start for name, rule in rules.items()}
    surfaces = results.surfaces | {name: rule.ranking for name, rule in rules.items()}
    ranked = compare_rankings(scores=surfaces, truth=observed, where=is_open, block_side=side)
    areas = auc_intervals(ranked, seed=seed)
    merits = figure_of_merit_intervals(
        forecasts={name: maps[name] for name in surfaces},
        observed=observed,
        where=is_open,
        block_side=side,
        seed=seed,
    )
    pairs = [(pair, ranked.tests[pair], areas[pair], merits[pair]) for pair in areas]
    density = density_scores(
        gained=observed & is_open,
        open_cells=is_open,
        surfaces=results.surfaces,
        gained_earlier=earlier.open_and_gained(seen["scored"])[1] if earlier else None,
    )[0]
    return Comparison(
        title=land.study.path.stem,
        period=land.study.simulate.period,
        is_forecast=results.is_forecast,
        demand=demand.total,
        models=list(results.surfaces),
        scores=score_maps(**seen, forecasts=maps, curves=ranked.curves),
        pairs=pairs,
        by_period=results.by_period,
        by_weight=results.by_weight,
        density=density,
        notes=notes,
    )
