"""Spans that may have begun before we heard of them."""

from __future__ import annotations

from time import monotonic

from contprof._native import observe, span

_LATE_S = 0.001


def ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


def span_since(age_s: float, name: str, /, **args: object) -> span:
    """It is open. Arguments that are None are left out."""
    opened = span(name, **{key: value for key, value in args.items() if value is not None})
    opened.__enter__()
    if age_s >= _LATE_S:
        opened._backdate(age_s)
    return opened


class Timed:
    """A span, so that rules can fire while it lasts, or else an observation at its end."""

    __slots__ = ("_args", "_name", "_span", "began")

    def __init__(self, name: str, began: float, args: dict[str, object], as_span: bool = True):
        self._name, self.began, self._args = name, began, args
        self._span = span_since(monotonic() - began, name, **args) if as_span else None

    def end(self, **more: object) -> None:
        if self._span is None:
            args = {key: value for key, value in self._args.items() if value is not None}
            return observe(self._name, ms(monotonic() - self.began), **args, **more)
        if more:
            self._span.annotate(**more)
        self._span.__exit__(None, None, None)

    def advance(self) -> None:
        if self._span is not None:
            self._span.advance()
