"""The inner loops of the validation measures. Whole numbers are equal on every device.

Arrays are C-contiguous. `cells` are int64 indices into a flattened grid, in rising order. Blocks
are squares of `side` cells that tile a grid from its first cell, numbered row by row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array

TIE_STREAM = 0x72756C65  # Keeps the draws that break ties apart from a simulation's.
EDGE_MARGIN = 1e-7  # Lifts a single-precision probability on a bin's edge into the upper bin.


class LevelTally(NamedTuple):
    counts: Array  # int64, by level
    ranks: Array  # integers, by level
    bins: Array  # uint16, by level
    by_block: Array  # int64 [block, bin]
    width: int
    side: int


class MeasurePrimitives(Protocol):
    def add_counts(self, counts: Array, keys: Array) -> None:
        """Add 1 to int64 `counts` at each of the uint32 `keys`."""

    def index_classes(
        self, values: Array, keep: Array, codes: Array, known: int, out: Array
    ) -> int:
        """Write to uint8 `out` where each kept value stands in int64 `codes`.

        New codes are put after the `known` ones. Returns how many there now are; if that is more
        than `codes` holds, `out` is unfinished.
        """

    def block_tables(
        self, start: Array, observed: Array, simulated: Array, keep: Array, side: int
    ) -> Array:
        """int64 [block, start, observed, simulated]: the kept cells of three bool grids."""

    def window_sums(
        self, band: Array, top: int, bottom: int, height: int, sides: Sequence[int], sliding: bool
    ) -> Array:
        """int64, for each side: the sum of |window total| over windows that begin in top..bottom.

        `band` holds -1, 0 and 1 as int8. It is the rows from `top` on of a grid of `height` rows,
        as far as those windows reach. `sides` rise.
        """

    def level_table(self, distinct: Array) -> Any:
        """What `find_levels` searches. `distinct` rises, and is float32 or float64."""

    def find_levels(self, table: Any, scores: Array, cells: Array) -> Array:
        """The uint32 levels of some `cells` of flat `scores`, which have the type of `distinct`.

        A level is 2i + 1 for a score equal to distinct[i], and 2i for one that lies just below it.
        """

    def tally_levels(self, tally: LevelTally, levels: Array, cells: Array) -> Array:
        """Add each cell to counts[level] and by_block[block, bins[level]]; give ranks[level]."""

    def squared_distance(self, first: Array, second: Array) -> Array:
        """The float64 sum of (first - second)^2, over integers."""

    def label_patches(self, cells: Array, width: int) -> tuple[Array, int]:
        """Each cell's int64 patch, numbered from 0 by first cell, and the number of patches."""

    def patch_sums(
        self, cells: Array, labels: Array, patches: int, new: Array, old: Array
    ) -> Array:
        """int64 (patches, 4): cells, outline, outline on `old`, and `old` neighbours of any kind.

        `new` and `old` are bool grids, and `cells` are those of `new`.
        """

    def moments(self, first: Array, second: Array, keep: Array, x0: float, y0: float) -> Array:
        """float64 sums of x, y, xx, yy and xy over kept cells; x = first - x0, y = second - y0."""

    def reliability_sums(self, chances: Array, events: Array, keep: Array, bins: int) -> Array:
        """float64 (bins, 4): cells, chances, events and squared errors, in equal bins of 0..1.

        Kept chances outside 0..1 are left out.
        """

    def tie_draws(self, cells: Array, seed: int) -> Array:
        """A random uint64 for each cell, which depends only on the cell and the seed."""
