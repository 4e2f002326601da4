"""Device arrays and ufuncs, as strict as CuPy's. NumPy does the arithmetic."""

import operator
from functools import cache, reduce
from types import SimpleNamespace

import cupy
import numpy as np
from cupy._core.flags import Flags

from tests.emulator import machine
from tests.emulator.machine import Device, EmulatorError
from tests.emulator.signatures import parameter_names

SCALARS = (bool, int, float, complex, np.number, np.bool_)
_DTYPES = "?bhilqBHILQefdFDV"
_COMPARISONS = {"less", "less_equal", "equal", "not_equal", "greater", "greater_equal"}
# The ufuncs that have `at`, and the types for which CUDA has their atomic operation.
_ATOMIC = {"add": "ilqILQefd", "subtract": "iI", "maximum": "ilqILQfd", "minimum": "ilqILQfd"}
_ATOMIC |= dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), "ilqILQ")


def wrap(value, device=None):
    """NumPy's result as CuPy would give it: arrays and scalars both become device arrays."""
    if isinstance(value, np.generic):
        value = np.asarray(value)
    if isinstance(value, np.ndarray):
        if value.dtype.char not in _DTYPES:
            raise ValueError(f"Unsupported dtype {value.dtype}")
        array = object.__new__(ndarray)
        array._values = value
        array._device = machine.current.selection.device if device is None else device
        machine.current.charge(value)
        return array
    if isinstance(value, tuple | list):
        parts = [wrap(part) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    return value


def unwrap(array):
    """The values of a device array, for work on the current device."""
    if array._device != machine.current.selection.device:
        raise ValueError(
            f"The array is on device {array._device}, but the current device is {Device().id}."
        )
    return array._values


def operand(value):
    """The input of a ufunc: a device array or a scalar."""
    if type(value) is ndarray:
        return unwrap(value)
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def uploaded(value, dtype=None):
    """The values of an argument that CuPy copies to the device if it is not there."""
    if type(value) is ndarray:
        return unwrap(value)
    if isinstance(value, SCALARS):
        return value
    values = np.asarray(value, dtype)
    machine.current.count(to_device=values.nbytes)
    return values


def _key(key):
    """An index for NumPy, and whether it holds arrays. CuPy uploads host arrays and lists here."""
    parts, fancy = [], False
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | tuple | range) and not part:
            part = np.empty(0, np.int32)
        if isinstance(part, ndarray | np.ndarray | list | tuple | range):
            part, fancy = uploaded(part), True
        elif isinstance(part, slice):
            ends = part.start, part.stop, part.step
            part = slice(*(int(end) if type(end) is ndarray else end for end in ends))
        parts.append(part)
    if not fancy and Ellipsis not in parts:
        parts.append(Ellipsis)  # One element is a view too.
    return tuple(parts), fancy


def in_range(function, *arguments, **options):
    try:
        return machine.current.compute(function, *arguments, **options)
    except IndexError as error:
        if "out of bounds" not in str(error):
            raise
        raise EmulatorError(f"CuPy would wrap this index round in silence: {error}") from None


class ndarray:
    """A device array. It has only what cupy.ndarray has."""

    __slots__ = ("__weakref__", "_device", "_values")
    __array_priority__ = 100
    __cuda_array_interface__ = None
    __hash__ = None

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    strides = property(lambda self: self._values.strides)
    device = property(lambda self: Device(self._device))
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    T = property(lambda self: wrap(self._values.T, self._device))
    mT = property(lambda self: wrap(self._values.mT, self._device))
    real = property(lambda self: wrap(self._values.real, self._device))
    imag = property(lambda self: wrap(self._values.imag, self._device))
    flat = property(lambda self: _Flat(self))

    @property
    def flags(self):
        flags = self._values.flags
        return Flags(flags.c_contiguous, flags.f_contiguous, flags.owndata)

    def get(self, stream=None, order="C", out=None, blocking=True):
        machine.current.count(to_host=self.nbytes)
        if out is None:
            return np.array(self._values, order=order)
        if out.dtype != self.dtype or out.shape != self.shape:
            raise TypeError(f"out is {out.dtype} {out.shape}, for {self.dtype} {self.shape}")
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("Only a numpy.ndarray of the same dtype and shape can be set")
        if not self._values.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        self._values[...] = uploaded(arr)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def searchsorted(self, v, side="left", sorter=None):
        from tests.emulator.modules import library

        return library("cupy").searchsorted(self, v, side, sorter)

    def fill(self, value):
        if np.ndim(value):
            raise ValueError(f"non-scalar {type(value)} cannot be used for fill")
        self[...] = value

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, function, method, *inputs, **options):
        from tests.emulator.modules import library

        name = function.__name__
        found = getattr(library("cupy" if hasattr(cupy, name) else "cupyx.scipy.special"), name)
        if name in _COMPARISONS:
            inputs = [_scalar_if_0d(each) for each in inputs]
        if "out" in options:
            (options["out"],) = options["out"]
        return getattr(found, method)(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        from tests.emulator.modules import library

        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            found = reduce(getattr, path, library("cupy"))
        except AttributeError:
            return NotImplemented
        return found(*arguments, **options)

    def __getitem__(self, key):
        key, fancy = _key(key)
        if fancy:
            return wrap(in_range(operator.getitem, unwrap(self), key))
        return wrap(self._values[key], self._device)

    def __setitem__(self, key, value):
        (key, fancy), values = _key(key), unwrap(self)
        if not fancy:
            if type(value) is not ndarray and np.ndim(value):
                raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
            machine.current.compute(operator.setitem, values, key, operand(_scalar_if_0d(value)))
            return
        value = uploaded(value, self.dtype)
        in_range(operator.setitem, values, key, value)
        repeatable = any(isinstance(part, np.ndarray) and part.dtype != bool for part in key)
        if repeatable and np.size(value) > 1 and not np.may_share_memory(values, value):
            stored = values[key]
            if ((stored != value.astype(self.dtype, copy=False)) & (stored == stored)).any():
                raise EmulatorError("An index is given several values. On a GPU any may win.")

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return f"device {self._values!r}"

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, _):
        return self.copy()

    def __reduce__(self):
        return _unpickle, (self.get(),)

    def __matmul__(self, other):
        return wrap(machine.current.compute(np.matmul, unwrap(self), operand(other)))


def _unpickle(values):
    return wrap(uploaded(values))


def _scalar_if_0d(value):
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


class _Flat:
    """CuPy's flatiter takes one integer or one slice."""

    def __init__(self, array):
        self._array = array

    def __len__(self):
        return self._array.size

    def __getitem__(self, key):
        return wrap(unwrap(self._array).flat[self._checked(key)])

    def __setitem__(self, key, value):
        unwrap(self._array).flat[self._checked(key)] = uploaded(value)

    @staticmethod
    def _checked(key):
        if isinstance(key, bool) or not isinstance(key, int | slice):
            raise IndexError("unsupported iterator index")
        return key


class ufunc:
    """One of CuPy's ufuncs, served by NumPy's or SciPy's."""

    def __init__(self, real, served):
        self._served, self.__name__ = served, served.__name__
        self.nin, self.nout, self.types = real.nin, real.nout, real.types
        self._results = {np.dtype(code) for loop in real.types for code in loop.split("->")[1]}

    def __call__(self, *arguments, out=None, **options):
        if options.keys() - {"dtype", "casting"}:
            raise TypeError(f"Wrong arguments {options} for CuPy's {self.__name__}")
        if len(arguments) == self.nin + 1:
            *arguments, out = arguments
        inputs = [operand(each) for each in arguments]
        if out is not None:
            (out,) = out if isinstance(out, tuple) else (out,)
            machine.current.compute(self._served, *inputs, out=operand(out), **options)
            return out
        result = machine.current.compute(self._served, *inputs, **options)
        if self.nout == 1 and result.dtype not in self._results:
            raise TypeError(f"CuPy's {self.__name__} gives no {result.dtype}: it has {self.types}")
        return wrap(result)

    def outer(self, A, B, **options):
        A, B = (wrap(np.asarray(uploaded(each))) for each in (A, B))
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **options)

    def at(self, a, indices, b=None):
        self._only_for(_ATOMIC, "at")
        if a.dtype.char not in _ATOMIC[self.__name__]:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        key, values = _key(indices)[0], np.asarray(uploaded(b, a.dtype), a.dtype)
        in_range(self._served.at, operand(a), key, values)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        self._only_for(("add", "multiply"), "reduce")
        method = array.sum if self.__name__ == "add" else array.prod
        return self._on_device(array, method(axis, dtype, out, keepdims))

    def accumulate(self, array, axis=0, dtype=None, out=None):
        self._only_for(("add", "multiply"), "accumulate")
        method = array.cumsum if self.__name__ == "add" else array.cumprod
        return self._on_device(array, method(axis, dtype, out))

    def reduceat(self, array, indices, axis=0, dtype=None):
        """As in CuPy, by differences of a running sum, which loses digits."""
        self._only_for(("add",), "reduceat")
        return wrap(in_range(_sums_between, operand(array), uploaded(indices), axis, dtype))

    def _only_for(self, names, method):
        if self.__name__ not in names:
            raise NotImplementedError(f"`cupy_{self.__name__}.{method}` is not supported yet")

    @staticmethod
    def _on_device(array, result):
        operand(array)
        return result


def _sums_between(values, starts, axis, dtype):
    values = np.moveaxis(values, axis, 0)
    running = np.cumulative_sum(values, axis=0, dtype=dtype, include_initial=True)
    stops = np.append(starts[1:], len(values)).astype(np.int64)
    empty = (starts >= stops).reshape(-1, *[1] * (values.ndim - 1))
    return np.moveaxis(np.where(empty, values[starts], running[stops] - running[starts]), 0, axis)


@cache
def _ufunc(name):
    return ufunc(getattr(cupy, name), getattr(np, name))


def _add_operators():
    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
    binary |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "divmod": "divmod"}
    binary |= {"lshift": "left_shift", "rshift": "right_shift"}
    binary |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    for short, name in binary.items():
        each = _ufunc(name)
        setattr(ndarray, f"__{short}__", lambda a, b, each=each: each(a, b))
        setattr(ndarray, f"__r{short}__", lambda a, b, each=each: each(b, a))
        setattr(ndarray, f"__i{short}__", lambda a, b, each=each: each(a, b, out=a))
    comparisons = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    for short, name in (comparisons | {"eq": "equal", "ne": "not_equal"}).items():
        each = _ufunc(name)
        setattr(ndarray, f"__{short}__", lambda a, b, each=each: each(a, _scalar_if_0d(b)))
    unary = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
    for short, name in unary.items():
        each = _ufunc(name)
        setattr(ndarray, f"__{short}__", lambda a, each=each: each(a))


# How CuPy's functions and methods treat their parameters, by the parameter's name.
_ARRAY_PARAMETERS = {
    *("a", "b", "v", "x", "y", "m", "x1", "x2", "a1", "a2", "ar", "ar1", "ar2", "arr", "ary"),
    *("array", "condition", "weights", "element", "test_elements", "xp", "fp", "keys", "sorter"),
    *("dst", "prototype", "input", "indices", "a_min", "a_max", "min", "max"),
    *("A", "bins", "image", "labels", "index", "mask", "footprint", "structure", "coordinates"),
}
_NUMBER_PARAMETERS = {"shape", "newshape", "axis", "n", "N", "k", "kth", "num", "reps", "size"}
# Parameters that take host data, which is then uploaded.
_UPLOADED = {
    *("take.indices", "put.indices", "put.values", "put.ind", "put.v", "compress.condition"),
    *("append.arr", "append.values", "diff.a", "diff.prepend", "diff.append"),
    *("quantile.q", "percentile.q", "histogram.bins", "label.structure", "ix_.args"),
    *("average.a", "average.weights", "tile.A"),
}
_MAY_BE_SCALAR = {"allclose", "isclose", "diff", "append", "average", "tile", "nan_to_num"}
_SORTS = {"sort", "argsort"}


def _argument(function, name, value):
    if type(value) is ndarray:
        if name in _NUMBER_PARAMETERS:
            raise TypeError(f"{function}: `{name}` cannot be a device array")
        return int(value) if name == "minlength" else unwrap(value)
    if isinstance(value, np.ndarray | list | tuple | range):
        if f"{function}.{name}" in _UPLOADED:
            return uploaded(value)
        if isinstance(value, np.ndarray):
            raise TypeError(f"{function}: `{name}` is a host array")
        if name in _ARRAY_PARAMETERS:
            raise TypeError(f"{function}: `{name}` is a {type(value).__name__}, not a device array")
        if name == "tup" and any(type(part) is not ndarray for part in value):
            raise TypeError(f"{function}: only device arrays can be joined")
        if not isinstance(value, range):
            return type(value)(_argument(function, name, part) for part in value)
    return value


def checked_call(real, served, arguments, options):
    """Call `served`, if CuPy's `real` would take these arguments."""
    function = real.__name__
    names = parameter_names(real, len(arguments), tuple(options))
    takes_array = names and names[0] in _ARRAY_PARAMETERS and function not in _MAY_BE_SCALAR
    if takes_array and type(arguments[0]) is not ndarray:
        raise TypeError(f"{function}: `{names[0]}` is {type(arguments[0])}, not a device array")
    values = [_argument(function, *pair) for pair in zip(names, arguments, strict=True)]
    settings = {name: _argument(function, name, value) for name, value in options.items()}
    if function in _SORTS:
        if settings.get("kind") not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        settings["kind"] = "stable" if function == "argsort" else None
    result = in_range(served, *values, **settings)
    for given, value in zip(arguments, values, strict=True):
        if result is value and type(given) is ndarray:
            return given
    return options["out"] if options.get("out") is not None else wrap(result)


def _add_methods():
    names = "all any argmax argmin argpartition argsort astype choose clip compress conj conjugate"
    names += " copy cumprod cumsum diagonal dot flatten max mean min nonzero partition prod put"
    names += " ravel repeat reshape round sort squeeze std sum swapaxes take trace"
    names += " transpose var view"
    for name in names.split():
        real, served = getattr(cupy.ndarray, name), getattr(np.ndarray, name)

        def method(*arguments, _pair=(real, served), **options):
            return checked_call(*_pair, arguments, options)

        setattr(ndarray, name, method)


_add_operators()
_add_methods()
