"""Sends batches of simulations to a device, and names what comes back."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.cpu import sleuth_measures
from gsvm_gpu.backends.protocol.sleuth import COEFFICIENTS, RULES, Field, Job, Output, World
from gsvm_gpu.growth.sleuth.settings import Coefficients, Rules, check_job
from gsvm_gpu.growth.sleuth.world import Layers, build_world, pack
from gsvm_gpu.validation.resolution import DECAY, WINDOWS

RULE_NAMES = ("spontaneous", "new_centre", "edge_growth", "road")
Measures = dict[str, NDArray[np.float64]]


class Engine:
    def __init__(self, layers: Layers, rules: Rules, backend: Backend) -> None:
        self.layers, self.backend = layers, backend
        self._host, self._layer_of = build_world(layers, rules)
        self._world = World(*map(self._upload, self._host))
        self._urban = {year: pack(urban) for year, urban in layers.urban.items()}

    @property
    def batch_size(self) -> int:
        return self.backend.sleuth.batch_size(self._world)

    def simulate(
        self,
        sets: NDArray[np.float64],
        *,
        seed_year: int,
        years: range,
        runs: int,
        seed: int,
        measured: Sequence[int] = (),
        compare: bool = False,
        ft: bool = False,
        history: bool = False,
        frames: Sequence[int] | None = None,
        first_run: int = 0,
        each_run: bool = False,
    ) -> Output:
        """Grow the map of `seed_year` through `years`. `frames` gives each year's tally.

        With `frames` and at most 255 years, `each_run` also fills `Output.year_won`.
        """
        check_job(runs, len(years), seed)
        xp, runs = self.backend.xp, int(runs)
        simulations, windows = len(sets) * runs, WINDOWS if ft else ()
        observed = np.array([self._urban[year] for year in measured if compare], np.int64)
        slots = {year: slot for slot, year in enumerate(measured)}
        job = Job(
            start=self._urban[seed_year],
            coefficients=np.ascontiguousarray(sets),
            runs=runs,
            seed=int(seed),
            road_layer=self._road_layers(years),
            slot=np.array([slots.get(year, -1) for year in years], np.int32),
            observed=observed.reshape(-1, len(self._host.on_grid)),
            windows=np.array(windows, np.int32),
            frame=np.zeros(len(years), np.int32) if frames is None else np.array(frames, np.int32),
            first_run=first_run,
        )
        cells = 0 if frames is None else self.layers.slope.size
        output = Output(
            measures=xp.zeros((Field.MISMATCH + len(windows), len(measured), simulations)),
            history=xp.zeros((simulations * history, len(years), RULES + COEFFICIENTS)),
            by_frame=xp.zeros((int(job.frame.max()) + 1, cells), np.uint32),
            by_rule=xp.zeros((RULES, cells), np.uint32),
            year_sum=xp.zeros(cells, np.uint32),
            year_won=xp.zeros((simulations * each_run, cells), np.uint8),
        )
        self.backend.sleuth.simulate(self._world, Job(*map(self._upload, job)), output)
        return Output(*map(to_host, output))

    def describe(self, fields: NDArray[np.float64], years: Sequence[int]) -> Measures:
        """The original program's measures, as (years, maps), from (fields, years, maps)."""
        urban = fields[Field.URBAN]
        some = np.maximum(urban, 1)
        won = by_rule(fields[Field.WON : Field.WON + RULES])
        roads, land = self._host.urban_share[self._road_layers(years)].T[:, :, None]
        return {
            **won,
            "urban": urban,
            "edges": fields[Field.EDGES],
            "clusters": fields[Field.CLUSTERS],
            "cluster_size": np.floor(
                fields[Field.INTERIOR] / np.maximum(fields[Field.CLUSTERS], 1)
            ),
            "xmean": fields[Field.COLUMN_SUM] / some,
            "ymean": fields[Field.ROW_SUM] / some,
            "radius": np.sqrt(urban / np.pi),
            "slope": fields[Field.SLOPE_SUM] / some,
            "percent_urban": 100 * (urban + roads) / land,
            "percent_road": np.broadcast_to(100 * roads / max(self.layers.cells, 1), urban.shape),
            "growth_rate": 100 * won["grown"] / some,
            **dict(zip(Coefficients._fields, fields[Field.COEFFICIENT :], strict=False)),
        }

    def agreement(
        self, fields: NDArray[np.float64], seed_year: int, years: Sequence[int]
    ) -> Measures:
        """The gain and figure of merit since `seed_year`, Lee-Sallee, and Ft if it was measured."""
        start = self._urban[seed_year]
        observed = np.array([[_count(self._urban[year])] for year in years])
        kept = np.array([[_count(self._urban[year] & start)] for year in years])
        union = fields[Field.URBAN] + observed - fields[Field.OVERLAP]
        found = {
            "gain": fields[Field.URBAN] - _count(start),
            "lee_sallee": fields[Field.OVERLAP] / np.maximum(union, 1),
            "figure_of_merit": (fields[Field.OVERLAP] - kept)
            / np.maximum(union - _count(start), 1),
        }
        if len(fields) > Field.MISMATCH:
            weights = np.exp(-DECAY * (np.array(WINDOWS) - 1))
            missed = sum(map(np.multiply, weights, fields[Field.MISMATCH :]))
            found["ft"] = 1 - missed / (weights.sum() * self.layers.cells)
        return found

    def observe(self, seed_year: int, years: Sequence[int]) -> Measures:
        """The measures of the observed maps. As in the original, all use the first road layer."""
        fields = np.zeros((Field.MISMATCH, len(years), 2))
        nothing, no_windows = np.empty(0, np.int64), np.empty(0, np.int32)
        for slot, year in enumerate(years):
            urban = self._urban[year]
            sleuth_measures.measure(self._host, urban, nothing, no_windows, fields[:, slot, 0])
        described = self.describe(fields, [min(self._layer_of)] * len(years))
        gain = [_count(self._urban[year] & ~self._urban[seed_year]) for year in years]
        return {name: values[:, 0] for name, values in described.items()} | {"gain": np.array(gain)}

    def _road_layers(self, years: Sequence[int]) -> NDArray[np.int32]:
        """The latest layer dated that year or earlier, and else the first."""
        dates, layers = list(self._layer_of), list(self._layer_of.values())
        return np.array([layers[max(bisect_right(dates, year) - 1, 0)] for year in years], np.int32)

    def _upload(self, value: Any) -> Any:
        return self.backend.asarray(value) if isinstance(value, np.ndarray) else value


def _count(bits: NDArray[np.int64]) -> int:
    return int(np.bitwise_count(bits.view(np.uint64)).sum())


def by_rule(won: NDArray[np.float64]) -> Measures:
    """The cells that each rule wins, and all of them, from (rules, years, maps)."""
    return {**dict(zip(RULE_NAMES, won, strict=True)), "grown": won.sum(axis=0)}


def over_runs(measures: Measures, runs: int) -> tuple[Measures, Measures]:
    """Means and sample deviations (0 for one run), each as (sets, years)."""
    means, deviations = {}, {}
    for name, values in measures.items():
        by_run = np.ascontiguousarray(values).reshape(len(values), -1, runs)
        mean = by_run.mean(axis=2, keepdims=True)
        squares = np.square(by_run - mean).sum(axis=2)
        means[name], deviations[name] = mean[:, :, 0].T, np.sqrt(squares / max(runs - 1, 1)).T
    return means, deviations
