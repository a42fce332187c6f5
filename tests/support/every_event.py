"""Made-up ranks that have an event of every category, with names that are hard to carry."""

from __future__ import annotations

import random
from pathlib import Path

from support.dump_file import HOLDS_GIL, ON_CPU, OVERLAPPING, UNFINISHED, Event, Frame
from support.dump_writer import pack_blocks, write_dump
from support.made_up_job import BEGIN_NS, FAILED, FORWARD, LOAD, MAIN, MS, S

PID = 7  # in every rank, as in containers
AHEAD_NS = 3 * S  # of rank 1's clock
LATE_NS = 2 * MS  # of rank 1's collectives
WAITS_FOR_GIL, WAITS_FOR_CPU = 64, 128
FORMULAS = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1", "\uff1d1"]
HARD_NAMES = [
    *FORMULAS,
    'say "hi", twice',
    "two\nlines\r\nor three",
    "fire \U0001f525 \u6f22",
    "nul\0one",
    "nul\0two",
    "'); drop table ops; --",
    "\x1b[31mred",
    "back\\slash\\",
    "semi;=1",
]


def random_names(seed: int, count: int) -> list[str]:
    rng = random.Random(seed)
    alphabet = "ab \"',;=+-@\t\r\n\\#\u00e9\U0001f525"
    return ["".join(rng.choices(alphabet, k=rng.randrange(1, 7))) for _ in range(count)]


def event(category, name, start_ms, end_ms, args=None, *, tid=PID, flags=0, number=0, stack=()):
    times = BEGIN_NS + int(start_ms * MS), BEGIN_NS + int(end_ms * MS)
    return Event("overview", category, name, tid, flags, *times, number, args or {}, stack)


def _gpu_events():
    on_gpu = {"device": 1}
    return [
        event("cuda_call", "cudaLaunchKernel", 11, 12, number=41),
        event("cuda_call", "cuLaunchKernel", 21, 22, number=42),
        event("cuda_call", "cudaMemcpyAsync", 23, 24, number=43),
        event("kernel", "_Z4gemmPf", 14, 18, on_gpu, tid=9, number=41),
        event("kernel", "relu", 25, 26, on_gpu, tid=9, number=42),
        event("kernel", "orphan", 27, 28, on_gpu, tid=9, number=99),
        event("memcpy", "Memcpy HtoD", 28, 29, on_gpu | {"bytes": 4096}, tid=9, number=43),
        event("memset", "Memset", 29, 30, on_gpu | {"bytes": 8}, tid=9, number=44),
        event("gpu_sync", "Context Sync", 30, 31, on_gpu, tid=2**32 - 1, number=45),
        event("gpu_pending", "stuck", 32, 90, on_gpu, tid=9, number=46),
        event("gap", "GPU not recorded", 91, 92, {"reason": "paused"}, flags=OVERLAPPING),
    ]


def _looks_at_threads():
    native = (Frame("read", "/lib/libc.so.6", 0),)
    return [
        event("sample", "", 0, 30, flags=HOLDS_GIL | ON_CPU, number=3, stack=(MAIN, FORWARD)),
        event("sample", "", 30, 50, flags=WAITS_FOR_GIL, number=2, stack=(MAIN, LOAD)),
        event("sample", "", 50, 60, flags=WAITS_FOR_CPU, number=1, stack=(MAIN, FORWARD)),
        event("sample", "", 60, 70, number=1, stack=(MAIN,)),
        event("usage", "usage", 0, 100, {"cpu_us": 5, "run_queue_us": 6}, flags=OVERLAPPING),
        event("task", "", 40, 45, flags=OVERLAPPING, number=3, stack=(MAIN, LOAD)),
        event("native_stack", "", 98, 99, stack=native),
    ]


def events_of_every_category(rank: int) -> list[Event]:
    call = {"group": "0", "backend": "gloo", "dtype": "float32", "bytes": 64}
    late_ms = rank * LATE_NS / MS
    names = [*HARD_NAMES, *random_names(rank, 150)]
    return [
        event("op", "aten::mm", 10, 13, {"Input Dims": "[[8,64],[]]"}),
        event("op", "aten::relu", 20, 25),
        event("annotation", "forward", 9, 26),
        event("span", "request", 8, 40, {"id": "7f3a", "tokens": 12, "note": 'x;=1 "y"'}),
        event("span", "request", 41, 42, {"id": 17}, flags=OVERLAPPING),
        event("step", "step", 0, 50, flags=OVERLAPPING, number=4),
        event("observation", "ttft", 5, 52, flags=OVERLAPPING),
        event("nvtx", "range", 53, 54),
        event("mark", "reload", 55, 55),
        event("counter", "queue_depth", 56, 56, {"value": 7}),
        event("counter", "queue_depth", 57, 57, {"value": -0.25}),
        event("counter", "loss", 58, 58, {"value": float("nan")}),
        event("gc", "gc generation 2", 60, 61, {"generation": 2, "collected": 5}),
        event("compile", "recompile", 62, 63, {"function": "f"}),
        event("python_call", "model.py(3): f", 64, 65),
        event("imported", "fused", 66, 67, {"cat": "gpu_user_annotation"}),
        event("collective", "all_reduce", 70 + late_ms, 75, call, flags=OVERLAPPING, number=1),
        event("collective", "send", 76, 77, call | {"peer": 1}, flags=OVERLAPPING | FAILED),
        event("span", "hung", 80, 1000, flags=UNFINISHED),
        *_gpu_events(),
        *_looks_at_threads(),
        *(event("span", name, 100 + n, 101 + n, tid=8) for n, name in enumerate(names)),
    ]


def write_events(folder: Path, events: list[Event], rank: int | None = None) -> Path:
    ahead_ns = AHEAD_NS * (rank or 0)
    end_ns = max([BEGIN_NS + S, *(one.end_ns for one in events)]) + ahead_ns
    header = {"host": f"node{rank or 0}", "pid": PID, "program": "train.py", "end_ns": end_ns}
    header |= {"threads": [[PID, "MainThread"], [8, "=names"]]}
    header["trigger"] = {"kind": "call", "reason": "why", "incident": "a1", "time_ns": end_ns}
    if rank is not None:
        clock = {"clock_offset_ns": -ahead_ns, "clock_error_ns": 1000}
        header["rank"] = {"rank": rank, "world_size": 2} | clock
    moved = [e._replace(start_ns=e.start_ns + ahead_ns, end_ns=e.end_ns + ahead_ns) for e in events]
    return write_dump(folder, header, pack_blocks(moved))


def write_two_ranks(folder: Path) -> list[Path]:
    return [write_events(folder, events_of_every_category(rank), rank) for rank in range(2)]


def many_ops(count: int) -> list[Event]:
    return [event("op", f"op{n * 7 // count}.{n % 3}", n, n + 0.5) for n in range(count)]
