"""Describing a study's data, and finding what would spoil a run, before any model is fitted."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

from gsvm_gpu.backends import Array, get_backend, to_host
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.drivers.classes import count_classes
from gsvm_gpu.errors import InputError
from gsvm_gpu.grids.land import count_cells
from gsvm_gpu.growth.roads import LEVELS
from gsvm_gpu.io.in_memory import study_source
from gsvm_gpu.io.layers import read_layer
from gsvm_gpu.io.memory import HOST
from gsvm_gpu.io.rasters import Aligned
from gsvm_gpu.io.study import LayerSpec, load_study
from gsvm_gpu.io.study.layers import layers_in
from gsvm_gpu.io.study.scenarios import load_scenarios
from gsvm_gpu.pipeline.class_forecast import coded_pairs
from gsvm_gpu.pipeline.class_model import Fitted, serving
from gsvm_gpu.pipeline.forecast import modelled_transitions
from gsvm_gpu.pipeline.past_change import matrix_between
from gsvm_gpu.pipeline.simulation import open_cells
from gsvm_gpu.progress import Record, listening, stage
from gsvm_gpu.validation.class_scores import transitions_in
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.context import within_limits
from gsvm_gpu.workflows.display import Summary, html_table
from gsvm_gpu.workflows.extras import check_requests
from gsvm_gpu.workflows.landscape import Landscape
from gsvm_gpu.workflows.landscape.drivers import MAX_DUMMIES
from gsvm_gpu.workflows.loading import models_to_use
from gsvm_gpu.workflows.memory import PREPARING, check_run_memory, tiles_if_needed, untileable
from gsvm_gpu.workflows.review import Findings, PeriodFacts, examine, value_ranges
from gsvm_gpu.workflows.scenarios import Scenario


@dataclass(frozen=True)
class LayerFacts:
    """`no_data` counts the cells of the first calibration map for which the layer has none."""

    key: str
    file: str
    grid: str
    alignment: str
    no_data: int
    classes: dict[str, int] | None


@dataclass(frozen=True)
class DriverFacts:
    """The range on the non-urban cells of the first calibration map, and `separation` by period."""

    name: str
    low: float
    high: float
    filled: int
    separation: dict[str, float | None]
    leaks: bool


@dataclass(frozen=True)
class TransitionFacts:
    """`cells` changed so in the calibration period. `model` is "own", "pooled" or "none"."""

    source: str
    target: str
    cells: int
    demand: int
    model: str


@dataclass(repr=False)
class StudyFacts(Summary):
    """What a study's data hold, as `gsvm check --json` prints it. Amounts are in cells.

    `warnings` are doubts about the study, and `notes` say what was assumed or adjusted.
    """

    study: str
    grid: str
    format_version: int = 1
    layers: list[LayerFacts] = field(default_factory=list)
    periods: list[PeriodFacts] = field(default_factory=list)
    drivers: list[DriverFacts] = field(default_factory=list)
    transitions: list[TransitionFacts] = field(default_factory=list)
    excluded: dict[str, int] = field(default_factory=dict)
    roads: dict[int, dict[str, int]] = field(default_factory=dict)
    open_cells: int = 0
    demand: int | None = None
    demand_description: str | None = None
    demand_by_zone: dict[str, int] = field(default_factory=dict)
    scenarios: dict[str, str | None] = field(default_factory=dict)
    """The demand of each, in words."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _facts(self) -> dict[str, Any]:
        counts = {"layers": len(self.layers), "warnings": len(self.warnings)}
        return {"grid": self.grid, "demand": self.demand, **counts}

    def _html_parts(self) -> list[str]:
        warnings = [{"warning": each} for each in self.warnings]
        drivers = [{k: v for k, v in vars(d).items() if k != "separation"} for d in self.drivers]
        tables = list(map(asdict, self.periods)), drivers
        return list(map(html_table, [warnings, *tables, [{"note": each} for each in self.notes]]))


@checked
def check(
    study: StudySource,
    *,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> StudyFacts:
    """Make the checks of a run, and describe its data, without fitting a model.

    A fault raises InputError, and a doubt becomes one of the result's `warnings`.

    Parameters
    ----------
    study : path or mapping
        As for `run`.
    device : "auto", "cpu" or "cuda"
        The device whose memory a run must fit. The checks themselves are made on the CPU.
    threads, memory, scratch, overrides : optional
        As for `run`.

    Returns
    -------
    StudyFacts
    """
    study, record = study_source(study), Record()
    with (
        listening(record),
        limit_threads(threads),
        within_limits(memory, scratch),
        ExitStack() as stack,
    ):
        landscape = Landscape(load_study(study, overrides))
        scenarios = load_scenarios(landscape.study, overrides)
        backend = get_backend(device)
        if reason := next(
            filter(None, map(untileable, [landscape.study, *scenarios.values()])), ""
        ):
            check_run_memory(landscape, device=backend, whole_because=reason)
        stack.enter_context(_fitted_in_memory(landscape, may_tile=not reason))
        check_requests(landscape)
        loaded = models_to_use(landscape)
        found = examine(landscape, loaded)
        facts = StudyFacts(str(study), str(landscape.grid))
        facts.periods, facts.warnings = list(found.periods.values()), found.warnings
        _describe_layers(landscape, facts)
        if landscape.settings.needs_model:
            _describe_drivers(landscape, found, facts)
        _describe_scenario(landscape, found, facts)
        if landscape.settings.all_classes:
            _describe_transitions(landscape, loaded, facts)
        for name, own in scenarios.items():
            scenario = Scenario(name, own, landscape)
            findings = scenario.examine()
            facts.scenarios[name] = findings.demand.description if findings.demand else None
            facts.warnings += scenario.labelled(findings.warnings, facts.warnings)
            record.notes += scenario.labelled(scenario.notes, record.notes)
    facts.notes = record.notes
    return facts


def _fitted_in_memory(land: Landscape, *, may_tile: bool) -> AbstractContextManager[bool]:
    grids = len(land.years) + len(land.study.drivers)
    needs = [(HOST, PREPARING + 2 * grids)] * may_tile
    return tiles_if_needed(land.grid, HOST, needs, PREPARING + 4 * grids, land.inputs, None)


def _describe_layers(landscape: Landscape, facts: StudyFacts) -> None:
    study = landscape.study
    valid_land = landscape.state(study.calibrate.period[0]).valid
    years = {f"land.maps.{year}": year for year in landscape.years}
    layers = list(layers_in(study))
    with stage("Reading layers", len(layers)) as advance:
        for key, spec in layers:
            classes: dict[str, int] | None
            if key in years:
                land = landscape.land_map(years[key])
                about, valid = (land.origin, land.alignment), land.valid.read(slice(None))
                names = landscape.legend.names
                classes = {
                    f"{code} {names.get(code, '')}".strip(): n for code, n in land.counts.items()
                }
            else:
                continuous = _is_continuous(landscape, key, spec)
                layer = read_layer(spec, landscape.grid, continuous=continuous)
                about, valid = (
                    (layer.origin, layer.alignment),
                    to_host(layer.valid) | spec.is_vector,
                )
                classes = _few_classes(layer, valid_land)
            facts.layers.append(
                LayerFacts(key, spec.path.name, *about, count_cells(valid_land & ~valid), classes)
            )
            advance(1)


def _describe_drivers(landscape: Landscape, found: Findings, facts: StudyFacts) -> None:
    first = landscape.study.calibrate.period[0]
    stack, periods = landscape.drivers(first), sorted(found.separations)
    for name, (low, high) in value_ranges(stack, landscape.state(first).developable).items():
        own = {f"{start}-{end}": found.separations[start, end].get(name) for start, end in periods}
        leaks = any(name in found.suspects(period) for period in periods)
        gaps = stack.select([name]).gap_mask
        filled = 0 if gaps is None else count_cells(gaps)
        facts.drivers.append(DriverFacts(name, low, high, filled, own, leaks))


def _describe_scenario(landscape: Landscape, found: Findings, facts: StudyFacts) -> None:
    study = landscape.study
    start = landscape.state(study.simulate.period[0])
    for name, spec in study.exclude.items():
        facts.excluded[name] = count_cells(landscape.exclusion(name, spec) & start.valid)
    facts.open_cells = count_cells(open_cells(landscape))
    for year in study.roads.maps if study.roads else ():
        roads = landscape.road_network.mapped(year).read(slice(None))
        facts.roads[year] = {name: count_cells(roads == level) for name, level in LEVELS.items()}
    if demand := found.demand:
        facts.demand, facts.demand_description = demand.total, demand.description
        totals = demand.by_zone.sum(axis=1).tolist()
        facts.demand_by_zone = dict(zip(demand.zones, totals, strict=False))


def _describe_transitions(landscape: Landscape, loaded: Fitted | None, facts: StudyFacts) -> None:
    demand, name = landscape.demand(), landscape.legend.name
    assert demand
    past = transitions_in(matrix_between(*map(landscape.state, landscape.study.calibrate.period)))
    pairs = coded_pairs(demand, landscape.class_codes)
    wanted = dict(zip(pairs, demand.by_transition.tolist(), strict=True))
    modelled = modelled_transitions(landscape, loaded)
    for pair in sorted({*past, *wanted}):
        key = serving(modelled, *pair) if pair in wanted or pair in modelled else None
        model = "none" if key is None else "pooled" if key.source is None else "own"
        row = name(pair[0]), name(pair[1]), past.get(pair, 0), wanted.get(pair, 0), model
        facts.transitions.append(TransitionFacts(*row))
    changeable = landscape.state(landscape.settings.period[0]).valid
    excluded = landscape.excluded
    facts.open_cells = count_cells(changeable if excluded is None else changeable & ~excluded)


def _is_continuous(landscape: Landscape, key: str, spec: LayerSpec) -> bool:
    """Whether a run interpolates this layer, so that the alignment shown is the one it makes."""
    table, _, rest = key.partition(".")
    if spec.is_vector or spec.values:
        return False
    if table == "drivers":
        drivers = landscape.study.drivers
        driver = drivers.get(rest) or drivers[rest.rpartition(".maps.")[0]]
        as_numbers = driver.derive in (None, "slope", "density", "density_distance")
        return as_numbers and not (driver.categorical or driver.table)
    return key in ("roads.elevation", "sleuth.slope") or (
        table == "incentives" and landscape.study.incentives[rest].factor is None
    )


def _few_classes(layer: Aligned, valid_land: Array) -> dict[str, int] | None:
    try:
        counts = count_classes(layer.values, to_host(layer.valid) & valid_land)
    except InputError:
        return None
    few = len(counts) <= MAX_DUMMIES
    return {layer.name(code): cells for code, cells in counts.items()} if few else None
