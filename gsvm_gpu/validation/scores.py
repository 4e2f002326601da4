"""The record of how one forecast did. `pipeline.evaluate` fills it and the report shows it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gsvm_gpu.validation.agreement import Agreement, ChangeAgreement
from gsvm_gpu.validation.bootstrap import Interval
from gsvm_gpu.validation.calibration import Calibration
from gsvm_gpu.validation.resolution import WindowFits
from gsvm_gpu.validation.roc import DelongTest, RocCurve
from gsvm_gpu.validation.shapes import GrowthShapes

NO_CHANGE, NEAREST_URBAN, PAST_GROWTH = "no_change", "nearest_urban", "past_growth"
FT_WINDOW = 10


@dataclass(frozen=True)
class MapScores:
    """One map of the end year against the observed one, and the ranking behind it, if any."""

    change: ChangeAgreement  # on non-urban cells
    open_cells: Agreement
    whole_map: Agreement
    kappa_simulation: float | None  # on the whole map
    fits: WindowFits  # on the whole map, in sliding windows
    null_resolution: int | None
    roc: RocCurve | None = None  # on non-urban cells, thinned for drawing

    @property
    def figure_of_merit(self) -> float | None:
        return self.change.figure_of_merit

    @property
    def auc(self) -> float | None:
        return self.roc.auc if self.roc else None

    @property
    def ft(self) -> float | None:
        return self.fits.ft(largest=FT_WINDOW)

    def as_json(self) -> dict[str, Any]:
        non_urban, whole = asdict(self.open_cells), asdict(self.whole_map)
        return {
            "figure_of_merit": self.figure_of_merit,
            "auc": self.auc,
            "kappa": non_urban["kappa"],
            "kappa_whole_map": whole["kappa"],
            "kappa_simulation": self.kappa_simulation,
            "hits": self.change.hits,
            "misses": self.change.misses,
            "false_alarms": self.change.false_alarms,
            "correct_rejections": self.change.correct_rejections,
            "open_cells": non_urban.pop("cells"),
            **non_urban,
            "whole_map": whole,
            "ft": self.ft,
            "null_resolution": self.null_resolution,
            "window_fits": asdict(self.fits),
        }


@dataclass(frozen=True)
class Lead:
    """The forecast minus one simple rule."""

    figure_of_merit: Interval
    auc: Interval | None
    delong: DelongTest | None


@dataclass(frozen=True)
class DensityScores:
    """The Gaussian kernel density of observed growth, on non-urban cells."""

    sigma_cells: float
    correlation: dict[str, float | None]  # with each surface, by name
    correlation_with_earlier: float | None = None  # with the earlier period's density
    moved_share: float | None = None


@dataclass(frozen=True)
class Scores:
    """`as_json()` is the scored part of metrics.json. Undefined measures are None."""

    forecast: MapScores
    baselines: dict[str, MapScores]  # no change, then the simple rules
    leads: dict[str, Lead]  # by simple rule
    block_side: int  # of the bootstrap, in cells
    observed_cells: int  # not urban at the start and urban at the end
    lost_cells: int  # urban at the start and not at the end
    observed_shapes: GrowthShapes
    forecast_shapes: GrowthShapes
    run_shapes: tuple[GrowthShapes, ...]
    calibration: Calibration | None
    density: DensityScores
    density_change: np.ndarray | None = None  # a coarse map: later minus earlier density
    density_step: int = 1  # cells to each side of its cells

    @property
    def best_rule(self) -> str | None:
        """The simple rule with the highest figure of merit."""
        return max(self.leads, key=lambda n: self.baselines[n].figure_of_merit or 0, default=None)

    def as_json(self) -> dict[str, Any]:
        return self.forecast.as_json() | {
            "observed_cells": self.observed_cells,
            "lost_cells": self.lost_cells,
            "baselines": {name: each.as_json() for name, each in self.baselines.items()},
            "lead_over": {name: asdict(each) for name, each in self.leads.items()},
            "bootstrap_block_side": self.block_side,
            "shapes": {
                "observed": asdict(self.observed_shapes),
                "forecast": asdict(self.forecast_shapes),
                "runs": [asdict(each) for each in self.run_shapes],
            },
            "calibration": self.calibration and asdict(self.calibration),
            "density": asdict(self.density),
        }
