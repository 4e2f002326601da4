"""gsvm sweep"""

from typing import Annotated, Any

import typer

from gsvm_gpu.cli import _options as option

_MAX_ROWS = 30

Precision = Annotated[
    float | None,
    typer.Option(
        metavar="ERROR",
        help="Stop a setting before its runs are done, once a typical new cell's probability has "
        "this standard error, such as 0.01.",
    ),
]


@option.with_memory_limit
@option.with_study_options
def sweep(
    study: option.StudyFile, out: option.Out, precision: Precision = None, **options: Any
) -> None:
    """Run each setting of the study's [sweep] table. If stopped, the same command resumes."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.report.sweep import settings_table
    from gsvm_gpu.workflows import sweep as workflow

    with showing_progress():
        result = workflow.sweep(study, out, precision=precision, **options)
    print(table(*settings_table(result.keys, result.settings[:_MAX_ROWS], result.all_classes)))
    if len(result.settings) > _MAX_ROWS:
        print(f"All {len(result.settings):,} settings are in {out / 'settings.csv'}.")
    print(f"Runs: {result.table}")
    print(f"Report: {result.report}")
