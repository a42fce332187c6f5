"""What programs call under CONTPROF_DISABLE. As plain Python, torch.compile sees through it."""

from __future__ import annotations

from types import FunctionType
from typing import Any


class span:  # noqa: N801
    def __new__(cls, /, *name: Any, **args: object) -> Any:
        is_decorating = len(name) == 1 and not args and isinstance(name[0], FunctionType)
        return name[0] if is_decorating else object.__new__(cls)

    def __init__(self, /, *name: object, **args: object) -> None: ...

    def __enter__(self) -> span:
        return self

    def __exit__(self, *exception: object) -> None: ...

    def __call__(self, function: Any) -> Any:
        return function

    def annotate(self, /, **args: object) -> None: ...

    def rename(self, name: str) -> None: ...

    def advance(self) -> None: ...


def ignore(*args: object, **kwargs: object) -> None:
    """step(), mark(), observe() and counter()."""
