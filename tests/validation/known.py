"""What the tests of the measures share, such as the published example maps."""

import json
from dataclasses import fields, is_dataclass, replace

import numpy as np
from hypothesis import HealthCheck, settings

from gsvm_gpu.backends import is_on_gpu, to_host

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def known_answers(data):
    return json.loads((data / "known_answers.json").read_text(encoding="utf-8"))


def digits(rows):
    return np.array([[int(digit) for digit in row] for row in rows])


def moved(value, move):
    """`value` with `move` applied to each array in it, through dicts, lists and dataclasses."""
    if type(value) is np.ndarray or is_on_gpu(value):
        return move(value)
    if isinstance(value, dict):
        return {key: moved(each, move) for key, each in value.items()}
    if isinstance(value, list):
        return [moved(each, move) for each in value]
    if not is_dataclass(value):
        return value
    return replace(value, **moved({f.name: getattr(value, f.name) for f in fields(value)}, move))


def caller(backend):
    """Calls a function with its arrays on `backend`, and brings its result to the host."""

    def call(function, *arguments, **options):
        arguments, options = moved([list(arguments), options], backend.asarray)
        return moved(function(*arguments, **options), to_host)

    return call
