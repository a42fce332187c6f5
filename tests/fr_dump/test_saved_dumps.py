"""fr-dump --to frd: merged files, and dumps of one process that overlap."""

import json
import random
import re
import sys
from pathlib import Path

import lz4.frame
import msgpack
import pytest

from support.chrome_trace import assert_strictly_nested
from support.dump_file import TRAILER_START, UNFINISHED, read_dump, read_values
from support.made_up_job import Job, hang, with_fault
from support.made_up_recording import MS, T0, event, keys, nested_ops, save, selected

FORMAT_DOC = Path(__file__).parents[2] / "docs" / "format.md"


def without_files(value):
    if isinstance(value, list):
        return list(map(without_files, value))
    if isinstance(value, dict):
        return {key: without_files(item) for key, item in value.items() if key != "file"}
    return value


@pytest.fixture
def three(box):
    ops = [nested_ops(random.Random(pid), 0, 3 * MS) for pid in range(3)]
    paths = [save(box.dump_dir, events, pid=pid + 1) for pid, events in enumerate(ops)]
    box.fr_dump(*paths, "-o", "all.frd")
    return paths, ops


def test_a_merged_job_reads_as_its_dumps_did(box):
    paths = Job(4, with_fault(2, hang)).dump_all(box.dump_dir)
    box.fr_dump(box.dump_dir, "-o", "job.frd")
    for flags in (
        ["--json"],
        ["--explain", "--json"],
        ["--rank", "1,3", "--last", "70s", "--json"],
    ):
        apart, merged = (json.loads(box.fr_dump(*i, *flags).stdout) for i in (paths, ["job.frd"]))
        assert without_files(merged) == without_files(apart), flags
    assert box.fr_dump("job.frd", "--to", "chrome").stdout == (
        box.fr_dump(*paths, "--to", "chrome").stdout
    )
    verdict = json.loads(box.fr_dump("job.frd", "--explain", "--json").stdout)
    assert verdict["findings"][0]["rank"] == 2
    box.fr_dump("job.frd", "-o", "again.frd")
    assert (box.folder / "again.frd").read_bytes() == (box.folder / "job.frd").read_bytes()


def test_stock_libraries_list_every_op_of_a_merged_file(box, three):
    (listing,) = re.findall(r"```python\n(.*?)```", FORMAT_DOC.read_text(), re.DOTALL)
    lines = box.launch(sys.executable, box.script(listing, prelude=False), "all.frd").wait().stdout
    assert sorted(lines.splitlines()) == sorted(
        f"{op.tid} {op.start_ns} {op.end_ns - op.start_ns} {op.name}"
        for ops in three[1]
        for op in ops
    )
    first, *_, table = msgpack.Unpacker(lz4.frame.open(box.folder / "all.frd"))
    for key in [*first, *table, *table["members"][0]]:
        assert f"`{key}`" in FORMAT_DOC.read_text()


def test_a_member_can_be_named_but_not_overwritten(box, three):
    assert keys(selected(box, "all.frd#2")) == keys(three[1][1])
    assert "has 3 processes" in box.fr_dump("all.frd#4", status=1).stderr
    assert "'all.frd#1'" in box.fr_dump("all.frd", "--attachment", "x", status=1).stderr
    for name in ("all.frd", "all.frd#1"):
        assert "would replace" in box.fr_dump(name, "-o", "all.frd", status=2).stderr


def test_a_damaged_merged_file_gives_what_is_readable(box, three):
    data = (box.folder / "all.frd").read_bytes()
    (box.folder / "cut.frd").write_bytes(data[: data.index(TRAILER_START) + 900])
    result = box.fr_dump("cut.frd", "--json")
    assert "it has 2 of its 3 processes" in result.stderr
    assert json.loads(result.stdout)["events"]["op"] == len(three[1][0])
    chance = random.Random(0)
    for _ in range(40):
        spoiled = bytearray(data[: chance.choice([len(data), chance.randrange(1, len(data))])])
        spoiled[chance.randrange(-min(len(spoiled), 150), min(len(spoiled), 150))] ^= 0x55
        (box.folder / "cut.frd").write_bytes(spoiled)
        result = box.fr_dump("cut.frd", "--json", status=None)
        whole = result.status == 0 and len(json.loads(result.stdout).get("processes", [])) == 3
        assert result.status in (0, 1) and (whole or result.stderr)


def test_cuts_and_merges_keep_attachments(box, three):
    path, other, _ = three[0]
    *_, (offset, footer) = read_values(path).items()
    attachment = {"type": "attachment", "name": "torch_gloo", "content": "{}"}
    data = path.read_bytes()[:offset] + lz4.frame.compress(msgpack.packb(attachment))
    last = lz4.frame.compress(msgpack.packb(footer | {"attachments": {"torch_gloo": offset}}))
    path.write_bytes(data + last + TRAILER_START + len(data).to_bytes(8, "little"))
    box.fr_dump(path, "--last", "1ms", "--name", "*mm", "-o", "cut.frd")
    box.fr_dump(other, "cut.frd", "-o", "both.frd")
    for name in ("cut.frd", "both.frd#2"):
        assert box.fr_dump(name, "--attachment", "torch_gloo").stdout == "{}"


@pytest.mark.parametrize("apart_ns", [0, 4_000, -2_000_000])
def test_overlapping_dumps_whose_clocks_disagree_are_joined(box, apart_ns):
    ops = nested_ops(random.Random(1), 16, 30 * MS)
    events = [*ops, event("span", "all", 0, 31 * MS), event("span", "early", 0, 16, tid=5)]

    def dump(number, from_ms, to_ms):
        begin, end, shift = T0 + from_ms * MS, T0 + to_ms * MS, (number - 2) * apart_ns
        held = [e for e in events if begin <= e.end_ns <= end]
        held += [
            e._replace(lane="open", flags=UNFINISHED, end_ns=end)
            for e in events
            if e.start_ns <= end < e.end_ns
        ]
        # An old start is off by more, as the rates of the clocks differ too.
        late = {"all": 320 * number}
        moved = [
            e._replace(start_ns=e.start_ns + shift + late.get(e.name, 0), end_ns=e.end_ns + shift)
            for e in held
        ]
        coverage = {"held_s": dict.fromkeys(("overview", "detail"), (end - begin) / 1e9)}
        return save(box.folder / str(number), moved, coverage=coverage)

    paths = [dump(0, 0, 12), dump(1, 5, 20), dump(2, 15, 32)]
    joined = selected(box, paths[2], paths[0], paths[1])
    assert keys(e for e in joined if e.category != "mark") == keys(events)
    assert [e.name for e in joined if e.category == "mark"] == ["trigger: call"] * 2
    box.fr_dump(paths[0], paths[2], "-o", "apart.frd")
    assert len(box.summary("apart.frd")["processes"]) == 2


def test_real_dumps_of_one_process_are_joined(box):
    box.run("""
        contprof.start()
        with contprof.span("whole"):
            for number in range(3000):
                with contprof.span("item", number=number), contprof.span("part"):
                    if number % 1000 == 700:
                        contprof.dump()
        contprof.dump()
    """)
    assert len(box.dumps()) == 4
    box.fr_dump(*box.dumps(), "-o", "one.frd")
    joined = read_dump(box.folder / "one.frd")
    assert [e.args["number"] for e in joined.select("span", "item")] == list(range(3000))
    assert (len(joined.select("span", "part")), len(joined.select("span", "whole"))) == (3000, 1)
    assert_strictly_nested(box.chrome("one.frd"))
