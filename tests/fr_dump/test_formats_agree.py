"""One recording in every format, each read by the tool that it is for."""

import collections
import json
import re
import subprocess

import duckdb
import pandas as pd
import pytest

import contprof
from support.made_up_timeline import HARD_NAMES, Timeline, write_events
from support.perfetto_import import Perfetto
from support.profiles import parse_folded, pprof_top

pytestmark = pytest.mark.filterwarnings("ignore:::hta")

TOTALS = "select name, count(*) n, sum({}) ns from {} where category = '{}' group by name"
PROGRAM = f"""
    import torch

    contprof.start()
    x = torch.ones(8, 8)
    for name in {HARD_NAMES!r} * 3:
        with contprof.span(name):
            torch.relu(x @ x)
    contprof.dump()
"""


def add_up(rows) -> dict[str, tuple[int, int]]:
    totals = collections.defaultdict(lambda: (0, 0))
    for name, count, ns in rows:
        totals[name] = totals[name][0] + int(count), totals[name][1] + int(ns)
    return dict(totals)


def without_guard(name: str) -> str:
    """CSV keeps spreadsheets from taking a name for a formula."""
    assert not name.startswith("=")
    return name.removeprefix("'")


class Recording:
    """Both as one job: a real program's spans and ops, and a made-up one's kernels."""

    def __init__(self, box):
        self.box = box
        box.run(PROGRAM)
        real = box.read()
        kinds = ("kernel", "cuda_call")
        on_gpu = [e for e in Timeline(seed=5).events if e.category in kinds]
        on_gpu = [e._replace(name=e.name + "?") if e.category == "kernel" else e for e in on_gpu]
        self.dumps = [box.only_dump(), write_events(box.folder / "gpu", on_gpu, pid=7)]
        self.expected = {
            category: add_up((e.name, 1, e.end_ns - e.start_ns) for e in events)
            for category, events in [
                ("user_annotation", real.select("span")),
                ("cpu_op", real.select("op")),
                ("kernel", [e for e in on_gpu if e.category == "kernel"]),
            ]
        }

    def export(self, name, *options):
        self.box.fr_dump(*self.dumps, *options, "-o", name)
        return self.box.folder / name

    def check(self, rows_of):
        assert {category: add_up(rows_of(category)) for category in self.expected} == self.expected


@pytest.fixture(scope="module")
def recording(module_box):
    recording = Recording(module_box)
    assert set(recording.expected["user_annotation"]) == set(HARD_NAMES)
    assert recording.expected["cpu_op"]["aten::mm"][0] == 3 * len(HARD_NAMES)
    assert len(recording.expected["kernel"]) == len(HARD_NAMES)
    return recording


@pytest.mark.parametrize("file", ["t.json.gz", "t.pftrace"])
def test_perfetto(recording, file):
    # The JSON importer of Perfetto 52 leaves the escape of a newline as it is.
    slices = r"(select replace(name, '\n', char(10)) name, dur, category from slice)"
    with Perfetto(recording.export(file)) as perfetto:
        assert perfetto.problems() == []
        recording.check(
            lambda category: map(
                dict.values, perfetto.query(TOTALS.format("dur", slices, category))
            )
        )


def test_sqlite3(recording):
    path = recording.export("t.sqlite")

    def rows(category):
        query = TOTALS.format("end_ns - start_ns", "events", category)
        return map(
            dict.values, json.loads(subprocess.check_output(["sqlite3", "-json", path, query]))
        )

    recording.check(rows)


def test_pandas(recording):
    from_csv = pd.read_csv(recording.export("t.csv"), keep_default_na=False)
    from_csv["name"] = from_csv["name"].map(without_guard)
    for frame in (from_csv, contprof.load(recording.dumps).to_pandas()):

        def rows(category, frame=frame):
            chosen = frame[frame["category"] == category]
            return ((row.name, 1, row.end_ns - row.start_ns) for row in chosen.itertuples())

        recording.check(rows)


def test_duckdb(recording):
    parquet = recording.box.folder / "t.parquet"
    contprof.load(recording.dumps).to_parquet(parquet)

    def rows(path, category):
        return duckdb.sql(TOTALS.format("end_ns - start_ns", f"'{path}'", category)).fetchall()

    csv = recording.export("t.csv")
    recording.check(lambda category: rows(parquet, category))
    recording.check(lambda c: [(without_guard(name), *rest) for name, *rest in rows(csv, c)])


def test_pprof(recording):
    path = recording.export("t.pprof")
    calls, traced, gpu = (pprof_top(path, kind) for kind in ("calls", "traced", "gpu"))
    recording.check(
        lambda category: [
            (name, calls[name].flat, (gpu if category == "kernel" else traced)[name].cumulative)
            for name in recording.expected[category]
        ]
    )


def test_folded(recording):
    for category, expected in recording.expected.items():
        path = recording.export("t.folded", "--weight", "gpu" if category == "kernel" else "traced")
        stacks = parse_folded(path.read_text(encoding="utf-8"))
        for name, (_, ns) in expected.items():
            spelled = re.sub(r" (\d+)$", r"_\1", name.replace(";", ":").replace("\n", "\\n"))
            assert sum(value for stack, value in stacks.items() if spelled in stack) == ns


def test_holistic_trace_analysis(recording, monkeypatch):
    from hta.trace_analysis import TraceAnalysis

    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    path = recording.export("t.json")
    trace = TraceAnalysis({0: str(path)}, str(path.parent)).t
    frame, symbols = trace.get_trace(0), trace.symbol_table.get_sym_table()
    recording.check(
        lambda category: [
            (symbols[row.name], 1, round(row.dur * 1000))
            for row in frame.itertuples()
            if symbols[row.cat] == category
        ]
    )
