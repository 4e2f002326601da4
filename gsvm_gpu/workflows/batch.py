"""`gsvm batch`: a list of studies, in which a bad one does not stop the rest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gsvm_gpu.backends import get_backend
from gsvm_gpu.backends.cluster import Scheduler, on_cluster
from gsvm_gpu.errors import GsvmError
from gsvm_gpu.io.results import write_csv
from gsvm_gpu.io.resume import DiskStore
from gsvm_gpu.io.study.sweep import plan_sweep
from gsvm_gpu.progress import announce, stage
from gsvm_gpu.workflows.arguments import Folder, Memory, StudySource, checked
from gsvm_gpu.workflows.context import study_overrides, study_paths, within_limits
from gsvm_gpu.workflows.destination import as_folder, results_folder, stored_work
from gsvm_gpu.workflows.record import SweepInputs, checksums, versions
from gsvm_gpu.workflows.run import run
from gsvm_gpu.workflows.sweep import sweep


@dataclass(frozen=True)
class Outcome:
    """A row of batch.csv. A sweep has its number of `settings`, and a single run its scores."""

    study: str
    folder: str
    status: str
    """Either done or failed."""
    settings: int | None = None
    placed: int | None = None
    figure_of_merit: float | None = None
    error: str | None = None


@checked
def batch(
    studies: StudySource | Sequence[StudySource],
    out: Folder | None = None,
    *,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    memory: Memory = None,
    scratch: Folder | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[Outcome]:
    """Run several studies in turn. One that has a [sweep] table is swept.

    A study that fails does not stop the rest: its error is returned, and not raised.

    Parameters
    ----------
    studies : path or mapping, or a list of them
        As for `run`. Mappings are called study_1, study_2 and so on.
    out : path, optional
        The folder for batch.csv and a folder for each study. With it, a call that was stopped
        skips the finished studies when it is made again. By default, no file is written.
    scheduler, device, threads, memory, scratch, seed, runs, overrides : optional
        As for `run`.

    Returns
    -------
    list of Outcome
        One for each study, in order.
    """
    paths = study_paths(studies)
    out, outcomes = as_folder(out), list[Outcome]()
    changes = study_overrides(seed, runs, overrides)
    options = {"device": device, "threads": threads, "overrides": changes}
    job = [get_backend(device).name, versions()]
    with (
        within_limits(memory, scratch),
        on_cluster(scheduler, device),
        stored_work(out, job) as checkpoints,
        results_folder(out, "batch", ["batch.csv"], inputs=paths) as folder,
    ):
        with stage("Studies", len(paths)) as advance:
            for path, name in zip(paths, _folder_names(paths), strict=True):
                announce(f"Study {len(outcomes) + 1} of {len(paths)}: {path}")
                try:
                    outcomes.append(_one(path, name, out and out / name, options, checkpoints))
                except Exception as error:
                    said = str(error) if isinstance(error, GsvmError) else repr(error)
                    announce(f"Failed: {said}")
                    outcomes.append(
                        Outcome(str(path), name, "failed", error=" ".join(said.split()))
                    )
                advance(1)
        if folder:
            write_csv(folder / "batch.csv", map(asdict, outcomes))
    return outcomes


def _folder_names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem; with its folder's name where stems clash, and then with a number."""
    stems = [path.stem.casefold() for path in paths]
    names, taken = [], {"batch.csv"}
    for path in paths:
        clashes = stems.count(path.stem.casefold()) > 1
        wanted = f"{path.absolute().parent.name}-{path.stem}" if clashes else path.stem
        name = wanted = wanted.lstrip(".") or "study"
        number = 1
        while name.casefold() in taken:
            name = f"{wanted}-{(number := number + 1)}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _one(
    path: Path, name: str, out: Path | None, options: dict[str, Any], checkpoints: DiskStore
) -> Outcome:
    plan = plan_sweep(path, options["overrides"])
    inputs = SweepInputs(plan)

    def key() -> tuple[Any, ...]:
        return name, inputs.digest, out and checksums([out])

    if stored := checkpoints.get(key()):
        announce("Skipping the studies that were finished before.")
        return Outcome(str(path), name, "done", *json.loads(stored["figures"].item()))
    if plan.study.sweep:
        figures: list[Any] = [len(sweep(path, out, **options).settings), None, None]
    else:
        metrics = run(path, out, arrays=False, **options).metrics
        scores = metrics.get("land_change", metrics)
        figures = [None, metrics["placed"], scores.get("figure_of_merit")]
    inputs.check_unchanged()
    checkpoints.put(key(), {"figures": json.dumps(figures)})
    return Outcome(str(path), name, "done", *figures)
