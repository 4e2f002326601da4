"""Probability maps in colour classes over a hillshade, as the original program draws them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Classes = Sequence[tuple[int, int, Colour | None]]

_GREYS = 128
_WATER, _SEED, _DATE, _FIRST_PERCENT = range(_GREYS, _GREYS + 4)
_DEFAULT_CLASSES: Classes = [
    (1, 20, (254, 217, 118)),
    (20, 40, (253, 141, 60)),
    (40, 60, (252, 78, 42)),
    (60, 80, (227, 26, 28)),
    (80, 100, (128, 0, 38)),
]
_ANIMATION_SIZE = 1400, 1400


def percentages(counts: np.ndarray, runs: int, start: np.ndarray) -> np.ndarray:
    """floor(100 x the share of runs in which the cell is urban), as uint8."""
    percent = (counts * np.uint32(100) // np.uint32(runs)).astype(np.uint8)
    percent[start] = 100
    return percent


class Painter:
    """A class holds its lower bound, and the last its upper one too. Background 0 is water."""

    def __init__(
        self,
        background: np.ndarray | None,
        start: np.ndarray,
        *,
        classes: Classes,
        seed: Colour | None,
        water: Colour | None,
        date: Colour | None,
    ) -> None:
        shade = np.full(start.shape, 150, np.uint8) if background is None else background
        self._base = np.clip(shade, 0, np.uint8(255)).astype(np.uint8) // 2
        self._base[shade == 0] = _WATER
        self._start = start
        self._frames: list[Image.Image] = []
        self._palette = np.zeros((256, 3), np.uint8)
        self._palette[:_GREYS] = 2 * np.arange(_GREYS)[:, None]
        self._palette[_WATER] = water or (20, 52, 214)
        self._palette[_SEED] = seed or (40, 40, 40)
        self._palette[_DATE] = date or (255, 255, 255)
        self._index = np.zeros(101, np.uint8)
        for low, high, colour in sorted(classes or _DEFAULT_CLASSES, key=lambda each: each[0]):
            shown = np.arange(max(low, 1), min(high, 100) + 1)
            self._index[shown] = _FIRST_PERCENT + min(low, 100) if colour else 0
            self._palette[_FIRST_PERCENT + min(low, 100)] = colour or 0

    def paint(self, percent: np.ndarray, year: int) -> Image.Image:
        classed = self._index[percent]
        cells = np.where(classed > 0, classed, self._base)
        cells[self._start] = _SEED
        image = Image.fromarray(cells)
        image.putpalette(self._palette.tobytes())
        size = max(min(image.size) // 16, 10)
        corner = size // 3, image.height - size - size // 3
        ImageDraw.Draw(image).text(
            corner, str(year), _DATE, font_size=size, stroke_width=1 + size // 30, stroke_fill=0
        )
        self._frames.append(image.copy())
        self._frames[-1].thumbnail(_ANIMATION_SIZE, Image.Resampling.NEAREST)  # to bound the memory
        return image

    def save_animation(self, path: Path) -> None:
        """Write every map that has been painted into one GIF."""
        first, *rest = self._frames
        first.save(path, save_all=True, append_images=rest, duration=300, loop=0, optimize=False)
