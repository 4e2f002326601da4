"""The inner loops of the drivers."""

from typing import Protocol


class FilterPrimitives(Protocol): ...
