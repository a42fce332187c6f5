"""The two timelines, Chrome's JSON and Perfetto's protobuf, as Perfetto's importer sees them."""

import json

import pytest

from support.chrome_trace import assert_strictly_nested, slices, track_names
from support.dump_file import HOLDS_GIL, OVERLAPPING, UNFINISHED, Frame
from support.dump_writer import BLOCK_EVENTS, pack_blocks, write_dump
from support.made_up_timeline import BEGIN_NS, TICK_NS, Timeline, event, write_events
from support.perfetto_import import Perfetto
from support.sandbox import FR_DUMP

WAITS_FOR_GIL, WAITS_FOR_CPU = 64, 128
SLICES = """
    select p.name process, t.name thread, ts, dur, depth, category, s.name from slice s
    left join thread_track tt on tt.id = s.track_id left join thread t using (utid)
    left join process p using (upid)"""
# The JSON importer leaves out an empty array.
ARGS = """
    select ts, dur, name, substr(key, instr(key, '.') + 1) key,
           coalesce(string_value, cast(int_value as text), cast(real_value as text)) value
    from slice join args using (arg_set_id)
    where (key glob 'args.*' or key glob 'debug.*') and value != '[]'"""
FLOWS = """
    select a.ts, b.ts until, b.name target from flow
    join slice a on a.id = slice_out join slice b on b.id = slice_in"""
COUNTERS = """
    select replace(t.name, ' value', '') name, ts, value from counter
    join counter_track t on t.id = track_id"""


def exported(box, name, *arguments):
    assert box.fr_dump(*arguments, "-o", name).stderr == ""
    return box.folder / name


def rows_of(perfetto, query):
    """The JSON importer of Perfetto 52 leaves the escape of a newline as it is."""
    return sorted(str(row).replace("\\\\n", "\\n") for row in perfetto.query(query))


def new_kinds():
    stack = [Frame("handle", "/srv/app.py", 3)]
    shapes = {"Input Dims": "[[8,64],[]]", "Input type": '["float","Scalar"]'}
    return [
        event("gc", "gc generation 2", 10, 20, generation=2),
        event("compile", "recompile", 30, 40, reason="size"),
        event("op", "shaped", 41, 42, **shapes),
        event(
            "op", "cut short", 43, 44, **{"Input Dims": "[[8,", "Input type": "[" * 99 + "]" * 99}
        ),
        event("python_call", "a.py(1): f", 50, 60),
        event("imported", "other", 61, 62, cat="overhead", kept=1),
        event("usage", "", 0, 50, cpu_us=25, run_queue_us=50),
        event("task", "", 0, 50, number=7, stack=stack),
        event("task", "", 25, 75, number=8, stack=stack),
        event("sample", "", 0, 50, flags=WAITS_FOR_GIL, number=1, stack=stack),
        event("sample", "", 50, 99, flags=WAITS_FOR_CPU | HOLDS_GIL, number=1, stack=stack),
        event("span", "hangs", 70, 99, flags=UNFINISHED, lane="open"),
        event("collective", "all_reduce", 5, 9, flags=OVERLAPPING, number=4, group="0"),
    ]


def test_the_chrome_trace_has_every_kind(box):
    trace = box.chrome(write_events(box.dump_dir, new_kinds()))
    assert_strictly_nested(trace)
    found = {piece.name: piece for piece in slices(trace)}
    on_thread = {p.name: p.category for p in found.values() if p.track == (1, 1)}
    assert on_thread == {
        "gc generation 2": "gc",
        "recompile": "compile",
        "shaped": "cpu_op",
        "cut short": "cpu_op",
        "a.py(1): f": "python_function",
        "other": "overhead",
        "hangs": "user_annotation",
    }
    assert found["shaped"].args == {"Input Dims": [[8, 64], []], "Input type": ["float", "Scalar"]}
    assert found["cut short"].args == {"Input Dims": "[[8,", "Input type": "[" * 99 + "]" * 99}
    assert found["other"].args == {"kept": 1}
    assert found["[waiting for the GIL]"].args["waits_for_gil"] is True
    assert found["[waiting for a CPU, GIL held]"].args["waits_for_cpu"] is True
    tasks = [(track_names(trace)[p.track], p.name, p.args["task"]) for p in slices(trace, "task")]
    assert tasks == [
        ("MainThread: asyncio tasks", "awaits in handle (app.py:3)", n) for n in (7, 8)
    ]
    usage = [(e["ts"], *e["args"].values()) for e in trace["traceEvents"] if e["ph"] == "C"]
    assert usage == [(0, 25, 50), (100, 0, 0)]


@pytest.fixture(scope="module")
def both(module_box):
    """Three processes, of which two have the same pid."""
    box = module_box
    dumps = [
        write_events(box.dump_dir, Timeline(seed=1).events, pid=100),
        write_events(box.dump_dir, Timeline(seed=2).events, pid=100, host="other"),
        write_events(box.dump_dir, new_kinds(), pid=101),
    ]
    paths = [exported(box, name, *dumps) for name in ("t.json", "t.pftrace")]
    with Perfetto(paths[0]) as chrome, Perfetto(paths[1]) as native:
        yield chrome, native, paths


def test_neither_has_problems(both):
    chrome, native, _ = both
    assert chrome.problems() == native.problems() == []


@pytest.mark.parametrize(
    "query", [SLICES, ARGS, FLOWS, COUNTERS], ids=["slices", "args", "flows", "counters"]
)
def test_they_hold_the_same(both, query):
    chrome, native, _ = both
    assert rows_of(native, query) == rows_of(chrome, query) != []


def test_shapes_are_arrays(both):
    width = "select extract_arg(arg_set_id, 'debug.Input Dims[0][1]') n from slice where n > 0"
    assert both[1].query(width) == [{"n": 64}]


@pytest.mark.parametrize(("which", "prefix"), [(0, "args"), (1, "debug")])
def test_slices_with_equal_times_keep_their_parents(both, which, prefix):
    def arg(table, key):
        return f"extract_arg({table}.arg_set_id, '{prefix}.{key}')"

    ops = both[which].query(f"""
        select {arg("s", "parent")} expected, {arg("p", "serial")} found, s.dur = p.dur is_tie
        from slice s left join slice p on p.id = s.parent_id where expected > 0 and s.dur > 0""")
    assert [op["found"] for op in ops] == [op["expected"] for op in ops]
    assert sum(op["is_tie"] for op in ops) > 50


def test_each_kernel_has_an_arrow_from_the_op_that_launched_it(both):
    kernels = both[1].query("""
        select extract_arg(k.arg_set_id, 'debug.launcher') expected,
               extract_arg(op.arg_set_id, 'debug.serial') around,
               extract_arg(k.arg_set_id, 'debug.External id') =
               extract_arg(op.arg_set_id, 'debug.External id') is_owner
        from slice k left join flow on k.id = slice_in left join slice c on c.id = slice_out
        left join slice op on op.id = c.parent_id where k.category = 'kernel'""")
    assert len(kernels) > 200
    assert [(k["around"], k["is_owner"]) for k in kernels] == [(k["expected"], 1) for k in kernels]


def test_it_has_the_losses_and_the_wall_clock(both):
    _, native, paths = both
    (row,) = native.query("select str_value from metadata where name = 'cr-contprof'")
    assert json.loads(row["str_value"]) == json.loads(paths[0].read_bytes())["contprof"]
    assert native.query("select to_realtime(0) ns") == [{"ns": BEGIN_NS}]
    assert paths[1].stat().st_size < paths[0].stat().st_size / 5


def test_a_cut_and_a_faulty_overlap_keep_their_times(box):
    events = [event("op", "inner", 10, 90), event("span", "outer", 0, 100)]
    events += [event("op", "first", 45, 50, tid=2), event("op", "crosses", 48, 55, tid=2)]
    edges = [str(BEGIN_NS + ticks * TICK_NS) for ticks in (40, 60)]
    dump = write_events(box.dump_dir, events)
    path = exported(box, "cut.perfetto-trace", dump, "--since", edges[0], "--until", edges[1])
    with Perfetto(path) as perfetto:
        assert perfetto.problems() == []
        rows = perfetto.query("select * from slice where category != 'loss'")
    found = {row["name"]: (row["dur"] // TICK_NS, row["depth"]) for row in rows}
    assert found == {"outer": (20, 0), "inner": (20, 1), "first": (5, 0), "crosses": (7, 0)}


def test_a_long_recording_is_sorted_in_files_and_says_when_they_do_not_fit(box):
    (block,) = pack_blocks([event("op", "mm", n, n + 1) for n in range(BLOCK_EVENTS)])
    end_ns = block.entry["end_ns"]
    header = {
        "host": "a",
        "pid": 1,
        "end_ns": end_ns,
        "trigger": {"kind": "call", "time_ns": end_ns},
    }
    dump = write_dump(box.dump_dir, header, [block] * 40)
    before = set(box.folder.iterdir())
    script = ["sh", "-c", 'ulimit -f 2000; exec "$@"', "-", FR_DUMP, dump, "-o", "t.pftrace"]
    said = box.launch(*script, env={"TMPDIR": box.folder}).wait(1).stderr
    assert f"temporary file in {box.folder} (set TMPDIR" in said
    assert set(box.folder.iterdir()) == before
    box.fr_dump(dump, "-o", "t.pftrace", env={"TMPDIR": box.folder / "missing"})
