"""Writes dumps as docs/format.md describes them, for jobs that are too large or odd to run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import lz4.frame
import msgpack
import numpy as np

from support.dump_file import TIME_UNIT_NS, TRAILER_START, Event

BLOCK_EVENTS = 8192


class Block(NamedTuple):
    frame: bytes
    entry: dict  # for the index, without the offset


def _frame(value: dict) -> bytes:
    return lz4.frame.compress(msgpack.packb(value), content_checksum=True)


def _planes(values) -> list[bytes]:
    digits = np.asarray(values, dtype="<u8").view(np.uint8).reshape(-1, 8)
    return [digits[:, n].tobytes() for n in range((int(max(values)).bit_length() + 7) // 8)]


def _deltas(values, first: int):
    steps = np.diff(np.asarray(values, dtype=np.int64), prepend=first)
    return ((steps << 1) ^ (steps >> 63)).astype(np.uint64)


def pack_block(events: Sequence[Event]) -> Block:
    kinds, args, strings, frames = {}, {}, {}, {}

    def number(table, key):
        return table.setdefault(key, len(table))

    def stack_number(stack):
        parent = 0
        for function, file, line in stack:
            names = number(strings, function), number(strings, file)
            parent = 1 + number(frames, (parent, *names, line))
        return parent

    starts = [event.start_ns // TIME_UNIT_NS for event in events]
    ends = [event.end_ns // TIME_UNIT_NS for event in events]
    columns = {
        "kind": [number(kinds, (event.category, event.name)) for event in events],
        "tid": [event.tid for event in events],
        "flags": [event.flags for event in events],
        "end": _deltas(ends, ends[0]),
        "duration": [end - start for start, end in zip(starts, ends, strict=True)],
        "number": _deltas([event.number for event in events], 0),
        "args": [1 + number(args, tuple(e.args.items())) if e.args else 0 for e in events],
        "stack": [stack_number(event.stack) for event in events],
    }
    entry = {"lane": events[0].lane, "count": len(events)}
    block = entry | {"type": "events", "base": ends[0], "kinds": list(kinds)}
    block |= {"args": [dict(pairs) for pairs in args], "strings": list(strings)}
    block |= {"frames": list(frames), "columns": {k: _planes(v) for k, v in columns.items()}}
    times = {"begin_ns": min(starts) * TIME_UNIT_NS, "end_ns": max(ends) * TIME_UNIT_NS}
    return Block(_frame(block), entry | times)


def pack_blocks(events: Iterable[Event], size: int = BLOCK_EVENTS) -> list[Block]:
    """The events must be in the order of their lanes."""
    lanes = [list(lane) for _, lane in itertools.groupby(events, lambda event: event.lane)]
    return [pack_block(lane[at : at + size]) for lane in lanes for at in range(0, len(lane), size)]


def write_dump(folder: Path, header: dict, blocks: Iterable[Block], coverage=None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    stamp = np.datetime64(header["end_ns"] // 10**6, "ms").astype(str).translate({45: "", 58: ""})
    name = f"contprof-{header['host']}-{header['pid']}-{stamp}Z-{header['trigger']['kind']}.frd"
    with (folder / name).open("wb") as file:
        file.write(_frame({"type": "header", "format": "contprof", "version": 1} | header))
        index = []
        for block in blocks:
            index.append(block.entry | {"offset": file.tell()})
            file.write(block.frame)
        trailer = TRAILER_START + file.tell().to_bytes(8, "little")
        file.write(_frame({"type": "footer", "coverage": coverage or {}, "index": index}) + trailer)
    return folder / name
