"""SLEUTH's coefficients and constants, and the limits on a job."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gsvm_gpu.errors import InputError

MAX_RUNS = 100_000
MAX_YEARS = 1_000
MAX_RUN_YEARS = 10_000_000
LONGEST_SIDE = 32_767
RULE_NAMES = ("spontaneous", "new_centre", "edge_growth", "road")


class Coefficients(NamedTuple):
    """Each from 0 to 100. As in the original program, a starting value of 0 acts as 1."""

    diffusion: float
    breed: float
    spread: float
    slope_resistance: float
    road_gravity: float


Carry = Literal["steady", "original"]
"""How a forecast goes on from a calibration: with steady coefficients, or as the original does."""

Ranges = Sequence[range]
"""The whole numbers to try, for each of the five coefficients."""

COARSE: Ranges = (range(0, 101, 25),) * 5

LIMITS = {
    "critical_slope": (1.0, 256.0),
    "critical_low": (0.0, math.inf),
    "critical_high": (0.0, math.inf),
    "boom": (0.0, math.inf),
    "bust": (0.0, 1.0),
    "slope_sensitivity": (0.0, math.inf),
    "road_gravity_sensitivity": (0.0, math.inf),
}


def describe_range(low: float, high: float) -> str:
    return f"{low:.19g} or more" if high == math.inf else f"{low:.19g} to {high:.19g}"


@dataclass(frozen=True)
class Rules:
    """Nothing is built on `critical_slope` (percent) or more. The rest is self-modification.

    A year whose growth, in percent of the urban area, is above `critical_high` multiplies
    diffusion, breed and spread by `boom`; one below `critical_low` multiplies them by `bust`.
    The defaults leave the coefficients as they are.
    """

    critical_slope: float = 21.0
    critical_low: float = 0.0
    critical_high: float = 1000.0
    boom: float = 1.01
    bust: float = 0.9
    slope_sensitivity: float = 0.1
    road_gravity_sensitivity: float = 0.01

    def __post_init__(self) -> None:
        for field, value in zip(fields(self), astuple(self), strict=True):
            low, high = LIMITS[field.name]
            if not (math.isfinite(value) and low <= value <= high):
                raise InputError(f"{field.name} is {value}; expected {describe_range(low, high)}.")

    @property
    def self_modifies(self) -> bool:
        """Whether any rate of growth would change the coefficients."""
        return self.critical_low > 0 or self.critical_high < 100


def starting_sets(sets: ArrayLike) -> NDArray[np.float64]:
    """One set or many, as rows of five, with 1 in place of 0."""
    table = np.array(sets, np.float64, ndmin=2)
    if table.ndim != 2 or table.shape[1] != len(Coefficients._fields) or not len(table):
        raise InputError(
            f"The coefficients have shape {np.shape(sets)}; expected five a set: "
            f"{', '.join(Coefficients._fields)}."
        )
    wrong = np.argwhere(~((table >= 0) & (table <= 100)))
    if len(wrong):
        row, which = wrong[0]
        raise InputError(
            f"{Coefficients._fields[which]} is {table[row, which]}; expected 0 to 100."
        )
    return np.where(table == 0, 1.0, table)


def set_to_carry(carry: Carry, replays: bool) -> tuple[str, bool]:
    """Which of a calibration's sets to forecast with, and whether self-modification acts on it.

    A forecast that `replays` calibrated years begins as the calibration did.
    """
    if replays:
        return "best", True
    return ("steady", False) if carry == "steady" else ("carried", True)


def check_job(runs: int, years: int, seed: int) -> None:
    for name, value, low, high in (
        ("runs", runs, 1, MAX_RUNS),
        ("The number of years", years, 1, MAX_YEARS),
        ("Runs times years", runs * years, 1, MAX_RUN_YEARS),
        ("seed", seed, 0, 2**63 - 1),
    ):
        if not isinstance(value, int | np.integer) or not low <= value <= high:
            raise InputError(f"{name} is {value}; expected a whole number from {low} to {high:,}.")
