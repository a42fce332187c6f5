"""Reads a dump as docs/format.md describes it, with stock lz4 and msgpack and no code of ours."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lz4.frame
import msgpack

TIME_UNIT_NS = 16
TRAILER_START = bytes.fromhex("502a4d18 08000000")
UNFINISHED, OVERLAPPING, HOLDS_GIL, ON_CPU, STACK_CUT = 1, 2, 4, 8, 16
WAITS_FOR_GIL, WAITS_FOR_CPU = 64, 128


class Frame(NamedTuple):
    function: str
    file: str
    line: int


class Event(NamedTuple):
    lane: str
    category: str
    name: str
    tid: int
    flags: int
    start_ns: int
    end_ns: int
    number: int
    args: dict
    stack: tuple[Frame, ...]  # outermost first


@dataclass
class Dump:
    header: dict
    events: list[Event]
    footer: dict

    @property
    def trigger(self) -> dict:
        return self.header["trigger"]

    @property
    def lost(self) -> dict[str, int]:
        """Those that are not zero, without sample_late, which any busy machine can cause."""
        counts = self.footer["coverage"]["lost"].items()
        return {name: count for name, count in counts if count and name != "sample_late"}

    def select(self, category: str, name: str | None = None) -> list[Event]:
        """In the order in which they started."""
        found = [e for e in self.events if e.category == category and name in (None, e.name)]
        return sorted(found, key=lambda event: (event.start_ns, -event.end_ns))

    def samples_in(self, function: str) -> list[Event]:
        """The runs of samples whose innermost frame is this function's."""
        return [e for e in self.select("sample") if e.stack[-1].function == function]

    @property
    def threads(self) -> dict[int, str]:
        return dict(self.header["threads"])


def read_values(path: Path | str) -> dict[int, dict]:
    """The msgpack value of each frame, by the frame's offset."""
    data = memoryview(Path(path).read_bytes())
    values, offset = {}, 0
    while data[offset : offset + 8] != TRAILER_START:
        content, size = lz4.frame.decompress(data[offset:], return_bytes_read=True)
        values[offset] = msgpack.unpackb(content, strict_map_key=False)
        offset += size
    return values


def read_attachment(path: Path | str, name: str) -> str:
    (content,) = (one["content"] for one in read_values(path).values() if one.get("name") == name)
    return content


def read_dump(path: Path | str) -> Dump:
    header, *blocks, footer = read_values(path).values()
    events = [event for block in blocks if block["type"] == "events" for event in _events(block)]
    return Dump(header, events, footer)


def _events(block: dict) -> list[Event]:
    def column(name):
        planes = block["columns"].get(name) or [bytes(block["count"])]
        return [int.from_bytes(digits, "little") for digits in zip(*planes, strict=True)]

    def summed(name):
        return itertools.accumulate((value >> 1) ^ -(value & 1) for value in column(name))

    strings, stacks, args = block["strings"], [()], [{}, *block["args"]]
    for parent, function, file, line in block["frames"]:
        stacks.append((*stacks[parent], Frame(strings[function], strings[file], line)))
    plain = map(column, ("kind", "tid", "flags", "duration", "args", "stack"))
    return [
        Event(
            block["lane"],
            *block["kinds"][kind],
            tid,
            flags,
            (block["base"] + end - duration) * TIME_UNIT_NS,
            (block["base"] + end) * TIME_UNIT_NS,
            number,
            args[arg],
            stacks[stack],
        )
        for kind, tid, flags, duration, arg, stack, end, number in zip(
            *plain, summed("end"), summed("number"), strict=True
        )
    ]


def without_attachments(values):
    """A dump's header, blocks and footer, for a copy in which their offsets change."""
    kept = [value for value in values.values() if value["type"] != "attachment"]
    kept[-1]["attachments"] = {}
    return kept
