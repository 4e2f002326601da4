"""`gsvm validate`: score a simulated map against the observed one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gsvm_gpu.cli._options import Device, Threads, with_memory_options

if TYPE_CHECKING:
    from gsvm_gpu.validation.scores import Scores
    from gsvm_gpu.workflows.validate import Validation


def _map(meaning: str) -> Any:
    return typer.Option(metavar="MAP", help=meaning)


@with_memory_options
def validate(
    start: Annotated[Path, _map("The land map on which the simulation began.")],
    observed: Annotated[Path, _map("The real land map at its end.")],
    simulated: Annotated[Path, _map("The simulated map: the same codes, or 1 for urban and 0.")],
    urban: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS",
            help="The urban codes or names, as in 21,22.  [default: score every class]",
        ),
    ] = None,
    simulated_urban: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS", help="The urban classes of the simulated map, if it has its own."
        ),
    ] = None,
    earlier: Annotated[
        Path | None, _map("An older land map; adds the rule of past change.")
    ] = None,
    suitability: Annotated[Path | None, _map("A ranking of cells; adds the AUC.")] = None,
    probability: Annotated[Path | None, _map("Chances, 0 to 1; adds the Brier score.")] = None,
    mask: Annotated[Path | None, _map("Score only where this is not 0.")] = None,
    nodata: Annotated[
        str | None, typer.Option(metavar="VALUE", help='The land maps\' true nodata, or "none".')
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every measure as JSON.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**63 - 1, help="For the rules' ties and the intervals.")
    ] = 0,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Score any tool's simulated map, beside simple rules."""
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows import validate as workflow

    with showing_progress():
        result = workflow.validate(
            start=start,
            observed=observed,
            simulated=simulated,
            urban=urban or (),
            simulated_urban=simulated_urban or (),
            earlier=earlier,
            suitability=suitability,
            probability=probability,
            mask=mask,
            nodata=_nodata(nodata),
            seed=seed,
            device=device,
            threads=threads,
        )
    print(json.dumps(result.as_json(), indent=2) if as_json else "\n".join(_summary(result)))


def _nodata(given: str | None) -> Any:
    """A number if it is one. The workflow judges any other word."""
    try:
        return given and float(given)
    except ValueError:
        return given


def _summary(result: "Validation") -> Iterator[str]:
    from gsvm_gpu.cli._console import table
    from gsvm_gpu.report.class_skill import class_table, score_table
    from gsvm_gpu.report.wording import number

    if result.scores:
        yield from _urban_summary(result.scores)
    if not (land := result.land_change):
        return
    if result.scores:
        yield (
            f"With every class apart: kappa {number(land.forecast.agreement.kappa)}, "
            f"kappa simulation {number(land.forecast.change.kappa_simulation)}, "
            f"figure of merit {number(land.forecast.figure_of_merit)}"
        )
        return
    for each in score_table(land, "Simulated"), class_table(land, result.legend):
        yield table(each.columns, each.rows) + "\n"
    yield from _leads(land.leads)


def _leads(leads: dict[str, Any]) -> Iterator[str]:
    from gsvm_gpu.report.wording import RIVALS, number, span

    for name, gap in reversed(leads.items()):
        yield (
            f"Lead in figure of merit over {RIVALS[name].lower()}: {number(gap.difference)} "
            f"({gap.level:.0%} interval {span(gap)})"
        )


def _urban_summary(scores: "Scores") -> Iterator[str]:
    from gsvm_gpu.cli._console import table
    from gsvm_gpu.report.skill import by_name
    from gsvm_gpu.report.wording import number

    maps = {name: each.as_json() for name, each in by_name(scores, "Simulated").items()}
    labels = {
        "figure_of_merit": "Figure of merit",
        "hits": "Hits",
        "misses": "Misses",
        "false_alarms": "False alarms",
        **({"auc": "AUC"} if scores.forecast.roc else {}),
        "kappa": "Kappa, open cells",
        "kappa_whole_map": "Kappa, whole map",
        "kappa_simulation": "Kappa simulation",
        "ft": "Ft, sliding windows",
    }
    rows = [(label, *(each[key] for each in maps.values())) for key, label in labels.items()]
    yield table(["", *maps], rows)

    yield ""
    yield from _leads({name: lead.figure_of_merit for name, lead in scores.leads.items()})
    if found := scores.calibration:
        yield f"Brier score: {number(found.brier)} (base rate {number(found.brier_of_base_rate)})"
