"""Whether stated probabilities come true: the Brier score and the reliability curve."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.errors import InputError
from gsvm_gpu.validation._maps import aligned, as_flags, chunks, ratio


@dataclass(frozen=True)
class Calibration:
    """The last three fields are the reliability curve, one entry for each equal bin of 0..1."""

    brier: float | None  # the mean of (probability - outcome)^2; lower is better
    brier_of_base_rate: float | None  # that of giving every cell the overall share of events
    brier_skill: float | None  # 1 - brier / brier_of_base_rate; above 0 beats the base rate
    cells: tuple[int, ...]
    mean_probability: tuple[float | None, ...]
    observed_share: tuple[float | None, ...]


def calibration(
    *, probability: ArrayLike, truth: ArrayLike, where: ArrayLike | None = None, bins: int = 10
) -> Calibration:
    """Score probabilities against outcomes of 0 and 1, leaving out masked and NaN cells.

    A probability on a bin's edge, to within single precision, goes in the upper bin.
    """
    if bins < 1:
        raise InputError(f"bins is {bins}; expected 1 or more.")
    (chances, flags), inside = aligned({"probability": probability, "truth": truth}, where)
    flags = as_flags("truth", flags, inside)
    sums = np.zeros((bins, 4))
    for part in chunks(inside.size):
        values, keep = chances.reshape(-1)[part].astype(np.float64), inside.reshape(-1)[part]
        if (wrong := keep & ((values < 0) | (values > 1))).any():
            raise InputError(f"probability holds {values[wrong][0]}; expected 0 to 1.")
        # Most of a map is a true 0, which adds to a count and to nothing else.
        plain = keep & (values == 0) & ~flags.reshape(-1)[part]
        sums[0, 0] += np.count_nonzero(plain)
        _add(values, flags.reshape(-1)[part], keep & ~plain, sums)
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


@compiled
def _add(values: np.ndarray, events: np.ndarray, keep: np.ndarray, sums: np.ndarray) -> None:
    bins = len(sums)
    for cell in range(values.size):
        if keep[cell]:
            value = values[cell]
            row = min(int((value + 1e-7) * bins), bins - 1)
            sums[row, 0] += 1
            sums[row, 1] += value
            sums[row, 2] += events[cell]
            sums[row, 3] += (value - events[cell]) ** 2
