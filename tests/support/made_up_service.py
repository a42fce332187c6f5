"""Plays a service on paper, and writes its dump. Every time in it is exact."""

from __future__ import annotations

import contextlib
from pathlib import Path

from support.dump_file import HOLDS_GIL, ON_CPU, OVERLAPPING, Event, Frame
from support.dump_writer import pack_blocks, write_dump

MS = 10**6
BEGIN_NS = 1_780_000_000 * 10**9
WAITS_FOR_GIL = 64
RUNS = ON_CPU | HOLDS_GIL
LIBRARY = "/usr/lib/python3.12/"
MAIN, OTHER, STREAM = 100, 101, 7


def frames(*names):
    """A name is the user's function, or `file:function` of the library."""
    return tuple(
        Frame(name.split(":")[1], LIBRARY + name.split(":")[0], 9)
        if ":" in name
        else Frame(name, "/srv/app.py", 10 + len(name))
        for name in names
    )


def looks(ms):
    return max(1, round(ms / 10))


class Service:
    def __init__(self, pid=MAIN, rank=None):
        self.pid, self.rank = pid, rank
        self.now = BEGIN_NS
        self.events = []
        self.subject = None
        self.incident = "a1"
        self.sources = {"python": "on", "torch": "on"}
        self.detail_from_ns = BEGIN_NS

    def add(self, category, ms, name="", *, tid=MAIN, flags=0, number=0, stack=(), **args):
        """An event that starts now. The clock stays."""
        is_short = category in ("op", "kernel", "cuda_call") and ms < 1
        lane, times = "detail" if is_short else "overview", (self.now, self.now + int(ms * MS))
        self.events.append(Event(lane, category, name, tid, flags, *times, number, args, stack))

    def wait(self, ms):
        self.now += int(ms * MS)

    def other(self, ms, *names, flags=RUNS, tid=OTHER):
        self.add("sample", ms, tid=tid, flags=flags, number=looks(ms), stack=frames(*names))

    def spend(self, ms, *names, flags=RUNS, call=""):
        self.add("sample", ms, call, flags=flags, number=looks(ms), stack=frames("main", *names))
        self.wait(ms)

    def ops(self, count, ms, *names, op="aten::mm", dims=None):
        self.add("sample", count * ms, flags=ON_CPU, number=count, stack=frames("main", *names))
        for _ in range(count):
            self.add("op", ms * 0.95, op, **({"Input Dims": dims} if dims else {}))
            self.wait(ms)

    @contextlib.contextmanager
    def span(self, name="request", limit_ms=None, task=0, **args):
        start = self.now
        yield
        flags = OVERLAPPING if task else 0
        self.events.append(
            Event("overview", "span", name, MAIN, flags, start, self.now, task, args, ())
        )
        if limit_ms:
            self.subject = {"category": "span", "name": name, "tid": MAIN, "limit_ms": limit_ms}
            self.subject |= {"start_ns": start, "end_ns": self.now}

    def dump(self, folder: Path) -> Path:
        trigger = {"kind": "call", "incident": self.incident, "time_ns": self.now}
        if self.subject:
            trigger |= {"kind": "latency", "subject": self.subject}
        header = {"host": "node", "pid": self.pid, "program": "app.py", "end_ns": self.now}
        header |= {"trigger": trigger, "sources": self.sources, "window_s": 300.0}
        header["threads"] = [[MAIN, "MainThread"], [OTHER, "metrics"]]
        if self.rank is not None:
            header["rank"] = {"rank": self.rank, "world_size": 2, "clock_error_ns": -1}
        held = [e for e in self.events if e.lane != "detail" or e.start_ns >= self.detail_from_ns]
        held.sort(key=lambda event: (event.lane == "detail", event.end_ns))
        coverage = {"held_s": {"detail": (self.now - self.detail_from_ns) / 1e9}}
        return write_dump(folder, header, pack_blocks(held), coverage)


def usual_work(service):
    service.spend(4, "handle", "parse")
    service.ops(20, 0.5, "handle", "forward")
    service.spend(6, "handle", "respond", flags=0)


def serve(fault, *, usual=usual_work, count=30, bad=20, limit_ms=None, service=None, **args):
    """Requests of 20 ms. The one with the id r20 also has the fault."""
    service = service or Service()
    for n in range(count):
        with service.span(limit_ms=limit_ms if n == bad else None, id=f"r{n}", **args):
            usual(service)
            if n == bad:
                fault(service)
        service.spend(1, "accept", flags=0)
    return service
