"""Computing a result once for as long as what it depends on stays the same."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Latest:
    """Keeps one result under each name, so its memory does not grow with the keys."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, Any] | None] = {}

    def __call__(self, name: Hashable, key: Any, make: Callable[[], Value]) -> Value:
        kept = self._kept.get(name)
        if kept is None or kept[0] != key:
            kept = self._kept[name] = None  # Freed first, so that two are never held.
            kept = self._kept[name] = key, make()
        return kept[1]
