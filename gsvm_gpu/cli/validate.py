"""`gsvm validate`: score a simulated map against the observed one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gsvm_gpu.cli._options import Device, Threads
from gsvm_gpu.errors import InputError

if TYPE_CHECKING:
    from gsvm_gpu.workflows.validate import Validation


def _map(meaning: str) -> Any:
    return typer.Option(metavar="MAP", help=meaning)


def validate(
    start: Annotated[Path, _map("The land map on which the simulation began.")],
    observed: Annotated[Path, _map("The real land map at its end.")],
    simulated: Annotated[Path, _map("The simulated map: the same codes, or 1 for urban and 0.")],
    urban: Annotated[
        list[str], typer.Option(metavar="CODE", help="The urban code, or several, as in 21,22.")
    ],
    simulated_urban: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE", help="The urban codes of the simulated map, if it has its own."
        ),
    ] = None,
    earlier: Annotated[Path | None, _map("An older land map; adds the past-growth rule.")] = None,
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
            urban=_codes("--urban", urban),
            simulated_urban=_codes("--simulated-urban", simulated_urban or []),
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


def _codes(option: str, given: list[str]) -> list[int]:
    try:
        return [int(code) for each in given for code in each.replace(",", " ").split() or [""]]
    except ValueError:
        raise InputError(
            f"{option} is {' '.join(given)!r}; expected whole numbers, such as 2 or 21,22."
        ) from None


def _nodata(given: str | None) -> Any:
    """A number if it is one. The workflow judges any other word."""
    try:
        return given and float(given)
    except ValueError:
        return given


def _summary(result: "Validation") -> Iterator[str]:
    from gsvm_gpu.cli._console import table
    from gsvm_gpu.report.skill import by_name
    from gsvm_gpu.report.wording import RIVALS, number, span

    scores = result.scores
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
    for name, lead in reversed(scores.leads.items()):
        gap = lead.figure_of_merit
        yield (
            f"Lead in figure of merit over {RIVALS[name].lower()}: {number(gap.difference)} "
            f"({gap.level:.0%} interval {span(gap)})"
        )
    if found := scores.calibration:
        yield f"Brier score: {number(found.brier)} (base rate {number(found.brier_of_base_rate)})"
    if result.classes and result.class_change:
        yield (
            f"With every class apart: kappa {number(result.classes.kappa)}, "
            f"kappa simulation {number(result.class_change.kappa_simulation)}, "
            f"figure of merit {number(result.class_change.figure_of_merit)}"
        )
