"""`gsvm sweep`: every setting of a study's [sweep] table, each with its Monte Carlo runs."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Scheduler, cluster_backend, slots, stream
from gsvm_gpu.io.resume import DiskStore, resuming
from gsvm_gpu.io.staging import staged
from gsvm_gpu.io.study.sweep import Setting, SweepPlan, plan_sweep
from gsvm_gpu.progress import Record, announce, note, stage
from gsvm_gpu.workflows.record import asked_for, versions, working
from gsvm_gpu.workflows.sweep_inputs import Inputs
from gsvm_gpu.workflows.sweep_results import RESULTS, concluded, write_results
from gsvm_gpu.workflows.sweep_runs import run_block
from gsvm_gpu.workflows.sweep_sharing import Prepared, Preparer
from gsvm_gpu.workflows.sweep_sums import Sums, standard_error

CHECK_EVERY = 100
"""The precision is tested after each this many runs, however they were shared out."""
_SMALL_BLOCKS = (50, 25, 10, 5)
_MAX_HUNDREDS = 10
_SECONDS_BETWEEN_SAVES = 2.0
_MAX_TIME_SAVING = 0.05


@dataclass(frozen=True)
class SweepResult:
    out: Path
    keys: list[str]
    settings: list[dict[str, Any]]
    """The rows of settings.csv."""
    importance: dict[str, dict[str, float]]
    """For each result that varies, the share of its variance that each swept key explains."""

    @property
    def table(self) -> Path:
        return self.out / "sweep.csv"

    @property
    def report(self) -> Path:
        return self.out / "sweep.html"


def sweep(
    study: str | Path,
    out: str | Path,
    *,
    vary: Mapping[str, Any] | None = None,
    precision: float | None = None,
    scheduler: Scheduler = None,
    device: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> SweepResult:
    """Run a study's [sweep] table, or `vary` in its place, and write the results into `out`.

    With a `precision`, a setting stops before its `runs` once its standard error is that small.
    `scheduler` is the address of a Dask scheduler, or a `Client`. A call that was stopped in any
    way goes on when it is made again, and ends with the same bytes.
    """
    asked = {"sweep.precision": precision} | asked_for(seed, runs, overrides)
    out, plan = Path(out), plan_sweep(study, asked, vary)
    with working(device, threads, scheduler) as (backend, heard):
        inputs = Inputs(plan)
        record = {
            "sweep": plan.options.model_dump(),
            "devices": {"fitting": backend.name, "runs": (cluster_backend() or backend).name},
            "study": plan.study.model_dump(mode="json", exclude={"sweep"}),
            "versions": versions(),
            "inputs_sha256": inputs.checksums,
        }
        with resuming(out, [record, inputs.settings]) as checkpoints:
            preparer = Preparer(plan.settings, backend, checkpoints)
            with stage("Checking the settings", len(plan.settings)) as advance:
                for setting in preparer.order:
                    preparer.check(setting)
                    advance(1)
            if plan.study.simulate.save_runs:
                note("A sweep keeps no single runs. `gsvm run` does, for any of its settings.")
            scratch = checkpoints.scratch
            with staged(out, inputs=inputs.files, replaces=RESULTS, within=scratch) as folder:
                _Runner(plan, preparer, inputs, checkpoints, heard).run(backend)
                with stage("Writing the results"):
                    rows, importance = write_results(folder, plan, preparer, checkpoints, record)
            for emptied in (*out.glob("setting_[0-9]*"), out / "all_settings"):
                with suppress(OSError):  # Only an empty folder can be removed.
                    emptied.rmdir()
    return SweepResult(out, list(plan.settings[0].values), rows, importance)


@dataclass(eq=False)
class _Active:
    setting: Setting
    prepared: Prepared
    sums: Sums
    finished: bool = False


class _Runner:
    """Blocks come back in order, so what is stored of a setting is always its first so many runs.

    On a cluster, the next settings are prepared while the workers run the earlier ones.
    """

    def __init__(
        self,
        plan: SweepPlan,
        preparer: Preparer,
        inputs: Inputs,
        checkpoints: DiskStore,
        heard: Record,
    ) -> None:
        self._options, self._preparer, self._inputs = plan.options, preparer, inputs
        self._checkpoints, self._heard = checkpoints, heard
        self._asked: deque[_Active] = deque()
        self._save_at = monotonic() + _SECONDS_BETWEEN_SAVES

    def run(self, backend: Backend) -> None:
        total = sum(setting.study.simulate.runs for setting in self._preparer.order)
        with stage("Sweeping", total) as self._advance:
            for block in stream(run_block, self._tasks(), backend):
                active = self._asked.popleft()
                if not active.finished:
                    active.sums.add(block)
                    self._advance(len(block.outcomes))
                    self._settle(active)

    def _tasks(self) -> Iterator[tuple[Any, ...]]:
        for setting in self._preparer.order:
            stored, runs = self._checkpoints.get(setting.number), setting.study.simulate.runs
            if stored:
                announce("Resuming the sweep that was stopped.")
                for each in stored["notes"].tolist():
                    note(each)
                self._advance(runs if "summary" in stored else len(stored["outcomes"]))
                if "summary" in stored:
                    continue
            prepared = self._preparer.prepare(setting)
            active = _Active(setting, prepared, Sums(prepared.land.grid.shape).restored(stored))
            start, workers = active.sums.runs, slots()
            while start < runs and not active.finished:
                size = self._block_size(runs, runs - start, workers)
                stop = min(start - start % size + size, runs)
                self._asked.append(active)
                yield prepared.recipe, range(start, stop), *prepared.shared
                start = stop

    def _block_size(self, runs: int, left: int, workers: int) -> int:
        """Large blocks cost a cluster less to pass around; small ones keep every worker busy."""
        if workers == 1 and not cluster_backend():
            return CHECK_EVERY
        if runs < CHECK_EVERY * workers:
            return next(
                (each for each in _SMALL_BLOCKS if each * workers <= runs), _SMALL_BLOCKS[-1]
            )
        hundreds = 1 if self._options.precision else left // (4 * workers * CHECK_EVERY)
        return CHECK_EVERY * min(max(hundreds, 1), _MAX_HUNDREDS)

    def _settle(self, active: _Active) -> None:
        sums, runs = active.sums, active.setting.study.simulate.runs
        precision = self._options.precision
        precise = False
        if precision and (sums.runs == runs or not sums.runs % CHECK_EVERY):
            error = standard_error(sums.ensemble())
            precise = error is not None and error <= precision
            if sums.runs == runs and not precise:
                note(
                    f"The precision {precision:g} was not always reached in {runs:,} runs. Allow "
                    "more with --runs."
                )
        if precise or sums.runs == runs:
            active.finished = True
            self._advance(runs - sums.runs)
            folder = self._checkpoints.scratch if self._options.maps else None
            self._save(active, concluded(active.prepared, sums, folder))
        elif monotonic() >= self._save_at:
            self._save(active, {})

    def _save(self, active: _Active, conclusion: dict[str, Any]) -> None:
        started = monotonic()
        self._inputs.require_unchanged()
        arrays = active.sums.as_arrays() | conclusion | {"notes": self._heard.notes}
        self._checkpoints.put(active.setting.number, arrays)
        pause = max(_SECONDS_BETWEEN_SAVES, (monotonic() - started) / _MAX_TIME_SAVING)
        self._save_at = monotonic() + pause
