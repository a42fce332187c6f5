"""Tells an inference server's front end which HTTP request it is working for."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from contprof._hooks import Feature
from contprof._native import span
from contprof._serving.arrival import Arrival, asgi_headers

current: ContextVar[Arrival | None] = ContextVar("contprof_arrival", default=None)
_headers = Feature("clients' request ids and trace ids")


def watch() -> None:
    # Not the application itself: uvicorn calls that with no arguments, to see if it is a factory.
    _headers.wrap("starlette.middleware.errors:ServerErrorMiddleware", "__call__", before=_arrived)


def _arrived(_app: Any, scope: Any, *_: Any, **__: Any) -> None:
    if scope["type"] == "http":
        current.set(Arrival(asgi_headers(scope.get("headers"))))


def tokenising(*_: Any, **__: Any) -> span:
    if (arrival := current.get()) is None:
        return span("tokenise")
    trace = {"traceparent": arrival.traceparent} if arrival.traceparent else {}
    return span("tokenise", request_id=arrival.id, **trace)
