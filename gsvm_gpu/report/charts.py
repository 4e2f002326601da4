"""Line charts, bars and heat maps, laid out here and drawn by the page as SVG and HTML.

That keeps them sharp at any size and their text searchable, and takes no time to render.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gsvm_gpu.report import colours
from gsvm_gpu.report.content import Numbers, SearchCurve, SearchGrid
from gsvm_gpu.report.pieces import Piece, Width
from gsvm_gpu.report.wording import brief, number

# The plotting area within a drawing of 440 by 330.
LEFT, RIGHT, TOP, BOTTOM = 68, 418, 12, 284
_MAX_DOTS = 30


@dataclass(frozen=True)
class Line:
    """None and NaN leave gaps. A `guide` is a faint reference, such as chance."""

    name: str
    x: Numbers
    y: Numbers
    guide: bool = False


@dataclass(frozen=True)
class Stroke:
    name: str
    path: str
    dots: Sequence[tuple[float, float]]
    colour: str
    dashes: str
    thickness: float


@dataclass(frozen=True, kw_only=True)
class LineChart(Piece):
    kind = "chart"
    box = LEFT, RIGHT, TOP, BOTTOM
    x_label: str
    y_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    strokes: Sequence[Stroke]
    chosen: tuple[float, str] | None


@dataclass(frozen=True, kw_only=True)
class Bars(Piece):
    kind = "bars"
    rows: Sequence[tuple[str, float, str]]  # name, length in per cent, value


@dataclass(frozen=True, kw_only=True)
class HeatMap(Piece):
    kind = "heat"
    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[tuple[str, str, bool, bool]]]]  # text, fill, dark, chosen


class _Axis:
    def __init__(
        self, values: np.ndarray, ends: tuple[int, int], *, log: bool = False, snug: bool = False
    ) -> None:
        self._ends, self._log = ends, log
        values = np.unique(values[np.isfinite(self._scaled(values))])
        values = values if values.size else np.ones(1)
        if log:
            few = values.size <= 12
            marks = values[:: 1 + values.size // 9] if few else _powers(values[0], values[-1])
        else:
            marks = _round_marks(values[0], values[-1], whole=snug and not (values % 1).any())
        if snug and values.size > 1:
            marks = marks[(marks >= values[0]) & (marks <= values[-1])]
        reach = self._scaled(np.r_[values, marks])
        self._range = reach.min(), reach.max()
        self.ticks = list(zip(self.place(marks).tolist(), _labels(marks, log), strict=True))

    def place(self, values: np.ndarray) -> np.ndarray:
        low, high = self._range
        share = (self._scaled(values) - low) / ((high - low) or 1)
        return (self._ends[0] + share * (self._ends[1] - self._ends[0])).round(1)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.where(values > 0, values, np.nan)) if self._log else values


def _powers(low: float, high: float) -> np.ndarray:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    marks = np.outer(decades, (1, 2, 5) if high / low < 300 else (1,)).ravel()
    marks = marks[(marks >= low) & (marks <= high)]
    return marks[:: 1 + marks.size // 9] if marks.size > 1 else np.array([low, high])


def _round_marks(low: float, high: float, *, whole: bool) -> np.ndarray:
    if math.isclose(low, high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    rough = max((high - low) / 6, whole)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= rough)
    return step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)


def _labels(marks: np.ndarray, log: bool) -> list[str]:
    if log:
        return [brief(mark) for mark in marks]
    largest = np.abs(marks).max(initial=0)
    unit, suffix = (1e6, "M") if largest >= 1e6 else (1e3, "k") if largest >= 1e4 else (1, "")
    return [f"{mark / unit:.9g}{suffix}" if mark else "0" for mark in marks]


def line_chart(
    lines: Sequence[Line],
    *,
    title: str,
    x_label: str,
    y_label: str,
    caption: str = "",
    chosen: float | None = None,
    log_x: bool = False,
    dots: bool = True,
    width: Width = "half",
) -> LineChart:
    """Lines on shared axes, with an upright mark at x = `chosen`. Long lines have no dots."""
    xs, ys = ([np.array(getattr(line, axis), float) for line in lines] for axis in "xy")
    marked = np.array([] if chosen is None else [chosen], float)
    across = _Axis(np.concatenate([marked, *xs]), (LEFT, RIGHT), log=log_x, snug=True)
    up = _Axis(np.concatenate([[], *ys]), (BOTTOM, TOP))
    strokes = []
    for order, (line, x, y) in enumerate(zip(lines, xs, ys, strict=True)):
        points = np.column_stack([across.place(x), up.place(y)])
        shown = np.isfinite(points).all(axis=1)
        moves = np.where(np.r_[False, shown[:-1]], "L", "M")[: shown.size][shown]
        corners = [(px, py) for px, py in points[shown].tolist()]
        path = "".join(f"{move}{px} {py}" for move, (px, py) in zip(moves, corners, strict=True))
        if line.guide:
            strokes.append(Stroke(line.name, path, [], colours.URBAN, "3 3", 1.2))
        else:
            colour = colours.SERIES[order % len(colours.SERIES)]
            dashes = colours.DASHES[order % len(colours.DASHES)]
            shown_dots = corners if dots and len(corners) <= _MAX_DOTS else []
            strokes.append(Stroke(line.name, path, shown_dots, colour, dashes, 2.2))
    place = across.place(marked)
    return LineChart(
        title=title,
        caption=caption,
        width=width,
        x_label=x_label,
        y_label=y_label,
        x_ticks=across.ticks,
        y_ticks=up.ticks,
        strokes=strokes,
        chosen=(place[0], brief(marked[0])) if np.isfinite(place).any() else None,
    )


def search_chart(curve: SearchCurve) -> LineChart:
    order = np.argsort(curve.x)
    return line_chart(
        [
            Line(name, np.asarray(curve.x)[order], np.array(values, float)[order])
            for name, values in curve.series.items()
        ],
        title=curve.title,
        x_label=curve.x_label,
        y_label=curve.y_label,
        chosen=curve.chosen,
        log_x=curve.log_x,
    )


def heat_map(grid: SearchGrid) -> HeatMap:
    """Shaded by rank, so that a few very bad settings do not wash out the rest."""
    scores = np.array(grid.scores, float)
    merit = -scores if grid.lower_is_better else scores
    levels = np.unique(merit[np.isfinite(merit)])
    shade = np.searchsorted(levels, np.nan_to_num(merit, nan=-np.inf)) / max(levels.size - 1, 1)
    rows = []
    for y, values, shares in zip(grid.y, scores, shade, strict=True):
        fills = colours.along(colours.COOL, shares)
        cells = [
            (
                f"{value:.4g}" if np.isfinite(value) else "\N{EN DASH}",
                fill,
                bool(share > 0.62),
                grid.chosen is not None and np.allclose((x, y), grid.chosen, atol=0),
            )
            for x, value, fill, share in zip(grid.x, values, fills, shares, strict=True)
        ]
        rows.append((brief(y), cells))
    choice = " The ringed cell was chosen." if grid.chosen else ""
    return HeatMap(
        title=grid.title,
        caption=f"{grid.score_label}. Darker is better.{choice}",
        x_label=grid.x_label,
        y_label=grid.y_label,
        columns=[brief(x) for x in grid.x],
        rows=rows,
    )


def bars(values: Mapping[str, float], *, title: str, caption: str = "") -> Bars:
    """Largest first. A value of 0 or less has no bar."""
    lengths = {name: max(float(np.nan_to_num(value)), 0.0) for name, value in values.items()}
    longest = max(lengths.values(), default=0) or 1
    rows = [
        (name, round(100 * lengths[name] / longest, 1), number(values[name]))
        for name in sorted(values, key=lambda name: -np.nan_to_num(values[name], nan=-np.inf))
    ]
    return Bars(title=title, caption=caption, rows=rows)
