"""`gsvm run`: calibrate, simulate, validate and report, for a study and its scenarios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import counting_transfers
from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.backends.cpu.threads import overlapped, together
from gsvm_gpu.io.folders import CALIBRATION_FOLDER
from gsvm_gpu.io.results import write_json
from gsvm_gpu.io.study import load_study
from gsvm_gpu.io.study.scenarios import BASE, load_scenarios
from gsvm_gpu.pipeline.forecast import make_forecast
from gsvm_gpu.progress import Record, announce, listening, stage
from gsvm_gpu.workflows.accounts import ACCOUNTS, OBSERVED, account_rows, run_ranges, write_accounts
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.context import execution_context, study_overrides
from gsvm_gpu.workflows.destination import as_folder, results_folder, stored_work
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import models_to_use
from gsvm_gpu.workflows.memory import allow_sharing, fitted_in_memory
from gsvm_gpu.workflows.record import checksums, versions
from gsvm_gpu.workflows.result import RunResult
from gsvm_gpu.workflows.result_maps import ForecastMaps
from gsvm_gpu.workflows.review import review
from gsvm_gpu.workflows.run_results import result_names, write_results
from gsvm_gpu.workflows.scenarios import PAGE, Scenario, ScenarioPage


@checked
def run(
    study: StudySource,
    out: Folder | None = None,
    *,
    scenarios: str | Sequence[str] | None = None,
    arrays: bool = True,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> RunResult:
    """Run a study and its scenarios. Files are written whole or not at all.

    Parameters
    ----------
    study : path or mapping
        The study file, or a dict with the same tables. A layer in a dict may be an array, an
        `xarray.DataArray` or a `GeoDataFrame`.
    out : path, optional
        The folder for the results. Without it, no file is written.
    scenarios : name or list of names, optional
        The scenarios to run beside the study itself. By default, all of them.
    arrays : bool
        False keeps no maps in the result, which saves memory.
    scheduler : address or `distributed.Client`, optional
        Dask workers that make the tiles of a large region, or map suitability and calibrate SLEUTH.
    device : "auto", "cpu" or "cuda"
    threads : int, optional
        By default, one for each core.
    memory : size such as "2GiB", or bytes, optional
        A region that would take more is worked on by tiles. By default, most of what is free.
    scratch : path, optional
        The folder in which tiles wait. By default, `out`.
    seed, runs, overrides : optional
        Replace the file's settings. `overrides` has dotted keys, such as "model.preset".

    Returns
    -------
    RunResult
    """
    out, changes = as_folder(out), study_overrides(seed, runs, overrides)
    base = load_study(study, changes)
    studies = load_scenarios(
        base, changes, [scenarios] if isinstance(scenarios, str) else scenarios
    )
    with execution_context(device, threads, scheduler, memory, scratch) as (backend, log):
        land = Landscape(base, backend)
        others = [Scenario(name, own, land) for name, own in studies.items()]
        inputs = list(dict.fromkeys([*land.inputs, *(f for each in others for f in each.inputs)]))
        with (
            fitted_in_memory([land, *(each.land for each in others)], out) as spare,
            stored_work(out, "run", CALIBRATION_FOLDER) as land.store.disk,
            results_folder(out, "run", _all_names(land, others), inputs=inputs) as folder,
            counting_transfers() as transfers,
        ):
            if others:
                allow_sharing(land, spare)
            facts = {"versions": versions(), "inputs_sha256": _read_ahead(land, inputs)}
            suspects = review(land, models_to_use(land)).suspects(land.settings.period)
            of_the_data, doubts = list(log.notes), [each.review() for each in others]
            page = ScenarioPage(land) if others and folder else None
            job = _Job(out, folder, arrays, page, facts)
            result = job.forecast(land, suspects, log.notes)
            for scenario, own in zip(others, doubts, strict=True):
                with stage(f"Scenario {scenario.name}"):
                    result.scenarios[scenario.name] = job.scenario(scenario, own, of_the_data)
                for said in scenario.labelled(scenario.notes, log.notes):
                    announce(said)
            rows = [row for each in (result, *result.scenarios.values()) for row in each.accounts]
            if folder:
                with stage("Writing the accounts"):
                    write_accounts(folder, rows)
                    if page:
                        page.write(folder, log.notes)
            result.record.update(stage_seconds=log.seconds, notes=log.notes)
            if transfers.to_device:
                moved = {"to_device": transfers.to_device, "to_host": transfers.to_host}
                result.record["transfers"] = moved
            if folder:
                write_json(folder / "run.json", result.record)
    return replace(result, accounts=rows)


def _all_names(land: Landscape, scenarios: list[Scenario]) -> list[str]:
    names = [*result_names(land), ACCOUNTS, *[PAGE] * bool(scenarios)]
    names += [OBSERVED] * (land.settings.period[1] in land.years)
    for each in scenarios:
        with each.working():
            names += [f"{each.folder}/{name}" for name in result_names(each.land)]
    return names


def _read_ahead(land: Landscape, inputs: list[Path]) -> dict[str, str]:
    """Decode the land maps side by side, and return the checksums of all inputs."""
    with stage("Reading the inputs"):
        return together(
            lambda: checksums(inputs),
            lambda: overlapped(land.land_map, land.years, land.grid.size),
        )[0]


@dataclass(frozen=True)
class _Job:
    """What the forecasts of one command share. `folder` is where the files of `out` are staged."""

    out: Path | None
    folder: Path | None
    arrays: bool
    page: ScenarioPage | None
    facts: dict[str, Any]

    def forecast(
        self,
        land: Landscape,
        suspects: list[str],
        notes: list[str],
        scenario: Scenario | None = None,
    ) -> RunResult:
        """Make one forecast, and write all its files but run.json."""
        within, ranges = scenario.folder if scenario else "", run_ranges(land)
        forecast = make_forecast(land, models_to_use(land), ranges)
        with stage("Counting the growth"):
            accounts = account_rows(scenario.name if scenario else BASE, land, forecast, ranges)
        if folder := self.folder and self.folder / within:
            folder.mkdir(parents=True, exist_ok=True)
        metrics, record = write_results(folder, land, forecast, suspects, notes, accounts)
        if self.page:
            self.page.add(land, forecast, accounts, scenario)
        out = self.out and self.out / within
        maps = ForecastMaps(land, forecast, folder, out) if self.arrays else None
        return RunResult(out, metrics, record | self.facts, maps, accounts=accounts)

    def scenario(
        self, scenario: Scenario, suspects: list[str], of_the_data: list[str]
    ) -> RunResult:
        """A scenario's own notes follow those `of_the_data`, which the study's checks gave."""
        scenario.notes[:] = dict.fromkeys([*of_the_data, *scenario.notes])
        with scenario.working(), listening(log := Record()):
            result = self.forecast(scenario.land, suspects, scenario.notes, scenario)
        result.record.update(stage_seconds=log.seconds, notes=list(dict.fromkeys(scenario.notes)))
        if self.folder:
            write_json(self.folder / scenario.folder / "run.json", result.record)
        return result
