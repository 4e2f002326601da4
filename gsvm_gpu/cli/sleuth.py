"""gsvm sleuth: the original program's modes, on its scenario files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from gsvm_gpu.cli._options import Device, Runs, Scheduler, Seed, Threads, with_memory_limit

if TYPE_CHECKING:
    from gsvm_gpu.growth.sleuth.settings import Coefficients
    from gsvm_gpu.workflows.sleuth_check import ScenarioFacts
    from gsvm_gpu.workflows.sleuth_scenario import ScenarioJob, ScenarioResult

ScoreName = Literal["auto", "osm", "product", "growth_fit", "lee_sallee", "figure_of_merit", "ft"]
ScenarioFile = Annotated[Path, typer.Argument(metavar="SCENARIO", help="A SLEUTH scenario file.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Replaces OUTPUT_DIR.")]
Suitability = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A raster of P, 0 to 1, that guides growth.")
]
CalibrationFile = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Take the coefficients from this calibration's results."),
]
CutoffText = Annotated[
    str,
    typer.Option(metavar="SHARE", help="Share of runs that makes a cell urban, or 'histogram'."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Replaces a key of the scenario, such as CRITICAL_SLOPE=25. With no value, it removes "
        "the key. Repeat it.",
    ),
]

sleuth = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Run SLEUTH on its own scenario files."
)


@sleuth.command()
@with_memory_limit
def check(
    scenario: ScenarioFile,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Check a scenario file and describe its layers. It writes nothing."""
    from gsvm_gpu.workflows.context import execution_context
    from gsvm_gpu.workflows.sleuth_check import check_scenario

    with execution_context(device, threads):
        facts = check_scenario(scenario, overrides or ())
    print(json.dumps(asdict(facts), indent=2) if as_json else _as_text(facts))


@sleuth.command()
@with_memory_limit
def test(
    scenario: ScenarioFile,
    out: Out = None,
    cutoff: CutoffText = "0.33",
    suitability: Suitability = None,
    runs: Runs = None,
    seed: Seed = None,
    overrides: Overrides = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Score the START coefficients over the observed years, and map every year."""
    with _job(
        scenario,
        device,
        threads,
        out=out,
        suitability=suitability,
        runs=runs,
        seed=seed,
        overrides=overrides or (),
    ) as job:
        result = job.test(cutoff=_cutoff(cutoff))
    _print_maps(result, job.out, job.report("test"))


@sleuth.command()
@with_memory_limit
def calibrate(
    scenario: ScenarioFile,
    out: Out = None,
    search: Annotated[
        Literal["grid", "stages", "race"],
        typer.Option(
            help="grid: every START..STOP by STEP. stages: coarse, fine and final between START "
            "and STOP. race: the same span, with few runs for poor sets."
        ),
    ] = "grid",
    score: Annotated[
        ScoreName,
        typer.Option(help="auto is osm with four urban maps or more, and else growth_fit."),
    ] = "auto",
    suitability: Suitability = None,
    runs: Runs = None,
    seed: Seed = None,
    overrides: Overrides = None,
    device: Device = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the best coefficients. If it is stopped, the same command resumes it."""
    with _job(
        scenario,
        device,
        threads,
        scheduler,
        out=out,
        suitability=suitability,
        runs=runs,
        seed=seed,
        overrides=overrides or (),
    ) as job:
        result = job.calibrate(search=search, score=score)
    print(f"Best {result.score} {result.best_score:.5f}, after {result.simulations:,} simulations.")
    print(f"Best set: {_describe(result.best)}")
    print(f"After self-modification: {_describe(result.carried)}")
    print(f"Steady set, for forecasts: {_describe(result.steady)}")
    print(f"Results are in {job.out}. To predict from them, pass that folder as --calibration.")
    print(f"The report is {job.report('calibrate')}")


@sleuth.command()
@with_memory_limit
def predict(
    scenario: ScenarioFile,
    out: Out = None,
    calibration: CalibrationFile = None,
    carry: Annotated[
        Literal["steady", "original"],
        typer.Option(
            help="With --calibration. steady: coefficients that keep the latest observed pace. "
            "original: those that self-modification left, which goes on changing them."
        ),
    ] = "steady",
    cutoff: CutoffText = "0.33",
    suitability: Suitability = None,
    runs: Runs = None,
    seed: Seed = None,
    overrides: Overrides = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Forecast with the BEST_FIT coefficients, or with a calibration's."""
    with _job(
        scenario,
        device,
        threads,
        out=out,
        suitability=suitability,
        runs=runs,
        seed=seed,
        overrides=overrides or (),
    ) as job:
        result = job.predict(calibration=calibration, carry=carry, cutoff=_cutoff(cutoff))
    _print_maps(result, job.out, job.report("predict"))


@sleuth.command()
@with_memory_limit
def dna(
    scenario: Annotated[
        Path | None,
        typer.Argument(metavar="[SCENARIO]", help="Gives BEST_FIT and the slopes."),
    ] = None,
    out: Out = None,
    coefficients: Annotated[
        tuple[float, float, float, float, float] | None,
        typer.Option(metavar="D B S L G", help="Diffusion, breed, spread, slope and road gravity."),
    ] = None,
    calibration: CalibrationFile = None,
    steepest: Annotated[
        float | None,
        typer.Option(
            min=0, help="Slope in the corners, in percent.  [default: the region's, or 0]"
        ),
    ] = None,
    suitability: Suitability = None,
    years: Annotated[int, typer.Option(min=1, help="Years of growth.")] = 50,
    runs: Annotated[int, typer.Option(min=1, help="Monte Carlo runs.")] = 100,
    seed: Seed = None,
    overrides: Overrides = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Draw the urban DNA: growth from one cell in a petri dish, with and without suitability."""
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows.context import execution_context
    from gsvm_gpu.workflows.sleuth_dna import draw_dna

    with showing_progress(), execution_context(device, threads):
        figure = draw_dna(
            scenario,
            out=out,
            coefficients=coefficients,
            calibration=calibration,
            steepest=steepest,
            suitability=suitability,
            years=years,
            runs=runs,
            seed=seed,
            device=device,
            overrides=overrides or (),
        )
    print(f"The figure is {figure}")


@contextmanager
def _job(
    scenario: Path, device: str, threads: int | None, scheduler: str | None = None, **options: Any
) -> Iterator["ScenarioJob"]:
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows.context import execution_context
    from gsvm_gpu.workflows.sleuth_scenario import ScenarioJob

    with showing_progress(), execution_context(device, threads, scheduler):
        yield ScenarioJob(scenario, device=device, **options)


def _cutoff(text: str) -> float | str:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return "histogram" if text.lower() == "histogram" else text


def _describe(coefficients: "Coefficients") -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in coefficients._asdict().items())


def _print_maps(result: "ScenarioResult", out: Path, report: Path) -> None:
    forecast = result.forecast
    added = len(forecast.ensemble.above(result.cutoff).cells)
    print(f"Coefficients: {_describe(result.coefficients)}")
    if result.scores:
        names = [name for name in (*get_args(ScoreName), "fmatch") if name in result.scores]
        print(", ".join(f"{name} {result.scores[name]:.5f}" for name in names))
    print(
        f"By {forecast.yearly.years[-1]} a run adds {forecast.yearly.mean['grown'].sum():,.0f} "
        f"cells on average; {added:,} develop in {result.cutoff:.0%} or more of the runs."
    )
    print(f"Results are in {out}")
    print(f"The report is {report}")


def _as_text(facts: "ScenarioFacts") -> str:
    from gsvm_gpu.cli._console import table

    dated = [
        (str(year), facts.urban.get(year, "-"), facts.roads.get(year, "-"))
        for year in sorted({*facts.urban, *facts.roads})
    ]
    periods = [(f"{start}-{end}", *rest) for start, end, *rest in map(dict.values, facts.periods)]
    classes = [(c["code"], c["name"], c["role"], *c["cells"].values()) for c in facts.classes]
    years = [f"Cells in {year}" for each in facts.classes[:1] for year in each["cells"]]
    parts = [
        f"Grid: {facts.grid}",
        table(("Year", "Urban cells", "Road cells"), dated),
        table(("Period", "Gained", "Lost", "Gained on excluded land", "On steep land"), periods),
        table(("Class", "Name", "Role", *years), classes),
        f"{facts.open_cells:,} cells can develop.",
        table(("Mode", "Job"), list(facts.modes.items())),
        "\n".join(f"Warning: {warning}" for warning in facts.warnings),
        f"{facts.scenario} can run in these modes: {', '.join(facts.ready)}.",
    ]
    return "\n\n".join(filter(None, parts))
