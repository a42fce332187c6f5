"""Attaches to torch once it is imported, if ever. Never imports it."""

from __future__ import annotations

import functools
import os
import re
import sys

from contprof import _imports, _native
from contprof._settings import utf8

# Any other version must first pass a trial in a child process, where a crash harms nobody.
OLDEST_KNOWN = (2, 4)
NEWEST_KNOWN = (2, 16)
_TRIAL_TIMEOUT_S = 60


def attach_now_or_on_import() -> None:
    _imports.now_and_during_imports("torch", _attach_if_loaded)


def _attach_if_loaded(_importing: str) -> bool:
    version = getattr(sys.modules.get("torch.version"), "__version__", None)
    if version is None or "torch._C" not in sys.modules:
        return False
    version = getattr(sys.modules.get("torch"), "__dict__", {}).get("__version__", version)
    # Also while ops are off, if it costs nothing, since `contprof ctl` can turn them on.
    has_verdict = is_known(str(version)) or _native.wants_torch_trial()
    _native.attach_torch(utf8(_objection(str(version))) if has_verdict else None)
    return True


def is_known(version: str) -> bool:
    numbers = re.match(r"(\d+)\.(\d+)", version)
    return bool(numbers and OLDEST_KNOWN <= (int(numbers[1]), int(numbers[2])) <= NEWEST_KNOWN)


def objection_to_collectives(may_try: bool) -> str:
    """Why this torch's process groups are not safe to observe. Empty if they are."""
    version = str(sys.modules["torch"].__version__)
    if may_try or is_known(version):
        return _objection(version, "collectives")
    return f"torch {version} is new to contprof, and has had no trial; start with torch=auto"


@functools.cache
def _objection(version: str, part: str = "ops") -> str:
    """Why this torch is not safe to observe. Empty if it is."""
    if is_known(version):
        return ""
    try:
        failure = _run_trial(part)
    except Exception as error:  # this runs inside the program's `import torch`
        if _native.is_interruption(error):
            raise
        failure = f"could not be run: {error}"
    if not failure:
        return ""
    return (
        f"torch {version} is new to contprof, and its trial {failure}; "
        "upgrade contprof, or set torch=trust to record at your own risk"
    )


def _run_trial(part: str) -> str:
    import subprocess

    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable).startswith("python"):
        return "could not be run: sys.executable is not a Python"
    environment = {key: value for key, value in os.environ.items() if "CONTPROF_" not in key}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # -S, so that no start-up hook of the program's runs a second time.
    trial = subprocess.run(
        [sys.executable, "-S", "-m", "contprof._torch_trial", part],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TRIAL_TIMEOUT_S,
        check=False,
    )
    if trial.returncode == 0 and trial.stdout.endswith(b"passed\n"):
        return ""
    return f"failed with status {trial.returncode}"
