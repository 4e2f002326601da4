"""What the real CuPy package accepts. It imports without a GPU, so it is asked directly."""

import inspect
import re
from functools import cache


@cache
def _signature(function):
    """Compiled functions give theirs in the first line of the docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    untyped = re.sub(r"(^|, )\w+ (?=\w)", r"\1", listed)
    return inspect.signature(eval(f"lambda {untyped}: None"))


@cache
def parameter_names(function, positional, keywords):
    """The names of the first `positional` parameters. Raises TypeError for a call that is wrong."""
    signature = _signature(function)
    try:
        bound = signature.bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(f"CuPy's {function.__name__}{signature}: {error}") from None
    names = []
    for name, value in bound.arguments.items():
        if isinstance(value, int | tuple):
            names += [name] * (len(value) if isinstance(value, tuple) else 1)
    return names
