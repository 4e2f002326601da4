"""Counting the cells that runs develop: the twins of the last kernels of kernels/moore.cu."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends.cpu import simd
from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.simd import LANES, item, load
from gsvm_gpu.backends.cpu.threads import for_spans, map_threads, thread_count
from gsvm_gpu.backends.protocol.moore import Growth

Words = NDArray[np.uint32]


def tally(growth: Growth, counts: Words, step_sum: Words) -> None:
    # Each thread owns a band of the grid, placed where one run's cells divide evenly.
    sample = np.sort(growth.cells[0, : growth.ends[0].max(initial=0) : 64])
    bands = np.array_split(sample, thread_count())[1:]
    edges = [0, *(int(band[0]) for band in bands if len(band)), len(counts)]
    map_threads(lambda band: _tally(*growth, *band, counts, step_sum), pairwise(edges))


@compiled
def _tally(
    cells: Words, ends: NDArray[np.int64], start: int, stop: int, counts: Words, step_sum: Words
) -> None:
    for run in range(len(ends)):
        for step in range(ends.shape[1]):
            picks = cells[run, ends[run, step - 1] if step else 0 : ends[run, step]]
            _tally_step(picks, step, start, stop, counts, step_sum)


@inlined
def _tally_step(picks: Words, step: int, start: int, stop: int, counts: Words, sums: Words) -> None:
    whole = len(picks) - len(picks) % LANES
    for first in range(0, len(picks), LANES):
        if first < whole:  # Most vectors lie wholly in other threads' bands.
            some = load(picks, first)
            if not simd.bits((some >= start) & (some < stop)):
                continue
        for at in range(first, min(first + LANES, len(picks))):
            cell = item(picks, at)
            if start <= cell < stop:
                counts[cell] += 1
                sums[cell] += step


def count_by_label(growth: Growth, labels: NDArray[np.unsignedinteger], label_count: int) -> Words:
    runs, steps = growth.ends.shape
    counts = np.zeros((runs, label_count, steps), np.uint32)
    for_spans(_count_by_label, runs, growth, labels, counts)
    return counts


@compiled
def _count_by_label(
    start: int, stop: int, growth: Growth, labels: NDArray[np.unsignedinteger], counts: Words
) -> None:
    for run in range(start, stop):
        cells, first = growth.cells[run], 0
        for step, end in enumerate(growth.ends[run]):
            for at in range(first, end):
                label = item(labels, item(cells, at))
                if label < counts.shape[1]:
                    counts[run, label, step] += 1
            first = end
