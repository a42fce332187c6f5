"""fr-dump --around, --request, --rank, --thread, --category, --name and --min-duration."""

import fnmatch
import json
import random
import shlex

import pytest

from support.chrome_trace import assert_strictly_nested, parse_trace, slices
from support.dump_file import OVERLAPPING, Frame, read_dump
from support.made_up_job import Call, Job, Work
from support.made_up_recording import (
    MAIN,
    MS,
    STREAM,
    T0,
    US,
    WORKER,
    event,
    keys,
    nested_ops,
    save,
    selected,
)

KERNEL = "_Z3addIfLi4EEvv"  # void add<float, 4>()
SLOW = 5


def request_events(number):
    """A span, and all that belongs to it. Its kernel ends after it."""
    start = number * 10 * MS
    end = start + (8 if number == SLOW else 2) * MS
    launch = end - 40 * US
    return [
        event("span", "request", start, end, id=f"r{number}"),
        event("span", "query", start + US, start + 9 * US, id=900 + number),
        *nested_ops(random.Random(number), start + 10 * US, launch - US),
        event("cuda_call", "cudaLaunchKernel", launch, launch + 5 * US, number=number + 1),
        event("kernel", KERNEL, end, end + 900 * US, STREAM, number + 1, device=0),
    ]


EVENTS = [
    *(one for number in range(10) for one in request_events(number)),
    event("span", "serve", 0, 100 * MS),
    event("annotation", "load", 40 * MS, 70 * MS, WORKER),
    *nested_ops(random.Random(0), 49 * MS, 51 * MS, WORKER),
    event("cuda_call", "cuLaunchKernel", 52 * MS, 52 * MS + US, WORKER, 77),
    event("kernel", "other", 53 * MS, 53 * MS + US, STREAM, 77, device=0),
    event("sample", "", 0, 100 * MS, WORKER, 10, stack=(Frame("fetch", "data.py", 3),)),
    event("step", "step", 60 * MS, 80 * MS, number=3, flags=OVERLAPPING),
    event("counter", "depth", 95 * MS, 95 * MS, value=2),
]


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return save(tmp_path_factory.mktemp("select"), EVENTS, subject=request_events(SLOW)[0])


def test_any_mix_of_flags_keeps_exactly_what_passes_them_all(box, dump):
    choices = [
        {
            "--thread loader*": lambda e: e.tid == WORKER or e.number == 77,
            f"--thread {MAIN}": lambda e: e.tid != WORKER and e.number != 77,
            "--thread 'stream 7'": lambda e: e.tid == STREAM,
        },
        {
            "--category cpu_op": lambda e: e.category == "op",
            "--category span,kernel": lambda e: e.category in ("span", "kernel"),
        },
        {
            "--name *mm": lambda e: e.name.endswith("mm"),
            "--name aten::????,re*": lambda e: (
                fnmatch.fnmatch(e.name, "aten::????") or e.name == "request"
            ),
        },
        {
            "--min-duration 10us": lambda e: e.end_ns - e.start_ns >= 10_000,
            "--min-duration 2.048ms": lambda e: e.end_ns - e.start_ns >= 2 * MS,
        },
    ]
    chance = random.Random(0)
    for _ in range(40):
        flags = dict(chance.choice(list(c.items())) for c in chance.sample(choices, 2))
        expected = [e for e in EVENTS if all(passes(e) for passes in flags.values())]
        words = shlex.split(" ".join(flags))
        if expected:
            assert keys(selected(box, *words, dump)) == keys(expected), flags
        else:
            assert "nothing matches" in box.fr_dump(*words, dump, status=1).stderr


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        (
            "--category span,annotation,step | --category user_annotation"
            "| --category 'Spans, annotation' --category STEP"
            "| --category '[span annotation step]'",
            {"request", "query", "serve", "load", "step"},
        ),
        ("--category cuda_driver | --category cuda-call --thread 101", {"cuLaunchKernel"}),
        ("--category python_sample | --category sample | --name fetch", {""}),
        (f"--name {KERNEL} | --name 'void add<float, 4>()' | --name '*add<float, 4>*'", {KERNEL}),
        ("--name ProfilerStep#3 | --name step", {"step"}),
        ("--name 'load, serve' | --name load --name serve | --name=load,serve,", {"load", "serve"}),
        (
            "--thread 'loader, 0' --min-duration 5ms | --thread LOADER* --min-duration '5 ms'"
            "| --thread '101 999' --min-duration 5000\u00b5s | --thread 101 --min-duration 5e6ns",
            {"load", ""},
        ),
        ("--category counter,span --min-duration 50ms", {"depth", "serve"}),
    ],
)
def test_values_are_taken_as_people_type_them(box, dump, spellings, names):
    for spelling in spellings.split("|"):
        assert {e.name for e in selected(box, *shlex.split(spelling), dump)} == names, spelling


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--name mm", 1, "names like it are aten::"),
        ("--name zzz", 1, "the commonest names are aten::"),
        ("--thread 5", 1, "MainThread (100), loader, 0 (101), stream 7"),
        ("--category gc", 1, "the categories are op, "),
        ("--category bogus", 2, "the categories are op, "),
        ("--min-duration 1s", 1, "the longest lasts 102 ms"),
        ("--name load --category op", 1, "no event passes them all"),
        ("--request r77", 1, "the slowest are r5 (8.19 ms), "),
        ("--rank 0", 1, "no process here is a rank"),
        ("--rank 3-1", 2, "--rank takes"),
        ("--rank -1", 2, "--rank"),
        ("--min-duration 5", 2, "with its unit"),
        ("--min-duration 1,5ms", 2, "--min-duration takes"),
        ("--around soon", 2, "--around takes"),
        ("--around 1s --last 1s", 2, "excludes"),
        ("--name ''", 2, "--name is empty"),
    ],
)
def test_a_selection_that_matches_nothing_says_what_there_is(box, dump, flags, status, words):
    assert words in box.fr_dump(dump, *shlex.split(flags), "-o", "x.json", status=status).stderr
    assert not (box.folder / "x.json").exists()


def test_a_term_that_matches_nothing_is_pointed_out(box, dump):
    said = box.fr_dump(dump, "--name", "load,lode", "--to", "chrome").stderr
    assert said == "fr-dump: warning: nothing that was selected matches --name lode\n"


def test_an_explanation_is_of_all_events_and_request_only_names_its_span(box, dump):
    plain = box.fr_dump(dump, "--explain", "--request", "r5").stdout
    filtered = box.fr_dump(dump, "--explain", "--request", "r5", "--name", "load")
    assert "9 others" in plain and filtered.stdout == plain
    assert "ignores --name load" in filtered.stderr


def test_around_keeps_the_slow_span_whole_and_clips_the_rest(box, dump):
    since, until = T0 + 47 * MS, T0 + 61 * MS
    kept = selected(box, dump, "--around", "3.072ms")
    assert keys(kept) == keys(
        e._replace(start_ns=max(e.start_ns, since), end_ns=min(e.end_ns, until))
        for e in EVENTS
        if e.end_ns > since and e.start_ns < until
    )
    marks = {e.args.get("id", e.name): sorted(set(e.args) - {"id"}) for e in kept}
    assert marks["serve"] == ["clipped_end", "clipped_start"]
    assert (marks["r5"], marks["r6"]) == ([], ["clipped_end"])
    near_another = selected(box, dump, "--request", "r2", "--around", "0")
    assert {e.args.get("id") for e in near_another if e.category == "span"} == {"r2", 902, None}


def test_a_request_has_its_own_work_and_the_kernels_that_it_launched(box, dump):
    for number in (0, SLOW, 8):
        assert keys(selected(box, dump, "--request", f"r{number}")) == keys(request_events(number))
    assert [e.name for e in selected(box, dump, "--request", "903")] == ["query"]
    assert_strictly_nested(box.chrome(box.folder / "selected.frd"))


def test_a_request_that_awaits_has_what_others_did_for_it_but_no_other_request(box):
    front = [
        event("span", "request", 10 * MS, 30 * MS, number=1, id="a", engine_id="a-1"),
        event("span", "parse", 11 * MS, 12 * MS, number=1),
    ]
    others = [
        event("span", "session", 0, 50 * MS, id="s"),
        event("span", "request", 5 * MS, 45 * MS, WORKER, id="c"),
        event("op", "aten::mm", 20 * MS, 21 * MS, WORKER),
        event("span", "request", 13 * MS, 40 * MS, number=2, flags=OVERLAPPING, id="b"),
        event("span", "parse", 14 * MS, 15 * MS, number=2),
    ]
    engine = [
        event("mark", "joined_batch", 16 * MS, 16 * MS, id="a-1"),
        event("span", "engine_step", 17 * MS, 20 * MS),
    ]
    later = [
        event("mark", "joined_batch", 21 * MS, 21 * MS, id="b-1"),
        event("span", "engine_step", 35 * MS, 38 * MS),
    ]
    paths = save(box.folder, front + others), save(box.folder, engine + later, pid=200)
    box.fr_dump(*paths, "--request", "a", "-o", "both.frd")
    assert keys(selected(box, "both.frd#1")) == keys(front)
    assert keys(selected(box, "both.frd#2")) == keys(engine)


def test_the_output_says_what_was_left_out(box, dump):
    flags = ["--name", "aten::mm", "--last", "50ms"]
    box.fr_dump(dump, *flags, "-o", "cut.frd")
    said = read_dump(box.folder / "cut.frd").footer["coverage"]["left_out"]
    assert said[0].startswith("all before 2026-") and said[1].endswith("--name aten::mm")
    for source in ([dump, *flags], ["cut.frd"]):
        assert json.loads(box.fr_dump(*source, "--json").stdout)["left_out"] == said
        trace = parse_trace(box.fr_dump(*source, "--to", "chrome").stdout)
        assert trace["contprof"]["left_out"] == said
        assert f"Left out {said[0]}\n         {said[1]}\n" in box.fr_dump(*source).stdout
        assert said[1] in box.fr_dump(*source, "--sql", "select * from processes").stdout
    assert "left_out" not in box.summary(dump)


def test_launches_whose_kernels_were_left_out_are_not_called_pending(box, dump):
    summary = json.loads(box.fr_dump(dump, "--category", "cuda_runtime", "--json").stdout)
    assert (summary["events"]["cuda_call"], summary["pending_launches"]) == (10, 0)


def test_a_query_and_an_imported_trace_get_the_same_selection(box, dump):
    trace = box.chrome_file(dump)
    for flags in ["--name aten::mm --min-duration 4us", "--request r5", "--thread loader*"]:
        expected = sum(e.category in ("op", "kernel") for e in selected(box, dump, *flags.split()))
        query = "select (select count(*) from ops) + (select count(*) from kernels)"
        for source in (dump, trace):
            found = box.fr_dump(source, *flags.split(), "--sql", query).stdout.split()[-1]
            assert int(found) == expected > 0, (source, flags)


def test_ranks_are_chosen_by_lists_and_ranges(box):
    Job(6, lambda rank, step: [Work(5), Call()], steps=3).dump_all(box.dump_dir)
    for spelling in ["0,2-3", "'0 2 3'", "'[0, 2..3]'", "0 --rank 2\u20133", "rank0,rank2,rank3"]:
        summary = json.loads(box.fr_dump("--rank", *shlex.split(spelling), "--json").stdout)
        assert [process["rank"] for process in summary["processes"]] == [0, 2, 3], spelling
        assert summary["left_out"][0].startswith("3 other processes, by --rank")
    assert "this has ranks 0-5" in box.fr_dump("--rank", "6", status=1).stderr
    assert "there is no rank 9" in box.fr_dump("--rank", "1,9").stderr


def test_a_real_program_s_dump_and_stream(box):
    box.run("""
        import asyncio
        contprof.start(stream_dir="stream")

        async def handle(name, pause_s):
            with contprof.span("request", id=name):
                await asyncio.sleep(pause_s)
                with contprof.span("answer " + name):
                    await asyncio.sleep(0.01)

        async def serve():
            await asyncio.gather(handle("a", 0.02), handle("b", 0.005), handle("c", 0.05))

        def background():
            with contprof.span("background"):
                time.sleep(0.01)

        asyncio.run(serve())
        with contprof.span("request", id=42), contprof.span("wait"):
            thread = threading.Thread(target=background, name="helper")
            thread.start()
            thread.join()
        contprof.dump()
    """)
    for source in (box.only_dump(), "stream"):

        def spans(*flags, source=source):
            trace = parse_trace(box.fr_dump(source, *flags, "--to", "chrome").stdout)
            return sorted(one.name for one in slices(trace, "user_annotation"))

        assert spans("--request", "a") == ["answer a", "request"]
        assert spans("--request", "42") == ["request", "wait"]
        assert spans("--thread", "helper") == ["background"]
