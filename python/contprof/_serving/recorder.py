"""Starts the recorder in a server's process. A failure is said, and the server goes on."""

from __future__ import annotations

import os
import re
import sys
import threading
import traceback
from collections.abc import Mapping
from typing import Literal

from contprof import _control, _jobs, _native, _reporter, _threads
from contprof._settings import to_settings, utf8

_PLUGIN_DEFAULTS = {"gpu": "graphs", "max_overhead": "2"}
# The last two are what Kubernetes sets for services whose names begin with "contprof".
_ASKS_FOR_NOTHING = re.compile(
    r"CONTPROF_(DISABLE|JOB|(.+_)?SERVICE_(HOST|PORT.*)|(.+_)?PORT(_\d+_.+)?)"
)


def say(message: str) -> None:
    _native.say(utf8(message))


def is_asked_for() -> bool:
    """Whether a plugin, which is loaded wherever contprof is installed, should act."""
    if _native.is_disabled():
        return False
    return _native.is_armed() or any(
        value and name.startswith("CONTPROF_") and not _ASKS_FOR_NOTHING.fullmatch(name)
        for name, value in os.environ.items()
    )


def accepts(options: Mapping[str, object]) -> bool:
    """Whether these options and those in the environment are valid. Says why not."""
    if _native.is_disabled():
        return False
    try:
        _native.check_options(to_settings(dict(options)))
    except ValueError as error:
        say(f"this server is not recorded: {error}")
        return False
    return True


def start(options: Mapping[str, object], serves_requests: bool) -> bool:
    try:
        _reporter.start(log=True, serves_requests=serves_requests)
        if gunicorn_role() == "worker":
            _jobs.share_with_siblings()
        _control.start(**options)  # type: ignore[arg-type]
    except Exception as error:
        if _native.is_interruption(error):
            raise
        say(f"this process is not recorded: {error}")
        return False
    return True


def start_for_plugin(engine: str, role: str, serves_requests: bool = False) -> bool:
    """The recorder may be running already, as under `contprof run`, or be a forked parent's."""
    unset = {k: v for k, v in _PLUGIN_DEFAULTS.items() if not os.getenv(f"CONTPROF_{k.upper()}")}
    has_started = start(_native.suggest(unset), serves_requests)
    _native.take_role(engine, role)
    return has_started


def warn_of_rust_front_end(variable: str) -> None:
    if os.getenv(variable, "0").lower() not in ("", "0", "false"):
        say(
            f"under {variable} requests are not recorded, so ttft_ms and itl_ms never fire; "
            "use step_ms and stall_s"
        )


def gunicorn_role() -> Literal["master", "worker"] | None:
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(innermost)}
    if "gunicorn.workers.base" in modules:
        return "worker"
    return "master" if "gunicorn.arbiter" in modules else None


class WarmUp:
    """A time in which no rule fires."""

    def __init__(self) -> None:
        self._token: int | None = None
        self._timer: threading.Timer | None = None

    @property
    def is_on(self) -> bool:
        return self._token is not None

    def begin(self) -> None:
        self.end()
        self._token = _native.enter_slow()

    def end_within(self, seconds: float) -> None:
        """So that a server which hangs in its first request is still caught."""
        if self.is_on and self._timer is None:
            self._timer = threading.Timer(seconds, self.end)
            _threads.start_own(self._timer)

    def end(self) -> None:
        token, timer, self._token, self._timer = self._token, self._timer, None, None
        if timer is not None:
            timer.cancel()
        if token is not None:
            _native.leave_slow(token)
