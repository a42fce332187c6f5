"""--to folded and --to pprof."""

import collections
import gzip
import random

import pytest

from support.chrome_trace import slices
from support.dump_file import ON_CPU, OVERLAPPING, Frame
from support.made_up_timeline import HARD_NAMES, TICK_NS, Timeline, event, write_events
from support.profiles import parse_folded, pprof, pprof_top

MAIN, STEP, WAIT = Frame("main", "/a.py", 1), Frame("step", "/a.py", 5), Frame("wait", "/b.py", 9)


def folded(box, dump, weight):
    """In ticks, and without the thread."""
    result = box.fr_dump(dump, "--to", "folded", "--weight", weight)
    assert result.stderr == ""
    ticks = collections.Counter()
    for stack, ns in parse_folded(result.stdout).items():
        ticks[";".join(stack[1:])] += ns / TICK_NS
    return dict(ticks)


def test_sampled_stacks_have_long_spans_above_and_long_ops_below(box):
    events = [
        event("op", "short", 10, 12),
        event("op", "long", 100, 160),
        event("span", "request", 0, 300),
        event("sample", "", 0, 200, 1, ON_CPU, 20, [MAIN, STEP]),
        event("sample", "", 200, 400, 1, 0, 20, [MAIN, WAIT]),
    ]
    dump = write_events(box.dump_dir, events)
    running = {
        "request;main (a.py:1);step (a.py:5)": 140,
        "request;main (a.py:1);step (a.py:5);long": 60,
    }
    waiting = {"request;main (a.py:1);wait (b.py:9)": 100, "main (a.py:1);wait (b.py:9)": 100}
    assert folded(box, dump, "cpu") == running
    assert folded(box, dump, "wall") == running | waiting
    assert folded(box, dump, "traced") == {"request": 238, "request;short": 2, "request;long": 60}


def test_without_samples_ranges_are_the_stacks(box):
    events = [
        event("op", "mm", 20, 60),
        event("op", "linear", 20, 60, lane="detail"),
        event("python_call", "a.py(1): f", 0, 100),
        event("op", "later", 300, 310),
        event("span", "async", 5, 305, flags=OVERLAPPING),
        event("usage", "", 0, 200, cpu_us=100 * TICK_NS // 1000),
    ]
    dump = write_events(box.dump_dir, events)
    wall = {"a.py(1): f": 60, "a.py(1): f;linear;mm": 40, "later": 10}
    assert folded(box, dump, "wall") == wall
    assert folded(box, dump, "traced") == wall | {"(overlapping);async": 300}
    cpu = {"a.py(1): f": 30, "a.py(1): f;linear;mm": 20, "(no stack)": 50, "later": 10}
    assert folded(box, dump, "cpu") == cpu


def test_gpu_time_goes_to_what_is_known_to_have_launched_it(box):
    events = [
        event("sample", "", 0, 100, 1, ON_CPU, 10, [MAIN, STEP]),
        event("sample", "", 100, 110, 1, ON_CPU, 1, [MAIN, STEP._replace(line=6), WAIT]),
        event("op", "mm", 50, 55),
        event("op", "add", 104, 106),
        event("cuda_call", "cudaLaunchKernel", 51, 52, number=1),
        event("cuda_call", "cuLaunchKernel", 105, 105, number=2),
        event("kernel", "_Z4gemmi", 60, 90, 7, number=1, device=0),
        event("memcpy", "Memcpy HtoD", 120, 125, 7, number=2, device=0),
        event("kernel", "early", 0, 9, 7, number=77, device=0),
        event("gpu_sync", "Stream Sync", 60, 90, 7, number=1, device=0),
    ]
    assert folded(box, write_events(box.dump_dir, events), "GPU") == {
        "main (a.py:1);step (a.py:5);mm;cudaLaunchKernel;gemm(int)": 30,
        "main (a.py:1);step (a.py);add;cuLaunchKernel;Memcpy HtoD": 5,
        "(launch not recorded);early": 9,
    }


@pytest.mark.parametrize("seed", range(3))
def test_no_time_is_lost_or_counted_twice(box, seed):
    events = Timeline(seed).events
    dump = write_events(box.dump_dir, events)

    def ticks(is_counted):
        return sum(e.end_ns - e.start_ns for e in events if is_counted(e)) / TICK_NS

    unsampled = ticks(lambda e: e.category == "span" and e.tid == 2)
    assert {w: sum(folded(box, dump, w).values()) for w in ("wall", "cpu", "gpu", "traced")} == {
        "wall": ticks(lambda e: e.category == "sample") + unsampled,
        "cpu": ticks(lambda e: e.flags == ON_CPU) + unsampled,
        "gpu": ticks(lambda e: e.category == "kernel"),
        "traced": ticks(lambda e: e.category == "span"),
    }


def test_names_stay_whole(box):
    events = [event("op", name, n, n + 1) for n, name in enumerate([*HARD_NAMES, "", "\x1b[2J"])]
    dump = write_events(box.dump_dir, events)
    assert list(folded(box, dump, "wall")) == [
        *('say "hi"', "two\\nlines", "🔥 hot", "=cmd|' /C calc'!A0", "a:b c", "<x>(int)", "try_2"),
        *("(no name)", "\\u001b[2J"),
    ]
    box.fr_dump(dump, "-o", "names.pprof")
    top = pprof_top(box.folder / "names.pprof", "wall")
    assert top == dict.fromkeys([*HARD_NAMES, "(no name)", "\x1b[2J"], (TICK_NS, TICK_NS))


def test_pprof_has_every_weight_and_tells_ranks_apart(box):
    places = [{"rank": rank, "world_size": 2} for rank in (0, 1)]
    dumps = [
        write_events(box.dump_dir, Timeline(pid).events, pid=pid, rank=place)
        for pid, place in enumerate(places, 1)
    ]
    path = box.folder / "both.pb.gz"
    box.fr_dump(*dumps, "--weight", "gpu", "-o", path)
    assert not gzip.decompress(path.read_bytes()).startswith(b"\x1f\x8b")
    assert "Type: gpu" in pprof("-top", path)
    assert "f2 /srv/a.py:2" in pprof("-top", "-lines", "-sample_index=wall", path)
    for weight in ("wall", "cpu", "gpu", "traced"):
        top = pprof_top(path, weight, "-tagfocus=rank=^1$")
        stacks = parse_folded(box.fr_dump(*dumps, "--to", "folded", "--weight", weight).stdout)
        of_rank = [ns for stack, ns in stacks.items() if stack[0] == "rank 1: serve.py [2]"]
        assert sum(totals.flat for totals in top.values()) == sum(of_rank) > 0


def test_a_weight_that_is_unknown_or_absent_is_named(box):
    dump = write_events(box.dump_dir, [event("op", "mm", 0, 1)])
    assert "traced" in box.fr_dump(dump, "--to", "folded", "--weight", "x", status=2).stderr
    result = box.fr_dump(dump, "--to", "folded", "--weight", "gpu")
    assert result.stdout == "" and "no gpu time" in result.stderr


def test_a_real_program(box):
    box.run("""
        def spin():
            until = time.thread_time() + 0.3
            while time.thread_time() < until: pass

        def nap():
            time.sleep(0.3)

        contprof.start()
        with contprof.span("request"):
            spin()
            nap()
        contprof.dump()
    """)

    def seconds(weight, function):
        stacks = folded(box, box.only_dump(), weight).items()
        inside = [n for s, n in stacks if s.startswith("request;") and f";{function} (" in s]
        return sum(inside) * TICK_NS / 1e9

    assert seconds("wall", "nap") > 0.15 and seconds("wall", "spin") > 0.15
    assert seconds("cpu", "spin") > 2 * seconds("cpu", "nap")


@pytest.mark.parametrize("seed", range(2))
def test_events_that_break_every_rule_keep_the_gpus_total(box, seed):
    pick = random.Random(seed)
    kinds = ["op", "span", "step", "sample", "usage", "task", "cuda_call", "kernel", "imported"]
    events = []
    for _ in range(1500):
        start, stack = pick.randrange(200), [MAIN, STEP, WAIT][: pick.randrange(4)]
        times = start, start + pick.choice([0, 1, 9, 150])
        rest = pick.randrange(3), pick.randrange(256), pick.choice([0, 1, 2, 2**40]), stack
        args = {"cpu_us": pick.choice([-1, 5, float("nan"), 1e300]), "device": pick.randrange(2)}
        events.append(event(pick.choice(kinds), pick.choice(HARD_NAMES), *times, *rest, **args))
    dump = write_events(box.dump_dir, events)
    gpu_ns = sum(e.end_ns - e.start_ns for e in events if e.category == "kernel")
    assert sum(folded(box, dump, "gpu").values()) * TICK_NS == gpu_ns
    for weight in ("wall", "cpu"):  # no more than three threads have
        assert 0 < sum(folded(box, dump, weight).values()) <= 3 * 350
    assert sum(p.end_ns - p.start_ns for p in slices(box.chrome(dump), "kernel")) == gpu_ns
    box.fr_dump(dump, "-o", "t.pftrace")
