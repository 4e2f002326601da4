"""gsvm run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from gsvm_gpu.cli import _options as option


@option.with_memory_options
@option.with_study_options
def run(
    study: option.StudyFile,
    out: option.Out,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run this scenario, and not all of them. Repeat it."),
    ] = None,
    **options: Any,
) -> None:
    """Calibrate, simulate, validate and report."""
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows import run as workflow

    with showing_progress():
        result = workflow.run(study, out, scenarios=scenario or None, arrays=False, **options)
    print_outcome(result.metrics, result.report)
    for name, each in result.scenarios.items():
        print(f"Scenario {name}: placed {each.metrics['placed']:,} cells.")
    if result.scenarios:
        print(f"Scenarios: {out / 'scenarios.html'}")


def print_outcome(metrics: dict[str, Any], report: Path) -> None:
    from gsvm_gpu.report.wording import number

    demand = "" if metrics["demand"] is None else f" of a demand of {metrics['demand']:,}"
    print(f"Placed {metrics['placed']:,} cells{demand}.")
    standing = "a forecast" if metrics["is_forecast"] else "a fit, not a forecast"
    if metrics["is_forecast"] and metrics["suspect_drivers"]:
        standing = "a forecast in doubt"

    def print_merit(start: str, scores: dict[str, Any]) -> None:
        rules = ", ".join(
            f"{name.replace('_', ' ')} {number(rule['figure_of_merit'])}"
            for name, rule in scores["baselines"].items()
        )
        print(f"{start} of merit {number(scores['figure_of_merit'])} ({standing}); {rules}.")

    if all_classes := metrics.get("land_change"):
        print_merit("All classes: figure", all_classes)
    if "figure_of_merit" in metrics:
        print_merit("Urban growth: figure" if all_classes else "Figure", metrics)
        print(f"AUC {number(metrics['auc'])}, kappa {number(metrics['kappa'])} on open land.")
    print(f"Report: {report}")
