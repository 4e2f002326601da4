"""A study's classes as counts of cells, and the Markov chain of its calibration period."""

from collections import Counter
from functools import cached_property
from typing import Protocol

import numpy as np

from gsvm_gpu.backends import backend_of, to_host
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import Areas
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.grids.markov import project, transition_probabilities
from gsvm_gpu.grids.tiles import over_tiles
from gsvm_gpu.grids.transitions import NO_CLASS, ClassMap, Steering
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.study.simulate import SQUARE_METRES_IN
from gsvm_gpu.io.tables import list_codes
from gsvm_gpu.pipeline.region import Region

_POOR_ROOT = 0.02


class Place(Region, Protocol):
    study: Study


class ClassChain:
    """What every kind of demand by class starts from. Without `per_zone`, there is one zone."""

    def __init__(self, land: Place) -> None:
        self.land, self.settings = land, land.study.simulate
        self.period = self.start, self.end = self.settings.period
        self.codes, self.allowed = land.class_codes, land.allowed_transitions
        self.per_zone, self.source = self.settings.per_zone, f"{land.name}: simulate.demand"
        self.doubts: list[str] = []

    @cached_property
    def _zones(self) -> Areas | None:
        if self.per_zone and not self.land.zones:
            raise InputError(
                f"{self.source} is by zone, but the study has no [zones] table. Add one."
            )
        return self.land.zones if self.per_zone else None

    def _name(self, number: int) -> str:
        return self.land.legend.name(self.codes[number])

    def _where(self, zone: int) -> str:
        return f" in the zone {self._zones.names[zone]}" if self._zones else ""

    def _listed(self, counts: np.ndarray) -> str:
        """Flows of a (from, to) table, for a message."""
        pairs = np.argwhere(counts)[np.argsort(-counts[counts != 0], kind="stable")]
        return list_codes(
            [f"{self._name(a)} to {self._name(b)} ({counts[a, b]:,})" for a, b in pairs]
        )

    def _counts(self, first: int, second: int) -> np.ndarray:
        """Cells by (zone, from, to). With zones, row 0 is the land outside them all."""
        maps, classes = map(self.land.classes, (first, second)), len(self.codes)
        return self.land.store.call(_count_changes, *maps, self._zones, classes)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Cells at the start, by (zone, class)."""
        return self._counts(self.start, self.start).sum(axis=2)[bool(self._zones) :]

    def _shares(self, years: int) -> tuple[np.ndarray, float]:
        """Markov probabilities over these years by (zone, from, to), and their root's error."""
        first, second = self.land.settings.calibration_period
        counts = self._counts(first, second)
        # A class that a zone lacked changes as it did in the whole region.
        counts = np.where(counts.any(axis=2, keepdims=True), counts, counts.sum(axis=0))
        matrices = transition_probabilities(counts[bool(self._zones) :], self.allowed)
        found = [project(each, years / (second - first), self.allowed) for each in matrices]
        shares, errors = map(np.array, zip(*found, strict=True))
        error = float(np.average(errors, weights=self._sizes.sum(axis=1) + 1e-9))
        if error > _POOR_ROOT:
            self.doubts.append(
                f"No steady yearly change gives the transitions of {first}-{second}, so their "
                f"shares for {years} years are out by up to {error:.2g}. For an exact Markov "
                f"demand, simulate a multiple of {second - first} years."
            )
        return shares, error

    def _cells_in(self, unit: str | None) -> float:
        return SQUARE_METRES_IN[unit] / self.land.grid.cell_area if unit in SQUARE_METRES_IN else 1

    def _number(self, code: int) -> int:
        if code not in self.codes:
            present = [self.land.legend.name(each) for each in sorted(self.codes)]
            raise InputError(
                f"{self.source} asks for {self.land.legend.name(code)}, which is on none of the "
                f"land maps. They have {list_codes(present)}."
            )
        return self.codes.index(code)

    @cached_property
    def _groups(self) -> tuple[np.ndarray, ...]:
        """The start map's cells, in groups that have one zone, one class and the same exclusions.

        It gives each group's zone (-1 outside them all), class, size and the classes open to it.
        """
        steering, start = self.land.steering, self.land.classes(self.start)
        zone, number, sizes, is_closed = _count_groups(start, self._zones, steering)
        is_open = self.allowed[number] & (zone >= 0)[:, None]
        for each, closed in zip(steering, is_closed, strict=True):
            is_open &= ~(each.applies[number] & closed[:, None])
        return zone, number, sizes, is_open

    def _region_shares(self, years: int) -> np.ndarray:
        """Above 0 for the flows that the whole region's chain can hold after these years."""
        first, second = self.land.settings.calibration_period
        matrix = transition_probabilities(self._counts(first, second).sum(axis=0), self.allowed)
        return np.linalg.matrix_power(matrix + np.eye(len(matrix)), -(-years // (second - first)))


def _count_changes(
    before: ClassMap, after: ClassMap, zones: Areas | None, classes: int
) -> np.ndarray:
    backend, side = backend_of(before.index), classes + 1

    def count(tile: slice) -> np.ndarray:
        xp, first, second = backend.xp, before.index[tile], after.index[tile]
        zone = zones.index[tile] if zones else None
        counts = xp.zeros((1 + len(zones.names if zones else ())) * side**2, np.int64)
        for rows in strips(first.shape, backend.window_cells(1 << 17)):
            keys = xp.minimum(first[rows], classes).astype(np.uint32) * np.uint32(side)
            keys += xp.minimum(second[rows], classes)
            if zone is not None:
                keys += zone[rows].astype(np.uint32) * np.uint32(side**2)
            backend.measures.add_counts(counts, keys.ravel())
        return to_host(counts).reshape(-1, side, side)[:, :classes, :classes]

    return sum(over_tiles(count, before.index))  # type: ignore[return-value]


def _count_groups(
    start: ClassMap, zones: Areas | None, steering: list[Steering]
) -> tuple[np.ndarray, ...]:
    """The zone, class and size of each group of like cells, and whether each grid closes it."""
    if len(steering) > 40:
        raise InputError(
            f"The exclusions and incentives name {len(steering)} different sets of transitions "
            "with from and to; with totals by class, the limit is 40. Merge some of them."
        )

    def count(rows: slice) -> dict[int, int]:
        index = start.index[rows]
        valid = index != NO_CLASS
        keys = index[valid].astype(np.uint64 if len(steering) > 8 else np.uint32)
        if zones:
            keys |= zones.index[rows][valid].astype(keys.dtype) << 8
        for grid in (each.grid[rows] for each in steering):
            keys = keys << 1 | (grid if grid.dtype == bool else ~(grid > 0))[valid]
        counted = backend_of(index).xp.unique(keys, return_counts=True)
        return dict(zip(*(each.tolist() for each in counted), strict=True))

    counts, closed = Counter[int](), list[np.ndarray]()
    for own in over_tiles(count, start.index):
        counts.update(own)
    found, sizes = np.array(sorted(counts.items()), np.uint64).reshape(-1, 2).T
    for _ in steering:
        closed.insert(0, found % 2 == 1)
        found //= 2
    zone, number = np.divmod(found.astype(np.int64), 256)
    return zone - bool(zones), number, sizes.astype(np.int64), np.array(closed)
