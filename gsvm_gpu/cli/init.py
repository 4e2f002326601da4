"""`gsvm init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from gsvm_gpu.errors import OutputError


def init(
    study: Annotated[
        Path, typer.Argument(metavar="[STUDY]", help="The file to write, or its folder.")
    ] = Path("study.toml"),
) -> None:
    """Write a commented study file to start from."""
    if study.is_dir() or not study.suffix:
        study /= "study.toml"
    template = files("gsvm_gpu").joinpath("io/study/template.toml").read_bytes()
    study.parent.mkdir(parents=True, exist_ok=True)
    try:
        with study.open("xb") as file:
            file.write(template)
    except FileExistsError as error:
        raise OutputError(f"{study} exists, and was left as it is. Give another name.") from error
    print(f"Wrote {study}. Put in your own files and years, then run: gsvm check {study}")
