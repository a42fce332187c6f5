"""Keeps the recorder right across os._exit, exec and fork."""

from __future__ import annotations

import functools
import os

from contprof import _callbacks, _children, _crashes, _gpu, _native, _threads


@functools.cache
def watch() -> None:
    """Done at the first start, and never undone."""
    os.register_at_fork(before=_native.before_fork, after_in_child=_after_fork)
    _native.hook_builtins(lambda: _callbacks.finish(patience_s=3))


def _after_fork() -> None:
    with _native.suppress_own_errors():
        _crashes.forget_after_fork()
        _gpu.remind_after_fork()
        _callbacks.restart_after_fork()
        if _native.is_armed():
            _threads.record_names()
            _children.watch_workers()
