"""Whether stated probabilities come true: the Brier score and the reliability curve."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.validation._maps import aligned, as_flags, as_floats, ratio
from gsvm_gpu.validation._parts import map_chunks
from gsvm_gpu.wrong_types import naming_wrong_types

BINS = 10


@dataclass(frozen=True)
class Calibration:
    """The last three fields are the reliability curve, one entry for each equal bin of 0..1."""

    brier: float | None  # the mean of (probability - outcome)^2; lower is better
    brier_of_base_rate: float | None  # that of giving every cell the overall share of events
    brier_skill: float | None  # 1 - brier / brier_of_base_rate; above 0 beats the base rate
    cells: tuple[int, ...]
    mean_probability: tuple[float | None, ...]
    observed_share: tuple[float | None, ...]


@naming_wrong_types
def calibration(
    *, probability: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None, bins: int = BINS
) -> Calibration:
    """Score probabilities against what happened.

    Parameters
    ----------
    probability, truth : arrays
        Chances from 0 to 1, and outcomes of 0 or 1.
    where : array, optional
        The cells to count. Masked and NaN cells are left out too.
    bins : int
        A probability on a bin's edge, to within single precision, goes in the upper bin.

    Returns
    -------
    Calibration
    """
    if bins < 1:
        raise InputError(f"bins is {bins}; expected 1 or more.")
    (chances, flags), inside = aligned({"probability": probability, "truth": truth}, where)
    flags = as_flags("truth", flags, inside)
    parts = map_chunks(partial(reliability_sums, bins=bins), chances, flags, inside)
    return calibration_from_sums(parts, bins)


def reliability_sums(chances: Array, events: Array, keep: Array, bins: int = BINS) -> np.ndarray:
    """What `calibration_from_sums` needs of one part of a map, which is given flat."""
    measures = backend_of(keep).measures
    sums = to_host(measures.reliability_sums(as_floats(chances), events, keep, bins))
    if sums[:, 0].sum() < count_cells(keep):
        wrong = chances[keep & ((chances < 0) | (chances > 1))]
        raise InputError(f"probability holds {wrong[0].item()}; expected 0 to 1.")
    return sums


def calibration_from_sums(parts: Iterable[np.ndarray], bins: int = BINS) -> Calibration:
    sums = sum(parts, np.zeros((bins, 4)))
    cells, _, events, squares = sums.sum(axis=0)
    base = ratio(events * (cells - events), cells**2)
    return Calibration(
        brier=ratio(squares, cells),
        brier_of_base_rate=base,
        brier_skill=float(1 - squares / cells / base) if base else None,
        cells=tuple(int(count) for count in sums[:, 0]),
        mean_probability=tuple(map(ratio, sums[:, 1], sums[:, 0])),
        observed_share=tuple(map(ratio, sums[:, 2], sums[:, 0])),
    )
