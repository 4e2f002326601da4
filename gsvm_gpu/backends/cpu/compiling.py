"""Compiling inner loops, and keeping their machine code between runs."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

from gsvm_gpu.progress import announce


@cache
def _shared_sources() -> str:
    """A digest of the helpers and constants that a loop may have compiled into it."""
    backends, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*backends.glob("cpu/*.py"), *backends.glob("protocol/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _watching_helpers(locator: type) -> type:
    """Numba watches only a loop's own file, so an update of a helper would leave stale code."""

    def stamp(self: Any) -> tuple[Any, str]:
        return locator.get_source_stamp(self), _shared_sources()  # type: ignore[attr-defined]

    return type(locator.__name__, (locator,), {"get_source_stamp": stamp})


class _Places(caching.CompileResultCacheImpl):
    _locator_classes = tuple(map(_watching_helpers, caching.CacheImpl._locator_classes))


class _Cache(caching.FunctionCache):
    _impl_class = _Places


class _Announcer(event.Listener):
    message = "Compiling for this processor. Later runs skip this."

    def on_start(self, _: event.Event) -> None:
        announce(self.message)

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that Python calls, or that allocates. The machine code is kept on disk."""
    loop = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        loop._cache = _Cache(function)
    except RuntimeError:  # Neither the package nor the home folder can be written to.
        _Announcer.message = (
            "Compiling for this processor. To do that only once, set NUMBA_CACHE_DIR to a folder "
            "that you can write to."
        )
    return loop


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into its callers. It counts no references, so it cannot allocate."""
    return numba.njit(
        forceinline=True,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)
