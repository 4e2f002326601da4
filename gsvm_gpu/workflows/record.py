"""What is needed to repeat a piece of work: settings, versions, checksums and times."""

import hashlib
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from gsvm_gpu import __version__
from gsvm_gpu.backends import Backend, get_backend
from gsvm_gpu.backends.cluster import Scheduler, on_cluster
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.errors import InputError
from gsvm_gpu.progress import Record, announce, listening

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "rasterio")
_GPU_LIBRARIES = ("cupy-cuda12x", "cupy-cuda13x", "cupy", "cuml-cu12", "cuml-cu13", "cuml")


@contextmanager
def working(
    device: str, threads: int | None, scheduler: Scheduler = None
) -> Iterator[tuple[Backend, Record]]:
    """Take a device and say which, hold to a number of threads, and record stages and notes."""
    backend, record = get_backend(device), Record()
    with limit_threads(threads), listening(record):
        announce(f"Device: {backend.description}")
        with on_cluster(scheduler, device):
            yield backend, record


def asked_for(
    seed: int | None, runs: int | None, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A command's options, by the dotted keys of the study that they replace."""
    return {"simulate.seed": seed, "simulate.runs": runs, **(overrides or {})}


def study_paths(studies: str | Path | Sequence[str | Path]) -> list[Path]:
    paths = [Path(each) for each in ([studies] if isinstance(studies, str | Path) else studies)]
    if not paths:
        raise InputError("The list of studies is empty; expected one study file or more.")
    return paths


def versions() -> dict[str, str]:
    found = {"gsvm-gpu": __version__, "python": platform.python_version()}
    for name in (*_LIBRARIES, *_GPU_LIBRARIES):
        for installed in metadata.distributions(name=name):
            found.setdefault(name, installed.version)
    return found


def checksums(paths: Iterable[Path]) -> dict[str, str]:
    """SHA-256 of each file; a folder, such as an Esri grid, stands for the files in it."""
    files = [file for path in paths for file in (sorted(path.rglob("*")) or [path])]
    return {str(file): _sha256(file) for file in files if file.is_file()}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
