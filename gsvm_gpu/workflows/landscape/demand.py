"""A study's demand, from a number, a rule, a table or a population series."""

from functools import reduce
from itertools import pairwise
from operator import and_
from pathlib import Path

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.demand import (
    Demand,
    apportion,
    from_milestones,
    from_population,
    spread,
    trend,
)
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.io.study.simulate import DemandSpec, SimulateSettings
from gsvm_gpu.io.tables import list_codes, match_key, read_series
from gsvm_gpu.pipeline.region import Region
from gsvm_gpu.progress import note

_SQUARE_METRES = {"m2": 1.0, "ha": 1e4, "km2": 1e6}
_SAME_GROUND = 0.99

Series = dict[int, float]


class DemandResolver:
    """Each rule gives a row of yearly cells for every zone, or one row for the whole region."""

    def __init__(self, region: Region, settings: SimulateSettings) -> None:
        self.region, self.asked, self.per_zone = region, settings.demand, settings.per_zone
        self.period = self.start, self.end = settings.period
        self.past = [year for year in region.years if year <= self.start]
        self.source = f"{region.name}: simulate.demand"

    def resolve(self) -> Demand:
        within = None
        if isinstance(self.asked, DemandSpec):
            rows, origin = self._from_spec(self.asked)
        elif isinstance(self.asked, int):
            rows, origin = self._divided(spread(self.asked, self.period)), "as given"
        elif self.asked == "trend":
            rows, origin = self._from_trend()
        else:
            rows = [spread(cells, self.period) for cells in self._gains(self.start, self.end)]
            origin, (start, end) = "the gain on the end map", map(self.region.state, self.period)
            within = end.valid if (start.developable & ~end.valid).any() else None
        cells, names = np.array(rows, np.int64).T[..., None], self._zone_names()
        said = f"{cells.sum():,} cells from {self.start} to {self.end}: {origin}"
        return Demand(cells, f"{said}, in {len(names)} zones" if names else said, names, within)

    def _zone_names(self) -> tuple[str, ...]:
        if not self.per_zone:
            return ()
        if not self.region.zones:
            raise InputError(f"{self.source} is by zone, but the study has no [zones] table.")
        return self.region.zones.names

    def _count(self, cells: Array) -> np.ndarray:
        if not (zones := self.region.zones if self.per_zone else None):
            return np.array([count_cells(cells)])
        counts = count_classes(zones.index, cells)
        return np.array([counts.get(number + 1, 0) for number in range(len(zones.names))])

    def _gains(self, first: int, second: int) -> np.ndarray:
        return self._count(self.region.state(first).developable & self.region.state(second).urban)

    def _urban_totals(self, years: list[int]) -> np.ndarray:
        """Shaped (zones, years). Where maps cover different ground, only the ground they share."""
        seen = reduce(and_, (self.region.state(year).valid for year in years))
        urban = (self.region.state(year).urban for year in years)
        whole, shared = np.transpose(
            [(self._count(u), self._count(u & seen)) for u in urban], (1, 2, 0)
        )
        if (shared.sum(axis=0) >= _SAME_GROUND * whole.sum(axis=0)).all():
            return whole
        note("The land maps cover different ground; past growth is measured where all have data.")
        return shared

    def _from_trend(self) -> tuple[list[np.ndarray], str]:
        rates = np.array([trend(self.past, totals) for totals in self._urban_totals(self.past)])
        gains = sum(self._gains(*pair).sum() for pair in pairwise(self.past))
        if rates.max() <= 0:
            note(
                f"Urban land did not grow from {self.past[0]} to {self.start}: the trend adds none."
            )
        rows = [spread(max(rate, 0) * (self.end - self.start), self.period) for rate in rates]
        return rows, (
            f"the trend since {self.past[0]}, a net {rates.sum():,.0f} cells a year "
            f"(the gross gain was {gains / (self.start - self.past[0]):,.0f} a year)"
        )

    def _divided(self, yearly: np.ndarray) -> list[np.ndarray]:
        """Share a region's demand as the zones shared its last growth, or else by open land."""
        if not self.per_zone:
            return [yearly]
        weights = self._gains(*self.past[-2:]) if len(self.past) > 1 else np.zeros(1)
        if not weights.any():
            free, excluded = self.region.state(self.start).developable, self.region.excluded
            weights = self._count(free if excluded is None else free & ~excluded)
        if not weights.any():
            raise InputError(f"{self.source} is per zone, but no zone holds open land.")
        owed = apportion(int(yearly.sum()), weights)
        columns = []
        for cells in yearly:
            columns.append(apportion(int(cells), owed) if cells else np.zeros_like(owed))
            owed -= columns[-1]
        return list(np.transpose(columns))

    def _from_spec(self, spec: DemandSpec) -> tuple[list[np.ndarray], str]:
        given = spec.table or spec.population
        if isinstance(given, Path):
            self.source = str(given)
            series = read_series(given, spec.column, counts=spec.unit == "cells")
        elif given:
            series = {"": given}
        else:
            series = {
                match_key(zone): {self.end: size} for zone, size in (spec.zones or {}).items()
            }
        divide, self.per_zone = self.per_zone, "" not in series
        each = self._by_zone(series) if self.per_zone else [series[""]]
        if spec.population:
            rows, origin = self._from_population(spec, each)
        else:
            rows = [self._from_table(spec, table) for table in each]
            origin = f"from {given.name}" if isinstance(given, Path) else "as given"
        if divide and not self.per_zone:
            self.per_zone = True
            rows = self._divided(rows[0])
        return rows, origin

    def _by_zone(self, series: dict[str, Series]) -> list[Series]:
        names = self._zone_names()
        keys = list(map(match_key, names))
        if unknown := [zone for zone in series if zone not in keys]:
            raise InputError(
                f"{self.source} names the zone {unknown[0]!r}; the zones on the grid are "
                f"{list_codes(names)}."
            )
        if idle := [name for name, key in zip(names, keys, strict=True) if key not in series]:
            note(f"No demand is given for the zones {list_codes(idle)}, so they will not grow.")
        return [series.get(key, {}) for key in keys]

    def _check_years(self, series: Series, first: int | None) -> None:
        if max(series) < self.end or (first and min(series) > first):
            wanted = f"{first} to {self.end}" if first else f"up to {self.end}"
            raise InputError(
                f"{self.source} runs from {min(series)} to {max(series)}; expected years {wanted}. "
                "Add rows, or shorten simulate.period."
            )

    def _from_table(self, spec: DemandSpec, table: Series) -> np.ndarray:
        if not table:
            return spread(0, self.period)
        self._check_years(table, None)
        years = sorted(table)
        area = np.array([table[year] for year in years])
        if not spec.cumulative:
            area = area.cumsum()
        stated = "cumulative" in spec.model_fields_set
        level = len(area) > 1 and area[0] > 0 and not np.ptp(area) and not stated
        if level or (np.diff(area) < 0).any():
            raise InputError(
                f"{self.source} {'never rises' if level else 'falls'} from year to year; expected "
                "running totals of new land. If each row is the land added since the row before, "
                "write demand = { table = ..., cumulative = false }."
            )
        if years[0] <= self.start:
            area -= np.interp(self.start, years, area)
        if spec.unit != "cells":
            area *= _SQUARE_METRES[spec.unit] / self.region.grid.cell_area
        added = {year: cells for year, cells in zip(years, area, strict=True) if year > self.start}
        return from_milestones(added, self.period)

    def _from_population(
        self, spec: DemandSpec, each: list[Series]
    ) -> tuple[list[np.ndarray], str]:
        for people in filter(None, each):
            self._check_years(people, self.start)
        hectares = self.region.grid.cell_area / 1e4
        if spec.people_per_hectare:
            rates = np.full(len(each), 1 / (spec.people_per_hectare * hectares))
        else:
            rates = self._cells_per_person(each)
        rows = [
            from_population(people, rate, self.period) if people else spread(0, self.period)
            for people, rate in zip(each, rates, strict=True)
        ]
        density = (
            f" at {1 / (rates[0] * hectares):,.4g} a hectare"
            if len(rates) == 1 and rates[0]
            else ""
        )
        return rows, f"land for new people{density}"

    def _cells_per_person(self, each: list[Series]) -> np.ndarray:
        """The land that each new person took on past maps, or else what each holds at the start."""
        years = [
            year for year in self.past if year >= max(min(people) for people in each if people)
        ]
        rates = np.zeros(len(each))
        for zone, (people, cells) in enumerate(zip(each, self._urban_totals(years), strict=True)):
            if not people:
                continue
            counts = np.interp(years, sorted(people), [people[year] for year in sorted(people)])
            if not counts[-1]:
                raise InputError(
                    f"{self.source} has no people in {self.start}. Give people_per_hectare."
                )
            marginal = trend(counts.tolist(), cells) if np.ptp(counts) else 0
            rates[zone] = marginal if marginal > 0 else cells[-1] / counts[-1]
        return rates
