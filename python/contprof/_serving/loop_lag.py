"""Measures how late the event loop runs a timer, while there are requests."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from time import monotonic

from contprof._native import counter

_PERIOD_S = 0.05
_NOISE_MS = 2


class LoopLag(threading.local):
    """A chain of timers: unlike a task, it leaves nothing to cancel when the loop closes."""

    def __init__(self) -> None:
        self.requests = 0
        self._loop: asyncio.AbstractEventLoop | None = None  # the one with our timer
        self._recorded_ms: int | None = None

    def watch(self) -> None:
        loop = asyncio._get_running_loop()  # None under trio, and offline
        if loop is not self._loop:
            self._loop = loop
            self._set_timer()

    def _set_timer(self) -> None:
        if self._loop is not None:
            # Not in the request's context, which the chain would keep alive.
            due = monotonic() + _PERIOD_S
            self._loop.call_later(_PERIOD_S, self._tick, due, context=contextvars.Context())

    def _tick(self, due: float) -> None:
        lag_ms = round((monotonic() - due) * 1000)
        lag_ms = lag_ms if lag_ms > _NOISE_MS else 0
        if lag_ms != self._recorded_ms:
            counter("event_loop_lag_ms", lag_ms)
            self._recorded_ms = lag_ms
        if self.requests or lag_ms:
            self._set_timer()
        else:
            self._loop = None
