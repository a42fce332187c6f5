"""What a request's headers say of who it is, and of how long it has been on its way."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Mapping

from contprof import _tracing

LONGEST_ID = 128
# Beyond this, a clock is wrong or the header is.
_LONGEST_QUEUE_S = 300
_REQUEST_START = re.compile(r"(?:t=)?(\d{10})\.?(\d{0,9})\b", re.ASCII)
_HEADERS = {name.encode(): name for name in ("x-request-id", "traceparent", "x-request-start")}
_numbers = itertools.count(1)


class Arrival:
    __slots__ = ("id", "queued_s", "traceparent")

    def __init__(self, headers: Mapping[str, str | None]) -> None:
        given = headers.get("x-request-id")
        self.id = given[:LONGEST_ID] if given else f"{os.getpid()}-{next(_numbers)}"
        self.traceparent = _tracing.traceparent(headers.get("traceparent"))
        self.queued_s = 0.0
        # Proxies give seconds, milliseconds or microseconds, which all begin with the same digits.
        if match := _REQUEST_START.match(headers.get("x-request-start") or ""):
            queued_s = time.time() - float(f"{match[1]}.{match[2]}0")
            if match[2] and 0 < queued_s < _LONGEST_QUEUE_S:  # whole seconds are too coarse
                self.queued_s = queued_s


def asgi_headers(headers: object) -> dict[str, str]:
    """Those that an Arrival reads."""
    # Any other iterable might be used up by looking at it.
    pairs = reversed(headers) if isinstance(headers, (list, tuple)) else ()
    return {
        _HEADERS[name]: value.decode("latin-1")
        for name, value in pairs
        if isinstance(name, bytes) and name in _HEADERS and isinstance(value, bytes)
    }


def wsgi_headers(environ: Mapping[str, str]) -> dict[str, str | None]:
    return {
        name: environ.get("HTTP_" + name.upper().replace("-", "_")) for name in _HEADERS.values()
    }
