"""Connects torch's NCCL watchdog and its flight recorder."""

from __future__ import annotations

import functools
import sys
from typing import Any

from contprof import _native, _torch


def attach() -> None:
    version = getattr(sys.modules.get("torch.version"), "__version__", "")
    _native.attach_watchdog(_torch.is_known(str(version)))


def hook(group: Any) -> None:
    """Hooking a group again changes nothing."""
    with _native.suppress_own_errors():  # an older torch, which has no abort hooks
        for device in group._device_types:
            backend = group._get_backend(device)
            if backend.supports_abort_hooks and "nccl" in backend.name():
                _hook_backend(backend)


def _hook_backend(backend: object) -> None:
    with _native.suppress_own_errors():
        if _native.hook_backend(backend):
            return
    _warn()


@functools.cache
def _warn() -> None:
    _native.say(b"this torch's NCCL watchdog cannot be hooked; upgrade contprof")
