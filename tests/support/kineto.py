"""Makes up traces in torch.profiler's form, and reads what fr-dump makes of one."""

from __future__ import annotations

import collections
import json
from decimal import Decimal
from pathlib import Path

from support.chrome_trace import parse_trace, slices
from support.dump_file import Dump, read_dump

BASE_NS = 1_780_000_000 * 10**9
PID = 4242
KEPT = ("cpu_op", "user_annotation", "python_function", "cuda_runtime", "cuda_driver")
KEPT += ("kernel", "gpu_memcpy", "gpu_memset", "cuda_sync", "gpu_user_annotation")


def event(name, ts, dur=None, cat="cpu_op", ph="X", pid=PID, tid=PID, **args) -> dict:
    made = {"ph": ph, "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts}
    return made | ({} if dur is None else {"dur": dur}) | ({"args": args} if args else {})


def trace_text(events: list[dict], **fields) -> str:
    return json.dumps({"traceEvents": events, "baseTimeNanoseconds": BASE_NS} | fields)


def save(box, content: str | bytes | list, name: str = "in.json") -> Path:
    content = trace_text(content) if isinstance(content, list) else content
    path = box.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_dump(box, *arguments) -> Dump:
    """Its times are rounded down to 16 ns."""
    box.fr_dump(*arguments, "-o", "imported.frd")
    return read_dump(box.folder / "imported.frd")


def exact_slices(trace: dict, *categories: str) -> collections.Counter:
    """Category, name, start and end, in nanoseconds since the epoch."""
    base_ns = trace.get("baseTimeNanoseconds", 0)
    return collections.Counter(
        (piece.category, piece.name, base_ns + piece.start_ns, base_ns + piece.end_ns)
        for piece in slices(trace, *(categories or KEPT))
    )


def exported(box, *arguments, warning: str | None = None) -> dict:
    result = box.fr_dump(*arguments, "--to", "chrome")
    assert warning in result.stderr if warning else result.stderr == "", result.stderr
    return parse_trace(result.stdout)


def read_original(text: str | bytes) -> dict:
    return json.loads(text, parse_float=Decimal, strict=False)
