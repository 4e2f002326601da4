"""gsvm compare"""

from typing import Annotated, Any

import typer

from gsvm_gpu.cli import _options as option

_COLUMNS = {"model": "Model", "placed": "Placed", "figure_of_merit": "Figure of merit"}
_COLUMNS |= {"wrong_hits": "Wrong hits", "auc": "AUC", "kappa": "Kappa"}


def models_option(default: str) -> Any:
    return typer.Option(
        "--model",
        metavar="NAME",
        help="default, lgsvm, paper, global_svm, local_svm, kernel_logistic, local_logistic, "
        "simweight, logistic, forest, sleuth_unrestricted, sleuth_restricted or sleuth_guided, or "
        "several joined by +; "
        "a classifier of scikit-learn, such as ExtraTreesClassifier; another tool's forecasts, as "
        "NAME=maps/{place}_{end}.tif; or a .toml file of models. Repeat it.  "
        f"[default: {default}]",
    )


Models = Annotated[list[str] | None, models_option("all of ours")]


@option.with_memory_options
@option.with_study_options
def compare(
    study: option.StudyFile, out: option.Out, models: Models = None, **options: Any
) -> None:
    """Run several models on one study, side by side."""
    from gsvm_gpu.cli._console import showing_progress, table
    from gsvm_gpu.workflows import compare as workflow

    with showing_progress():
        result = workflow.compare(study, out, models or (), **options)
    columns = {key: title for key, title in _COLUMNS.items() if key in result.scores[0]}
    rows = [["" if row[key] is None else row[key] for key in columns] for row in result.scores]
    print(table(list(columns.values()), rows))
    if not result.tables["is_forecast"]:
        print("These scores are a fit, not a forecast.")
    print(f"Report: {result.report}")
