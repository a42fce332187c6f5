"""--to sqlite, --to csv and --sql, read back by their real consumers."""

import collections
import contextlib
import csv
import gzip
import io
import json
import os
import pty
import re
import resource
import signal
import sqlite3
import subprocess
import unicodedata
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import contprof
from support import every_event
from support.child import wait_for
from support.chrome_trace import parse_trace, slices
from support.every_event import AHEAD_NS, FORMULAS, HARD_NAMES, PID, event, write_events
from support.made_up_job import BEGIN_NS, MS
from support.sandbox import FR_DUMP

ROOT = Path(__file__).parents[2]
DOCS = (ROOT / "docs/tables.md").read_text()
FIXED_COLUMNS = ["name", "category", "start_ns", "end_ns", "rank", "pid", "tid"]
# The Chrome trace has these as instants and counters.
NOT_SLICES = ("mark", "counter", "usage", "native_stack")
REAL_TRACES = ROOT.parent / "shared/gpu-traces"


def fr_dump(*args) -> bytes:
    return subprocess.run([FR_DUMP, *args], capture_output=True, check=True).stdout


def ask(inputs, sql, *flags) -> list[tuple]:
    rows = json.loads(fr_dump(*inputs, "--sql", sql, "--json", *flags))
    return [tuple(row.values()) for row in rows]


def on_terminal(*args) -> str:
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([FR_DUMP, *args], stdout=theirs), contextlib.suppress(OSError):
        os.close(theirs)
        while True:
            shown += os.read(ours, 1 << 16)
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def totals(rows) -> dict:
    """Count and time by category and name."""
    found = collections.defaultdict(lambda: [0, 0])
    for name, category, start_ns, end_ns, *_ in rows:
        if category not in NOT_SLICES:
            found[category, name][0] += 1
            found[category, name][1] += int(end_ns) - int(start_ns)
    return found


def unguarded(rows):
    """Undoes what docs/tables.md says that CSV does to a formula."""
    guard = re.compile("^'(?=[ ']*[=+\\-@\t\r\n\uff1d])")
    return [(guard.sub("", name), *rest) for name, *rest in rows]


def assert_formats_agree(inputs, folder, *flags):
    def converted(name):
        fr_dump(*inputs, *flags, "-o", folder / name)
        return folder / name

    trace = parse_trace(converted("t.json").read_bytes())
    in_chrome = [(s.name, s.category, s.start_ns, s.end_ns) for s in slices(trace)]
    expected = totals(in_chrome)
    assert expected
    with contextlib.closing(sqlite3.connect(converted("t.db"))) as db:
        assert totals(db.execute("select * from events")) == expected
    assert totals(ask(inputs, "select * from events", *flags)) == expected
    if not flags:
        loaded = contprof.load(inputs)
        assert totals(loaded.events) == expected
        assert totals(loaded.to_pandas().itertuples(index=False)) == expected
        loaded.to_parquet(folder / "t.parquet")
        assert totals(duckdb.read_parquet(str(folder / "t.parquet")).fetchall()) == expected

    expected = totals((name.replace("\0", "\ufffd"), *rest) for name, *rest in in_chrome)
    with converted("t.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, strict=True)
    assert header[:7] == FIXED_COLUMNS
    assert totals(unguarded(rows)) == expected
    assert totals(unguarded(pd.read_csv(folder / "t.csv").itertuples(index=False))) == expected
    assert totals(unguarded(duckdb.read_csv(str(folder / "t.csv")).fetchall())) == expected
    return expected


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return every_event.write_two_ranks(tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def db(ranks, tmp_path_factory):
    path = tmp_path_factory.mktemp("db") / "job.sqlite"
    fr_dump(*ranks, "-o", path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        yield lambda sql: connection.execute(sql).fetchall()


@pytest.fixture(scope="module")
def long_dump(tmp_path_factory):
    """Its only quotes come after the lines from which DuckDB guesses the dialect."""
    last = event("span", 'a "b",\nc', 30_000, 30_001, {"id": "x"})
    return write_events(tmp_path_factory.mktemp("long"), [*every_event.many_ops(30_000), last])


def test_the_made_up_ranks_have_every_category(db):
    known = re.findall(r'CategoryTraits\{"(\w+)"', (ROOT / "recorder/event.h").read_text())
    assert {kind for (kind,) in db("select kind from events")} == {*known, "frame"}


@pytest.mark.parametrize("flags", [(), ("--since=-0.985s", "--until=-0.88s")])
def test_formats_agree_on_every_category_and_hard_names(ranks, tmp_path, flags):
    assert_formats_agree(ranks[:1] if flags else ranks, tmp_path, *flags)


def test_formats_agree_on_a_long_dump(long_dump, tmp_path):
    assert_formats_agree([long_dump], tmp_path)


def test_formats_agree_on_a_real_program(box):
    box.run(r"""
        import torch
        contprof.start()
        for n in range(20):
            with contprof.span("bad \udcff byte", id=n), torch.profiler.record_function("inner"):
                torch.ones(8, 8) @ torch.ones(8, 8)
                time.sleep(0.002)
            contprof.step()
        contprof.observe("ttft", ms=float("nan"))
        with contprof.span("open"):
            contprof.dump()
    """)
    found = assert_formats_agree([box.only_dump()], box.folder)
    assert found["cpu_op", "aten::mm"][0] == found["user_annotation", "inner"][0] == 20
    lost = ask([box.only_dump()], "select name, count from losses where meaning is not null")
    assert dict(lost) == box.read().lost
    assert "bad_value" in dict(lost)


def test_bytes_that_are_not_utf8_are_replaced(tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_bytes(
        b'[{"ph":"X","cat":"cpu_op","name":"a\xffb","pid":1,"tid":1,"ts":1,"dur":2,'
        b'"args":{"k":"\xfe"}}]'
    )
    assert assert_formats_agree([trace], tmp_path) == {("cpu_op", "a\ufffdb"): [1, 2000]}


@pytest.mark.skipif(not REAL_TRACES.exists(), reason=f"{REAL_TRACES} is absent")
def test_a_real_gpu_trace_has_its_kernels_and_their_ops(tmp_path):
    (trace,) = REAL_TRACES.glob("alexnet-a100*")
    assert_formats_agree([trace], tmp_path)
    sql = "select count(*), sum(k.duration_ns) from kernels k join events e on e.id = k.op_id"
    assert ask([trace], sql + " where e.name = k.op") == [(79, pytest.approx(10_692e3, rel=1e-3))]


def test_ranks_are_on_one_clock(db):
    assert db("select rank, host, pid, tid, start_ns from ops where name = 'aten::mm'") == [
        (rank, f"node{rank}", PID, PID, BEGIN_NS + 10 * MS) for rank in range(2)
    ]
    assert db("select rank, clock_shift_ns, trigger_ns - end_ns from processes") == [
        (0, 0, 0),
        (1, -AHEAD_NS, 0),
    ]


def test_gpu_work_is_joined_to_the_op_of_its_own_rank(db):
    rows = db("""
        select k.name, k.op, o.name, o.rank, k.device, k.stream, k.start_ns - k.launch_ns
        from kernels k left join ops o on o.id = k.op_id where k.rank = 1""")
    assert rows == [
        ("gemm(float*)", "aten::mm", "aten::mm", 1, 1, 9, 3 * MS),
        ("relu", "aten::relu", "aten::relu", 1, 1, 9, 4 * MS),
        ("orphan", None, None, None, 1, 9, None),
    ]
    assert db("select bytes, op from transfers where rank = 0") == [(4096, "aten::relu"), (8, None)]
    assert db("select count(*) - count(distinct id) from events") == [(0,)]


def test_each_table_has_its_own_columns(db):
    def of_rank_1(columns, table, condition="true"):
        return db(f"select {columns} from {table} where rank = 1 and {condition}")

    spans = of_rank_1("request_id, args ->> 'tokens'", "spans", "request_id not null")
    assert set(spans) == {("7f3a", 12), ("17", None)}
    assert of_rank_1("name, step", "spans", "step not null") == [("ProfilerStep#4", 4)]
    assert of_rank_1("name", "events", "unfinished") == [("hung",)]
    assert of_rank_1("args -> '$.\"Input Dims\"[0]'", "ops") == [("[8,64]",), (None,)]
    assert of_rank_1("value", "counters") == [(7,), (-0.25,), (None,)]
    assert of_rank_1("group_name, sequence, dtype, bytes, peer, failed", "collectives") == [
        ("0", 1, "float32", 64, None, 0),
        ("0", 0, "float32", 64, 1, 1),
    ]
    states = "samples, function, line, holds_gil, on_cpu, waits_for_gil, waits_for_cpu"
    assert of_rank_1(states, "samples") == [
        (3, "forward", 12, 1, 1, 0, 0),
        (2, "load_batch", 88, 0, 0, 1, 0),
        (1, "forward", 12, 0, 0, 0, 1),
        (1, "<module>", 40, 0, 0, 0, 0),
    ]
    assert db("""
        select stack, sum(samples) from samples join stacks using (stack_id, rank)
        where rank = 1 and function = 'forward' group by stack_id""") == [
        ("<module> (train.py:40);forward (model.py:12)", 4)
    ]
    assert of_rank_1("tid, name", "threads") == [(PID, "MainThread"), (8, "=names")]
    assert db("select count(*) from events where not json_valid(args)") == [(0,)]


def test_nvtx_events_are_as_in_nsight_systems(db):
    rows = db(f"""select text, end - start, eventType from NVTX_EVENTS
                  where rank = 0 and globalTid = {PID << 24 | PID} order by start""")
    assert rows == [
        ("ProfilerStep#4", 50 * MS, 60),
        ("ttft", 47 * MS, 60),
        ("request", 32 * MS, 59),
        ("forward", 17 * MS, 59),
        ("request", MS, 60),
        ("range", MS, 59),
        ("reload", None, 34),
        ("hung", 920 * MS, 59),
    ]


def test_look_ups_use_indexes(db):
    assert db("pragma integrity_check") == [("ok",)]
    for sql in ("ops where name = 'x'", "events where start_ns = 1", "kernels where op_id = 1"):
        plan = [row[-1] for row in db(f"explain query plan select * from {sql}")]
        assert any("USING INDEX" in line for line in plan), plan


def test_the_docs_have_every_table_and_column(db):
    for (table,) in db("select name from sqlite_master where type != 'index'"):
        for word in [table, *(row[1] for row in db(f"pragma table_info({table})"))]:
            assert re.search(rf"[`(, ]{word}[`(,)]", DOCS), (table, word)


@pytest.mark.parametrize("sql", re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL))
def test_the_docs_queries_answer_alike_directly_and_from_the_file(ranks, db, sql):
    rows = ask(ranks, sql)
    assert rows and all(value is not None for value in rows[0])
    assert collections.Counter(rows) == collections.Counter(db(sql))


def test_a_database_goes_to_stdout_and_through_gzip(ranks, tmp_path):
    for name in ("a.db", "b.sqlite3.gz"):
        fr_dump(*ranks, "-o", tmp_path / name)
    content = (tmp_path / "a.db").read_bytes()
    assert fr_dump(*ranks, "--to", "sqlite", "-o", "-") == content
    assert gzip.decompress((tmp_path / "b.sqlite3.gz").read_bytes()) == content


def test_a_full_disk_leaves_nothing(long_dump, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = subprocess.run(
        [FR_DUMP, long_dump, "-o", tmp_path / "a.db"],
        env={"TMPDIR": str(tmp_path)},
        preexec_fn=limit_files,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert f"in {tmp_path}" in result.stderr and "set TMPDIR" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_query_leaves_nothing(box, ranks, ending):
    scratch = box.folder / "scratch"
    scratch.mkdir()
    endless = "with n(i) as (select 1 union all select i + 1 from n) select max(i) from n, ops"
    flags = "--sql", endless, "-o", scratch / "out.csv"
    running = box.launch(FR_DUMP, *ranks, *flags, env={"TMPDIR": scratch})

    def has_database_and_output():
        with contextlib.suppress(OSError):
            files = {os.readlink(fd) for fd in Path(f"/proc/{running.pid}/fd").iterdir()}
            return sum(file.startswith(str(scratch)) for file in files) >= 2

    wait_for(has_database_and_output)
    running.popen.send_signal(ending)
    running.wait(status=-ending)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("flags", [("--to", "csv"), ("--sql", "select name, -1 from events")])
def test_no_csv_cell_is_a_formula(ranks, flags):
    text = fr_dump(*ranks, *flags).decode()
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert {"'" + formula for formula in FORMULAS} <= {row[0] for row in rows}
    for cell in {cell for row in rows[1:] for cell in row}:
        assert not re.match(r" *[=+\-@\t\r]", cell) or re.fullmatch(r"-\d+", cell), cell


def test_csv_arguments_hold_no_semicolon_to_split_at(ranks):
    rows = csv.DictReader(io.StringIO(fr_dump(ranks[0], "--to", "csv").decode(), newline=""))
    (args,) = (row["args"] for row in rows if "7f3a" in row["args"])
    assert ";" not in args and json.loads(args)["note"] == 'x;=1 "y"'


def test_only_csv_for_excel_has_a_byte_order_mark(ranks):
    plain = fr_dump(*ranks, "--to", "csv")
    assert plain.startswith(b"name,") and plain.endswith(b"\r\n")
    assert fr_dump(*ranks, "--to", "csv-excel") == b"\xef\xbb\xbf" + plain


def test_a_result_keeps_its_types(ranks, tmp_path):
    sql = "select 1780000000000000001 a, 0.1 + 0.2 a, 2.0 b, null c, '' d, x'00ff' e; -- why"
    assert fr_dump(*ranks, "--sql", sql) == (
        b'a,a,b,c,d,e\n1780000000000000001,0.30000000000000004,2.0,,"",00ff\n'
    )
    fr_dump(*ranks, "--sql", sql, "-o", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"a": 1780000000000000001, "a:1": 0.1 + 0.2, "b": 2, "c": None, "d": "", "e": "00ff"}
    ]
    assert fr_dump(*ranks, "--sql", "select name from ops where false") == b"name\n"
    assert ask(ranks, "select name from ops where false") == []


@pytest.mark.parametrize(
    "sql",
    [
        "select count(*) from samples join frames using (stack_id)",
        "select count(*) from threads natural join losses",
        "select count(*) from NVTX_EVENTS",
        "select max(start_ns), (select count(*) from marks) from kernels",
        "select stack_id, stack from stacks order by 1",
        "select count(*) from spans, json_each(args)",
        "select name from ops where id in (select op_id from cuda_calls) order by 1",
        "select name from pragma_table_info('ops')",
        "PRAGMA table_info(events)",
        "/* a */ ; -- b\n; select count(*) from ops;",
    ],
)
def test_a_query_has_all_the_tables_that_it_reads(ranks, db, sql):
    assert ask(ranks, sql) == db(sql)


def test_a_terminal_gets_an_aligned_table_and_no_escapes(ranks):
    shown = on_terminal(ranks[0], "--sql", "select name, tid from spans where tid = 8 limit 18")
    lines = shown.splitlines()
    assert len(lines) == 2 + len(HARD_NAMES)
    widths = {sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in lines}
    assert len(widths) == 1, shown
    as_csv = on_terminal(ranks[0], "--to", "csv")
    result_as_csv = on_terminal(ranks[0], "--to", "csv", "--sql", "select name from spans")
    for text in (shown, as_csv, result_as_csv):
        assert "\x1b" not in text and "\\u001b[31mred" in text


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("selec 1", "syntax error"),
        ("select * from slices", "no such table: slices"),
        ("select nome from ops", "no such column: nome"),
        ("", "empty"),
        ("-- nothing", "empty"),
        ("select ?", "parameter"),
        ("select 1; select 2", "one statement"),
        ("select 1; attach 'made.db' as made", "one statement"),
        ("attach 'made.db' as made", "only read"),
        ("vacuum into 'made.db'", "only read"),
        ("delete from ops returning name", "only read"),
        ("create temp table t as select 1", "only read"),
        ("pragma journal_mode = wal", "only read"),
        ("begin", "only read"),
    ],
)
def test_a_wrong_query_is_refused_before_the_input_is_read(box, sql, cause):
    result = box.fr_dump("missing.frd", "--sql", sql, status=2)
    assert cause in result.stderr and "events, NVTX_EVENTS, spans, ops" in result.stderr
    assert not list(box.folder.glob("made*"))


@pytest.mark.parametrize("value", ["json(name)", "load_extension('missing')"])
def test_a_query_that_fails_as_it_runs_leaves_no_output(box, ranks, value):
    box.fr_dump(*ranks, "--sql", f"select {value} from ops", "-o", "out.csv", status=2)
    assert not (box.folder / "out.csv").exists()


@pytest.mark.parametrize("flags", [("--to", "chrome"), ("-o", "result.db"), ("--explain",)])
def test_a_query_gives_no_other_format(box, ranks, flags):
    assert "--sql" in box.fr_dump(*ranks, "--sql", "select 1", *flags, status=2).stderr


def test_a_query_sees_only_what_is_selected(ranks):
    flags = "--rank", "1", "--category", "kernel", "--min-duration", "2ms"
    assert ask(ranks, "select rank, name from events", *flags) == [(1, "gemm(float*)")]
