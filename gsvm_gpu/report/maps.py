"""The maps of one run."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import ndimage

from gsvm_gpu.backends import Array
from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.report import colours
from gsvm_gpu.report.canvas import Canvas, Fill, Map, Ramp, share_caption, share_ramp
from gsvm_gpu.report.content import ReportContent
from gsvm_gpu.report.images import data_url
from gsvm_gpu.report.pixels import Band, Pixels

_MAX_FRAMES = 30
_SMALL_MAP_PIXELS = 380
_MAX_COEFFICIENT_MAPS = 24
_GRIDS = (
    *("exists", "start_urban", "year", "excluded", "probability", "suitability"),
    *("roads", "predicted_roads", "observed", "scored"),
)


class Atlas:
    """Draws a run's maps over one background. A map whose input is missing is None."""

    def __init__(self, run: ReportContent) -> None:
        self._run, start = run, run.simulation_period[0]
        self._size = (run.cell_height or run.cell_size, run.cell_size) if run.cell_size else None
        self._canvas = canvas = Canvas(run.exists, self._size, context=run.context)
        grids = {name: grid for name in _GRIDS if (grid := getattr(run, name)) is not None}
        self._pixels = pixels = canvas.measure(partial(_measure, grids, run.simulation_period))
        self._new_cells, self._developable = pixels["new"], pixels["non_urban"]
        self.cells_by_year = pixels["by_year"].sum(axis=0)
        """How many develop in each year of the period, from its start."""
        covers = [("excluded", colours.EXCLUDED, "Excluded")] * (run.excluded is not None)
        for name, *look in *covers, ("start_urban", colours.URBAN, f"Urban in {start}"):
            self._developable &= ~canvas.cover_counted(pixels[name], *look)

    def forecast(self) -> Map:
        run, canvas, (start, end) = self._run, self._canvas, self._run.simulation_period
        fills: list[Fill] = [
            (self._new_cells > 0, colours.SPARSE_GROWTH, "Partly new"),
            (self._new_cells > canvas.step**2 // 2, colours.GROWTH, f"New by {end}"),
        ]
        if run.roads is not None and not (run.context and run.context.road_url):
            fills.append((self._pixels["roads"] > 0, colours.ROAD, "Road"))
        if run.predicted_roads is not None:
            fills.append((self._pixels["new_roads"] > 0, colours.NEW_ROAD, f"New road by {end}"))
        note = canvas.pixel_note("is “partly new” if half of them or fewer develop")
        return canvas.draw(f"Growth from {start} to {end}", note, *fills, width="most")

    def errors(self) -> Map | None:
        run, canvas = self._run, self._canvas
        if run.observed is None:
            return None
        hits = self._pixels["hits"]
        false_alarms, misses = self._pixels["simulated"] - hits, self._pixels["built"] - hits
        # Ties take turns across the picture, so that none of the three is favoured.
        turn = np.add.outer(*(np.arange(side, dtype=np.uint16) for side in canvas.shape))
        outcomes = enumerate([false_alarms, misses, hits])
        votes = [np.uint32(3) * cells + (turn + n) % 3 for n, cells in outcomes]
        most = np.maximum(np.maximum.reduce(votes), 3)
        return canvas.draw(
            "Where the simulation was right and wrong",
            canvas.pixel_note("shows the commonest of the three outcomes"),
            (votes[0] == most, colours.FALSE_ALARM, "False alarm: simulated, not built"),
            (votes[1] == most, colours.MISS, "Miss: built, not simulated"),
            (votes[2] == most, colours.HIT, "Hit: simulated and built"),
            width="most",
        )

    def growth_by_year(self) -> Map:
        canvas, (start, end) = self._canvas, self._run.simulation_period
        year = np.rint(start + self._pixels["years"] / np.maximum(self._new_cells, 1))
        stops = [*range(start, end, -(-(end - start) // _MAX_FRAMES)), end]
        shades = colours.along(colours.TIME, np.linspace(0, 1, len(stops) - 1))

        def frame(step: tuple[tuple[int, int], str]) -> tuple[int, str]:
            (after, stop), shade = step
            grown = (year > after) & (year <= stop)
            return stop, data_url(canvas.image(grown, [colours.OUTSIDE, shade]))

        marks = [str(year) for year in sorted({stops[1], end})]
        ramp = Ramp("Year developed", shades if shades[1:] else shades * 2, marks)
        note = canvas.pixel_note("shows the mean year of those that develop")
        frames = [(start, ""), *map_threads(frame, zip(pairwise(stops), shades, strict=True))]
        return replace(canvas.draw("When each place develops", note, ramp), frames=frames)

    def probability(self) -> Map | None:
        run, canvas = self._run, self._canvas
        if run.probability is None:
            return None
        label = f"Share of the {run.runs:,} runs" if run.runs else "Share of runs"
        shares = self._pixels["probability"]
        return canvas.draw(
            "How often each cell develops",
            share_caption("develop", shares)
            + canvas.pixel_note("shows the highest share among them"),
            share_ramp(shares, label),
        )

    def suitability(self) -> Map | None:
        if self._run.suitability is None:
            return None
        values = np.where(self._developable, self._pixels["suitability"], np.nan)
        low, high = _quantiles(values, 0, 0.995)
        low *= not 0 < low < high / 100
        marks, shares = [f"{low:.2g}", f"{high:.2g} or more"], (values - low) / ((high - low) or 1)
        return self._canvas.draw(
            f"Suitability in {self._run.simulation_period[0]}",
            "The model is trained on balanced samples of cells that did and did not develop. So "
            "this map is a suitability, not a frequency: it ranks cells, and 0.8 does not mean "
            "that 80% of such cells develop.",
            Ramp("Suitability", colours.COOL, marks, shares),
        )

    def local_minus_global(self) -> Map | None:
        if (gap := self._run.local_minus_global) is None:
            return None
        ramp = _diverging(self._canvas.sample(gap), self._developable, "Local minus global")
        caption = "The local models rate orange places higher than the global one, and blue lower."
        return self._canvas.draw("Where the local and global models differ", caption, ramp)

    def density_change(self) -> Map | None:
        scores, canvas = self._run.scores, self._canvas
        if scores is None or scores.density_change is None:
            return None
        values = canvas.sample(scores.density_change, scores.density_step)
        return canvas.draw(
            "How observed growth moved between the periods",
            "Orange places took a larger share of the growth than in the period before, and blue "
            "places a smaller one. Where the colour is strong, past growth predicts poorly.",
            _diverging(values, canvas.cells > 0, "Change, in multiples of the mean"),
        )

    def coefficients(self) -> list[Map]:
        """A small map for each driver, the strongest first, with a dot at each sample."""
        local = self._run.local_coefficients
        if local is None or not len(local.rows):
            return []
        canvas = Canvas(self._run.exists, self._size, _SMALL_MAP_PIXELS, self._run.context)
        canvas.background = [(canvas.cells > 0, colours.BACKDROP, "")]
        samples, drawn = np.full(canvas.shape, -1), np.flatnonzero(local.values.any(axis=1))
        pixels = canvas.locate(local.rows[drawn], local.columns[drawn])
        samples.flat[np.ravel_multi_index(pixels, canvas.shape, mode="clip")] = drawn
        distance, nearest = ndimage.distance_transform_edt(samples < 0, return_indices=True)
        samples = samples[tuple(nearest)]
        dots = (distance <= round(max(canvas.shape) / 180) + 0.3) & (samples >= 0)

        def draw(driver: int) -> Map:
            ramp = _diverging(local.values[:, driver][samples], dots, "Coefficient")
            return canvas.draw(local.names[driver], "", ramp, width="quarter")

        strength = np.abs(np.nan_to_num(local.values)).mean(axis=0)
        return map_threads(draw, np.argsort(-strength, kind="stable")[:_MAX_COEFFICIENT_MAPS])


def _measure(grids: dict[str, Array], period: tuple[int, int], band: Band) -> dict[str, Pixels]:
    """All that the maps need from the `_GRIDS` of a run, each of which is read once."""
    (start, end), exists = period, band.read(grids["exists"])
    if not (band.is_first or exists.any() or grids.keys() & {"roads", "predicted_roads"}):
        return {}
    cells = {name: band.read(grids[name]) for name in grids.keys() - {"exists", "suitability"}}
    urban, year = cells["start_urban"], cells["year"]
    non_urban = exists & ~urban
    new = non_urban & (year > start) & (year <= end)
    found = {
        "new": band.count(new),
        "start_urban": band.count(exists, urban),
        "non_urban": band.first(non_urban),
        "years": band.combine(np.add, np.dtype(np.uint32), new, year - start),
        "by_year": (np.add, np.bincount(year[new] - start, minlength=end - start + 1)[None]),
    }
    if "excluded" in cells:
        found["excluded"] = band.count(exists, cells["excluded"])
    if "probability" in cells:
        found["probability"] = band.largest(non_urban, cells["probability"])
    if "suitability" in grids:
        found["suitability"] = band.sample(grids["suitability"])
    if "roads" in cells:
        found["roads"] = band.largest(cells["roads"])
    if "predicted_roads" in cells:
        without_road = [cells["roads"] == 0] if "roads" in cells else []
        found["new_roads"] = band.largest(cells["predicted_roads"], *without_road)
    if "observed" in cells:
        scored = [cells["scored"]] if "scored" in cells else []
        found["hits"] = band.count(new, cells["observed"], *scored)
        found["simulated"] = band.count(new, *scored) if scored else found["new"]
        found["built"] = band.count(non_urban, cells["observed"], *scored)
    return found


def _diverging(values: np.ndarray, shown: np.ndarray, label: str) -> Ramp:
    values = np.where(shown, values, np.nan)
    # A few extreme values would leave the rest of the map one colour.
    limit = float(f"{_quantiles(np.abs(values[values != 0]), 0.98)[0]:.2g}") or 1.0
    marks = [f"\N{MINUS SIGN}{limit:g}", "0", f"+{limit:g}"]
    return Ramp(label, colours.DIVERGING, marks, 0.5 + values / (2 * limit))


def _quantiles(values: np.ndarray, *shares: float) -> list[float]:
    values = values[np.isfinite(values)]
    return np.quantile(values if values.size else [0], shares).tolist()
