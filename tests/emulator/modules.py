"""CuPy's modules: each has the real one's names and signatures, served by NumPy or SciPy."""

import math
from functools import cache, partial
from importlib import import_module
from types import ModuleType, SimpleNamespace

import cupy
import numpy as np

from tests.emulator import machine
from tests.emulator.arrays import checked_call, ndarray, ufunc, unwrap, uploaded, wrap
from tests.emulator.kernels import POISON, RawModule
from tests.emulator.machine import Device, EmulatorError
from tests.emulator.signatures import parameter_names

_SERVED_BY = {
    "cupy": "numpy",
    "cupy.fft": "numpy.fft",
    "cupy.linalg": "numpy.linalg",
    "cupyx": None,
    "cupyx.scipy": None,
    "cupyx.scipy.fft": "scipy.fft",
    "cupyx.scipy.ndimage": "scipy.ndimage",
    "cupyx.scipy.special": "scipy.special",
}
# These look only at shapes and types, so they take arrays from either side.
_DESCRIBING = {"ndim", "shape", "size", "result_type", "can_cast", "isscalar", "iscomplexobj"}


class _Module:
    def __init__(self, name):
        self.__name__, self._real = name, import_module(name)
        self._served = _SERVED_BY[name] and import_module(_SERVED_BY[name])

    def __getattr__(self, name):
        found = self._find(name, getattr(self._real, name), f"{self.__name__}.{name}")
        setattr(self, name, found)
        return found

    def _find(self, name, real, path):
        if path in _SERVED_BY:
            return library(path)
        if path in _OBJECTS:
            return _OBJECTS[path]
        if path in _OWN_ARGUMENTS:
            return partial(_call_directly, real, _OWN_ARGUMENTS[path])
        served = _DIFFERENT.get(path) or getattr(self._served, name, self)
        if served is real:
            return real
        if served is self or isinstance(real, type | ModuleType) or not callable(real):
            raise NotImplementedError(f"CuPy has {path}, but the emulator does not.")
        if isinstance(real, cupy.ufunc):
            return ufunc(real, served)
        if name in _DESCRIBING:
            return lambda *given: served(*(getattr(each, "_values", each) for each in given))
        return lambda *arguments, **options: checked_call(real, served, arguments, options)


@cache
def library(name):
    """Stands in for `import_module`."""
    if name not in _SERVED_BY:
        raise NotImplementedError(f"The emulator does not have {name}.")
    return _Module(name)


def _call_directly(real, function, *arguments, **options):
    parameter_names(real, len(arguments), tuple(options))
    return function(*arguments, **options)


def _holds_device_arrays(value):
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) is ndarray


def _nested_values(value):
    if isinstance(value, list | tuple):
        return [_nested_values(part) for part in value]
    if type(value) is not ndarray:
        raise TypeError("A list cannot mix device arrays with host values.")
    return unwrap(value)


def _array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    options = {"order": order or "K", "ndmin": ndmin}
    if type(obj) is ndarray:
        copy = copy or obj.device != Device() or None
        values = machine.current.compute(np.array, obj._values, dtype, copy=copy, **options)
        return obj if values is obj._values else wrap(values)
    if _holds_device_arrays(obj):
        return wrap(machine.current.compute(np.array, _nested_values(obj), dtype, **options))
    return wrap(uploaded(np.array(obj, dtype, **options)))


def _asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return _array(a, dtype, copy, order)


def _asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out) if type(a) is ndarray else np.asarray(a, order=order)


def _allocate(make, shape, dtype=float, order="C"):
    machine.current.check_memory(math.prod(np.atleast_1d(shape)) * np.dtype(dtype).itemsize)
    return make(shape, dtype, order)


def _poisoned(array):
    array.ravel("K").view(np.uint8)[:] = POISON
    return array


def _empty(shape, dtype=float, order="C"):
    return wrap(_poisoned(_allocate(np.empty, shape, dtype, order)))


def _empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    return wrap(_poisoned(np.empty_like(unwrap(prototype), dtype, order, shape=shape)))


def _bits(function):
    def flat_only(a, axis=None, bitorder="big"):
        if axis is not None:
            raise NotImplementedError("axis option is not supported yet")
        return function(a, bitorder=bitorder)

    return flat_only


def _as_array(function):
    return lambda *arguments, **options: np.asarray(function(*arguments, **options))


def _searchsorted(a, v, side="left", sorter=None):
    if not isinstance(v, np.ndarray | int | float):
        raise NotImplementedError("Only python scalars or ndarrays are supported for v")
    # CuPy compares the two as C does: floats win over integers, then the wider, then unsigned.
    v = np.asarray(v)
    common = max(
        (np.dtype(np.int32), a.dtype, v.dtype),
        key=lambda each: (each.kind == "f", each.itemsize, each.kind == "u"),
    )
    found = np.searchsorted(a, v, side, sorter)
    if not np.can_cast(np.result_type(a, v), common):
        in_c = np.searchsorted(a.astype(common), v.astype(common), side, sorter)
        if not np.array_equal(found, in_c):
            raise EmulatorError(f"CuPy would compare {a.dtype} with {v.dtype} as {common}")
    return found


def _interp(x, xp, fp, left=None, right=None, period=None):
    if not x.flags.c_contiguous:
        raise NotImplementedError("Non-C-contiguous x is currently not supported")
    return np.interp(x, xp, fp, left, right, period)


def _distance_transform(image, *arguments, block_params=None, float64_distances=True, **options):
    if image.ndim not in (2, 3) or not float64_distances:
        raise NotImplementedError("Only float64 distances in 2D and 3D are emulated.")
    return import_module("scipy.ndimage").distance_transform_edt(image, *arguments, **options)


def _matmul(a, b, out=None):
    if out is None:
        return ndarray.__matmul__(a, b)
    machine.current.compute(np.matmul, unwrap(a), unwrap(b), out=unwrap(out))
    return out


class _Pool:
    """Freed arrays return straight to the device, so the pool holds only what a test gives it."""

    def free_bytes(self):
        return machine.current.pooled_bytes

    def get_limit(self):
        return machine.current.pool_limit

    def used_bytes(self):
        return machine.current.used_bytes[Device().id]

    def free_all_blocks(self):
        machine.current.pooled_bytes = 0

    def malloc(self, size):
        raise NotImplementedError("The emulator has no raw memory.")


_POOL = _Pool()
_CUDA = SimpleNamespace(
    Device=Device,
    MemoryPool=_Pool,
    get_allocator=lambda: machine.current.allocator or _POOL.malloc,
    set_allocator=lambda allocator: setattr(machine.current, "allocator", allocator),
    get_current_stream=lambda: SimpleNamespace(use=lambda: None, synchronize=lambda: None),
    memory=SimpleNamespace(OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
    driver=SimpleNamespace(CUDADriverError=cupy.cuda.driver.CUDADriverError),
    runtime=SimpleNamespace(
        CUDARuntimeError=cupy.cuda.runtime.CUDARuntimeError,
        getDevice=lambda: Device().id,
        getDeviceCount=lambda: machine.current.gpu.devices,
        getDeviceProperties=lambda _: {"name": machine.current.gpu.name.encode()},
    ),
)
_OBJECTS = {
    "cupy.__version__": cupy.__version__,
    "cupy.cuda": _CUDA,
    "cupy.ndarray": ndarray,
    "cupy.RawModule": RawModule,
    "cupy.matmul": _matmul,
}
# Functions that see their arguments as they were given.
_OWN_ARGUMENTS = {
    "cupy.array": _array,
    "cupy.asarray": _asarray,
    "cupy.asanyarray": _asarray,
    "cupy.asnumpy": _asnumpy,
    "cupy.empty": _empty,
    "cupy.empty_like": _empty_like,
    "cupy.get_default_memory_pool": lambda: _POOL,
}
# Functions that take the usual checks, but then behave unlike NumPy's.
_DIFFERENT = {
    "cupy.allclose": _as_array(np.allclose),
    "cupy.array_equal": _as_array(np.array_equal),
    "cupy.count_nonzero": _as_array(np.count_nonzero),
    "cupy.interp": _interp,
    "cupy.packbits": _bits(np.packbits),
    "cupy.unpackbits": _bits(np.unpackbits),
    "cupy.searchsorted": _searchsorted,
    "cupy.zeros": partial(_allocate, np.zeros),
    "cupyx.scipy.ndimage.distance_transform_edt": _distance_transform,
}
