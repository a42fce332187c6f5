"""Crafted dumps. fr-dump gets little memory and processor time, and dies if it needs more."""

import json
import struct

import lz4.frame
import msgpack
import pytest

from support.dump_file import TRAILER_START
from support.sandbox import FR_DUMP

TIB = 1 << 40
EVENTS = 16384
END_NS = 1_600_000_000 * 10**9


def frame(value):
    return lz4.frame.compress(msgpack.packb(value))


HEADER = frame({"type": "header", "format": "contprof", "version": 1, "end_ns": END_NS})


def planes(values):
    return [bytes(value >> shift & 255 for value in values) for shift in (0, 8, 16)]


def block(category="span", name="name", count=1, columns=None, **fields):
    return frame(
        {"type": "events", "lane": "overview", "count": count, "base": END_NS // 16}
        | {"kinds": [[category, name]], "columns": columns or {}}
        | fields
    )


def footer(offset, index):
    return frame({"type": "footer", "index": index}) + TRAILER_START + struct.pack("<Q", offset)


def write(box, *parts):
    """An integer among the parts is a hole of that size."""
    with (box.folder / "crafted.frd").open("wb") as file:
        for part in parts:
            file.seek(part, 1) if isinstance(part, int) else file.write(part)
        file.truncate()


def limited(box, *arguments, status=0):
    script = 'ulimit -v 400000; ulimit -t 20; exec "$@"'
    return box.launch("sh", "-c", script, "-", FR_DUMP, "crafted.frd", *arguments).wait(status)


def summary(box):
    return json.loads(limited(box, "--json").stdout)


LZ4_START = lz4.frame.compress(b"", store_size=False)[:7]
EMPTY_BLOCK = struct.pack("<I", 1) + b"\0"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (lambda: [TIB], "not valid LZ4"),
        (lambda: [lz4.frame.compress(bytes(200 << 20))], "larger than 16 MiB"),
        (lambda: [LZ4_START, EMPTY_BLOCK * (4 << 20), TIB], "larger than 16 MiB"),
        (lambda: [lz4.frame.compress(b"\x91" * (1 << 20))], "sensible size"),
        (lambda: [frame([None] * (8 << 20))], "sensible size"),
        (lambda: [frame({"format": "contprof", "version": 2}), TIB], "upgrade contprof"),
    ],
    ids=["sparse", "bomb", "empty blocks", "deep", "wide", "newer"],
)
def test_it_is_refused(box, parts, words):
    write(box, *parts())
    assert words in limited(box, status=1).stderr


@pytest.mark.parametrize(
    "rest",
    [
        lambda: [TIB],
        lambda: [b"\x50\x2a\x4d\x18\xff\xff\xff\xff", 2**32 - 1] * 200,
        lambda: [lz4.frame.compress(bytes(200 << 20))],
        lambda: [block(count=2**40)],
        lambda: [block(strings=[""] * 2_000_000)],
        lambda: [block(name="x" * (15 << 20), count=EVENTS)],
        lambda: [footer(len(HEADER + block()), [{}] * 2_000_000)],
        lambda: [footer(len(HEADER + block()), [{"offset": 1, "count": 2**63}])],
    ],
    ids=["sparse", "skippable", "bomb", "count", "table", "name", "index", "index count"],
)
def test_what_comes_before_it_is_read(box, rest):
    write(box, HEADER, block(), *rest())
    result = summary(box)
    assert result["events"] == {"span": 1}
    assert "damaged" in result["warnings"][0]


def test_an_index_cannot_make_it_read_the_same_bytes_again_and_again(box):
    # Each frame's first block hides the starts of the later frames, and all share a long tail.
    count, size = 5000, len(LZ4_START) + 4
    starts = b"".join(
        LZ4_START + struct.pack("<I", 1 << 31 | (count - 1 - i) * size) for i in range(count)
    )
    body = HEADER + starts + EMPTY_BLOCK * (2 << 20)
    index = [{"offset": len(HEADER) + i * size, "count": 1} for i in range(count)]
    write(box, body, footer(len(body), index))
    assert summary(box)["lost"] == {"damaged_in_file": count}


def test_a_flood_of_gpu_events_in_a_few_bytes_counts_as_damage(box):
    flood = block("kernel", count=EVENTS, columns={"duration": planes([1] * EVENTS)})
    write(box, HEADER, flood * 1000)
    result = summary(box)
    assert result["events"]["kernel"] + result["lost"]["damaged_in_file"] == 1000 * EVENTS


def test_open_ranges_do_not_each_keep_a_long_name(box):
    flags = {"flags": planes([3] * EVENTS)}
    write(box, HEADER, block(name="x" * 30_000, count=EVENTS, lane="open", columns=flags))
    assert summary(box)["threads"][0]["open_count"] == EVENTS
    for format_name in ("chrome", "perfetto", "pprof"):
        limited(box, "--to", format_name, "-o", "/dev/null")


def test_threads_do_not_each_keep_a_deep_stack(box):
    threads, depth = 1000, 64
    columns = {"tid": planes(range(threads)), "stack": planes([depth] * threads)}
    frames = [[caller, 0, 1, 1] for caller in range(depth)]
    strings = ["f", "x" * 8000 + "/a.py"]
    write(box, HEADER, block("sample", "", threads, columns, strings=strings, frames=frames))
    assert len(summary(box)["threads"]) == threads
    for format_name in ("chrome", "perfetto", "pprof"):
        limited(box, "--to", format_name, "-o", "/dev/null")
