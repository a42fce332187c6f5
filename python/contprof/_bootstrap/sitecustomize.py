"""Starts the recorder in each Python that `contprof run` leads to."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    if any("multiprocessing.resource_tracker " in word for word in getattr(sys, "orig_argv", [])):
        return  # it does no work of the program's
    try:
        importlib.import_module("contprof").start()
    except Exception as error:
        print(f"contprof: {sys.executable} is not recorded: {error}", file=sys.stderr)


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
