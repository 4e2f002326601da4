"""What a report shows, as plain arrays and numbers. A part that is left out has no section."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gsvm_gpu.pipeline.explanation import LocalCoefficients, ResponseCurve, SearchCurve, SearchGrid
from gsvm_gpu.report.context import MapContext
from gsvm_gpu.validation.class_scores import LandScores
from gsvm_gpu.validation.scores import Scores

CHANCE_ALONE = {"chance": 1.0, "model": 0.0, "demand": 0.0}


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """What the reports of urban growth and of all classes share."""

    title: str
    simulation_period: tuple[int, int]
    calibration_period: tuple[int, int] | None = None
    # False if anything but the demand reached the model from the years that are scored.
    is_forecast: bool = True
    suspects: Sequence[str] = ()  # drivers that may have been made from those years
    demand_is_observed: bool = False  # the amount of change was read from the end map
    demand_is_estimated: bool = False  # it was extrapolated from past maps, and not given
    demand_source: str = ""
    # The run's rows of accounts.csv. One of the last year may add the cells "observed" there.
    accounts: Sequence[Mapping[str, Any]] = ()
    context: MapContext | None = None
    figures: bool = False  # whether to write each map and chart as a file too
    notes: Sequence[str] = ()
    runs: int | None = None
    sources_of_spread: Mapping[str, float] | None = None  # shares: "chance", "model" and "demand"
    scores: Scores | LandScores | None = None
    importance: Mapping[str, float] = field(default_factory=dict)  # by driver
    importance_label: str = "Importance"  # what those numbers are
    responses: Sequence[ResponseCurve] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # may nest; shown with dotted keys

    @property
    def end_has_gaps(self) -> bool:
        """Whether some of the land has no data on the end map."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ReportContent(RunFacts):
    """One run. Its grids lie on the host, may be tiled, and have the shape of `exists`."""

    cell_size: float | None  # a cell's width in metres; None gives scale bars in cells
    exists: np.ndarray  # bool: the cells of the study area
    start_urban: np.ndarray  # bool
    year: np.ndarray  # integers: when the forecast develops a cell; else 0 or less
    placed: int

    cell_height: float | None = None  # in metres, if cells are not square
    cell_area: float | None = None  # in square metres, if that is not width times height
    demand: int | None = None  # None for a model that makes its own quantity

    excluded: np.ndarray | None = None  # bool: may never develop
    probability: np.ndarray | None = None  # 0..1, the share of runs; read on non-urban cells
    suitability: np.ndarray | None = None  # read on non-urban cells; NaN is left blank
    roads: np.ndarray | None = None  # non-zero on a road, at the start
    predicted_roads: np.ndarray | None = None  # the same at the end

    observed: np.ndarray | None = None  # bool: urban on the end map
    scored: np.ndarray | None = None  # bool: where the end map has data, if not all of `exists`
    scores: Scores | None = None

    model_shares: Mapping[str, float] = field(default_factory=dict)  # of a blend's parts, by role
    blends_log_odds: bool = False
    search_curves: Sequence[SearchCurve] = ()
    search_grids: Sequence[SearchGrid] = ()
    local_coefficients: LocalCoefficients | None = None
    # P_local - P_global. It may hold only every k-th row and column, as `grid[::k, ::k]` does.
    local_minus_global: np.ndarray | None = None

    @property
    def end_has_gaps(self) -> bool:
        return self.scored is not None and bool((self.exists & ~self.scored).any())

    @property
    def cell_km2(self) -> float | None:
        if self.cell_area:
            return self.cell_area / 1e6
        return self.cell_size and self.cell_size * (self.cell_height or self.cell_size) / 1e6
