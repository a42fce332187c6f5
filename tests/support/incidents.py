"""The dumps of one incident, in a server with several processes."""

from __future__ import annotations

from support.child import wait_for
from support.chrome_trace import assert_strictly_nested, slices


def wait_for_incident(box, processes: int) -> dict:
    """Its merged trace. Fails unless all the dumps in the folder belong to it."""
    wait_for(lambda: len(box.dumps()) >= processes)
    triggers = [box.read(path).trigger for path in box.dumps()]
    assert len(triggers) == processes and len({one["incident"] for one in triggers}) == 1, triggers
    trace = box.chrome(box.dump_dir)
    assert_strictly_nested(trace)
    return trace


def spans(trace: dict, name: str, longer_than_s: float = 0) -> list:
    return [
        piece
        for piece in slices(trace, "user_annotation")
        if piece.name == name and piece.end_ns - piece.start_ns >= longer_than_s * 1e9
    ]


def frames_during(trace: dict, span, function: str) -> list:
    return [
        frame
        for frame in slices(trace, "python_sample")
        if frame.args["function"] == function
        and frame.start_ns < span.end_ns
        and frame.end_ns > span.start_ns
    ]


def instants(trace: dict, name: str) -> list[dict]:
    """The arguments of the marks, or the counter's values, with this name."""
    return [e["args"] for e in trace["traceEvents"] if e["ph"] in "iC" and e["name"] == name]
