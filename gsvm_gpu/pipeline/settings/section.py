"""What every table of settings has in common."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_bool)]
Positive = Annotated[float, BeforeValidator(_not_bool), Field(gt=0)]
Amount = Annotated[float, BeforeValidator(_not_bool), Field(ge=0, le=1e15)]
OneOrMore = BeforeValidator(_listed)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _word_in_any_case(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, str) or not info.field_name:
            return given
        word = given.strip().lower()
        return word if word in _words(cls.model_fields[info.field_name].annotation) else given


def _words(annotation: Any) -> Iterator[Any]:
    """The fixed words that a setting may be."""
    for inner in get_args(annotation):
        yield from [inner] if get_origin(annotation) is Literal else _words(inner)
