"""gsvm batch"""

from typing import Any

from gsvm_gpu.cli import _options as option
from gsvm_gpu.errors import InputError


@option.with_memory_options
@option.with_study_options
def batch(studies: option.StudyFiles, out: option.Out, **options: Any) -> None:
    """Run or sweep a list of studies. A bad one does not stop the rest."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.workflows import batch as workflow

    with showing_progress():
        outcomes = workflow.batch(studies, out, **options)
    rows = [
        [each.folder, each.status, each.settings, each.placed, each.figure_of_merit]
        for each in outcomes
    ]
    print(
        table(
            ["Folder", "Status", "Settings", "New cells", "Figure of merit"],
            [["" if cell is None else cell for cell in row] for row in rows],
        )
    )
    print(f"Table: {out / 'batch.csv'}")
    if failed := [f"{each.study}: {each.error}" for each in outcomes if each.error]:
        raise InputError(
            "\n  ".join([f"{len(failed)} of {len(outcomes)} studies failed:", *failed])
        )
