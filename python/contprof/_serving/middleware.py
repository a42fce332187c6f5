"""What the ASGI and WSGI middleware share."""

from __future__ import annotations

import fnmatch
import os
import re
import threading
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from contprof import _native
from contprof._hooks import Feature
from contprof._serving import recorder
from contprof._serving.arrival import Arrival
from contprof._serving.exchange import Exchange
from contprof._serving.routes import Router, router_of

App = TypeVar("App")

# A client can send any word, and names must stay few.
_METHODS = {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}


class Base(Generic[App]):
    def __init__(
        self,
        app: App,
        *,
        long_lived: str | Iterable[str] = (),
        route: Router | None = None,
        **options: object,
    ) -> None:
        self.app = app
        patterns = [long_lived] if isinstance(long_lived, str) else long_lived
        self._long_lived = re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
        self._router = route
        self._options = options
        self._is_wanted = recorder.accepts(options)
        self._records = False
        self._pid = 0
        self._starting: dict[int, threading.Lock] = {}
        self._warm_up = recorder.WarmUp()
        if recorder.gunicorn_role() != "master":
            self._is_recording()
        elif self._is_wanted:
            # With --preload. The master serves nothing, and has its own use for SIGUSR2.
            Feature("gunicorn's workers, until their first request,").wrap(
                "gunicorn.workers.base:Worker", "load_wsgi", after=lambda *_: self._is_recording()
            )

    def __getattr__(self, name: str) -> Any:
        # Servers and tools look for such things as `state` and `config` on what they are given.
        if name == "app" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.app, name)

    def _is_recording(self) -> bool:
        """Starts the recorder once in each process, so also in a worker that was forked."""
        pid = os.getpid()
        if pid != self._pid and self._is_wanted:
            with self._starting.setdefault(pid, threading.Lock()):
                if pid != self._pid:
                    self._start()
                    self._pid = pid
        return self._records

    def _start(self) -> None:
        was_running = _native.is_running()
        self._records = recorder.start(self._options, serves_requests=True)
        if self._records and not was_running:
            self._warm_up.begin()
        with _native.suppress_own_errors():
            self._router = self._router or router_of(self.app)

    def _begin(self, method: str, path: str, arrival: Arrival) -> Exchange:
        if self._warm_up.is_on:
            self._warm_up.end()
        try:
            route = self._router(method, path) if self._router else None
        except Exception as error:  # how most routers say that there is no route
            if _native.is_interruption(error):
                raise
            route = None
        is_long_lived = self._long_lived.match
        return Exchange(
            method if method in _METHODS else "OTHER",
            route,
            arrival,
            bool(is_long_lived(path) or (route and is_long_lived(str(route)))),
        )
