"""Finding a driver that has seen the growth it is meant to predict."""

import numpy as np

from gsvm_gpu.backends import Array, to_host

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
    """All bands at once: levels are numbered by band and then by score. Ties count half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, level = np.unique(bands * len(ranks) + ranks, return_inverse=True)
    band, gains, others = keys // len(ranks), np.bincount(level, grew), np.bincount(level, ~grew)
    in_band = np.bincount(band, others)
    beaten = others.cumsum() - others / 2 - (in_band.cumsum() - in_band)[band]
    wins = gains @ (beaten / np.maximum(in_band, 1)[band])
    compared = gains[in_band[band] > 0].sum()
    return float(wins / compared) if compared else None
