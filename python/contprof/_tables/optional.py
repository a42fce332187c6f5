"""Libraries that contprof does not require."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}; run: pip install {package} (or 'contprof[tables]')",
            name=package,
        ) from error


def is_present(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True
