"""gsvm change"""

from typing import Annotated

import typer

from gsvm_gpu.cli import _options as option


@option.with_memory_options
def change(
    study: option.StudyFile,
    out: option.Out,
    year: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Use only the maps of these years. Repeat it."),
    ] = None,
    device: option.Device = "auto",
    threads: option.Threads = None,
) -> None:
    """Describe past change between the land maps, class by class."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.report.change_page import interval_table
    from gsvm_gpu.workflows import change as workflow

    with showing_progress():
        result = workflow.change(study, out, years=year or (), device=device, threads=threads)
    summary = interval_table(result)
    print(table(summary.columns, summary.rows))
    print(f"Report: {result.report}")
