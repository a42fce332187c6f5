"""Shares CUPTI, which has room for one user, with the program's profilers."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from contprof import _gpu_memory, _imports, _native

# These take CUPTI at times of their own, so once one is imported it is theirs.
# torch's newest monitor is built on the package cupti.
_OTHER_USERS = (
    "cupti",
    "triton.profiler",
    "jax.experimental.mosaic.gpu.profiler",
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
    _imports.now_and_during_imports("torch", _hook_cuda_init)
    _imports.now_and_during_imports("jax", _watch_jax)
    for module in _OTHER_USERS:
        _imports.now_and_during_imports(module.partition(".")[0], _look_for(module))


def remind_after_fork() -> None:
    _lend_to("")


def _lend_to(user: str) -> None:
    _native.leave_cupti_to(_keeper or user, bool(_keeper))


def _leave_for_good(user: str) -> None:
    global _keeper
    _keeper = _keeper or user
    _lend_to("")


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
            module._lazy_call(_gpu_memory.watch)  # type: ignore[union-attr]
    return _hooked


@functools.cache
def _look_for(module: str) -> _imports.Look:
    def look(importing: str) -> bool:
        is_there = importing == module or sys.modules.get(module) is not None
        if is_there:
            _leave_for_good(module)
        return is_there

    return look


class _JaxProfiler:
    """Stands for the extension module through which each of JAX's profilers starts."""

    def __init__(self, extension: object) -> None:
        self._extension = extension

    def __getattr__(self, name: str) -> object:
        if name in ("ProfilerSession", "start_server"):
            _leave_for_good("jax.profiler")
        return getattr(self._extension, name)


def _watch_jax(_importing: str) -> bool:
    module: Any = sys.modules.get("jax._src.profiler")
    if not hasattr(module, "stop_trace"):
        return False
    if not hasattr(module, "_profiler"):  # a JAX whose profiles would start unseen
        _leave_for_good("jax.profiler")
    elif not isinstance(module._profiler, _JaxProfiler):
        module._profiler = _JaxProfiler(module._profiler)
    return True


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
        _lend_to(_PROFILER)
        return prepare(*args, **kwargs)

    @functools.wraps(disable)
    def disable_profiler(*args: Any, **kwargs: Any) -> Any:
        result = disable(*args, **kwargs)
        if os.environ.get("TEARDOWN_CUPTI") == "1":
            # It will shut CUPTI down at some later CUDA call, under whoever is using it.
            _leave_for_good(f"{_PROFILER}, which tears it down (unset TEARDOWN_CUPTI)")
        _lend_to("")
        return result

    module._prepare_profiler, module._disable_profiler = prepare_profiler, disable_profiler
    module._wrapped_by_contprof = True
    if getattr(module, "_is_profiler_enabled", False):
        _lend_to(_PROFILER)
    return True
