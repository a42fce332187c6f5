"""Starts the recorder in each Python that `contprof run` leads to."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    # These helpers do no work of the program's, and would each take a ring.
    helpers = ("from multiprocessing.resource_tracker ", "from multiprocessing.forkserver ")
    if any(helper in word for word in getattr(sys, "orig_argv", []) for helper in helpers):
        return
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
