"""vLLM and SGLang end their own processes with SIGKILL, even when all is well.

Each would leave a ring in memory, for the next start to report as a crash.
"""

from __future__ import annotations

import contextlib
import fnmatch
import importlib
import os
from pathlib import Path


def remove_rings_below(pid: int) -> None:
    """Those of `pid` and its descendants, but not ours. One that died earlier keeps its ring."""
    psutil = importlib.import_module("psutil")  # which both engines require
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            if process.pid != os.getpid():
                _remove_ring_of(process.pid)


def _remove_ring_of(pid: int) -> None:
    links = []
    with contextlib.suppress(OSError):
        links = list(Path(f"/proc/{pid}/fd").iterdir())
    for link in links:
        with contextlib.suppress(OSError):
            path = link.readlink()
            if fnmatch.fnmatch(path.name, f"contprof-{pid}-*.ring") and path.samefile(link):
                path.unlink()
