"""A Python thread that passes the recorder's news to `logging`, Prometheus and OpenTelemetry."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import inspect
import logging
import os
import sys
import threading
import time

from contprof import _callbacks, _metrics, _native, _threads, _tracing
from contprof._settings import utf8

_REFRESH_S = 1
_LONGEST_WRITE_S = 0.25
_logger = logging.getLogger("contprof")
# A child that was forked while a line was being written would find its stream's lock held.
_writing = _threads.unpatched().allocate_lock()
_forks = threading.local()


def _before_fork() -> None:
    _forks.has_lock = _writing.acquire(timeout=_LONGEST_WRITE_S)


def _after_fork() -> None:
    if _forks.has_lock:
        _writing.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_writing._at_fork_reinit
)


class _Reporter:
    def __init__(self, log: bool) -> None:
        self.pid = os.getpid()
        self.logs = self.serves_requests = False
        _native.open_feed(_callbacks.REPORTS)
        _native.set_feed(_callbacks.REPORTS, b"reporter")
        if log:
            self.open_log()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="contprof-report")
        _threads.start_own(self._thread)

    def open_log(self) -> None:
        # Under gevent or eventlet the thread is a greenlet, whose wait would block all others.
        if not self.logs and inspect.isbuiltin(_thread.start_new_thread):
            _native.open_log()
            self.logs = True

    def stop(self) -> None:
        self._stopping.set()
        _native.close_log()
        if self.logs:
            self._thread.join(1)

    def _run(self) -> None:
        refresh_at = 0.0
        while not self._stopping.is_set():
            if time.monotonic() >= refresh_at:
                refresh_at = time.monotonic() + _REFRESH_S if _refresh() else float("inf")
            while (path := _native.take_from_feed(_callbacks.REPORTS)) is not None:
                _tracing.report_incident(path)
            if not self.logs:
                self._stopping.wait(_REFRESH_S)
            elif _native.wait_for_log_line(_REFRESH_S * 1000):
                _pass_on_line()


def _refresh() -> bool:
    try:
        if "prometheus_client" in sys.modules:
            _metrics.refresh()
    except Exception as error:
        _native.say(utf8(f"the Prometheus metrics have stopped: {error}"))
        return False
    return True


def _pass_on_line() -> None:
    # dictConfig() disables every logger that it does not name, which is rarely meant.
    if _logger.disabled or not _logger.hasHandlers():
        _native.spill_log()
    elif (line := _native.take_log_line()) is not None:
        try:
            with _writing:
                _logger.warning("contprof: %s", line)  # few formats show the logger's name
        except Exception:  # from a filter or a handler
            with contextlib.suppress(OSError):
                os.write(2, utf8(f"contprof: {line}\n"))
        finally:
            _native.log_line_done()


_reporter: _Reporter | None = None


def start(log: bool, serves_requests: bool = False) -> None:
    global _reporter
    if _reporter is None or _reporter.pid != os.getpid():
        _reporter = _Reporter(log)
    elif log:
        _reporter.open_log()
    _reporter.serves_requests |= serves_requests
    _native.set_report_interest(True, _reporter.serves_requests)


@atexit.register
def _stop() -> None:
    if _reporter is not None and _reporter.pid == os.getpid():
        _reporter.stop()
