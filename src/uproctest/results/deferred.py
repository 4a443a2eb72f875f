"""Lazy evaluation, so that a test does not compute intervals or plot data that are never read."""

from collections.abc import Callable
from typing import Any


class Deferred[T]:
    """A lazily computed value.

    The first access, or pickling, calls ``compute`` and then releases it and the data it refers to.
    """

    _value: T

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute

    def get_value(self) -> T:
        if (compute := self._compute) is not None:
            self._value, self._compute = compute(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.get_value(), "_compute": None}
