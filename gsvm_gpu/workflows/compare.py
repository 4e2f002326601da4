"""`gsvm compare`: several suitability models and automata on one study."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.results import write_csv, write_json
from gsvm_gpu.io.study import load_study
from gsvm_gpu.pipeline.comparison import Entry, make_entry, ready_entry, score_entries
from gsvm_gpu.pipeline.evaluate_classes import evaluate_classes, observe_classes
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.canvas import Map
from gsvm_gpu.report.class_maps import ClassAtlas
from gsvm_gpu.report.comparison import ClassComparison, Comparison
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.competitors import NAMED, Models, competitors, files_read
from gsvm_gpu.workflows.context import execution_context, place_names, study_overrides
from gsvm_gpu.workflows.destination import as_folder, results_folder, written_file
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import models_of_variant
from gsvm_gpu.workflows.memory import COMPARING, EACH_MODEL, allow_sharing, fitted_in_memory
from gsvm_gpu.workflows.page_facts import map_context, title_of, wants_figures
from gsvm_gpu.workflows.review import review

_RESULTS = ("compare.html", "compare.csv", "compare.json")
_MAP_PIXELS = 800


@dataclass(frozen=True, repr=False)
class CompareResult(Summary):
    """How well several models forecast one period."""

    out: Path | None
    """The folder with the files, or None if no files were asked for."""
    scores: list[dict[str, Any]]
    """A row for each model and each simple rule, as in compare.csv."""
    tables: dict[str, Any]
    """Every score, and the differences between models: compare.json."""

    @property
    def report(self) -> Path:
        """The path of compare.html. It exists only if `out` was given."""
        return written_file(self.out, "compare.html")

    def _facts(self) -> dict[str, Any]:
        return {"rows": len(self.scores), "out": self.out}

    def _html_parts(self) -> list[str]:
        return [html_table(self.scores)]


@checked
def compare(
    study: StudySource,
    out: Folder | None = None,
    models: Models = (),
    *,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> CompareResult:
    """Forecast one period with several models, and score each against the map of its end year.

    Parameters
    ----------
    study : path or mapping
        As for `run`.
    out : path, optional
        The folder for compare.html, compare.csv and compare.json. By default, no file is written.
    models : list or mapping, optional
        By default, all of ours. A list holds what `--model` takes, or unfitted scikit-learn
        classifiers. A mapping takes your own names to a name such as "forest+sleuth_guided", a
        classifier, another tool's map as a path or an array, or a dict of dotted study keys.
        docs/hindcast.md has every form.
    scheduler, device, threads, memory, scratch, seed, runs, overrides : optional
        As for `run`. Tiles are possible only if no model is SLEUTH.

    Returns
    -------
    CompareResult
    """
    out, changes = as_folder(out), study_overrides(seed, runs, overrides)
    base = load_study(study, changes)
    if base.simulate.period[1] not in base.land.maps:
        raise InputError(
            f"{base.path} has no land map of {base.simulate.period[1]}, so there is nothing to "
            "score against. Set simulate.period to two years that have maps."
        )
    if base.simulate.demand is None:
        changes["simulate.demand"] = "observed"
    usual = [name for name in NAMED if base.transitions is None or "sleuth" not in name]
    entered = {model.name: model for model in competitors(models or usual)}
    studies = {name: model.study(base.path, changes) for name, model in entered.items()}
    (place,) = place_names([base.path])
    ready = {name: model.maps for name, model in entered.items() if model.maps}

    with execution_context(device, threads, scheduler, memory, scratch) as (backend, log):
        store = Store()
        lands = {name: entered[name].landscape(studies[name], backend, store) for name in entered}
        first, held = next(iter(lands.values())), COMPARING + EACH_MODEL * len(lands)
        has_sleuth = any(land.settings.automaton == "sleuth" for land in lands.values())
        whole = "SLEUTH, which a list of other models would leave out," * has_sleuth
        inputs = files_read(entered.values(), [*studies.values()], place, [base.simulate.period])
        with (
            fitted_in_memory(
                [*lands.values()], out, held, whole_because=whole, also_read=inputs
            ) as spare,
            results_folder(out, "compare", _RESULTS, inputs=inputs) as folder,
        ):
            allow_sharing(first, spare)
            entries = {
                name: ready_entry(first, maps.read(first, place)) for name, maps in ready.items()
            }
            ours = {name: land for name, land in lands.items() if name not in ready}
            findings = [review(land, models_of_variant(land, base)) for land in ours.values()]
            suspects = {name for each in findings for name in each.suspects(base.simulate.period)}
            with stage("Comparing", len(ours)) as advance:
                for name, land in sorted(ours.items(), key=_sharing_order):
                    loaded = models_of_variant(land, base)
                    if base.model.load and not loaded:
                        note(
                            f"{name} is not the model in {base.model.load.name}, so it is fitted "
                            "anew."
                        )
                    entries[name] = make_entry(land, loaded)
                    advance(1)
            # Ours come first, since the rules for all classes take the first map's amounts.
            entries = {name: entries[name] for name in (*ours, *ready)}
            store.shrink()
            heading: dict[str, Any] = {
                "title": title_of(base),
                "errors": partial(_error_map, first, entries),
                "figures": wants_figures(base),
                "period": base.simulate.period,
                "is_forecast": all(each.is_forecast for each in entries.values()),
                "demand": next(iter(entries.values())).demand,
                "notes": log.notes,
                "suspects": sorted(suspects),
            }
            with stage("Scoring"):
                page = _scored(first, entries, base.simulate.seed, heading)
            tables = page.as_json()
            if folder:
                page.write(folder / "compare.html")
                write_csv(folder / "compare.csv", page.rows())
                write_json(folder / "compare.json", tables)
    return CompareResult(out, page.rows(), tables)


def _scored(
    land: Landscape, entries: Mapping[str, Entry], seed: int, heading: dict[str, Any]
) -> Comparison | ClassComparison:
    if land.settings.all_classes:
        maps = {name: each.candidate for name, each in entries.items()}
        scores = evaluate_classes(observe_classes(land), maps, seed=seed)
        return ClassComparison(scores=scores, legend=land.legend, **heading)
    found = score_entries(land, entries, seed)
    return Comparison(
        models=list(entries),
        scores=found.maps,
        pairs=found.pairs,
        by_period={name: each.by_period for name, each in entries.items() if each.by_period},
        by_weight={name: each.by_weight for name, each in entries.items() if each.by_weight},
        density=found.density,
        **heading,
    )


def _error_map(land: Landscape, entries: Mapping[str, Entry], name: str) -> Map:
    atlas = ClassAtlas(land.grid, land.legend, _MAP_PIXELS, map_context(land))
    states, made = list(map(land.state, land.settings.period)), entries[name].candidate
    if land.settings.all_classes:
        start, end = map(atlas.thumbnail, states)
        return atlas.errors(start, end, np.ma.array(atlas.sample(made)))
    start, end = (np.ma.array(atlas.sample(s.urban), mask=~atlas.sample(s.valid)) for s in states)
    return atlas.growth_errors(start, end, atlas.sample(made.urban))


def _sharing_order(named: tuple[str, Landscape]) -> tuple[str, bool]:
    """Brings together the entries that may share an SVM's surfaces. It changes no result."""
    model = named[1].settings.model
    return repr(model.model_dump(exclude={"kind"})), "svm" not in model.kind
