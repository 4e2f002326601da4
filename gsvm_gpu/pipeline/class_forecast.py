"""A forecast of all classes, and the urban growth that it holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.drivers.classes import has_code, look_up
from gsvm_gpu.grids.demand import Demand
from gsvm_gpu.grids.land import LandState
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.grids.transitions import NO_CLASS, ClassMap
from gsvm_gpu.growth.batches import AnyDevelopment
from gsvm_gpu.growth.competition import ClassAutomaton, ClassChanges
from gsvm_gpu.growth.ensemble import Development, Ensemble
from gsvm_gpu.growth.options import entering
from gsvm_gpu.pipeline.class_model import ClassModels
from gsvm_gpu.pipeline.model import FittedModels
from gsvm_gpu.pipeline.simulation import Forecast


@dataclass(frozen=True, eq=False)
class ClassForecast:
    """The runs of a simulation, and the map that they agree on. Its grids are on the device.

    In a tiled region they are tiled, and so are the automaton, the ensemble and the changes.
    """

    start: ClassMap
    state: LandState
    """The start map in its own codes."""
    urban_codes: tuple[int, ...]
    fitted: ClassModels
    demand: Demand
    automaton: ClassAutomaton
    ensemble: Ensemble
    changes: ClassChanges
    urban_suitability: Array | None
    roads: Array | None
    """At the end."""

    @property
    def is_forecast(self) -> bool:
        """False if a model learnt from any year that was then simulated."""
        return self.fitted.period[1] <= self.start.year

    @property
    def placed(self) -> int:
        return int(self.placed_by_zone.sum())

    @cached_property
    def placed_by_zone(self) -> np.ndarray:
        """Cells as (zones, transitions), as a step of `Demand.class_quotas` has them."""
        return self.automaton.placed(self.changes, self.demand.class_quotas.shape[1])

    def classes(self, run: Development | None = None) -> ClassMap:
        """The land at the end of the forecast, or of one of the ensemble's saved runs."""
        index = self.automaton.land(self.automaton.changes(run) if run else self.changes)
        return ClassMap(self.start.year + len(self.demand.cells), kept(index), self.start.codes)

    def land(self, run: Development | None = None, nodata: Array | None = None) -> Array:
        """`classes` as a grid of codes, in the type of `nodata` if that is given."""
        codes = self.start.codes
        if nodata is None:
            nodata = np.result_type(*map(np.min_scalar_type, (min(codes), max(codes)))).type(0)
        table = np.full(NO_CLASS + 1, nodata)
        # A code that only another date has may not fit the type, and is never looked up.
        table[: len(codes)] = np.array(codes).astype(table.dtype)
        return look_up(table, self.classes(run).index)

    def probability(self, code: int) -> Array:
        """The share of runs in which each cell ends in this class; 0 where it has no data."""
        return self.automaton.probability(self.ensemble, self.start.codes.index(code))

    def change_probability(self) -> Array:
        """The share of runs in which each cell changes."""
        return self.automaton.change_probability(self.ensemble)

    def change_step(self) -> Array:
        """The step, from 1, in which each cell changes, or 0."""
        return self.automaton.change_step(self.changes)

    def growth(self) -> AnyDevelopment:
        """The changes from other classes to urban ones; or with no urban class, all changes."""
        return self.automaton.growth(self.changes, self._is_counted)

    @property
    def _is_counted(self) -> np.ndarray:
        return counted_transitions(self.automaton.pairs, self.start.codes, self.urban_codes)

    def urban_view(self) -> Forecast:
        """The forecast as one of urban growth. The study must have urban classes."""
        is_urban = np.isin(self.start.codes, self.urban_codes)
        wanted = self.demand.cells[:, :, self._is_counted].sum(axis=2, keepdims=True)
        return _UrbanView(
            self.state,
            FittedModels(self.fitted.period, None),
            Demand(wanted, self.demand.description, self.demand.zones, self.demand.within),
            self.urban_suitability,
            self.automaton.gains(self.ensemble, np.flatnonzero(is_urban).tolist()),
            self.growth(),
            self.roads,
            whole=self,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _UrbanView(Forecast):
    """Unlike a forecast of urban growth alone, it can lose urban land."""

    whole: ClassForecast

    def urban(self, development: AnyDevelopment | None = None) -> Array:
        if development:
            return super().urban(development)
        return in_classes(self.whole.classes(), self.whole.urban_codes)

    def probability(self) -> Array:
        whole = self.whole
        others = np.flatnonzero(~np.isin(whole.start.codes, whole.urban_codes)).tolist()
        share = super().probability()
        share -= whole.automaton.gains(whole.ensemble, others).probability()
        return share


def counted_transitions(
    pairs: np.ndarray, codes: Sequence[int], urban_codes: Sequence[int]
) -> np.ndarray:
    """Which of `pairs` are urban growth. With no urban class, all count."""
    return entering(pairs, np.flatnonzero(np.isin(codes, urban_codes)).tolist()) | (not urban_codes)


def coded_pairs(demand: Demand, codes: Sequence[int]) -> list[tuple[int, int]]:
    """The codes from and to of each of the demand's transitions, in its order."""
    assert demand.pairs is not None
    return [(codes[source], codes[target]) for source, target in demand.pairs.tolist()]


def in_classes(land: ClassMap, codes: Collection[int]) -> Array:
    """True where the map has one of these codes."""
    return has_code(land.index, np.flatnonzero(np.isin(land.codes, list(codes))).tolist())
