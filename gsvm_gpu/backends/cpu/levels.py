"""Finding where scores fall among sorted ones, through buckets on the bits of a score."""

from typing import Any

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES
from gsvm_gpu.backends.cpu.threads import for_spans

_BATCH = 512
# A few stray scores, such as an exact 0, would stretch the buckets over empty range.
_STRAY_SHARE = 0.001


def level_table(distinct: np.ndarray) -> tuple[Any, ...]:
    padded = np.append(distinct, np.full(LANES, np.nan, distinct.dtype))
    return padded, *_make_buckets(padded)


def find_levels(table: tuple[Any, ...], scores: np.ndarray, cells: np.ndarray) -> np.ndarray:
    levels = np.empty(cells.size, np.uint32)
    for_spans(_look_up, cells.size, scores, cells, *table, levels, grain=1 << 16)
    return levels


@inlined
def _key(score: float) -> np.int64:
    """An integer in the order of the scores, halved so that differences cannot overflow."""
    bits = np.float64(score + 0.0).view(np.int64)  # Adding 0 turns -0 into 0.
    return (bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) >> 1


@inlined
def _bucket(score: float, lowest: int, shift: int, firsts: np.ndarray) -> np.uint32:
    return np.uint32(min(max(((_key(score) - lowest) >> shift) + 1, 0), firsts.size - 2))


@compiled
def _make_buckets(padded: np.ndarray) -> tuple[np.int64, int, np.ndarray]:
    count = padded.size - LANES
    stray = int(count * _STRAY_SHARE)
    lowest, shift = _key(padded[stray]), 0
    span = _key(padded[max(count - 1 - stray, 0)]) - lowest
    while span >> shift > max(count // 2, 1 << 14):
        shift += 1
    firsts = np.zeros((span >> shift) + 4, np.uint32)
    for score in padded[:count]:
        firsts[np.int64(_bucket(score, lowest, shift, firsts)) + 1] += 1
    for bucket in range(1, firsts.size):
        firsts[bucket] += firsts[bucket - 1]
    return lowest, shift, firsts


@compiled
def _look_up(
    start: int,
    stop: int,
    scores: np.ndarray,
    cells: np.ndarray,
    padded: np.ndarray,
    lowest: int,
    shift: int,
    firsts: np.ndarray,
    levels: np.ndarray,
) -> None:
    # In separate passes over a batch, the buckets vectorise and the tables' cache misses overlap.
    one, values = np.uint64(1), np.empty(_BATCH, scores.dtype)
    buckets, lows = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.uint32)
    for first in range(start, stop, _BATCH):
        batch, out = cells[first : min(first + _BATCH, stop)], levels[first:]
        for at in range(batch.size):
            values[at] = simd.item(scores, batch[at])
        for at in range(batch.size):
            buckets[at] = _bucket(values[at], lowest, shift, firsts)
        for at in range(batch.size):
            lows[at] = firsts[buckets[at]]
            simd.prefetch(padded, lows[at])
        for at in range(batch.size):
            score, low = values[at], np.uint64(lows[at])
            below = simd.count(simd.load(padded, low) < score)
            if below == LANES:
                length = firsts[buckets[at] + one] - low
                while length > np.uint64(LANES):
                    half = length >> one
                    low += half * np.uint64(padded[low + half - one] < score)
                    length -= half
                below = simd.count(simd.load(padded, low) < score)
            low += np.uint64(below)
            out[at] = low + low + np.uint64(padded[low] == score)
