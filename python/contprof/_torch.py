"""Attaches to torch once it is imported, if ever. Never imports it."""

from __future__ import annotations

import functools
import os
import re
import sys

from contprof import _native
from contprof._settings import utf8

# Any other version must first pass a trial in a child process, where a crash harms nobody.
OLDEST_KNOWN = (2, 4)
NEWEST_KNOWN = (2, 16)
_TRIAL_TIMEOUT_S = 60


class _ImportWatcher:
    """A finder that finds nothing. It only looks, while torch imports its own parts."""

    waiting = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self.waiting and name.startswith("torch."):
            _attach_if_loaded()

    def invalidate_caches(self) -> None:
        pass


_watcher = _ImportWatcher()


def attach_now_or_on_import() -> None:
    _watcher.waiting = True
    _attach_if_loaded()
    # It is never removed, which could make an import on another thread skip a finder.
    if _watcher.waiting and _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def _attach_if_loaded() -> None:
    version = getattr(sys.modules.get("torch.version"), "__version__", None)
    if version is None or "torch._C" not in sys.modules:
        return
    _watcher.waiting = False
    version = getattr(sys.modules.get("torch"), "__dict__", {}).get("__version__", version)
    _native.attach_torch(utf8(_objection(str(version))) if _native.wants_torch_check() else None)


@functools.cache
def _objection(version: str) -> str:
    """Why this torch is not safe to observe. Empty if it is."""
    numbers = re.match(r"(\d+)\.(\d+)", version)
    if numbers and OLDEST_KNOWN <= (int(numbers[1]), int(numbers[2])) <= NEWEST_KNOWN:
        return ""
    try:
        failure = _run_trial()
    except Exception as error:  # this runs inside the program's `import torch`
        failure = f"could not be run: {error}"
    if not failure:
        return ""
    return (
        f"torch {version} is new to contprof, and its trial {failure}; "
        "upgrade contprof, or set torch=trust to record at your own risk"
    )


def _run_trial() -> str:
    import subprocess

    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable).startswith("python"):
        return "could not be run: sys.executable is not a Python"
    environment = {key: value for key, value in os.environ.items() if "CONTPROF_" not in key}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # -S, so that no start-up hook of the program's runs a second time.
    trial = subprocess.run(
        [sys.executable, "-S", "-m", "contprof._torch_trial"],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TRIAL_TIMEOUT_S,
        check=False,
    )
    if trial.returncode == 0 and trial.stdout.endswith(b"passed\n"):
        return ""
    return f"failed with status {trial.returncode}"
