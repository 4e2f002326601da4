"""The maps of one run."""

import math
from dataclasses import replace

import numpy as np

from gsvm_gpu.backends.cpu.threads import map_threads
from gsvm_gpu.report import colours
from gsvm_gpu.report.canvas import MAX_PIXELS, Canvas, Map, Painting, Ramp, Window, to_png
from gsvm_gpu.report.content import ReportContent

_MAX_FRAMES = 30
_SMALL_MAP_PIXELS = 480
_MAX_COEFFICIENT_MAPS = 24
_CLIPPED = 0.02  # A few extreme values would leave the rest of a map one colour.


class Atlas:
    """Draws a run's maps over one background. A map whose input is missing is None."""

    def __init__(self, content: ReportContent, most_pixels: int = MAX_PIXELS) -> None:
        self._run = run = content
        size = (run.cell_height or run.cell_size, run.cell_size) if run.cell_size else None
        self.canvas = canvas = Canvas(run.exists, size, most_pixels=most_pixels)
        cells = canvas.count(lambda w: run.exists[w])
        self._exists = cells > 0
        self._urban = canvas.count(lambda w: run.exists[w] & run.start_urban[w]) > cells // 2
        self._excluded = np.zeros_like(self._exists)
        if (excluded := run.excluded) is not None:
            self._excluded = canvas.count(lambda w: run.exists[w] & excluded[w]) > cells // 2

    def forecast(self) -> Map:
        run, (start, end) = self._run, self._run.simulation_period
        painting = self._background()
        new = self.canvas.count(self.is_new)
        painting.paint(new > 0, colours.SPARSE_GROWTH, "Partly new")
        painting.paint(new > self.canvas.step**2 // 2, colours.GROWTH, f"New by {end}")
        if (roads := run.roads) is not None:
            painting.paint(self.canvas.largest(lambda w: roads[w] > 0), colours.ROAD, "Road")
        if (later := run.predicted_roads) is not None:
            built = self.canvas.largest(
                lambda w: (later[w] > 0) > (False if roads is None else roads[w] > 0)
            )
            painting.paint(
                built, colours.NEW_ROAD, f"Road by {end}" if roads is None else "New road"
            )
        return painting.finish(
            f"Growth from {start} to {end}",
            self._coarseness("is partly new if half of them or fewer develop"),
            width="most",
        )

    def errors(self) -> Map | None:
        observed, scored = self._run.observed, self._run.scored
        if observed is None:
            return None

        def count(real: bool, simulated: bool) -> np.ndarray:
            def read(w: Window) -> np.ndarray:
                cells = self._is_open(w) & (observed[w] == real) & (self.is_new(w) == simulated)
                return cells if scored is None else cells & scored[w]

            return self.canvas.count(read)

        counts = [count(False, True), count(True, False), count(True, True)]
        # Ties take turns across the picture, so that none of the three is favoured.
        height, width = self.canvas.shape
        turn = np.add.outer(np.arange(height, dtype=np.uint16), np.arange(width, dtype=np.uint16))
        votes = [3 * each.astype(np.uint32) + (turn + k) % 3 for k, each in enumerate(counts)]
        most = np.maximum.reduce(votes)
        kinds = [
            (colours.FALSE_ALARM, "False alarm: simulated, not built"),
            (colours.MISS, "Miss: built, not simulated"),
            (colours.HIT, "Hit: simulated and built"),
        ]
        painting = self._background()
        for vote, (colour, meaning) in zip(votes, kinds, strict=True):
            painting.paint((vote == most) & (vote >= 3), colour, meaning)
        return painting.finish(
            "Where it was right and wrong",
            self._coarseness("shows the commonest of the three among them"),
            width="most",
        )

    def growth_by_year(self) -> Map:
        start, end = self._run.simulation_period
        elapsed = self.canvas.total(lambda w: (self._run.year[w] - start) * self.is_new(w))
        year = start + np.rint(elapsed / np.maximum(self.canvas.count(self.is_new), 1))
        every = -(-(end - start) // _MAX_FRAMES)
        stops = [*range(start + every, end, every), end]
        shades = colours.steps(colours.TIME, len(stops))

        def frame(index: int) -> tuple[str, bytes]:
            after = stops[index - 1] if index else start
            within = (year > after) & (year <= stops[index])
            return str(stops[index]), to_png(within, [colours.OUTSIDE, shades[index]])

        still = self._background().finish(
            "When each place develops",
            self._coarseness("takes the mean year of those that develop"),
            frames=[(str(start), b""), *map_threads(frame, range(len(stops)))],
        )
        marks = [str(year) for year in sorted({stops[0], end})]
        return replace(still, ramp=Ramp("Year developed", shades * (1 + (len(shades) < 2)), marks))

    def probability(self) -> Map | None:
        if (shares := self._run.probability) is None:
            return None
        highest = self.canvas.largest(lambda w: np.where(self._is_open(w), shares[w], 0))
        runs = f"the {self._run.runs:,} runs" if self._run.runs else "runs"
        ramp = Ramp(f"Share of {runs}", colours.WARM, ["above 0", "50%", "100%"])
        return (
            self._background()
            .shade(highest, highest > 0, (0, 1), ramp)
            .finish(
                "How often each cell develops",
                "Dark cells develop in nearly every run, and pale ones in few. "
                + self._coarseness("shows the highest share among them"),
            )
        )

    def suitability(self) -> Map | None:
        if self._run.suitability is None:
            return None
        values, shown = self.canvas.sample(self._run.suitability), self._open_samples()
        low, high = _quantile(values[shown], 0), _quantile(values[shown], 1 - _CLIPPED / 4)
        ramp = Ramp("Suitability", colours.COOL, [f"{low:.2g}", f"{high:.2g} or more"])
        return (
            self._background()
            .shade(values, shown, (low, high), ramp)
            .finish(
                f"Suitability in {self._run.simulation_period[0]}",
                "The model learns from balanced samples of cells that did and did not develop. So "
                "this surface is a suitability, not a frequency: it ranks cells, and 0.8 does not "
                "mean that 80% of such cells develop.",
            )
        )

    def local_minus_global(self) -> Map | None:
        if self._run.local_minus_global is None:
            return None
        return self._diverging(
            self.canvas.sample(self._run.local_minus_global),
            self._open_samples(),
            "Local minus global probability",
        ).finish(
            "Where the local models disagree",
            "Orange places look more likely to the local models than to the one global model, and "
            "blue places less.",
        )

    def density_change(self) -> Map | None:
        scores = self._run.scores
        if scores is None or scores.density_change is None:
            return None
        values = self.canvas.sample(scores.density_change, scores.density_step)
        return self._diverging(values, self._exists, "Change, in multiples of the mean").finish(
            "How real growth moved between the periods",
            "Orange places took a larger part of the observed growth than in the period before, "
            "and blue places a smaller part. History is a poor guide where the colour is strong.",
        )

    def coefficients(self) -> list[Map]:
        """A small map for each driver, the strongest first, with a dot at each sample."""
        local = self._run.local_coefficients
        if local is None or not len(local.rows):
            return []
        small = Atlas(self._run, _SMALL_MAP_PIXELS)
        height, width = small.canvas.shape
        rows, columns = small.canvas.locate(np.asarray(local.rows), np.asarray(local.columns))
        radius = round(max(height, width) / 180)
        telling = np.flatnonzero(local.values.any(axis=1))
        rows, columns = rows[telling], columns[telling]
        sample_at = np.full((height, width), -1)
        offsets = np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius
        for down, across in sorted(offsets.tolist(), key=lambda o: -math.hypot(*o)):
            if math.hypot(down, across) <= radius + 0.3:
                spot = (rows + down).clip(0, height - 1), (columns + across).clip(0, width - 1)
                sample_at[spot] = telling

        def draw(driver: int) -> Map:
            painting = Painting(small.canvas).paint(small._exists, colours.BACKDROP, "")
            weights = local.values[:, driver][sample_at]
            small._diverging(weights, sample_at >= 0, "", painting)
            return painting.finish(local.names[driver], width="quarter")

        strength = np.abs(np.nan_to_num(local.values)).mean(axis=0)
        return map_threads(draw, np.argsort(-strength, kind="stable")[:_MAX_COEFFICIENT_MAPS])

    def is_new(self, w: Window) -> np.ndarray:
        start, end = self._run.simulation_period
        return self._is_open(w) & (self._run.year[w] > start) & (self._run.year[w] <= end)

    def _is_open(self, w: Window) -> np.ndarray:
        return self._run.exists[w] > self._run.start_urban[w]

    def _open_samples(self) -> np.ndarray:
        is_open = self.canvas.sample(self._run.exists) > self.canvas.sample(self._run.start_urban)
        return is_open & ~self._excluded & ~self._urban

    def _background(self) -> Painting:
        return (
            Painting(self.canvas)
            .paint(self._exists, colours.OPEN, "")
            .paint(self._excluded, colours.EXCLUDED, "Excluded")
            .paint(self._urban, colours.URBAN, f"Urban in {self._run.simulation_period[0]}")
        )

    def _diverging(
        self, values: np.ndarray, shown: np.ndarray, label: str, under: Painting | None = None
    ) -> Painting:
        sizes = np.abs(values[shown])
        limit = float(f"{_quantile(sizes[sizes > 0], 1 - _CLIPPED):.2g}") or 1.0
        ramp = Ramp(label, colours.DIVERGING, [f"\N{MINUS SIGN}{limit:g}", "0", f"+{limit:g}"])
        return (under or self._background()).shade(values, shown, (-limit, limit), ramp)

    def _coarseness(self, rule: str) -> str:
        step = self.canvas.step
        return f"A pixel covers {step} \N{MULTIPLICATION SIGN} {step} cells and {rule}." * (
            step > 1
        )


def _quantile(values: np.ndarray, share: float) -> float:
    values = values[np.isfinite(values)]
    return float(np.quantile(values, share)) if values.size else 0.0
