"""How a region that is larger than memory is cut into tiles, and who works on them.

A tile is a band of whole rows. So flat indices keep their order from tile to tile, and a tile has
only two seams.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from threading import Semaphore
from typing import Any

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cluster import Shared, as_it_is, off_cluster, slots, stream
from gsvm_gpu.backends.cpu.threads import map_threads, thread_count
from gsvm_gpu.progress import tile_pass, unheard

STRIP_CELLS = 1 << 18
"""A strip suits a core's cache. Tiles hold whole strips, so that both cut a grid in one way."""
_TILES_PER_THREAD = 16
_SENT_WITH_EACH_TASK = 1 << 16  # Bytes.
_MAX_TILES_PER_TASK = 12

_tiling: ContextVar["Tiling | None"] = ContextVar("tiling", default=None)
_task: ContextVar[dict[Any, Any] | None] = ContextVar("task", default=None)


@dataclass(frozen=True)
class Tiling:
    """Tiles of at most `cells` cells, or one row, that wait in the folder `scratch`."""

    cells: int
    scratch: Path
    on_workers: bool = False
    """Whether the workers of the current cluster make the tiles. They must see `scratch`."""
    turns: Semaphore = field(default_factory=lambda: Semaphore(1 << 20), compare=False)
    """Limits how many tiles this process works on at once."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Who does the work is no part of a tile's recipe."""
        return Tiling, (self.cells, self.scratch)

    def rows(self, width: int) -> int:
        """The height of a tile."""
        strip = max(1, min(STRIP_CELLS, self.cells) // width)
        return max(1, self.cells // (strip * width)) * strip

    def run[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        backend: Backend,
        *,
        singly: bool = False,
    ) -> Iterator[Result]:
        """`work` of each item, in order. Only a few results are held at a time.

        Large results should come from workers `singly`.
        """
        if _task.get() is not None:
            yield from map(work, items)
            return

        def in_turn(item: Item) -> Result:
            with self.turns:
                (result,) = _task_of(work, [item])
            advance(1)
            return result

        with tile_pass(len(items)) as advance:
            if not self.on_workers:
                for some in batched(items, _TILES_PER_THREAD * thread_count()):
                    yield from map_threads(in_turn, some, backend.streams)
                return
            from cloudpickle import dumps

            packed = dumps(work)  # So that a GPU's arrays arrive as such.
            shared = Shared(as_it_is, packed) if len(packed) > _SENT_WITH_EACH_TASK else packed
            shares = batched(items, 1) if singly else _shrinking_shares(items, slots())
            tasks = ((shared, some) for some in shares)
            for result in chain.from_iterable(stream(_on_worker, tasks, backend)):
                advance(1)
                yield result


def _shrinking_shares[Item](items: Sequence[Item], takers: int) -> Iterator[Sequence[Item]]:
    """Each task costs Dask some 10 ms, so there are few. The last are small, to end together."""
    while items:
        size = min(-(-len(items) // (2 * takers - 1)), _MAX_TILES_PER_TASK)
        yield items[:size]
        items = items[size:]


def _on_worker(packed: bytes, items: Sequence[Any], device: Backend) -> list[Any]:
    return _task_of(pickle.loads(packed), items, device)


def _task_of[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], device: Backend | None = None
) -> list[Result]:
    token = _task.set({Backend: device})
    try:
        with tiled_by(None), off_cluster(), unheard():
            return [work(item) for item in items]
    finally:
        task_memory().clear()  # Work that waits in the thread pool's queue still refers to it.
        _task.reset(token)


def task_memory() -> dict[Any, Any]:
    """What is put here stays until the work on the current tile ends."""
    held = _task.get()
    return {} if held is None else held


def workers_device() -> Backend | None:
    """In a tile's work on a cluster, the worker's device. It may be better than the grids' own."""
    return task_memory().get(Backend)


@contextmanager
def tiled_by(tiling: Tiling | None) -> Iterator[None]:
    """Within the block, grids that are read from files come in these tiles, or with None whole."""
    token = _tiling.set(tiling)
    try:
        yield
    finally:
        _tiling.reset(token)


def current_tiling() -> Tiling | None:
    return _tiling.get()
