"""Options that several commands share."""

import inspect
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gsvm_gpu.errors import InputError

type Command = Callable[..., None]

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (TOML).")]
StudyFiles = Annotated[list[Path], typer.Argument(metavar="STUDY...", help="Study files (TOML).")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the results.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes a GPU if one works.")
]
Threads = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="CPU threads.  [default: all cores]")
]
Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="The most memory to take, such as 2GiB.  [default: most of what is free]",
    ),
]
Scratch = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where a large region's tiles wait.  [default: with the results]"
    ),
]
Seed = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=2**63 - 1, help="Replaces the file's random seed."),
]
Runs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Replaces the number of Monte Carlo runs.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Send the work to this Dask scheduler's workers."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Replaces a setting of the study, such as model.preset=paper. Repeat it.",
    ),
]


def _of_studies(
    *,
    scheduler: Scheduler = None,
    device: Device = "auto",
    threads: Threads = None,
    seed: Seed = None,
    runs: Runs = None,
    settings: Settings = None,
) -> None:
    """Only its signature is used."""


def _of_memory(*, memory: Memory = None, scratch: Scratch = None) -> None:
    """Only its signature is used."""


def _parameters(function: Command) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _posing_as(command: Command, wrapper: Command, parameters: list[inspect.Parameter]) -> Command:
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return wrapper


def with_study_options(command: Command) -> Command:
    """Give a command the options of all work on studies. They arrive as its `**options`."""

    def filled(settings: list[str] | None, **given: Any) -> None:
        command(**given, overrides=as_overrides(settings))

    return _posing_as(command, filled, [*_parameters(command)[:-1], *_parameters(_of_studies)])


def with_memory_options(command: Command, *, has_tiles: bool = True) -> Command:
    """Give a command --memory, and --scratch if it can work by tiles."""

    def limited(memory: str | None, scratch: Path | None = None, **given: Any) -> None:
        from gsvm_gpu.workflows.context import within_limits

        with within_limits(memory, scratch):
            command(**given)

    added = _parameters(_of_memory)[: 1 + has_tiles]
    return _posing_as(command, limited, [*_parameters(command), *added])


with_memory_limit = partial(with_memory_options, has_tiles=False)


def as_overrides(settings: list[str] | None) -> dict[str, Any]:
    """Each value is read as TOML, or else as a bare word."""
    found = {}
    for setting in settings or ():
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting} has no value; expected KEY=VALUE.")
        try:
            found[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            found[key.strip()] = value.strip()
    return found
