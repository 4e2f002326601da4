"""Advancing the automaton in which transitions compete for cells.

The cells that may change are listed by class and zone, and each such run of places is a group. An
option is one transition of one listed cell. Its score is a whole number:

    (level + weights[cells of the target class in the 5 x 5 window] + noise[draw >> 4]) << TIE_BITS

plus TIE_BITS random bits. In a step, each group takes as many options as its quotas ask, or as its
cells allow, with at most one for each cell and the greatest sum of scores. The random bits make
that choice unique, so it does not depend on how a device searches for it.

Both devices search for a price for each transition, at which every cell takes its best score less
price, or stays if that is below 0. A guess puts each price in a band. That decides most cells, and
shortest paths between the transitions settle the few that are contested. A price that ends at the
edge of its band shows that the guess was wrong, and the search goes on from there.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.protocol import Array
from gsvm_gpu.backends.protocol.moore import Growth

LEVELS_PER_UNIT = 1024
FORBIDDEN = -(2**15)
TIE_BITS = 34
# No chain of exchanges can cost this much, so only a transition that lacks cells is priced so low.
PRICE_LIMIT = 2**59
# Bit 8 r + c of a tile's word is the cell r - 2 rows and c - 2 columns from its corner.
TILE = 4
WINDOW_BITS = 0x1F1F1F1F1F
GROUP_FIELDS = START, STOP, FIRST_TRANSITION, TRANSITIONS, FIRST_QUOTA, SOURCE_PLANE = range(6)
CHANGE_FIELDS = WINDOW, PLACE, TRANSITION, STEP = range(4)
CONTESTED = 254


class CompetitionWorld(NamedTuple):
    """Transitions are in order of the class that they leave."""

    columns: int
    tiles_across: int
    cells: Array
    """uint32: the flat index of the cell at each place in the list."""
    windows: Array
    """uint32: for each place, its tile << 4 | its row in the tile << 2 | its column there."""
    groups: Array
    """int64 (groups, GROUP_FIELDS). SOURCE_PLANE is -1 for a class that no transition enters."""
    first_option: Array
    """int64 (transitions,): added to a place, it gives the number of that option."""
    target_plane: Array
    """int64 (transitions,): the column of `planes` for the class that each enters."""
    planes: Array
    """uint64 (tiles, target classes): the start map, a word for each TILE x TILE cells.

    A ring of spare tiles lies around the grid's own.
    """
    levels: Array
    """int16 (stages, options + SEGMENT): the suitability, or FORBIDDEN."""
    stage_of_step: Array
    """int32 (steps,): the row of `levels` that each step uses."""
    weights: Array
    """int32 (25,), rising."""
    noise: Array
    """int32 (2^NOISE_BITS,), rising."""
    parcel: int
    """The side, in cells, of the squares that share a draw. At least 1."""


class Market(NamedTuple):
    """A group's nodes: its transitions, then staying, which has the price 0 and no band."""

    prices: NDArray[np.int64]
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]
    excess: NDArray[np.int64]
    """The cells that a node holds, less its quota."""
    spilled: NDArray[np.int64]
    """Excess written off at the top of the band; or, if negative, a lack at the bottom."""


class Bidder(Protocol):
    """A part of a region, in one step of one run at a time. Its prices are set elsewhere."""

    def enter(self, keys: NDArray[np.uint32], changes: NDArray[np.uint32]) -> None:
        """Take up a run. `keys` are the step's, and `changes` is (any, CHANGE_FIELDS).

        A change next to the part has the place after the last.
        """

    def survey(self, lows: NDArray[np.int64], highs: NDArray[np.int64]) -> tuple[Array, Array]:
        """The rising places of the cells that may change within these bands, which are by quota.

        Each comes with the node that it must take, or with CONTESTED.
        """

    def scores(self, places: Array) -> Array:
        """int64 (places, most nodes): each cell's scores. The `places` must rise."""


class CompetitionPrimitives(Protocol):
    def bidder(self, world: CompetitionWorld, source_planes: NDArray[np.int64]) -> Bidder:
        """For a world of one stage. `source_planes` has each transition's SOURCE_PLANE."""

    def settle(self, market: Market, scores: NDArray[np.int64], holders: NDArray[np.uint8]) -> None:
        """On the host: change `holders` and prices until no node has an excess."""

    def allocate(
        self, world: CompetitionWorld, quotas: NDArray[np.int64], keys: NDArray[np.uint32]
    ) -> Growth:
        """Simulate one run for each row of `keys`, and give the options that each takes.

        `quotas` is (steps, zones x transitions). What cannot be placed is owed to the next step.
        `keys` is (runs, steps, planes + 1, 4). Its last row holds two words that turn a parcel's
        number into its luck, and the rows and columns by which parcels are shifted. A plane's row
        holds the factor and term that turn luck into a 16-bit draw, and two words for tie bits.
        """
