"""Files that contprof 0.1.0 wrote, which every later release must open."""

import collections
import contextlib
import csv
import gzip
import hashlib
import json
import sqlite3
from pathlib import Path

import pytest

from support.chrome_trace import slices
from support.dump_file import read_dump
from support.made_up_recording import MS, T0, event, save
from support.profiles import parse_folded

FOLDER = Path(__file__).parent.parent / "fixtures/format1"
DUMP = FOLDER / "dump.frd"
SHA256 = "1d491f3112417bb9819459e43873e2784847698d54562cdc405322f5a9abd6a3"
# The number of events in some categories of each, and their time in nanoseconds.
TOTALS = {
    "dump.frd": {
        "collective": (2, 679198624),
        "compile": (2, 621950848),
        "cpu_op": (52, 90575216),
        "cuda_runtime": (11, 248272),
        "cuda_sync": (1, 1600),
        "gap": (1, 375486544),
        "gc": (15, 667177536),
        "gpu_memcpy": (1, 1600),
        "gpu_memset": (1, 1600),
        "kernel": (2, 3200),
        "nvtx": (1, 612592),
        "user_annotation": (11, 4450227376),
    },
    "merged.frd": {"collective": (3, 14130217024), "user_annotation": (4, 881633488)},
    "imported.frd": {"cpu_op": (8, 995712), "python_function": (34, 6373008)},
    "stream": {"cpu_op": (16, 1224128), "gc": (2, 578210112), "user_annotation": (13, 7875448672)},
    "killed_stream": {"cpu_op": (16, 25477936), "user_annotation": (13, 6815745056)},
}
each_fixture = pytest.mark.parametrize("name", TOTALS)


def convert(box, source, file: str, *flags) -> Path:
    result = box.fr_dump(FOLDER / source, "-o", box.folder / file, *flags)
    # Profiles repeat what the recording says that it lacks.
    assert "--weight" in flags or "warning" not in result.stderr
    return box.folder / file


def totals(rows, name: str) -> dict:
    found = collections.defaultdict(list)
    for category, start_ns, end_ns in rows:
        found[category].append(int(end_ns) - int(start_ns))
    return {category: (len(found[category]), sum(found[category])) for category in TOTALS[name]}


def test_they_are_as_they_were_released():
    files = sorted(map(str, FOLDER.rglob("*.frd")))
    content = b"".join(Path(file).read_bytes() for file in files)
    assert hashlib.sha256(content).hexdigest() == SHA256


def test_every_event_and_field_of_the_dump_is_read(box):
    original, copy = read_dump(DUMP), read_dump(convert(box, DUMP, "copy.frd"))
    assert len({event.category for event in original.events}) == 22
    assert sorted(map(repr, copy.events)) == sorted(map(repr, original.events))
    for field in original.header.keys() - {"written_by", "coverage", "trigger"}:
        assert copy.header[field] == original.header[field]
    assert copy.header["trigger"].items() >= original.header["trigger"].items()
    assert copy.lost == original.lost


def test_the_dump_is_summarised_and_explained(box):
    summary = box.summary(DUMP)
    assert summary["trigger"]["kind"] == "stall"
    lost = {name: count for name, count in summary["lost"].items() if count}
    assert lost == {"bad_value": 1, "gpu_unfinished": 1, "gpu_untimed": 1, "text_cut": 5001}
    assert [kernel["name"] for kernel in summary["pending"]] == ["never_ends"]
    assert "broadcast" in box.fr_dump(DUMP, "--explain").stdout
    attachment = json.loads(box.fr_dump(DUMP, "--attachment", "torch_gloo").stdout)
    assert len(attachment["entries"]) == 2


@each_fixture
def test_tables_and_timelines_have_its_events(box, name):
    columns = ("category", "start_ns", "end_ns")
    saved = convert(box, name, "saved.frd")
    with contextlib.closing(sqlite3.connect(convert(box, saved, "out.sqlite"))) as database:
        rows = database.execute(f"select {', '.join(columns)} from events")
        assert totals(rows, name) == TOTALS[name]
    for form in ("csv", "csv-excel"):
        with convert(box, name, form, "--to", form).open(encoding="utf-8-sig", newline="") as file:
            counts = collections.Counter(row["category"] for row in csv.DictReader(file))
        assert all(counts[category] == count for category, (count, _) in TOTALS[name].items())
    trace = box.chrome(FOLDER / name)
    for category in TOTALS[name].keys() & {"cpu_op", "kernel", "user_annotation"}:
        assert len(slices(trace, category)) == TOTALS[name][category][0]


@each_fixture
def test_the_other_formats_name_its_work(box, name):
    word = "aten::add_" if name == "imported.frd" else "request"
    assert word in convert(box, name, "out.html").read_text()
    flags = ("--weight", "traced")
    assert word.encode() in gzip.decompress(convert(box, name, "out.pb.gz", *flags).read_bytes())
    stacks = parse_folded(convert(box, name, "out.folded", *flags).read_text())
    assert any(word in frame for stack in stacks for frame in stack)


def test_perfetto_imports_them(box):
    importer = pytest.importorskip("support.perfetto_import")
    trace = convert(box, DUMP, "out.pftrace", FOLDER / "stream", FOLDER / "imported.frd")
    with importer.Perfetto(trace) as perfetto:
        assert perfetto.problems() == []
        assert perfetto.query("select count(*) n from slice where category = 'cpu_op'") == [
            {"n": 52 + 16 + 8}
        ]


def test_arguments_keep_their_types_and_text(box):
    events = {event["name"]: event.get("args") for event in box.chrome(DUMP)["traceEvents"]}
    given = {"id": "7f3a", "tokens": -12, "share": 0.25, "cached": True, "user": None}
    assert given.items() <= events["request"].items()
    assert events["reload"]["text"] == 'naïve "quoted"\n=1+1 </script> 🚀'
    assert events["aten::mm"]["Input Dims"] == [[8, 64], [64, 4]]
    assert events["gemm(float*)"]["grid"] == [4, 2, 1]


WAS_STOPPED = "the process does not answer, and may be stopped"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ({"kind": "crash", "reason": "uncaught ValueError"}, {"exception": True}),
        ({"kind": "crash", "reason": "SIGSEGV"}, {}),
        ({"kind": "call", "reason": "uncaught bug, or it was stopped"}, {}),
        (
            {"kind": "external", "reason": "fr-dump, while the process was stopped"},
            {"stopped": True},
        ),
        (
            {"kind": "peer", "reason": f"a stall in pid 7; here, {WAS_STOPPED}"},
            {"stopped": True, "own_reason": WAS_STOPPED},
        ),
        ({"kind": "of_a_later_release", "reason": ""}, {}),
    ],
)
def test_what_a_trigger_said_in_a_sentence_becomes_a_field(box, written, read):
    trigger = written | {"time_ns": T0 + MS}
    dump = save(box.dump_dir, [event("span", "s", 0, MS)], trigger=trigger)
    box.fr_dump(dump, "-o", "again.frd")
    for path in (dump, "again.frd"):
        shown = box.summary(path)["trigger"]
        keys = ("kind", "reason", "stopped", "exception", "own_reason")
        assert {key: shown[key] for key in keys if key in shown} == written | read


@pytest.mark.parametrize(
    ("sentence", "filtered"),
    [
        ("events that do not match --name a", True),
        ("to fit --max-size 1MB, events under 1 ms", True),
        ("3 arrows", False),
    ],
)
def test_a_selection_that_was_noted_in_a_sentence_becomes_a_field(box, sentence, filtered):
    dump = save(box.dump_dir, [event("span", "s", 0, MS)], coverage={"left_out": [sentence]})
    assert box.summary(dump).get("filtered", False) == filtered
