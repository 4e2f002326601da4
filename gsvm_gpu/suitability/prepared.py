"""Keeping a fitted model's tables on a device, from one window of cells to the next.

They are kept outside the estimator, so they are never pickled, and they are freed with it.
"""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gsvm_gpu.backends import Backend

_tables: WeakKeyDictionary[Any, dict[Any, tuple[Any, list[Any], Any]]] = WeakKeyDictionary()
_lock = threading.Lock()


def prepared[T](estimator: Any, make: Callable[..., T], backend: Backend, *sources: Any) -> T:
    """`make(backend, *sources)`, made again only when the device or a source's values change."""
    device = backend.xp.empty(0).device
    values = [(each.shape, each.dtype, each.tobytes()) for each in map(np.asarray, sources)]
    with _lock:
        known = _tables.setdefault(estimator, {})
        old_device, old_values, tables = known.get((make, backend), (None, [], None))
        if tables is None or old_device != device or old_values != values:
            tables = make(backend, *sources)
            known[make, backend] = device, values, tables
        return tables
