"""`gsvm compare`: several suitability models and automata on one study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.results import write_csv, write_json
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study import Study, load_study
from gsvm_gpu.pipeline.comparison import Entry, make_entry, score_entries
from gsvm_gpu.pipeline.settings.model import Kind
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.comparison import Comparison, write_comparison
from gsvm_gpu.validation.scores import NEAREST_URBAN, NO_CHANGE, PAST_GROWTH
from gsvm_gpu.workflows import memory
from gsvm_gpu.workflows.context import execution_context, study_overrides
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import models_of_variant
from gsvm_gpu.workflows.review import review

_MOORE = {"simulate.automaton": "moore"}
NAMED: dict[str, dict[str, Any]] = {
    **{kind: _MOORE | {"model.kind": kind} for kind in get_args(Kind)},
    "paper": _MOORE | {"model": {"preset": "paper"}},
    **{
        f"sleuth_{variant}": {"simulate.automaton": "sleuth", "sleuth.variant": variant}
        for variant in ("unrestricted", "restricted", "guided")
    },
}
_RESULTS = ("compare.html", "compare.csv", "compare.json")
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
    changes = study_overrides(seed, runs, overrides)
    base = load_study(study, changes)
    if base.simulate.period[1] not in base.land.maps:
        raise InputError(
            f"{base.path} has no land map of {base.simulate.period[1]}, so there is nothing to "
            "score against. Set simulate.period to two years that have maps."
        )
    if base.simulate.demand is None:
        changes["simulate.demand"] = "observed"
    models = models or list(NAMED)
    wanted = models if isinstance(models, Mapping) else {name: name for name in models}
    meanings = {name: _meaning(name, what) for name, what in wanted.items()}
    studies = {name: _variant(base, changes, keys) for name, (keys, _) in meanings.items()}

    with execution_context(device, threads, scheduler) as (backend, log):
        store, entries = Store(), dict[str, Entry]()
        lands = {
            name: Landscape(studies[name], backend, store, meanings[name][1]) for name in wanted
        }
        first, held = next(iter(lands.values())), memory.COMPARING + memory.EACH_MODEL * len(lands)
        memory.allow_sharing(first, min(memory.check_run_memory(e, held) for e in lands.values()))
        inputs = [base.path, *data_files(studies.values())]
        with staged(Path(out), "compare", _RESULTS, inputs=inputs) as folder:
            findings = [review(land, models_of_variant(land, base)) for land in lands.values()]
            suspects = {name for each in findings for name in each.suspects(base.simulate.period)}
            with stage("Comparing", len(lands)) as advance:
                for name, land in sorted(lands.items(), key=_sharing_order):
                    loaded = models_of_variant(land, base)
                    if base.model.load and not loaded:
                        note(f"{name} is not the model in {base.model.load.name}, so it is fitted.")
                    entries[name] = make_entry(land, loaded)
                    advance(1)
            entries = {name: entries[name] for name in lands}
            store.shrink()
            with stage("Scoring"):
                found = score_entries(first, entries, base.simulate.seed)
                page = Comparison(
                    title=base.path.stem,
                    period=base.simulate.period,
                    is_forecast=all(each.is_forecast for each in entries.values()),
                    demand=next(iter(entries.values())).demand,
                    models=list(entries),
                    scores=found.maps,
                    pairs=found.pairs,
                    by_period={n: each.by_period for n, each in entries.items() if each.by_period},
                    by_weight={n: each.by_weight for n, each in entries.items() if each.by_weight},
                    density=found.density,
                    notes=log.notes,
                    suspects=sorted(suspects),
                )
            tables = page.as_json()
            write_comparison(folder / "compare.html", page)
            write_csv(folder / "compare.csv", page.rows())
            write_json(folder / "compare.json", tables)
    return CompareResult(Path(out), page.rows(), tables)


def _variant(base: Study, changes: Mapping[str, Any], keys: dict[str, Any]) -> Study:
    """An entry's `keys` come last, so that none is undone by its own whole [model] table."""
    return load_study(base.path, {key: v for key, v in changes.items() if key not in keys} | keys)


def _sharing_order(named: tuple[str, Landscape]) -> tuple[str, bool]:
    """Brings together the entries that may share an SVM's surfaces. It changes no result."""
    model = named[1].settings.model
    return repr(model.model_dump(exclude={"kind"})), "svm" not in model.kind


def _meaning(name: str, what: Any) -> tuple[dict[str, Any], Any]:
    """The study keys that an entry changes, and its own estimator if it brings one."""
    if name in (NO_CHANGE, NEAREST_URBAN, PAST_GROWTH):
        raise InputError(f"{name!r} is the name of a rule that is always scored. Choose another.")
    if hasattr(what, "fit"):
        gives_scores = hasattr(what, "predict_proba") or hasattr(what, "decision_function")
        if isinstance(what, type) or not hasattr(what, "get_params") or not gives_scores:
            raise InputError(
                f"{name} is {what!r}; expected a scikit-learn classifier with predict_proba or "
                "decision_function, such as LogisticRegression()."
            )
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
