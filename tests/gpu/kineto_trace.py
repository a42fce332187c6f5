"""Reads a torch.profiler trace."""

from __future__ import annotations

import gzip
import json
import zlib
from decimal import Decimal
from pathlib import Path

from support.chrome_trace import Slice

WORK = ("kernel", "gpu_memcpy", "gpu_memset")
CALLS = ("cuda_runtime", "cuda_driver")
RANGES = ("cpu_op", "user_annotation")
_WANTED = (*WORK, "cuda_sync", *CALLS, *RANGES)
# As torch 1 named them.
_OLD_NAMES = {
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
    "runtime": "cuda_runtime",
    "operator": "cpu_op",
}


class TraceError(Exception):
    pass


def read_trace(path: Path) -> list[Slice]:
    """Its GPU work, CUDA calls, ops and annotations. The file may be gzipped."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        trace = json.loads(data, parse_float=Decimal, strict=False)
    except (OSError, EOFError, zlib.error) as error:
        raise TraceError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except ValueError as error:
        raise TraceError(f"is not JSON: {error}") from None
    events = trace.get("traceEvents") if isinstance(trace, dict) else trace
    if not isinstance(events, list):
        raise TraceError("has no list of traceEvents, so it is not a torch.profiler trace")

    found = []
    for index, event in enumerate(events):
        try:
            category = str(event.get("cat")).lower()
            category = _OLD_NAMES.get(category, category)
            if event.get("ph") == "X" and category in _WANTED:
                found.append(_slice(category, event))
        except (AttributeError, KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise TraceError(f"has a malformed event, number {index}: {error!r}") from None
    if not any(piece.category in WORK for piece in found):
        raise TraceError("has no GPU work; profile with ProfilerActivity.CUDA")
    return found


def _slice(category: str, event: dict) -> Slice:
    start_ns = round(Decimal(event["ts"]) * 1000)
    # torch.profiler gives a negative duration to some ranges that had not ended.
    end_ns = start_ns + max(round(Decimal(event["dur"]) * 1000), 0)
    track = (str(event["pid"]), str(event["tid"]))
    return Slice(category, str(event["name"]), track, start_ns, end_ns, dict(event.get("args", {})))
