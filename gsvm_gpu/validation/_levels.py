"""Ranking every cell against the events, without sorting the cells.

With D distinct scores among the events, a cell's level is 2i + 1 if its score is the i-th of them
and 2i if it lies just below that. The 2D + 1 levels keep all that a ROC curve depends on, and
memory follows the number of events.
"""

import numpy as np

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES
from gsvm_gpu.backends.cpu.threads import for_spans

_BUCKETS_PER_SCORE = 0.5
_BATCH = 512
# A few stray scores, such as an exact 0, would stretch the buckets over empty range.
_STRAY_SHARE = 0.001


class Levels:
    """The levels of one ranking, found through buckets on the bits of a score."""

    def __init__(self, event_scores: np.ndarray) -> None:
        distinct, counts = np.unique(event_scores, return_counts=True)
        self.events = np.zeros(2 * distinct.size + 1, np.int64)
        self.events[1::2] = counts
        self._padded = np.append(distinct.astype(np.float64), [np.nan] * LANES)
        self._buckets = _make_buckets(self._padded)

    def of(self, scores: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """The level of each cell in `keep`; other cells get 0."""
        if scores.dtype != np.float32:
            scores = scores.astype(np.float64, copy=False)
        out = np.zeros(scores.size, np.uint32)
        for_spans(
            _look_up, scores.size, scores, keep, self._padded, *self._buckets, out, grain=1 << 16
        )
        return out


@inlined
def _key(score: float) -> np.int64:
    """An integer in the order of the scores, halved so that differences cannot overflow."""
    bits = np.float64(score + 0.0).view(np.int64)  # Adding 0 turns -0 into 0.
    return (bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) >> 1


@inlined
def _bucket(score: float, lowest: int, shift: int, firsts: np.ndarray) -> np.uint64:
    return np.uint64(min(max(((_key(score) - lowest) >> shift) + 1, 0), firsts.size - 2))


@compiled
def _make_buckets(padded: np.ndarray) -> tuple[np.int64, int, np.ndarray]:
    count = padded.size - LANES
    stray = int(count * _STRAY_SHARE)
    lowest, shift = _key(padded[stray]), 0
    span = _key(padded[max(count - 1 - stray, 0)]) - lowest
    while span >> shift > max(_BUCKETS_PER_SCORE * count, 1 << 14):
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
    keep: np.ndarray,
    padded: np.ndarray,
    lowest: int,
    shift: int,
    firsts: np.ndarray,
    out: np.ndarray,
) -> None:
    # In separate passes over a batch, the tables' cache misses overlap.
    one, lists = np.uint64(1), np.empty((3, _BATCH), np.uint64)
    cells, lows, lengths = lists[0], lists[1], lists[2]
    for first in range(start, stop, _BATCH):
        count = np.uint64(0)
        for cell in range(np.uint64(first), np.uint64(min(first + _BATCH, stop))):
            cells[count], lows[count] = (
                cell,
                _bucket(np.float64(scores[cell]), lowest, shift, firsts),
            )
            count += np.uint64(keep[cell])
        for at in range(count):
            bucket = lows[at]
            lows[at], lengths[at] = firsts[bucket], firsts[bucket + one] - firsts[bucket]
            simd.prefetch(padded, lows[at])
        for at in range(count):
            score, low, length = np.float64(scores[cells[at]]), lows[at], lengths[at]
            while length > np.uint64(LANES):
                half = length >> one
                low += half * np.uint64(padded[low + half - one] < score)
                length -= half
            low += np.uint64(simd.count(simd.load(padded, low) < score))
            out[cells[at]] = low + low + np.uint64(padded[low] == score)
