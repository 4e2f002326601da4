"""The GPUs that the emulator plays: their limits, their memory, and the bytes that cross."""

import threading
import weakref
from dataclasses import dataclass
from operator import call
from typing import NamedTuple

_SMALLEST_COUNTED = 4096


@dataclass(frozen=True)
class Gpu:
    name: str = "emulator"
    multiprocessors: int = 2
    shared_bytes: int = 99 * 1024
    memory_bytes: int = 8 * 2**30
    watchdog: bool = False
    capability: str = "86"
    devices: int = 1


SMALL_GPU = Gpu("small emulator", 2, 64 * 1024, 2**28, watchdog=True, capability="75", devices=2)
"""Two cards with the shared memory of a T4 or an RTX 20, little memory, and a display."""


class EmulatorError(AssertionError):
    """A fault that a GPU might not report. It would give wrong answers instead."""


class Launch(NamedTuple):
    name: str
    blocks: int
    threads: int
    shared_bytes: int
    device: int


class _Selection(threading.local):
    device = 0


class Machine:
    """One computer's GPUs. As in CUDA, each thread starts on device 0."""

    def __init__(self, gpu):
        self.gpu = gpu
        self.to_device = self.to_host = self.peak_bytes = 0
        self.used_bytes = [0] * gpu.devices
        self.allocator, self.pooled_bytes, self.pool_limit = None, 0, 0
        self.launches = []
        self.selection = _Selection()
        # All work on device arrays goes through this, so that a benchmark can time it.
        self.compute = call
        self._allocations = {}
        self._lock = threading.RLock()

    def count(self, *, to_device=0, to_host=0):
        with self._lock:
            self.to_device += to_device
            self.to_host += to_host

    def check_memory(self, size):
        used = self.used_bytes[self.selection.device]
        if used + size > self.gpu.memory_bytes:
            from cupy.cuda.memory import OutOfMemoryError

            raise OutOfMemoryError(size, used, 0)

    def charge(self, values):
        """Count the memory under a NumPy array against the current device, until it is freed."""
        while hasattr(values.base, "base"):
            values = values.base
        size = getattr(values, "nbytes", 0)
        if size < _SMALLEST_COUNTED or id(values) in self._allocations:
            return
        key, device = id(values), self.selection.device

        def release(_):
            with self._lock:
                self.used_bytes[device] -= size
                del self._allocations[key]

        with self._lock:
            self.check_memory(size)
            self._allocations[key] = weakref.ref(values, release)
            self.used_bytes[device] += size
            self.peak_bytes = max(self.peak_bytes, self.used_bytes[device])


current = Machine(Gpu())


class Device:
    """As cupy.cuda.Device."""

    def __init__(self, device=None):
        self.id = current.selection.device if device is None else int(device)
        self._earlier = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        self._earlier.append(current.selection.device)
        return self.use()

    def __exit__(self, *_):
        current.selection.device = self._earlier.pop()

    def use(self):
        if not 0 <= self.id < current.gpu.devices:
            from cupy.cuda.runtime import CUDARuntimeError

            raise CUDARuntimeError(101)  # cudaErrorInvalidDevice
        current.selection.device = self.id
        return self

    def synchronize(self):
        pass

    @property
    def mem_info(self):
        total = current.gpu.memory_bytes
        return total - current.used_bytes[self.id] - current.pooled_bytes, total

    @property
    def compute_capability(self):
        return current.gpu.capability

    @property
    def attributes(self):
        gpu = current.gpu
        return {
            "MultiProcessorCount": gpu.multiprocessors,
            "MaxSharedMemoryPerBlock": 48 * 1024,
            "MaxSharedMemoryPerBlockOptin": gpu.shared_bytes,
            "MaxSharedMemoryPerMultiprocessor": gpu.shared_bytes,
            "MaxThreadsPerBlock": 1024,
            "MaxThreadsPerMultiProcessor": 1024 if gpu.capability == "75" else 1536,
            "MaxRegistersPerBlock": 65536,
            "KernelExecTimeout": int(gpu.watchdog),
            "WarpSize": 32,
        }
