"""Grids as palette images of at most 1,000 pixels a side, with legends and scale bars."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gsvm_gpu.backends import Array
from gsvm_gpu.grids.tiles import over_bands
from gsvm_gpu.report import colours
from gsvm_gpu.report.context import MapContext, View
from gsvm_gpu.report.images import data_url, palette_image
from gsvm_gpu.report.pieces import Piece, Width
from gsvm_gpu.report.pixels import Band, Pixels, bands_of, used_window
from gsvm_gpu.report.wording import brief, percent

_SHADES = 33
_SHARE_STEPS = np.array([0.05, 0.15, 0.3, 0.6], np.float32)

type Fill = tuple[np.ndarray, str, str]  # which pixels, their colour, and its line in the legend


@dataclass(frozen=True)
class Ramp:
    """Colours for `shares`, which run from 0 to 1 in each pixel. NaN is not drawn."""

    label: str
    colours: Sequence[str]
    marks: Sequence[str]  # evenly spread along it
    shares: np.ndarray | None = None
    stepped: bool = False  # each colour is a class, and the marks are their bounds


@dataclass(frozen=True)
class Map(Piece):
    kind = "map"
    image: Image.Image
    url: str  # of the image
    canvas: "Canvas"
    legend: Sequence[tuple[str, str, int]]  # colour, meaning, pixels
    ramp: Ramp | None
    frames: Sequence[tuple[int, str]] = ()  # years, and the URLs of overlays that add up in time


class Canvas:
    """The part of a grid that holds the study area, at `step` cells to a pixel's side.

    `cell_size` is (height, width) in metres, or None if it is not known. If the grids are
    thumbnails that hold every `stride`-th cell of the context's, it is the size of their pixels.
    Grids lie on the host, and may be tiled.
    """

    def __init__(
        self,
        valid: Array,
        cell_size: tuple[float, float] | None,
        max_pixels: int = 1000,
        context: MapContext | None = None,
        stride: int = 1,
    ) -> None:
        self._valid, self._cell_size, self.context = valid, cell_size, context
        self.window = used_window(valid)
        ends = [(each.start, each.stop) for each in self.window]
        self.step = -(-max(stop - start for start, stop in ends) // max_pixels)
        self._rows, self._columns = (range(start, stop, self.step) for start, stop in ends)
        self.shape = len(self._rows), len(self._columns)
        height, width = cell_size or (1, 1)
        self.aspect = self.shape[1] * width / (self.shape[0] * height)  # on the ground
        self.cells = self.count(valid)
        self.background: list[Fill] = [(self.cells > 0, colours.NON_URBAN, "")]
        (top, _), (left, _), side = *ends, stride * self.step
        edges = stride * top, stride * top + side * self.shape[0]
        upper = min(map(context.shown, edges)) if context else edges[0]
        self.view: View = stride * left, upper, side * self.shape[1], side * self.shape[0]
        self.across = self.shape[1] * self.step * width  # in metres, or else in cells
        self._water: list[Fill] = []
        if context and context.water is not None:
            rows, columns = (
                stride * np.array(at) // context.step for at in (self._rows, self._columns)
            )
            water = context.water[rows].take(columns, axis=1) & (self.cells > 0)
            self._water.append((water, colours.WATER, "Water at the start"))

    def cover(self, grid: Array, colour: str, meaning: str) -> np.ndarray:
        """Add to the background, and return, the pixels in which most cells of `grid` are true."""
        return self.cover_counted(self.count(self._valid, grid), colour, meaning)

    def cover_counted(self, cells: np.ndarray, colour: str, meaning: str) -> np.ndarray:
        """As `cover`, from how many of each pixel's cells are true."""
        self.background.append((pixels := cells > self.cells // 2, colour, meaning))
        return pixels

    def count(self, *grids: Array) -> np.ndarray:
        """How many of each pixel's cells are true in all the grids."""
        return self.measure(lambda band: {"": band.count(*map(band.read, grids))})[""]

    def largest(self, *grids: Array) -> np.ndarray:
        """The largest product of the grids among each pixel's cells. NaN loses to any number."""
        return self.measure(lambda band: {"": band.largest(*map(band.read, grids))})[""]

    def measure(self, work: Callable[[Band], Mapping[str, Pixels]]) -> dict[str, np.ndarray]:
        """Several pictures from one pass over the grids. `work` gives a band's part of each.

        Where it gives none, a picture holds 0, or NaN if it is of floats.
        """
        window, step, found = self.window, self.step, dict[str, np.ndarray]()

        def shrink(rows: slice) -> tuple[int, Mapping[str, Pixels]]:
            offset = rows.start - window[0].start
            return offset // step, work(Band((rows, window[1]), step, offset))

        for top, parts in over_bands(shrink, bands_of(window, step, self._valid), self._valid):
            for name, (join, values) in parts.items():
                if name not in found:
                    blank = np.nan if values.dtype.kind == "f" else 0
                    found[name] = np.full((self.shape[0], *values.shape[1:]), blank, values.dtype)
                own = found[name][top : top + len(values)]
                join(own, values, out=own)
        return found

    def sample(self, grid: np.ndarray, step: int | None = None) -> np.ndarray:
        """One value a pixel, from a grid that may hold only every step-th row and column."""
        step = step or -(-max(self._valid.shape) // max(grid.shape))
        return grid[np.array(self._rows) // step].take(np.array(self._columns) // step, axis=1)

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (rows - self._rows.start) // self.step, (columns - self._columns.start) // self.step

    def scale_bar(self) -> tuple[float, str]:
        """A round length of at most a quarter of the width: in per cent of it, and in words."""
        across = self.across
        unit = 10.0 ** math.floor(math.log10(across / 4))
        length = next(unit * multiple for multiple in (5, 2, 1) if unit * multiple <= across / 3.99)
        metres = f"{brief(length / 1000)} km" if length >= 1000 else f"{brief(length)} m"
        label = metres if self._cell_size else f"{brief(length)} cells"
        return round(100 * length / across, 2), label

    def pixel_note(self, rule: str) -> str:
        """A sentence on what a pixel shows, if it covers several cells."""
        cells = f"{self.step} \N{MULTIPLICATION SIGN} {self.step} cells"
        return f" Each pixel covers {cells}, and {rule}." if self.step > 1 else ""

    def image(self, pixels: np.ndarray, palette: Sequence[str]) -> Image.Image:
        """With north up."""
        is_turned = self.context and self.context.is_south_up
        return palette_image(pixels[::-1].copy() if is_turned else pixels, palette)

    def draw(self, title: str, caption: str, *layers: Fill | Ramp, width: Width = "half") -> Map:
        """The background, with each of the `layers` painted over it in turn."""
        pixels, palette = np.zeros(self.shape, np.uint8), [colours.OUTSIDE]
        meanings, ramp = {}, None
        for layer in (*self.background, *self._water, *layers):
            if not isinstance(layer, Ramp):
                where, colour, meanings[len(palette)] = layer
                np.putmask(pixels, where, len(palette))
                palette.append(colour)
            elif (ramp := layer).shares is not None:
                shades = np.rint(ramp.shares.clip(0, 1) * (_SHADES - 1)) + len(palette)
                np.copyto(pixels, shades, "unsafe", where=~np.isnan(shades))
                palette += colours.along(ramp.colours, np.linspace(0, 1, _SHADES))
        image = self.image(pixels, palette)
        counts = image.histogram()
        legend = [(palette[n], text, counts[n]) for n, text in reversed(meanings.items()) if text]
        url = data_url(image)
        return Map(image, url, self, legend, ramp, title=title, caption=caption, width=width)


def share_caption(verb: str, shares: np.ndarray) -> str:
    """What the colours say, on a map with the `share_ramp` of these `shares`."""
    highest = float(np.fmax.reduce(shares, axis=None, initial=0))
    return (
        f"The palest colour marks cells that {verb} in under 5% of the runs, and the darkest in "
        f"60% or more. The highest share on this map is {percent(highest)}."
    )


def share_ramp(shares: np.ndarray, label: str = "Share of runs") -> Ramp:
    """The colours of a probability, in five classes. Pixels that no run develops are left out."""
    classes = sum((shares >= bound).view(np.uint8) for bound in _SHARE_STEPS)
    shown = np.where(shares > 0, classes / np.float32(len(_SHARE_STEPS)), np.nan)
    marks = [f"{100 * bound:.0f}" for bound in (0, *_SHARE_STEPS, 1)]
    return Ramp(f"{label}, %", colours.WARM, marks, shown, stepped=True)
