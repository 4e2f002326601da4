"""Turning pydantic's errors into sentences about the study file."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

_PLAIN = {
    "model_type": "expected a table",
    "dict_type": "expected a table",
    "tuple_type": "expected a list",
    "path_type": "expected a path in quotes",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "int_type": "expected a whole number",
}


def describe_faults(error: ValidationError, given: dict, schema: type[BaseModel]) -> list[str]:
    """One sentence for each key of `given` that is at fault."""
    sentences: dict[str, str] = {}
    for fault in error.errors():
        place, kind = fault["loc"], fault["type"]
        key = _key(place, given)
        if kind == "extra_forbidden":
            sentences[key] = _unknown_key(place, schema)
        elif kind == "missing" and isinstance(place[-1], int):
            sentences[key] = f"found {_show(fault['input'])}; expected a longer list"
        elif kind == "missing":
            sentences[f"{key}.{place[-1]}".lstrip(".")] = "missing; add it"
        else:
            expected = _PLAIN.get(kind) or _reworded(fault["msg"])
            if kind == "too_short" and fault["input"]:
                continue  # Its items failed, and have sentences of their own.
            if key in sentences:
                sentences[key] += f", or {expected.removeprefix('expected ')}"
            elif isinstance(fault["input"], dict) and kind == "value_error":
                sentences[key] = expected
            else:
                sentences[key] = f"found {_show(fault['input'])}; {expected}"
    return [f"{key}: {text}{'' if text[-1] in '.?' else '.'}" for key, text in sentences.items()]


def _reworded(message: str) -> str:
    return message.removeprefix("Value error, ").replace(
        "Input should be", "expected a value that is"
    )


def _show(value: Any) -> str:
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."


def _key(place: Sequence[str | int], given: Any) -> str:
    """The parts of `place` that the user wrote. The others name alternatives and shorthands."""
    key = ""
    for part in place:
        if isinstance(given, dict) and part in given:
            key, given = f"{key}.{part}", given[part]
        elif isinstance(given, list) and isinstance(part, int) and part < len(given):
            key, given = f"{key}[{part}]", given[part]
    return key.lstrip(".")


def _unknown_key(place: Sequence[str | int], schema: type[BaseModel]) -> str:
    tables = [schema]
    for part in map(str, place[:-1]):
        fields = [table.model_fields[part] for table in tables if part in table.model_fields]
        tables = [table for field in fields for table in _tables(field.annotation)] or tables
    valid = [name for table in tables for name in table.model_fields]
    name = str(place[-1]).lower()
    if not difflib.get_close_matches(name, valid, n=1, cutoff=0.8):
        for home, field in schema.model_fields.items():
            if name in getattr(field.annotation, "model_fields", ()):
                return f"unknown key; it belongs under [{home}]"
    if not valid:
        return "unknown key; this table takes none"
    nearest = difflib.get_close_matches(name, valid, n=1, cutoff=0)[0]
    return f'unknown key; did you mean "{nearest}"? Valid here: {", ".join(dict.fromkeys(valid))}'


def _tables(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _tables(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
