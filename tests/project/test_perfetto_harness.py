"""Other tests trust a clean import, so these show that the harness notices a bad trace."""

import gzip
import json

import pytest

from support.perfetto_import import Perfetto, PerfettoError


def chrome_json(*slices):
    events = [
        {"ph": "X", "pid": 1, "tid": 2, "name": name, "ts": ts, "dur": dur}
        for name, ts, dur in slices
    ]
    return json.dumps({"traceEvents": events}).encode()


GOOD = chrome_json(("outer", 10, 100), ("inner", 20, 30.5))


@pytest.fixture
def load(tmp_path):
    def load(data):
        path = tmp_path / "trace"
        path.write_bytes(data)
        return Perfetto(path)

    return load


@pytest.mark.parametrize("data", [GOOD, gzip.compress(GOOD)], ids=["plain", "gzip"])
def test_good_trace_is_clean(load, data):
    with load(data) as trace:
        assert trace.problems() == []
        assert trace.query("select name, ts, dur, depth from slice order by ts") == [
            {"name": "outer", "ts": 10_000, "dur": 100_000, "depth": 0},
            {"name": "inner", "ts": 20_000, "dur": 30_500, "depth": 1},
        ]


@pytest.mark.parametrize(
    ("slices", "counter"),
    [
        ([("a", 10, 20), ("b", 20, 20)], "slice_drop_overlapping_complete_event"),
        ([("a", 10, -5)], "negative_slice_duration"),
    ],
    ids=["partial-overlap", "negative-duration"],
)
def test_bad_slices_are_reported(load, slices, counter):
    with load(chrome_json(*slices)) as trace:
        assert [(p["name"], p["value"]) for p in trace.problems()] == [(counter, 1)]


@pytest.mark.parametrize(
    "data",
    [b"this is not a trace", b"", GOOD[:-20], gzip.compress(GOOD)[:-20]],
    ids=["garbage", "empty", "cut-json", "cut-gzip"],
)
def test_unreadable_trace_raises(load, data):
    with pytest.raises(PerfettoError), load(data):
        pass


def test_queries_stay_in_step_after_an_error_and_a_long_result(load):
    count = 60_000  # more than one reply holds
    numbers = f"with recursive r(n) as (select 1 union all select n + 1 from r where n < {count})"
    with load(GOOD) as trace:
        with pytest.raises(PerfettoError, match="no such table"):
            trace.query("select * from missing")
        rows = trace.query(f"{numbers} select n from r")
        assert rows == [{"n": n + 1} for n in range(count)]
        assert trace.query("select -1 as i, 0.5 as f, 'é' as s, null as n") == [
            {"i": -1, "f": 0.5, "s": "é", "n": None}
        ]
