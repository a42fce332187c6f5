"""Tells the native code how this interpreter's instructions jump, so that it can find loops."""

from __future__ import annotations

import contextlib
import dis
import functools
import os

from contprof import _native

# As in recorder/sources/python/control_flow.h.
_JUMPS, _BACKWARD, _ABSOLUTE, _STOPS, _EXTENDS, _ITERATES, _CATCHES, _UNKNOWN = (
    1 << bit for bit in range(8)
)
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
# SEND is here so that the circle that an `await` runs in does not pass for a loop.
_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "SEND")


def _flags(name: str) -> int:
    code = dis.opmap[name]
    jumps = code in dis.hasjabs + dis.hasjrel and name != "END_ASYNC_FOR"
    return (
        _JUMPS * jumps
        | _BACKWARD * ("BACKWARD" in name)
        | _ABSOLUTE * (code in dis.hasjabs)
        | _STOPS * (name in _EXITS or name.startswith(_ALWAYS_JUMP))
        | _EXTENDS * (name == "EXTENDED_ARG")
        | _ITERATES * (name == "FOR_ITER")
        | _CATCHES * (jumps and name.startswith("SETUP_"))
    )


def _describe(name: str) -> tuple[int, int]:
    """An instruction's flags, and how many cache entries follow it."""
    name = getattr(dis, "deoptmap", {}).get(name, name).removeprefix("INSTRUMENTED_")
    if name not in dis.opmap or name == "ENTER_EXECUTOR":
        return _UNKNOWN, 0  # it stands in for another, which is kept elsewhere
    caches = getattr(dis, "_inline_cache_entries", {})
    count = caches[dis.opmap[name]] if isinstance(caches, list) else caches.get(name, 0)
    return _flags(name), count


@functools.cache
def describe() -> None:
    # Without it, an open step is never taken for a stall.
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        names = getattr(dis, "_all_opname", dis.opname)[:256]
        table = bytes(byte for name in names for byte in _describe(name))
        _native.describe_bytecode(table, os.fsencode(os.path.dirname(dis.__file__)))
