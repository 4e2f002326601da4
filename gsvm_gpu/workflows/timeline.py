"""A forecast year by year: the map at its start, and when each cell changes to what."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gsvm_gpu.backends import Array, to_host
from gsvm_gpu.grids.layer import strips
from gsvm_gpu.grids.legend import Legend
from gsvm_gpu.grids.tiles import by_rows, cellwise, over_bands
from gsvm_gpu.io.geotiff import class_type
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.workflows import map_styles
from gsvm_gpu.workflows.class_outputs import mapped_codes
from gsvm_gpu.workflows.landscape import Landscape

_BAND_CELLS = 1 << 22


def change_years(forecast: Forecast | ClassForecast) -> Array:
    """The year in which each cell changes, or 0."""
    if not isinstance(forecast, ClassForecast):
        return forecast.year()
    start = np.int16(forecast.start.year)
    return cellwise(lambda steps: (steps > 0) * start + steps, forecast.change_step())


@dataclass(frozen=True, eq=False)
class Timeline:
    """Grids on the host, in the codes of land.tif or, for urban growth alone, of growth.tif."""

    start: Array
    end: Array
    """Read only where cells change."""
    years: Array
    nodata: int
    legend: Legend

    @classmethod
    def of(cls, land: Landscape, forecast: Forecast | ClassForecast) -> Self:
        years = to_host(change_years(forecast))
        if isinstance(forecast, ClassForecast):
            legend = land.legend.of(mapped_codes(land, forecast))
            kind, nodata = class_type(legend.names)
            table = np.full(256, nodata, kind)
            table[: len(forecast.start.codes)] = forecast.start.codes
            maps = (to_host(each.index) for each in (forecast.start, forecast.classes()))
            start, end = (cellwise(table.__getitem__, index) for index in maps)
            return cls(start, end, years, nodata, legend)
        legend = map_styles.growth_style(land.settings.period).legend or Legend()
        valid, urban = map(land.backend.download_mask, (forecast.start.valid, forecast.start.urban))
        start = cellwise(np.where, valid, urban, np.uint8(255))
        return cls(start, cellwise(_all_new, start), years, 255, legend)

    def at(self, year: int) -> Array:
        def codes(rows: slice) -> np.ndarray:
            years = self.years[rows]
            return np.where((years > 0) & (years <= year), self.end[rows], self.start[rows])

        return by_rows(codes, self.start, self.start.dtype)

    def thumbnail(self, step: int) -> Self:
        """Every `step`-th row and column, with each class as its place in the legend, from 1."""
        known = np.array(list(self.legend.names))
        start, end, years = (grid[::step, ::step] for grid in (self.start, self.end, self.years))
        start, end = (
            np.where(codes == self.nodata, 0, known.searchsorted(codes) + 1).astype(np.uint8)
            for codes in (start, end)
        )
        return replace(self, start=start, end=end, years=years.copy(), nodata=0)

    def changes(self, areas: Array | None) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """Each band of rows, and its cells that change. The bands do not depend on any tiles.

        They have their flat index "cell", their "year", any "area", and as "kind" the places in the
        legend of their classes: that before, times the number of classes, plus that after.
        """
        known, width = np.array(list(self.legend.names)), self.start.shape[1]

        def listed(rows: slice) -> tuple[slice, dict[str, np.ndarray]]:
            years = self.years[rows]
            at = np.nonzero(years)
            before, after = (known.searchsorted(grid[rows][at]) for grid in (self.start, self.end))
            found = {"cell": (at[0] + rows.start) * width + at[1], "year": years[at]}
            found["kind"] = (before * len(known) + after).astype(np.int32)
            return rows, found | ({} if areas is None else {"area": areas[rows][at]})

        return over_bands(listed, strips(self.start.shape, _BAND_CELLS), self.start)


def _all_new(codes: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.uint8(map_styles.NEW_URBAN), codes.shape)
