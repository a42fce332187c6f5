"""Turns arguments into the text that the native layer parses, as it does the environment."""

from __future__ import annotations

import os
from typing import Any


class _Default:
    """Shows a default in a signature, yet lets the environment override it."""

    def __init__(self, shown: object) -> None:
        self._shown = shown

    def __repr__(self) -> str:
        return repr(self._shown)


def default(shown: object) -> Any:
    return _Default(shown)


def utf8(text: object) -> bytes:
    return str(text).encode("utf-8", "backslashreplace")


def anchored(name: str, value: str) -> str:
    """A folder as it is meant here, for a program with a working folder and a home of its own."""
    is_none = value.strip().lower() in ("", "off", "none")
    is_folder = name.lower().endswith(("_dir", "-dir")) and not is_none
    return os.path.abspath(os.path.expanduser(value)) if is_folder else value


def to_settings(arguments: dict[str, object]) -> dict[str, bytes]:
    return {
        name: _as_text(name, value)
        for name, value in arguments.items()
        if not isinstance(value, _Default)
    }


def _as_text(name: str, value: object) -> bytes:
    if value is None:
        return b""
    if isinstance(value, (str, bytes, os.PathLike)):
        try:
            return os.fsencode(value)
        except UnicodeEncodeError as error:
            raise ValueError(f"{name}={value!r} is not valid: {error.reason}") from None
    if name.endswith("_dir"):
        raise ValueError(f"{name}={value!r} is not valid: give a folder")
    if name == "span":  # as text, a list or a compiled pattern would quietly match the wrong names
        raise ValueError(f"span={value!r} is not valid: give one name or wildcard for each rule")
    if name == "labels" and isinstance(value, dict):
        pairs = [f"{key}={item}" for key, item in value.items()]
        if any("," in pair for pair in pairs) or any("=" in str(key) for key in value):
            raise ValueError(f"labels={value!r} is not valid: leave out commas, and = in names")
        return utf8(",".join(pairs))
    if isinstance(value, int) and not isinstance(value, bool):
        return b"%o" % value if name == "dump_mode" else b"%d" % value
    total_seconds = getattr(value, "total_seconds", None)
    return utf8(f"{total_seconds()}s" if total_seconds else value)
