"""Stands in for CuPy: NumPy holds the arrays, and g++ runs the unmodified CUDA sources."""

import ctypes
import hashlib
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache, wraps
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".emulator_cache"
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)\s*\(")
FAULTS = {1: "threads wait at a barrier that others never reach", 2: "shared memory overrun"}
ONE_STREAM = threading.Lock()


def require_compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the emulator needs Linux and g++")


class ndarray(np.ndarray):
    """A device array. As in CuPy, it does not mix with host arrays."""

    __cuda_array_interface__ = None

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_device(getattr(ufunc, method))(*inputs, **options)

    def get(self):
        return asnumpy(self)


def _unwrap(value):
    if isinstance(value, ndarray):
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array was given to a device function")
    return type(value)(map(_unwrap, value)) if isinstance(value, list | tuple) else value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return np.asarray(value).view(ndarray) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    @wraps(function)
    def wrapped(*arguments, **options):
        options = {name: _unwrap(value) for name, value in options.items()}
        return _wrap(function(*_unwrap(arguments), **options))

    return wrapped


def __getattr__(name):
    found = getattr(np, name)
    return _on_device(found) if callable(found) and not isinstance(found, type) else found


def asarray(array, dtype=None):
    convert = np.asarray if isinstance(array, ndarray) else np.array
    return convert(array, dtype).view(ndarray)


def asnumpy(array):
    return np.array(array)


def empty(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xA5
    return array.view(ndarray)


def empty_like(array, dtype=None):
    return empty(array.shape, dtype or array.dtype)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    Device=lambda: SimpleNamespace(
        id=0,
        mem_info=(2**30, 2**30),
        attributes={"MultiProcessorCount": 2, "MaxSharedMemoryPerBlockOptin": 99 * 1024},
        synchronize=lambda: None,
    ),
    runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": b"emulator"}),
)


def _guarded_copy(array):
    """A copy between two pages that cannot be touched, so that an overrun crashes the test."""
    page = mmap.PAGESIZE
    span = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, span + 2 * page), np.uint8)
    for guard in (0, page + span):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0)
    copy = memory[page + span - array.nbytes : page + span].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Kernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, library, name):
        self.name = name
        self._launch = library[f"launch_{name}"]
        signature = library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p
        self._types = signature().decode().split()

    def __call__(self, grid, block, arguments, shared_mem=0):
        with ONE_STREAM:
            self._run(grid, block, arguments, shared_mem)

    def _run(self, grid, block, arguments, shared_mem):
        assert grid[0] > 0 and 0 < block[0] <= 1024
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= 227 * 1024
        copies, values = {}, []
        for place, (value, code) in enumerate(zip(arguments, self._types, strict=True)):
            self._check(place, value, code)
            if code.startswith("*"):
                key = value.ctypes.data, value.nbytes
                if key not in copies:
                    copies[key] = value, _guarded_copy(value)
                value = np.uint64(copies[key][1].ctypes.data)
            values.append(np.array(value))
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        fault = self._launch(grid[0], block[0], ctypes.c_size_t(shared_mem), pointers)
        assert not fault, f"{self.name}: {FAULTS[fault]}"
        for original, copy in copies.values():
            original[...] = copy

    def _check(self, place, value, code):
        where = f"argument {place} of {self.name} is declared {code}"
        if code.startswith("*"):
            assert isinstance(value, ndarray) and value.flags.c_contiguous, where
        else:
            assert isinstance(value, np.generic), f"{where}; got {type(value)}"
        assert code == "*any" or value.dtype == code.lstrip("*"), f"{where}; got {value.dtype}"


class RawModule:
    def __init__(self, *, code, options):
        exports = "".join(f"\nEXPORT({name})" for name in KERNEL.findall(code))
        self._library = _build(f'#include "intrinsics.h"\n{code}{exports}\n')

    def get_function(self, name):
        return Kernel(self._library, name)


@cache
def _build(source):
    headers = "".join(path.read_text() for path in sorted(HERE.glob("*.h")))
    library = CACHE / f"{hashlib.sha256((headers + source).encode()).hexdigest()}.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        flags = (
            "-std=c++17 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique"
        )
        flags += " -U_FORTIFY_SOURCE -fcf-protection=none -Wl,-Bsymbolic -x c++ -"
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            built = Path(scratch, "kernels.so")
            command = ["g++", *flags.split(), "-I", HERE, "-o", built]
            result = subprocess.run(command, input=source, text=True, capture_output=True)
            assert result.returncode == 0, result.stderr
            built.replace(library)
    return ctypes.CDLL(str(library))
