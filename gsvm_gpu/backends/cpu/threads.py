"""Spreading work over the cores.

Loops are compiled to release the GIL and are run from a thread pool. Unlike `parallel=True`, that
balances uneven work, compiles quickly, and is safe to call from several threads at once.
"""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from operator import call
from typing import Any

import numba
from threadpoolctl import threadpool_limits

from gsvm_gpu.backends.cgroups import cpu_quota
from gsvm_gpu.backends.cuda.runtime import gpu_of_this_thread
from gsvm_gpu.errors import InputError
from gsvm_gpu.progress import holding_notes, note

_SPANS_PER_THREAD = 8
_CELLS_AT_ONCE = 20_000_000
_limit: ContextVar[int | None] = ContextVar("thread limit", default=None)
_interrupted: ContextVar[list[BaseException]] = ContextVar("interrupted")
_in_pool = threading.local()
_FIRST_PROCESS = os.getpid()


def thread_count() -> int:
    # Not `numba.get_num_threads`, which starts Numba's pool and so fixes the start method of the
    # caller's multiprocessing.
    return _limit.get() or _binding_quota() or numba.config.NUMBA_NUM_THREADS


def _binding_quota() -> int | None:
    """A container's CPU quota, if it is under the cores that show and no count has been set."""
    quota = cpu_quota()
    is_binding = quota and quota < numba.config.NUMBA_NUM_THREADS
    return quota if is_binding and "NUMBA_NUM_THREADS" not in os.environ else None


def library_threads() -> int:
    """For GDAL's own pool, which all files share. 1 after a fork, where it would wait for ever."""
    return thread_count() if os.getpid() == _FIRST_PROCESS else 1


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Hold our loops and BLAS to `threads` threads. None holds them only to a CPU quota."""
    if threads is None and not _limit.get():
        threads = _binding_quota()
    if threads is None:
        yield
        return
    if threads < 1:
        raise InputError(f"threads is {threads}; expected 1 or more.")
    token = _limit.set(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _limit.reset(token)


@lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies a pool without its threads."""
    return ThreadPoolExecutor(threads, "gsvm", setattr, (_in_pool, "member", True))


def map_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], at_once: int | None = None
) -> list[Result]:
    """`work` of every item, in order. Of several errors, the first item's is raised.

    Work may spread again. It then gets only the threads that are idle, so the limit still holds.
    It sees the caller's context variables and current GPU.
    """
    waiting, limit = deque(enumerate(items)), thread_count()
    threads, interrupted = min(limit, len(waiting), at_once or limit), _interrupted.get([])
    if threads <= 1 and not interrupted:
        return [work(item) for _, item in waiting]
    jobs, results, errors = [work], dict[int, Result](), dict[int, BaseException]()
    use_callers_gpu = gpu_of_this_thread()

    def take_turns() -> None:
        _limit.set(limit)
        _interrupted.set(interrupted)
        while not errors and not interrupted:
            try:
                place, item = waiting.popleft()
            except IndexError:
                return
            try:
                use_callers_gpu()
                results[place] = jobs[0](item)
            except BaseException as error:
                errors[place] = error

    # A thread of the pool must not wait for a turn in it, so it works too.
    nested, pool = hasattr(_in_pool, "member"), _pool(limit, os.getpid())
    helpers = []
    try:
        for _ in range(threads - nested):
            helpers.append(pool.submit(copy_context().run, take_turns))
        take_turns() if nested else wait(helpers)
    except BaseException as error:  # Ctrl-C reaches only the outermost call.
        interrupted.append(error)
    finally:
        wait([helper for helper in helpers if not helper.cancel()])
        jobs.clear()  # A cancelled helper stays queued for a while, and must hold no arrays.
    if interrupted or errors:
        raise interrupted[0] if interrupted else errors[min(errors)]
    return [results.pop(place) for place in range(len(results))]


def overlapped[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], cells: int
) -> list[Result]:
    """`map_threads` for stages that each hold grids of `cells`. One fills the other's serial parts.

    On large grids they take turns, to keep memory down. Notes come in the order of the items.
    """
    jobs = [(item, list[str]()) for item in items]

    def quietly(job: tuple[Item, list[str]]) -> Result:
        with holding_notes(job[1]):
            return work(job[0])

    try:
        with warnings.catch_warnings():  # Libraries' own blocks of this kind can cross in threads.
            return map_threads(quietly, jobs, max(1, _CELLS_AT_ONCE // max(cells, 1)))
    finally:
        for _, notes in jobs:
            for message in notes:
                note(message)


def together(*jobs: Callable[[], Any], cells: int = 0) -> list[Any]:
    """The results of different jobs, `overlapped`."""
    return overlapped(call, jobs, cells)


def for_spans(loop: Callable[..., Any], count: int, *arguments: Any, grain: int = 1) -> None:
    """Call `loop(start, stop, *arguments)` over 0..count, in multiples of `grain`."""
    threads = thread_count()
    spans = threads * _SPANS_PER_THREAD if threads > 1 else 1
    length = grain * max(1, -(-count // (grain * spans)))
    map_threads(
        lambda start: loop(start, min(start + length, count), *arguments), range(0, count, length)
    )
