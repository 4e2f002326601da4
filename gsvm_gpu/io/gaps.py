"""What is data in a raster and what is not, judged on its own cells before any resampling.

`has_data` applies what the file declares. `undeclared_gaps` finds what it leaves unsaid.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from gsvm_gpu.errors import InputError

# Beyond it lie the fill values of floats: -3.4e38, NetCDF's 9.97e36 and climate models' 1e20.
_LARGEST_VALUE = 1e19
ALWAYS_GAPS = (-9999, -32767, -32768, -99999, -999999, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
_GAPS_IF_APART = (255, 9999, 32767, 65535, 65536, 99999, -99, -128, -999, -9999.9)
_FRAME_VALUES = (255, 0)
_SAMPLED_LINES = 64


@dataclass(frozen=True)
class Meaning:
    """What the study says of a raster's values. Only a land map has `urban` codes."""

    continuous: bool = False
    keep: Collection[float] = ()
    """Values that are certainly data."""
    urban: Collection[float] = ()
    nodata_stated: bool = False
    masked: bool = False
    """Whether a mask already says where the region ends."""


class Gap(NamedTuple):
    """A value that marks missing data: everywhere, or only `within` these cells."""

    value: float
    within: np.ndarray | None = None


def has_data(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """False at `nodata`, NaN, infinity and the huge fill values of floats."""
    if values.dtype.kind == "f":
        present = np.abs(values) < _LARGEST_VALUE
        if nodata is not None and abs(nodata) < _LARGEST_VALUE:
            present &= values != nodata
        return present
    if nodata is None or not float(nodata).is_integer():
        return np.ones(values.shape, bool)
    return values != int(nodata)


def undeclared_gaps(values: np.ndarray, valid: np.ndarray, meaning: Meaning) -> list[Gap]:
    """Find the values that mark gaps, and clear their cells in both arrays.

    `values` is 0 where `valid` is false. Raises InputError if a land map could be read two ways.
    """
    found: list[Gap] = []
    known = {*meaning.keep, *meaning.urban}

    def clear(gap: Gap) -> None:
        cells = values == gap.value if gap.within is None else gap.within
        valid[cells], values[cells] = False, 0
        found.append(gap)

    for extreme in np.min, np.max:
        while (value := extreme(values).item()) not in known and _is_marker(
            value, values, valid, meaning
        ):
            clear(Gap(value))
    if not meaning.nodata_stated and (meaning.urban or meaning.continuous):
        find_frame = _land_frame if meaning.urban else _smooth_frame
        for value in _FRAME_VALUES:
            if value not in known and (frame := find_frame(value, values, valid, meaning)):
                clear(frame)
            elif value in meaning.urban and not meaning.masked:
                _check_city_is_no_frame(value, values, valid)
    return found


def frame_of(cells: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Those of `cells` that reach the edge through each other, or through cells without data."""
    patches, count = scipy.ndimage.label(cells | ~valid, np.ones((3, 3)))
    at_edge = np.zeros(count + 1, bool)
    at_edge[patches[[0, -1]]] = at_edge[patches[:, [0, -1]]] = True
    return at_edge[patches] & cells


def _is_marker(value: float, values: np.ndarray, valid: np.ndarray, meaning: Meaning) -> bool:
    """Whether the lowest or highest value is a customary nodata, and no part of the scale."""
    kind = np.dtype("f4" if values.dtype.kind == "f" else "f8").type  # Floats hold them rounded.
    if kind(value) in np.array(ALWAYS_GAPS, kind):
        return True
    if meaning.nodata_stated or kind(value) not in np.array(_GAPS_IF_APART, kind):
        return False
    others = values[valid & (values != value)]
    if not others.size:
        return False
    sample = others[:: others.size // 100_000 + 1]
    scale = np.unique(np.append(sample, [others.min(), others.max()])).astype(float)
    if meaning.urban and set(scale) <= set(meaning.urban):  # It is the only code for open land.
        return False
    if len(scale) == 1:
        return bool(scale[0])  # A mask is often drawn in 0 and 255.
    # Measurements thin out towards their ends, but the codes of a legend do not.
    steps = np.diff(scale)
    spacing = steps.max() if meaning.continuous else np.median(steps)
    return bool(np.abs(scale - value).min() > 2 * spacing)


class _Lines:
    """Evenly spread rows and columns of a raster, which judge a frame at little cost."""

    def __init__(self, values: np.ndarray, valid: np.ndarray) -> None:
        self._lines = [
            (cells[::step], present[::step])
            for cells, present in ((values, valid), (values.T, valid.T))
            for step in [len(cells) // _SAMPLED_LINES + 1]
        ]
        self.count = sum(len(cells) for cells, _ in self._lines)

    def rim_share(self, value: float) -> float:
        """The share of the lines' first and last cells with data that hold `value`."""
        ends = [
            cells[:, ::way][np.arange(len(cells)), present[:, ::way].argmax(1)][present.any(1)]
            for cells, present in self._lines
            for way in (1, -1)
        ]
        rim = np.concatenate(ends)
        return np.count_nonzero(rim == value) / max(1, rim.size)

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of adjoining cells with data. Each pair comes in both orders."""
        pairs = np.hstack(
            [
                [cells[:, 1:][both], cells[:, :-1][both]]
                for cells, present in self._lines
                for both in [present[:, 1:] & present[:, :-1]]
            ]
        )
        return pairs.ravel(), pairs[::-1].ravel()


def _smooth_frame(value: int, values: np.ndarray, valid: np.ndarray, _: Meaning) -> Gap | None:
    """A frame cuts across the data along a simple outline. Towards a shore, heights fall to it."""
    lines = _Lines(values, valid)
    if (rim := lines.rim_share(value)) < 0.05:
        return None
    here, beside = (each.astype(float) - value for each in lines.neighbours())
    inside, at_frame = (here != 0) & (beside != 0), (here != 0) & (beside == 0)
    steps, heights = np.abs(here - beside)[inside], np.abs(here[inside])
    varies = np.count_nonzero(steps) > 0.2 * steps.size
    fills_the_frame = 3 * steps.size > inside.size  # A lone town would not.
    if not (varies and fills_the_frame and 0 < at_frame.sum() <= 8 * lines.count):
        return None
    cliff = 5 * steps.mean()
    if heights.min() > cliff:
        return Gap(value)
    drop = np.median(np.abs(here[at_frame]))
    if drop > cliff or (rim >= 0.5 and drop > np.median(heights) / 2):
        return Gap(value, frame_of((values == value) & valid, valid))
    return None


def _check_city_is_no_frame(value: int, values: np.ndarray, valid: np.ndarray) -> None:
    if _Lines(values, valid).rim_share(value) > 0.95 and (values[valid] != value).any():
        raise InputError(
            f"the urban code {value} runs all round the map's edge, so it seems to mark the "
            "outside of the region too. Give a mask, or if it is all city, state the true nodata "
            'under [land], or nodata = "none"'
        )


def _land_frame(value: int, values: np.ndarray, valid: np.ndarray, meaning: Meaning) -> Gap | None:
    """A frame surrounds the region. A class adjoins the city, or lies in patches among others."""
    lines = _Lines(values, valid)
    if (rim := lines.rim_share(value)) < 0.05:
        return None
    here, beside = lines.neighbours()
    urban, open_beside = np.isin(here, list(meaning.urban)), ~np.isin(beside, list(meaning.urban))
    fringe = beside[urban & open_beside]
    if (here[~urban] == value).all() or np.count_nonzero(fringe == value) > 0.25 * fringe.size:
        return None
    cells = (values == value) & valid
    patches = np.count_nonzero(cells & ~frame_of(cells, valid))
    in_patches = patches > 0.001 * np.count_nonzero(valid & ~cells)
    if rim >= 0.5 and not in_patches:
        return Gap(value)
    if meaning.masked or (in_patches and rim < 2 / 3):
        return None
    raise InputError(
        f"the value {value} lies along {rim:.0%} of the map's edge"
        f"{' and in patches inside it' if in_patches else ''}, so it may be a class or the outside "
        f"of the region. If it is the outside, write nodata = {value} under [land]. If it is a "
        'class, state the true nodata there, or nodata = "none". If it is both, give a mask'
    )
