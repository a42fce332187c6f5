"""on_dump as a Python callable. It runs on a thread of its own, so dumps never wait for the GIL."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from contprof import _native, _threads
from contprof._settings import utf8

Callback = Callable[[Path], object]


class _Runner:
    def __init__(self, callback: Callback) -> None:
        self.callback = callback
        self._ending = False
        self._last_failure = ""
        _native.open_dump_feed()
        # It waits in native code, where a greenlet would hold up all others.
        threads = _threads.unpatched()
        self._running = threads.allocate_lock()
        self._running.acquire()
        with _threads.signals_blocked():
            self._thread = threads.start_new_thread(self._run, ())

    def finish(self, patience_s: float) -> None:
        """Returns once the dumps so far have been handed over, or the callback seems stuck."""
        _native.set_dump_feed(b"")
        self._ending = True
        _native.wake_dump_feed()
        if _threads.unpatched().get_ident() != self._thread:
            self._running.acquire(timeout=patience_s)

    def _run(self) -> None:
        _native.name_thread(_threads.unpatched().get_native_id(), b"contprof-on-dump")
        try:
            self._serve()
        finally:
            self._running.release()

    def _serve(self) -> None:
        while True:
            is_last_round = self._ending
            while (path := _native.take_dump()) is not None:
                self._call(Path(os.fsdecode(path)))
            if is_last_round or (self._ending and _runner is not self):
                return
            _native.wait_for_dump()

    def _call(self, path: Path) -> None:
        try:
            self.callback(path)
            self._last_failure = ""
        except BaseException as error:
            if type(error).__name__ != self._last_failure:
                _native.say(utf8(f"the on_dump callback raised {error!r}; the dump is kept"))
            self._last_failure = type(error).__name__


_runner: _Runner | None = None


def current() -> Callback | None:
    return _runner.callback if _runner else None


def use(callback: Callback | None, patience_s: float = 10) -> None:
    global _runner
    if _runner is None:
        _runner = _Runner(callback) if callback else None
    elif callback is not None:
        _runner.callback = callback
    else:
        _runner.finish(patience_s)
        _runner = None
    if callback is not None:
        _native.set_dump_feed(_name_of(callback))


def _name_of(callback: Callback) -> bytes:
    """Tells it from another program's, so that it is not given that one's dumps."""
    function = getattr(callback, "func", callback)  # of a functools.partial
    name = getattr(function, "__qualname__", type(function).__qualname__)
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    return utf8(f"{name} {file} {getattr(sys.modules.get('__main__'), '__file__', '')}")


def restart_after_fork() -> None:
    global _runner
    callback, _runner = current(), None
    _native.set_dump_feed(b"")
    use(callback)
