"""The page and tables of several models side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gsvm_gpu.report import skill
from gsvm_gpu.report.charts import Line, line_chart
from gsvm_gpu.report.pieces import Notes, Piece, Section, Table, write_page
from gsvm_gpu.report.wording import RIVALS, number, p_value, period, span
from gsvm_gpu.validation.bootstrap import Interval
from gsvm_gpu.validation.roc import DelongTest
from gsvm_gpu.validation.scores import NO_CHANGE, DensityScores, MapScores

_MAX_LINES = 6
_BY_PERIOD = {
    "AUC_calibration": "AUC, calibration",
    "AUC_validation": "AUC, validation",
    "Kappa_calibration": "Kappa, calibration",
    "Kappa_validation": "Kappa, validation",
}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`scores` has the `models`, the rules, and any model's map at its own quantity.

    Each of `pairs` is two names, DeLong's test, and intervals for AUC and the figure of merit.
    """

    title: str
    period: tuple[int, int]
    is_forecast: bool
    demand: int
    models: Sequence[str]
    scores: Mapping[str, MapScores]
    pairs: Sequence[tuple[tuple[str, str], DelongTest, Interval, Interval]]
    by_period: Mapping[str, Mapping[str, float | None]]
    by_weight: Mapping[str, Sequence[Mapping[str, Any]]]
    density: DensityScores
    notes: Sequence[str]

    def ranked(self) -> dict[str, MapScores]:
        return dict(sorted(self.scores.items(), key=lambda item: -(item[1].figure_of_merit or 0)))

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"model": name, "placed": each.change.hits + each.change.false_alarms}
            | {key: value for key, value in each.as_json().items() if not isinstance(value, dict)}
            for name, each in self.ranked().items()
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "is_forecast": self.is_forecast,
            "demand": self.demand,
            "scores": {name: each.as_json() for name, each in self.ranked().items()},
            "differences": [
                {"first": first, "second": second, "delong": asdict(delong)}
                | {"auc": asdict(area), "figure_of_merit": asdict(merit)}
                for (first, second), delong, area, merit in self.pairs
            ],
            "by_period": self.by_period,
            "by_weight": self.by_weight,
            "density": asdict(self.density),
        }


def write_comparison(path: Path, found: Comparison) -> None:
    ranked = found.ranked()
    model = next(name for name in ranked if name in found.models)
    rule = next(name for name in ranked if name in RIVALS and name != NO_CHANGE)
    standing = ("A forecast", "No model saw these years; each is given the same demand.")
    if not found.is_forecast:
        standing = ("A fit, not a forecast", "The models learnt from the years that are scored.")
    write_page(
        path,
        title=f"{found.title}: models compared",
        subtitle=f"Urban growth, {period(found.period)}",
        lead=f"Placing {found.demand:,} cells, the best model is {model}, with a figure of merit "
        f"of {number(ranked[model].figure_of_merit)}. The best simple rule scores "
        f"{number(ranked[rule].figure_of_merit)}.",
        standing=standing,
        sections=list(_sections(found, model)),
    )


def _label(name: str) -> str:
    return RIVALS.get(name, name)


def _sections(found: Comparison, best: str) -> Iterator[Section]:
    ranked = found.ranked()
    named = {_label(name): each for name, each in ranked.items()}
    notes = Notes(title="Worth knowing", lines=found.notes) if found.notes else None
    table = skill.score_table(named, strong=[list(ranked).index(best)])
    yield Section("", [table, skill.detail_table(named), notes])
    yield Section(
        "Differences",
        [
            _pair_table(found, f"{best} against the rest", best),
            _pair_table(found, "Every pair", None),
        ],
        "DeLong's test takes cells as independent, and is too sure. The 95% intervals resample "
        "blocks of land, and are the better guide.",
    )
    leading = [name for name in ranked if name in found.models][: _MAX_LINES - 2]
    shown = {_label(n): ranked[n] for n in ranked if n in leading or n in RIVALS}
    sleuths = {n: each for n, each in ranked.items() if n not in (*found.models, *RIVALS)}
    yield Section("The leading models", [skill.roc_chart(shown), skill.resolution_chart(shown)])
    if sleuths:
        chart = skill.resolution_chart(sleuths | {_label(NO_CHANGE): ranked[NO_CHANGE]})
        text = "A curve passes that of no change at the model's null resolution."
        yield Section("SLEUTH at its own quantity", [chart], text)
    yield Section(
        "Calibration against validation",
        [_period_table(found), *_weight_pieces(found)],
        "A model that scores far better on the period it learnt from has remembered it. Kappa is "
        "that of a few runs' consensus, which places the observed number of cells.",
    )
    density = Table(
        title="Correlation with the kernel density of observed growth",
        columns=["Suitability of", "Correlation"],
        rows=list(found.density.correlation.items()),
        width="half",
    )
    yield Section("Density", [density])


def _pair_table(found: Comparison, title: str, only: str | None) -> Table:
    rows = [
        [
            f"{_label(first)} minus {_label(second)}",
            *(merit.difference, span(merit)),
            *(delong.difference, span(area), p_value(delong.p_value)),
        ]
        for (first, second), delong, area, merit in found.pairs
        if only in (None, first, second)
    ]
    columns = ["", "Figure of merit", "Interval", "AUC", "Interval", "DeLong's p"]
    return Table(title=title, columns=columns, rows=rows, folded=only is None)


def _period_table(found: Comparison) -> Table | None:
    rows = [[name, *(each[key] for key in _BY_PERIOD)] for name, each in found.by_period.items()]
    return Table(columns=["", *_BY_PERIOD.values()], rows=rows) if rows else None


def _weight_pieces(found: Comparison) -> Iterator[Piece]:
    for name, rows in found.by_weight.items():
        weights = [row["W"] for row in rows]
        lines = [Line(label, weights, [r[key] for r in rows]) for key, label in _BY_PERIOD.items()]
        yield line_chart(lines, title=f"{name} by W", x_label="W", y_label="Score")
    for name, rows in found.by_weight.items():
        yield Table(
            title=f"{name} by W, as a table",
            columns=["W", *_BY_PERIOD.values()],
            rows=[[f"{row['W']:g}", *(row[key] for key in _BY_PERIOD)] for row in rows],
            folded=True,
        )
