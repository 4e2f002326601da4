"""`gsvm hindcast`: models forecast past periods of many places, and are ranked by their skill."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Scheduler, cluster_backend, stream
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.in_memory import InMemory
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.io.study import Study, load_study
from gsvm_gpu.pipeline.hindcast import Hindcast
from gsvm_gpu.pipeline.ranking import MIN_RULE_HITS, Ranking, Standing
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import announce, note, stage
from gsvm_gpu.report.hindcast import COLUMNS, Thumbnail, period_rows, write_hindcast
from gsvm_gpu.report.pieces import Cell
from gsvm_gpu.report.wording import period as years_in_words
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.competitors import DEFAULT, Competitor, Models, competitors, files_read
from gsvm_gpu.workflows.context import execution_context, place_names, study_overrides, study_paths
from gsvm_gpu.workflows.destination import as_folder, results_folder, stored_work, written_file
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.hindcast.periods import (
    Contest,
    Outcome,
    Period,
    on_worker,
    periods_of,
)
from gsvm_gpu.workflows.page_facts import title_of, wants_figures
from gsvm_gpu.workflows.record import checksums, versions

__all__ = ["COLUMNS", "Hindcast", "HindcastResult", "Standing", "hindcast"]

_RESULTS = ("hindcast.csv", "ranking.csv", "hindcast.html")
type _Outcomes = list[tuple[Period, dict[str, Outcome]]]


@dataclass(frozen=True, repr=False)
class HindcastResult(Summary):
    """How well each model forecast past periods."""

    out: Path | None
    """The folder with the files, or None if no files were asked for."""
    forecasts: list[Hindcast]
    """The rows of hindcast.csv."""
    ranking: list[Standing]
    """The rows of ranking.csv, the best model first."""
    summary: list[list[Cell]]
    """A row of `COLUMNS` for each period and model: means and the spread over seeds."""
    by_place: dict[str, dict[str, float]]
    """Each model's ratio to the better rule, by place."""
    notes: list[str]
    """What was assumed, adjusted or left out."""

    @property
    def ratio(self) -> float:
        """The best model's figure of merit over the better rule's: a geometric mean of places."""
        return self.ranking[0].ratio or 0.0

    @property
    def report(self) -> Path:
        """The path of hindcast.html. It exists only if `out` was given."""
        return written_file(self.out, "hindcast.html")

    def _facts(self) -> dict[str, Any]:
        best = {"best": self.ranking[0].model, "ratio": self.ratio}
        return {"forecasts": len(self.forecasts), **best, "out": self.out}

    def _html_parts(self) -> list[str]:
        return [html_table(list(map(asdict, self.ranking)))]


@checked
def hindcast(
    studies: StudySource | Sequence[StudySource],
    out: Folder | None = None,
    models: Models = (),
    *,
    seeds: int = 1,
    own_periods: bool = False,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> HindcastResult:
    """For each three maps in a row, learn from the first two and place the third's growth.

    Parameters
    ----------
    studies : path or mapping, or a list of them
        One for each place, as for `run`.
    out : path, optional
        The folder for hindcast.csv, ranking.csv and hindcast.html. With it, a call that was
        stopped goes on when it is made again. By default, no file is written.
    models : list or mapping, optional
        As for `compare`. By default, each study's own settings.
    seeds : int
        Each forecast is repeated with this many seeds, counting up from the study's.
    own_periods : bool
        Use only the two periods that each study names.
    scheduler, device, threads, memory, scratch, seed, runs, overrides : optional
        As for `run`.

    Returns
    -------
    HindcastResult
    """
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; expected 1 or more.")
    out, changes = as_folder(out), study_overrides(seed, runs, overrides)
    entered = competitors(models or ()) or [Competitor(DEFAULT)]
    with execution_context(device, threads, scheduler, memory, scratch) as (backend, log):
        periods, titles, figures = [], {}, False
        for place, path in place_names(study_paths(studies)).items():
            study = load_study(path, changes)
            periods += _plan(place, study, changes, entered, seeds, own_periods)
            titles[place], figures = title_of(study), figures or wants_figures(study)
        _check_ready_maps(periods, entered)
        inputs = {Path(file) for period in periods for file in period.checksums}
        job = [backend.name, (cluster_backend() or backend).name, versions()]
        with (
            stored_work(out, job) as disk,
            results_folder(out, "hindcast", _RESULTS, inputs=inputs) as folder,
        ):
            outcomes, seconds = [], dict.fromkeys((model.name for model in entered), 0.0)
            for period, found in _run(periods, entered, backend, disk, out):
                _tell(period, found)
                outcomes.append((period, found))
                seconds = {name: time + found[name].seconds for name, time in seconds.items()}
            forecasts = [f for _, found in outcomes for o in found.values() for f in o.forecasts]
            if not forecasts:
                raise InputError(f"No period could be forecast. {' '.join(log.notes)}")
            ranking = Ranking(forecasts, seconds)
            for place, start in ranking.too_small:
                note(
                    f"{place}: the period from {start} is left out of the ranking. The better of "
                    f"the two simple rules has under {MIN_RULE_HITS} hits in it, so a ratio to "
                    "that is mostly luck."
                )
            if folder:
                write_csv(folder / "hindcast.csv", map(asdict, forecasts))
                write_csv(folder / "ranking.csv", map(asdict, ranking.standings))
                maps = _thumbnails(outcomes, ranking, titles)
                write_hindcast(folder / "hindcast.html", ranking, maps, log.notes, figures)
    by_place = {row.model: ranking.ratios(row.model) for row in ranking.standings}
    return HindcastResult(
        out, forecasts, ranking.standings, period_rows(ranking), by_place, log.notes
    )


def _plan(
    place: str,
    study: Study,
    changes: Mapping[str, Any],
    models: Sequence[Competitor],
    seeds: int,
    own_periods: bool,
) -> list[Period]:
    """Faults in any model's settings come up here, before any work."""
    periods = [
        Period(place, study.path, *pair, changes, seeds) for pair in periods_of(study, own_periods)
    ]
    own = [model.study(study.path, periods[-1].changes) for model in models]
    for model, variant in zip(models, own, strict=True):
        if variant.model.load:
            raise InputError(
                f"{model.name} loads a fitted model; a hindcast fits its own models. Remove "
                "model.load."
            )
    digests = checksums(files_read(models, own, place, [period.years for period in periods]))
    return [replace(period, checksums=digests) for period in periods]


def _check_ready_maps(periods: Sequence[Period], models: Sequence[Competitor]) -> None:
    for name, maps in ((model.name, model.maps) for model in models if model.maps):
        files = [maps.files(period.place, period.years)["maps"] for period in periods]
        if not (found := Counter(f for f in files if isinstance(f, InMemory) or f.exists())):
            raise InputError(f"{name} has no map of any period. The first would be {files[0]}.")
        if (most := found.most_common(1)[0])[1] > 1:
            raise InputError(
                f"{name} gives {most[0]} for {most[1]} forecasts. Write {{place}}, {{start}} or "
                "{end} in the path, or give one study and --own-periods."
            )


def _run(
    periods: Sequence[Period],
    models: Sequence[Competitor],
    backend: Backend,
    disk: DiskStore,
    out: Path | None,
) -> Iterator[tuple[Period, dict[str, Outcome]]]:
    """Each period's outcomes by model. Every outcome goes to the `disk` as soon as it is made."""
    keys = {period: {model.name: period.key(model) for model in models} for period in periods}
    sent = [
        each
        for each in periods
        if cluster_backend() and not any(map(disk.get, keys[each].values()))
    ]
    sent *= len(sent) > 1  # A lone period keeps the workers busier in blocks.
    answers = stream(partial(on_worker, models), zip(sent), backend)
    with stage("Hindcasting", len(periods) * len(models)) as advance:
        for _, of_place in groupby(periods, lambda period: period.place):
            store = Store()
            for period in of_place:
                stored = {name: disk.get(key) for name, key in keys[period].items()}
                found = {name: Outcome.from_arrays(each) for name, each in stored.items() if each}
                advance(len(found))
                wanted = [model for model in models if model.name not in found]
                answer = next(answers) if period in sent else []
                if answer is None:
                    announce(
                        "A worker lacks the studies' files, so models are fitted on this "
                        "machine. To fit on the workers, give them the files at the same paths."
                    )
                made = answer or Contest(period, backend, store, out).outcomes(wanted)
                for model, outcome in zip(wanted, made, strict=True):
                    found[model.name] = outcome
                    if not outcome.error:  # Its cause may be mended before the next attempt.
                        disk.put(keys[period][model.name], outcome.as_arrays())
                    advance(1)
                yield period, _if_contested(found, models)


def _if_contested(found: dict[str, Outcome], models: Sequence[Competitor]) -> dict[str, Outcome]:
    """A period that no model can learn from does not count for ready maps either."""
    errors = {found[model.name].error for model in models if not model.maps}
    if len(errors) == 1 and (error := errors.pop()):
        return {model.name: Outcome(error=error) for model in models}
    return {model.name: found[model.name] for model in models}


def _tell(period: Period, found: Mapping[str, Outcome]) -> None:
    for message in (message for outcome in found.values() for message in outcome.notes):
        note(f"{period.place}: {message}")
    years, errors = years_in_words(period.years), {each.error for each in found.values()}
    for name, outcome in found.items():
        if outcome.error:
            who = "is left out" if len(errors) == 1 else f"has no forecast by {name}"
            note(f"{period.place}: {years} {who}: {outcome.error}")


def _thumbnails(
    outcomes: _Outcomes, ranking: Ranking, titles: Mapping[str, str]
) -> list[Thumbnail]:
    """For each place, the best model's forecast of the latest period that counts."""
    latest = {}
    for period, found in outcomes:
        if (period.place, period.years[0]) in ranking.periods:
            best = next(found[r.model] for r in ranking.standings if found[r.model].forecasts)
            assert best.context
            shown = best.forecasts[0], best.thumbnail, best.context, titles[period.place]
            latest[period.place] = Thumbnail(*shown)
    return list(latest.values())
