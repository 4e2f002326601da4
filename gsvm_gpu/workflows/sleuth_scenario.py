"""The original program's modes, from a scenario file to a folder of results."""

import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gsvm_gpu.backends.cpu.threads import together
from gsvm_gpu.growth.sleuth.forecast import DEFAULT_CUTOFF, Cutoff, Forecast, check_cutoff
from gsvm_gpu.growth.sleuth.model import Calibration, Sleuth
from gsvm_gpu.growth.sleuth.scores import MIN_CONTROL_YEARS, choose_score
from gsvm_gpu.growth.sleuth.settings import Carry, Coefficients
from gsvm_gpu.io.folders import CALIBRATION_FOLDER
from gsvm_gpu.io.memory import check_memory
from gsvm_gpu.io.rasters import write_raster
from gsvm_gpu.io.resume import resuming
from gsvm_gpu.io.sleuth.folder import staged_mode
from gsvm_gpu.io.sleuth.layers import MAPPING, read_layers, read_suitability
from gsvm_gpu.io.sleuth.logs import (
    CALIBRATION_FILE,
    Logs,
    read_forecast_set,
    table_names,
    write_calibration,
)
from gsvm_gpu.io.sleuth.scenario import Scenario
from gsvm_gpu.progress import note, stage
from gsvm_gpu.report.sleuth_figures import rule_figure
from gsvm_gpu.report.sleuth_maps import Painter, percentages


@dataclass(frozen=True)
class ScenarioResult:
    """What `test` and `predict` found. Only `test` has scores."""

    coefficients: Coefficients
    forecast: Forecast
    cutoff: float
    scores: dict[str, float]


class ScenarioJob:
    """A scenario file with its layers, on which any of the original's modes can be run.

    `out`, `runs` and `seed` replace the scenario's own. `suitability` is a raster of P.
    """

    def __init__(
        self,
        path: Path,
        *,
        out: Path | None = None,
        device: str = "auto",
        runs: int | None = None,
        seed: int | None = None,
        suitability: Path | None = None,
    ) -> None:
        self.scenario = scenario = Scenario(path)
        self.out = out or scenario.output_dir
        self._device, self._rules = device, scenario.rules
        self._runs = runs or scenario.runs
        self._seed = scenario.seed if seed is None else seed
        if scenario.every("LANDUSE_DATA"):
            note("LANDUSE_DATA is set: urban growth runs, but land-cover change is not simulated.")
        with stage("Reading layers"):
            self._layers = read_layers(scenario)
            self._suitability = (
                read_suitability(suitability, self._layers.grid) if suitability else None
            )
        self._inputs = [*self._layers.files, *filter(None, [suitability])]

    @cached_property
    def model(self) -> Sleuth:
        layers = self._layers
        return Sleuth(
            layers.urban,
            roads=layers.roads,
            slope=layers.slope,
            excluded=layers.excluded,
            suitability=self._suitability,
            exists=layers.valid,
            rules=self._rules,
            device=self._device,
        )

    def test(self, *, cutoff: Cutoff = DEFAULT_CUTOFF) -> ScenarioResult:
        """Score the START coefficients over the observed years, and map each year."""
        check_cutoff(cutoff)
        coefficients, period = self.scenario.first_set, self._observed_period()
        with self._staged("test", period) as (folder, tables):
            result = self.model.evaluate(
                coefficients, runs=self._runs, seed=self._seed, ft=True, history=True
            )
            Logs(tables).add(result)
            scores = {name: float(values[0]) for name, values in result.scores.items()}
            return self._map(folder, coefficients, period, cutoff, scores)

    def calibrate(self, *, search: str = "grid", score: str = "auto") -> Calibration:
        """The same call, made again, resumes one that was stopped."""
        period = self._observed_period()
        settings: dict[str, Any] = {
            "search": search,
            "score": choose_score(score, len(self._layers.urban) - 1),
            "ranges": self.scenario.ranges(stepped=search == "grid"),
            "runs": self._runs,
            "seed": self._seed,
            "history": self.scenario.logs_coefficients,
        }
        names = table_names(scored=True, history=settings["history"])
        with (
            resuming(self.out, "sleuth", CALIBRATION_FOLDER) as store,
            staged_mode(self.out, "calibrate", names, [CALIBRATION_FILE], self._inputs) as (
                folder,
                _,
            ),
        ):
            result = self.model.calibrate(**settings, on_batch=Logs(folder).add, store=store)
            write_calibration(folder / CALIBRATION_FILE, result, period)
        return result

    def predict(
        self,
        *,
        calibration: Path | None = None,
        carry: Carry = "steady",
        cutoff: Cutoff = DEFAULT_CUTOFF,
    ) -> ScenarioResult:
        """Run the BEST_FIT coefficients, or a calibration's in the way that `carry` names."""
        check_cutoff(cutoff)
        period = self.scenario.prediction_period
        if calibration:
            coefficients, self_modify = read_forecast_set(calibration, period[0], carry)
        else:
            coefficients, self_modify = self.scenario.best_fit, True
        with self._staged("predict", period) as (folder, tables):
            result = self._map(folder, coefficients, period, cutoff, {}, self_modify=self_modify)
            Logs(tables).add(result.forecast.yearly)
        return result

    def _observed_period(self) -> tuple[int, int]:
        first, *control = self._layers.urban
        if not control:
            raise self.scenario.line("URBAN_DATA").fault(
                "this is the only urban map; expected two dates or more. Add a later one."
            )
        if len(control) < MIN_CONTROL_YEARS:
            note(
                f"With {len(control) + 1} urban maps r squared means nothing, so those scores, "
                "Product and OSM are written as nan."
            )
        return first, control[-1]

    def _staged(
        self, mode: str, period: tuple[int, int]
    ) -> AbstractContextManager[tuple[Path, Path]]:
        (start, stop), place = period, self.scenario.place
        maps = [f"{place}_urban_{year}.gif" for year in range(start + 1, stop + 1)]
        maps += [f"{place}_cumcolor_urban_{stop}.gif", "cumulate_urban.gif", "animated_urban.gif"]
        maps += ["probability.tif", "urban.tif", "rule.tif", "rule.png"]
        tables = table_names(scored=mode == "test", history=True)
        return staged_mode(self.out, mode, tables, maps, self._inputs)

    def _map(
        self,
        folder: Path,
        coefficients: Coefficients,
        period: tuple[int, int],
        cutoff: Cutoff,
        scores: dict[str, float],
        *,
        self_modify: bool = True,
    ) -> ScenarioResult:
        """Forecast over `period`, and write the rasters and the original's pictures."""
        scenario, layers, (start, stop) = self.scenario, self._layers, period
        check_memory(scenario.path, layers.grid, MAPPING)
        colours = {
            name: scenario.colour(f"{name.upper()}_COLOR") for name in ("seed", "water", "date")
        }
        classes = scenario.probability_colours
        job: dict[str, Any] = {"start": start, "stop": stop, "seed": self._seed}
        job["self_modify"] = self_modify
        forecast = self.model.predict(coefficients, runs=self._runs, **job)
        # Over many runs edge growth hides the rules that strike in a new place each time.
        first_run = self.model.predict(coefficients, runs=1, measure=False, **job)
        painter = Painter(layers.background, forecast.start, classes=classes, **colours)
        with stage("Drawing maps", stop - start) as advance:
            for year, counts in self.model.yearly_counts(coefficients, runs=self._runs, **job):
                percent = percentages(counts, self._runs, forecast.start)
                latest = folder / f"{scenario.place}_urban_{year}.gif"
                painter.paint(percent, year).save(latest, optimize=False)
                advance(1)

        def write_rasters() -> None:
            for kind, values, nodata in (
                ("probability", forecast.probability, -1),
                ("urban", forecast.urban(cutoff).astype(np.uint8), 255),
                ("rule", forecast.rule, 255),
            ):
                shown = np.where(layers.valid, values, nodata)
                write_raster(folder / f"{kind}.tif", shown, layers.grid, nodata=nodata)

        def write_pictures() -> None:
            shutil.copyfile(latest, folder / f"{scenario.place}_cumcolor_urban_{stop}.gif")
            Image.fromarray(percent).save(folder / "cumulate_urban.gif", optimize=False)
            painter.save_animation(folder / "animated_urban.gif")
            title = f"Growth by rule in the first run, {start} to {stop}"
            rule_figure(first_run.rule, forecast.start, title).save(folder / "rule.png")

        with stage("Writing the maps"):
            together(write_rasters, write_pictures, cells=layers.grid.size)
        return ScenarioResult(coefficients, forecast, forecast.cutoff(cutoff), scores)
