"""What is data in a raster and what is not, judged on its own cells before any resampling.

`has_data` applies what the file declares. `without_gaps` finds what it leaves unsaid.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gsvm_gpu.backends import Array, backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.layer import equals_code
from gsvm_gpu.grids.patches import Patches
from gsvm_gpu.grids.stored import kept, kept_together
from gsvm_gpu.grids.tiles import at_cells, cellwise, is_tiled, over_tiles

# Beyond it lie the fill values of floats: -3.4e38, NetCDF's 9.97e36 and climate models' 1e20.
_LARGEST_VALUE = 1e19
ALWAYS_GAPS = (-9999, -32767, -32768, -99999, -999999, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
_GAPS_IF_APART = (255, 9999, 32767, 65535, 65536, 99999, -99, -128, -999, -9999.9)
FRAME_VALUES = (255, 0, -1, 15, 99, 127, 128, 999)
"""What programs fill in round a clipped map. Each is also a class in some legend."""
_FEWEST_MEASUREMENTS = 20  # Among fewer distinct values, any one may stand far from the rest.
_LOWEST_PLATEAU = 20  # Below it, smooth numbers may be scores, with 0 for land that is ruled out.
_IN_VALIDATE = "In gsvm validate, the options are --nodata and --mask"
_SAMPLED_LINES, _FEWEST_LINES = 64, 8
_SAMPLED_CELLS = 1 << 20  # Each way. Longer lines are fewer, to bound the memory.
_FEWEST_FRAMED_CELLS = 256  # On a smaller land map, any class may well line the edge.


@dataclass(frozen=True)
class Meaning:
    """What the study says of a raster's values."""

    continuous: bool = False
    keep: Collection[float] = ()
    """Values that are certainly data."""
    urban: Collection[float] | None = None
    """The urban codes of a land map, which may be none. Any other raster has None."""
    nodata_stated: bool = False
    masked: bool = False
    """Whether a mask already says where the region ends."""
    amounts: bool = False
    """Whether the values count something, so that 0 is "none" unless it runs all round."""
    zero_is_a_class: Callable[[bool], bool] | None = None
    """Asks the maps of all dates whether they name 0 or, given True, whether its outline moves."""

    @property
    def is_land(self) -> bool:
        return self.urban is not None


class Gap(NamedTuple):
    """A value that marks missing data: everywhere, or only `within` these cells."""

    value: float
    within: Array | None = None
    doubtful: bool = False
    """Whether it could as well be data."""


def has_data(values: Array, nodata: float | None) -> Array:
    """False at `nodata`, NaN, infinity and the huge fill values of floats."""
    if values.dtype.kind == "f":
        present = abs(values) < _LARGEST_VALUE
        if nodata is not None and abs(nodata) < _LARGEST_VALUE:
            present &= values != nodata
        return present
    limits = np.iinfo(values.dtype)
    if nodata is None or not float(nodata).is_integer() or not limits.min <= nodata <= limits.max:
        return backend_of(values).xp.ones(values.shape, bool)
    return values != int(nodata)


def without_gaps(values: Array, valid: Array, meaning: Meaning) -> tuple[Array, Array, list[Gap]]:
    """Both grids with the cells of undeclared gaps cleared, and those gaps. Arrays are changed.

    `values` is 0 where `valid` is false. Raises InputError if a land map could be read two ways.
    From a GPU, only samples of the values are fetched.
    """
    found: list[Gap] = []
    urban = meaning.urban or ()
    known, lines = {*meaning.keep, *urban}, _Lines(values, valid)
    for end in 0, 1:
        while (value := lines.extremes[end]) not in known and _is_marker(value, lines, meaning):
            found.append(Gap(value))
            lines = lines.without(found[-1])
    find_frame = (
        _land_frame if meaning.is_land else _number_frame if meaning.continuous else _code_frame
    )
    for value in () if meaning.nodata_stated else FRAME_VALUES:
        if value in urban and value in (0, 255) and not meaning.masked:
            _check_city_is_no_frame(value, lines)
        elif value not in known and (frame := find_frame(value, lines, meaning)):
            found.append(frame)
            lines = lines.without(frame)
    return lines.values, lines.valid, found


def edge_share(cells: np.ndarray) -> float:
    """The share of a grid's outermost cells that are true."""
    sides = cells[0], cells[-1], cells[:, 0], cells[:, -1]
    return sum(int(side.sum()) for side in sides) / sum(map(len, sides))


def frame_of(cells: Array, valid: Array) -> Array:
    """Those of `cells` that reach the edge through each other, or through cells without data."""
    (height, width), passable = cells.shape, kept(cells | ~valid)
    down, across = np.arange(height, dtype=np.int64) * width, np.arange(width)
    edge = np.concatenate([across, down[-1] + across, down, down + width - 1])
    patches = Patches(passable)
    at_edge = np.unique(patches.at(edge[to_host(at_cells(passable, edge))]))
    return kept(patches.where(lambda numbers: np.isin(numbers, at_edge)) & cells)


def _is_marker(value: float, lines: "_Lines", meaning: Meaning) -> bool:
    """Whether the lowest or highest value is a customary nodata, and no part of the scale."""
    values = lines.values
    kind = np.dtype("f4" if values.dtype.kind == "f" else "f8").type  # Floats hold them rounded.
    if kind(value) in np.array(ALWAYS_GAPS, kind):
        return True
    is_limit = values.dtype.kind in "iu" and value == np.iinfo(values.dtype).max
    is_customary = is_limit or kind(value) in np.array(_GAPS_IF_APART, kind)
    digits = set(f"{abs(value):.6e}".partition("e")[0]) - set("0.")
    is_made_up = abs(value) >= 99 and (len(digits) == 1 if value < 0 else digits == {"9"})
    if meaning.nodata_stated or not (is_customary or is_made_up or value < -9000):
        return False
    if not (scale := lines.other_values(value).astype(float)).size:
        return False
    if meaning.urban and set(scale) <= set(meaning.urban):  # It is the only code for open land.
        return False
    if len(scale) == 1:
        return bool(scale[0])  # A mask is often drawn in 0 and 255.
    apart, steps = np.abs(scale - value).min(), np.diff(scale)
    if not is_customary:
        return bool(len(scale) >= _FEWEST_MEASUREMENTS and apart > np.ptp(scale) / 2)
    if not meaning.continuous:
        return bool(apart > 2 * np.median(steps) or (is_limit and value > 255))
    # Measurements thin out towards their ends, and a stretch to bytes puts their peak at 255.
    is_peak = value == 255 and count_cells(lines.cells_of(value)) == 1
    return bool(apart > 2 * steps.max() and not is_peak)


class _Lines:
    """Evenly spread rows and columns of a raster, which judge a frame at little cost."""

    def __init__(self, values: Array, valid: Array) -> None:
        self.values, self.valid, self._backend = values, valid, backend_of(values)
        down, across = (
            count // min(_SAMPLED_LINES, max(_FEWEST_LINES, _SAMPLED_CELLS // length)) + 1
            for count, length in (values.shape, values.shape[::-1])
        )

        def survey(rows: slice) -> list[Array]:
            both = values[rows], valid[rows]
            found = [both[0].min(), both[0].max()]
            found += [each[-rows.start % down :: down].copy() for each in both]
            found += [each[:, ::across].copy() for each in both]
            return list(map(to_host, found)) if is_tiled(values) else found

        lows, highs, *parts = zip(*over_tiles(survey, values), strict=True)
        self.extremes = min(low.item() for low in lows), max(high.item() for high in highs)
        xp = self._backend.xp
        joined = [xp.concatenate(list(map(self._backend.asarray, each))) for each in parts]
        self._lines = [tuple(joined[:2]), tuple(each.T.copy() for each in joined[2:])]
        self.count = sum(len(cells) for cells, _ in self._lines)
        ends = [
            cells[:, ::way][xp.arange(len(cells)), known[:, ::way].argmax(1)][known.any(1)]
            for cells, known in self._lines
            for way in (1, -1)
        ]
        self._rim = to_host(xp.concatenate(ends))

    def without(self, gap: Gap) -> "_Lines":
        values, valid = self.values, self.valid
        valid &= ~(self.cells_of(gap.value) if gap.within is None else gap.within)
        values *= valid
        return _Lines(*kept_together([values, valid]))

    def cells_of(self, value: float) -> Array:
        return cellwise(equals_code, self.values, value) & self.valid

    def other_values(self, value: float) -> np.ndarray:
        """The distinct data but `value`: the lowest, the highest, and those of a large sample."""
        values, others = self.values, self.valid & ~self.cells_of(value)
        sizes = over_tiles(lambda rows: (rows.start, count_cells(others[rows])), values)
        tops, counts = zip(*sizes, strict=True)
        step = sum(counts) // 100_000 + 1
        before = dict(zip(tops, np.cumsum([0, *counts]).tolist(), strict=False))

        def sample(rows: slice) -> np.ndarray:
            if not (own := values[rows][others[rows]]).size:
                return to_host(own)
            some = to_host(backend_of(own).xp.unique(own[-before[rows.start] % step :: step]))
            return np.r_[to_host(own.min()), to_host(own.max()), some]

        found = [each for each in over_tiles(sample, values) if each.size]
        ends = np.sort([each[:2] for each in found], axis=None)
        return np.unique(np.concatenate([ends[:1], ends[-1:], *(each[2:] for each in found)]))

    def holds(self, value: float) -> bool:
        return any((equals_code(cells, value) & known).any() for cells, known in self._lines)

    def rim_share(self, value: float) -> float:
        """The share of the lines' first and last cells with data that hold `value`."""
        return np.count_nonzero(self._rim == value) / max(1, self._rim.size)

    def frame(self, value: float) -> Array:
        return frame_of(self.cells_of(value), self.valid)

    def has_patches(self, value: float) -> bool:
        """Whether `value` also lies inside, apart from the edge, as a class would."""
        cells = count_cells(self.cells_of(value))
        patches = cells - count_cells(self.frame(value))
        return bool(patches > 0.001 * (count_cells(self.valid) - cells))

    @cached_property
    def neighbours(self) -> tuple[Array, Array]:
        """The values of adjoining cells with data, on their device. Each pair is in both orders."""
        pairs = self._backend.xp.hstack(
            [
                self._backend.xp.stack([cells[:, 1:][both], cells[:, :-1][both]])
                for cells, present in self._lines
                for both in [present[:, 1:] & present[:, :-1]]
            ]
        )
        return pairs.ravel(), pairs[::-1].ravel()


def _number_frame(value: int, lines: _Lines, meaning: Meaning) -> Gap | None:
    """A frame cuts across the data along a simple outline.

    A shore, or the edge of a town's lights, is a contour that the data fall towards.
    """
    rim = lines.rim_share(value)
    if rim < (0.05 if value else 0.75 * meaning.amounts) or not lines.holds(value):
        return None
    here, beside = (each.astype(float) - value for each in lines.neighbours)
    inside, at_frame = (here != 0) & (beside != 0), (here != 0) & (beside == 0)
    if 3 * inside.sum() <= inside.size or not 0 < at_frame.sum() <= 8 * lines.count:
        return None  # A lone town would not fill its frame.
    if value not in (0, 255):
        return _code_frame(value, lines, meaning)
    steps, heights = np.abs(here - beside)[inside], np.abs(here[inside])
    drops, lowest, cliff = np.abs(here[at_frame]), heights.min(), 5 * steps.mean()
    varies = np.count_nonzero(steps) > 0.2 * steps.size
    if rim < 0.05:
        return Gap(value) if varies and lowest > max(cliff, _LOWEST_PLATEAU) else None
    if np.quantile(drops, 0.9) < min(np.quantile(heights, 0.25), heights.max() / 5):
        return None
    if varies and lowest > cliff:
        return Gap(value)
    drop = np.median(drops)
    cuts_across = rim >= 0.5 and drop > np.median(heights) / 2
    if varies:
        return Gap(value, lines.frame(value)) if cuts_across or drop > cliff else None
    levels = np.unique(heights)
    if len(levels) > 3 and lowest > 2 * np.ptp(levels):  # A plain, in whole metres.
        return Gap(value)
    surrounds = cuts_across and rim > 0.85 and len(np.unique(drops)) > 1
    if surrounds and not meaning.amounts and not lines.has_patches(value):
        return Gap(value, doubtful=True)
    return None


def _code_frame(value: int, lines: _Lines, meaning: Meaning) -> Gap | None:
    """A code that surrounds the others and stands apart from them. But 0 means "none"."""
    may_number_a_zone = 0 < value < 100 and not meaning.is_land
    if value in (0, 255) or may_number_a_zone or lines.rim_share(value) < 0.5:
        return None
    codes = to_host(np.unique(lines.neighbours[0])).astype(float)
    others = codes[codes != value]
    if len(others) < 2:  # It is what a mask is drawn in.
        return None
    is_apart = others[0] >= 0 if value < 0 else value - others[-1] > 2 * np.diff(others).max()
    is_aspect = value < 0 and 350 < others[-1] <= 360  # There, -1 is flat ground.
    return Gap(value) if is_apart and not is_aspect and not lines.has_patches(value) else None


def _check_city_is_no_frame(value: int, lines: _Lines) -> None:
    if lines.rim_share(value) > 0.95 and (lines.valid & ~lines.cells_of(value)).any():
        raise InputError(
            f"the urban code {value} runs all round the map's edge, so it seems to mark the "
            "outside of the region too. Give a mask, or if it is all city, state the true nodata "
            f'under [land], or nodata = "none". {_IN_VALIDATE}'
        )


def _land_frame(value: int, lines: _Lines, meaning: Meaning) -> Gap | None:
    """A frame surrounds the region. A class surrounds the city, or lies in patches among others."""
    if lines.values.size < _FEWEST_FRAMED_CELLS or (rim := lines.rim_share(value)) < 0.05:
        return None
    here, beside = map(to_host, lines.neighbours)
    urban_codes = list(meaning.urban or ())
    urban, open_beside = np.isin(here, urban_codes), ~np.isin(beside, urban_codes)
    open_classes = len(np.unique(here[~urban & (here != value)]))
    fringe = np.mean(beside[urban & open_beside] == value) if (urban & open_beside).any() else 0
    # Where a boundary cuts through the city, its frame adjoins much of it too.
    if not open_classes or fringe > (0.25 if rim < 0.9 else 0.75 if open_classes == 1 else 1):
        return None
    if value not in (0, 255):
        return _code_frame(value, lines, meaning) if rim >= 0.9 else None
    if not urban_codes and open_classes == 1 and len(lines.other_values(value)) == 1:
        return None  # As on a map of forest and non-forest: a frame would leave a single class.
    in_patches = lines.has_patches(value)
    # Round the whole map, or beside patches, it may be a frame even if its outline moves.
    is_class = meaning.zero_is_a_class
    if value == 0 and is_class and is_class(rim < 0.9 and not in_patches):
        return None
    may_be_countryside = fringe > 0.75 or (
        open_classes == 1 and (fringe > 0.25 or np.mean(here == value) > 2 / 3)
    )
    if rim >= 0.5 and not in_patches and not may_be_countryside:
        return Gap(value)
    if meaning.masked or (in_patches and rim < 2 / 3):
        return None
    raise InputError(
        f"the value {value} lies along {rim:.0%} of the map's edge"
        f"{' and in patches inside it' if in_patches else ''}, so it may be a class or the outside "
        f"of the region. If it is the outside, write nodata = {value} under [land]. If it is a "
        'class, state the true nodata there, or nodata = "none". If it is both, give a mask. '
        f"{_IN_VALIDATE}"
    )
