"""The inner loops of the validation measures."""

from typing import Protocol


class MeasurePrimitives(Protocol): ...
