"""Chrome traces, with times in whole nanoseconds: floats would hide or invent an overlap."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple


class Slice(NamedTuple):
    category: str
    name: str
    track: tuple
    start_ns: int
    end_ns: int
    args: dict


def parse_trace(text: str | bytes) -> dict:
    """Strict JSON, with fractions as Decimal."""

    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_float=Decimal, parse_constant=refuse)


def _ns(microseconds: Decimal | int) -> int:
    assert microseconds * 1000 % 1 == 0, f"{microseconds} us is not a whole number of ns"
    return int(microseconds * 1000)


def slices(trace: dict, *categories: str) -> list[Slice]:
    """The `X` events of these categories, or of all."""
    return [
        Slice(
            event.get("cat", ""),
            event["name"],
            (event["pid"], event["tid"]),
            _ns(event["ts"]),
            _ns(event["ts"]) + _ns(event["dur"]),
            event.get("args", {}),
        )
        for event in trace["traceEvents"]
        if event["ph"] == "X" and (not categories or event.get("cat") in categories)
    ]


def track_names(trace: dict) -> dict[tuple, str]:
    return {
        (event["pid"], event["tid"]): event["args"]["name"]
        for event in trace["traceEvents"]
        if event["ph"] == "M" and event["name"] == "thread_name"
    }


def nest(all_slices: Iterable[Slice]) -> Iterator[tuple[Slice, ...]]:
    """Each slice, after those around it on its track. Fails if two overlap in part."""
    stacks = collections.defaultdict(list)
    for piece in sorted(all_slices, key=lambda piece: (piece.start_ns, -piece.end_ns)):
        assert piece.start_ns <= piece.end_ns, f"{piece} ends before it starts"
        stack = stacks[piece.track]
        while stack and stack[-1].end_ns <= piece.start_ns:
            stack.pop()
        assert not stack or piece.end_ns <= stack[-1].end_ns, f"{piece} crosses {stack[-1]}"
        stack.append(piece)
        yield tuple(stack)


def assert_strictly_nested(trace: dict) -> None:
    assert sum(1 for _ in nest(slices(trace))) > 0, "the trace has no slices"
