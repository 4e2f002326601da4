"""gsvm hindcast"""

from typing import Annotated, Any

import typer

from gsvm_gpu.cli import _options as option


@option.with_study_options
def hindcast(
    studies: option.StudyFiles,
    out: option.Out,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Seeds for each period.")] = 1,
    **options: Any,
) -> None:
    """Forecast every past period from the one before it."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.workflows import hindcast as workflow

    with showing_progress():
        result = workflow.hindcast(studies, out, seeds=seeds, **options)
    print(table(workflow.COLUMNS, result.summary))
    print(f"Over all periods: {result.ratio:.3f} times the best simple rule.")
    print(f"Report: {out / 'hindcast.html'}")
