"""The page of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.report import colours
from gsvm_gpu.report.canvas import Canvas, Map, Painting, Ramp
from gsvm_gpu.report.charts import Line, bars, line_chart
from gsvm_gpu.report.pieces import Notes, Piece, Section, Table, write_page
from gsvm_gpu.report.wording import brief, number

Row = Mapping[str, Any]

_MAX_ROWS = 200
_MAX_ROWS_UNFOLDED = 30
_RESULTS = {
    "probability_map": "Where growth goes",
    "mean_figure_of_merit": "The figure of merit",
    "mean_placed": "How much grows",
}
_HEADINGS = {
    "runs": "Runs",
    "standard_error": "Standard error",
    "placed": "New cells",
    "figure_of_merit": "Figure of merit",
    "mean_figure_of_merit": "Mean of single runs",
}


@dataclass(frozen=True, eq=False)
class Pooled:
    """All the settings together. `growth` has a row for each zone and year, the region first."""

    start: int
    exists: np.ndarray
    urban: np.ndarray
    cell_size: tuple[float, float]
    probability: np.ndarray
    entropy: np.ndarray
    growth: Sequence[Row]


def settings_table(keys: Sequence[str], rows: Sequence[Row]) -> tuple[list[str], list[list[Any]]]:
    """Headings and cells, for a reader."""
    shown = [name for name in _HEADINGS if name in rows[0]]
    cells = [
        [str(row["setting"]), *(_plain(row[key]) for key in keys), *map(row.get, shown)]
        for row in rows
    ]
    return ["Setting", *keys, *(_HEADINGS[name] for name in shown)], cells


def _plain(value: Any) -> Any:
    return brief(value) if isinstance(value, float) else value


def write_sweep_page(
    path: Path,
    *,
    name: str,
    keys: Sequence[str],
    rows: Sequence[Row],
    importance: Mapping[str, Mapping[str, float]],
    pooled: Pooled | None,
    is_forecast: bool,
    notes: Sequence[str],
) -> None:
    columns, cells = settings_table(keys, rows[:_MAX_ROWS])
    caption = "The standard error is that of a typical new cell's probability."
    if "figure_of_merit" in rows[0]:
        caption += (
            " A setting picked for its score has seen the end map, so that score is a fit."
            if is_forecast
            else " The model learnt from years that it simulates, so the scores are a fit."
        )
    table = Table(
        title="Settings" if len(rows) <= _MAX_ROWS else f"The first {_MAX_ROWS} settings",
        columns=columns,
        rows=cells,
        folded=len(rows) > _MAX_ROWS_UNFOLDED,
        caption=caption,
    )
    charts = [bars(of, title=_RESULTS[result]) for result, of in importance.items()]
    write_page(
        path,
        title=f"Sweep of {name}",
        lead=_lead(rows, importance),
        sections=[
            Section(
                "Which settings matter",
                charts if len(keys) > 1 else [],
                "The share of the variance between settings that each key explains alone. What "
                "the shares leave of 1 comes from keys acting together.",
            ),
            Section("All settings together", [*_maps(pooled), *_growth(pooled)] if pooled else []),
            Section("Each setting", [*_responses(keys, rows), table]),
            Section("", [Notes(title="Worth knowing", lines=notes) if notes else None]),
        ],
    )


def _lead(rows: Sequence[Row], importance: Mapping[str, Mapping[str, float]]) -> str:
    runs = sum(row["runs"] for row in rows)
    said = f"{len(rows):,} setting{'s' * (len(rows) > 1)}, {runs:,} run{'s' * (runs > 1)}."
    merits = [row["figure_of_merit"] for row in rows if row.get("figure_of_merit") is not None]
    if len(merits) > 1:
        said += f" The figure of merit runs from {number(min(merits))} to {number(max(merits))}."
    where = importance.get("probability_map", {})
    if len(where) > 1 and max(where.values()):
        said += f" Where growth goes depends most on {max(where, key=where.__getitem__)}."
    return said


def _maps(pooled: Pooled) -> list[Map]:
    canvas = Canvas(pooled.exists, pooled.cell_size)
    cells = canvas.count(lambda window: pooled.exists[window])
    urban = canvas.count(lambda window: pooled.urban[window]) > cells // 2
    coarse = " A pixel shows the highest value among its cells." * (canvas.step > 1)

    def draw(grid: np.ndarray, ramp: Ramp, title: str, caption: str) -> Map:
        highest = canvas.largest(lambda window: grid[window])
        return (
            Painting(canvas)
            .paint(cells > 0, colours.OPEN, "")
            .paint(urban, colours.URBAN, f"Urban in {pooled.start}")
            .shade(highest, highest > 0, (0, 1), ramp)
            .finish(title, caption + coarse)
        )

    return [
        draw(
            pooled.probability,
            Ramp("Share of runs", colours.WARM, ["above 0", "50%", "100%"]),
            "How often each cell develops",
            "Each setting counts the same.",
        ),
        draw(
            pooled.entropy,
            Ramp("Entropy in bits", colours.COOL, ["above 0", "0.5", "1"]),
            "Where the runs disagree",
            "Dark cells develop in about half of the runs.",
        ),
    ]


def _growth(pooled: Pooled) -> list[Piece]:
    if not pooled.growth:
        return []
    end = pooled.growth[-1]["year"]
    region, years = pooled.growth[: end - pooled.start], list(range(pooled.start, end + 1))
    lines = [
        Line(label, years, [0, *(row[name] for row in region)])
        for name, label in (("mean", "Mean"), ("high", "97.5% of runs"), ("low", "2.5% of runs"))
    ]
    chart = line_chart(lines, title="Growth by year", x_label="Year", y_label="New cells so far")
    zones = [row for row in pooled.growth if row["year"] == end]
    table = Table(
        title=f"New cells by {end}",
        columns=["Zone", "Mean", "2.5%", "Median", "97.5%"],
        rows=[
            [row["zone"], round(row["mean"]), row["low"], row["median"], row["high"]]
            for row in zones[:_MAX_ROWS]
        ],
        folded=len(zones) > _MAX_ROWS_UNFOLDED,
        caption="95% of the runs lie between the two ends. growth.csv has every zone and year.",
        width="half",
    )
    return [chart, table]


def _responses(keys: Sequence[str], rows: Sequence[Row]) -> list[Piece]:
    """The score against each key that is a number, averaged over the other keys."""
    rows = [row for row in rows if row.get("figure_of_merit") is not None]
    merits = [row["figure_of_merit"] for row in rows]
    charts: list[Piece] = []
    for key in keys:
        if any(isinstance(row[key], str) for row in rows):
            continue
        levels, group = np.unique([float(row[key]) for row in rows], return_inverse=True)
        if len(levels) > 1:
            means = np.bincount(group, merits) / np.bincount(group)
            # The same two guides give every chart the same scale.
            ends, across = np.repeat([min(merits), np.nan, max(merits)], 2), levels[[0, -1] * 3]
            extremes = Line("Worst and best setting", across, ends, guide=True)
            shared = len(levels) < len(rows)
            charts.append(
                line_chart(
                    [Line("Figure of merit", levels, means), extremes],
                    title=key,
                    x_label=key,
                    y_label="Figure of merit",
                    caption="The mean over the other keys." if shared else "",
                )
            )
    return charts
