"""Loading CuPy, compiling the sources in kernels/, and launching them."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module, resources
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gsvm_gpu.backends.cuda.faults import explain

Defines = Mapping[str, int | str]

WARP = 32
# A multiprocessor does about 1e11 float32 operations a second.
_OPERATIONS_PER_MULTIPROCESSOR = 2**33


def library(name: str) -> Any:
    """A module of CuPy. The emulator replaces this one function."""
    return import_module(name)


def cupy() -> Any:
    return library("cupy")


def scipy(module: str) -> Any:
    """CuPy's form of a SciPy module, such as "ndimage"."""
    return library(f"cupyx.scipy.{module}")


@dataclass(frozen=True, eq=False)
class Program:
    """Files of kernels/ that compile together, after common.cuh.

    `exact` turns fused multiply-add off, for code that must equal the CPU bit for bit.
    `examples` are the sets of defines that the tests compile and check for spills.
    """

    files: tuple[str, ...]
    exact: bool = False
    examples: Sequence[Defines] = ({},)

    @property
    def options(self) -> tuple[str, ...]:
        return ("--std=c++17", "--fmad=false") if self.exact else ("--std=c++17",)

    def source(self, defines: Defines) -> str:
        # Joined here because CuPy's cache does not notice changes to #included files.
        folder = resources.files("gsvm_gpu.kernels")
        lines = [f"#define {name} {value}" for name, value in defines.items()]
        for name in ("common.cuh", *self.files):
            lines += [f'#line 1 "{name}"', (folder / name).read_text(encoding="utf-8")]
        return "\n".join(lines)

    def kernel(self, name: str, **defines: int | str) -> Any:
        return _module(cupy(), self, tuple(defines.items())).get_function(name)


@cache
def _module(cp: Any, program: Program, defines: tuple[tuple[str, int | str], ...]) -> Any:
    return cp.RawModule(code=program.source(dict(defines)), options=program.options)


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any, shared_bytes: int = 0) -> None:
    """Run a kernel on a line of blocks. Scalars must be NumPy scalars of the declared type."""
    if blocks == 0:
        return
    if shared_bytes and shared_bytes > kernel.max_dynamic_shared_size_bytes:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    kernel((int(blocks),), (int(threads),), arguments, shared_mem=shared_bytes)


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def short_spans(items: int, operations_each: int) -> list[slice]:
    """Runs of items that each take a fraction of a second, well within a display's watchdog."""
    length = multiprocessors() * max(1, _OPERATIONS_PER_MULTIPROCESSOR // max(operations_each, 1))
    return [slice(start, min(start + length, items)) for start in range(0, items, length)]


def c_type(real: DTypeLike) -> str:
    return {4: "float", 8: "double"}[np.dtype(real).itemsize]


def attribute(name: str) -> int:
    """A property of the current GPU, such as MultiProcessorCount."""
    return cupy().cuda.Device().attributes[name]


def multiprocessors() -> int:
    return attribute("MultiProcessorCount")


def has_watchdog() -> bool:
    """Whether the driver ends a launch after a few seconds, as on a GPU that drives a display."""
    return bool(attribute("KernelExecTimeout"))


def gpu_of_this_thread() -> Callable[[], None]:
    """A call that gives another thread this one's GPU and stream. Each thread starts on GPU 0."""
    if not sys.modules.get("cupy"):
        return lambda: None
    cuda = cupy().cuda
    try:
        device, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
    except cuda.runtime.CUDARuntimeError:  # No driver, or a forked process.
        return lambda: None

    def adopt() -> None:
        if cuda.runtime.getDevice() != device:  # Choosing a GPU takes some of its memory.
            cuda.Device(device).use()
        stream.use()

    return adopt


@cache
def obstacle() -> str | None:
    """Why no GPU can be used, or None if one has compiled and run a kernel."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cp = cupy()
        int(cp.arange(2).sum())
    except ModuleNotFoundError:
        return (
            "CuPy is not installed. Install the extra 'cuda12' or 'cuda13', as your driver needs."
        )
    except Exception as error:  # A broken driver or toolkit fails in many ways.
        return explain(error)
    return None
