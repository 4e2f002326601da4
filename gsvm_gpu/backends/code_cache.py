"""Numba's cache of machine code, made safe against writes that fail or are interrupted.

Numba lists a data file in its index before it writes that file, and reuses the files' names. So
the index can come to point at code from another Numba, or for other arguments, for good.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_DAMAGED = OSError, EOFError, UnpicklingError


class _Files(IndexDataCacheFile):
    def save(self, key: Any, data: Any) -> None:
        """The data first, under a name that no other code has."""
        digest = hashlib.sha256(repr((self._version, key)).encode()).hexdigest()
        name = self._data_name(int(digest[:12], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})

    def load(self, key: Any) -> Any:
        with suppress(*_DAMAGED):
            return super().load(key)
        return None

    def _load_index(self) -> Any:
        with suppress(*_DAMAGED):
            return super()._load_index()
        return {}


class CodeCache(FunctionCache):
    """Raises RuntimeError if no folder can be written to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only means compiling again next time.
            super().save_overload(signature, data)
