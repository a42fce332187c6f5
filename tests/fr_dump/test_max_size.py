"""fr-dump --max-size, and the warning that suggests it."""

import gzip
import random
import re
import statistics

import pytest

from support.chrome_trace import nest, parse_trace, slices
from support.dump_file import Frame
from support.dump_writer import pack_blocks, write_dump
from support.made_up_recording import MAIN, MS, T0, US, event, nested_ops, save
from support.perfetto_import import Perfetto

# It is shorter than its peers, so only being the trigger's can save it.
SLOW = event("span", "slow", 200 * MS, 200 * MS + 300 * US)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    chance = random.Random(0)
    events = [SLOW]
    for start in range(0, 300 * MS, 2 * MS):
        stack = (Frame("main", "a.py", 1), Frame("work", "a.py", chance.randrange(3)))
        events.append(event("sample", "", start, start + 2 * MS, number=1, stack=stack))
        if start != 200 * MS:
            events.append(event("span", "batch", start, start + 1900 * US))
            events += nested_ops(chance, start + US, start + 1800 * US)
    return save(tmp_path_factory.mktemp("fit"), events, subject=SLOW)


@pytest.mark.parametrize("name", ["t.json", "t.json.gz", "t.pftrace", "t.csv", "t.frd"])
def test_it_fits_and_uses_most_of_the_allowance(box, dump, name):
    box.fr_dump(dump, "-o", name)
    whole = (box.folder / name).read_bytes()
    for limit in (len(whole) // 9, len(whole) * 2 // 3, len(whole) - 1):
        said = box.fr_dump(dump, "-o", name, "--max-size", str(limit)).stderr
        assert 0.9 * limit < (box.folder / name).stat().st_size <= limit
        assert re.search(r"dropped \d+ of \d+ events: slices under .* at the trigger", said)
    assert box.fr_dump(dump, "-o", name, "--max-size", str(len(whole))).stderr == ""
    assert (box.folder / name).read_bytes() == whole


def test_short_and_far_slices_go_first_and_no_parent_before_its_child(box, dump):
    def paths(trace):
        base = trace["baseTimeNanoseconds"]
        chains = nest(slices(trace, "cpu_op", "user_annotation"))
        return {tuple((s.name, base + s.start_ns, base + s.end_ns) for s in c) for c in chains}

    whole = paths(box.chrome(dump))
    said = box.fr_dump(dump, "--max-size", "300KiB", "-o", "t.json").stderr
    trace = parse_trace((box.folder / "t.json").read_bytes())
    kept = paths(trace)
    assert kept < whole
    assert sum(path[-1][0] == "batch" for path in kept) == 149
    assert said == f"fr-dump: {trace['contprof']['left_out'][0]}\n"

    def lengths(paths, from_ms, to_ms):
        ops = [path[-1] for path in paths if path[-1][0].startswith("aten")]
        return [end - start for _, start, end in ops if from_ms <= (start - T0) / MS < to_ms]

    near, far = lengths(kept, 190, 210), lengths(kept, 0, 20)
    assert len(near) > 2 * len(far) and statistics.mean(near) < min(far, default=10**9)
    assert max(lengths(whole - kept, 198, 200), default=0) < 2 * min(lengths(kept, 198, 200))
    assert sum(s.args["function"] == "main" for s in slices(trace, "python_sample")) == 1


def test_the_slow_span_stays_to_the_last(box, dump):
    refusal = box.fr_dump(dump, "--max-size", "100", "-o", "t.json", status=1).stderr
    assert "nothing fits --max-size 100" in refusal and not (box.folder / "t.json").exists()
    box.fr_dump(dump, "--max-size", "2KB", "-o", "t.json")
    trace = parse_trace((box.folder / "t.json").read_bytes())
    assert "slow" in [one.name for one in slices(trace)] and len(slices(trace)) < 10


def test_slices_that_are_all_alike_are_told_apart_by_distance(box):
    ops = [event("op", "aten::mm", at, at + US) for at in range(0, 40 * MS, 4 * US)]
    slow = event("span", "slow", 0, 40 * MS)
    box.fr_dump(save(box.folder, [*ops, slow], slow), "--max-size", "20 kb", "-o", "t.json.gz")
    data = (box.folder / "t.json.gz").read_bytes()
    kept = sorted(s.start_ns for s in slices(parse_trace(gzip.decompress(data)), "cpu_op"))
    assert 18_000 < len(data) <= 20_000
    assert kept == [op.start_ns - T0 for op in ops[-len(kept) :]]


def test_perfetto_imports_a_fitted_trace(box, dump):
    box.fr_dump(dump, "--max-size", "40K", "-o", "t.pftrace")
    with Perfetto(box.folder / "t.pftrace") as perfetto:
        assert perfetto.problems() == []
        (about,) = perfetto.query("select str_value from metadata where name = 'cr-contprof'")
        assert "to fit --max-size 40K, dropped" in about["str_value"]
        assert perfetto.query("select dur from slice where name = 'slow'") == [{"dur": 300 * US}]


@pytest.mark.parametrize(
    "flags",
    ["1M", "1M --to folded", "1M -o x.pprof", "1M --explain", "0 -o x.json", "big -o x.json"],
)
def test_it_is_refused_where_it_would_falsify_totals_or_is_no_size(box, dump, flags):
    assert "--max-size" in box.fr_dump(dump, "--max-size", *flags.split(), status=2).stderr


def test_json_too_large_for_a_browser_gets_a_warning(box):
    (block,) = pack_blocks(event("op", "x" * 4000, at, at + 16) for at in range(0, 32_000, 32))
    header = {"host": "h", "pid": MAIN, "end_ns": T0 + MS, "trigger": {"kind": "call"}}
    for blocks, warns in [(8, False), (70, True)]:
        dump = write_dump(box.folder, header, [block] * blocks)
        said = box.fr_dump(dump, "--to", "chrome", "-o", "/dev/null").stderr
        assert ("too large for a browser; give --max-size" in said) == warns
