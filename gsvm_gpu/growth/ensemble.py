"""The tally of many runs of any automaton, and the forecast that they agree on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, Backend, backend_of, to_host
from gsvm_gpu.backends.protocol.moore import Growth
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.agreement import ALONE, Among, agreed
from gsvm_gpu.grids.ranks import cuts_passed, float_key, shortlist
from gsvm_gpu.grids.tiles import Tiled, by_tiles, is_tiled
from gsvm_gpu.growth.amounts import COUNT_BITS, Amounts, add_by_key
from gsvm_gpu.growth.batches import AnyDevelopment, AnyGrowth, Sums, count_by_label, listed_by_tile
from gsvm_gpu.growth.batches import Development as Development
from gsvm_gpu.growth.batches import single_run as single_run
from gsvm_gpu.growth.deadlines import Deadline, settled_counts, steps_in_time

UNSCORED, STAYED, GREW = range(3)
SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)
_TOTALS_AT_ONCE = 2**20

type Watcher = Callable[[Any], None]
"""Is shown each batch of runs, on its device."""


class Reference(NamedTuple):
    """What each run is counted against. The grids may be flat."""

    truth: Array
    """uint8: UNSCORED, STAYED or GREW, as the end map says of each cell."""
    zone: Array | None = None
    """uint16: each cell's zone from 1, or 0 outside them all."""
    zones: int = 0
    """How many zones there are."""

    def on(self, backend: Backend, shape: tuple[int, int]) -> Reference:
        """The same on that device, flat, and checked against the automaton's `shape`."""

        def flat(name: str, grid: Array, dtype: type) -> Array:
            if grid.shape not in (shape, (math.prod(shape),)):
                raise InputError(f"{name} has the shape {grid.shape}; expected {shape}.")
            grid = backend.asarray(grid, dtype)
            return grid if is_tiled(grid) else grid.ravel()

        zone = None if self.zone is None else flat("zone", self.zone, np.uint16)
        return Reference(flat("truth", self.truth, np.uint8), zone, self.zones)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Sums over runs, for just the cells that some run develops.

    They are whole numbers, so sets of runs merge exactly. `outcomes` and `amounts` are small tables
    on the host, and are None unless the runs had a `Reference`. All else lies on one device.
    """

    shape: tuple[int, int]
    runs: int
    cells: Array
    """uint32: flat indices, rising."""
    counts: Array
    """uint32: in how many runs each cell develops."""
    step_sum: Array
    """uint32: the sum, over those runs, of the step in which it does."""
    saved_runs: Sequence[Development] = ()
    outcomes: NDArray[np.int64] | None = None
    """(runs, 3): each run's new cells that are UNSCORED, that STAYED and that GREW."""
    amounts: Amounts | None = None

    @property
    def backend(self) -> Backend:
        return backend_of(self.cells)

    def within(self, rows: slice) -> Ensemble:
        """On a grid of one tile, all of it."""
        return self

    def on(self, backend: Backend) -> Ensemble:
        """The same ensemble on that device."""
        cells, counts, step_sum = map(backend.asarray, self._sums)
        saved = [Development(*map(backend.asarray, run)) for run in self.saved_runs]
        return replace(self, cells=cells, counts=counts, step_sum=step_sum, saved_runs=saved)

    @property
    def _sums(self) -> tuple[Array, Array, Array]:
        return self.cells, self.counts, self.step_sum

    def merge(self, later: Ensemble) -> Ensemble:
        """These runs followed by the `later` ones, on this ensemble's device."""
        if later.shape != self.shape or (later.outcomes is None) != (self.outcomes is None):
            raise InputError(
                "These ensembles cannot be merged. They must share a grid, and both or neither "
                "must have a reference map."
            )
        later = later.on(self.backend)
        cells, counts, step_sum = add_by_key(self._sums, later._sums)
        saved = [*self.saved_runs, *later.saved_runs]
        merged = Ensemble(self.shape, self.runs + later.runs, cells, counts, step_sum, saved)
        if self.amounts is None or later.amounts is None:
            return merged
        outcomes = np.concatenate([self.outcomes, later.outcomes])
        return replace(merged, outcomes=outcomes, amounts=self.amounts.merge(later.amounts))

    def as_arrays(self) -> dict[str, NDArray]:
        """All but the saved runs, as host arrays to store."""
        names = "shape", "runs", "cells", "counts", "step_sum"
        arrays = {name: to_host(getattr(self, name)) for name in names}
        if self.outcomes is not None and self.amounts is not None:
            keys, weights = self.amounts.keys, self.amounts.weights
            arrays |= {"outcomes": self.outcomes, "amount_keys": keys, "amount_weights": weights}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Ensemble:
        """The ensemble that `as_arrays` described, on the host. Other names are ignored."""
        shape, runs = tuple(arrays["shape"].tolist()), int(arrays["runs"])
        ensemble = cls(shape, runs, arrays["cells"], arrays["counts"], arrays["step_sum"])
        if "outcomes" not in arrays:
            return ensemble
        amounts = Amounts(arrays["amount_keys"], arrays["amount_weights"])
        return replace(ensemble, outcomes=arrays["outcomes"], amounts=amounts)

    def to_grid(self, values: Array) -> Array:
        """A float32 grid with `values` at `cells`, and 0 elsewhere."""
        grid = self.backend.xp.zeros(self.shape, np.float32)
        grid.reshape(-1)[self.cells] = values.astype(np.float32, copy=False)
        return grid

    def probability(self) -> Array:
        """The share of runs that develop each cell.

        Returns
        -------
        float32 grid, on the ensemble's device. It is 0 where no run develops, as on old urban land.
        """
        return self.to_grid(self.counts.astype(np.float32) / np.float32(self.runs))

    def standard_errors(self) -> Array:
        """sqrt(p (1 - p) / (runs - 1)) for the share p of each of `cells`; NaN for a single run."""
        share = self.counts / self.runs
        return self.backend.xp.sqrt(share * (1 - share) / (self.runs - 1 or np.nan))

    def standard_error(self) -> float | None:
        """That of a typical new cell: the root mean square, with each cell weighted by its p."""
        if self.runs < 2:
            return None
        squares = float((self.counts * self.standard_errors() ** 2).sum())
        return math.sqrt(squares / max(int(self.counts.sum()), 1))

    def above(self, share: float) -> Development:
        """The cells that at least `share` of the runs develop, each in its mean step."""
        xp = self.backend.xp
        chosen = xp.flatnonzero(self.counts / self.runs >= share)
        steps = xp.rint(self.step_sum[chosen] / self.counts[chosen]).astype(np.int64)
        return Development(self.cells[chosen], steps)

    def forecast(
        self,
        demand: Array,
        suitability: Array,
        zones: Array | None = None,
        *,
        by_step: bool = True,
        later_surfaces: Mapping[int, Array] | None = None,
        early: Mapping[int, Sums] | None = None,
        rows: slice = slice(0, None),
        among: Among = ALONE,
    ) -> Development:
        """The cells that develop most often, as many as the demand if the runs reach that many.

        Ties go to the earlier mean step, then the more suitable, then a fixed scramble of the
        cells. The chosen cells, in order of mean step, are cut at each step's demand.

        Parameters
        ----------
        demand : (steps,) or (steps, zones) array
            Cells to place in each step.
        suitability : grid
            Breaks ties. NaN counts as least suitable.
        zones : grid of whole numbers from 0, optional
            Each cell's column of `demand`.
        by_step : bool
            False leaves the mean step out of the ties. Under heavy noise it is mostly chance.
        later_surfaces : grids by rising step, optional
            A cell that is not above 0 on one of them develops before that step, or not at all.
        early : EarlyCounts, optional
            For the same steps. The years before each are then settled first.
        rows, among
            If this is a tile: its place in the region, and the other tiles.

        Returns
        -------
        Development
            The cells and their steps, on the ensemble's device.
        """
        backend, xp, counts = self.backend, self.backend.xp, self.counts
        most, times, first_cell = self.runs, None, np.uint64(rows.start * self.shape[1])
        quotas = to_host(demand).astype(np.int64)
        running = np.cumsum(quotas[:, None] if quotas.ndim == 1 else quotas, axis=0).T

        def values_at(grid: Array, cells: Array) -> Array:
            there = backend_of(grid)
            return backend.asarray(there.xp.asarray(grid).ravel()[there.asarray(cells)])

        def rarity(items: Array) -> Array:
            """At equal counts, the step sum ranks as the mean step does."""
            missed = (most - counts[items]).astype(np.uint64)
            return missed << np.uint64(32) | (self.step_sum[items] * by_step).astype(np.uint64)

        def mean_step(items: Array) -> Array:
            mean = self.step_sum[items] / self.counts[items] if times is None else times[items]
            return mean.view(np.uint64)

        tie_rules = (
            lambda items: float_key(-values_at(suitability, self.cells[items]).astype(np.float64)),
            lambda items: (self.cells[items].astype(np.uint64) + first_cell) * SCRAMBLER,
        )
        zone = xp.zeros_like(self.cells) if zones is None else values_at(zones, self.cells)
        if len(zone) and int(zone.max()) >= len(running):
            raise InputError(f"zones reaches {zone.max()}, but demand has {len(running)} zones.")
        total = running.max(axis=1, initial=0)
        deadlines = [
            Deadline(
                step,
                lambda items, grid=grid: ~(values_at(grid, self.cells[items]) > 0),  # type: ignore[misc]
                early[step].within(rows)[:, self.cells] if early else None,
            )
            for step, grid in (later_surfaces or {}).items()
        ]
        if deadlines:
            sums, most = (counts, self.step_sum, self.runs), self.runs + 1
            counts, times = settled_counts(*sums, zone, running, tie_rules, deadlines, among)
        items = shortlist(counts, most, zone, total, among)
        items = items[counts[items] != 0]
        keys = mean_step, rarity, *tie_rules
        items = items[cuts_passed(items, zone[items], total[:, None], keys[1:], among) == 0]
        steps = steps_in_time(items, zone[items], running, keys, deadlines, among)
        return Development(self.cells[items], steps.astype(np.int16))


@dataclass(frozen=True, eq=False)
class TiledEnsemble:
    """An `Ensemble` for each tile of `like`."""

    like: Tiled
    runs: int
    sums: Sums
    saved_runs: Sequence[AnyDevelopment]
    outcomes = None

    @property
    def backend(self) -> Backend:
        return self.like.backend

    def on(self, backend: Backend) -> TiledEnsemble:
        return self

    def within(self, rows: slice) -> Ensemble:
        shape = rows.stop - rows.start, self.like.shape[1]
        return Ensemble(shape, self.runs, *self.sums.listed(rows))

    def probability(self) -> Array:
        return by_tiles(lambda rows: [self.within(rows).probability()], self.like, np.float32)[0]

    def forecast(
        self,
        demand: Array,
        suitability: Array,
        zones: Array | None = None,
        *,
        later_surfaces: Mapping[int, Array] | None = None,
        **options: Any,
    ) -> AnyDevelopment:
        """As `Ensemble.forecast`, over all the tiles."""

        def choose(rows: slice, among: Among) -> Development:
            return self.within(rows).forecast(
                demand,
                suitability[rows],
                None if zones is None else zones[rows],
                later_surfaces={step: grid[rows] for step, grid in (later_surfaces or {}).items()},
                rows=rows,
                among=among,
                **options,
            )

        return listed_by_tile(agreed(choose, self.like), self.like)


def entropy(share: Array) -> Array:
    """-p log2 p - (1 - p) log2 (1 - p): 0 bits where all runs agree, and 1 where half do."""
    entr = backend_of(share).scipy("special").entr
    return abs(entr(share) + entr(1 - share)) / math.log(2)


def tally(
    backend: Backend,
    shape: tuple[int, int],
    batches: Iterable[Any],
    *,
    keep: int = 0,
    reference: Reference | None = None,
    watch: Watcher | None = None,
) -> Any:
    """Sum batches of runs on their device, saving the first `keep` runs whole.

    Gives an `Ensemble`, or for tiled batches a `TiledEnsemble`, which takes no `reference`.
    """
    runs, saved_runs, sums = 0, list[Any](), Sums(backend, math.prod(shape))
    outcomes, amounts = [np.empty((0, 3), np.int64)], Amounts()
    reference = reference.on(backend, shape) if reference else None
    for growth in batches:
        sums.add(growth)
        saved_runs += [single_run(growth, run) for run in range(min(keep - runs, len(growth.ends)))]
        runs += len(growth.ends)
        if watch:
            watch(growth)
        if reference:
            outcomes.append(count_outcomes(growth, reference))
            _add_amounts(amounts, growth, reference)
    if sums.like is not None:
        return TiledEnsemble(sums.like, runs, sums, saved_runs)
    cells, counts, step_sum = sums.listed(slice(None))
    ensemble = Ensemble(shape, runs, cells, counts, step_sum, saved_runs)
    if not reference:
        return ensemble
    return replace(ensemble, outcomes=np.concatenate(outcomes), amounts=amounts)


def count_outcomes(growth: AnyGrowth, reference: Reference) -> NDArray[np.int64]:
    """`Ensemble.outcomes` of one batch. `reference` must be on the same device."""
    return to_host(count_by_label(growth, reference.truth, 3).sum(axis=2, dtype=np.int64))


def _add_amounts(amounts: Amounts, growth: Growth, reference: Reference) -> None:
    """A few runs at a time, so that no array has runs x zones x steps entries."""
    backend, (runs, steps) = backend_of(growth.cells), growth.ends.shape
    xp, zones = backend.xp, 0 if reference.zone is None else reference.zones
    slots = xp.arange((zones + 1) * steps, dtype=np.int64).reshape(zones + 1, steps) << COUNT_BITS
    at_once = max(1, _TOTALS_AT_ONCE // max(slots.size, 1))
    for first in range(0, runs if steps else 0, at_once):
        some = Growth(*(part[first : first + at_once] for part in growth))
        keys = (some.ends | slots[0]).ravel()
        if zones:
            counts = backend.moore.count_by_label(some, reference.zone, zones + 1)[:, 1:]
            run, zone = xp.nonzero(counts.any(axis=2))
            totals = xp.cumsum(counts[run, zone], axis=1, dtype=np.int64)
            keys = xp.concatenate([keys, (totals | slots[zone + 1])[totals != 0]])
        amounts.add(*map(to_host, xp.unique(keys, return_counts=True)))
