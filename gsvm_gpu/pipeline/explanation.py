"""What a fitted model can say about itself, as plain numbers for a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Numbers = Sequence[float | None] | np.ndarray


@dataclass(frozen=True, kw_only=True)
class SearchCurve:
    """Scores along one setting. Each series has a value for every x; None or NaN leaves a gap."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float] | np.ndarray
    series: Mapping[str, Numbers]
    chosen: float | None = None
    log_x: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchGrid:
    """Scores over two settings, such as C by gamma: `scores[i, j]` is at `y[i]` and `x[j]`."""

    title: str
    x_label: str
    y_label: str
    score_label: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    scores: np.ndarray
    chosen: tuple[float, float] | None = None  # (x, y)
    lower_is_better: bool = True


@dataclass(frozen=True, kw_only=True)
class LocalCoefficients:
    """The local models' weights: `values[i, j]` is for driver `names[j]` at sample i."""

    rows: np.ndarray
    columns: np.ndarray
    names: Sequence[str]
    values: np.ndarray
