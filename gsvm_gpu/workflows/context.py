"""What every command sets up around its work: a device, threads, a cluster and a log."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from gsvm_gpu.backends import Backend, get_backend
from gsvm_gpu.backends.cluster import Scheduler, on_cluster
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.backends.memory_limit import limit_memory
from gsvm_gpu.errors import InputError
from gsvm_gpu.io.in_memory import InMemory, as_settings, study_source
from gsvm_gpu.io.memory import affordable_threads, parse_memory
from gsvm_gpu.io.tile_folder import scratch_in
from gsvm_gpu.progress import Record, announce, listening
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource


@contextmanager
def within_limits(memory: Memory, scratch: Folder | None = None) -> Iterator[None]:
    """Hold the block's commands to this memory, with tiles in `scratch`. None changes nothing."""
    with limit_memory(None if memory is None else parse_memory(memory)), scratch_in(scratch):
        yield


@contextmanager
def execution_context(
    device: str,
    threads: int | None,
    scheduler: Scheduler = None,
    memory: Memory = None,
    scratch: Folder | None = None,
) -> Iterator[tuple[Backend, Record]]:
    """Take a device and say which, hold to a number of threads, and log stages and notes."""
    backend, log = get_backend(device), Record()
    with (
        within_limits(memory, scratch),
        limit_threads(threads),
        limit_threads(affordable_threads()),
        # BLAS rounds differently on several threads, and our own pool keeps the cores busy.
        threadpool_limits(1, "blas"),
        listening(log),
        backend.errors_explained(),
    ):
        announce(f"Device: {backend.description}")
        with on_cluster(scheduler, device):
            yield backend, log


def study_overrides(
    seed: int | None, runs: int | None, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A command's options, by the dotted keys of the study that they replace."""
    changes = {key: as_settings(value, key) for key, value in (overrides or {}).items()}
    changes.setdefault("simulate.seed", seed)  # Last, or a whole table would undo it.
    changes.setdefault("simulate.runs", runs)
    return changes


def study_paths(studies: StudySource | Iterable[StudySource]) -> list[Path]:
    """One study or several. A mapping is called "study", with its number if there are several."""
    if isinstance(studies, str | bytes | Mapping) or not isinstance(studies, Iterable):
        return [study_source(studies)]
    paths = [study_source(each, f"study_{number}") for number, each in enumerate(studies, 1)]
    if not paths:
        raise InputError("The list of studies is empty; expected one study file or more.")
    return paths


def place_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Each study by its file's name, or by its folder's if the file is study.toml.

    Names that would be the same take in the folders above them. A file given twice counts once.
    A mapping goes by its title, if it has one.
    """
    parts: dict[Path, list[str]] = {}
    for path in {p if isinstance(p, InMemory) else p.resolve(): p for p in paths}.values():
        if isinstance(path, InMemory):
            parts[path] = [path.name, str(path.value.get("title", path.name))]
            continue
        *folders, stem = Path(os.path.abspath(path)).with_suffix("").parts[1:]  # noqa: PTH100
        parts[path] = folders if stem.casefold() == "study" and folders else [*folders, stem]
    names = {}
    for path, own in parts.items():
        others = [each for other, each in parts.items() if other != path]
        ends = (own[-count:] for count in range(1, len(own) + 1))
        unique = (end for end in ends if all(each[-len(end) :] != end for each in others))
        names["/".join(next(unique, [path.as_posix()]))] = path
    return names
