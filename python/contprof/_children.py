"""multiprocessing's workers: which are mere helpers, and how they fail."""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

from contprof import _crashes, _imports, _native, _threads

# Their workers come by the dozen, and are ended with SIGTERM or SIGKILL as a matter of course.
_HELPER_MODULES = (
    "torch.utils.data.",
    "torch.multiprocessing.pool",
    "torchdata.",
    "multiprocessing.",
    "multiprocess.",
    "concurrent.futures.",
    "joblib.",
    "loky.",
    "pebble.",
)
# The second is a fork of the first, which Hugging Face's datasets and pathos use.
_PACKAGES = ("multiprocessing", "multiprocess")
# In the command line of a new Python that has yet to be told its work.
_SPAWNED = re.compile(r"from multiprocess(ing)?\.(spawn|forkserver) import |\.popen_loky_posix$")
# These catch a worker's exception, and hand it to the traceback module.
_CATCHERS = ("multiprocessing.process", "multiprocess.process", "torch.multiprocessing.spawn")
_COMPILE_POOL = "torch/_inductor/compile_worker/"


def settle_role() -> None:
    """Before a start. Until a spawned worker has been told its work, it counts as a helper."""
    for package in _PACKAGES:
        module = sys.modules.get(f"{package}.process")
        if module is not None and module.parent_process() is not None:
            if not hasattr(module.BaseProcess._bootstrap, "__contprof__"):
                _report_printed_failure()
            return _native.set_helper(_is_helper(module.current_process()))
    arguments = getattr(sys, "orig_argv", [])
    if any(_SPAWNED.search(word) or _COMPILE_POOL in word for word in arguments):
        _native.set_helper(True)
        watch_workers()


@functools.cache
def watch_workers() -> None:
    for package in _PACKAGES:
        _imports.now_and_during_imports(package, functools.partial(_wrap_bootstrap, package))


def _wrap_bootstrap(package: str, _importing: str) -> bool:
    """That is what a worker calls first."""
    process_type = getattr(sys.modules.get(f"{package}.process"), "BaseProcess", None)
    original = getattr(process_type, "_bootstrap", None)
    if process_type is None or original is None or hasattr(original, "__contprof__"):
        return original is not None

    @functools.wraps(original)
    def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            _report_failure_of(process)
            _native.set_helper(is_helper := _is_helper(process))
            if is_helper:  # its ring is small, and it may hang or die before any event
                _native.record_helper()
            _threads.record_names()
        except Exception as error:
            if _native.is_interruption(error):
                raise
            _native.say(f"a worker is not recorded in full: {error}".encode(errors="replace"))
        return original(process, *args, **kwargs)

    bootstrap.__contprof__ = True  # type: ignore[attr-defined]
    process_type._bootstrap = bootstrap
    return True


def _is_helper(process: Any) -> bool:
    target = getattr(process, "_target", None)
    target = getattr(target, "func", target)  # of a functools.partial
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
            if has_failed:
                _crashes.note_exit(error)
            raise

    process.run = run


@functools.cache
def _report_printed_failure() -> None:
    """For a worker that was already running when recording started, too late to wrap its run()."""

    def watched(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def report_first(*args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") in _CATCHERS:
                _crashes.report(sys.exc_info()[1])
            return original(*args, **kwargs)

        return report_first

    traceback.print_exc = watched(traceback.print_exc)
    traceback.format_exc = watched(traceback.format_exc)
