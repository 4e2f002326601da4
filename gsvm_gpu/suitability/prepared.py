"""Keeping a fitted model's tables on a device, from one window of cells to the next.

They are kept outside the estimator, so they are never pickled, and they are freed with it.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gsvm_gpu.backends import Backend

_tables: WeakKeyDictionary[Any, dict[Any, tuple[Any, list[Any], Any]]] = WeakKeyDictionary()
_lock = threading.Lock()


def prepared[T](estimator: Any, make: Callable[..., T], backend: Backend, *sources: Any) -> T:
    """`make(backend, *sources)`, made again only when the device or a source's values change."""
    device = backend.xp.empty(0).device
    with _lock:
        known = _tables.setdefault(estimator, {})
        old_device, old_sources, tables = known.get((make, backend), (None, [], None))
        same = map(partial(np.array_equal, equal_nan=True), old_sources, sources)
        if tables is None or old_device != device or not all(same):
            tables = make(backend, *sources)
            known[make, backend] = device, [np.array(each) for each in sources], tables
        return tables
