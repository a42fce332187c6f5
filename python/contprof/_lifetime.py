"""Keeps the recorder right across os._exit, fork, and the program's own signal handlers."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import os
from typing import Any

from contprof import _children, _crashes, _native, _on_dump, _threads


@functools.cache
def watch() -> None:
    """Done at the first start, and never undone: others may have wrapped ours since."""
    os.register_at_fork(after_in_child=_after_fork)
    exit_now, set_handler = os._exit, _signal.signal

    @functools.wraps(exit_now)
    def _exit(status: int) -> Any:
        if isinstance(status, int):  # otherwise it raises, and the program goes on
            with contextlib.suppress(BaseException):
                _native.stop_in_haste()
        return exit_now(status)

    # The program's handler replaces ours, so ours goes back in front at once.
    @functools.wraps(set_handler)
    def signal(*args: Any) -> Any:
        previous = set_handler(*args)
        _native.rearm_signals()
        return previous

    os._exit = _exit  # type: ignore[assignment]
    _signal.signal = signal


def _after_fork() -> None:
    with contextlib.suppress(Exception):
        _crashes.forget_after_fork()
        _on_dump.restart_after_fork()
        if _native.is_armed():
            _threads.record_names()
            _children.watch_workers()
