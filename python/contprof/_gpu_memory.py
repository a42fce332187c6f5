"""Dumps when torch's CUDA allocator runs out of memory, whether or not the program catches that."""

from __future__ import annotations

import json
import math
import sys
import time
import traceback
from typing import Any

from contprof import _native
from contprof._settings import utf8

# A search for the largest batch fails many times, and cuDNN tries workspaces that do not fit.
_FIRST_QUIET_S = 60
_LONGEST_QUIET_S = 3600
_LARGEST_SNAPSHOT = 15 << 20  # of a dump's frame
_MOST_FRAMES = 50_000  # which fit in that, and take a tenth of a second to encode
_DEEPEST = 64

_quiet_s = _FIRST_QUIET_S / 2
_dumped_at = -math.inf
_repeats = 0
_last_error: dict[str, Any] = {}
_last_snapshot = b""  # of that error, if it had one


def watch() -> None:
    """Once CUDA has been initialised. Never raises, as for an allocator that takes no observer."""
    with _native.suppress_own_errors():
        sys.modules["torch"]._C._cuda_attach_out_of_memory_observer(_observe)


def snapshot_of_last_error() -> bytes:
    """For an error that was not caught, whose traceback still holds the tensors."""
    return _last_snapshot or (_take_snapshot() if _last_error else b"")


def _observe(device: int, size: int, total: int, free: int) -> None:
    """torch has let go of the allocator's lock. What this raised would replace torch's error."""
    global _last_error, _last_snapshot, _dumped_at, _quiet_s, _repeats
    with _native.suppress_own_errors():
        if not _native.is_armed():
            return
        caller = sys._getframe().f_back  # none on autograd's threads
        stack = list(traceback.walk_stack(caller))[:_DEEPEST] if caller else []
        frames = [(frame.f_code.co_name, frame.f_code.co_filename, n or 0) for frame, n in stack]
        facts: dict[str, bytes | int] = {
            "device": device,
            "size": size,
            "device_free": free,
            "device_total": total,
        }
        _native.record_gpu_oom(
            facts, [(utf8(name), utf8(file), n) for name, file, n in frames[::-1]]
        )
        keys = ("name", "filename", "line")
        _last_error = {**facts, "frames": [dict(zip(keys, frame, strict=True)) for frame in frames]}
        _last_snapshot = b""
        if time.monotonic() - _dumped_at < _quiet_s or not _native.dumps_on_crash():
            _repeats += 1
            return
        _dumped_at, _quiet_s = time.monotonic(), min(2 * _quiet_s, _LONGEST_QUIET_S)
        _last_snapshot = _take_snapshot()
        _native.dump_gpu_oom(device, size, _repeats, _last_snapshot)
        _repeats = 0


def _take_snapshot() -> bytes:
    """As JSON. What does not fit is left out, the least telling first."""
    snapshot: dict[str, Any] = {"segments": [], "left_out": "its segments"}
    with _native.suppress_own_errors():
        snapshot = sys.modules["torch"].cuda.memory._snapshot()
    snapshot["out_of_memory"] = _last_error
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    traced = [entry for trace in snapshot.get("device_traces", ()) for entry in trace]
    if sum(len(one.get("frames", ())) + 1 for one in blocks + traced) > _MOST_FRAMES:
        snapshot |= {"device_traces": [], "left_out": _trim_stacks(blocks)}
    if len(text := _encode(snapshot)) <= _LARGEST_SNAPSHOT:
        return text
    return _encode({"segments": [], "left_out": "its segments", "out_of_memory": _last_error})


def _trim_stacks(blocks: list[dict[str, Any]]) -> str:
    """Keeps the Python frames of the largest blocks, and says what the snapshot then lacks."""
    room, kept = _MOST_FRAMES, 0
    for block in sorted(blocks, key=lambda block: -block["size"]):
        frames = block.get("frames", ()) if room > 0 else ()
        kept += room > 0
        block["frames"] = [frame for frame in frames if frame["filename"].endswith(".py")]
        room -= len(block["frames"])
    if kept == len(blocks):
        return "its traces, and frames that are not Python's"
    return f"its traces, and the stacks of all but its {kept} largest blocks"


def _encode(snapshot: dict[str, Any]) -> bytes:
    return json.dumps(snapshot, separators=(",", ":"), default=str).encode()
