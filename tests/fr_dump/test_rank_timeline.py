"""Ranks as one timeline, and as a trace each."""

import gzip
import json

import pytest

from support.chrome_trace import assert_strictly_nested, slices, track_names
from support.dump_file import OVERLAPPING, Event
from support.made_up_job import MS, Call, Job, S, Work, hang, with_fault
from support.made_up_recording import event, save
from support.perfetto_import import Perfetto

pytestmark = pytest.mark.filterwarnings("ignore:::hta")


@pytest.fixture
def job():
    def step_of(rank):
        return [Work(5 + rank), Call(), Call("broadcast", f"pair{rank // 2}", 64)]

    job = Job(4, with_fault(2, hang, step_of, 5), {"pair0": [0, 1], "pair1": [2, 3]})
    job.clock_ns.update({1: -7200 * S, 2: 3 * S, 3: 3600 * S})
    return job


def metadata(trace, name):
    events = trace["traceEvents"]
    return {e["pid"]: next(iter(e["args"].values())) for e in events if e["name"] == name}


def test_ranks_are_named_sorted_and_put_on_one_clock(box, job):
    job.dump_all(box.dump_dir, but=[3])
    job.dump(box.dump_dir, 3, kind="collective_timeout")
    trace = box.chrome(box.dump_dir)
    assert_strictly_nested(trace)
    names, order = metadata(trace, "process_name"), metadata(trace, "process_sort_index")
    assert [names[pid][:7] for pid in sorted(order, key=order.get)] == [
        f"rank {n}:" for n in range(4)
    ]
    assert metadata(trace, "process_labels")[1001].endswith(
        "+7200 s to rank 0's clock within 250 us"
    )
    calls = slices(trace, "collective")
    third = [c for c in calls if c.name == "all_reduce" and c.args["sequence"] == 3]
    assert len(third) == 4 and max(c.end_ns for c in third) - min(c.end_ns for c in third) < 32
    assert third[0].args == {"group": "0", "bytes": 4096, "dtype": "float32", "sequence": 3}
    tracks = track_names(trace)
    assert all(tracks[call.track] == f"group {call.args['group']}" for call in calls)
    assert len({call.track for call in calls}) == 8
    assert sorted(c.track[0] for c in calls if c.args.get("unfinished")) == [1000, 1001, 1003]
    with Perfetto(box.chrome_file(box.dump_dir)) as perfetto:
        assert perfetto.problems() == []
        query = "select count(*) as n from slice where category = 'collective'"
        assert perfetto.query(query) == [{"n": len(calls)}]


def test_a_clock_that_was_not_measured_is_said_to_be_so(box, job):
    job.knows_clocks = False
    job.dump_all(box.dump_dir)
    assert "was not measured" in metadata(box.chrome(box.dump_dir), "process_labels")[1001]


def test_the_summary_shows_the_rank_and_its_open_collectives(box, job):
    dump = job.dump(box.dump_dir, 1)
    text = box.fr_dump(dump, "--full").stdout
    assert "Rank     1 of 4; its clock is 7200 s behind rank 0's, within 250 us" in text
    assert "Open collectives\n       61 s  all_reduce #6 (group=0 bytes=4096" in text
    summary = box.summary(dump)
    assert (summary["rank"], summary["open_collectives"][0]["name"]) == (1, "all_reduce #6")


def test_a_cut_keeps_the_collectives_in_its_range(box, job):
    path = box.folder / "cut.frd"
    box.fr_dump(job.dump(box.dump_dir, 0, after_s=1), "--last", "1.02s", "-o", path)
    numbers = [call.number for call in box.read(path).select("collective", "all_reduce")]
    assert numbers[-2:] == [5, 6] and 1 not in numbers


@pytest.mark.parametrize(
    "flags",
    [["--last", "1.02s"], ["--around", "1.02s"], ["--since", "-1.02s"], ["--until", "-1.02s"]],
)
def test_ranks_are_cut_by_one_clock(box, job, flags):
    def kept(folder):
        job.dump_all(folder, but=[3], after_s=1)
        job.dump(folder, 3, after_s=1, kind="collective_timeout")
        query = "select rank, name, start_ns, end_ns from events order by 1, 2, 3, 4"
        return json.loads(box.fr_dump(folder, *flags, "--sql", query, "--json").stdout)

    apart = kept(box.folder / "apart")
    job.clock_ns.clear()
    assert apart == kept(box.folder / "together")
    assert {row["rank"] for row in apart} == {0, 1, 2, 3}


def test_a_request_has_the_same_time_on_every_rank(box):
    def rank(number, ahead_ns, *more):
        ops = [("op", f"at {ms}", ms * MS, (ms + 1) * MS, {}) for ms in range(0, 50, 10)]
        events = [
            event(c, n, a + ahead_ns, b + ahead_ns, **args) for c, n, a, b, args in [*ops, *more]
        ]
        place = {"rank": number, "world_size": 3, "clock_offset_ns": -ahead_ns, "clock_error_ns": 9}
        return save(box.dump_dir, events, host=f"h{number}", rank=place)

    request = ("span", "request", 15 * MS, 35 * MS, {"id": "x", "flags": OVERLAPPING})
    dumps = rank(0, 0), rank(1, 5 * S, request), rank(2, -7 * S)
    query = "select rank, name from ops order by 1, 2"
    rows = box.fr_dump(*dumps, "--request", "x", "--sql", query).stdout.splitlines()[1:]
    assert rows == [f"{number},at {ms}" for number in range(3) for ms in (20, 30)]


def test_holistic_trace_analysis_loads_a_file_per_rank(box, job):
    from hta.trace_analysis import TraceAnalysis

    events = job.events

    def with_an_op(rank, end_ns, failed):
        own = events(rank, end_ns, failed)
        end_ns = own[-1].end_ns
        # An argument called rank must not be taken for the file's.
        op = ("op", f"aten::of_{rank}", 1000 + rank, 0, end_ns - MS, end_ns, 0, {"rank": 9}, ())
        return [*own, Event("detail", *op)]

    job.events = with_an_op
    job.dump_all(box.dump_dir)
    folder = box.folder / "new" / "traces"
    assert box.fr_dump(box.dump_dir, "--to", "chrome", "--per-rank", "-o", folder).stderr == ""
    loaded = TraceAnalysis(trace_dir=str(folder)).t
    names = loaded.symbol_table.get_sym_table()
    starts = []
    for rank in range(4):
        frame = loaded.get_trace(rank)
        (start,) = frame[frame["name"] == names.index(f"aten::of_{rank}")]["ts"]
        starts.append(start)
        trace = json.loads(gzip.decompress((folder / f"rank-{rank}.json.gz").read_bytes()))
        assert trace["distributedInfo"] == {"rank": rank, "world_size": 4}
    assert max(starts) - min(starts) <= 1
    (folder / "rank-4.json.gz").touch()
    assert "has other traces" in box.fr_dump(box.dump_dir, "--per-rank", "-o", folder).stderr
