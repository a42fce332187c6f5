"""vLLM and SGLang end their own processes with SIGKILL, even when all is well.

Each would leave a ring in memory, for the next start to report as a crash.
"""

from __future__ import annotations

import contextlib
import importlib
import os

from contprof import _native


def remove_rings_below(pid: int) -> None:
    """Those of `pid` and its descendants, but not ours. One that died earlier keeps its ring."""
    psutil = importlib.import_module("psutil")  # which both engines require
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            if process.pid != os.getpid():
                _native.remove_rings_of(process.pid)
