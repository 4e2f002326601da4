"""Launchers for the drivers' primitives."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cuda import runtime
from gsvm_gpu.backends.cuda.device import free_bytes
from gsvm_gpu.backends.cuda.runtime import WARP, Program, blocks_for, launch
from gsvm_gpu.backends.protocol.filters import POINT_TILE, Blur, Shortlists, Taps

_THREADS = 256
_BAND = 32  # As in distances.cu.
_FAR = 2**30
_REFINEMENT = 8  # Each round finds the owners of so many times more cells than the last.
_TRAVEL_TILE = 32
_ROUNDS_PER_CHECK = 4
_SCANNED_AT_ONCE = 1 << 25
_RESIDENT_SHARE = 16

DISTANCES = Program(
    ("distances.cu",), exact=True, examples=[{"word": w, "FAR": _FAR} for w in ("u8", "u64")]
)
BLURS = Program(("blurs.cu",), exact=True, examples=[{"given": "u8"}, {"given": "float"}])
TRAVEL = Program(("travel.cu",), exact=True, examples=[{"TILE": _TRAVEL_TILE}])
INTERPOLATION = Program(("interpolation.cu",), exact=True, examples=[{"TILE": POINT_TILE}])


def resident_bytes() -> int:
    return free_bytes() // _RESIDENT_SHARE


def _launch_threads(kernel: Any, threads: int, *arguments: Any) -> None:
    launch(kernel, blocks_for(threads, _THREADS), _THREADS, *arguments)


def _ints(*numbers: int) -> list[np.int32]:
    return [np.int32(number) for number in numbers]


def distances(features: Array, aspect: float, unit: float) -> Array:
    out = runtime.cupy().empty(features.shape, np.float32)
    if out.size:
        search = _prepare_search(features, aspect)
        _launch_threads(_distance_kernel("measure_cells"), out.size, *search, np.float64(unit), out)
    return out


def fill_gaps(values: Array, valid: Array, aspect: float) -> None:
    kernel = _distance_kernel("fill_cells", values.itemsize)
    _launch_threads(kernel, values.size, *_prepare_search(valid, aspect), values)


def _distance_kernel(name: str, word_bytes: int = 4) -> Any:
    return DISTANCES.kernel(name, word=f"u{8 * word_bytes}", FAR=_FAR)


def _prepare_search(features: Array, aspect: float) -> tuple[Any, ...]:
    """The arguments with which a kernel finds each cell's nearest feature."""
    nearest, (height, width) = _nearest_rows(features), features.shape
    anchors, stride, known = blocks_for(width, WARP) + 1, 1, 0
    owners = runtime.cupy().empty((height, anchors), np.int32)
    while stride * _REFINEMENT < anchors:
        stride *= _REFINEMENT
    while stride:
        _launch_threads(
            _distance_kernel("anchor_owners"),
            WARP * height * blocks_for(anchors, stride),
            *(nearest, *_ints(height, width), np.float64(aspect)),
            *(*_ints(anchors, stride, known), owners),
        )
        stride, known = stride // _REFINEMENT, stride
    cells = np.int64(nearest.size)
    return nearest, cells, np.int32(width), np.float64(aspect), np.int32(anchors), owners


def _nearest_rows(features: Array) -> Array:
    cp, (height, width) = runtime.cupy(), features.shape
    bands = blocks_for(height, _BAND)
    firsts, lasts = cp.empty((bands, width), np.int32), cp.empty((bands, width), np.int32)
    arguments = features, *_ints(height, width), np.int64(firsts.size), firsts, lasts
    _launch_threads(_distance_kernel("band_ends"), firsts.size, *arguments)
    for doubling in range((bands - 1).bit_length()):  # CuPy has no running minimum or maximum.
        reach = 1 << doubling
        firsts[:-reach] = cp.minimum(firsts[:-reach], firsts[reach:])
        lasts[reach:] = cp.maximum(lasts[reach:], lasts[:-reach])
    nearest = cp.empty(features.shape, np.int32)
    _launch_threads(_distance_kernel("nearest_rows"), firsts.size, *arguments, nearest)
    return nearest


def travel_costs(sources: Array, friction: Array, height: float, width: float) -> Array:
    cp, kernel = runtime.cupy(), TRAVEL.kernel("relax_tiles", TILE=_TRAVEL_TILE)
    costs = cp.where(sources, np.float64(0), np.float64(np.inf))
    half_steps = [np.float64(step / 2) for step in (height, width, math.hypot(height, width))]
    down, across = (blocks_for(length, _TRAVEL_TILE) for length in sources.shape)
    waiting = cp.ones((down + 2, across + 2), np.uint8)
    while waiting[1:-1, 1:-1].any():
        for _, top, left in itertools.product(range(_ROUNDS_PER_CHECK), (0, 1), (0, 1)):
            in_row = blocks_for(across - left, 2)
            launch(
                kernel,
                blocks_for(down - top, 2) * in_row,
                _TRAVEL_TILE**2,
                *(friction, *_ints(*sources.shape), *half_steps),
                *(*_ints(top, left, in_row), waiting, costs),
            )
    return costs.astype(np.float32)


def resample(values: Array, down: Taps, across: Taps, back: Taps) -> Array:
    cp = runtime.cupy()
    mixed = cp.empty((down.lines, values.shape[1]), np.float32)
    _mix_rows(values, down, 0, 0, mixed)
    for taps in (across, back):
        source, mixed = mixed, cp.empty((down.lines, taps.lines), np.float32)
        arguments = source, np.int32(source.shape[1]), *_unpack(taps), np.int32(taps.lines)
        _launch_blur("mix_columns", *arguments, out=mixed)
    return mixed


def blur(blur: Blur, rows: slice, columns: slice, out: Array) -> None:
    radius = len(blur.across) // 2
    if not radius:
        _mix_rows(blur.source, blur.down, rows.start, columns.start, out)
        return
    west, east = max(columns.start - radius, 0), min(columns.stop + radius, blur.source.shape[1])
    mixed = runtime.cupy().empty((len(out), east - west), np.float32)
    _mix_rows(blur.source, blur.down, rows.start, west, mixed)
    window = _ints(radius, columns.start - west, out.shape[1])
    _launch_blur("smooth_rows", mixed, np.int32(east - west), blur.across, *window, out=out)


def blur_at(blur: Blur, cells: Array) -> Array:
    out = runtime.cupy().empty(len(cells), np.float32)
    down = blur.source, *_ints(*blur.source.shape), *_unpack(blur.down)
    _launch_blur("blur_cells", *down, blur.across, np.int32(len(blur.across) // 2), cells, out=out)
    return out


def _mix_rows(source: Array, taps: Taps, top: int, left: int, out: Array) -> None:
    window = _ints(top, left, out.shape[1])
    _launch_blur("mix_rows", source, *_ints(*source.shape), *_unpack(taps), *window, out=out)


def _unpack(taps: Taps) -> tuple[Any, ...]:
    return *_ints(taps.first, taps.step, *taps.weights.shape), taps.weights


def _launch_blur(name: str, source: Array, *arguments: Any, out: Array) -> None:
    kernel = BLURS.kernel(name, given="u8" if source.dtype == np.uint8 else "float")
    _launch_threads(kernel, out.size, source, *arguments, np.int64(out.size), out)


def add_ratio(
    total: Array, weight: float, above: Array, below: Array, priors: tuple[float, float]
) -> None:
    total += (above + np.float32(priors[0])) * np.float32(weight) / (below + np.float32(priors[1]))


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
    launch(
        INTERPOLATION.kernel("weigh_points", TILE=POINT_TILE),
        len(shortlists.starts) - 1,
        POINT_TILE**2,
        *(points, values, *shortlists, np.float64(aspect), np.int32(count), np.float64(power)),
        *(*_ints(top, *out.shape), out),
    )


def count_bytes(values: Array, where: Array) -> Array:
    cp = runtime.cupy()
    tally = cp.zeros(257, np.int64)  # The last is for the cells that are left out.
    for start in range(0, len(values), _SCANNED_AT_ONCE):
        part = slice(start, start + _SCANNED_AT_ONCE)
        codes = cp.where(where[part], values[part].astype(np.int32), np.int32(256))
        tally += cp.bincount(codes, minlength=257)
    return tally[:256]


def find_ranked(mask: Array, ranks: Array) -> Array:
    cp = runtime.cupy()
    cells, passed = cp.zeros(len(ranks), np.int64), cp.zeros(1, np.int64)
    for start in range(0, len(mask), _SCANNED_AT_ONCE):
        # The index of a true cell is the number of cells whose running count is not past its rank.
        running = cp.cumsum(mask[start : start + _SCANNED_AT_ONCE], dtype=np.int64)
        cells += cp.searchsorted(running, ranks - passed, side="right")
        passed += running[-1:]
    return cells


def scaled_table(columns: Sequence[Array], low: Array, factor: Array) -> Array:
    cp = runtime.cupy()
    planes = cp.empty((len(columns), len(columns[0])), np.float32)
    for place, column in enumerate(columns):
        planes[place] = column
    table = cp.ascontiguousarray(planes.T)
    table -= low
    table *= factor
    return table
