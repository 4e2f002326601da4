"""Report content with every part filled in."""

import numpy as np

from gsvm_gpu.pipeline.explanation import LocalCoefficients, SearchCurve, SearchGrid
from gsvm_gpu.report.content import ReportContent
from gsvm_gpu.workflows.scoring import score_forecast


def made_up_content(maps, name="slope"):
    """Content for the arguments of `score_forecast`, with `name` wherever a user's text can go."""
    rng = np.random.default_rng(0)
    new = maps["forecast"] & ~maps["start_urban"] & maps["scored"]
    rows, columns = np.divmod(rng.choice(np.flatnonzero(maps["scored"]), 2000), new.shape[1])
    waves = np.sin(np.outer(rows / len(new), [3, 5, 7]) + np.outer(columns / len(new), [6, 2, 4]))
    labels = {"title": name, "x_label": name, "y_label": name}
    return ReportContent(
        title=name,
        cell_size=30,
        exists=maps["scored"],
        start_urban=maps["start_urban"],
        year=np.where(new, rng.integers(2017, 2025, new.shape), 0).astype(np.uint16),
        simulation_period=(2016, 2024),
        calibration_period=(2008, 2016),
        placed=int(new.sum()),
        demand=int(new.sum()),
        notes=[name],
        probability=maps["probability"],
        runs=5,
        suitability=maps["suitability"],
        observed=maps["observed"],
        scores=score_forecast(**maps),
        search_curves=[
            SearchCurve(
                **labels, x=[20, 40, 80, 160], series={name: [3, 1, None, 2]}, chosen=40, log_x=True
            )
        ],
        search_grids=[
            SearchGrid(
                **labels,
                score_label=name,
                x=[0.25, 1, 4],
                y=[1, 8],
                scores=np.array([[0.3, 0.2, np.nan], [0.25, 0.1, 0.4]]),
                chosen=(1, 8),
            )
        ],
        importance={name: 0.1, "elevation": -0.01, "distance_to_urban": 0.3},
        importance_label=name,
        local_coefficients=LocalCoefficients(
            rows=rows, columns=columns, names=[name, "elevation", "distance_to_urban"], values=waves
        ),
        local_minus_global=(maps["suitability"] - maps["probability"])[::2, ::2],
        settings={"drivers": {name: {"path": name, "band": None}}, "runs": 5, "C": [0.5, 1.0]},
    )
