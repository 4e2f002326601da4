"""What many runs of one coefficient set say about each cell."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.evaluation import Evaluation
from gsvm_gpu.progress import note

DEFAULT_CUTOFF = 0.33
Cutoff = float | str


@dataclass(frozen=True)
class Forecast:
    start: NDArray[np.bool_]
    counts: NDArray[np.uint32]
    """In how many runs the cell develops."""
    step_sum: NDArray[np.uint32]
    """The sum, over those runs, of the index from 0 of the year in which it does."""
    rule: NDArray[np.uint8]
    """The rule, 1 to 4, that wins the cell most often (the lower on a tie), or 0."""
    yearly: Evaluation
    """The measures of every year."""

    @property
    def runs(self) -> int:
        return self.yearly.runs

    @property
    def probability(self) -> NDArray[np.float32]:
        """The share of runs in which the cell ends urban."""
        return np.where(self.start, 1, self.counts / self.runs).astype(np.float32)

    def cutoff(self, cutoff: Cutoff = DEFAULT_CUTOFF) -> float:
        """The least share of runs that makes a cell urban.

        "histogram" reads the histogram of `times` from the top, down to the share that adds the
        number of cells nearest to what a mean run adds. A tie goes to the higher share.
        """
        return choose_cutoff(self.counts, self.runs, cutoff)

    def urban(self, cutoff: Cutoff = DEFAULT_CUTOFF) -> NDArray[np.bool_]:
        return self.start | (self.counts / self.runs >= self.cutoff(cutoff))


def choose_cutoff(times: NDArray[np.integer], runs: int, cutoff: Cutoff) -> float:
    check_cutoff(cutoff)
    histogram = np.bincount(times[times > 0], minlength=runs + 1)
    mean_growth = histogram @ np.arange(runs + 1) / runs
    if isinstance(cutoff, str):
        added = np.cumsum(histogram[:0:-1])
        return (runs - int(np.argmin(np.abs(added - mean_growth)))) / runs
    kept = histogram[np.arange(runs + 1) / runs >= cutoff].sum()
    if kept < mean_growth / 2:
        note(
            f"Runs add {mean_growth:,.0f} cells on average, but in such different places that "
            f"{kept:,} reach the cut-off {cutoff:g}. The cut-off 'histogram' keeps the amount."
        )
    return float(cutoff)


def check_cutoff(cutoff: Cutoff) -> None:
    if cutoff != "histogram" and (isinstance(cutoff, str) or not 0 < cutoff <= 1):
        raise InputError(
            f"cutoff is {cutoff!r}; expected a share above 0 and up to 1, such as 0.33, "
            "or 'histogram'."
        )


def leading_rule(by_rule: NDArray[np.uint32]) -> NDArray[np.uint8]:
    rule, most = np.zeros(by_rule.shape[1], np.uint8), np.zeros_like(by_rule[0])
    for number, times in enumerate(by_rule, start=1):
        rule[times > most] = number
        np.maximum(most, times, out=most)
    return rule
