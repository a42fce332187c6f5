"""multiprocessing's workers: which are mere helpers, and how they fail."""

from __future__ import annotations

import functools
import sys
from typing import Any

from contprof import _crashes, _native, _threads

# Their workers come by the dozen, and are ended with SIGTERM or SIGKILL as a matter of course.
_HELPER_MODULES = (
    "torch.utils.data.",
    "torchdata.",
    "multiprocessing.",
    "concurrent.futures.",
    "joblib.",
    "loky.",
)


def settle_role() -> None:
    """Before a start. Until a spawned worker has been told its work, it counts as a helper."""
    launchers = ("from multiprocessing.spawn import ", "from multiprocessing.forkserver import ")
    arguments = getattr(sys, "orig_argv", [])
    is_spawned = any(launcher in word for word in arguments for launcher in launchers)
    if not is_spawned and "multiprocessing.process" not in sys.modules:
        return
    from multiprocessing import current_process, parent_process

    if parent_process() is not None:
        _native.set_helper(_is_helper(current_process()))
    elif is_spawned:
        _native.set_helper(True)
        watch_workers()


def watch_workers() -> None:
    """Wraps what a worker calls first."""
    process_type = getattr(sys.modules.get("multiprocessing.process"), "BaseProcess", None)
    original = getattr(process_type, "_bootstrap", None)
    if process_type is None or original is None or hasattr(original, "__contprof__"):
        return

    @functools.wraps(original)
    def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            _report_failure_of(process)
            _native.set_helper(_is_helper(process))
            _threads.record_names()
        except Exception as error:
            _native.say(f"a worker is not recorded in full: {error}".encode(errors="replace"))
        return original(process, *args, **kwargs)

    bootstrap.__contprof__ = True  # type: ignore[attr-defined]
    process_type._bootstrap = bootstrap


def _is_helper(process: Any) -> bool:
    target = getattr(process, "_target", None)
    return str(getattr(target, "__module__", "")).startswith(_HELPER_MODULES)


def _report_failure_of(process: Any) -> None:
    """multiprocessing prints a worker's exception itself, so sys.excepthook never sees it."""
    original = process.run

    def run() -> Any:
        del process.run
        try:
            return original()
        except BaseException as error:
            # torch's launcher turns an exception into sys.exit(1).
            has_failed = isinstance(error, SystemExit) and error.code
            if error.__traceback__ is not None:
                error.with_traceback(error.__traceback__.tb_next)  # leave no trace of this frame
            _crashes.report(error.__context__ if has_failed else error)
            raise

    process.run = run
