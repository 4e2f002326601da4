"""What the pipeline needs of an automaton."""

from collections.abc import Sequence
from typing import Protocol

from gsvm_gpu.backends import Array
from gsvm_gpu.growth.ensemble import Ensemble, Integers, Reference


class Simulator(Protocol):
    """An automaton that has its start map, rule and seed."""

    def simulate(
        self,
        surfaces: Sequence[Array],
        quotas: Integers | None,
        runs: range,
        *,
        keep: int = 0,
        reference: Reference | None = None,
    ) -> Ensemble:
        """Tally the runs with these numbers, on the automaton's device.

        `surfaces` holds a suitability grid for each stage, on that device. `quotas` is the cells to
        place, as (steps, zones) on the host, or None if the automaton decides that itself.
        The first `keep` runs are saved whole, and every run is counted against `reference`.
        """
