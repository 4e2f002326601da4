"""Serves the CUDA back end's primitives by their Numba forms, which are far quicker than fibers.

The arrays stay strict, so this still shows what lies on the device and what crosses. It says
nothing of the kernels or their launchers.
"""

from copy import copy
from dataclasses import fields, is_dataclass
from functools import partial

import numpy as np

from gsvm_gpu.backends import Backend
from tests.emulator import machine
from tests.emulator.arrays import ndarray, unwrap, wrap
from tests.emulator.machine import EmulatorError

_own_topic = Backend._topic


def topic(backend, name):
    """Stands in for `Backend._topic`."""
    if backend.name == "cuda" and name != "device":
        return _Primitives(_own_topic(Backend("cpu"), name))
    return _own_topic(backend, name)


class _Primitives:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        return partial(_call, found) if callable(found) else found


def _call(primitive, *arguments, **options):
    def to_values(array):
        if type(array) is not ndarray:
            raise EmulatorError(f"{primitive.__name__} was given a host array")
        return unwrap(array)

    arguments, options = _converted((arguments, options), to_values)
    return _converted(machine.current.compute(primitive, *arguments, **options), wrap)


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
