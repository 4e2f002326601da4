"""Handing work to a Dask cluster. Outside `on_cluster`, the same calls run in this process.

The two ends may have different devices, so a device array in a task, a shared input or a result
arrives as a host array. Whoever receives it moves it to their own device.
"""

import io
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from gsvm_gpu import __version__
from gsvm_gpu.backends import Backend, get_backend, is_on_gpu, to_host
from gsvm_gpu.backends.cpu.threads import limit_threads, map_threads
from gsvm_gpu.errors import DeviceError, InputError
from gsvm_gpu.progress import announce

Scheduler = Any
"""An address such as "tcp://10.0.0.5:8786", a `distributed.Client`, or None."""

_TASKS_PER_SLOT = 3
_MAX_FEEDING_THREADS = 32


@dataclass(frozen=True)
class _Cluster:
    client: Any
    backend: Backend


_cluster: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


@cache
def _host_pickler() -> type[pickle.Pickler]:
    """Dask's own pickler, which also sends a class that was defined in a script or a notebook."""
    from cloudpickle import Pickler

    class HostPickler(Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type) or not is_on_gpu(value):
                return super().reducer_override(value)
            return to_host(value).__reduce_ex__(pickle.HIGHEST_PROTOCOL)

    return HostPickler


def _pack(value: Any, **options: Any) -> bytes:
    """A pickle that opens without a GPU."""
    file = io.BytesIO()
    _host_pickler()(file, pickle.HIGHEST_PROTOCOL, **options).dump(value)
    return file.getvalue()


class Shared[Result]:
    """A large input of many tasks, which receive `make(*arguments, backend)` in its place.

    It is sent once, made once on each worker, and freed there when this object goes. Dask's
    memory manager may free a worker's idle copy sooner, so `make` must be safe to repeat.
    """

    def __init__(self, make: Callable[..., Result], *arguments: Any) -> None:
        self._make, self._arguments = make, arguments
        self._lock = threading.Lock()
        self._made: dict[Backend, Result] = {}
        self._sent: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self._make, *self._arguments)

    def __sizeof__(self) -> int:
        """The bytes of the arguments. Dask goes by this to place tasks and to free memory."""
        arrays: list[pickle.PickleBuffer] = []
        rest = _pack(self, buffer_callback=arrays.append)
        return len(rest) + sum(array.raw().nbytes for array in arrays)

    def on(self, backend: Backend) -> Result:
        with self._lock:
            if backend not in self._made:
                self._made[backend] = self._make(*self._arguments, backend)
            return self._made[backend]

    def sent_to(self, client: Any) -> Any:
        # Unlike scattered data, a task's result comes back after every worker that held it dies.
        with self._lock:
            if self._sent is None or self._sent.client is not client:
                self._sent = client.submit(pickle.loads, _pack(self), pure=False)
            return self._sent


def as_it_is[Item](value: Item, backend: Backend) -> Item:
    """The `make` of a shared input that needs no making."""
    return value


@contextmanager
def on_cluster(scheduler: Scheduler, device: str = "auto") -> Iterator[None]:
    """Within the block, send work to the workers of `scheduler`. None changes nothing.

    With the device "auto", workers use their GPUs only if each has one, so that no result depends
    on which worker took a task. A client that is passed in stays open.
    """
    if scheduler is None:
        yield
        return
    with ExitStack() as stack:
        given = not isinstance(scheduler, str)
        client = scheduler if given else stack.enter_context(_connect(scheduler))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        stack.callback(_cluster.reset, _cluster.set(_Cluster(client, _survey(client, device))))
        yield


@contextmanager
def off_cluster() -> Iterator[None]:
    """Within the block, work stays in this process."""
    token = _cluster.set(None)
    try:
        yield
    finally:
        _cluster.reset(token)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise DeviceError(
            "A scheduler needs Dask, which is not installed. Install gsvm-gpu with its dask "
            'extra, or run: pip install "dask[distributed]"'
        ) from error
    expected = "Expected the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786."
    if not address.strip():
        raise InputError(f"The scheduler's address is empty. {expected}")
    try:
        return Client(address.strip(), set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}. {expected}") from error


def _describe_worker(device: str) -> tuple[str, str]:
    return __version__, get_backend(device).name


def _survey(client: Any, device: str) -> Backend:
    if not client.nthreads():
        announce("The scheduler has no worker yet. Waiting for one.")
        client.wait_for_workers(1)
    remedy = f"Install gsvm-gpu {__version__} on every worker."
    try:
        found = client.run(_describe_worker, str(device))
    except (ImportError, AttributeError) as error:
        raise DeviceError(f"A worker cannot run this work: {error}. {remedy}") from error
    for address, (version, _) in found.items():
        if version != __version__:
            raise DeviceError(f"The worker {address} has gsvm-gpu {version}. {remedy}")
    names = {name for _, name in found.values()}
    backend = Backend(names.pop() if len(names) == 1 else "cpu")
    announce(f"Cluster: {len(found)} worker{'s' * (len(found) > 1)}, on the device {backend.name}")
    return backend


def cluster_backend() -> Backend | None:
    """The workers' device, if there is a cluster."""
    cluster = _cluster.get()
    return cluster.backend if cluster else None


def on_each_worker[Result](work: Callable[..., Result], *arguments: Any) -> list[Result]:
    cluster = _cluster.get()
    return list(cluster.client.run(work, *arguments).values()) if cluster else []


def slots() -> int:
    """How many tasks run at once: one for each thread of each worker, and 1 with no cluster."""
    cluster = _cluster.get()
    return max(1, sum(cluster.client.nthreads().values())) if cluster else 1


def stream[Result](
    work: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], backend: Backend
) -> Iterator[Result]:
    """`work(*task, backend)` for each task, in order. On a cluster, `backend` is the worker's.

    Tasks are drawn only a few ahead of the results, so there may be any number of them.
    """
    cluster = _cluster.get()
    if not cluster:
        yield from (_perform(work, task, backend) for task in tasks)
        return
    waiting: deque[Any] = deque()
    ahead = _TASKS_PER_SLOT * slots()
    try:
        for number, task in enumerate(tasks, 1):
            waiting.append(_submit(cluster, work, task))
            if not number % ahead:  # Workers come and go.
                ahead = _TASKS_PER_SLOT * slots()
            while len(waiting) >= ahead:
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())
    finally:
        waiting.clear()  # Dask cancels a task that nothing refers to.


def call[Result](work: Callable[..., Result], *task: Any, backend: Backend) -> Result:
    """One task of `stream`."""
    cluster = _cluster.get()
    return _result(_submit(cluster, work, task)) if cluster else _perform(work, task, backend)


def map_calls[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map_threads` for work that makes a `call`, with enough threads to keep a cluster busy."""
    feeders = min(2 * slots(), _MAX_FEEDING_THREADS) if _cluster.get() else None
    with limit_threads(feeders):
        return map_threads(work, items)


def _perform[Result](work: Callable[..., Result], task: Iterable[Any], backend: Backend) -> Result:
    return work(*(each.on(backend) if isinstance(each, Shared) else each for each in task), backend)


def _submit(cluster: _Cluster, work: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    own: dict[int | str, Any] = {at: e for at, e in enumerate(task) if not isinstance(e, Shared)}
    sent = [each.sent_to(cluster.client) for each in task if isinstance(each, Shared)]
    packed = _pack(own | {"keys": [each.key for each in sent]})
    return cluster.client.submit(_gsvm, work, cluster.backend, packed, *sent, pure=False)


_latest_inputs = WeakKeyDictionary[Any, Shared[Any]]()
_latest_lock = threading.Lock()


def _as_last_used(keys: list[str], shared: tuple[Shared[Any], ...]) -> list[Shared[Any]]:
    """A worker's own objects for a task's shared inputs, if its latest task had them too.

    When short of memory, Dask writes inputs to disk and reads them back unmade, for task after
    task. So those of the latest task are held here, until the worker forgets their keys.
    """
    if not shared:
        return []
    from distributed import get_worker

    states = [get_worker().state.tasks.get(key) for key in keys]
    if None in states:  # The task has been cancelled.
        return list(shared)
    with _latest_lock:
        found = [_latest_inputs.get(*pair) for pair in zip(states, shared, strict=True)]
        _latest_inputs.clear()
        _latest_inputs.update(zip(states, found, strict=True))
    return found


def _gsvm(work: Callable[..., Any], backend: Backend, packed: bytes, *shared: Shared) -> bytes:
    """What a worker runs. Dask's dashboard shows it by this name."""
    own = pickle.loads(packed)
    task = _as_last_used(own.pop("keys", []), shared)
    for at, each in own.items():
        task.insert(at, each)
    try:
        with limit_threads(1), backend.errors_explained():
            return _pack(_perform(work, task, get_backend(backend.name)))
    except DeviceError as error:
        message = f"On a worker: {error}"
    # Raised out here, without its cause: a client that has no CuPy could not unpickle that.
    raise DeviceError(message)


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return pickle.loads(future.result())
    except KilledWorker as error:
        raise DeviceError(
            "Several workers died on the same task, most likely for lack of memory. Give each "
            "worker more memory or fewer threads."
        ) from error
    except CancelledError as error:
        raise DeviceError(
            "The cluster stopped before the work was done. Start it again, and repeat the command."
        ) from error
