"""Python's threads: their names, which the sampler cannot read without the GIL, and our own."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import signal
import threading
from collections.abc import Iterator
from typing import Any

from contprof import _native
from contprof._settings import utf8

_hooked = False


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread that is started meanwhile takes no signal that the program waits for."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def start_own(thread: threading.Thread) -> None:
    """It holds up no exit. Under gevent or eventlet it is a greenlet, and must not block."""
    thread.daemon = True
    with signals_blocked():
        thread.start()


@functools.cache
def unpatched() -> Any:
    """A copy of the module `_thread`, whose threads and locks are real even under gevent."""
    spec = importlib.machinery.ModuleSpec("_thread", None)
    module = importlib.machinery.BuiltinImporter.create_module(spec)
    assert module is not None
    importlib.machinery.BuiltinImporter.exec_module(module)
    return module


def record_names() -> None:
    """Name the threads that exist, and from now on each that starts."""
    global _hooked
    for thread in threading.enumerate():
        _record(thread)
    # A new thread calls this once, before its work. Unlike a wrapper of run(), it leaves no
    # frame in tracebacks, and unlike threading.setprofile() it displaces no other tool.
    original = getattr(threading.Thread, "_set_native_id", None)
    if _hooked or original is None:
        return
    _hooked = True

    def set_native_id(thread: threading.Thread, *args: Any, **kwargs: Any) -> None:
        original(thread, *args, **kwargs)
        _record(thread)

    threading.Thread._set_native_id = set_native_id  # type: ignore[attr-defined]


def _record(thread: threading.Thread) -> None:
    # A forked child's `native_id` can still be its parent's.
    is_caller = thread.ident == threading.get_ident()
    with _native.suppress_own_errors():  # a subclass can break these
        tid = threading.get_native_id() if is_caller else thread.native_id
        if tid is not None:
            _native.name_thread(tid, utf8(thread.name))
