"""`gsvm hindcast`: forecast every past period from the one before it, beside the simple rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study import Study, load_study
from gsvm_gpu.pipeline.forecast import make_forecast, score
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.pieces import Cell, Notes, Section, Table, write_page
from gsvm_gpu.report.wording import period
from gsvm_gpu.validation.scores import NEAREST_URBAN, PAST_GROWTH
from gsvm_gpu.workflows.context import execution_context, study_overrides, study_paths
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.memory import check_run_memory
from gsvm_gpu.workflows.review import review

COLUMNS = (
    *("Study", "Learnt", "Forecast", "New cells", "Figure of merit", "Spread"),
    *("Nearest urban", "Past growth", "Over best rule"),
)


@dataclass(frozen=True)
class Hindcast:
    """One forecast of one past period. The two rules' fields are their figures of merit."""

    study: str
    learnt_from: int
    start: int
    end: int
    seed: int
    observed_cells: int
    figure_of_merit: float
    nearest_urban: float
    past_growth: float
    auc: float | None
    brier_skill: float | None
    observed_patches: int
    run_patches: float | None


@dataclass(frozen=True)
class HindcastResult:
    forecasts: list[Hindcast]
    summary: list[list[Cell]]
    """A row of `COLUMNS` for each period: means and the standard deviation over seeds."""
    ratio: float
    """The figure of merit over the best rule's: a mean over periods, then over studies."""


def hindcast(
    studies: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    seeds: int = 1,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> HindcastResult:
    """For each three maps in a row, learn from the first two and place the third's growth.

    Each is repeated with `seeds` seeds, counting up from the study's. Writes hindcast.csv and
    hindcast.html into `out`.
    """
    if seeds < 1:
        raise InputError(f"seeds is {seeds}; expected 1 or more.")
    paths = study_paths(studies)
    changes = study_overrides(seed, runs, overrides)
    with execution_context(device, threads, scheduler) as (backend, log):
        checked = [load_study(path, changes) for path in paths]
        inputs, results = [*paths, *data_files(checked)], ["hindcast.csv", "hindcast.html"]
        with staged(Path(out), "hindcast", results, inputs=inputs) as folder:
            by_study = [list(_periods(study, changes, seeds, backend)) for study in checked]
            summaries = [[_summarise(group) for group in groups] for groups in by_study]
            ratios = [[row[-1] for row in rows if row[-1] is not None] for rows in summaries]
            if not any(ratios):
                raise InputError(f"No period could be forecast. {' '.join(log.notes)}")
            result = HindcastResult(
                [each for groups in by_study for group in groups for each in group],
                [row for rows in summaries for row in rows],
                fmean(fmean(each) for each in ratios if each),
            )
            write_csv(folder / "hindcast.csv", [asdict(each) for each in result.forecasts])
            _write_page(folder / "hindcast.html", result, log.notes)
    return result


def _periods(
    study: Study, changes: Mapping[str, Any], seeds: int, backend: Backend
) -> Iterator[list[Hindcast]]:
    years, store = list(study.land.maps), Store()
    if len(years) < 3 or study.model.load:
        found = "loads a fitted model" if study.model.load else f"has {len(years)} land maps"
        raise InputError(
            f"{study.path} {found}; a hindcast fits its own models, and needs three maps or more."
        )
    with stage(f"Hindcasting {study.path.name}", seeds * (len(years) - 2)) as advance:
        for dates in zip(years, years[1:], years[2:], strict=False):
            periods = {"calibrate.period": dates[:2], "simulate.period": dates[1:]}
            fixed = {**changes, **periods, "simulate.demand": "observed"}
            try:
                group = []
                for seed in range(study.simulate.seed, study.simulate.seed + seeds):
                    seeded = load_study(study.path, {**fixed, "simulate.seed": seed})
                    group.append(_forecast(Landscape(seeded, backend, store)))
                    advance(1)
                yield group
            except InputError as error:
                note(f"{period(dates[1:])} is left out: {' '.join(str(error).split())}")


def _forecast(land: Landscape) -> Hindcast:
    check_run_memory(land)
    study, demand = land.study, land.demand()
    if not demand or not demand.total:
        raise InputError(f"{study.path} shows no growth in it.")
    review(land)
    scores = score(land, make_forecast(land))
    assert scores and scores.calibration
    maps = scores.forecast, scores.baselines[NEAREST_URBAN], scores.baselines[PAST_GROWTH]
    ours, nearest, past = (each.figure_of_merit or 0.0 for each in maps)
    patches = [each.patches for each in scores.run_shapes]
    return Hindcast(
        study.path.stem,
        study.calibrate.period[0],
        *study.simulate.period,
        study.simulate.seed,
        scores.observed_cells,
        ours,
        nearest,
        past,
        scores.forecast.auc,
        scores.calibration.brier_skill,
        scores.observed_shapes.patches,
        fmean(patches) if patches else None,
    )


def _summarise(group: list[Hindcast]) -> list[Any]:
    one, merits = group[0], [each.figure_of_merit for each in group]
    rules = np.mean([(each.nearest_urban, each.past_growth) for each in group], axis=0).tolist()
    periods = period((one.learnt_from, one.start)), period((one.start, one.end))
    spread = stdev(merits) if len(merits) > 1 else ""
    ratio = fmean(merits) / max(rules) if max(rules) else None
    return [one.study, *periods, one.observed_cells, fmean(merits), spread, *rules, ratio]


def _write_page(path: Path, result: HindcastResult, notes: list[str]) -> None:
    table = Table(
        title="Figure of merit by period",
        columns=COLUMNS,
        rows=result.summary,
        caption="Each forecast places the observed number of cells, and sees no later land map. "
        "Spread is the standard deviation over seeds.",
    )
    write_page(
        path,
        title="Hindcast",
        lead=f"Over {len(result.summary)} past periods, the forecasts score {result.ratio:.2f} "
        "times the better of two simple rules.",
        sections=[
            Section("", [table, Notes(title="Worth knowing", lines=notes) if notes else None])
        ],
    )
