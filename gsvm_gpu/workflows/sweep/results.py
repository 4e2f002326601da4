"""From the stored sums of each setting to a sweep's tables, maps and page."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.growth.ensemble import GREW, STAYED, Reference, entropy
from gsvm_gpu.io.results import write_csv, write_json
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.io.study.sweep import Setting, SweepPlan, as_cell
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import note
from gsvm_gpu.report.sweep import Pooled, write_sweep_page
from gsvm_gpu.validation.agreement import count_scores
from gsvm_gpu.workflows.class_outputs import write_class_maps
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.outputs import Maps, forecast_maps, write_maps
from gsvm_gpu.workflows.page_facts import map_context, title_of, wants_figures
from gsvm_gpu.workflows.sweep import classes
from gsvm_gpu.workflows.sweep.growth import GrowthTable
from gsvm_gpu.workflows.sweep.importance import importance_of_keys

_MAPS = ("urban", "year", "probability", "entropy", "standard_error", "predicted_roads")
_CLASS_MAPS = ("land", "class_probability", "entropy")
_SCORES = ("hits", "misses", "false_alarms", "figure_of_merit", "kappa")


def result_names(plan: SweepPlan) -> list[str]:
    """The files that a sweep may write."""
    names = ["sweep.csv", "settings.csv", "growth.csv", "sweep.json", "sweep.html"]
    names += ["all_settings/entropy.tif"] + ["importance.csv"] * (len(plan.settings) > 1)
    if all_classes := _has_all_classes(plan):
        names += [f"all_settings/{kind}_probability.tif" for kind in ("class", "change")]
    names += ["transitions.csv" if all_classes else "all_settings/probability.tif"]
    for setting in plan.settings if plan.options.maps else ():
        maps = [name for name in _MAPS if name != "predicted_roads" or setting.study.roads]
        maps = [*_CLASS_MAPS, *maps] if all_classes else maps
        names += [f"{_folder_of(setting, plan)}/{name}.tif" for name in dict.fromkeys(maps)]
    return names


def _has_all_classes(plan: SweepPlan) -> bool:
    return plan.settings[0].study.transitions is not None


def _folder_of(setting: Setting, plan: SweepPlan) -> str:
    return f"setting_{setting.number:0{max(3, len(str(len(plan.settings))))}}"


def conclusion(
    land: Landscape, result: Forecast | ClassForecast, reference: Reference, scratch: Path | None
) -> dict[str, Any]:
    """What to store of a finished setting beside its sums: a summary and, as bytes, its maps."""
    forecast = classes.as_growth(result) if isinstance(result, ClassForecast) else result
    ensemble, period, stored = result.ensemble, land.settings.period, dict[str, Any]()
    demand = forecast.demand and forecast.demand.total
    if forecast.demand and forecast.placed < forecast.demand.total:
        note(
            "Some settings placed less than their demand: compare `placed` with `demand` in "
            "settings.csv. `gsvm run` gives the cause."
        )
    if isinstance(result, ClassForecast):
        scored = classes.class_summary(land, result)
        # Settings differ in their options, so the finished sums are kept by cell.
        stored = classes.gains_by_class(result) | forecast.ensemble.as_arrays()
    else:
        truth, new_cells = reference.truth, forecast.new.within(slice(None)).cells
        observed = [count_cells(truth == each) for each in (GREW, STAYED)]
        scored = {
            "observed": observed if period[1] in land.years else None,
            "outcome": [count_cells(truth[new_cells] == each) for each in range(3)],
        }
    summary = {
        "runs": ensemble.runs,
        "demand": demand,
        "placed": forecast.placed,
        "standard_error": _rounded(ensemble.standard_error()),
        **scored,
        "is_forecast": result.is_forecast,
        "zones": land.zones.names if land.zones else (),
        "ground": repr((land.grid.shape, land.grid.transform, land.study.land, period)),
    }
    placed = forecast.cells_so_far(land.zones, period[1] - period[0]).astype(np.uint32)
    stored |= {"summary": json.dumps(summary), "placed_by_zone": placed}
    if scratch:
        _write_maps(scratch, land, result)
        for file in sorted([*scratch.glob("*.tif*"), *scratch.glob("*.qml")]):  # With sidecars.
            stored[file.name] = np.fromfile(file, np.uint8)
            file.unlink()
    return stored


def _write_maps(folder: Path, land: Landscape, result: Forecast | ClassForecast) -> None:
    ensemble = result.ensemble
    if isinstance(result, ClassForecast):
        write_class_maps(folder, land, result)
        maps = forecast_maps(result.urban_view()) if land.urban_codes else {}
        if result.roads is not None:
            maps["predicted_roads"] = result.roads.copy
        shares = map(result.probability, result.start.codes)
        maps["entropy"] = lambda: classes.class_entropy(land, shares)
    else:
        maps = forecast_maps(result)
        maps["entropy"] = lambda: ensemble.to_grid(entropy(ensemble.counts / ensemble.runs))
        maps["standard_error"] = lambda: ensemble.to_grid(ensemble.standard_errors())
    maps = {name: make for name, make in maps.items() if name in _MAPS}
    period = land.settings.period
    write_maps(folder, maps, land.state(period[0]).valid, land.grid, period=period)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 8)


def _scores(outcome: Sequence[int], summary: Mapping[str, Any]) -> Mapping[str, Any]:
    """On the cells that have data at the end and, for urban growth, are open at the start."""
    observed, all_classes = summary["observed"], "transitions" in summary
    if not observed:
        return dict.fromkeys(classes.CLASS_SCORES if all_classes else _SCORES)
    if all_classes:
        return classes.class_scores(outcome, summary["placed"], *observed)
    return _scores_of_counts(outcome[GREW], outcome[STAYED], *observed)


# At a fixed demand, many runs have the same counts.
_scores_of_counts = lru_cache(maxsize=2**12)(count_scores)


class _Stored:
    """The finished settings, read back one at a time."""

    def __init__(self, plan: SweepPlan, checkpoints: DiskStore) -> None:
        self.settings, self._checkpoints = plan.settings, checkpoints
        self.summaries = {
            setting: json.loads(self.read(setting, "summary")["summary"].item())
            for setting in plan.settings
        }
        self._scored = any(summary["observed"] for summary in self.summaries.values())
        self.rows: list[dict[str, Any]] = []

    def read(self, setting: Setting, *names: str) -> dict[str, np.ndarray]:
        stored = self._checkpoints.get(setting.number, *names)
        if stored is None:
            raise FileNotFoundError(2, f"The stored work of setting {setting.number} is gone")
        return stored

    def alike_in(self, *names: str) -> bool:
        return len({repr([each[name] for name in names]) for each in self.summaries.values()}) == 1

    def shares(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        """The cells that some run develops, and the share of runs that do."""
        cells, counts = self.read(setting, "cells", "counts").values()
        return cells, counts / self.summaries[setting]["runs"]

    def runs(self) -> Iterator[dict[str, Any]]:
        """The rows of sweep.csv. Going through them also fills `rows`, one for each setting."""
        for setting, summary in self.summaries.items():
            named, outcomes = _named(setting), self.read(setting, "outcomes")["outcomes"]
            merits, placed = [], outcomes.sum(axis=1).tolist()
            if "transitions" in summary:  # Outcomes omit wrong hits, but all runs place alike.
                placed = [summary["placed"]] * len(outcomes)
            for number, outcome in enumerate(outcomes, 1):
                counts = outcome.tolist()
                scores = _scores(counts, summary) if self._scored else {}
                merits.append(scores.get("figure_of_merit"))
                yield {**named, "run": number, "placed": placed[number - 1], **scores}
            row = named | {name: summary[name] for name in ("runs", "standard_error", "demand")}
            row |= {"placed": summary["placed"]} | _mean("placed", placed)
            if self._scored:
                scores = _scores(summary["outcome"], summary)
                row |= {
                    name: scores[name] for name in ("figure_of_merit", "kappa") if name in scores
                }
                row |= _mean("figure_of_merit", merits)
            self.rows.append(row)


def _named(setting: Setting) -> dict[str, Any]:
    return {"setting": setting.number} | {key: as_cell(v) for key, v in setting.values.items()}


def _mean(name: str, values: list[Any]) -> dict[str, float | None]:
    """The runs' mean, and its standard error."""
    known = np.array([value for value in values if value is not None], float)
    mean = known.mean() if len(known) else None
    error = known.std(ddof=1) / len(known) ** 0.5 if len(known) > 1 else None
    return {f"mean_{name}": _rounded(mean), f"mean_{name}_se": _rounded(error)}


def write_results(
    folder: Path | None,
    plan: SweepPlan,
    land: Landscape,
    checkpoints: DiskStore,
    record: Mapping[str, Any],
    notes: Sequence[str],
) -> tuple[list[dict[str, Any]], dict[str, dict[str, float]]]:
    """Returns the rows of settings.csv, and the keys' importance. `land` is any setting's."""
    stored = _Stored(plan, checkpoints)
    if not folder:
        deque(stored.runs(), maxlen=0)
        shares = stored.shares if stored.alike_in("ground") else None
        return stored.rows, importance_of_keys(plan, stored.rows, shares, land.grid)
    for setting in plan.settings:
        arrays = stored.read(setting)
        for name in filter(lambda name: ".tif" in name or ".qml" in name, arrays):
            path = folder / _folder_of(setting, plan) / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(arrays[name].data)
    write_csv(folder / "sweep.csv", stored.runs())
    write_csv(folder / "settings.csv", stored.rows)
    if all_classes := _has_all_classes(plan):
        classes.write_transitions(folder / "transitions.csv", stored.summaries)
    is_pooled = stored.alike_in("ground", "zones")
    growth = GrowthTable(stored.summaries, stored.read, is_pooled)
    write_csv(folder / "growth.csv", growth.rows())

    pooled = None
    if stored.alike_in("ground"):
        pooled = _pool(folder / "all_settings", stored, land, growth.for_page())
    if not is_pooled:
        notes = [
            *notes,
            "The settings differ in land maps, period or zones, so some results are not combined.",
        ]
    importance = importance_of_keys(plan, stored.rows, stored.shares if pooled else None, land.grid)
    if importance:
        keys = plan.settings[0].values
        table = [{"key": key} | {name: of[key] for name, of in importance.items()} for key in keys]
        write_csv(folder / "importance.csv", table)
    settings = [{"setting": each.number, "values": each.values} for each in plan.settings]
    plain = json.loads(json.dumps(settings, default=str))
    write_json(folder / "sweep.json", {**record, "settings": plain, "notes": sorted(notes)})
    write_sweep_page(
        folder / "sweep.html",
        name=title_of(plan.study),
        figures=wants_figures(plan.study),
        keys=list(plan.settings[0].values),
        rows=stored.rows,
        importance=importance,
        pooled=pooled,
        is_forecast=all(summary["is_forecast"] for summary in stored.summaries.values()),
        notes=sorted(notes),
        all_classes=all_classes,
    )
    return stored.rows, importance


def _pool(folder: Path, stored: _Stored, land: Landscape, growth: list[dict[str, Any]]) -> Pooled:
    """Each setting counts the same, however many runs it had."""
    total = np.zeros(land.grid.size)
    for setting in stored.settings:
        np.add.at(total, *stored.shares(setting))
    backend, start = land.backend, land.state(land.settings.period[0])
    shares = np.minimum(total / len(stored.settings), 1, dtype=np.float32).reshape(land.grid.shape)
    del total
    on_device = backend.asarray(shares)
    maps: Maps = {
        "probability": lambda: on_device + start.urban,
        "entropy": lambda: entropy(on_device),
    }
    if land.settings.all_classes:
        bits = classes.pool_classes(folder, land, stored.summaries, stored.read, on_device)
        maps = {"change_probability": on_device.copy, "entropy": lambda: bits}
    period = land.settings.period
    doubt = write_maps(folder, maps, start.valid, land.grid, ("entropy",), period=period)["entropy"]
    valid, urban = map(backend.download_mask, (start.valid, start.urban))
    doubt = np.where(valid, doubt, np.nan)
    size, context = land.grid.cell_size, map_context(land)
    return Pooled(start.year, valid, urban, size, shares, doubt, growth, context)
