"""A sweep's new cells by setting, zone and year: on each setting's map, and over its runs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gsvm_gpu.growth.amounts import Amounts
from gsvm_gpu.io.study.sweep import Setting
from gsvm_gpu.report.sweep import MAX_ROWS

WHOLE_REGION, ALL_SETTINGS = "(all)", "all"
_ROWS_AT_ONCE = 2**15

Row = dict[str, Any]


class GrowthTable:
    """Rows are made a few at a time, since there is one for every zone in every year.

    `read(setting, *names)` gives a setting's stored arrays.
    """

    def __init__(
        self,
        summaries: Mapping[Setting, Mapping[str, Any]],
        read: Callable[..., dict[str, np.ndarray]],
        is_pooled: bool,
    ) -> None:
        self._summaries, self._read, self._first = summaries, read, next(iter(summaries))
        self._pooled = Amounts() if is_pooled else None
        self._placed_at_end: list[np.ndarray] = []

    def rows(self) -> Iterator[Row]:
        """Those of growth.csv. Going through them pools the settings."""
        for setting, summary in self._summaries.items():
            names = "amount_keys", "amount_weights", "placed_by_zone"
            keys, runs, placed = self._read(setting, *names).values()
            if self._pooled:
                self._pooled.add(keys, runs / summary["runs"])
                self._placed_at_end.append(placed[:MAX_ROWS, -1].copy())
            yield from self._rows(setting.number, setting, Amounts(keys, runs), placed)
        if self._pooled and len(self._summaries) > 1:
            yield from self._rows(ALL_SETTINGS, self._first, self._pooled)

    def for_page(self) -> list[Row]:
        """Pooled rows: the region's of each year, then the first zones' of the last year.

        Those of the last year have the `least` and `most` that any setting's map holds.
        """
        if not self._pooled:
            return []
        end, shown = self._first.study.simulate.period[1], list[Row]()
        rows = self._rows(ALL_SETTINGS, self._first, self._pooled)
        for zone, on_maps in enumerate(np.transpose(self._placed_at_end).tolist()):
            while (row := next(rows))["year"] < end:
                shown += [row] * (zone == 0)
            shown.append(row | {"least": min(on_maps), "most": max(on_maps)})
        return shown

    def _rows(
        self, label: Any, like: Setting, amounts: Amounts, placed: np.ndarray | None = None
    ) -> Iterator[Row]:
        start, end = like.study.simulate.period
        zones = [WHOLE_REGION, *self._summaries[like]["zones"]]
        every_slot = range(len(zones) * (end - start))
        for first in every_slot[::_ROWS_AT_ONCE]:
            slots = every_slot[first : first + _ROWS_AT_ONCE]
            columns = {name: values.tolist() for name, values in amounts.summary(slots).items()}
            on_map = [None] * len(slots) if placed is None else placed.ravel()[slots].tolist()
            names = "setting", "zone", "year", *columns, "placed"
            for slot, *found in zip(slots, *columns.values(), on_map, strict=True):
                zone, step = divmod(slot, end - start)
                yield dict(zip(names, (label, zones[zone], start + 1 + step, *found), strict=True))
