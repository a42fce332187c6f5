"""Makes up one process's events on a coarse grid, so that many share a start, an end, or both."""

from __future__ import annotations

import itertools
import random
from pathlib import Path

from support.dump_file import ON_CPU, OVERLAPPING, Event, Frame
from support.dump_writer import pack_blocks, write_dump

BEGIN_NS = 1_780_000_000 * 10**9
TICK_NS = 2000  # whole microseconds, and whole units of a dump
HARD_NAMES = [
    'say "hi"',
    "two\nlines",
    "🔥 hot",
    "=cmd|' /C calc'!A0",
    "a;b c",
    "<x>(int)",
    "try 2",
]
LANES = ["open", "overview", "detail"]


def event(category, name, start, end, tid=1, flags=0, number=0, stack=(), lane=None, **args):
    """Times are in ticks."""
    lane = lane or ("overview" if end - start >= 50 or stack else "detail")
    times = BEGIN_NS + start * TICK_NS, BEGIN_NS + end * TICK_NS
    return Event(lane, category, name, tid, flags, *times, number, args, tuple(stack))


def write_events(folder: Path, events: list[Event], pid: int = 1, **header) -> Path:
    """Within a lane, they keep their order."""
    end_ns = max(event.end_ns for event in events)
    defaults = {"host": "node", "pid": pid, "program": "serve.py", "end_ns": end_ns}
    defaults |= {"trigger": {"kind": "call", "time_ns": end_ns}, "threads": [[1, "MainThread"]]}
    by_lane = sorted(events, key=lambda event: LANES.index(event.lane))
    return write_dump(folder, defaults | header, pack_blocks(by_lane, 500))


class Timeline:
    """Each op has the arguments `serial`, and `parent` for the op or span around it."""

    def __init__(self, seed: int, ticks: int = 4000, sampled: bool = True):
        self.events: list[Event] = []
        self._random = random.Random(seed)
        self._serials = itertools.count(1)
        self._gpu: list[Event] = []
        for tid in (1, 2):
            self._fill(tid, 0, ticks, parent=0, depth=0)
        self._random.shuffle(self._gpu)
        self.events += self._gpu
        for end in range(20, ticks, 97):
            start = self._random.randrange(max(end - 300, 0), end)
            self.events.append(event("span", "async", start, end, flags=OVERLAPPING))
            self.events.append(event("counter", "depth 🔥", end, end, value=end % 7 or 0.5))
            self.events.append(event("mark", self._random.choice(HARD_NAMES), end, end, n=(1, 2)))
        for start in range(0, ticks * sampled, 100):
            stack = [Frame(f"f{n}", "/srv/a.py", self._random.randrange(1, 3)) for n in range(3)]
            flags = self._random.choice([0, ON_CPU])
            self.events.append(event("sample", "", start, start + 100, 1, flags, 2, stack))

    def _fill(self, tid, start, end, parent, depth):
        at = start
        while depth < 5 and (depth == 0 or self._random.random() < 0.7):
            at += self._random.choice([0, 0, 1, 3])
            length = min(self._random.choice([0, 1, 2, 5, 20, 200]), end - at)
            if length < 0 or (at == end and depth == 0):
                return
            if depth > 0 and length > 0 and self._random.random() < 0.3:
                self._launch(tid, at, at + length, parent)
            else:
                serial = next(self._serials)
                if length > 0:
                    self._fill(tid, at, at + length, serial, depth + 1)
                category, name = "op" if depth else "span", self._random.choice(HARD_NAMES)
                ids = {"serial": serial, "parent": parent}
                self.events.append(event(category, name, at, at + length, tid, **ids))
            at += length

    def _launch(self, tid, start, end, parent):
        correlation = next(self._serials)
        self._gpu.append(event("cuda_call", "cudaLaunchKernel", start, end, tid, 0, correlation))
        for _ in range(self._random.choice([1, 1, 3])):
            at = start + self._random.choice([0, 1, 30])
            name, times = self._random.choice(HARD_NAMES), (at, at + self._random.randrange(1, 90))
            args = {"device": tid - 1, "grid": (4, 1, 1), "launcher": parent}
            self._gpu.append(event("kernel", name, *times, 7, 0, correlation, **args))
