"""Serves the CUDA back end's primitives by their Numba forms, which are far quicker than fibers.

The arrays stay strict, so this still shows what lies on the device and what crosses. It says
nothing of the kernels or their launchers.
"""

import inspect
import re
from copy import copy
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import FunctionType

import numpy as np

from gsvm_gpu.backends import Backend
from tests.emulator import machine
from tests.emulator.arrays import ndarray, unwrap, wrap
from tests.emulator.machine import EmulatorError

_HOST_TYPE = re.compile("NDArray|ndarray")  # How a primitive declares that it takes a host array.
_own_topic, _signature = Backend._topic, cache(inspect.signature)


def topic(backend, name):
    """Stands in for `Backend._topic`."""
    if backend.name == "cuda" and name != "device":
        return _Primitives(_own_topic(backend, name), _own_topic(Backend("cpu"), name))
    return _own_topic(backend, name)


class _Primitives:
    def __init__(self, on_gpu, on_cpu):
        self._on_gpu, self._on_cpu = on_gpu, on_cpu

    def __getattr__(self, name):
        own = getattr(self._on_gpu, name)
        if not callable(own) or _uses_the_cpu(own):
            return own
        return partial(_call, own, getattr(self._on_cpu, name))


def _uses_the_cpu(primitive):
    """Whether even the CUDA form calls on the CPU back end. Then its work must stay the host's."""
    function = inspect.unwrap(primitive)
    if not isinstance(function, FunctionType):
        return True
    used = [function, *map(function.__globals__.get, function.__code__.co_names)]
    homes = (getattr(each, "__module__", getattr(each, "__name__", "")) for each in used)
    by_name = "cpu" in function.__code__.co_consts
    return by_name or any(home.startswith("gsvm_gpu.backends.cpu") for home in homes)


def _call(own, primitive, *arguments, **options):
    signature, kinds = _signature(own), set()
    for name, value in signature.bind(*arguments, **options).arguments.items():
        if not _HOST_TYPE.search(str(signature.parameters[name].annotation)):
            _converted(value, lambda array: kinds.add(type(array)))
    if ndarray not in kinds:  # A question about the device, or work for the host.
        return own(*arguments, **options)
    if len(kinds) > 1:
        raise EmulatorError(f"{primitive.__name__} was given a host array")
    arguments, options = _converted((arguments, options), _values)
    return _converted(machine.current.compute(primitive, *arguments, **options), wrap)


def _values(array):
    return unwrap(array) if type(array) is ndarray else array


def _converted(value, convert):
    """`value` with `convert` applied to every array in it."""
    if isinstance(value, np.ndarray | ndarray):
        return convert(value)
    if isinstance(value, tuple | list):
        parts = [_converted(part, convert) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, dict):
        return {key: _converted(part, convert) for key, part in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        value = copy(value)
        for field in fields(value):
            object.__setattr__(value, field.name, _converted(getattr(value, field.name), convert))
    return value
