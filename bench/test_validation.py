"""Scoring a forecast of Wuhan, against scikit-learn on cells that are already picked out for it."""

from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from sklearn import metrics

from bench import floors
from bench.race import Peer
from gsvm_gpu.pipeline.rules import EarlierPeriod, best_cells, simple_rules
from gsvm_gpu.validation.roc import auc
from gsvm_gpu.workflows.scoring import score_forecast


@pytest.fixture(scope="module")
def wuhan(data):
    """A forecast that needs no model: the past growth rate, fading with distance from the city."""
    land = []
    for year in 2005, 2010, 2013:
        with rasterio.open(data / "wuhan" / f"wh{year}_refy.tif") as file:
            land.append(file.read(1, masked=True))
    scored = ~np.any([np.ma.getmaskarray(each) for each in land], axis=0)
    first, start, end = ((each.data == 4) & scored for each in land)
    open_cells, earlier = scored & ~start, EarlierPeriod(first, start)
    rules = simple_rules(start_urban=start, scored=scored, count=0, earlier=earlier)
    suitability = rules["past_growth"].ranking * np.exp(rules["nearest_urban"].ranking / 20)
    forecast = start | best_cells(suitability, open_cells, int((end & open_cells).sum()), seed=0)
    return SimpleNamespace(
        maps={
            "start_urban": start,
            "observed": end,
            "scored": scored,
            "forecast": forecast,
            "suitability": suitability,
            "probability": np.where(forecast, suitability, 0),
            "runs": [forecast],
            "earlier": earlier,
        },
        truth=end[open_cells],
        scores=suitability[open_cells],
        placed=forecast[open_cells],
    )


def test_auc(race, wuhan):
    def ours():
        return auc(scores=wuhan.scores, truth=wuhan.truth)

    def theirs():
        return metrics.roc_auc_score(wuhan.truth, wuhan.scores)

    assert ours() == pytest.approx(theirs(), abs=1e-12)
    race(
        "AUC, Wuhan",
        floor=floors.Floor(bytes=wuhan.scores.nbytes + wuhan.truth.nbytes),
        ours=ours,
        peers={"scikit-learn": Peer(theirs, target=3)},
    )


def test_every_measure(race, wuhan):
    def theirs():
        metrics.roc_auc_score(wuhan.truth, wuhan.scores)
        metrics.cohen_kappa_score(wuhan.truth, wuhan.placed)

    race(
        "Every measure, with both simple rules built and scored, Wuhan",
        floor=floors.Floor(bytes=15 * wuhan.maps["scored"].size),
        ours=lambda: score_forecast(**wuhan.maps),
        peers={"scikit-learn's AUC and kappa alone": Peer(theirs, target=3)},
    )
