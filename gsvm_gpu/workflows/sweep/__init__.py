"""`gsvm sweep`: every setting of a study's [sweep] table, each with its Monte Carlo runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gsvm_gpu.backends.cluster import Scheduler, cluster_backend
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.study.sweep import Setting, plan_sweep
from gsvm_gpu.pipeline.settings.model import ADJUSTABLE
from gsvm_gpu.pipeline.store import Store
from gsvm_gpu.progress import note, stage
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.context import execution_context, study_overrides
from gsvm_gpu.workflows.destination import as_folder, results_folder, stored_work, written_file
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import check_variation, models_to_use
from gsvm_gpu.workflows.memory import SWEEPING, allow_sharing, check_run_memory
from gsvm_gpu.workflows.record import SweepInputs, versions
from gsvm_gpu.workflows.review import review
from gsvm_gpu.workflows.sweep.results import result_names, write_results
from gsvm_gpu.workflows.sweep.runner import Runner


@dataclass(frozen=True, repr=False)
class SweepResult(Summary):
    """How a forecast varies with the study's settings."""

    out: Path | None
    """The folder with the files, or None if no files were asked for."""
    keys: list[str]
    """The keys of the study that were varied."""
    settings: list[dict[str, Any]]
    """The rows of settings.csv."""
    importance: dict[str, dict[str, float]]
    """For each result that varies, the share of its variance that each swept key explains."""
    all_classes: bool = False
    """Whether the study models every class, and not only urban growth."""

    @property
    def table(self) -> Path:
        """The path of sweep.csv, which has a row for each run. It needs `out`."""
        return written_file(self.out, "sweep.csv")

    @property
    def report(self) -> Path:
        """The path of sweep.html. It exists only if `out` was given."""
        return written_file(self.out, "sweep.html")

    def _facts(self) -> dict[str, Any]:
        return {"keys": self.keys, "settings": len(self.settings), "out": self.out}

    def _html_parts(self) -> list[str]:
        return [html_table(self.settings)]


@checked
def sweep(
    study: StudySource,
    out: Folder | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    precision: float | None = None,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> SweepResult:
    """Run a study with many settings, and find out which of them matter.

    Parameters
    ----------
    study : path or mapping
        As for `run`. Its [sweep] table lists the values to try.
    out : path, optional
        The folder for the tables, the maps and sweep.html. With it, a call that was stopped goes
        on when it is made again, and ends with the same bytes. By default, no file is written.
    vary : mapping, optional
        Takes the place of the [sweep] table, as in `{"simulate.demand": [500, 1000]}`.
    precision : float, optional
        A setting stops before its `runs` once the standard error of its probabilities is this low.
    scheduler, device, threads, memory, seed, runs, overrides : optional
        As for `run`.

    Returns
    -------
    SweepResult
    """
    changes = study_overrides(seed, runs, overrides)
    changes.setdefault("sweep.precision", precision)
    if out is None:
        changes["sweep.maps"] = False
    out, plan = as_folder(out), plan_sweep(study, changes, vary)
    with execution_context(device, threads, scheduler, memory) as (backend, log):
        inputs, store = SweepInputs(plan), Store()
        record = {
            "sweep": plan.options.model_dump(),
            "devices": {"fitting": backend.name, "runs": (cluster_backend() or backend).name},
            "study": plan.study.model_dump(mode="json", exclude={"sweep"}),
            "versions": versions(),
            "inputs_sha256": inputs.checksums,
        }
        with (
            stored_work(out, [record, inputs.digest]) as disk,
            results_folder(out, "sweep", result_names(plan), inputs=inputs.files) as folder,
        ):
            store.disk, lands, spare = disk, {}, []
            with stage("Checking the settings", len(plan.settings)) as advance:
                for setting in sorted(plan.settings, key=_sharing_order):
                    lands[setting] = land = Landscape(setting.study, backend, store)
                    spare.append(_check(setting, land))
                    advance(1)
            check_variation(lands.values())
            allow_sharing(land, min(spare))
            if plan.study.simulate.save_runs:
                note(
                    "A sweep keeps no single runs, so simulate.save_runs is ignored. To get "
                    "them, use `gsvm run` with --set."
                )
            Runner(plan.options, lands, inputs, disk, log).run(backend)
            store.shrink()
            with stage("Writing the results"):
                rows, importance = write_results(folder, plan, land, disk, record, log.notes)
    return SweepResult(
        out, list(plan.settings[0].values), rows, importance, land.settings.all_classes
    )


def _sharing_order(setting: Setting) -> list[str]:
    """Brings together the settings that share their earlier stages. It changes no result."""
    study, simulate = setting.study, setting.study.simulate
    read = study.land, study.drivers, study.roads, study.calibrate, simulate.period[0]
    fitted = study.model.model_dump(exclude={*ADJUSTABLE}), simulate.seed
    later = study.model.past_growth, study.model.weight, study.exclude, study.model, study.sleuth
    return list(map(repr, (*read, *fitted, *later, study.incentives, study.zones)))


def _check(setting: Setting, land: Landscape) -> int:
    """Find the faults that only the files show. Returns the memory that a run would leave."""
    try:
        spare = check_run_memory(land, SWEEPING, whole_because="A sweep")
        review(land, models_to_use(land))
    except InputError as error:
        if not setting.values:
            raise
        raise InputError(f"{setting}: {error}") from error
    return spare
