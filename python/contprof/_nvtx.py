"""Keeps NVIDIA's `nvtx` package from suffering by our attaching to it."""

from __future__ import annotations

import functools
import sys
from typing import Any

from contprof import _imports, _native


@functools.cache
def look_after_package() -> None:
    _imports.now_and_during_imports("nvtx", _limit_cache)
    package: Any = sys.modules.get("nvtx")
    with _native.suppress_own_errors():  # not imported, another version, or another module
        if package.enabled() and not isinstance(package.get_domain(), package.Domain):
            _native.say(
                b"the nvtx package was used before start(), so its ranges are not recorded; "
                b"call start() earlier, or use contprof run"
            )


def _limit_cache(_importing: str) -> bool:
    """Once a tool is attached the package keeps every message, so we would make it leak."""
    with _native.suppress_own_errors():  # not loaded yet, or another version
        domain = sys.modules["nvtx._lib.lib"].Domain
        cached = domain.get_registered_string
        if cached.cache_info().maxsize is None:
            domain.get_registered_string = functools.lru_cache(1024)(cached.__wrapped__)
        return True
    return False
