"""`gsvm run`: calibrate, simulate, validate and report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import counting_transfers
from gsvm_gpu.backends.cluster import Scheduler
from gsvm_gpu.backends.cpu.threads import overlapped, together
from gsvm_gpu.io.folders import CALIBRATION_FOLDER
from gsvm_gpu.io.results import write_json
from gsvm_gpu.io.resume import resuming
from gsvm_gpu.io.saved_model import save_models
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study import load_study
from gsvm_gpu.pipeline.forecast import make_forecast, score
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import Record, stage
from gsvm_gpu.report.page import write_report
from gsvm_gpu.workflows import outputs
from gsvm_gpu.workflows.context import execution_context, study_overrides
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import models_to_use
from gsvm_gpu.workflows.memory import check_run_memory
from gsvm_gpu.workflows.record import checksums, versions
from gsvm_gpu.workflows.review import review


@dataclass(frozen=True)
class RunResult:
    """`metrics` and `record` hold what metrics.json and run.json do."""

    out: Path
    metrics: dict[str, Any]
    record: dict[str, Any]

    @property
    def report(self) -> Path:
        return self.out / "report.html"


def run(
    study: str | Path,
    out: str | Path,
    *,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> RunResult:
    """Run a study, and write its results whole or not at all.

    Parameters
    ----------
    study : path
        The study file.
    out : path
        The folder for the results.
    scheduler : address or `distributed.Client`, optional
        Dask workers that map suitability and calibrate SLEUTH.
    device : "auto", "cpu" or "cuda"
    threads : int, optional
        By default, one for each core.
    seed, runs, overrides : optional
        Replace the file's settings. `overrides` has dotted keys, such as "model.preset".

    Returns
    -------
    RunResult
    """
    out, checked = Path(out), load_study(study, study_overrides(seed, runs, overrides))
    with execution_context(device, threads, scheduler) as (backend, log):
        land = Landscape(checked, backend)
        check_run_memory(land)
        with (
            resuming(out, "run", CALIBRATION_FOLDER) as land.store.disk,
            staged(out, "run", _result_names(land), inputs=land.inputs) as folder,
            counting_transfers() as transfers,
        ):
            inputs = _read_ahead(land)
            loaded = models_to_use(land)
            suspects = review(land, loaded).suspects(land.settings.period)
            forecast = make_forecast(land, loaded)
            metrics, record = _write_results(folder, land, forecast, suspects, log)
            record |= {"versions": versions(), "inputs_sha256": inputs}
            record |= {"stage_seconds": log.seconds, "notes": log.notes}
            if transfers.to_device:
                record["transfers"] = {
                    "to_device": transfers.to_device,
                    "to_host": transfers.to_host,
                }
            write_json(folder / "run.json", record)
    return RunResult(out, metrics, record)


def _result_names(land: Landscape) -> list[str]:
    settings, maps = land.settings, list(outputs.REPORTED_MAPS)
    maps += ["predicted_roads"] * bool(land.study.roads)
    if settings.automaton == "sleuth":
        maps.append("growth_rule")
    else:
        maps += outputs.run_names(min(settings.saved_runs, settings.runs))
    others = "metrics.json", "model.npz", "run.json", "report.html"
    return [*(f"{name}.tif" for name in maps), *others]


def _read_ahead(land: Landscape) -> dict[str, str]:
    """Decode the land maps side by side, and return the checksums of all inputs."""
    with stage("Reading the inputs"):
        return together(
            lambda: checksums(land.inputs),
            lambda: overlapped(land.land_map, land.years, land.grid.size),
        )[0]


def _write_results(
    folder: Path, land: Landscape, forecast: Forecast, suspects: list[str], log: Record
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write all but run.json. Returns the metrics, and the start of that file's record."""
    record = {
        "seed": land.settings.seed,
        "device": land.backend.name,
        "device_description": land.backend.description,
        "chosen": _chosen(forecast),
        "settings": land.study.model_dump(mode="json"),
    }
    maps = outputs.forecast_maps(forecast, land.settings.saved_runs)
    valid, kept = forecast.start.valid, outputs.REPORTED_MAPS
    scores, explanation, on_host = together(
        lambda: score(land, forecast),
        lambda: outputs.describe_model(land, forecast),
        lambda: outputs.write_maps(folder, maps, valid, land.grid, kept),
        cells=land.grid.size,
    )
    with stage("Writing the report"):
        parts = explanation | {"scores": scores, "settings": record, "notes": log.notes}
        parts["suspects"] = suspects
        write_report(
            folder / "report.html", outputs.report_content(land, forecast, on_host, **parts)
        )
    save_models(folder / "model.npz", forecast.fitted, land.grid)
    demand = forecast.demand
    metrics = (scores.as_json() if scores else {}) | {
        "demand": demand.total if demand else None,
        "placed": forecast.placed,
        "shortfall": demand.total - forecast.placed if demand else 0,
        "demand_source": demand.description if demand else None,
        "is_forecast": forecast.is_forecast,
        "suspect_drivers": suspects,
    }
    write_json(folder / "metrics.json", metrics)
    return metrics, record


def _chosen(forecast: Forecast) -> dict[str, Any]:
    model = forecast.fitted.transition
    chosen = {"drivers": list(model.columns.names), **model.chosen_settings()} if model else {}
    return chosen | (
        asdict(model.rule) if model and not forecast.sleuth else {"sleuth": forecast.sleuth}
    )
