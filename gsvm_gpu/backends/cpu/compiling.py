"""Compiling inner loops, and keeping their machine code between runs."""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from gsvm_gpu.backends.code_cache import CodeCache
from gsvm_gpu.progress import announce

_BACKENDS = Path(__file__).parents[1]
_HELPER_IMPORT = re.compile(
    rb"^from gsvm_gpu\.backends\.(cpu|protocol)(?:\.(\w+) import|\simport (\(.*?\)|[^\n]*))",
    re.MULTILINE | re.DOTALL,
)


@cache
def _source_digest(module: Path) -> str:
    """A digest of a module and of every helper module that its loops may have compiled in."""
    source = module.read_bytes()
    digest = hashlib.sha256(source)
    for package, submodule, names in _HELPER_IMPORT.findall(source):
        for name in re.findall(r"\w+", (submodule or names).decode()):
            if (helper := _BACKENDS / package.decode() / f"{name}.py").exists():
                digest.update(_source_digest(helper).encode())
    return digest.hexdigest()[:12]


class _Announcer(event.Listener):
    message = "Compiling for this processor. Later runs skip this."

    def on_start(self, _: event.Event) -> None:
        announce(self.message)

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a loop that Python calls, or that allocates. The machine code is kept on disk."""
    # Numba watches only a loop's own file, but names its cache after the loop. With the digest in
    # that name, machine code from other sources can never be loaded.
    function.__qualname__ += f"_{_source_digest(Path(inspect.getfile(function)))}"
    loop: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        loop._cache = CodeCache(function)  # In place of what `cache=True` would put there.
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
