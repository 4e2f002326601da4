"""Keeping unfinished work in the output folder, so that the same command can go on with it."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from gsvm_gpu.errors import OutputError
from gsvm_gpu.io.staging import cannot_write, leaving_no_empty

WORK_FOLDER = ".gsvm-resume"
_LOCK = ".gsvm-lock"
_FORMAT = 1


@contextmanager
def lock_directory(out: Path) -> Iterator[None]:
    """Refuse a folder that another process is working in. A killed process holds nothing."""
    with leaving_no_empty(out):
        lock = FileLock(out / _LOCK, blocking=False)
        try:
            out.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise OutputError(
                f"Another gsvm process is working in {out}. Wait for it, or choose another folder."
            ) from error
        except OSError as error:
            raise cannot_write(out, error) from error
        try:
            yield
        finally:
            with suppress(OSError):  # While it is held, so that no other process can have it.
                (out / _LOCK).unlink()
            lock.release()


@contextmanager
def kept_on_failure(out: Path) -> Iterator[None]:
    """Say of a write that the system refuses, as on a full disk, that the work is not lost."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error, OutputError) else error
        if not getattr(cause, "errno", None):
            raise
        said = error if cause is not error else cannot_write(out, error)
        raise OutputError(
            f"{said} The work so far is kept: mend that, and the same command goes on."
        ) from error


class Checkpoints:
    """Named sets of arrays. Each is stored whole or not at all, under the digest of its job."""

    def __init__(self, folder: Path, job: Any) -> None:
        text = json.dumps([_FORMAT, job], default=str)
        self.folder, self._digest = folder, hashlib.sha256(text.encode()).hexdigest()[:24]
        self.scratch = folder / "scratch"
        """For files that no later attempt needs."""

    def _path(self, name: object) -> Path:
        return self.folder / f"{self._digest}-{name}.npz"

    def save(self, name: object, arrays: Mapping[str, Any]) -> None:
        unfinished = self.scratch / "checkpoint"
        with unfinished.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(self._path(name))

    def load(self, name: object, *only: str) -> dict[str, np.ndarray] | None:
        """All the arrays, or `only` some. None if they were never stored, or are damaged."""
        try:
            with self._path(name).open("rb") as file, np.load(file) as stored:
                return {key: stored[key] for key in only or stored.files}
        except (OSError, zipfile.BadZipFile, ValueError, EOFError, KeyError, NotImplementedError):
            return None


@contextmanager
def resuming(out: Path, job: Any) -> Iterator[Checkpoints]:
    """The checkpoints of `job`: JSON-like data that says everything the results depend on.

    They are deleted, with those of any other job, when the block ends without an error.
    """
    folder = out / WORK_FOLDER
    checkpoints = Checkpoints(folder, job)
    with lock_directory(out), kept_on_failure(out):
        try:
            shutil.rmtree(checkpoints.scratch, ignore_errors=True)
            checkpoints.scratch.mkdir(parents=True)
            yield checkpoints
            shutil.rmtree(folder)
        finally:
            shutil.rmtree(checkpoints.scratch, ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()
