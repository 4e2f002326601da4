"""SLEUTH simulations, batched over coefficient sets and runs.

Maps are rows of bits. Cell (row, column) is bit `(row + 1) * stride + column`, its *position*, so
there is a blank row above and below the grid, and at least one blank column after it.

Every draw is a word of `philox(seed, item, stream, year index, run)`, whatever the coefficient set:

| Stream | Item | Words |
|---|---|---|
| SPONTANEOUS | turn | row, column, attempt, breeding |
| NEW_CENTRE, and the next | turn | eight attempts on neighbours |
| EDGE | band * BAND_ITEMS + k // 4 | word k % 4 serves the band's k-th source |
| TRIP | trip | origin, first attempt |
| SETTLING | trip | three attempts on neighbours |
| WALK, and the next two | trip | ten steps a word, three bits a step |

An attempt takes its direction from the low 3 bits of its word, and its chance from the other 29.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array

WORD = 64
BAND_WORDS = 128
BAND_ITEMS = BAND_WORDS * WORD // 4
GROUP_WORDS = 16
"""A map's length is a multiple of this."""

SPONTANEOUS, NEW_CENTRE, EDGE, TRIP, SETTLING, WALK = 0, 1, 3, 4, 5, 6
CERTAIN = 2**29
RULES, COEFFICIENTS = 4, 5
RING_ROWS = (-1, 0, 1, 1, 1, 0, -1, -1)
RING_COLUMNS = (-1, -1, -1, 0, 1, 1, 1, 0)
NO_ROAD = 2**31 - 1
FULL_WEIGHT = 100
"""The weight of the roads that trips walk along."""


class Field(IntEnum):
    """Where each measure of one map is stored. All but the coefficients are whole numbers."""

    WON = 0  # One for each rule, in that year alone.
    COEFFICIENT = 4  # Five, before that year's self-modification.
    URBAN = 9
    EDGES = 10
    CLUSTERS = 11
    INTERIOR = 12
    COLUMN_SUM = 13
    ROW_SUM = 14
    SLOPE_SUM = 15
    OVERLAP = 16  # With the observed map.
    MISMATCH = 17  # One for each window side: the sum over blocks of |simulated - observed|.


class World(NamedTuple):
    """What no run changes. Maps of bits are int64."""

    rows: int
    columns: int
    stride: int
    on_grid: Array
    interior: Array
    sources: Array
    """Interior cells with a neighbour that is not closed for good."""
    ground: Array
    """uint16 by position: slope + 256 * (99 - exclusion), and 0 where nothing can be built."""
    slope_bits: Array
    """(8, words): the binary digits of the slope."""
    slope_logs: Array
    """float64: ln(1 - s / K) for each whole slope s that can be built on."""
    nearest_road: Array
    """int32 (road layers, cells, 2): spiral index of the first road (or NO_ROAD), and its node."""
    road_steps: Array
    """int32 (nodes, 8): the next node for each starting direction. An ended walk stays put."""
    road_cells: Array
    """int32 (nodes,): row * 65536 + column."""
    urban_share: Array
    """float64 (road layers, 2): a and b of the percentage urban, 100 (urban + a) / b."""
    feedback: Array
    """float64: critical low and high, boom, bust, slope and road gravity sensitivity."""


class Job(NamedTuple):
    """Simulation number `set * runs + run` starts from `start` with that set of coefficients."""

    start: Array
    coefficients: Array
    """float64 (sets, 5): diffusion, breed, spread, slope resistance, road gravity."""
    runs: int
    first_run: int
    """The number that a set's first run has in the random streams."""
    seed: int
    road_layer: Array
    """int32 by year."""
    slot: Array
    """int32 by year: where that year's measures go, or -1."""
    shapes: bool
    """If not, the fields from EDGES to SLOPE_SUM stay 0."""
    observed: Array
    """(slots, words), or (0, words) with nothing to compare with."""
    windows: Array
    """int32: the window sides of Field.MISMATCH."""


class Output(NamedTuple):
    """Arrays to fill. The last two may be empty, and are then skipped."""

    measures: Array
    """float64 (fields, slots, simulations)."""
    history: Array
    """float64 (simulations, years, 9): cells won by rule, then the self-modified coefficients."""
    by_rule: Array
    """uint32 (4, cells): 1 is added where a rule wins a cell."""


class SleuthPrimitives(Protocol):
    def road_tables(self, layers: Sequence[Array]) -> tuple[Array, ...]:
        """`nearest_road`, `road_steps` and `road_cells` of World, from uint8 grids of weights."""

    def batch_size(self, world: World) -> int:
        """How many simulations keep the device busy for a second or so."""

    def simulate(self, world: World, job: Job, output: Output) -> Array:
        """Run every simulation from its first year to its last.

        Returns uint32 (simulations, most cells): the flat indices of the cells that each wins, year
        after year. They are listed only with `output.by_rule`, and may take 4 bytes a grid cell.
        """
