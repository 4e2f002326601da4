"""Launchers for the drivers' primitives.

CuPy's distance transform would not do. It pads a grid to a square, and breaks ties in its own way.
"""

import itertools
import math
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.device import free_bytes
from gsvm_gpu.backends.cuda.runtime import WARP, Program, blocks_for, launch
from gsvm_gpu.backends.protocol.filters import POINT_TILE, Beyond, Blur, Shortlists, Taps

_THREADS_PER_LAUNCH = 1 << 22  # Fills any GPU, and ends well before a display's watchdog acts.
_USUAL_STEPS = 256  # What a thread of such a launch may do. Longer work gets fewer threads.
_BAND = 32  # Rows whose features fit the bits of one word.
_REFINEMENT = 8  # Each round finds the owners of so many times more cells than the last.
_TRAVEL_TILE = 32
_ROUNDS_PER_CHECK = 4
_RESIDENT_SHARE = 16
_SCALAR_TYPES = {int: np.int32, float: np.float64}

DISTANCES = Program(("distances.cu",), exact=True, examples=[{"word": "u8"}, {"word": "u64"}])
BLURS = Program(("blurs.cu",), exact=True, examples=[{"given": "u8"}, {"given": "float"}])
TRAVEL = Program(("travel.cu",), exact=True, examples=[{"TILE": _TRAVEL_TILE}])
INTERPOLATION = Program(("interpolation.cu",), exact=True, examples=[{"TILE": POINT_TILE}])


def resident_bytes() -> int:
    return free_bytes() // _RESIDENT_SHARE


def _run(kernel: Any, threads: int, *arguments: Any, block: int = 256, steps: int = 0) -> None:
    """Run `threads` threads of about `steps` steps each, in launches that stay short.

    The kernel's first two parameters are the range of threads. Python's numbers become C's `int`
    and `double`.
    """
    typed = [_SCALAR_TYPES[type(a)](a) if type(a) in _SCALAR_TYPES else a for a in arguments]
    at_once = block * max(1, _THREADS_PER_LAUNCH // (1 + steps // _USUAL_STEPS) // block)
    for first in range(0, threads, at_once):
        end = min(first + at_once, threads)
        launch(
            kernel, blocks_for(end - first, block), block, np.int64(first), np.int64(end), *typed
        )


def distances(features: Array, aspect: float, unit: float, beyond: Beyond) -> Array:
    out = runtime.cupy().empty(features.shape, np.float32)
    if out.size:
        search = _search(features, aspect, beyond)
        _run(_distance_kernel("measure_cells"), out.size, *search, unit, out)
    return out


def fill_gaps(values: Array, valid: Array, aspect: float, beyond: Beyond) -> None:
    kernel = _distance_kernel("fill_cells", values.itemsize)
    _run(kernel, values.size, *_search(valid, aspect, beyond), len(values), beyond.values, values)


def _distance_kernel(name: str, word_bytes: int = 4) -> Any:
    return DISTANCES.kernel(name, word=f"u{8 * word_bytes}")


def _search(features: Array, aspect: float, beyond: Beyond) -> tuple[Any, ...]:
    """The arguments with which a kernel finds each cell's nearest feature."""
    height, width = features.shape
    anchors, stride, known = blocks_for(width, WARP) + 1, 1, 0
    owners = runtime.cupy().empty((height, anchors), np.int32)
    arguments = _nearest_rows(features, beyond.rows), width, aspect, anchors, owners
    while stride * _REFINEMENT < anchors:
        stride *= _REFINEMENT
    while stride:
        threads = WARP * height * blocks_for(anchors, stride)
        _run(_distance_kernel("anchor_owners"), threads, *arguments, stride, known)
        stride, known = stride // _REFINEMENT, stride
    return arguments


def _nearest_rows(features: Array, beyond: Array) -> Array:
    cp, (height, width) = runtime.cupy(), features.shape
    bands = blocks_for(height, _BAND)
    firsts, lasts = cp.empty((bands, width), np.int32), cp.empty((bands, width), np.int32)
    arguments = features, height, width, beyond, firsts, lasts
    _run(_distance_kernel("band_ends"), firsts.size, *arguments)
    for doubling in range((bands - 1).bit_length()):  # CuPy has no running minimum or maximum.
        reach = 1 << doubling
        firsts[:-reach] = cp.minimum(firsts[:-reach], firsts[reach:])
        lasts[reach:] = cp.maximum(lasts[reach:], lasts[:-reach])
    nearest = cp.empty(features.shape, np.int32)
    _run(_distance_kernel("nearest_rows"), firsts.size, *arguments, nearest)
    return nearest


def travel_costs(sources: Array, friction: Array, height: float, width: float) -> Array:
    cp, kernel = runtime.cupy(), TRAVEL.kernel("relax_tiles", TILE=_TRAVEL_TILE)
    costs = cp.where(sources, np.float64(0), np.float64(np.inf))
    down, across = (blocks_for(length, _TRAVEL_TILE) for length in sources.shape)
    waiting, block = cp.ones((down + 2, across + 2), np.uint8), _TRAVEL_TILE**2
    half_steps = height / 2, width / 2, math.hypot(height, width) / 2
    arguments = friction, *sources.shape, *half_steps, waiting, costs
    while waiting[1:-1, 1:-1].any():
        for _, top, left in itertools.product(range(_ROUNDS_PER_CHECK), (0, 1), (0, 1)):
            in_row = blocks_for(across - left, 2)
            threads = block * blocks_for(down - top, 2) * in_row
            _run(kernel, threads, *arguments, top, left, in_row, block=block)
    return costs.astype(np.float32)


def resample(values: Array, down: Taps, across: Taps, back: Taps) -> Array:
    cp = runtime.cupy()
    for taps, transpose in ((down, True), (across, False), (back, True)):
        mixed = cp.empty((taps.lines, values.shape[1]), np.float32)
        _mix_rows(values, taps, 0, 0, mixed)
        values = cp.ascontiguousarray(mixed.T) if transpose else mixed
    return values


def _blur(blur: Blur, rows: slice, columns: slice, out: Array) -> None:
    radius = len(blur.across) // 2
    west, east = max(columns.start - radius, 0), min(columns.stop + radius, blur.source.shape[1])
    mixed = runtime.cupy().empty((len(out), east - west), np.float32) if radius else out
    _mix_rows(blur.source, blur.down, rows.start, west, mixed)
    if radius:
        window = east - west, columns.start - west, out.shape[1]
        _run(_blur_kernel("smooth_rows", mixed), out.size, mixed, blur.across, radius, *window, out)


blur = _blur


def blur_at(blur: Blur, rows: slice, columns: slice, cells: Array) -> Array:
    out = runtime.cupy().empty((rows.stop - rows.start, columns.stop - columns.start), np.float32)
    _blur(blur, rows, columns, out)
    return out.take(cells)


def scaled_table(planes: Array, low: Array, factor: Array) -> Array:
    return runtime.cupy().ascontiguousarray(((planes - low[:, None]) * factor[:, None]).T)


def _blur_kernel(name: str, source: Array) -> Any:
    return BLURS.kernel(name, given="u8" if source.dtype == np.uint8 else "float")


def _mix_rows(source: Array, taps: Taps, top: int, left: int, out: Array) -> None:
    rows = source, *source.shape, taps.first, taps.step, *taps.weights.shape, taps.weights
    _run(_blur_kernel("mix_rows", source), out.size, *rows, top, left, out.shape[1], out)


def weigh_points(
    points: Array,
    values: Array,
    shortlists: Shortlists,
    aspect: float,
    count: int,
    power: float,
    top: int,
    out: Array,
) -> None:
    kernel, block = INTERPOLATION.kernel("weigh_points", TILE=POINT_TILE), POINT_TILE**2
    lengths = runtime.cupy().diff(shortlists.starts)
    arguments = points, values, *shortlists, aspect, count, power, top, *out.shape, out
    _run(kernel, block * len(lengths), *arguments, block=block, steps=count * int(lengths.max()))
