import gzip
import json
import os
import random
import re
import stat
import subprocess
import sys
from pathlib import Path

import lz4.frame
import msgpack
import pytest

from support.chrome_trace import assert_strictly_nested, parse_trace, slices
from support.dump_file import TRAILER_START, read_dump, read_values, without_attachments
from support.perfetto_import import Perfetto
from support.sandbox import FR_DUMP

FORMAT_DOC = Path(__file__).parents[2] / "docs" / "format.md"
PROGRAM = r"""
    import asyncio, torch

    ESCAPES = "\x1b]0;title\x07\x9b2J\u202e"
    threading.current_thread().name = "main" + ESCAPES
    contprof.start()

    async def task(number):
        with contprof.span("task", number=number):
            await asyncio.sleep(0.001 * (number % 3))

    async def tasks():
        await asyncio.gather(*map(task, range(10)))

    def culprit():
        time.sleep(0.3)

    x = torch.ones(2)
    for number in range(20):
        contprof.step()
        contprof.counter("depth", number)
        contprof.mark("mark", nan=float("nan"))
        with contprof.span("batch" + ESCAPES, text=ESCAPES):
            for _ in range(1000):
                x.sin()
    asyncio.run(tasks())
    contprof.observe("ttft", ms=60_000)
    contprof.counter("bad", None)
    contprof.trigger_on(latency_ms=200, span="request", after_s=3600)
    server = contprof.span("server" + ESCAPES).__enter__()
    with contprof.span("request", id="abc"):
        dump_when(lambda dump: dump.samples_in("culprit"), culprit).unlink()
"""


@pytest.fixture(scope="module")
def dump(module_box):
    module_box.run(PROGRAM)
    return module_box.dumps()[-1]


def event_count(summary):
    return sum(summary["events"].values())


def rewrite(source, target, change):
    """Copies a dump after `change` has edited the list of its values."""
    values = without_attachments(read_values(source))
    change(values)
    data, index = b"", iter(values[-1]["index"])
    for value in values:
        offset = len(data)
        if value["type"] == "events":
            next(index)["offset"] = offset
        data += lz4.frame.compress(msgpack.packb(value))
    target.write_bytes(data + TRAILER_START + offset.to_bytes(8, "little"))
    return target


def test_the_summary_tells_the_story(box, dump):
    result = box.fr_dump(dump, "--full")
    for pattern in [
        r'Trigger +latency: span "request" \(id=abc\) .*over the limit of 200 ms',
        r"Held +.* of overview and .* of detail",
        r"1 bad_value",
        r"Still open",
        r" 20000 .* aten::sin",
        r"culprit \(snippet\d+\.py:\d+\)",
    ]:
        assert re.search(pattern, result.stdout), f"{pattern} is not in:\n{result.stdout}"
    assert result.stderr == ""


def test_the_json_summary_agrees_with_the_file(box, dump):
    summary, content = box.summary(dump), read_dump(dump)
    assert summary["trigger"]["kind"] == "latency"
    assert summary["held_s"]["detail"] > 0.3 and summary["held_s"]["overview"] > 0.3
    assert {name: count for name, count in summary["lost"].items() if count} == content.lost
    assert (event_count(summary), summary["warnings"]) == (len(content.events), [])
    sin = next(op for op in summary["top_ops"] if op["name"] == "aten::sin")
    total_ns = sum(op.end_ns - op.start_ns for op in content.select("op", "aten::sin"))
    assert (sin["count"], sin["total_ms"]) == (20_000, pytest.approx(total_ns / 1e6))
    assert any("culprit" in stack["frames"][0] for stack in summary["subject_stacks"])


def test_no_escape_reaches_the_terminal(box, dump):
    text = (
        box.fr_dump(dump).stdout
        + box.fr_dump(dump, "--full").stdout
        + box.fr_dump("\x1b[2J.frd", status=1).stderr
    )
    assert "batch\\u001b" in text
    assert text.replace("\n", "").isprintable()


def test_perfetto_imports_every_slice(box, dump):
    box.fr_dump(dump, "--to", "chrome", "-o", "trace.json.gz")
    path = box.folder / "trace.json.gz"
    trace = parse_trace(gzip.decompress(path.read_bytes()))
    assert_strictly_nested(trace)
    instants = [event for event in trace["traceEvents"] if event["ph"] == "i"]
    with Perfetto(path) as perfetto:
        assert perfetto.problems() == []
        counts = perfetto.query("""select
            (select count(*) from slice) as slices, (select count(*) from counter) as counters,
            (select count(*) from slice where name = 'trigger: latency') as triggers""")
    points = [event for event in trace["traceEvents"] if event["ph"] == "C"]
    assert sum(point["name"] == "depth" for point in points) == 20
    counters = sum(len(point["args"]) for point in points)
    assert counts == [
        {"slices": len(slices(trace)) + len(instants), "counters": counters, "triggers": 1}
    ]


def test_the_timeline_has_the_times_of_the_file(box, dump):
    trace = box.chrome(dump)
    base = trace["baseTimeNanoseconds"]
    shown = sorted((base + s.start_ns, base + s.end_ns, s.name) for s in slices(trace, "cpu_op"))
    assert shown == sorted((op.start_ns, op.end_ns, op.name) for op in read_dump(dump).select("op"))


def test_every_kind_of_output_has_the_same_bytes(box, dump):
    expected = box.fr_dump(dump, "--to", "chrome").stdout
    assert box.fr_dump(dump, "--to", "chrome", "-o", "-").stdout == expected
    box.fr_dump(dump, "-o", "by name.json")
    assert (box.folder / "by name.json").read_text() == expected
    box.fr_dump(dump, "-o", "by name.json.gz")
    assert gzip.decompress((box.folder / "by name.json.gz").read_bytes()).decode() == expected


def test_a_named_pipe_or_a_link_is_written_through(box, dump):
    os.mkfifo(box.folder / "pipe")
    reader = box.launch("cat", "pipe")
    box.fr_dump(dump, "--json", "-o", "pipe")
    assert stat.S_ISFIFO((box.folder / "pipe").stat().st_mode)
    (box.folder / "link").symlink_to("target")
    box.fr_dump(dump, "--json", "-o", "link")
    assert (box.folder / "target").read_text() == reader.wait().stdout != ""


def test_without_a_file_it_takes_the_newest_dump(box):
    box.run('contprof.start(); contprof.dump("old"); contprof.dump("new")')
    (box.dump_dir / "notes.txt").touch()

    def reason(*args, **options):
        return json.loads(box.fr_dump("--json", *args, **options).stdout)["trigger"]["reason"]

    assert reason() == reason(box.dump_dir) == "new"
    box.dump_dir.rename(box.folder / "contprof-dumps")
    assert reason(env={"CONTPROF_DUMP_DIR": None}) == "new"


@pytest.mark.parametrize("flags", [[], ["--explain"]])
def test_before_the_first_dump_it_says_how_to_get_one(box, flags):
    error = box.fr_dump(*flags, status=1).stderr
    assert f"no dump has been written to {box.dump_dir}" in error and "kill -USR2" in error


def test_a_closed_pipe_is_no_error(dump):
    command = [FR_DUMP, dump, "--to", "chrome"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(14) == b'{"traceEvents"'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--help", 0, "--to"),
        ("--version", 0, "fr-dump 0."),
        ("rings", 1, "there are no dumps in"),
        ("missing.frd", 1, "missing.frd"),
        ("DUMP -o missing/trace.json", 1, "missing/trace.json"),
        ("DUMP --json -o rings", 1, "rings"),
        ("DUMP --bogus", 2, "--bogus"),
        ("DUMP --to", 2, "--to"),
        ("DUMP --to bogus", 2, "chrome"),
        ("DUMP --to chrome --json", 2, "--json"),
        ("DUMP -o trace.bogus", 2, "--to"),
    ],
)
def test_exit_statuses(box, dump, arguments, status, words):
    result = box.fr_dump(*(dump if a == "DUMP" else a for a in arguments.split()), status=status)
    assert words in (result.stderr if status else result.stdout)
    assert status == 0 or (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_the_input_is_never_overwritten(box, dump):
    copy = box.folder / "copy.frd"
    copy.write_bytes(dump.read_bytes())
    (box.folder / "link.json").symlink_to(copy)
    for output in ("./copy.frd", "link.json"):
        box.fr_dump(copy, "--to", "chrome", "-o", output, status=2)
    assert copy.read_bytes() == dump.read_bytes()


def test_a_failed_write_keeps_the_old_output_and_leaves_nothing_else(box, dump):
    old = box.folder / "out" / "trace.json"
    old.parent.mkdir()
    old.write_text("old")
    result = box.launch("sh", "-c", 'ulimit -f 64; exec "$@"', "-", FR_DUMP, dump, "-o", old).wait(
        1
    )
    assert "trace.json" in result.stderr
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"traceEvents": []}',
        gzip.compress(b"text"),
        lz4.frame.compress(b"text"),
        lz4.frame.compress(msgpack.packb({"format": "other", "version": 1})),
        lz4.frame.compress(b"\xdd\xff\xff\xff\xff"),
        lz4.frame.compress(bytes(32 << 20)),
    ],
    ids=["empty", "json", "gzip", "lz4", "other msgpack", "endless array", "huge frame"],
)
def test_a_foreign_file_is_refused(box, content):
    (box.folder / "foreign").write_bytes(content)
    result = box.fr_dump("foreign", "-o", "trace.json", status=1)
    assert "foreign is not a contprof dump" in result.stderr
    assert not (box.folder / "trace.json").exists()


def test_a_newer_version_is_refused_with_advice(box, dump):
    newer = rewrite(dump, box.folder / "newer.frd", lambda values: values[0].update(version=99))
    assert re.search("version 99.*upgrade", box.fr_dump(newer, status=1).stderr)


def test_unknown_fields_and_values_are_skipped_and_unknown_categories_counted(box, dump):
    def add_novelties(values):
        for value in values:
            value["novelty"] = [1]
        for block in values[1:-1]:
            block["columns"]["novelty"] = [bytes(block["count"])]
            block["kinds"] = [["novel" if c == "mark" else c, n] for c, n in block["kinds"]]
            block["kinds"] = [[*kind, "novelty"] for kind in block["kinds"]]
            flags = block["columns"]["flags"] or [bytes(block["count"])]
            block["columns"]["flags"] = [*flags, b"\x01" * block["count"]]
        values[0]["trigger"]["kind"] = "novelty"
        values[-1]["coverage"]["lost"]["novelty"] = 3
        values.insert(1, {"type": "novelty"})

    summary = box.summary(rewrite(dump, box.folder / "novel.frd", add_novelties))
    assert summary["lost"]["unknown_category"] == 20
    assert (summary["trigger"]["kind"], summary["lost"]["novelty"]) == ("novelty", 3)
    assert event_count(summary) == event_count(box.summary(dump)) - 20
    assert len(summary["warnings"]) == 1


def test_a_file_cut_short_gives_its_whole_blocks_and_a_warning(box, dump):
    cut, events = box.folder / "cut.frd", 0
    for offset, value in list(read_values(dump).items())[1:]:
        cut.write_bytes(dump.read_bytes()[: offset + 20])
        result = box.fr_dump(cut, "--json")
        assert event_count(json.loads(result.stdout)) == events
        assert "cut short" in result.stderr
        events += value.get("count", 0)
    assert_strictly_nested(box.chrome(cut))


def test_a_damaged_block_costs_only_its_own_events(box, dump):
    data, entry = bytearray(dump.read_bytes()), read_dump(dump).footer["index"][1]
    data[entry["offset"] + 50] ^= 1
    (box.folder / "damaged.frd").write_bytes(data)
    summary = box.summary("damaged.frd")
    assert summary["lost"]["damaged_in_file"] == entry["count"]
    assert event_count(summary) == event_count(box.summary(dump)) - entry["count"]
    assert "damaged" in summary["warnings"][0]


def test_nonsense_behind_valid_checksums_never_crashes_it(box, dump):
    rng = random.Random(0)
    nonsense = [None, -1, 0, 2**63 - 1, 2**64 - 1, float("nan"), 1e300, "", b"\xff", [], {}, [[]]]

    def places(node):
        for key in node if isinstance(node, dict) else range(min(len(node), 2)):
            if key not in ("type", "index"):
                yield node, key
                if isinstance(node[key], (dict, list)):
                    yield from places(node[key])

    def spoil(values):
        del values[3:-1], values[-1]["index"][2:]  # the detail lane is only bulk
        node, key = rng.choice(list(places(rng.choice(values))))
        node[key] = rng.choice(nonsense)

    for _ in range(100):
        spoiled = rewrite(dump, box.folder / "spoiled.frd", spoil)
        result = box.fr_dump(
            spoiled, *rng.choice([[], ["--json"], ["--to", "chrome"]]), status=None
        )
        assert result.status in (0, 1), result.stderr
        if result.status == 0 and result.stdout.startswith("{"):
            parse_trace(result.stdout)


def test_the_index_describes_the_blocks(dump):
    values, content = read_values(dump), read_dump(dump)
    events = iter(content.events)
    for entry in content.footer["index"]:
        block = [next(events) for _ in range(values[entry["offset"]]["count"])]
        assert (entry["count"], {entry["lane"]}) == (len(block), {e.lane for e in block})
        assert entry["begin_ns"] == min(event.start_ns for event in block)
        assert entry["end_ns"] == max(event.end_ns for event in block)
    lanes = [entry["lane"] for entry in content.footer["index"]]
    assert lanes == ["open", "overview", "detail", "detail", "detail"]
    assert dump.read_bytes()[-16:] == TRAILER_START + max(values).to_bytes(8, "little")


def test_the_listing_in_the_specification_lists_every_op(box, dump):
    (listing,) = re.findall(r"```python\n(.*?)```", FORMAT_DOC.read_text(), re.DOTALL)
    output = box.launch(sys.executable, box.script(listing, prelude=False), dump).wait().stdout
    trace = box.chrome(dump)
    assert sorted(output.splitlines()) == sorted(
        f"{op.track[1]} {trace['baseTimeNanoseconds'] + op.start_ns} "
        f"{op.end_ns - op.start_ns} {op.name}"
        for op in slices(trace, "cpu_op")
    )


def test_the_specification_names_every_field_of_a_real_dump(dump):
    def keys(value):
        if isinstance(value, dict):
            for key, item in value.items():
                yield key
                if key not in ("args", "sources"):
                    yield from keys(item)
        elif isinstance(value, list):
            for item in value:
                yield from keys(item)

    documented = set(re.findall(r"`(\w+)`", FORMAT_DOC.read_text()))
    assert set(keys(list(read_values(dump).values()))) - documented == set()
