"""gsvm hindcast"""

from typing import Annotated, Any

import typer

from gsvm_gpu.cli import _options as option
from gsvm_gpu.cli.compare import models_option

Models = Annotated[list[str] | None, models_option("the study's own settings")]
OwnPeriods = Annotated[
    bool, typer.Option("--own-periods", help="Use only the two periods that each study names.")
]


@option.with_memory_options
@option.with_study_options
def hindcast(
    studies: option.StudyFiles,
    out: option.Out,
    models: Models = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Seeds for each period.")] = 1,
    own_periods: OwnPeriods = False,
    **options: Any,
) -> None:
    """Rank models by how well they forecast past periods."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.report.hindcast import COLUMNS, RANKING_COLUMNS, ranking_rows
    from gsvm_gpu.workflows import hindcast as workflow

    with showing_progress():
        result = workflow.hindcast(
            studies, out, models or (), seeds=seeds, own_periods=own_periods, **options
        )
    print(table(COLUMNS, result.summary), end="\n\n")
    print(table(RANKING_COLUMNS, ranking_rows(result.ranking)))
    print(f"{result.ranking[0].model} scores {result.ratio:.3f} times the best simple rule.")
    print(f"Report: {result.report}")
