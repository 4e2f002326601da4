"""Running coefficient sets through the observed period, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gsvm_gpu.backends import Backend, to_host
from gsvm_gpu.backends.cluster import Shared, call, cluster_backend, slots, stream
from gsvm_gpu.errors import InputError
from gsvm_gpu.growth.sleuth.engine import Engine, Measures, over_runs
from gsvm_gpu.growth.sleuth.scores import score_sets
from gsvm_gpu.growth.sleuth.settings import check_job

# A batch waits for its slowest task, so each worker of a cluster gets several.
_TASKS_PER_SLOT = 4
_MAX_HISTORY_ROWS = 2**18


@dataclass(frozen=True)
class Evaluation:
    """`mean` and `std` are (sets, years), and `scores` have one value a set.

    `history`, if it was asked for, is (sets, runs, every simulated year, 9): the cells won by each
    rule, then the coefficients after that year's self-modification.
    """

    sets: NDArray[np.float64]
    runs: int
    years: tuple[int, ...]
    mean: Measures
    std: Measures
    scores: Measures
    history: NDArray[np.float64] | None


class Store(Protocol):
    """Keeps finished batches, as `io.resume.DiskStore` does."""

    def get_or_compute(self, key: Any, work: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
        """The arrays that are kept under `key`, or else those of `work`."""


class Sets(Protocol):
    """Coefficient sets: a (sets, 5) array, or anything whose slices are such arrays."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> NDArray[np.float64]: ...


class Evaluator:
    """Scores sets against the observed maps. Within `on_cluster`, the workers simulate them."""

    def __init__(
        self,
        engine: Shared[Engine],
        backend: Backend,
        *,
        seed: int,
        ft: bool,
        history: bool,
        store: Store | None = None,
        region: Any = None,
    ) -> None:
        """`region` tells this engine's batches from any others in `store`."""
        self._shared, self._engine = engine, engine.on(backend)
        first, *control = self._engine.layers.urban
        if not control:
            raise InputError("There is one urban map; calibration needs two dates or more.")
        self._store, self._region, self._control = store, region, tuple(control)
        self._job: dict[str, Any] = {
            "seed_year": first,
            "years": range(first + 1, control[-1] + 1),
            "seed": seed,
            "measured": self._control,
            "compare": True,
            "ft": ft,
            "history": history,
        }
        self._observed = self._engine.observe(control)
        slope = self._engine.layers.slope
        self._flat = bool(slope.min() == slope.max())

    def sets_per_batch(self, runs: int) -> int:
        years = len(self._job["years"])
        check_job(runs, years, self._job["seed"])
        simulations = call(_batch_size, self._shared, backend=self._engine.backend) * _task_count()
        if self._job["history"]:
            simulations = min(simulations, _MAX_HISTORY_ROWS // years)
        return max(simulations // runs, 1)

    def batches(self, sets: Sets, runs: int) -> Iterator[Evaluation]:
        """The sets in order. A stored batch is used whatever its size, so any device can resume."""
        size, done = self.sets_per_batch(runs), 0
        while done < len(sets):
            work = partial(self._simulate, sets[done : done + size], runs)
            key = self._region, self._job, runs, sets, done
            batch = self._score(
                self._store.get_or_compute(key, work) if self._store else work(), runs
            )
            done += len(batch.sets)
            yield batch

    def evaluate(self, sets: NDArray[np.float64], runs: int) -> Evaluation:
        """All the sets in one result."""
        size = self.sets_per_batch(runs)
        parts = [self._simulate(sets[at : at + size], runs) for at in range(0, len(sets), size)]
        return self._score(_joined(parts), runs)

    def _simulate(self, sets: NDArray[np.float64], runs: int) -> Measures:
        # Neighbouring sets cost about the same, so the sets are dealt out like cards.
        count = min(len(sets), _task_count())
        hands = [np.arange(first, len(sets), count) for first in range(count)]
        job = self._job | {"runs": range(runs)}
        tasks = ((self._shared, sets[hand], job) for hand in hands)
        tables = _joined(list(stream(_summarise, tasks, self._engine.backend)))
        order = np.argsort(np.concatenate(hands))
        return {name: table[order] for name, table in tables.items()}

    def _score(self, tables: Mapping[str, Any], runs: int) -> Evaluation:
        names = [name for name in tables if name not in ("sets", "history")]
        mean, std = ({name: tables[name][:, which] for name in names} for which in range(2))
        scores = score_sets(self._observed, mean, flat=self._flat)
        return Evaluation(
            tables["sets"], runs, self._control, mean, std, scores, tables.get("history")
        )


def _task_count() -> int:
    return slots() * _TASKS_PER_SLOT if cluster_backend() else 1


def _batch_size(engine: Engine, _: Backend) -> int:
    return engine.batch_size


def _summarise(
    engine: Engine, sets: NDArray[np.float64], job: dict[str, Any], _: Backend
) -> Measures:
    """Tables with a row for each set: the sets, their history, and each measure's mean and std."""
    output, runs, years = engine.simulate(sets, **job), len(job["runs"]), job["measured"]
    fields = to_host(output.measures)
    mean, std = over_runs(engine.describe(fields, years) | engine.agreement(fields, years), runs)
    tables = {"sets": sets} | {name: np.stack([mean[name], std[name]], axis=1) for name in mean}
    if job["history"]:
        tables["history"] = to_host(output.history).reshape(len(sets), runs, len(job["years"]), -1)
    return tables


def _joined(parts: list[Measures]) -> Measures:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
