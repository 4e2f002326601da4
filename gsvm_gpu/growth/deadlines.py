"""The consensus of runs in which a policy starts late, such as a green belt or an incentive.

Single runs obey by themselves. But one consensus of all years would pass over land that closes, and
would date favoured land before its policy. So the years before each policy are settled first.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, backend_of
from gsvm_gpu.grids.agreement import ALONE, Among
from gsvm_gpu.grids.ranks import Key, cuts_passed
from gsvm_gpu.growth.batches import AnyGrowth, Sums, first_steps

_PHASE = 2**16  # More than any mean step.


class Deadline(NamedTuple):
    step: int
    is_closed: Callable[[Array], Array]
    """Which of some items are closed in this step, from 1, and in all later ones."""
    early: Array | None = None
    """(2, items): the runs that develop each before this step, and the sum of their steps."""


class EarlyCounts(dict[int, Sums]):
    """By step, the sums of the growth before it. It watches the runs."""

    def __init__(
        self,
        backend: Backend,
        size: int,
        steps: Iterable[int],
        also: Callable[[Any], None] | None = None,
    ) -> None:
        super().__init__({step: Sums(backend, size) for step in steps})
        self._also = also

    def watch(self, growth: AnyGrowth) -> None:
        for step, sums in self.items():
            sums.add(first_steps(growth, step))
        if self._also:
            self._also(growth)


def settled_counts(
    counts: Array,
    step_sum: Array,
    runs: int,
    zone: Array,
    running: NDArray[np.int64],
    keys: Sequence[Key],
    deadlines: Sequence[Deadline],
    among: Among = ALONE,
) -> tuple[Array, Array]:
    """`counts` once the steps before each deadline are settled, and floats that rank in time.

    What the consensus of those steps takes gets `runs` + 1, and what else closes gets none. Without
    `early` counts, an item that closes only has to fit in their demand. `zone` is each item's row
    of `running`, the demand up to each step, and `keys` break ties.
    """
    xp, counts = backend_of(counts).xp, counts.copy()
    times, was_taken = step_sum / counts + len(deadlines) * _PHASE, xp.zeros(len(counts), bool)
    for number, (step, is_closed, early) in enumerate(deadlines):
        closed = is_closed(xp.arange(len(counts)))
        votes = (counts * closed if early is None else early[0]) * (counts != 0)
        lack = xp.where(was_taken, 0, runs + 1 - votes.astype(np.int64)).astype(np.uint64)
        is_taken = xp.zeros(len(counts), bool)
        items, cuts = xp.flatnonzero(votes != 0), running[:, step - 1 : step]
        passed = cuts_passed(items, zone[items], cuts, (lack.__getitem__, *keys), among)
        is_taken[items] = passed == 0
        counts *= is_taken | ~closed
        if early is not None:
            new = xp.flatnonzero(is_taken & ~was_taken)
            counts[new], times[new] = runs + 1, early[1][new] / early[0][new] + number * _PHASE
        was_taken = is_taken
    return counts, times


def steps_in_time(
    items: Array,
    zone: Array,
    running: NDArray[np.int64],
    keys: Sequence[Key],
    deadlines: Sequence[Deadline],
    among: Among = ALONE,
) -> Array:
    """The step of each of `items`, in the order of `keys` as far as the deadlines allow."""
    xp = backend_of(items).xp
    steps, left = xp.zeros(len(items), np.int64), xp.arange(len(items))
    for step, is_closed, _ in (*reversed(deadlines), (0, None, None)):
        closed_first = [lambda some, test=is_closed: (~test(some)).astype(np.uint64)] * bool(step)
        steps[left] = cuts_passed(items[left], zone[left], running, (*closed_first, *keys), among)
        left = left[steps[left] < step]
    return steps
