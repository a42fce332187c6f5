"""Made-up recordings whose figures are known, and the reports of them."""

from __future__ import annotations

from pathlib import Path

import lz4.frame
import msgpack

from support.dump_file import OVERLAPPING, Event, Frame
from support.dump_writer import Block, pack_block, pack_blocks, write_dump

MS = 1_000_000
ORIGIN_NS = 1_800_000_000 * 10**9
PID = 100
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
LANES = ("open", "collectives", "overview", "detail")


def event(category, name, start_ms, end_ms, tid=PID, flags=0, number=0, stack=(), **args) -> Event:
    """In the lane that the recorder would choose."""
    is_short = category in ("op", "kernel", "memcpy", "cuda_call") and end_ms - start_ms < 1
    flags |= OVERLAPPING if category in ("step", "collective", "gap") else 0
    times = (ORIGIN_NS + round(ms * MS) for ms in (start_ms, end_ms))
    frames = tuple(Frame(function, "app.py", 7) for function in stack)
    lane = "detail" if is_short else "overview"
    return Event(lane, category, name, tid, flags, *times, number, args, frames)


def header_for(end_ns: int, slow: Event | None = None, **fields) -> dict:
    trigger = {"kind": "latency" if slow else "call", "incident": "a1", "time_ns": end_ns}
    if slow:
        subject = {key: getattr(slow, key) for key in ("category", "name", "tid", "start_ns")}
        args = " ".join(f"{key}={value}" for key, value in slow.args.items())
        trigger["subject"] = subject | {"end_ns": slow.end_ns, "args": args, "limit_ms": 100.0}
        trigger["time_ns"] = slow.end_ns
    header = {"host": "node", "pid": PID, "program": "app.py", "window_s": 300.0}
    return header | {"end_ns": end_ns, "trigger": trigger, "threads": [[PID, "main"]]} | fields


def dump_of(folder: Path, events: list[Event], slow: Event | None = None, **fields) -> Path:
    ordered = sorted(events, key=lambda one: (LANES.index(one.lane), one.end_ns, -one.start_ns))
    header = header_for(max(one.end_ns for one in events), slow, **fields)
    return write_dump(folder, header, pack_blocks(ordered), fields.get("coverage"))


def repeated(events, times: int, every_ms: int):
    """A block again and again, which is far quicker than packing each."""
    frame, entry = pack_block(events)
    block = msgpack.unpackb(lz4.frame.decompress(frame))
    for shift_ns in range(0, times * every_ms * MS, every_ms * MS):
        moved = block | {"base": block["base"] + shift_ns // 16}
        times_moved = {key: entry[key] + shift_ns for key in ("begin_ns", "end_ns")}
        yield Block(lz4.frame.compress(msgpack.packb(moved)), entry | times_moved)


def report_of(box, *inputs) -> Path:
    path = box.folder / f"report{len(list(box.folder.glob('*.html')))}.html"
    assert box.fr_dump(*inputs, "-o", path).stderr == ""
    assert path.stat().st_size < 5_000_000
    return path


def training(steps: int = 10, communication_ms: float = 4) -> list[Event]:
    """Steps of 20 ms: 6 loading, 8 in ops, then a collective, and the rest in Python."""
    events = []
    for step in range(steps):
        at = 20 * step
        shapes = {"Input Dims": f"[[8,{64 << step % 2}]]", "Input type": '["float"]'}
        events += [
            event("step", "step", at, at + 20, number=step),
            event("annotation", LOADER, at, at + 6),
            event("op", "aten::stack", at + 5, at + 5.5),
            event("op", "aten::linear", at + 6, at + 14),
            event("op", "aten::addmm", at + 7, at + 13, allocated_bytes=2048, **shapes),
            event("op", "aten::copy_", at + 7, at + 7.5),
            event("collective", "all_reduce", at + 12, at + 14 + communication_ms, bytes=1024),
            event("counter", "rss_bytes", at, at, value=(100 + step) << 20),
        ]
    return events
