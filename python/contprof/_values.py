"""What is recorded for a name or an argument that is not a str, int, float, bool or None."""

from __future__ import annotations

import enum
import numbers
import os
import sys

_LONGEST_SEQUENCE = 16


def plain(value: object) -> str | int | float:
    """Never the contents of a tensor or an unknown object: they can be huge, slow or private."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    uuid = sys.modules.get("uuid")
    if uuid is not None and isinstance(value, uuid.UUID):
        return str(value)
    if (
        isinstance(value, (tuple, list))
        and len(value) <= _LONGEST_SEQUENCE
        and all(isinstance(item, (str, int, float)) for item in value)
    ):
        return repr(list(value))
    return f"<{type(value).__name__}>"
