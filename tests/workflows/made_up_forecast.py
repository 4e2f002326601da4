"""A plausible forecast of the demo city that needs no model."""

import numpy as np
from scipy import ndimage

from gsvm_gpu.pipeline.rules import EarlierPeriod
from gsvm_gpu.workflows.demo_landscape import Cover, invent_city


def made_up_forecast(size=(70, 90)):
    """The arguments of `score_forecast`."""
    _, first, start, end = (land == Cover.URBAN for land in invent_city(size, 0).land.values())
    scored = np.ones(size, bool)
    scored[: size[0] // 5, : size[1] // 5] = False
    suitability = np.sqrt(ndimage.gaussian_filter(np.float32(start + 2.0 * (start > first)), 3) / 3)
    suitability += np.float32(1e-3)
    noise = np.random.default_rng(0).random((5, *size))
    runs = list(start | (suitability + 0.3 * noise > 0.6))
    probability = np.mean(runs, axis=0, dtype=np.float32)
    return {
        "start_urban": start,
        "observed": end,
        "scored": scored,
        "forecast": probability > 0.5,
        "suitability": suitability,
        "probability": probability,
        "runs": runs,
        "earlier": EarlierPeriod(first, start),
    }
