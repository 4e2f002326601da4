"""The inner loops of the drivers.

Grids are C-contiguous. `aspect` is a cell's height over its width. Unless a primitive says
otherwise, both devices give the same bits (a GPU takes float32 values under 1e-38 as 0).
"""

from typing import NamedTuple, Protocol

from gsvm_gpu.backends.protocol import Array

POINT_TILE = 16
"""The side, in cells, of the tiles that share a shortlist of points."""

NO_ROW = 1 << 30


class Beyond(NamedTuple):
    """Each column's nearest feature above a tile, and then that below it. Both are (2, columns)."""

    rows: Array
    """int32, counted from the tile's first row. With no feature, -NO_ROW and NO_ROW."""
    values: Array
    """Of the type of the tile's own."""


class Taps(NamedTuple):
    """How to make `lines` rows or columns, each a weighted sum of consecutive lines of a source.

    `weights` is float32 (phases, taps). Line i has the weights of phase i % phases, and starts at
    the source's line `first` + `step` * (i // phases). Lines off the source are skipped. The rest
    are summed in float32, in order: three at a time while three are left, and then singly.
    """

    lines: int
    first: int
    step: int
    weights: Array


class Blur(NamedTuple):
    """A smooth grid: rows mixed from a uint8 or float32 `source`, then smoothed along each row.

    `across` is an odd number of symmetric float32 weights. The middle cell is summed first, then
    each pair of cells from the outside in. Cells off the grid count as 0.
    """

    source: Array
    down: Taps
    across: Array


class Shortlists(NamedTuple):
    """Tile t, counted row by row, has the points `points[starts[t]:starts[t + 1]]`. Both int64."""

    starts: Array
    points: Array


class FilterPrimitives(Protocol):
    def distances(self, features: Array, aspect: float, unit: float, beyond: Beyond) -> Array:
        """float32 distance to the nearest true cell, or infinity. A cell is `unit` wide.

        The squared distance is columns^2 + (rows * aspect)^2, rounded to float64 at each step.
        """

    def fill_gaps(self, values: Array, valid: Array, aspect: float, beyond: Beyond) -> None:
        """Copy unsigned `values` to other cells from the nearest `valid` one, which must exist.

        Ties go to the western cell, then to the northern.
        """

    def travel_costs(self, sources: Array, friction: Array, height: float, width: float) -> Array:
        """float32 least cost to a true cell, over float32 `friction`. Equal to within rounding."""

    def resample(self, values: Array, down: Taps, across: Taps, back: Taps) -> Array:
        """float32: uint8 or float32 `values` with its rows mixed, then its columns twice."""

    def blur(self, blur: Blur, rows: slice, columns: slice, out: Array) -> None:
        """Write a window to float32 `out`. Both slices have a start and a stop on the grid."""

    def blur_at(self, blur: Blur, rows: slice, columns: slice, cells: Array) -> Array:
        """What `blur` writes at some int64 flat indices, counted within the window."""

    def scaled_table(self, planes: Array, low: Array, factor: Array) -> Array:
        """(cells, drivers): (value - low) * factor, of `planes` (drivers, cells). All float32."""

    def weigh_points(
        self,
        points: Array,
        values: Array,
        shortlists: Shortlists,
        aspect: float,
        count: int,
        power: float,
        top: int,
        out: Array,
    ) -> None:
        """Write the mean of each cell's `count` nearest values, weighted by 1 / distance^power.

        `out` is float32: the grid's rows from `top` on. `points` is float64 (y, x) in cell widths.
        Ties go to the earlier point. Shortlists may be reordered. Equal to within rounding.
        """

    def resident_bytes(self) -> int:
        """The size of the largest layer that should stay in this device's memory between uses."""
