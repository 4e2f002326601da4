"""Advancing the Moore-24 automaton.

A developable cell scores (P * neighbourhood_weight[urban neighbours]) * noise[draw >> 20] in
float32, where `draw` is the first Philox word for the counter (cell, step, run, attempt). The
highest scores above 0 develop. The counter takes the low 32 bits of the cell's flat index in the
whole region. Ties go to the higher second word (with its lowest bit set), then the higher cell.

With parcels, `draw` is instead (first word) + (run mod FAMILY) GOLDEN_STEP, for the counter
(parcel's row, parcel's column, family, 2^32 - 1), where family = run // FAMILY. Parcels are squares
that start (family mod side) rows above the grid and (family // side mod side) columns left of it.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.protocol import Array

# Flat grids are cut into segments, and a segment whose best score is too low is never read.
SEGMENT = 16
CLOSED = 32
NOISE_BITS = 12
# A step first scores one segment in this many, to guess how high a score must be.
PILOT_STRIDE = 61
# Steps of the golden ratio spread any number of a family's draws evenly over their range.
GOLDEN_STEP = 0x9E3779B9
FAMILY = 144


class MooreWorld(NamedTuple):
    """Grids are flat, and padded with closed cells to whole segments plus one."""

    rows: int
    columns: int
    state: Array
    """uint8 grid: urban cells in the 5 x 5 window, plus CLOSED where a cell cannot develop."""
    surfaces: Array
    """float32 (stages, grid): P."""
    stage_of_step: Array
    """int32 (steps,): the row of `surfaces` that each step uses."""
    zone: Array
    """uint16 grid: the quota that a cell draws on. Not read when there is one zone."""
    zone_segments: Array
    """int64 (zones, 2): the first segment of each zone, and one past its last."""
    neighbourhood_weight: Array
    """float32 (CLOSED,), by urban neighbours. The last entry must be 0: closed cells use it."""
    noise: Array
    """float32 (2^NOISE_BITS,), rising."""
    parcel: int
    """The side of a parcel, in cells; 0 for none."""
    developable_cells: int
    seed: int
    top: int = 0
    """The row of the whole region at which the grids start, if they are a tile and its halo."""


class Turn(NamedTuple):
    """One attempt of one step, by some runs."""

    numbers: Sequence[int]
    step: int
    attempt: int


class Growth(NamedTuple):
    cells: Array
    """uint32 (runs, most cells): flat indices, step after step, in no order within a step."""
    ends: Array
    """int64 (runs, steps): how many of a run's cells have developed by the end of each step."""


class MoorePrimitives(Protocol):
    def grow(
        self, world: MooreWorld, quotas: NDArray[np.int64], numbers: NDArray[np.int64]
    ) -> Growth:
        """Simulate one run for each row of `quotas`, which is (runs, steps, zones) on the host.

        `numbers` are the runs' own, which their draws depend on.

        In an attempt, all zones choose from the same state. Where too few cells score above 0, they
        all develop, and another attempt follows while the last placed any. What cannot be placed is
        owed to the next step.
        """

    def contenders(
        self, world: MooreWorld, turn: Turn, grown: Sequence[Array], floors: NDArray[np.float32]
    ) -> list[tuple[Array, Array, Array, Array]]:
        """For each run, the uint32 cells that reach their zone's floor, and their scores.

        Then the same for a sample, with no floor, of one segment in PILOT_STRIDE. A run has already
        developed its uint32 cells in `grown`. `floors` is (runs, zones), and above 0.
        """

    def tie_draws(self, cells: NDArray[np.int64], turn: Turn, seed: int) -> NDArray[np.uint32]:
        """What breaks the ties of these cells, on the host. `turn` has a run for each."""

    def tally(self, growth: Growth, counts: Array, step_sum: Array) -> None:
        """Add, in flat uint32 grids, 1 and the step for each cell that each run develops."""

    def count_by_label(self, growth: Growth, labels: Array, label_count: int) -> Array:
        """uint32 (runs, label_count, steps): the new cells that have each label.

        `labels` is a flat uint8 or uint16 grid. Labels of `label_count` or more are not counted.
        """
