"""The options of a map of all classes: each a cell, and a transition that it could take."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Array, backend_of, get_backend, to_host
from gsvm_gpu.backends.protocol.competition import (
    FORBIDDEN,
    GROUP_FIELDS,
    LEVELS_PER_UNIT,
    TILE,
)
from gsvm_gpu.backends.protocol.moore import SEGMENT
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import Areas
from gsvm_gpu.grids.transitions import NO_CLASS, Surfaces
from gsvm_gpu.growth.ensemble import (
    GREW,
    STAYED,
    UNSCORED,
    Development,
    Ensemble,
    Reference,
)

WRONG_CLASS = 3
"""The truth of an option whose cell changed to another class. `Ensemble.outcomes` omits these."""
_MAX_OPTIONS = 2**32 - 2**20
TOP_LEVEL = 2**15 - 1


class ClassChanges(NamedTuple):
    """The cells that change, as flat indices, with the step and the transition of each."""

    cells: Array
    steps: Array
    transitions: Array
    """Rows of the automaton's `pairs`."""


class Options:
    """Lays the options out as a `CompetitionWorld` needs them, and turns tallies of them into maps.

    The parameters are those of `ClassAutomaton`.
    """

    def __init__(
        self,
        start: Array,
        surfaces: Sequence[Surfaces],
        *,
        zones: Array | None = None,
        device: str = "auto",
        rows: slice = slice(0, None),
    ) -> None:
        self._backend = backend = get_backend(device)
        xp, self.pairs = backend.xp, surfaces[0].pairs
        around = backend.asarray(start, np.uint8)
        self._start, self._first_cell = around[rows], 0
        if around.ndim != 2 or (zones is not None and zones.shape != self._start.shape):
            raise InputError(f"start has the shape {start.shape}; expected a grid, as zones is.")
        codes = self.pairs @ (NO_CLASS, 1)
        if (np.diff(codes) <= 0).any() or (self.pairs[:, 0] == self.pairs[:, 1]).any():
            raise InputError(f"pairs is {self.pairs.tolist()}; expected distinct, sorted changes.")
        self._zone = None if zones is None else backend.asarray(zones, np.uint16).ravel()
        self._zones = 1 if self._zone is None else int(self._zone.max()) + 1
        sources, firsts, counts = np.unique(self.pairs[:, 0], return_index=True, return_counts=True)
        lengths = np.array([len(surfaces[0].cells[source]) for source in sources], np.int64)
        self._edges = np.append(0, np.repeat(lengths, counts).cumsum())
        if max(self._edges[-1], np.prod(np.add(start.shape, 3 * TILE))) > _MAX_OPTIONS:
            raise InputError(
                f"The transitions have {self._edges[-1]:,} cells to choose from in all; the limit "
                f"is {_MAX_OPTIONS:,}. Merge some classes, or use larger cells."
            )
        places = np.append(0, lengths.cumsum())
        self._first_option = self._edges[:-1] - np.repeat(places[:-1], counts)
        targets, self._target_plane = np.unique(self.pairs[:, 1], return_inverse=True)
        self._planes = _bit_planes(around, targets)
        self._cells = xp.empty(int(places[-1]), np.uint32)
        self._levels = xp.zeros((len(surfaces), int(self._edges[-1]) + SEGMENT), np.int16)
        groups, plane_of = [], {target: plane for plane, target in enumerate(targets)}
        for source, first, count, place in zip(sources, firsts, counts, places, strict=False):
            cells = backend.asarray(surfaces[0].cells[source], np.uint32)
            order, bounds = self._by_zone(cells)
            self._cells[place : place + len(cells)] = cells[order]
            for transition in range(first, first + count):
                for levels, each in zip(self._levels, surfaces, strict=True):
                    scores = backend.asarray(each.scores[transition], np.float32)
                    if scores.shape != cells.shape:
                        raise InputError(
                            f"Transition {transition} has scores of the shape {scores.shape}; "
                            f"expected {cells.shape}, as its cells."
                        )
                    levels[self._options_of(transition)] = _as_levels(scores)[order]
            groups += [
                (*span, first, count, zone * len(codes) + first, plane_of.get(source, -1))
                for zone, span in enumerate(pairwise(place + bounds))
                if span[0] < span[1]
            ]
        self._columns = start.shape[1]
        row, column = xp.divmod(self._cells, np.uint32(max(self._columns, 1)))
        row += np.uint32(rows.start)
        tile = (row // TILE + 1) * np.uint32(tiles_across(self._columns)) + column // TILE + 1
        self._windows = tile << 4 | (row & 3) << 2 | column & 3
        self._groups = np.array(groups, np.int64).reshape(-1, len(GROUP_FIELDS))

    @property
    def size(self) -> int:
        """How many options there are."""
        return int(self._edges[-1])

    def _by_zone(self, cells: Array) -> tuple[Array | slice, NDArray[np.int64]]:
        """The order that sorts cells by zone, and where each zone then starts."""
        if self._zone is None:
            return slice(None), np.array([0, len(cells)])
        xp, zone = self._backend.xp, self._zone[cells]
        order = xp.argsort(zone, kind="stable")
        return order, to_host(xp.searchsorted(zone[order], xp.arange(self._zones + 1)))

    def _options_of(self, transition: int) -> slice:
        return slice(*self._edges[transition : transition + 2].tolist())

    def _cells_of(self, transition: int) -> Array:
        first, stop = self._edges[transition : transition + 2] - self._first_option[transition]
        return self._cells[int(first) : int(stop)]

    def reference(self, end: Array | None = None, zones: Areas | None = None) -> Reference:
        """What the `end` map, of class numbers, says of each option, and the zone of each."""
        xp, size = self._backend.xp, int(self._edges[-1])
        truth, zone = xp.zeros(size, np.uint8), xp.zeros(size if zones else 0, np.uint16)
        for transition, (source, target) in enumerate(self.pairs.tolist()):
            own, cells = self._options_of(transition), self._cells_of(transition)
            if end is not None:
                meanings = np.full(NO_CLASS + 1, WRONG_CLASS, np.uint8)
                meanings[[NO_CLASS, source, target]] = UNSCORED, STAYED, GREW
                truth[own] = self._backend.asarray(meanings)[end.ravel()[cells]]
            if zones:
                zone[own] = zones.index.ravel()[cells]
        return Reference(truth, zone, len(zones.names)) if zones else Reference(truth)

    def labels(self, grid: Array | None, count: int, is_counted: NDArray[np.bool_]) -> Array:
        """Each option's label from a `grid` of `count` labels, or with none the last label.

        The options of a transition that is not counted get a label beyond them all.
        """
        labels = self._backend.xp.full(
            int(self._edges[-1]), count, np.uint8 if count < 256 else np.uint16
        )
        for transition in np.flatnonzero(is_counted).tolist():
            own = count - 1 if grid is None else grid.ravel()[self._cells_of(transition)]
            labels[self._options_of(transition)] = own
        return labels

    def _places(self, options: Array) -> tuple[Array, Array]:
        """The place of each option's cell in the list, and its transition."""
        send = self._backend.asarray
        transitions = self._backend.xp.searchsorted(send(self._edges[1:]), options, side="right")
        return options - send(self._first_option)[transitions], transitions

    def changes(self, run: Development) -> ClassChanges:
        """What one of an ensemble's `saved_runs` changes."""
        places, transitions = self._places(run.cells)
        return ClassChanges(self._cells[places], run.steps, transitions)

    def _quota_of(self, cells: Array, transitions: Array) -> Array:
        zone = 0 if self._zone is None else self._zone[cells].astype(np.int64)
        return transitions + zone * len(self.pairs)

    def placed(self, changes: ClassChanges, zones: int | None = None) -> NDArray[np.int64]:
        """The changes as (zones, transitions), on the host."""
        shape = zones or self._zones, len(self.pairs)
        if not len(changes.cells):
            return np.zeros(shape, np.int64)
        quota = self._quota_of(changes.cells, changes.transitions)
        return to_host(self._backend.xp.bincount(quota, minlength=shape[0] * shape[1])).reshape(
            shape
        )

    def land(self, changes: ClassChanges) -> Array:
        """The start map with these changes."""
        land, targets = self._start.copy(), self._backend.asarray(self.pairs[:, 1], np.uint8)
        land.reshape(-1)[changes.cells] = targets[changes.transitions]
        return land

    def change_step(self, changes: ClassChanges) -> Array:
        """An int16 grid of the step, from 1, in which each cell changes, or 0."""
        steps = self._backend.xp.zeros(self._start.shape, np.int16)
        steps.reshape(-1)[changes.cells] = changes.steps + np.int16(1)
        return steps

    def growth(self, changes: ClassChanges, is_counted: NDArray[np.bool_]) -> Development:
        """The cells that change by some transitions."""
        xp = self._backend.xp
        kept = xp.flatnonzero(self._backend.asarray(is_counted)[changes.transitions])
        kept = kept[xp.argsort(changes.cells[kept])]
        return Development(changes.cells[kept], changes.steps[kept])

    def _parts(self, ensemble: Ensemble) -> list[slice]:
        """Where each transition's options lie in an ensemble."""
        edges = self._backend.asarray(self._edges, np.uint32)
        found = to_host(self._backend.xp.searchsorted(ensemble.cells, edges)).tolist()
        return [slice(*span) for span in pairwise(found)]

    def _summed(self, ensemble: Ensemble, values: Array, is_counted: NDArray[np.bool_]) -> Array:
        """A flat uint32 grid: an ensemble's `values`, added up over some transitions."""
        total, parts = self._backend.xp.zeros(self._start.size, np.uint32), self._parts(ensemble)
        for transition in np.flatnonzero(is_counted).tolist():
            own, first = parts[transition], np.uint32(self._edges[transition])
            total[self._cells_of(transition)[ensemble.cells[own] - first]] += values[own]
        return total

    def _share(self, counts: Array, runs: int) -> Array:
        return (counts.astype(np.float32) / np.float32(runs)).reshape(self._start.shape)

    def probability(self, ensemble: Ensemble, number: int) -> Array:
        """A float32 grid of the share of runs in which each cell ends in this class."""
        moved = self._summed(ensemble, ensemble.counts, (self.pairs == number).any(axis=1))
        is_own = self._start.ravel() == number
        counts = self._backend.xp.where(is_own, np.uint32(ensemble.runs) - moved, moved)
        return self._share(counts, ensemble.runs)

    def change_probability(self, ensemble: Ensemble) -> Array:
        """A float32 grid of the share of runs in which each cell changes."""
        every = np.ones(len(self.pairs), bool)
        return self._share(self._summed(ensemble, ensemble.counts, every), ensemble.runs)

    def gains(self, ensemble: Ensemble, numbers: Sequence[int]) -> Ensemble:
        """The ensemble, by cell, of the changes from any other class into one of these."""
        return self.by_cell(ensemble, entering(self.pairs, numbers))

    def by_cell(self, ensemble: Ensemble, is_counted: NDArray[np.bool_] | None = None) -> Ensemble:
        """The ensemble of the cells that change, by some transitions or by any."""
        xp = self._backend.xp
        is_counted = np.ones(len(self.pairs), bool) if is_counted is None else is_counted
        counts = self._summed(ensemble, ensemble.counts, is_counted)
        cells = xp.flatnonzero(counts != 0)
        sums = counts[cells], self._summed(ensemble, ensemble.step_sum, is_counted)[cells]
        saved = [self.growth(self.changes(run), is_counted) for run in ensemble.saved_runs]
        return Ensemble(self._start.shape, ensemble.runs, cells.astype(np.uint32), *sums, saved)


def entering(pairs: NDArray[np.int64], numbers: Sequence[int]) -> NDArray[np.bool_]:
    """Which transitions lead from any other class into one of these."""
    is_inside = np.isin(pairs, numbers)
    return is_inside[:, 1] & ~is_inside[:, 0]


def tiles_across(columns: int) -> int:
    """`CompetitionWorld.tiles_across`."""
    return -(-columns // TILE) + 2


def _as_levels(scores: Array) -> Array:
    xp = backend_of(scores).xp
    levels = xp.rint(xp.clip(scores, -32, 32) * np.float32(LEVELS_PER_UNIT))
    levels = xp.clip(levels, -TOP_LEVEL, TOP_LEVEL)
    return xp.where(scores > -np.inf, levels, np.float32(FORBIDDEN)).astype(np.int16)


def _bit_planes(start: Array, numbers: NDArray[np.int64]) -> Array:
    """`CompetitionWorld.planes` for these classes."""
    xp, (rows, columns) = backend_of(start).xp, start.shape
    down, across = tiles_across(rows), tiles_across(columns)
    padded = xp.full(((down + 1) * TILE, (across + 1) * TILE), NO_CLASS, np.uint8)
    padded[TILE + 2 :, TILE + 2 :][:rows, :columns] = start
    planes = xp.empty((len(numbers), down, across, 8), np.uint8)
    for plane, number in zip(planes, numbers.tolist(), strict=True):
        # The product gathers four bytes of 0 or 1 into four bits.
        fours = ((padded == number).view(np.uint32) * np.uint32(0x01020408) >> 24).astype(np.uint8)
        eights = fours[:, :-1] | fours[:, 1:] << 4
        for row in range(8):
            plane[..., row] = eights[row::TILE][:down]
    return xp.ascontiguousarray(planes.view(np.uint64).reshape(len(numbers), down * across).T)
