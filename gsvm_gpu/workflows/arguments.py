"""The arguments that the study functions share, and the check of their types."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from gsvm_gpu.errors import InputError
from gsvm_gpu.io.in_memory import is_a
from gsvm_gpu.wrong_types import described

StudySource = str | Path | Mapping[str, Any]
"""The path of a study file, or a mapping with the same tables."""
Folder = str | Path
Memory = str | int | None
"""A size such as "2GiB", or bytes."""


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_list_of(value: Any, test: Callable[[Any], bool]) -> bool:
    is_list = isinstance(value, list | tuple | set | range)
    return (is_list or getattr(value, "ndim", 0) == 1) and all(map(test, value))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_text_or_whole(value: Any) -> bool:
    return _is_text(value) or _is_whole(value)


type _Rule = tuple[Callable[[Any], bool], str]
_WHOLE: _Rule = _is_whole, "a whole number"
_SWITCH: _Rule = lambda value: isinstance(value, bool | np.bool_), "True or False"
_KEYS: _Rule = (
    lambda value: isinstance(value, Mapping) and all(map(_is_text, value)),
    'a dict with dotted keys of the study, such as "simulate.demand"',
)
_CLASSES: _Rule = (
    lambda value: _is_text_or_whole(value) or _is_list_of(value, _is_text_or_whole),
    "the code or name of a class, or a list of them",
)
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("threads", "seed", "seeds", "runs"), _WHOLE),
    **dict.fromkeys(("arrays", "own_periods"), _SWITCH),
    **dict.fromkeys(("overrides", "vary"), _KEYS),
    **dict.fromkeys(("urban", "simulated_urban"), _CLASSES),
    "out": (
        lambda value: isinstance(value, str | os.PathLike) and "\0" not in str(value),
        "the path of a folder, or None to write no file",
    ),
    "scratch": (
        lambda value: isinstance(value, str | os.PathLike) and "\0" not in str(value),
        "the path of a folder",
    ),
    "memory": (_is_text_or_whole, 'a size such as "2GiB", or a whole number of bytes'),
    "device": (_is_text, '"auto", "cpu" or "cuda"'),
    "precision": (lambda value: isinstance(value, Real), "a number"),
    "years": (lambda value: _is_list_of(value, _is_whole), "a list of years"),
    "scenarios": (
        lambda value: _is_text(value) or _is_list_of(value, _is_text),
        "the name of a scenario, or a list of names",
    ),
    "scheduler": (
        lambda value: isinstance(value, str | os.PathLike) or is_a(value, "Client"),
        "the address of a Dask scheduler, or a distributed.Client",
    ),
    "models": (
        lambda value: isinstance(value, Iterable | os.PathLike | None) or hasattr(value, "fit"),
        "a list or dict of models",
    ),
}


def checked[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Refuse an argument of the wrong type by its name, and turn NumPy's values into Python's."""
    signature = inspect.signature(function)

    @wraps(function)
    def with_checks(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        given = signature.bind(*arguments, **keywords)
        for name, value in given.arguments.items():
            if name not in _RULES or value is signature.parameters[name].default:
                continue
            is_right, expected = _RULES[name]
            if not is_right(value):
                raise InputError(f"{name} is {described(value)}; expected {expected}.")
            if isinstance(value, np.generic | np.ndarray):
                given.arguments[name] = value.tolist()
        return function(*given.args, **given.kwargs)

    return with_checks
