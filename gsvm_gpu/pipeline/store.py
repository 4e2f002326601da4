"""Computing once whatever several settings share.

A stage is a function of its arguments alone, and its result is kept under a fingerprint of the
function and of all those arguments. So no list says which settings a stage reads, and none can be
out of date. Arguments and results are shared between stages: never change one in place.
"""

import hashlib
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import islice
from pathlib import PurePath
from time import perf_counter
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from gsvm_gpu.grids.tiles import is_tiled

_PLAIN = (type(None), int, float, str, bytes, range, PurePath, np.generic)
_MAX_HASHED_BYTES = 1 << 20
_MAX_RESULTS = 512
_LEAST_BUDGET = 64 << 20

_MISSING: Any = object()
_identities: dict[int, str] = {}


def fingerprint(value: Any) -> str:
    """A digest that two values share only if a stage would give the same result for both.

    Settings and small host arrays count by their content, and a stage's result by the key that it
    was computed under. Any other object, such as a function or a large grid, equals only itself.
    """
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece.encode() + b"\0")
    return digest.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif id(value) in _identities:
        yield _identities[id(value)]
    elif _is_small_array(value):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, BaseModel):
        name = fingerprint([type(value).__qualname__, *value, sorted(value.model_fields_set)])
        yield _identify(value, name) if value.model_config.get("frozen") else name
    elif (members := _members(value)) is not None:
        yield f"{type(value).__qualname__}[{len(members)}]"
        for member in members:
            yield from _pieces(member)
    else:
        yield _identify(value, uuid.uuid4().hex)


def _is_small_array(value: Any) -> bool:
    is_array = type(value) is np.ndarray and not value.dtype.hasobject
    return is_array and value.nbytes <= _MAX_HASHED_BYTES


def _members(value: Any) -> list[Any] | None:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value)]
    return None


def _identify(value: Any, name: str) -> str:
    """Give an object a name for as long as it lives, unless it has one."""
    with suppress(TypeError):  # Numbers and tuples cannot be referred to weakly.
        weakref.finalize(value, _identities.pop, id(value), None).atexit = False
        return _identities.setdefault(id(value), name)
    return name


def _array_sizes(value: Any, found: dict[int, int]) -> dict[int, int]:
    """The bytes of each array that a value holds, by the array's identity."""
    skipped = (*_PLAIN, type, FunctionType, ModuleType, Store)
    if id(value) not in found and not isinstance(value, skipped):
        found[id(value)] = value.nbytes if hasattr(type(value), "nbytes") else 0
        if is_tiled(value):  # It counts as the disk that it may hold.
            found[id(value)] = value.size * value.itemsize
            return found
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for member in value if isinstance(value, tuple | list) else list(inner.values()):
            _array_sizes(member, found)
    return found


class _Kept(NamedTuple):
    result: Any
    sizes: dict[int, int]
    slot: Hashable

    @property
    def budgeted_bytes(self) -> int:
        return sum(self.sizes.values()) if self.slot is None else 0


class Stopwatch:
    """The stretches of time that a piece of work took, with those of the kept results it used."""

    def __init__(self) -> None:
        self.spans: set[tuple[float, float]] = set()

    @property
    def seconds(self) -> float:
        """Stretches that overlap, as those of a stage within a stage do, count once."""
        total, reached = 0.0, -np.inf
        for start, end in sorted(self.spans):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total


class Store:
    """Results in memory. Past `budget` bytes, those that were used least recently go.

    A result with a `slot`, such as a land map, is outside the budget. It stays until another
    result takes its slot. `disk` keeps the work that must outlive a stopped command.
    """

    def __init__(self, budget: int = 0, disk: Any = None) -> None:
        self.budget, self.disk = budget, disk
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._most_bytes = 0  # It counts an array once for each result that holds it.
        self._lock = threading.Lock()
        self._computing: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._in_use: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._stopwatch: Stopwatch | None = None
        self._spans: dict[str, tuple[float, float]] = {}

    @contextmanager
    def timing(self) -> Iterator[Stopwatch]:
        """Time the block as if it ran alone: work that an earlier such block did counts again."""
        self._stopwatch = stopwatch = Stopwatch()
        started = perf_counter()
        try:
            yield stopwatch
        finally:
            self._stopwatch = None
            stopwatch.spans.add((started, perf_counter()))

    def call[Result](
        self, stage: Callable[..., Result], *arguments: Any, slot: Hashable = None
    ) -> Result:
        """`stage(*arguments)`, computed only if it is not kept."""
        return self.get_or_compute((stage, arguments), partial(stage, *arguments), slot)

    def call_together[Result](
        self, stage: Callable[..., list[Result]], items: Sequence[Any], *arguments: Any
    ) -> list[Result]:
        """`stage(items, *arguments)`, which gives a result for each item. Each is kept by itself.

        The stage is called once, with just the items whose results are missing.
        """
        names = [fingerprint((stage, item, arguments)) for item in items]
        found = {name: self._find(name) for name in names}
        if missing := [at for at, name in enumerate(names) if found[name] is _MISSING]:
            started, results = perf_counter(), stage([items[at] for at in missing], *arguments)
            for at, result in zip(missing, results, strict=True):
                found[names[at]] = self._keep(names[at], started, result, None)
        return [found[name] for name in names]

    def get_or_compute[Result](
        self, key: Any, work: Callable[[], Result], slot: Hashable = None
    ) -> Result:
        """The result kept under `key`, or else that of `work`, which must depend on it alone."""
        name = fingerprint(key)
        with self._lock:
            computing = self._computing.setdefault(name, threading.RLock())
        with computing:
            if (result := self._find(name)) is not _MISSING:
                return result
            with self._lock:  # The slot is emptied first, so that two are never held.
                self._drop([old for old, kept in self._kept.items() if slot and kept.slot == slot])
            return self._keep(name, perf_counter(), work(), slot)

    def shrink(self) -> None:
        """Give up the budget, once no more work will be shared."""
        with self._lock:
            self.budget = 0
            self._trim()

    def clear(self) -> None:
        with self._lock:
            self._drop(list(self._kept))
            self._in_use.clear()

    def _find(self, name: str) -> Any:
        with self._lock:
            if name in self._kept:
                self._kept.move_to_end(name)
                result = self._kept[name].result
            else:
                result = self._in_use.get(name, _MISSING)
            if self._stopwatch and result is not _MISSING and name in self._spans:
                self._stopwatch.spans.add(self._spans[name])
            return result

    def _keep[Result](self, name: str, started: float, result: Result, slot: Hashable) -> Result:
        if self._stopwatch:
            self._spans[name] = started, perf_counter()
        _identify(result, name)
        sizes = {array: size for array, size in _array_sizes(result, {}).items() if size}
        with self._lock:
            self._drop([name] * (name in self._kept))
            self._kept[name] = _Kept(result, sizes, slot)
            self._most_bytes += self._kept[name].budgeted_bytes
            self._trim()
            with suppress(TypeError):  # Once dropped, it is still found while a caller holds it.
                self._in_use[name] = result
        return result

    def _trim(self) -> None:
        oldest = islice(self._kept.items(), max(0, len(self._kept) - _MAX_RESULTS))
        self._drop([name for name, kept in oldest if kept.slot is None])
        if self._most_bytes <= _LEAST_BUDGET + self.budget:
            return
        counted = {a for kept in self._kept.values() if kept.slot is not None for a in kept.sizes}
        spare, surplus = _LEAST_BUDGET + self.budget, []
        for name, kept in reversed(self._kept.items()):
            size = sum(size for array, size in kept.sizes.items() if array not in counted)
            if kept.slot is None and size > spare:
                surplus.append(name)
            else:
                spare -= size
                counted.update(kept.sizes)
        self._drop(surplus)

    def _drop(self, names: list[str]) -> None:
        for name in names:
            self._most_bytes -= self._kept.pop(name).budgeted_bytes
