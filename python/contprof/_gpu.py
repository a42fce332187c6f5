"""Shares CUPTI, which has room for one user, with torch and its profilers."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from contprof import _imports, _native

# These take CUPTI at times of their own, so once one is imported it is theirs.
_OTHER_USERS = (
    "torch.profiler._cuspy.core",
    "torch.profiler._cupti_monitor",
    "torch.profiler._cupti.monitor",
)
_PROFILER = "torch.profiler"

_keeper = ""  # who has CUPTI for good
_hooked = False


def torch_is_installed() -> bool:
    return any(os.path.isdir(os.path.join(folder, "torch")) for folder in _path())


def cupti_folders() -> list[bytes]:
    """Where NVIDIA's packages for CUDA 13 and 12 put it."""
    places = (f"{root}/nvidia/{name}/lib" for root in _path() for name in ("cu13", "cuda_cupti"))
    return [os.fsencode(place) for place in places if os.path.isdir(place)]


def _path() -> list[str]:
    return [folder for folder in sys.path if isinstance(folder, str) and folder]


def watch_for_profilers() -> None:
    _imports.now_and_during_imports("torch", _wrap_profiler)
    _imports.now_and_during_imports("torch", _notice_other_user)
    _imports.now_and_during_imports("torch", _hook_cuda_init)


def remind_after_fork() -> None:
    _native.leave_cupti_to(_keeper)


def _hook_cuda_init(importing: str) -> bool:
    """torch runs such calls after cuInit, before it creates a context."""
    global _hooked
    if importing:
        _native.expect_torch()
    module = sys.modules.get("torch.cuda")
    if not _hooked and hasattr(module, "_lazy_init"):
        _hooked = True
        with _native.suppress_own_errors():  # the recorder also polls the driver
            module._lazy_call(_native.look_for_cupti)  # type: ignore[union-attr]
    return _hooked


def _notice_other_user(importing: str) -> bool:
    global _keeper
    for module in _OTHER_USERS:
        if module == importing or module in sys.modules:
            _keeper = module
            _native.leave_cupti_to(_keeper)
            return True
    return False


def _wrap_profiler(_importing: str) -> bool:
    """Every kind of torch profile takes CUPTI in one of these functions, and ends in the other."""
    module: Any = sys.modules.get("torch.autograd.profiler")
    prepare: Any = getattr(module, "_prepare_profiler", None)
    disable: Any = getattr(module, "_disable_profiler", None)
    if prepare is None or disable is None:
        return False
    if getattr(module, "_wrapped_by_contprof", False):
        return True

    @functools.wraps(prepare)
    def prepare_profiler(*args: Any, **kwargs: Any) -> Any:
        _native.leave_cupti_to(_keeper or _PROFILER)
        return prepare(*args, **kwargs)

    @functools.wraps(disable)
    def disable_profiler(*args: Any, **kwargs: Any) -> Any:
        global _keeper
        result = disable(*args, **kwargs)
        if os.environ.get("TEARDOWN_CUPTI") == "1":
            # It will shut CUPTI down at some later CUDA call, under whoever is using it.
            _keeper = _keeper or f"{_PROFILER}, which tears it down (unset TEARDOWN_CUPTI)"
        _native.leave_cupti_to(_keeper)
        return result

    module._prepare_profiler, module._disable_profiler = prepare_profiler, disable_profiler
    module._wrapped_by_contprof = True
    if getattr(module, "_is_profiler_enabled", False):
        _native.leave_cupti_to(_keeper or _PROFILER)
    return True
