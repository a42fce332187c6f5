"""on_dump and on_incident as Python callables. Each has a thread, so dumps never need the GIL."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from contprof import _native, _threads
from contprof._settings import utf8

Callback = Callable[[Path], object]

# These are the numbers of the native feeds.
FEEDS = {"on_dump": 0, "on_incident": 1}
REPORTS = 2


class _Runner:
    def __init__(self, option: str, callback: Callback) -> None:
        self.callback = callback
        self._option = option
        self._feed = FEEDS[option]
        self._ending = False
        self._last_failure = ""
        _native.open_feed(self._feed)
        # It waits in native code, where a greenlet would hold up all others.
        threads = _threads.unpatched()
        self._running = threads.allocate_lock()
        self._running.acquire()
        with _threads.signals_blocked():
            self._thread = threads.start_new_thread(self._run, ())

    def finish(self, patience_s: float) -> None:
        """Returns once the paths so far have been handed over, or the callback seems stuck."""
        _native.set_feed(self._feed, b"")
        self._ending = True
        _native.wake_feed(self._feed)
        if _threads.unpatched().get_ident() != self._thread:
            self._running.acquire(timeout=patience_s)

    def _run(self) -> None:
        name = utf8("contprof-" + self._option.replace("_", "-"))
        _native.name_thread(_threads.unpatched().get_native_id(), name)
        try:
            self._serve()
        finally:
            self._running.release()

    def _serve(self) -> None:
        while True:
            is_last_round = self._ending
            while (path := _native.take_from_feed(self._feed)) is not None:
                self._call(Path(os.fsdecode(path)))
            if is_last_round or (self._ending and _runners.get(self._option) is not self):
                return
            _native.wait_for_feed(self._feed)

    def _call(self, path: Path) -> None:
        try:
            self.callback(path)
            self._last_failure = ""
        except BaseException as error:
            if type(error).__name__ != self._last_failure:
                _native.say(utf8(f"the {self._option} callback raised {error!r}; the dump is kept"))
            self._last_failure = type(error).__name__


_runners: dict[str, _Runner] = {}


def use(option: str, callback: Callback | None, patience_s: float = 10) -> None:
    runner = _runners.get(option)
    if callback is None:
        if runner is not None:
            runner.finish(patience_s)
            _runners.pop(option, None)
        return
    if runner is None:
        _runners[option] = _Runner(option, callback)
    else:
        runner.callback = callback
    _native.set_feed(FEEDS[option], _name_of(callback))


def finish(patience_s: float = 10) -> None:
    for option in FEEDS:
        use(option, None, patience_s)


def _name_of(callback: Callback) -> bytes:
    """Tells it from another program's, so that it is not given that one's dumps."""
    function = getattr(callback, "func", callback)  # of a functools.partial
    name = getattr(function, "__qualname__", type(function).__qualname__)
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    return utf8(f"{name} {file} {getattr(sys.modules.get('__main__'), '__file__', '')}")


def restart_after_fork() -> None:
    inherited = dict(_runners)
    _runners.clear()
    for feed in (*FEEDS.values(), REPORTS):
        _native.set_feed(feed, b"")
    _native.set_report_interest(False, False)
    for option, runner in inherited.items():
        use(option, runner.callback)
