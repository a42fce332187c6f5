"""Starts the recorder in each Python that `contprof run` leads to."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    if any(".resource_tracker import " in word for word in getattr(sys, "orig_argv", [])):
        return  # it does no work of the program's
    # A parent that captures this Python's output must get what it would have got.
    stderr = _identity_of_stderr()
    try:
        contprof = importlib.import_module("contprof")
        is_captured = os.environ.setdefault("_CONTPROF_FIRST_STDERR", stderr) != stderr
        contprof._native.set_silent(is_captured)
        try:
            contprof.start()
        finally:
            contprof._native.set_silent(False)
    except Exception as error:
        is_subinterpreter = isinstance(error, ImportError) and "interpreter" in str(error)
        if not is_subinterpreter and stderr == os.environ.get("_CONTPROF_STDERR"):
            print(f"contprof: {sys.executable} is not recorded: {error}", file=sys.stderr)


def _identity_of_stderr() -> str:
    if sys.stderr is None:
        return ""
    stderr = os.fstat(2)
    return f"{stderr.st_dev}:{stderr.st_ino}"


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_hidden_sitecustomize()
finally:
    _start()
