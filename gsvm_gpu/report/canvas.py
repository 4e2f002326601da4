"""Grids as palette pictures of at most 1,000 pixels a side, with legends and scale bars."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.report import colours
from gsvm_gpu.report.pieces import Piece, Width
from gsvm_gpu.report.wording import brief

MAX_PIXELS = 1000
_SHADES = 33
_BAND_CELLS = 1 << 19

Window = tuple[slice, slice]
Reader = Callable[[Window], np.ndarray]


@dataclass(frozen=True)
class Ramp:
    label: str
    colours: Sequence[str]
    marks: Sequence[str]  # evenly spread along it


@dataclass(frozen=True, kw_only=True)
class Map(Piece):
    kind = "map"
    png: bytes
    pixels: tuple[int, int]  # across, down
    aspect: float  # width over height, on the ground
    scale_bar: tuple[float, str]  # per cent of the width, and its length
    legend: Sequence[tuple[str, str]]  # colour, meaning
    ramp: Ramp | None = None
    frames: Sequence[tuple[str, bytes]] = ()  # labelled clear layers, which add up in time


class Canvas:
    """The part of a grid that holds the study area, at `step` cells to a pixel's side.

    `cell_size` is (height, width) in metres, or None if it is not known.
    """

    def __init__(
        self,
        exists: np.ndarray,
        cell_size: tuple[float, float] | None,
        *,
        most_pixels: int = MAX_PIXELS,
    ) -> None:
        self.grid_shape, self._cell_size = exists.shape, cell_size
        used = [np.flatnonzero(exists.any(axis=axis)) for axis in (1, 0)]
        ends = [(int(each[0]), int(each[-1]) + 1) if each.size else (0, 1) for each in used]
        self.step = -(-max(stop - start for start, stop in ends) // most_pixels)
        self._rows, self._columns = (range(start, stop, self.step) for start, stop in ends)
        self.shape = len(self._rows), len(self._columns)

    def count(self, read: Reader) -> np.ndarray:
        """How many of each pixel's cells are true. `read` gives a window of them."""
        return self._reduce(read, np.add, np.min_scalar_type(self.step**2))

    def total(self, read: Reader) -> np.ndarray:
        """The sum of each pixel's cells."""
        return self._reduce(read, np.add, np.dtype(np.float32))

    def largest(self, read: Reader) -> np.ndarray:
        """The largest value among each pixel's cells. NaN loses to any number."""
        return self._reduce(read, np.fmax, None)

    def sample(self, grid: np.ndarray, step: int | None = None) -> np.ndarray:
        """One value a pixel, from a grid that may hold only every step-th row and column."""
        step = step or -(-max(self.grid_shape) // max(grid.shape))
        return grid[np.ix_(np.array(self._rows) // step, np.array(self._columns) // step)]

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (rows - self._rows.start) // self.step, (columns - self._columns.start) // self.step

    def _reduce(self, read: Reader, join: np.ufunc, dtype: np.dtype | None) -> np.ndarray:
        step, columns = self.step, slice(self._columns.start, self._columns.stop)
        band = step * max(1, _BAND_CELLS // (step * step * self.shape[1]))

        def shrink(top: int) -> np.ndarray:
            values = read((slice(top, min(top + band, self._rows.stop)), columns))
            for _ in range(2):
                joined = values[::step].astype(dtype or values.dtype)
                for offset in range(1, step):
                    part = values[offset::step]
                    join(joined[: len(part)], part, out=joined[: len(part)])
                values = joined.T
            return values

        bands = map_threads(shrink, range(self._rows.start, self._rows.stop, band))
        return np.ascontiguousarray(np.concatenate(bands))

    def scale_bar(self) -> tuple[float, str]:
        """A round length of at most a quarter of the width."""
        across = self.shape[1] * self.step * (self._cell_size[1] if self._cell_size else 1)
        unit = 10.0 ** math.floor(math.log10(across / 4))
        length = next(unit * multiple for multiple in (5, 2, 1) if unit * multiple <= across / 3.99)
        if not self._cell_size:
            label = f"{brief(length)} cells"
        else:
            label = f"{brief(length / 1000)} km" if length >= 1000 else f"{brief(length)} m"
        return round(100 * length / across, 2), label

    @property
    def aspect(self) -> float:
        height, width = self._cell_size or (1, 1)
        return self.shape[1] * width / (self.shape[0] * height)


class Painting:
    """Colours laid on a canvas one over another. Each that shows gets a line in the legend."""

    def __init__(self, canvas: Canvas) -> None:
        self.canvas = canvas
        self._pixels = np.zeros(canvas.shape, np.uint8)
        self._palette = [colours.OUTSIDE]
        self._meanings: dict[int, str] = {}
        self._ramp: Ramp | None = None

    def paint(self, where: np.ndarray, colour: str, meaning: str) -> "Painting":
        self._meanings[len(self._palette)] = meaning
        np.putmask(self._pixels, where, len(self._palette))
        self._palette.append(colour)
        return self

    def shade(
        self, values: np.ndarray, where: np.ndarray, limits: tuple[float, float], ramp: Ramp
    ) -> "Painting":
        """Colour `values` along a ramp between `limits`, leaving NaN as it is."""
        low, high = limits
        where = where & ~np.isnan(values)
        share = (values[where].clip(low, high) - low) / ((high - low) or 1)
        self._pixels[where] = np.rint(share * (_SHADES - 1)) + len(self._palette)
        self._palette += colours.steps(tuple(ramp.colours), _SHADES)
        self._ramp = ramp
        return self

    def finish(
        self,
        title: str,
        caption: str = "",
        *,
        width: Width = "half",
        frames: Sequence[tuple[str, bytes]] = (),
    ) -> Map:
        legend = [
            (self._palette[index], meaning)
            for index, meaning in reversed(self._meanings.items())
            if meaning and (self._pixels == index).any()
        ]
        return Map(
            title=title,
            caption=caption,
            width=width,
            png=to_png(self._pixels, self._palette),
            pixels=self.canvas.shape[::-1],
            aspect=round(self.canvas.aspect, 4),
            scale_bar=self.canvas.scale_bar(),
            legend=legend,
            ramp=self._ramp,
            frames=frames,
        )


def to_png(pixels: np.ndarray, palette: Sequence[str]) -> bytes:
    """A palette PNG in which entry 0 is clear."""
    image = Image.fromarray(pixels.astype(np.uint8, copy=False))
    image.putpalette([channel for colour in palette for channel in ImageColor.getrgb(colour)])
    file = io.BytesIO()
    image.save(file, "PNG", transparency=0, compress_level=3)
    return file.getvalue()
