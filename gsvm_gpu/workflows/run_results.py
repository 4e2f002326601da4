"""One forecast's scores and files: those of a study, or of one of its scenarios."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cpu.threads import together
from gsvm_gpu.io.results import write_json
from gsvm_gpu.io.saved_model import save_models
from gsvm_gpu.pipeline.class_forecast import ClassForecast, in_classes
from gsvm_gpu.pipeline.evaluate_classes import score_classes
from gsvm_gpu.pipeline.forecast import score
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import stage
from gsvm_gpu.report.class_page import write_class_report
from gsvm_gpu.report.page import write_report
from gsvm_gpu.validation.agreement import change_agreement
from gsvm_gpu.validation.scores import Scores
from gsvm_gpu.workflows import class_outputs, extras, outputs
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.sleuth_study import write_land_cover


def result_names(land: Landscape) -> list[str]:
    """The files of one forecast, within its folder."""
    settings, maps = land.settings, list(outputs.REPORTED_MAPS) * bool(land.urban_codes)
    maps += ["predicted_roads"] * bool(land.study.roads)
    if settings.automaton == "sleuth":
        maps += ["growth_rule", *["land"] * bool(settings.sleuth.land_cover)]
    else:
        maps += outputs.run_names(min(settings.saved_runs, settings.runs))
    others = "metrics.json", "model.npz", "run.json", "report.html"
    of_classes = class_outputs.CLASS_RESULTS * settings.all_classes
    return [*(f"{name}.tif" for name in maps), *others, *of_classes, *extras.result_names(land)]


def write_results(
    folder: Path | None,
    land: Landscape,
    forecast: Forecast | ClassForecast,
    suspects: list[str],
    notes: list[str],
    accounts: list[dict[str, Any]],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Write all but run.json, or with no `folder` nothing.

    Returns the metrics, and the start of that file's record.
    """
    record = {
        "seed": land.settings.seed,
        "device": land.backend.name,
        "device_description": land.backend.description,
        "chosen": _chosen(forecast),
        "settings": land.study.model_dump(mode="json"),
    }
    parts = {"settings": record, "notes": notes, "suspects": suspects, "accounts": accounts}
    if isinstance(forecast, ClassForecast):
        scores = _write_all_classes(folder, land, forecast, parts)
    else:
        scores = _write_urban(folder, land, forecast, parts)
    if land.settings.is_policy and land.settings.period[1] in land.years:
        scores |= _hits_and_misses(land, forecast)
    demand = forecast.demand
    metrics = scores | {
        "demand": demand.total if demand else None,
        "placed": forecast.placed,
        "shortfall": demand.total - forecast.placed if demand else 0,
        "demand_source": demand.description if demand else None,
        "is_forecast": forecast.is_forecast,
        "suspect_drivers": suspects,
    }
    if folder:
        save_models(folder / "model.npz", forecast.fitted, land.grid)
        write_json(folder / "metrics.json", metrics)
    return metrics, record


def _score(land: Landscape, forecast: Forecast) -> Scores | None:
    """A policy that was never in force is no test of the model, so it needs no rules to beat."""
    return None if land.settings.is_policy else score(land, forecast)


def _hits_and_misses(land: Landscape, forecast: Forecast | ClassForecast) -> dict[str, Any]:
    """The figure of merit and its parts, under their keys in metrics.json."""
    (start, end), found = map(land.state, land.settings.period), dict[str, Any]()

    def parts(*maps: Array) -> dict[str, Any]:
        named = dict(zip(("start", "observed", "simulated"), maps, strict=True))
        agreement = change_agreement(**named, where=where)
        keys = "figure_of_merit", "hits", "wrong_hits", "misses", "false_alarms"
        return {key: getattr(agreement, key) for key in keys}

    where = start.valid & end.valid
    if isinstance(forecast, ClassForecast):
        maps = forecast.start, land.classes(end.year), forecast.classes()
        found["land_change"] = parts(*(each.index for each in maps))
        urban = in_classes(maps[-1], land.urban_codes)
    else:
        urban = forecast.urban()
    if land.urban_codes:
        where = where & ~start.urban
        found |= parts(start.urban, end.urban, urban)
    return found


def _write_urban(
    folder: Path | None, land: Landscape, forecast: Forecast, parts: dict[str, Any]
) -> dict[str, Any]:
    """Write the maps, and the report with these further `parts`. Returns the scores."""
    spread = {"sources_of_spread": forecast.sources_of_spread}
    if not folder:
        return (scores.as_json() if (scores := _score(land, forecast)) else {}) | spread
    write_land_cover(folder, land, forecast)
    maps = outputs.forecast_maps(forecast, land.settings.saved_runs)
    valid, kept, period = forecast.start.valid, outputs.SHOWN_MAPS, land.settings.period
    scores, explanation, on_host = together(
        lambda: _score(land, forecast),
        lambda: outputs.describe_model(land, forecast),
        lambda: outputs.write_maps(folder, maps, valid, land.grid, kept, period=period),
        cells=land.grid.size,
    )
    extras.write_extras(folder, land, forecast, explanation)
    with stage("Writing the report"):
        parts = parts | explanation | spread | {"scores": scores}
        write_report(
            folder / "report.html", outputs.report_content(land, forecast, on_host, **parts)
        )
    return (scores.as_json() if scores else {}) | spread


def _write_all_classes(
    folder: Path | None, land: Landscape, forecast: ClassForecast, parts: dict[str, Any]
) -> dict[str, Any]:
    """As `_write_urban`. With urban classes, their maps and scores come too."""
    urban, period = forecast.urban_view() if land.urban_codes else None, land.settings.period
    jobs = [
        lambda: None if land.settings.is_policy else score_classes(land, forecast.land()),
        lambda: urban and _score(land, urban),
    ]
    if not folder:
        scores, urban_scores = together(*jobs, cells=land.grid.size)
    else:
        maps, valid = outputs.forecast_maps(urban) if urban else {}, forecast.state.valid
        if forecast.roads is not None:
            maps["predicted_roads"] = forecast.roads.copy
        scores, urban_scores, explanation, *_ = together(
            *jobs,
            lambda: class_outputs.describe_models(land, forecast),
            lambda: class_outputs.write_class_maps(folder, land, forecast),
            lambda: outputs.write_maps(folder, maps, valid, land.grid, period=period),
            cells=land.grid.size,
        )
        extras.write_extras(folder, land, forecast, explanation)
        rows = class_outputs.write_transitions(folder, land, forecast, scores)
        with stage("Writing the report"):
            parts = parts | explanation | {"scores": scores, "transitions": rows}
            content = class_outputs.class_report(land, forecast, **parts)
            write_class_report(folder / "report.html", content)
    found = urban_scores.as_json() if urban_scores else {}
    return found | ({"land_change": scores.as_json(land.legend)} if scores else {})


def _chosen(forecast: Forecast | ClassForecast) -> dict[str, Any]:
    if isinstance(forecast, ClassForecast):
        return asdict(forecast.fitted.rule) | {
            "models": class_outputs.chosen_by_transition(forecast)
        }
    model = forecast.fitted.transition
    chosen = {"drivers": list(model.columns.names), **model.chosen_settings()} if model else {}
    return chosen | (
        asdict(model.rule) if model and not forecast.sleuth else {"sleuth": forecast.sleuth}
    )
