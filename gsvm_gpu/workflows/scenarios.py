"""A study's scenarios: their checks, and what their page shows of each."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gsvm_gpu.backends import Array
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.grids.stored import kept
from gsvm_gpu.io.study import Study
from gsvm_gpu.io.study.scenarios import BASE, changed_keys
from gsvm_gpu.pipeline.class_forecast import ClassForecast
from gsvm_gpu.pipeline.simulation import Forecast
from gsvm_gpu.progress import holding_notes
from gsvm_gpu.report.class_maps import ClassAtlas
from gsvm_gpu.report.scenarios import Outcome, write_scenario_page
from gsvm_gpu.workflows.accounts import Row
from gsvm_gpu.workflows.extras import check_requests
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.loading import models_to_use
from gsvm_gpu.workflows.memory import check_run_memory, untileable
from gsvm_gpu.workflows.page_facts import map_context, title_of, wants_figures
from gsvm_gpu.workflows.review import Findings, examine
from gsvm_gpu.workflows.timeline import change_years

PAGE = "scenarios.html"
_MAP_PIXELS = 700


class Scenario:
    """A variant of the study on `base`. Whatever the two share is computed once."""

    def __init__(self, name: str, study: Study, base: Landscape) -> None:
        self.name, self.title, self._base = name, study.title or name, base
        self.folder, self.notes = f"scenarios/{name}", list[str]()
        titled = study.model_copy(update={"title": f"{title_of(base.study)}: {self.title}"})
        with self.working():
            self.land = Landscape(titled, base.backend, base.store, base=base.study)
            self.inputs = self.land.inputs

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keep the block's notes in `notes`, and name the scenario in its errors."""
        try:
            with holding_notes(self.notes):
                yield
        except InputError as error:
            raise InputError(f"Scenario {self.name}: {error}") from error

    def labelled(self, notes: Iterable[str], known: Collection[str]) -> list[str]:
        """The notes that are not `known` from the study itself, under the scenario's name."""
        return [
            f"Scenario {self.name}: {each}" for each in dict.fromkeys(notes) if each not in known
        ]

    def examine(self) -> Findings:
        """Refuse what would stop the scenario's run, or leave it without effect."""
        land = self.land
        with self.working():
            if land.grid != self._base.grid:
                raise InputError(
                    f"its first land map has the grid {land.grid}, but the study's has "
                    f"{self._base.grid}. Scenarios share one grid; make this a study of its own."
                )
            check_requests(land)
            if why := untileable(land.study):
                check_run_memory(land, whole_because=why)
            findings = examine(land, models_to_use(land))
            if land.settings.automaton == "sleuth":
                self._check_sleuth()
        return findings

    def review(self) -> list[str]:
        """`examine`, with each warning kept as a note. Returns the layers that are suspect."""
        findings = self.examine()
        self.notes += findings.warnings
        return findings.suspects(self.land.settings.period)

    def _check_sleuth(self) -> None:
        land, base = self.land, self._base.study
        study, variant = land.study, land.settings.sleuth.variant
        limits = [(each.exclude, each.sleuth.exclusion) for each in (study, base)]
        if variant == "unrestricted" and limits[0] != limits[1]:
            raise InputError(
                "it changes the exclusions, which the unrestricted variant of SLEUTH ignores. Use "
                'sleuth.variant = "restricted".'
            )
        is_idle = variant != "guided" and study.simulate.demand is None
        for name, spec in study.incentives.items():
            if is_idle and (spec.factor or 0) > 1 and base.incentives.get(name) != spec:
                raise InputError(
                    f"incentives.{name} has the factor {spec.factor:g}, but SLEUTH already gives "
                    "open land its full chance. Give the study a demand, use sleuth.variant = "
                    '"guided", or give the other land a factor below 1.'
                )


class ScenarioPage:
    """Keeps only thumbnails of each forecast, so memory does not grow with the scenarios."""

    def __init__(self, base: Landscape) -> None:
        self._base, self._outcomes = base, list[Outcome]()
        self._atlas = ClassAtlas(base.grid, base.legend, _MAP_PIXELS, map_context(base))
        self._changed_in_base: Array = None
        self._scenarios = list[Scenario]()

    def add(
        self,
        land: Landscape,
        forecast: Forecast | ClassForecast,
        accounts: list[Row],
        scenario: Scenario | None = None,
    ) -> None:
        """The study itself comes first."""
        is_of_classes, sample = isinstance(forecast, ClassForecast), self._atlas.sample
        changed, start = kept(change_years(forecast) != 0), land.state(land.settings.period[0])
        if not scenario:
            self._changed_in_base = changed
        shared = count_cells(self._changed_in_base & changed)
        keys = changed_keys(self._base.study.scenarios[scenario.name]) if scenario else {}
        excluded, late = (
            land.excluded,
            None if is_of_classes else land.late_factors(land.settings.period[1]),
        )
        closed = np.zeros_like(valid := sample(start.valid))
        if excluded is not None:
            closed |= sample(excluded)
        if late is not None:
            closed |= sample(late) == 0
        outcome = Outcome(
            name=scenario.name if scenario else BASE,
            title=scenario.title if scenario else "Base",
            period=land.settings.period,
            changes=[f"{key} = {_shown(value)}" for key, value in keys.items() if key != "title"],
            accounts=[
                row
                for row in accounts
                if row["by"] == "total" or row["year"] == land.settings.period[1]
            ],
            urban=np.ma.array(sample(start.urban), mask=~valid),
            closed=closed & valid,
            changed=sample(changed),
            classes=sample(forecast.land()) if isinstance(forecast, ClassForecast) else None,
            cells=forecast.placed,
            shared=shared,
            has_demand=forecast.demand is not None,
        )
        self._outcomes.append(outcome)
        self._scenarios += [scenario] if scenario else []

    def write(self, folder: Path, known: Collection[str]) -> None:
        """Notes that are `known` from the study itself are left to its own report."""
        land = self._base
        write_scenario_page(
            folder / PAGE,
            title_of(land.study),
            self._outcomes,
            self._atlas,
            land.legend,
            notes=[said for each in self._scenarios for said in each.labelled(each.notes, known)],
            is_urban=bool(land.urban_codes),
            figures=wants_figures(land.study),
        )


def _shown(value: object) -> str:
    """Much as the study file has it."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_shown(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return json.dumps(value, default=str, ensure_ascii=False)
