"""The one place that knows which device does the work."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gsvm_gpu.backends.cuda import faults, runtime
from gsvm_gpu.backends.protocol import Array
from gsvm_gpu.backends.transfers import count_transfer
from gsvm_gpu.backends.transfers import counting_transfers as counting_transfers
from gsvm_gpu.errors import DeviceError, InputError

if TYPE_CHECKING:
    from gsvm_gpu.backends.protocol.competition import CompetitionPrimitives
    from gsvm_gpu.backends.protocol.filters import FilterPrimitives
    from gsvm_gpu.backends.protocol.forest import ForestPrimitives
    from gsvm_gpu.backends.protocol.landmarks import LandmarkPrimitives
    from gsvm_gpu.backends.protocol.measures import MeasurePrimitives
    from gsvm_gpu.backends.protocol.moore import MoorePrimitives
    from gsvm_gpu.backends.protocol.neighbours import NeighbourPrimitives
    from gsvm_gpu.backends.protocol.simweight import SimWeightPrimitives
    from gsvm_gpu.backends.protocol.sleuth import SleuthPrimitives
    from gsvm_gpu.backends.protocol.svm import SvmPrimitives

_module = cache(import_module)


@dataclass(frozen=True)
class Backend:
    """A device and its primitives. They take and return arrays that live on that device."""

    name: str

    @property
    def xp(self) -> Any:
        """The array library: NumPy or CuPy."""
        return runtime.cupy() if self.name == "cuda" else np

    def scipy(self, module: str) -> Any:
        """A SciPy module, such as "ndimage", or CuPy's form of it."""
        return runtime.scipy(module) if self.name == "cuda" else import_module(f"scipy.{module}")

    @property
    def description(self) -> str:
        return self._topic("device").describe()

    def free_bytes(self) -> int:
        """Memory on this device that a batch may take."""
        return self._topic("device").free_bytes()

    def window_cells(self, cached: int) -> int:
        """Cells to work on at once, given that `cached` of them fit a CPU core's cache."""
        return self._topic("device").window_cells(cached)

    @property
    def strip_factor(self) -> int:
        """As `window_cells`, but as a factor that does not depend on the free memory."""
        return self._topic("device").STRIP_FACTOR

    @property
    def streams(self) -> int | None:
        """How many threads can keep this device busy, or None for as many as are allowed."""
        return self._topic("device").STREAMS

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """`array` on this device and C-contiguous, copied only if it must be."""
        if _is_tiled(array):
            return array.moved_to(self, dtype)
        return self.xp.ascontiguousarray(self._topic("device").receive(array), dtype=dtype)

    def errors_explained(self) -> AbstractContextManager[None]:
        """A block in which CUDA errors, such as a lack of memory, are raised as DeviceError."""
        return faults.errors_explained()

    def download_mask(self, mask: Array) -> NDArray[np.bool_]:
        """A boolean array on the host. From a GPU it crosses as packed bits."""
        if not is_on_gpu(mask):
            return to_host(mask)
        packed = to_host(self.xp.packbits(mask.ravel()))
        return np.unpackbits(packed, count=mask.size).view(bool).reshape(mask.shape)

    def aligned_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Zeros that start on a cache line."""
        return self._topic("device").aligned_zeros(shape, dtype)

    def overlapped(self, work: Callable[[Any], Any], items: Iterable[Any], cells: int) -> list[Any]:
        """`work` of each item, side by side if that keeps this device busier."""
        return self._topic("device").overlapped(work, items, cells)

    @property
    def svm(self) -> SvmPrimitives:
        return self._topic("svm")

    @property
    def landmarks(self) -> LandmarkPrimitives:
        return self._topic("landmarks")

    @property
    def neighbours(self) -> NeighbourPrimitives:
        return self._topic("neighbours")

    @property
    def simweight(self) -> SimWeightPrimitives:
        return self._topic("simweight")

    @property
    def forest(self) -> ForestPrimitives:
        return self._topic("forest")

    @property
    def moore(self) -> MoorePrimitives:
        return self._topic("moore")

    @property
    def competition(self) -> CompetitionPrimitives:
        return self._topic("competition")

    @property
    def sleuth(self) -> SleuthPrimitives:
        return self._topic("sleuth")

    @property
    def filters(self) -> FilterPrimitives:
        return self._topic("filters")

    @property
    def measures(self) -> MeasurePrimitives:
        return self._topic("measures")

    def _topic(self, topic: str) -> Any:
        return _module(f"{__name__}.{self.name}.{topic}")


def is_on_gpu(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def _is_tiled(array: Array) -> bool:
    """See `grids.tiles`. Such a grid stays where it is, and its rows move as they are read."""
    return hasattr(type(array), "moved_to")


def backend_of(*arrays: Array) -> Backend:
    """The GPU if any of `arrays` lies there, and else the CPU."""
    on_gpu = (
        each.backend.name == "cuda" if _is_tiled(each) else is_on_gpu(each) for each in arrays
    )
    return Backend("cuda" if any(on_gpu) else "cpu")


def to_host(array: Array) -> NDArray[Any]:
    if _is_tiled(array):
        return array.moved_to(Backend("cpu"))
    if not is_on_gpu(array):
        return np.asarray(array)
    values = runtime.cupy().asnumpy(array)
    count_transfer(to_host=values.nbytes)
    return values


def gpu_obstacle() -> str | None:
    """Why no GPU can be used, if none can."""
    return runtime.obstacle()


def get_backend(device: str = "auto") -> Backend:
    """The back end for "cpu", "cuda", or "auto": a GPU if one works, and the CPU if not."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device is {device!r}; expected 'auto', 'cpu' or 'cuda'.")
    if device == "cpu":
        return Backend("cpu")
    obstacle = gpu_obstacle()
    if obstacle and device == "cuda":
        raise DeviceError(f"No CUDA device can be used: {obstacle} Or choose the device 'cpu'.")
    return Backend("cpu" if obstacle else "cuda")
