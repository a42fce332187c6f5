"""Gaps, and a lowered rate of sampling, in selections, traces, tables and profiles."""

import csv
import io
import json

import pytest

import contprof
from support.chrome_trace import slices
from support.dump_file import ON_CPU, OVERLAPPING, Frame
from support.made_up_recording import MS, US, WORKER, event, save, selected
from support.profiles import parse_folded, pprof

OPS, GPU = "ops not recorded", "GPU not recorded"


def gap(name, start_ms, end_ms, reason="max_overhead"):
    return event("gap", name, start_ms * MS, end_ms * MS, WORKER, 0, OVERLAPPING, reason=reason)


@pytest.fixture
def dump(box):
    """Ops are recorded for the first 25 ms of 100."""
    events = [event("op", "mm", at * MS, at * MS + 400 * US) for at in range(25)]
    events += [event("span", "early", 0, 25 * MS), event("span", "late", 50 * MS, 60 * MS, id="x")]
    events += [event("kernel", "gemm", 0, 9 * US, 7, device=0)]
    events += [gap(OPS, 25, 100), gap(GPU, 50, 100), gap("paused", 90, 100, "by hand")]
    return save(box.dump_dir, events)


@pytest.mark.parametrize(
    ("flags", "gaps"),
    [
        (["--category", "op"], {OPS, "paused"}),
        (["--category", "kernel"], {GPU, "paused"}),
        (["--category", "span"], {"paused"}),
        (["--category", "gap", "--name", "ops*"], {OPS}),
        (["--name", "mm"], {OPS, GPU, "paused"}),
        (["--thread", "main"], {OPS, GPU, "paused"}),
        (["--min-duration", "20ms"], {OPS, GPU, "paused"}),
        (["--request", "x"], {OPS, GPU}),
    ],
)
def test_a_selection_keeps_the_gaps_that_could_hide_a_match(box, dump, flags, gaps):
    assert {e.name for e in selected(box, dump, *flags) if e.category == "gap"} == gaps


def test_a_request_keeps_the_gaps_between_its_parts(box):
    parts = [event("span", "part", at * MS, (at + 10) * MS, id="x") for at in (0, 90)]
    dump = save(box.dump_dir, [*parts, gap(OPS, 20, 80)])
    assert [e.name for e in selected(box, dump, "--request", "x")].count(OPS) == 1


def test_a_gap_is_no_match_but_may_be_why_there_is_none(box, dump):
    said = box.fr_dump(dump, "--request", "x", "--category", "op", status=1).stderr
    assert "nothing matches --category op" in said and f"has gaps: {OPS}" in said


@pytest.mark.parametrize(
    ("flags", "share"), [([], 0.25), (["--name", "mm"], 0.25), (["--until", "-51.2ms"], 0.5)]
)
def test_tables_and_the_summary_agree_on_what_was_recorded(box, dump, flags, share):
    query = "select ops_recorded_share from processes"
    rows = json.loads(box.fr_dump(dump, *flags, "--sql", query, "--json").stdout)
    summary = json.loads(box.fr_dump(dump, *flags, "--json").stdout)
    assert rows[0]["ops_recorded_share"] == summary["ops_recorded_share"] == pytest.approx(share)


def test_traces_and_tables_list_the_gaps(box, dump):
    expected = {(OPS, 75 * MS), (GPU, 50 * MS), ("paused", 10 * MS)}
    assert {(s.name, s.end_ns - s.start_ns) for s in slices(box.chrome(dump), "gap")} == expected
    rows = csv.DictReader(io.StringIO(box.fr_dump(dump, "--to", "csv").stdout))
    assert {(r["name"], int(r["duration_ns"])) for r in rows if r["kind"] == "gap"} == expected
    tables = contprof.load(dump)
    assert {(row.name, row.duration_ns) for row in tables.other_events} == expected
    assert [row.ops_recorded_share for row in tables.processes] == [pytest.approx(0.25)]


def test_a_filtered_table_has_only_matches_and_warns_of_gaps(box, dump):
    result = box.fr_dump(dump, "--category", "op", "--to", "csv")
    assert {row["name"] for row in csv.DictReader(io.StringIO(result.stdout))} == {"mm"}
    assert "has gaps" in result.stderr
    box.fr_dump(dump, "--category", "op", "-o", "ops.frd")
    query = "select name from events order by 1"
    rows = box.fr_dump("ops.frd", "--category", "gap", "--sql", query).stdout
    assert rows.splitlines() == ["name", OPS, "paused"]


def test_profiles_say_how_much_of_the_time_they_lack(box, dump):
    box.fr_dump(dump, "-o", "p.pb.gz")
    comments = pprof("-comments", box.folder / "p.pb.gz")
    for text in comments, box.fr_dump(dump, "--to", "folded", "--category", "op,gpu").stderr:
        assert f"for 75% of the time: {OPS} (max_overhead)" in text
        assert f"for 50% of the time: {GPU} (max_overhead)" in text
        assert "for 10% of the time: paused (by hand)" in text


@pytest.mark.parametrize(("args", "op_ns"), [({}, 20 * MS), ({"stride": 5}, 0)])
def test_a_sample_claims_no_op_that_fits_between_two_looks(box, args, op_ns):
    stack = (Frame("main", "/a.py", 1),)
    sample = event("sample", "", 0, 100 * MS, number=10, flags=ON_CPU, stack=stack, **args)
    dump = save(box.dump_dir, [sample, event("op", "mm", 10 * MS, 30 * MS)])
    stacks = parse_folded(box.fr_dump(dump, "--to", "folded").stdout)
    assert sum(stacks.values()) == 100 * MS
    assert stacks.get(("MainThread", "main (a.py:1)", "mm"), 0) == op_ns
    (state,) = slices(box.chrome(dump), "thread_state")
    assert state.args.get("stride") == args.get("stride")


def test_samples_say_how_far_apart_a_budget_put_their_looks(box):
    box.run("""
    contprof.start(max_overhead=0.1, sample_hz=1000)
    while contprof.stats()["overhead"]["sample_hz"] > 100:
        pass
    until = time.monotonic() + 0.3
    while time.monotonic() < until:
        pass
    contprof.dump()
    """)
    strides = [sample.args.get("stride", 1) for sample in box.read().select("sample")]
    assert 10 <= max(strides) <= 50 + 41  # a sampler that is later than that leaves a hole
