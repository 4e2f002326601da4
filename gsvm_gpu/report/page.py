"""The report of one run: what a planner needs first, then what a reviewer will check."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.backends.cpu.threads import together
from gsvm_gpu.pipeline.estimators import LOCAL
from gsvm_gpu.report import costs, model_notes, skill, verdict
from gsvm_gpu.report.charts import Line, LineChart
from gsvm_gpu.report.content import ReportContent
from gsvm_gpu.report.maps import Atlas
from gsvm_gpu.report.pieces import Notes, Section, Table, write_page
from gsvm_gpu.report.wording import percent, period

_MAX_ROWS_UNFOLDED = 20
_GLOSSARY = (
    "Where they appear, “logistic_weight” is the kernel logistic model's share of the blend, and "
    "“weight” (W) the local SVMs' share of the rest. “bandwidth” is the number of samples in a "
    "local SVM. “C” is an SVM's penalty for errors, and a higher “gamma” narrows its kernel. "
    "“past_growth” is the weight of recent growth nearby. “alpha” is the randomness, “strength” "
    "and “reach” set the pull of urban neighbours, and “parcel” is the side, in cells, of the "
    "blocks that share a random draw."
)


def write_report(path: Path, content: ReportContent) -> None:
    """Write one self-contained HTML page, with a section for each part that `content` has."""
    write_page(
        path,
        title=content.title,
        subtitle=f"Urban growth, {period(content.simulation_period)}",
        lead=verdict.lead(content) + costs.cost_sentence(content.accounts),
        standing=verdict.standing(content),
        sections=_sections(content, Atlas(content)),
        figures=content.figures,
    )


def _sections(run: ReportContent, atlas: Atlas) -> Iterator[Section]:
    scores, name = run.scores, verdict.subject(run).capitalize()
    named = skill.by_name(scores, name) if scores else {}
    coefficients, errors, forecast, by_year, probability, moved, suitability, gap = together(
        *(atlas.coefficients, atlas.errors, atlas.forecast, atlas.growth_by_year),
        *(atlas.probability, atlas.density_change, atlas.suitability, atlas.local_minus_global),
    )
    yield Section("", [forecast, verdict.headline_figures(run), Notes(lines=run.notes)])
    if scores:
        text = (
            "A useful model should beat these simple rules. Each places as many cells as the "
            "model did, and uses no drivers and no exclusions."
        )
        main, details = skill.score_tables(named)
        yield Section("Against simple rules", [main, skill.lead_table(scores), details], text)
    yield costs.cost_section(run.accounts)
    yield Section("Hits and misses", [errors, skill.error_figures(scores) if scores else None])
    yield Section("Year by year", [by_year, _growth_chart(run, atlas.cells_by_year)])
    reliability = skill.reliability_chart(scores.calibration) if scores else None
    text = verdict.spread(run)
    yield Section("Uncertainty", [probability, reliability], text)
    drivers = [suitability, model_notes.importance_bars(run)]
    yield Section("Drivers", drivers, model_notes.blend_sentence(run))
    yield model_notes.response_section(run)
    if scores:
        yield Section("Ranking", skill.ranking_charts(named))
        shapes, density = skill.shape_table(scores, name), skill.density_table(scores.density)
        yield Section("Pattern", [shapes, skill.resolution_chart(named), moved, density])
    text = _local_text(run, len(coefficients)) if coefficients else ""
    yield Section("Local models", [*coefficients, gap], text)
    yield model_notes.search_section(run)
    yield settings_section(run.settings)


def settings_section(settings: Mapping[str, Any]) -> Section:
    return Section("Settings", list(_settings_tables(settings)), _GLOSSARY)


def _local_text(run: ReportContent, maps: int) -> str:
    drivers = len(run.local_coefficients.names) if run.local_coefficients else 0
    share = run.model_shares.get(LOCAL, 0)
    text = f"The local SVMs make up {percent(share)} of the blend. " * bool(run.model_shares)
    text += (
        "Each dot on the small maps is one local model's coefficient. Orange means that higher "
        "values of the driver go with more growth, and blue with less. Correlated drivers share "
        "their weight, so read broad patterns and not single dots. Models whose coefficients are "
        "all 0, as where nothing grew, are not drawn."
    )
    return text + f" These are the {maps} strongest of {drivers} drivers." * (maps < drivers)


def _growth_chart(run: ReportContent, by_year: np.ndarray) -> LineChart:
    start, end = run.simulation_period
    scale, y_label = (run.cell_km2, "Area (km²)") if run.cell_km2 else (1, "Cells")
    lines = [Line("Simulated", range(start, end + 1), scale * by_year.cumsum())]
    if run.scores:
        lines.append(Line("Observed", [end], [scale * run.scores.observed_cells]))
    title = f"New urban land since {start}"
    return LineChart(
        lines,
        "Year",
        y_label,
        title=title,
        caption=verdict.demand_note(run) * (run.demand is not None),
    )


def _settings_tables(settings: Mapping[str, Any]) -> Iterator[Table]:
    """One table of the short entries, and a folded one for each long group."""
    sizes = {key: len(list(_flattened({key: value}))) for key, value in settings.items()}
    long = [key for key, size in sizes.items() if size > _MAX_ROWS_UNFOLDED]
    if rows := list(_flattened({key: settings[key] for key in settings if key not in long})):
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
