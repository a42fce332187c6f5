"""Dumps on an uncaught exception. Only its type and traceback are recorded, never its message."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from contprof import _native
from contprof._settings import utf8

_DEEPEST = 256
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
            is_saved = _dump(error)
            if is_main and not is_saved:
                _native.leave_ring_behind()


def _dump(error: Exception) -> bool:
    frames = _frames_of(error)[-_DEEPEST:]
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else _full_name(kind)
    _native.record_uncaught(utf8(name), [(utf8(f), utf8(file), line) for f, file, line in frames])
    reason = f"uncaught {name}"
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
    pending = _native.dump_crash(utf8(reason), repeats)
    for _ in range(_PATIENCE_MS // 100):  # in steps, so that Ctrl-C works
        if (path := pending.wait(100)) is not None:
            return bool(path)
    return False


def _frames_of(error: Exception) -> list[tuple[str, str, int]]:
    frames = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        frames.append((code.co_name, code.co_filename, max(entry.tb_lineno or 0, 0)))
        entry = entry.tb_next
    return frames


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
