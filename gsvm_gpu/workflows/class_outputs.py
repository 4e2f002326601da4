"""The maps, table and report of a forecast of all classes."""

from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends.cpu.threads import overlapped
from gsvm_gpu.io.geotiff import class_type, write_raster
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.pipeline.class_forecast import ClassForecast, coded_pairs
from gsvm_gpu.pipeline.explain import explain_classes
from gsvm_gpu.progress import stage
from gsvm_gpu.report.class_page import ClassReport
from gsvm_gpu.report.content import CHANCE_ALONE
from gsvm_gpu.validation.class_scores import LandScores
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.map_styles import land_style, style_of
from gsvm_gpu.workflows.outputs import run_names
from gsvm_gpu.workflows.page_facts import run_facts

CLASS_RESULTS = ("land.tif", "class_probability.tif", "transitions.csv")


def write_class_maps(folder: Path, land: Landscape, forecast: ClassForecast) -> None:
    """land.tif, class_probability.tif and any saved runs."""
    legend = land.legend.of(mapped_codes(land, forecast))
    (kind, nodata), period = class_type(legend.names), land.settings.period
    runs = forecast.ensemble.saved_runs[: land.settings.saved_runs]
    maps = {"land": None} | dict(zip(run_names(len(runs)), runs, strict=True))

    def write(name: str) -> None:
        path = folder / f"{name}.tif"
        path.parent.mkdir(exist_ok=True)
        if name in maps:
            codes = forecast.land(maps[name], kind.type(nodata))
            write_raster(path, codes, land.grid, nodata=nodata, style=land_style(legend, period[1]))
        else:
            names, style = [*legend.names.values()], style_of(name, period)
            shares, valid = map(forecast.probability, legend.names), forecast.state.valid
            write_raster(
                path, shares, land.grid, nodata=np.nan, band_names=names, style=style, valid=valid
            )

    with stage("Writing the maps"):
        overlapped(write, ["class_probability", *maps], land.grid.size)


def mapped_codes(land: Landscape, forecast: ClassForecast) -> set[int]:
    """The classes of the start map and of the calibration, and any other that is demanded."""
    years = *land.settings.calibration_period, forecast.start.year
    demanded = {target for _, target in coded_pairs(forecast.demand, forecast.start.codes)}
    return demanded.union(*(land.land_map(year).counts for year in years))


def write_transitions(
    folder: Path, land: Landscape, forecast: ClassForecast, scores: LandScores | None
) -> list[dict[str, Any]]:
    """Write, and return, a row for each transition that is demanded or observed."""
    pairs, name = coded_pairs(forecast.demand, forecast.start.codes), land.legend.name
    columns = {
        "demand": dict(zip(pairs, forecast.demand.by_transition.tolist(), strict=True)),
        "placed": dict(zip(pairs, forecast.placed_by_zone.sum(axis=0).tolist(), strict=True)),
    } | ({"observed": scores.observed} if scores else {})
    rows = [
        {"from": source, "to": target}
        | {column: cells.get((source, target), 0) for column, cells in columns.items()}
        | {"from_name": name(source), "to_name": name(target)}
        for source, target in sorted(set().union(*columns.values()))
    ]
    write_csv(folder / "transitions.csv", rows, ("from", "to", *columns, "from_name", "to_name"))
    return rows


def chosen_by_transition(forecast: ClassForecast) -> list[dict[str, Any]]:
    """For run.json. A model that pools the gains of a class is from null."""
    return [
        {
            "from": key.source,
            "to": key.target,
            "drivers": list(model.columns.names),
            **model.chosen_settings(),
        }
        for key, model in forecast.fitted.models.items()
    ]


def describe_models(land: Landscape, forecast: ClassForecast) -> dict[str, Any]:
    """The parts of a `ClassReport` that explain the models."""
    with stage("Explaining the model"):
        return explain_classes(forecast, land.backend, land.legend, land.grid.cell_size[1])


def class_report(land: Landscape, forecast: ClassForecast, **parts: Any) -> ClassReport:
    """`parts` holds any further fields."""
    period = land.settings.period
    return ClassReport(
        grid=land.grid,
        legend=land.legend,
        has_urban=bool(land.urban_codes),
        start=forecast.state,
        end=land.state(period[1]) if period[1] in land.years else None,
        forecast=forecast.land(),
        change_probability=forecast.change_probability(),
        simulation_period=period,
        calibration_period=forecast.fitted.period,
        runs=forecast.ensemble.runs,
        sources_of_spread=CHANCE_ALONE,
        is_forecast=forecast.is_forecast,
        **run_facts(land, forecast.demand),
        **parts,
    )
