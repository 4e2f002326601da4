"""The report of one run: what a planner needs first, then what a reviewer will check."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends.cpu.threads import together
from gsvm_gpu.report import skill, verdict
from gsvm_gpu.report.charts import Line, LineChart, bars, heat_map, line_chart, search_chart
from gsvm_gpu.report.content import ReportContent
from gsvm_gpu.report.maps import Atlas
from gsvm_gpu.report.pieces import Notes, Section, Table, write_page
from gsvm_gpu.report.wording import period

_BAND_ROWS = 256
_MAX_OPEN_ROWS = 20


def write_report(path: Path, content: ReportContent) -> None:
    """Write one self-contained HTML page, with a section for each part that `content` has."""
    write_page(
        path,
        title=content.title,
        subtitle=f"Urban growth, {period(content.simulation_period)}",
        lead=verdict.lead(content),
        standing=verdict.standing(content),
        sections=list(_sections(content, Atlas(content))),
    )


def _sections(run: ReportContent, atlas: Atlas) -> Iterator[Section]:
    scores, name = run.scores, verdict.subject(run).capitalize()
    named = skill.by_name(scores, name) if scores else {}
    notes = Notes(title="Worth knowing", lines=run.notes) if run.notes else None
    forecast, errors, by_year, growth, chances, moved, surface, local = together(
        *(atlas.forecast, atlas.errors, atlas.growth_by_year, lambda: _growth_chart(run, atlas)),
        *(atlas.probability, atlas.density_change, atlas.suitability),
        lambda: _local_section(run, atlas),
    )
    yield Section("", [forecast, verdict.headline_figures(run), notes])
    yield Section("Hits and misses", [errors, skill.error_figures(scores) if scores else None])
    if scores:
        yield Section(
            "Against simple rules",
            [skill.score_table(named), skill.lead_table(scores), skill.detail_table(named)],
            "A model earns trust by beating rules that need no model. Each rule places as many "
            "cells as the model did, and knows no drivers and no exclusions.",
        )
    yield Section("Year by year", [by_year, growth])
    yield Section(
        "Uncertainty",
        [chances, skill.reliability_chart(scores.calibration) if scores else None],
        "The simulation is run many times with different random draws.",
    )
    if scores:
        yield Section("Ranking", [skill.roc_chart(named), skill.toc_chart(named)])
        yield Section(
            "Pattern",
            [
                skill.shape_table(scores, name),
                skill.resolution_chart(named),
                moved,
                skill.density_table(scores),
            ],
        )
    yield Section(
        "Searches",
        [*map(search_chart, run.search_curves), *map(heat_map, run.search_grids)],
        "How the model's settings were chosen.",
    )
    importance = bars(run.importance, title="Driver importance", caption=run.importance_label)
    yield Section("Drivers", [surface, importance if run.importance else None])
    yield local
    yield Section("Settings", list(_settings_tables(run.settings)))


def _local_section(run: ReportContent, atlas: Atlas) -> Section:
    maps, text = atlas.coefficients(), ""
    if maps and (local := run.local_coefficients):
        text = (
            "Each dot on the small maps is one local model. Where it is orange, more of that "
            "driver goes with more growth; where it is blue, with less. Drivers that resemble each "
            "other share their weight, so read broad patterns and not single dots. Models with "
            "no weights at all, as where nothing grew, are not drawn."
        )
        if len(maps) < len(local.names):
            text += f" These are the {len(maps)} strongest of {len(local.names)} drivers."
    return Section("Local models", [*maps, atlas.local_minus_global()], text)


def _growth_chart(run: ReportContent, atlas: Atlas) -> LineChart:
    start, end = run.simulation_period
    cells = np.zeros(end - start + 1)
    for top in range(0, len(run.year), _BAND_ROWS):
        band = slice(top, top + _BAND_ROWS), slice(None)
        years = run.year[band][atlas.is_new(band)].astype(np.int64)
        cells += np.bincount(years - start, minlength=cells.size)
    scale, unit = 1.0, "cells"
    if run.cell_size:
        scale, unit = run.cell_size * (run.cell_height or run.cell_size) / 1e6, "km²"
    lines = [Line("Simulated", np.arange(start, end + 1), scale * cells.cumsum())]
    if run.scores:
        lines.append(Line("Observed", [end], [scale * run.scores.observed_cells]))
    return line_chart(
        lines, title=f"New urban land since {start}", x_label="Year", y_label=f"Area, in {unit}"
    )


def _settings_tables(settings: Mapping[str, Any]) -> Iterator[Table]:
    """One table of the short entries, and a folded one for each long group."""
    groups = {key: list(_flattened({key: value})) for key, value in settings.items()}
    long = [key for key, rows in groups.items() if len(rows) > _MAX_OPEN_ROWS]
    if rows := [row for key, rows in groups.items() if key not in long for row in rows]:
        yield Table(columns=[], rows=rows, prose=True)
    for key in long:
        rows = list(_flattened(settings[key]))
        title = f"{key} ({len(rows)} entries)"
        yield Table(title=title, columns=[], rows=rows, prose=True, folded=True)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None and (text := _spelled(value)):
            yield [f"{prefix}{key}", text]


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(_spelled, value))
    if isinstance(value, Mapping):
        return "(" + ", ".join(" = ".join(row) for row in _flattened(value)) + ")"
    if isinstance(value, str | Path) and Path(value).is_absolute():
        return Path(value).name  # A report gets passed on, and should not show private folders.
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
