"""vLLM and SGLang end their own processes with SIGKILL, even when all is well.

Each would leave a ring in memory, for the next start to report as a crash.
"""

from __future__ import annotations

import contextlib
import importlib
import os

from contprof import _native


def release_rings_below(pid: int) -> None:
    """Those of `pid` and its descendants, but not ours. They stay if any has stuck work."""
    psutil = importlib.import_module("psutil")  # which both engines require
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        pids = {process.pid for process in (root, *root.children(recursive=True))}
        _native.release_rings_of(sorted(pids - {os.getpid()}))


def release_rings_of(*roles: str) -> None:
    """The same for Ray's actors on this machine, which are nobody's children."""
    _native.release_rings_of([pid for pid, role in _native.roles_in_job().items() if role in roles])
