"""Small recordings with known times, for testing what fr-dump selects from them."""

from __future__ import annotations

import random
from collections.abc import Iterable
from pathlib import Path

from support.dump_file import Event, read_dump
from support.dump_writer import pack_blocks, write_dump

US = 1024  # a whole number of a dump's units
MS = 1000 * US
T0 = 1_780_000_000 * 10**9
MAIN, WORKER, STREAM = 100, 101, 7
LANES = ["open", "collectives", "overview", "detail"]


def event(category, name, start, end, tid=MAIN, number=0, flags=0, stack=(), **args) -> Event:
    """Times count from T0."""
    is_short = category in ("op", "cuda_call", "kernel") and end - start < MS
    lane = "detail" if is_short else "overview"
    return Event(lane, category, name, tid, flags, T0 + start, T0 + end, number, args, stack)


def save(folder: Path, events: Iterable[Event], subject: Event | None = None, **header) -> Path:
    events = sorted(events, key=lambda e: (LANES.index(e.lane), e.end_ns, -e.start_ns))
    end_ns = max(e.end_ns for e in events)
    trigger = {"kind": "call", "time_ns": end_ns}
    if subject:
        about = ("category", "name", "tid", "start_ns", "end_ns")
        trigger = {"kind": "latency", "time_ns": subject.end_ns}
        trigger["subject"] = {key: getattr(subject, key) for key in about}
    defaults = {"host": "h", "pid": MAIN, "program": "serve.py", "window_s": 300.0}
    defaults |= {"threads": [[MAIN, "MainThread"], [WORKER, "loader, 0"]]}
    header = defaults | {"end_ns": end_ns, "trigger": trigger} | header
    return write_dump(folder, header, pack_blocks(events, 512), header.get("coverage"))


def nested_ops(chance: random.Random, start: int, end: int, tid=MAIN, depth=0) -> list[Event]:
    """Ops of many lengths that fill the time, some within others."""
    ops = []
    while (
        length := chance.choice([2, 3, 5, 20, 90]) * US + 16 * chance.randrange(64)
    ) < end - start:
        name = chance.choice(["aten::mm", "aten::addmm", "aten::relu", "aten::view"])
        ops.append(event("op", name, start, start + length, tid))
        if depth < 2:
            ops += nested_ops(chance, start + 16, start + length // 32 * 16, tid, depth + 1)
        start += length + 16 * chance.randrange(1, 200)
    return ops


def selected(box, *arguments) -> list[Event]:
    """What fr-dump keeps, as read back without it."""
    box.fr_dump(*arguments, "-o", "selected.frd")
    return read_dump(box.folder / "selected.frd").events


def keys(events: Iterable[Event]) -> list[tuple]:
    return sorted((e.category, e.name, e.tid, e.start_ns, e.end_ns) for e in events)
