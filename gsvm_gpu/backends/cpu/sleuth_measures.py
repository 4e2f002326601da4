"""Measures of one map: the twin of kernels/sleuth_measures.cuh."""

from typing import Any

import numpy as np

from gsvm_gpu.backends.cpu.compiling import compiled, inlined
from gsvm_gpu.backends.cpu.sleuth_bits import (
    count_bits,
    eastern,
    lowest_bit,
    shift_down,
    unsigned,
    western,
)
from gsvm_gpu.backends.cpu.union_find import root
from gsvm_gpu.backends.protocol.sleuth import WORD, Field, Job, World

# For each binary digit of a bit's index, the bits in which it is set.
_INDEX_DIGITS = np.array(
    [sum(1 << bit for bit in range(WORD) if bit >> digit & 1) for digit in range(6)], np.uint64
).view(np.int64)


@inlined
def _sum_up(world: World, urban: Any, fields: Any) -> None:
    row_words = world.stride >> 6
    edges = interior = column_sum = row_sum = slope_sum = 0
    for row in range(world.rows):
        for offset in range(row_words):
            here = (row + 1) * row_words + offset
            word = urban[unsigned(here)]
            if not word:
                continue
            count = count_bits(word)
            row_sum += count * row
            column_sum += count * offset * WORD
            for digit in range(6):
                column_sum += count_bits(word & _INDEX_DIGITS[digit]) << digit
            for digit in range(8):
                slope_sum += count_bits(word & world.slope_bits[digit, unsigned(here)]) << digit
            interior += count_bits(word & world.interior[unsigned(here)])
            above, below = unsigned(here - row_words), unsigned(here + row_words)
            vacant = world.on_grid[above] & ~urban[above] | world.on_grid[below] & ~urban[below]
            vacant |= western(world.on_grid, here) & ~western(urban, here)
            vacant |= eastern(world.on_grid, here) & ~eastern(urban, here)
            edges += count_bits(word & vacant)
    fields[Field.EDGES.value] = edges
    fields[Field.COLUMN_SUM.value], fields[Field.ROW_SUM.value] = column_sum, row_sum
    fields[Field.SLOPE_SUM.value], fields[Field.INTERIOR.value] = slope_sum, interior


@inlined
def _count_clusters(world: World, urban: Any, parents: Any, above: Any) -> int:
    """Runs of cells in a row, less the joins that unite two sets of them."""
    row_words = world.stride >> 6
    runs = joins = 0
    for row in range(1, world.rows - 1):
        left = 0
        for offset in range(row_words):
            here = unsigned((row + 1) * row_words + offset)
            word = urban[here] & world.interior[here]
            starts = word & ~(word << 1 | left)
            upper, upper_starts, upper_runs = above[offset, 0], above[offset, 1], above[offset, 2]
            above[offset, 0], above[offset, 1], above[offset, 2] = word, starts, runs
            left = shift_down(word, 63)
            if not word:
                continue
            for run in range(runs, runs + count_bits(starts)):
                parents[unsigned(run)] = run
            touching = word & upper & (starts | upper_starts)
            while touching:
                through = touching ^ (touching - 1)
                touching &= touching - 1
                lower = root(parents, runs + count_bits(starts & through) - 1)
                higher = root(parents, upper_runs + count_bits(upper_starts & through) - 1)
                parents[unsigned(max(lower, higher))] = min(lower, higher)
                joins += lower != higher
            runs += count_bits(starts)
    return runs - joins


@inlined
def _mismatch(
    world: World, urban: Any, observed: Any, windows: Any, sums: Any, fields: Any
) -> None:
    """Walk down the summed-area table of the difference, keeping one row of it for each window."""
    row_words, by_column, table = world.stride >> 6, sums[-1], sums[-2]
    for row in range(1, world.rows + 1):
        for offset in range(row_words):
            word = urban[unsigned(row * row_words + offset)]
            differing = word ^ observed[unsigned(row * row_words + offset)]
            while differing:
                bit = lowest_bit(differing)
                by_column[unsigned(offset * WORD + bit)] += 2 * (word >> bit & 1) - 1
                differing &= differing - 1
        running = 0
        for column in range(world.columns):
            running += by_column[unsigned(column)]
            table[unsigned(column + 1)] = running
        for which in range(len(windows)):
            side, earlier = windows[which], sums[which]
            if row % side and row < world.rows:
                continue
            total = 0
            for block in range((world.columns + side - 1) // side):
                right = min(block * side + side, world.columns)
                so_far = table[unsigned(right)] - table[unsigned(block * side)]
                total += abs(so_far - earlier[unsigned(block)])
                earlier[unsigned(block)] = so_far
            fields[Field.MISMATCH.value + which] += total


@compiled
def measure(world: World, job: Job, urban: Any, observed: Any, fields: Any) -> None:
    """Fill `fields` from Field.EDGES on. `observed` may be empty."""
    if job.shapes:
        _sum_up(world, urban, fields)
        parents = np.empty(int(fields[Field.INTERIOR.value]), np.int32)
        above = np.zeros((world.stride >> 6, 3), np.int64)
        fields[Field.CLUSTERS.value] = _count_clusters(world, urban, parents, above)
    overlap = 0
    for index in range(len(observed)):
        overlap += count_bits(urban[index] & observed[index])
    fields[Field.OVERLAP.value] = overlap
    if len(job.windows):
        sums = np.zeros((len(job.windows) + 2, world.columns + 1), np.int32)
        _mismatch(world, urban, observed, job.windows, sums, fields)
