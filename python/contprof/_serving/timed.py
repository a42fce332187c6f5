"""A range that may have begun before we heard of it."""

from __future__ import annotations

from time import monotonic

from contprof._native import observe, span

_LATE_S = 0.05


def ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


class Timed:
    """A span, so that rules can fire while it lasts.

    Where that would miss much of the time, an observation of the whole follows it.
    """

    __slots__ = ("_args", "_is_whole", "_name", "_span", "began")

    def __init__(self, name: str, began: float, args: dict[str, object], as_span: bool = True):
        self._name, self.began, self._args = name, began, args
        self._is_whole = as_span and monotonic() - began < _LATE_S
        self._span = span(name, **args).__enter__() if as_span else None

    def end(self, **more: object) -> None:
        if self._span is not None and more:
            self._span.annotate(**more)
        self.drop()
        if not self._is_whole:
            observe(self._name, ms(monotonic() - self.began), **self._args, **more)

    def drop(self) -> None:
        if self._span is not None:
            self._span.__exit__(None, None, None)

    def advance(self) -> None:
        if self._span is not None:
            self._span.advance()
