"""Dumps on an uncaught exception. Its message is recorded only under `exception_text`."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from contprof import _failures, _gpu_memory, _native
from contprof._settings import utf8

_PATIENCE_MS = 30_000
# Threads can die of the same thing all day, and the process lives on.
_QUIET_S = 60
_MOST_REMEMBERED = 64

_main_has_reported = False
_recent: dict[str, tuple[float, int]] = {}  # by reason: when it was dumped, and repeats since


def forget_after_fork() -> None:
    global _main_has_reported
    _main_has_reported = False
    _recent.clear()


def watch() -> None:
    """Goes in front of the hooks that are there now."""
    if not _is_ours(sys.excepthook):
        is_default = sys.excepthook is sys.__excepthook__
        sys.excepthook = _in_front_of(sys.excepthook, lambda _type, error, _traceback: error)
        if is_default:  # consoles and libraries compare the two, to learn if the program has a hook
            sys.__excepthook__ = sys.excepthook
    if not _is_ours(threading.excepthook):
        threading.excepthook = _in_front_of(threading.excepthook, lambda args: args.exc_value)


def _is_ours(hook: object) -> bool:
    return getattr(hook, "__module__", None) == __name__


def _in_front_of(hook: Callable[..., Any], error_in: Callable[..., Any]) -> Callable[..., Any]:
    def excepthook(*args: Any) -> Any:
        # First, since the next hook may end the process.
        with _native.suppress_own_errors():
            report(error_in(*args))
        return hook(*args)

    return excepthook


def report_missed() -> None:
    """At exit, in case our hook was not called."""
    error = getattr(sys, "last_value", None)
    outermost = getattr(error, "__traceback__", None)
    # Test runners and debuggers set this too, for exceptions that they caught.
    if outermost is not None and outermost.tb_frame.f_back is None and not _main_has_reported:
        report(error)


def report(error: BaseException | None) -> None:
    """Never raises an Exception."""
    global _main_has_reported
    with _native.suppress_own_errors():
        is_main = threading.current_thread() is threading.main_thread()
        _main_has_reported |= is_main
        is_at_prompt = is_main and hasattr(sys, "ps1")
        if isinstance(error, Exception) and not is_at_prompt and _native.dumps_on_crash():
            is_saved = False
            with _native.suppress_own_errors():  # there may be no memory left for this
                is_saved = _dump(error)
            if is_main and not is_saved:
                _native.leave_ring_behind()


def note_exit(error: BaseException) -> None:
    """Leaves the line of a worker's sys.exit() for its parent to find."""
    with _native.suppress_own_errors():
        if _native.has_ring():
            _record(_native.record_exit, _failures.Failure({}, _failures.frames_of(error)))


def _record(write: Callable[..., None], failure: _failures.Failure) -> None:
    facts = {key: n if isinstance(n, int) else utf8(n) for key, n in failure.facts.items()}
    write(facts, [(utf8(function), utf8(file), line) for function, file, line in failure.frames])


def _dump(error: Exception) -> bool:
    with_text = _native.keeps_exception_text()
    with _native.suppress_own_errors():
        if original := _failures.original_of(error, with_text):
            _record(_native.record_original, original)
    failure = _failures.describe(error, with_text)
    _record(_native.record_uncaught, failure)
    frames = failure.frames
    reason = f"uncaught {failure.facts['type']}"
    if frames:
        function, file, line = frames[-1]
        reason += f" in {function} ({file.rpartition('/')[2]}:{line})"

    dumped_at, repeats = _recent.pop(reason, (-math.inf, 0))
    if len(_recent) >= _MOST_REMEMBERED:
        del _recent[next(iter(_recent))]
    if time.monotonic() - dumped_at < _QUIET_S:
        _recent[reason] = (dumped_at, repeats + 1)
        return True
    _recent[reason] = (time.monotonic(), 0)
    is_gpu_full = failure.facts.get("error") == "CUDA out of memory"
    snapshot = _gpu_memory.snapshot_of_last_error() if is_gpu_full else b""
    pending = _native.dump_crash(utf8(reason), repeats, snapshot)
    for _ in range(_PATIENCE_MS // 100):  # in steps, so that Ctrl-C works
        if (path := pending.wait(100)) is not None:
            return bool(path)
    return False
