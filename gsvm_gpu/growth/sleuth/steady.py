"""The coefficients that a calibration hands to a forecast.

Self-modification answers the rate of growth in percent, which falls as any city gets larger. A few
slow years then leave the coefficients near 0, although the city adds as many cells as ever.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import to_host
from gsvm_gpu.backends.protocol.sleuth import RULES
from gsvm_gpu.growth.sleuth.engine import Engine, Request
from gsvm_gpu.growth.sleuth.settings import Coefficients

_POWERS_OF_TWO = -10.0, 7.0
_HALVINGS = 10
_MAX_RUNS = 8
_LEAST = 0.01


def steady_coefficients(
    engine: Engine, yearly: NDArray[np.float64], period: Request
) -> Coefficients:
    """A set that, without self-modification, adds as many cells as the last two maps differ by.

    It is the mean of `yearly`, the (years, 5) coefficients in force during the calibration's
    `period`, with diffusion, breed and spread multiplied by one factor.
    """
    *_, (before, earlier), (last, later) = engine.layers.urban.items()
    observed = int(engine.backend.xp.count_nonzero(later & ~earlier))
    request = replace(
        period,
        seed_year=before,
        years=range(before + 1, last + 1),
        runs=period.runs[:_MAX_RUNS],
        self_modify=False,
    )
    (low, high), tried = _POWERS_OF_TWO, []
    for _ in range(_HALVINGS):
        power, scaled = (low + high) / 2, yearly.mean(axis=0)
        scaled[:3] = np.clip(scaled[:3] * 2**power, _LEAST, 100)
        history = to_host(engine.simulate(scaled[None], request)[0].history)
        excess = history[..., :RULES].sum() / len(request.runs) - observed
        low, high = (power, high) if excess < 0 else (low, power)
        tried.append((abs(excess), scaled.tolist()))
    return Coefficients(*min(tried)[1])
