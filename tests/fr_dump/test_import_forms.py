"""Traces as they really come: saved again, damaged, or not traces at all."""

import bz2
import gzip
import itertools
import json
import lzma
import random
import subprocess

import pytest

from support.chrome_trace import slices
from support.kineto import (
    BASE_NS,
    as_dump,
    event,
    exact_slices,
    exported,
    read_original,
    save,
    trace_text,
)
from support.sandbox import FR_DUMP

NAMES = ["aten::mm", 'a "b"', "c\\d", "e\nf\t", "😀 é", "=cmd", "}, {", '", "pid": 1', "]}"]


def made_up_events(chance):
    events = []
    for i in range(chance.randrange(5, 60)):
        ts = 20 * i + chance.randrange(1000) / 1000
        args = {"Input Dims": [[2, 3], []], "note": chance.choice(NAMES), "scale": 0.5}
        events.append(event(chance.choice(NAMES), ts, 10, **args))
        events.append(event("cudaLaunchKernel", round(ts + 1, 3), 2, "cuda_runtime", correlation=i))
        gpu = {"pid": 0, "tid": 7, "correlation": i, "stream": 7, "grid": [8, 1, 1]}
        events.append(event(chance.choice(NAMES), round(ts + 4, 3), 7.25, "kernel", **gpu))
    return [one | {"ts": round(one["ts"], 3)} for one in events]


def saved_again(chance, events):
    """The same trace, as some other program might write it."""
    space = chance.choice(["", " ", "\n  ", "\r\n\t"])
    last_comma = chance.choice(["", ","])
    is_ascii, quotes_numbers, has_exponents = (chance.random() < 0.4 for _ in range(3))

    def write(value, key=None):
        if isinstance(value, dict):
            keys = list(value) if key == "args" else chance.sample(list(value), len(value))
            members = [f'"{k}"{space}:{space}{write(value[k], k)}' for k in keys]
            return f"{{{space}{f'{space},{space}'.join(members)}{last_comma}{space}}}"
        if isinstance(value, list):
            items = f",{space}".join(write(item, key) for item in value)
            return f"[{space}{items}{last_comma * bool(value)}]"
        text = json.dumps(value, ensure_ascii=is_ascii)
        if key in ("ts", "dur") and has_exponents:
            text = f"{round(value * 1000)}E-3"
        is_number = key in (
            "grid",
            "ts",
            "dur",
            "pid",
            "tid",
            "correlation",
            "stream",
            "baseTimeNanoseconds",
        )
        return f'"{text}"' if is_number and quotes_numbers else text

    events = chance.sample(events, len(events))
    if chance.random() < 0.3:
        ends = [e | {"ph": "E", "ts": round(e["ts"] + e["dur"], 3), "args": {}} for e in events]
        events = [e | {"ph": "B"} for e in events] + ends
    text = write({"traceEvents": events, "baseTimeNanoseconds": BASE_NS, "other": {"a": [{}]}})
    encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    data = (chance.choice(["", "\n "]) + text).encode(chance.choice(encodings))
    cuts = [0, *sorted(chance.sample(range(len(data)), chance.randrange(3))), len(data)]
    members = b"".join(gzip.compress(data[a:b]) for a, b in itertools.pairwise(cuts))
    return chance.choice([data, members, members + bytes(100)])


def shown(trace):
    return sorted(slices(trace), key=lambda piece: piece.start_ns)


@pytest.mark.parametrize("seed", range(8))
def test_saved_again_it_gives_the_same(box, seed):
    chance = random.Random(seed)
    events = made_up_events(chance)
    plain = exported(box, save(box, events))
    assert exact_slices(plain) == exact_slices(read_original(trace_text(events)))
    for _ in range(6):
        path = save(
            box, saved_again(chance, events), chance.choice(["a.json", "a.gz", "a.frd", "a"])
        )
        again = exported(box, path)
        assert (
            shown(again) == shown(plain)
            and again["baseTimeNanoseconds"] == plain["baseTimeNanoseconds"]
        )


def with_name(raw: bytes, args: bytes = b"{}") -> bytes:
    middle = b'{"ph": "X", "cat": "cpu_op", "name": "%s", "pid": 4242, "tid": 4242,' % raw
    middle += b' "ts": 4, "dur": 2, "args": %s}' % args
    before, after = (json.dumps(event("other", ts, 2)).encode() for ts in (0, 8))
    return b"[%s]" % b",\n".join([before, middle, after])


@pytest.mark.parametrize(
    ("raw", "name"),
    [
        (b"caf\xe9 \xff", "caf\ufffd \ufffd"),
        (b"a\tb\nc\x01\x00d", "a\tb\nc\x01\x00d"),
        (rb"\ud83d\ude00 \ud83d", "😀 \ufffd"),
        (b'say "hi" twice', 'say "hi" twice'),
        (b'ends in "quotes"', 'ends in "quotes"'),
        (b'one " quote', 'one " quote'),
        (b'{"a": "b", "c": 1}, x', '{"a": "b", "c": 1}, x'),
        (rb"C:\users\tom\x.py", r"C:\users\tom\x.py"),
        (b"C:\\dir\\", "C:\\dir\\"),
    ],
)
def test_a_name_that_is_not_json(box, raw, name):
    dump = as_dump(box, save(box, with_name(raw)))
    assert [e.name for e in dump.events] == ["other", name, "other"] and dump.lost == {}


def test_arguments_that_are_not_json(box):
    args = (
        b'{"a": NaN, "b": -Infinity, "c": , "d": word, "e": [nan, 1.5], "f": "x "y" z", "g": 1e2}'
    )
    trace = exported(box, save(box, with_name(b"op", args)))
    found = next(piece.args for piece in slices(trace) if piece.name == "op")
    assert [str(found[key]).lower()[:4] for key in "ab"] == ["nan", "-inf"]
    assert [found[key] for key in "cdfg"] == [None, "word", 'x "y" z', 100]
    assert json.loads(found["e"])[1] == 1.5


def test_cut_anywhere_it_gives_the_events_before_the_cut(box):
    lines = [json.dumps(event(f"op {i}", 4 * i, 2, shape=[[1], [2]])) for i in range(4)]
    text = '{"traceEvents": [' + ",\n".join(lines) + '], "traceName": "x"}'
    ends = [text.index(line) + len(line) for line in lines]
    for size in [*ends, *range(ends[1] + 1, ends[2], 5), len(text) - 1]:
        trace = exported(box, save(box, text[:size]), warning="cut short")
        assert len(slices(trace)) == sum(end <= size for end in ends)
    assert box.summary(save(box, text[: ends[2] - 1]))["lost"] == {"damaged_in_file": 1}


def test_a_bare_array_and_an_event_on_each_line(box):
    lines = [json.dumps(event("op", 4 * i, 2)) for i in range(3)]
    for text, warning in [
        ("[" + ",".join(lines) + "]", None),
        ("[" + ",".join(lines) + ",{}]", None),
        ("[" + ",\n".join(lines) + ",\n", "without its closing bracket"),
        ("\n".join(lines) + "\n", None),
        ("[" + ",".join(lines) + "]\nDone.", "ignored what follows"),
    ]:
        assert len(slices(exported(box, save(box, text), warning=warning))) == 3


@pytest.mark.parametrize("at", [1, 2])
@pytest.mark.parametrize("damage", ['{"ph": "X", "name": "a, "ts": 1}', '{"ph" "X"}', "{\0\0\0 2}"])
def test_reading_goes_on_after_a_damaged_event(box, damage, at):
    lines = [json.dumps(event("op", 4 * i, 2)) for i in range(2)]
    lines.insert(at, damage)
    path = save(box, f'{{"traceEvents": [{", ".join(lines)}], "baseTimeNanoseconds": {BASE_NS}}}')
    trace = exported(box, path, warning="in 1 place")
    assert [piece.name for piece in slices(trace)] == ["op", "op"]
    assert trace["baseTimeNanoseconds"] == BASE_NS


@pytest.mark.parametrize(("between", "end"), [("}, ", "]"), ("], ", "]"), (" ", "]"), (", ", "")])
def test_a_bracket_or_comma_out_of_place_loses_nothing(box, between, end):
    events = between.join(json.dumps(event("op", 4 * i, 2)) for i in range(3))
    path = save(box, f'{{"traceEvents": [{events}{end}, "baseTimeNanoseconds": {BASE_NS}}}')
    summary = box.summary(path)
    assert (summary["events"], summary["begin_ns"], summary["lost"]) == ({"op": 3}, BASE_NS, {})


def test_damaged_gzip_gives_what_is_readable(box):
    data = gzip.compress(trace_text([event(f"op {i}", 4 * i, 2) for i in range(2000)]).encode())
    half = exported(box, save(box, data[: len(data) // 2]), warning="gzip data is cut short")
    assert 500 < len(slices(half)) < 1500
    unchecked = exported(box, save(box, data[:-8] + bytes(8)), warning="gzip data is damaged")
    assert len(slices(unchecked)) == 2000


def test_huge_metadata_is_passed_over(box):
    text = json.dumps({"notes": "x" * (9 << 20), "traceEvents": [event("op", 0, 2)]})
    assert len(slices(exported(box, save(box, text)))) == 1


def test_a_pipe(box):
    data = gzip.compress(trace_text([event("op", 0, 2)]).encode())
    for name in ("-", "/dev/stdin"):
        done = subprocess.run(
            [FR_DUMP, name, "--json"], input=data, capture_output=True, check=True
        )
        assert json.loads(done.stdout)["events"] == {"op": 1}
    # --explain also takes logs, so it must look at the pipe without taking from it.
    data = trace_text([event(f"ProfilerStep#{i}", 100 * i, 90) for i in range(5)]).encode()
    done = subprocess.run([FR_DUMP, "-", "--explain"], input=data, capture_output=True, check=True)
    assert b"step" in done.stdout


REFUSED = {
    "it is empty": b"\xef\xbb\xbf \n",
    "begins with 'name,ts": b"name,ts\na,1\n",
    "begins with '[rank0]": b"[rank0]: started\n",
    "no list of traceEvents": b'{"model": "gpt2"}',
    "it has no events": b'{"traceEvents": [{"ph": "M", "name": "process_name", "pid": 1}]}',
    "have no ph": b'[{"a": 1}, {"a": 2}]',
    "usable ts": trace_text([event("op", BASE_NS, 2)]).encode(),
    "cut short": b'{"schemaVersion": 1, "traceEv',
    "xz -dc": lzma.compress(b"[]"),
    "bzip2 -dc": bz2.compress(b"[]"),
    "64 levels": with_name(b"op", b'{"a": ' + b"[" * 100_000),
    "longer than 8": with_name(b"x" * (9 << 20)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_anything_else_is_refused_with_its_cause(box, words):
    result = box.fr_dump(save(box, REFUSED[words]), "-o", "out.json", status=1)
    assert words in result.stderr and "in.json" in result.stderr
    assert result.stderr.count("\n") == 1 and not (box.folder / "out.json").exists()


def test_more_events_than_are_sorted_in_memory(box):
    count, line = 300_000, '{"ph":"X","cat":"cpu_op","name":"op","pid":1,"tid":1,"ts":%d,"dur":2}'
    # 7919 is prime, so this is each place once, in no order.
    save(box, "[" + ",".join(line % (4 * (i * 7919 % count)) for i in range(count)) + "]")
    (box.folder / "tmp").mkdir()
    box.fr_dump("in.json", "-o", "out.json", env={"TMPDIR": box.folder / "tmp"})
    lines = (box.folder / "out.json").read_text().splitlines()
    starts = [line.partition('"ts":')[2].partition(".")[0] for line in lines if "cpu_op" in line]
    assert starts == [str(4 * i) for i in range(count)]
    assert not list((box.folder / "tmp").iterdir())
