"""Everything that a sweep's results depend on, so that stored work is used only if none changed."""

import hashlib
from contextlib import suppress
from pathlib import Path

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.companions import data_files
from gsvm_gpu.io.study.sweep import SweepPlan
from gsvm_gpu.workflows.record import checksums


class Inputs:
    """The files that any setting reads, with their sidecars, and a digest of all the settings."""

    def __init__(self, plan: SweepPlan) -> None:
        studies, digest = [setting.study for setting in plan.settings], hashlib.sha256()
        for study in studies:
            digest.update(study.model_dump_json(exclude_unset=True).encode())
        self.settings = digest.hexdigest()
        self._data = data_files(studies)
        self.files = [plan.study.path, *self._data]
        self._seen = list(map(_stamp, self._data))
        self.checksums = checksums(self._data)

    def require_unchanged(self) -> None:
        for path, seen in zip(self._data, self._seen, strict=True):
            if _stamp(path) != seen:
                raise InputError(
                    f"{path} changed while the sweep was running, so its runs would not belong "
                    "together. Start it again."
                )


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
