"""contprof.load(), with pandas, pyarrow and DuckDB, and without them."""

import datetime
import os
import pickle
import re
import shutil
import sqlite3
import sys
import tracemalloc
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import contprof
from support import every_event
from support.dump_writer import pack_blocks, write_dump
from support.every_event import HARD_NAMES, event, write_events
from support.made_up_job import BEGIN_NS, MS, S
from support.sandbox import FR_DUMP

DOCS = (Path(__file__).parents[2] / "docs/tables.md").read_text()
MANY = 240_000  # several batches, and too much to be kept in memory


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return every_event.write_two_ranks(tmp_path_factory.mktemp("ranks"))


@pytest.fixture(scope="module")
def tables(ranks):
    return contprof.load(ranks)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Names come and go from batch to batch, and a quarter have arguments of their own."""
    blocks = []
    for part in range(4):
        count = MANY // 4 if part == 0 else MANY // 40
        ops = [
            event("op", f"op{part}.{n % 2}", n, n + part + n % 2, {"n": n} if part == 0 else None)
            for n in range(count)
        ]
        blocks += pack_blocks(ops) * (MANY // 4 // count)
    header = {"host": "h", "pid": 1, "end_ns": BEGIN_NS + 99 * S, "trigger": {"kind": "call"}}
    return contprof.load(write_dump(tmp_path_factory.mktemp("large"), header, blocks))


def rows_of(frame):
    return [tuple(None if pd.isna(v) else v for v in row) for row in frame.itertuples(index=False)]


def test_every_table_is_as_in_sqlite_whichever_way_it_is_read(box, ranks, tables):
    box.fr_dump(*ranks, "-o", "job.db")
    db = sqlite3.connect(box.folder / "job.db")
    folder = tables.to_parquet(box.folder / "new/folder")
    assert len(tables) == 17
    for name, table in tables.items():
        rows = [tuple(row) for row in table]
        assert len(rows) == len(table)
        assert rows_of(table.to_pandas()) == rows
        table.to_arrow().validate(full=True)
        for arrow in (table.to_arrow(), pa.table(table), pq.read_table(folder / f"{name}.parquet")):
            assert [tuple(row.values()) for row in arrow.to_pylist()] == rows
        assert duckdb.read_parquet(str(folder / f"{name}.parquet")).fetchall() == rows
        # A finding's rank is the one at fault, if there is one.
        places = {(row.rank, row.dump) for row in table if name != "findings"}
        assert places <= {(0, str(ranks[0])), (1, str(ranks[1]))}
        stored = db.execute(f"select {', '.join(table.columns[:-1])} from {name}").fetchall()
        assert set(stored) == {row[:-1] for row in rows}
    db.close()
    assert set(HARD_NAMES) <= set(tables.spans.to_pandas().name)


def test_what_users_may_guess_works(tables, tmp_path):
    ops = tables.ops
    assert tables["ops"] is ops and "ops" in tables and "ops" in dir(tables)
    assert next(iter(tables)) == "events"
    assert ops.groupby("name", observed=True).duration_ns.sum()["aten::mm"] == 6 * MS
    assert len(ops[ops["name"] == "aten::mm"]) == len(ops[ops.name == "aten::relu"]) == 2
    assert list(pd.DataFrame(ops).columns) == ops.columns
    assert list(ops.to_pandas(["tid", "name"])) == ["tid", "name"]
    assert duckdb.sql("select count(*) from ops").fetchall() == [(4,)]
    assert pa.schema(ops) == ops.schema
    one_file = pd.read_parquet(tables.to_parquet(tmp_path / "all.parquet", compression="snappy"))
    assert len(one_file) == len(tables.to_pandas()) == len(pa.table(tables)) == len(tables.events)
    assert re.search(r"ops +4\n", repr(tables)) and "4 rows of name, start_ns" in repr(ops)
    for wrong in (lambda: tables.slices, lambda: tables["slices"]):
        with pytest.raises((AttributeError, KeyError), match="there are events, spans, ops"):
            wrong()
    with pytest.raises(KeyError, match="it has name, start_ns"):
        ops.to_pandas(["nome"])


def test_schemas_are_the_same_when_tables_are_empty(tables, tmp_path):
    empty = contprof.load(write_events(tmp_path, []))
    assert len(empty.events) == 0
    folders = tables.to_parquet(tmp_path / "full"), empty.to_parquet(tmp_path / "empty")
    for name in tables:
        assert pq.read_schema(folders[0] / f"{name}.parquet") == empty[name].to_arrow().schema
        assert pq.read_schema(folders[1] / f"{name}.parquet") == tables[name].to_arrow().schema
        types = [list(map(str, one[name].to_pandas().dtypes)) for one in (tables, empty)]
        assert types[0] == types[1]


def test_the_docs_examples_run(ranks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dumps = [*ranks, write_events(tmp_path, [event("op", "no spans, no rank", 0, 2000)])]
    names = {"contprof": contprof, "duckdb": duckdb, "path": ranks[0], "dumps": dumps}
    for code in re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL):
        exec(code, names)
    assert set(names["slowest"].fetchall()[:2]) == {("node0", "hung", 920), ("node1", "hung", 920)}


def test_many_batches_make_one_table(large, tmp_path):
    each = MANY // 8
    expected = {f"op{part}.{n}": (part + n) * MS * each for part in range(4) for n in range(2)}
    frame = large.ops.to_pandas()
    assert frame.groupby("name", observed=True).duration_ns.sum().to_dict() == expected
    assert frame["rank"].isna().all() and frame.args[5] == '{"n":5}'
    by_name = large.ops.to_arrow().group_by("name").aggregate([("duration_ns", "sum")])
    assert dict(zip(*by_name.to_pydict().values(), strict=True)) == expected
    file = large.ops.to_parquet(tmp_path / "ops.parquet")
    assert pq.ParquetFile(file).num_row_groups > 1
    sql = f"select name, sum(duration_ns) from '{file}' group by name"
    assert dict(duckdb.sql(sql).fetchall()) == expected
    assert pickle.loads(pickle.dumps(large)).ops.to_arrow() == large.ops.to_arrow()


def test_there_is_no_python_object_for_each_event(large):
    large.threads.to_pandas()  # which imports what it needs
    before = sys.getallocatedblocks()
    kept = large.to_pandas(), large.to_arrow()
    assert sys.getallocatedblocks() - before < MANY / 50
    assert not any(kind == "object" for kind in kept[0].dtypes)


def test_parquet_is_written_a_batch_at_a_time(large, tmp_path):
    large.threads.to_parquet(tmp_path / "threads.parquet")
    tracemalloc.start()
    large.events.to_parquet(tmp_path / "events.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * MANY  # what the times and ids alone would take


def test_a_failed_write_keeps_the_old_file(tables, tmp_path):
    (tmp_path / "a.parquet").write_text("old")
    with pytest.raises(Exception, match="compression"):
        tables.to_parquet(tmp_path / "a.parquet", compression="none of them")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_paths_come_in_many_forms(ranks, tmp_path, monkeypatch):
    folder = ranks[0].parent
    for given in (
        [folder],
        [f"{folder}/*.frd"],
        ranks,
        [folder.glob("*.frd")],
        [map(bytes, ranks)],
    ):
        assert sorted(row.rank for row in contprof.load(*given).processes) == [0, 1]
    monkeypatch.chdir(tmp_path)
    shutil.copy(ranks[0], "--help [1].frd")
    loaded = contprof.load("--help [1].frd")
    os.remove("--help [1].frd")
    assert {row.dump for row in loaded.ops} == {str(tmp_path / "--help [1].frd")}


def test_keywords_select(ranks):
    def ops(paths=ranks, **selection):
        return sorted((row.rank, row.name) for row in contprof.load(paths, **selection).ops)

    assert ops(rank=1, name="*mm") == [(1, "aten::mm")]
    assert ops(rank=[0], min_duration=0.004, request=None) == [(0, "aten::relu")]
    assert ops(category=["span", "kernel"]) == []
    assert ops(ranks[0], request="7f3a", thread="main") == [(0, "aten::mm"), (0, "aten::relu")]
    around = datetime.timedelta(milliseconds=20)
    assert ops(ranks[0], request=17, around=around) == [(0, "aten::relu")]
    moment = datetime.datetime.fromtimestamp(BEGIN_NS / S + 0.015, datetime.timezone.utc)
    for since in (moment, "-0.985s", datetime.timedelta(seconds=-0.985), BEGIN_NS + 15 * MS):
        assert [row.name for row in contprof.load(ranks[0], since=since).ops] == ["aten::relu"]


def test_errors_are_exceptions_with_the_cause(ranks, tmp_path):
    (tmp_path / "notes.frd").write_text("not a dump")
    with pytest.raises(FileNotFoundError, match=r"missing\.frd"):
        contprof.load(tmp_path / "missing.frd")
    with pytest.raises(OSError, match=r"notes\.frd"):
        contprof.load(tmp_path / "notes.frd")
    with pytest.raises(ValueError, match="soon"):
        contprof.load(ranks, last="soon")
    with pytest.raises(ValueError, match="empty list"):
        contprof.load([])
    with pytest.raises(ValueError, match="rank= is empty"):
        contprof.load(ranks, rank=[])
    with pytest.raises(TypeError, match="no output=; it takes since"):
        contprof.load(ranks, output="x")


def test_a_damaged_file_gives_a_warning_and_what_is_readable(tmp_path):
    dump = write_events(tmp_path, every_event.many_ops(10_000))
    os.truncate(dump, dump.stat().st_size - 400)
    with pytest.warns(UserWarning) as caught:
        assert len(contprof.load(dump).ops) == 8192
    assert caught[0].filename == __file__


def test_no_library_is_needed_until_it_is_used(box, ranks):
    code = """
        assert not [name for name in sys.modules if name.startswith("contprof._tables.")]
        sys.modules.update(pyarrow=None, pandas=None, numpy=None)
        tables = contprof.load(sys.argv[1])
        report(names=[row.name for row in tables.ops])
        for convert in (tables.to_pandas, tables.to_arrow):
            try:
                convert()
            except ImportError as error:
                report(**{error.name: str(error)})
        del sys.modules["pandas"], sys.modules["numpy"]
        frames = {name: table.to_pandas() for name, table in tables.items()}
        report(spans=list(frames["spans"].name), args=list(frames["counters"].args))
    """
    values = box.run(code, ranks[0]).values
    assert values["names"] == ["aten::mm", "aten::relu"]
    assert "pip install pandas" in values["pandas"] and "pip install pyarrow" in values["pyarrow"]
    assert set(HARD_NAMES) <= set(values["spans"]) and values["args"][0] == '{"value":7}'


@pytest.mark.parametrize("site", ["prefix", "prefix/lib/python3/site-packages"])
def test_fr_dump_is_found_beside_the_package(box, ranks, site):
    """As after pip install --target, and --user or --prefix."""
    shutil.copytree(Path(contprof.__file__).parent, box.folder / site / "contprof")
    (box.folder / "prefix/bin").mkdir()
    wrapper = box.folder / "prefix/bin/fr-dump"
    wrapper.write_text(f'#!/bin/sh\n: > used\nexec "{FR_DUMP}" "$@"\n')
    wrapper.chmod(0o755)
    code = "import sys, contprof; assert len(contprof.load(sys.argv[1]).ops) == 2"
    box.run(code, ranks[0], prelude=False, env={"PYTHONPATH": box.folder / site, "PATH": ""})
    assert (box.folder / "used").exists()


def test_a_failure_is_seen_when_the_exit_status_is_not(box):
    (box.folder / "notes.frd").write_text("not a dump")
    code = (
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); contprof.load('notes.frd')"
    )
    assert re.search(r"OSError: .*notes\.frd", box.run(code, status=1).stderr)
