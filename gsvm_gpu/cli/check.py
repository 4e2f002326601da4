"""`gsvm check`."""

import json
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Annotated

import typer

from gsvm_gpu.cli._options import (
    Device,
    Settings,
    StudyFile,
    Threads,
    as_overrides,
    with_memory_options,
)

if TYPE_CHECKING:
    from gsvm_gpu.workflows.check import StudyFacts


@with_memory_options
def check(
    study: StudyFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    settings: Settings = None,
) -> None:
    """Check a study file and describe its data."""
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows.check import check as check_study

    with showing_progress():
        facts = check_study(study, device=device, threads=threads, overrides=as_overrides(settings))
    print(json.dumps(asdict(facts), indent=2) if as_json else _as_text(facts))


def _as_text(facts: "StudyFacts") -> str:
    from gsvm_gpu.cli._console import table

    layers = [
        (each.key, each.file, each.no_data, "the study's" if each.grid == facts.grid else each.grid)
        for each in facts.layers
    ]
    classes = [
        (each.key, "; ".join(f"{name}: {cells:,}" for name, cells in each.classes.items()))
        for each in facts.layers
        if each.classes
    ]
    periods = [
        (f"{each.start}-{each.end}", each.gained, each.lost, each.gained_on_excluded)
        for each in facts.periods
    ]
    drivers = [
        (
            each.name,
            f"{each.low:.5g} to {each.high:.5g}",
            each.filled,
            *("-" if score is None else f"{score:.2f}" for score in each.separation.values()),
            "LEAK?" * each.leaks,
        )
        for each in facts.drivers
    ]
    separations = [f"AUC {period}" for each in facts.drivers[:1] for period in each.separation]
    transitions = [astuple(each) for each in facts.transitions]
    roads = [(str(year), *cells.values()) for year, cells in facts.roads.items()]
    demand = f"\nDemand: {facts.demand_description}." if facts.demand_description else ""
    count = len(facts.warnings)
    parts = [
        f"Grid: {facts.grid}",
        table(("Layer", "File", "No data", "Grid"), layers),
        table(("Layer", "Cells by class"), classes),
        table(("Period", "Gained", "Lost", "Gained on excluded land"), periods),
        table(("From", "To", "Calibration cells", "Demand", "Model"), transitions),
        table(("Driver", "Range on open land", "Filled", *separations, ""), drivers),
        table(("Exclusion", "Cells"), list(facts.excluded.items())),
        table(("Road cells", "Second", "First", "Main"), roads),
        table(("Zone", "Demand"), list(facts.demand_by_zone.items())),
        table(
            ("Scenario", "Demand"), [(name, said or "-") for name, said in facts.scenarios.items()]
        ),
        f"{facts.open_cells:,} cells can {'change' if transitions else 'develop'}.{demand}",
        "\n".join(f"Warning: {warning}" for warning in facts.warnings),
        f"{facts.study} can run"
        + (f", with {count} warning{'s' * (count > 1)}." if count else "."),
    ]
    return "\n\n".join(filter(None, parts))
