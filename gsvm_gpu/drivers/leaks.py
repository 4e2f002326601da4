"""Finding a driver that has seen the growth it is meant to predict."""

import numpy as np

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.validation.roc import auc

LEAK_SEPARATION = 0.75
MIN_GAINS = 20
_BANDS = 12
_BINS = 16


def separation(values: Array, grew: Array, distance: Array) -> float | None:
    """How well a driver tells cells that `grew` from others as far from urban land: 0.5 to 1.

    Nearness to urban land is honest knowledge that many drivers share, so cells are compared only
    within bands of `distance`. The result is the AUC within bands, averaged over the cells that
    grew, of the values either way up, or of the growth rate of their bin if that is higher. Rates
    come from the other half of the cells. None if too few cells grew.

    Each argument has one entry for each sampled cell, and may lie on either device.
    """
    values, grew, distance = map(to_host, (values, grew, distance))
    if np.count_nonzero(grew) < MIN_GAINS or grew.all():
        return None
    bands = _binned(distance, distance[grew], _BANDS)
    plain = _banded_auc(values, grew, bands)
    if plain is None:
        return None
    bins, half = _binned(values, values, _BINS), np.arange(len(values)) % 2
    slots, size = 2 * bins + half, 2 * bins.max() + 2
    rates = (np.bincount(slots, grew, size) + grew.mean()) / (np.bincount(slots, None, size) + 1)
    return max(plain, 1 - plain, _banded_auc(rates[slots ^ 1], grew, bands) or 0)


def _binned(values: np.ndarray, guide: np.ndarray, count: int) -> np.ndarray:
    """Bins at the quantiles of `guide`. A value that is a quantile has a bin to itself."""
    edges = np.unique(np.quantile(guide, np.linspace(0, 1, count + 1), method="lower"))
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def _banded_auc(scores: np.ndarray, grew: np.ndarray, bands: np.ndarray) -> float | None:
    wins = compared = 0.0
    for band in np.unique(bands[grew]):
        inside = bands == band
        if (area := auc(scores=scores[inside], truth=grew[inside])) is not None:
            gains = int(np.count_nonzero(grew[inside]))
            wins, compared = wins + gains * area, compared + gains
    return float(wins / compared) if compared else None
